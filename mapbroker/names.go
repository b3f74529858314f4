package mapbroker

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// maxName is the length in bytes at which PostgreSQL cuts a name, with only a notice.
const maxName = 63

// stored is a name as the catalog keeps it.
func stored(name string) string { return strings.ToValidUTF8(name[:min(len(name), maxName)], "") }

// folded is what PostgreSQL makes of a name that has no quotes.
func folded(name string) string { return sqltext.Token{Kind: sqltext.Word, Text: name}.Name() }

// longNames maps each long name, as PostgreSQL cuts it, to the full name. If two names
// were cut to the same text, IF NOT EXISTS would skip the second object.
type longNames map[string]string

func (l longNames) add(name string) error {
	if other, seen := l[stored(name)]; seen && other != name {
		return fmt.Errorf("the names %s and %s would become one, since PostgreSQL cuts them at %d bytes: "+
			"shorten the prefix or a name", other, name, maxName)
	}
	l[stored(name)] = name
	return nil
}

var leftoverPlaceholder = regexp.MustCompile(`__[A-Z][A-Z0-9]*(_[A-Z0-9]+)*__`)

// check looks at the names in a statement whose placeholders have been replaced.
func (l longNames) check(s sqltext.Statement) error {
	defines := s.StartsWith(dialect, "create", "alter", "drop")
	for token := range deepTokens(s) {
		if defines && token.Kind == sqltext.Word && strings.Contains(token.Text, "__") {
			if key := leftoverPlaceholder.FindString(token.Text); key != "" {
				return s.Refuse("no variant has a value for " + key).
					Advise("correct the placeholder, or add it to them")
			}
		}
		if token.IsName() && len(token.Text) > maxName-utf8.UTFMax {
			if err := l.add(token.Name()); err != nil {
				return s.Refuse(err.Error())
			}
		}
	}
	return nil
}

// deepTokens yields a statement's tokens, and for a DO block those of the SQL in it.
func deepTokens(s sqltext.Statement) iter.Seq[sqltext.Token] {
	if isBlock(s) {
		return sqlparse.Code(dialect, s.SQL, bodyAndItsStrings)
	}
	return sqlparse.Code(dialect, s.SQL, 0)
}

// namesIn returns the names in a text, also those in its functions' bodies.
func namesIn(sql string) map[string]bool { return sqlparse.Names(dialect, sql, bodyAndItsStrings) }

// nameCheck looks for a forgotten or a wrong prefix in the pending migrations.
type nameCheck struct {
	*policy
	long longNames

	// spelled are the names that the template spells out, which may look prefixed and are not.
	// settled are those that the template has for a variant, and those that the server has been asked about.
	spelled, settled map[string]bool
}

func (p *policy) newNameCheck() nameCheck {
	return nameCheck{p, maps.Clone(p.longNames), namesIn(p.text), namesIn(p.variants[0].Expand(p.text))}
}

// check refuses a migration that names an object under only some of the prefixes. It returns
// the names that may be another install's, as pawl_run_expect_own_names takes them.
func (n nameCheck) check(m engine.Prepared) (strangers []string, err error) {
	ask := func(mark, word string) {
		if !n.settled[word] && !n.settled[mark+word] {
			n.settled[mark+word], strangers = true, append(strangers, mark+word)
		}
	}
	waived, named, unwaived := waivedLines(m), map[string]bool{}, map[string]sqltext.Statement{}
	for s, err := range n.expandAll(m.Step.Statements, n.variants...) {
		if err = cmp.Or(err, n.checkPlaceholders(s), n.long.check(s)); err != nil {
			return nil, err
		}
		isWaived := slices.Contains(waived, s.Line)
		for word := range objectNames(s) {
			if _, seen := unwaived[word]; !seen && !isWaived {
				unwaived[word] = s
				ask("_", word)
			}
			named[word] = true
		}
		for _, word := range namesInStrings(s) {
			if !isWaived {
				ask("?", word)
			}
		}
	}
	for _, word := range slices.Sorted(maps.Keys(unwaived)) {
		if twin := missingTwin(word, prefixesOf(n.variants), named); twin != "" && !n.spelled[word] {
			return nil, unwaived[word].Refuse("the migration names " + word + " but not " + twin).
				Advise("make the same change under every prefix, or put \"-- pawl:allow both-prefixes\" and a " +
					"reason above the statement")
		}
	}
	return strangers, nil
}

