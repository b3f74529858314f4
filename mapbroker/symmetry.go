package mapbroker

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// symmetry checks that a migration names the same objects under every prefix.
type symmetry struct {
	variants []Variant

	// literals are the names that the template spells out, which may look
	// prefixed and are not.
	literals map[string]bool
}

// mention is a name, and the first statement of a migration that has it.
type mention struct {
	word string
	in   sqltext.Statement
}

func newSymmetry(template string, variants []Variant) symmetry {
	literals := map[string]bool{}
	descend(template, bodyAndItsStrings, func(token sqltext.Token) bool {
		if token.IsName() {
			literals[token.Name()] = true
		}
		return true
	})
	return symmetry{variants, literals}
}

// objectNames yields a statement's names, but for those that follow COLUMN.
func objectNames(s sqltext.Statement) iter.Seq[string] {
	return func(yield func(string) bool) {
		isColumn := false
		for token := range deepTokens(s) {
			if !token.IsName() || token.Is("if") || token.Is("not") || token.Is("exists") {
				continue
			}
			if !isColumn && !yield(token.Name()) {
				return
			}
			isColumn = token.Is("column")
		}
	}
}

// readings are the ways in which a template could have spelt the word: with a prefix
// at its start or after an underscore, as in idx_cf_map_state. There are several if
// one prefix is part of another.
func (y symmetry) readings(word string) []string {
	var patterns []string
	for _, v := range y.variants {
		if rest, found := strings.CutPrefix(word, v.Prefix); found && v.Prefix != "" {
			patterns = append(patterns, prefixPlaceholder+rest)
		} else if before, after, found := strings.Cut(word, "_"+v.Prefix); found && v.Prefix != "" {
			patterns = append(patterns, before+"_"+prefixPlaceholder+after)
		}
	}
	return patterns
}

// check wants, for each mention, a reading under which every variant is named.
func (y symmetry) check(mentions []mention, named map[string]bool) error {
	unnamed := func(pattern string) int {
		return slices.IndexFunc(y.variants, func(v Variant) bool { return !named[v.Expand(pattern)] })
	}
	for _, m := range mentions {
		switch patterns := y.readings(m.word); {
		case y.literals[m.word]:
		case len(m.word) > maxName:
			return faultAt(m.in, nameTooLong(m.word))
		case !slices.ContainsFunc(patterns, func(pattern string) bool { return unnamed(pattern) < 0 }):
			// The longest prefix is the likeliest.
			pattern := slices.MinFunc(patterns, func(a, b string) int { return len(a) - len(b) })
			return faultAt(m.in, fmt.Sprintf("the migration names %s but not %s: make the same change under every prefix",
				m.word, y.variants[unnamed(pattern)].Expand(pattern)))
		}
	}
	return nil
}
