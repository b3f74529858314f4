package sqlitecatalog

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/reading"
)

func tokensOf(sql string) sqlparse.Cursor {
	return slices.Collect(sqltext.Statement{SQL: sql}.Tokens(sqltext.SQLite))
}

var keywords = strings.Fields(`abort after all and as asc before begin between by case cast check collate conflict
	create cross current_date current_time current_timestamp delete desc distinct do each else end escape except exists
	fail false for from glob group having ignore in inner insert instead intersect into is join left like limit new not
	nothing null of offset old on or order outer over partition raise recursive replace rollback row rowid select set
	strict then trigger true union update using values when where with without`)

// textOf writes tokens with even spacing, with keywords in capitals and other names in lower case.
func textOf(tokens sqlparse.Cursor) string {
	var text strings.Builder
	for i, token := range tokens {
		switch before := tokens[max(i-1, 0)]; {
		case i == 0, token.IsAny(",", ")", ".", ";"), before.IsAny("(", "."):
		case token.Is("(") && before.IsName() && !before.IsAny(keywords...):
		case before.IsAny("-", "+") && (i == 1 || tokens[i-2].Kind == sqltext.Symbol && !tokens[i-2].Is(")") ||
			tokens[i-2].IsAny(keywords...)):
		case before.IsAny(";", "begin"):
			text.WriteString("\n")
		default:
			text.WriteString(" ")
		}
		switch {
		case token.IsAny(keywords...):
			text.WriteString(strings.ToUpper(token.Text))
		case token.IsName():
			text.WriteString(reading.Name(strings.ToLower(token.Value())))
		default:
			text.WriteString(token.Text)
		}
	}
	return text.String()
}
