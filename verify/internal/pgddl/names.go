package pgddl

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// localNames removes the schema from the names of the objects in one schema. An
// extension's objects stay qualified, and so does an object that a built-in of the same
// name would hide.
type localNames struct {
	schema string

	// known is false for a name that has to keep its schema.
	known map[string]bool
}

func newLocalNames(home string, snapshots ...schema.Snapshot) localNames {
	names := localNames{schema: home, known: map[string]bool{}}
	for _, snapshot := range when(home != "", snapshots) {
		for _, o := range snapshot {
			switch {
			case o.Schema != home:
			case o.Shadowed:
				names.known[o.Local] = false
			case takesRelationName(o) || o.Function != nil || o.Statistics != nil:
				names.add(home, o.Local)
				if o.DataType != nil {
					names.addQualified(o.DataType.Multirange)
				}
			}
		}
	}
	return names
}

func (n localNames) add(schema, name string) {
	if _, decided := n.known[name]; !decided && schema == n.schema {
		n.known[name] = true
	}
}

func (n localNames) addQualified(name string) {
	if tokens := slices.Collect(sqltext.Postgres.Tokens(name)); len(tokens) > 2 && tokens[1].Is(".") {
		n.add(tokens[0].Name(), tokens[2].Name())
	}
}

func (n localNames) shorten(sql string) string {
	if n.schema == "" || !strings.Contains(sql, ".") {
		return sql
	}
	tokens := sqlparse.Cursor(slices.Collect(sqltext.Postgres.Tokens(sql)))
	var text strings.Builder
	written := 0
	for i, token := range tokens {
		rest := tokens[i+1:]
		switch {
		case token.Kind == sqltext.String && token.Text[0] == '\'' &&
			(rest.At("::", "regclass") || i > 1 && tokens[i-2].IsAny("nextval", "setval")):
			text.WriteString(sql[written:token.Offset] + literal(n.shorten(token.Value())))
			written = token.Offset + len(token.Text)
		case token.Kind == sqltext.String && i == 1 && tokens[0].Is("do"):
			text.WriteString(sql[written:token.Offset] + sqltext.DollarQuote(n.shorten(token.Value())))
			written = token.Offset + len(token.Text)
		case token.IsName() && token.Name() == n.schema && len(rest) > 1 && rest[0].Is(".") && rest[1].IsName() &&
			(i == 0 || !tokens[i-1].Is(".")) && n.known[rest[1].Name()] && !namesSubquery(tokens, rest[1].Text):
			text.WriteString(sql[written:token.Offset])
			written = rest[1].Offset
		}
	}
	return text.String() + sql[written:]
}

// namesSubquery reports whether a WITH clause has the name, and so would hide a table.
func namesSubquery(tokens sqlparse.Cursor, name string) bool {
	for i := 1; i+1 < len(tokens); i++ {
		if tokens[i].Text == name && (tokens[i-1].IsAny("with", "recursive") || i > 1 && tokens[i-2:].At(")", ",")) &&
			tokens[i+1].IsAny("as", "(") && tokens.Has("with") {
			return true
		}
	}
	return false
}