// waivedLines returns the first line of each statement below a "-- pawl:allow both-prefixes" with a reason.
func waivedLines(m engine.Prepared) (lines []int32) {
	for _, directive := range m.Directives {
		words := strings.Fields(folded(directive.Argument))
		if directive.Name != "allow" || len(words) < 2 || strings.TrimSuffix(words[0], ":") != "both-prefixes" {
			continue
		}
		for s := range m.Step.Statements {
			if int(s.Line)+strings.Count(s.SQL, "\n") > directive.Line {
				lines = append(lines, s.Line)
				break
			}
		}
	}
	return lines
}

func (p *policy) checkPlaceholders(s sqltext.Statement) error {
	for _, key := range append(p.variants[0].keys(), prefixPlaceholder) {
		if p.templated || !strings.Contains(s.SQL, key) {
			continue
		}
		for token := range deepTokens(s) {
			if strings.Contains(token.Text, key) {
				return s.Refuse("a migration is not expanded, so it cannot hold " + key).
					Advise("write the statement out for each prefix, or use WithTemplatedMigrations " +
						"(--templated-migrations)")
			}
		}
	}
	return nil
}

// objectNames yields the names in a statement, except those that follow COLUMN.
func objectNames(s sqltext.Statement) iter.Seq[string] {
	return func(yield func(string) bool) {
		isColumn := false
		for token := range deepTokens(s) {
			if !token.IsName() || token.IsAny("if", "not", "exists") {
				continue
			}
			if !isColumn && !yield(token.Name()) {
				return
			}
			isColumn = token.Is("column")
		}
	}
}

// namesInStrings returns what may be names in a statement's strings: in a function's body, in a
// function's first argument, before a cast, or anywhere in a SELECT or CALL. Other strings are data.
func namesInStrings(s sqltext.Statement) []string {
	names, calls := map[string]bool{}, s.StartsWith(dialect, "select", "call")
	var earlier, last sqltext.Token
	for token := range sqlparse.Code(dialect, s.SQL, 0) {
		isArgument := last.Is("(") && earlier.IsName() && !earlier.IsAny("values", "in")
		if token.Kind == sqltext.String && (calls || isArgument || last.IsAny("as", "regclass")) {
			maps.Copy(names, namesIn(token.Value()))
		} else if last.Kind == sqltext.String && (strings.HasPrefix(token.Text, ":") || token.Is("as")) {
			maps.Copy(names, namesIn(last.Value()))
		}
		earlier, last = last, token
	}
	return slices.Sorted(maps.Keys(names))
}

// missingTwin returns a twin of the name that the migration does not mention, or "". A
// twin is the same name under another prefix. The prefix may be at the start of the name
// or after an underscore, as in idx_cf_map_state. If one prefix is part of another, a name
// can be read in several ways, and it is enough that one reading has all its twins.
func missingTwin(name string, prefixes []string, named map[string]bool) (twin string) {
	longest := 0
	for _, prefix := range prefixes {
		before, after, found := strings.Cut("_"+name, "_"+prefix)
		if !found || prefix == "" {
			continue
		}
		under := func(other string) string { return (before + "_" + other + after)[1:] }
		i := slices.IndexFunc(prefixes, func(other string) bool { return !named[under(other)] })
		if i < 0 {
			return ""
		} else if len(prefix) > longest {
			twin, longest = under(prefixes[i]), len(prefix)
		}
	}
	return twin
}

func prefixesOf(variants []Variant) (prefixes []string) {
	for _, variant := range variants {
		prefixes = append(prefixes, folded(variant.Prefix))
	}
	return prefixes
}
