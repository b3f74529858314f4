package sqlite

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// pragma is a PRAGMA statement, in lower case. It is zero for any other statement.
type pragma struct {
	// value is empty if the statement only reads the pragma.
	schema, name, value string
}

// firstWords returns enough of a statement's start to tell what it does, and to what.
func firstWords(statement sqltext.Statement) sqlparse.Cursor {
	return sqlparse.Head(statement, dialect, 12)
}

func parsePragma(statement sqltext.Statement) pragma {
	if !statement.HasPrefix(dialect, "pragma") {
		return pragma{}
	}
	schema, name, rest := cutName(firstWords(statement)[1:])
	rest.Next() // This is "=" or "(", if there is a value.
	return pragma{schema, strings.ToLower(name), strings.ToLower(rest.Next().Value())}
}

func (p pragma) isOfMain() bool { return p.schema == "" || p.schema == schema }

func (p pragma) qualifiedName() string {
	if p.schema == "" {
		return p.name
	}
	return dialect.QuoteName(p.schema) + "." + p.name
}

func (p pragma) sets(names ...string) bool { return p.value != "" && slices.Contains(names, p.name) }

func (p pragma) isOn() bool {
	number, _ := strconv.Atoi(p.value)
	return number != 0 || slices.Contains([]string{"on", "yes", "true"}, p.value)
}

// definition is a CREATE, DROP or ALTER statement. It is zero for any other.
type definition struct {
	// verb, kind and schema are in lower case. The schema of CREATE TEMP is "temp".
	verb, kind, schema string

	// newName is set if the statement renames a table.
	name, newName string
}

func parseDefinition(statement sqltext.Statement) definition {
	if !statement.StartsWith(dialect, "create", "drop", "alter") {
		return definition{}
	}
	words := firstWords(statement)
	d := definition{verb: words.Next().Name()}
	temporary := words.AcceptAny("temp", "temporary")
	words.AcceptAny("virtual", "unique")
	d.kind = words.Next().Name()
	if words.At("if") {
		words.SkipPast("exists")
	}
	if d.schema, d.name, words = cutName(words); temporary {
		d.schema = "temp"
	}
	if words.Accept("rename", "to") {
		d.newName = words.Next().Value()
	}
	return d
}

func (d definition) dropsTable() bool { return d.verb == "drop" && d.kind == "table" }

// cutName reads a name that may have a schema before it. It returns the schema in lower case.
func cutName(words sqlparse.Cursor) (schema, name string, rest sqlparse.Cursor) {
	if name = words.Next().Value(); words.Accept(".") {
		schema, name = strings.ToLower(name), words.Next().Value()
	}
	return schema, name, words
}

func writesRows(statement sqltext.Statement) bool {
	return statement.StartsWith(dialect, "insert", "replace", "update", "delete", "with")
}

// mentions reports whether one of the keywords or names occurs. SQLite also takes a string for a name.
func mentions(statement sqltext.Statement, names ...string) bool {
	for token := range statement.Tokens(dialect) {
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(token.Value(), name) }) {
			return true
		}
	}
	return false
}

// calls reports whether a statement calls a function that takes no arguments.
func calls(statement sqltext.Statement, function string) bool {
	if !strings.Contains(strings.ToLower(statement.SQL), function) {
		return false
	}
	var name, bracket sqltext.Token
	for token := range statement.Tokens(dialect) {
		if token.Is(")") && bracket.Is("(") && strings.EqualFold(name.Value(), function) {
			return true
		}
		name, bracket = bracket, token
	}
	return false
}
