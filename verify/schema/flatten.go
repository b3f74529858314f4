package schema

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// flattened returns a definition in a form that a dump and restore does not change. The
// server stores a BETWEEN as a nested AND, and prints ((a AND b) AND c), but reads that
// text back as (a AND b AND c). The same goes for OR.
func flattened(definition string) string {
	type bracket struct {
		at int

		// joiner is the AND or OR directly inside it. first is the bracket that it
		// starts with, which ends at firstEnd.
		joiner   string
		first    *bracket
		firstEnd int
	}
	var texts []string
	var open []*bracket
	for token := range sqltext.Postgres.Tokens(definition) {
		at := len(texts)
		texts = append(texts, token.Text)
		switch {
		case token.Text == "(":
			open = append(open, &bracket{at: at})
		case len(open) == 0:
		case token.Text == ")":
			closed := open[len(open)-1]
			if open = open[:len(open)-1]; len(open) > 0 && open[len(open)-1].at == closed.at-1 {
				open[len(open)-1].first, open[len(open)-1].firstEnd = closed, at
			}
		case token.Text == "AND" || token.Text == "OR":
			b := open[len(open)-1]
			if b.joiner = token.Text; b.first != nil && b.first.joiner == b.joiner && b.firstEnd == at-1 {
				texts[b.first.at], texts[b.firstEnd] = "", ""
			}
		}
	}
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), " ")
}

const varcharAsText = `\(('(?:[^']|'')*'::character varying)\)::text`

var (
	restoredList  = regexp.MustCompile(`ARRAY\[` + varcharAsText + `(?:, ` + varcharAsText + `)*\]`)
	restoredValue = regexp.MustCompile(varcharAsText)
)

// asFirstWritten undoes what a dump and restore does to an IN on a varchar, which is to
// move the cast from the list to each of its values.
func asFirstWritten(definition string) string {
	if !strings.Contains(definition, "varying)::text") {
		return definition
	}
	return restoredList.ReplaceAllStringFunc(definition, func(list string) string {
		return "(" + restoredValue.ReplaceAllString(list, "$1") + ")::text[]"
	})
}
