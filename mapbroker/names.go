package mapbroker

import (
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// maxName is the length in bytes at which PostgreSQL cuts a name, with only a notice.
const maxName = 63

// stored is a name as the catalog keeps it.
func stored(name string) string {
	if len(name) <= maxName {
		return name
	}
	return strings.ToValidUTF8(name[:maxName], "")
}

// folded is what PostgreSQL makes of a name that has no quotes.
func folded(name string) string { return sqltext.Token{Kind: sqltext.Word, Text: name}.Name() }

// longNames maps each long name, as PostgreSQL cuts it, to the full name. If two names
// were cut to the same text, IF NOT EXISTS would skip the second object.
type longNames map[string]string

func (l longNames) add(name string) error {
	if len(name) <= maxName-utf8.UTFMax {
		return nil
	}
	if other, seen := l[stored(name)]; seen && other != name {
		return fmt.Errorf("the names %s and %s would become one, since PostgreSQL cuts them at %d bytes: "+
			"shorten the prefix or a name", other, name, maxName)
	}
	l[stored(name)] = name
	return nil
}

var leftoverPlaceholder = regexp.MustCompile(`__[A-Z][A-Z0-9]*(_[A-Z0-9]+)*__`)

// checkExpanded looks at the names in a statement whose placeholders have been replaced.
func checkExpanded(s sqltext.Statement, long longNames) error {
	defines := s.HasPrefix(dialect, "create") || s.HasPrefix(dialect, "alter") || s.HasPrefix(dialect, "drop")
	for token := range deepTokens(s) {
		if defines && token.Kind == sqltext.Word && strings.Contains(token.Text, "__") {
			if key := leftoverPlaceholder.FindString(token.Text); key != "" {
				return s.Refuse("no variant has a value for " + key + ": correct the placeholder, or add it to them")
			}
		}
		if token.IsName() && len(token.Text) > maxName-utf8.UTFMax {
			if err := long.add(token.Name()); err != nil {
				return s.Refuse(err.Error())
			}
		}
	}
	return nil
}

// objectNames yields the names in a text, except those that follow COLUMN.
func objectNames(tokens iter.Seq[sqltext.Token]) iter.Seq[string] {
	return func(yield func(string) bool) {
		isColumn := false
		for token := range tokens {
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

// namesIn returns the names in a template, also those in its functions' bodies.
func namesIn(template string) map[string]bool {
	names := map[string]bool{}
	for token := range sqlparse.Code(dialect, template, bodyAndItsStrings) {
		if token.IsName() {
			names[token.Name()] = true
		}
	}
	return names
}

// namesInStrings returns what may be names in a statement's strings: in a function's body, in a
// function's first argument, before a cast, or anywhere in a SELECT or CALL. Other strings are data.
func namesInStrings(s sqltext.Statement) map[string]bool {
	names := map[string]bool{}
	calls := s.HasPrefix(dialect, "select") || s.HasPrefix(dialect, "call")
	var earlier, last sqltext.Token
	for token := range tokensAt(s, 0) {
		isArgument := last.Is("(") && earlier.IsName() && !earlier.Is("values") && !earlier.Is("in")
		if token.Kind == sqltext.String && (calls || isArgument || last.Is("as") || last.Is("regclass")) {
			maps.Copy(names, namesIn(token.Value()))
		} else if last.Kind == sqltext.String && (strings.HasPrefix(token.Text, ":") || token.Is("as")) {
			maps.Copy(names, namesIn(last.Value()))
		}
		earlier, last = last, token
	}
	return names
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

func prefixesOf(variants []Variant) []string {
	prefixes := make([]string, len(variants))
	for i, variant := range variants {
		prefixes[i] = folded(variant.Prefix)
	}
	return prefixes
}
