package sqlitecatalog

import (
	"slices"
	"strings"
	"unicode"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/reading"
	"github.com/pawlmigrate/pawl/verify/schema"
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
//
// SQLite takes a word in double quotes for a string if it names nothing. So such a word keeps its case,
// unless it is among the given names or stands where no string can.
func textOf(tokens sqlparse.Cursor, names ...string) string {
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
		case mayBeString(tokens, i, names) && lower(token.Text) != token.Text:
			text.WriteString(token.Text)
		case token.IsName():
			text.WriteString(reading.Name(lower(token.Value())))
		default:
			text.WriteString(token.Text)
		}
	}
	return text.String()
}

func mayBeString(tokens sqlparse.Cursor, i int, names []string) bool {
	return tokens[i].Text[0] == '"' && !tokens[min(i+1, len(tokens)-1)].IsAny(".", "(") &&
		!tokens[max(i-1, 0)].IsAny(".", "from", "join", "into", "update", "set", "trigger", "as", "collate") &&
		!slices.ContainsFunc(names, func(name string) bool { return lower(name) == lower(tokens[i].Value()) })
}

// lower folds a name as SQLite does, which is for ASCII letters only.
func lower(name string) string {
	return strings.Map(func(c rune) rune {
		if c > unicode.MaxASCII {
			return c
		}
		return unicode.ToLower(c)
	}, name)
}

func namesOf(objects []*schema.Object) (names []string) {
	for _, object := range objects {
		if object.Parent == "" || object.Kind == schema.Column {
			names = append(names, object.Local)
		}
	}
	return names
}
