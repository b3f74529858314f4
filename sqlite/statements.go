package sqlite

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// pragma is a PRAGMA statement, in lower case. It is zero for any other statement.
type pragma struct {
	// value is empty if the statement only reads the pragma.
	schema, name, value string
}

func parsePragma(statement sqltext.Statement) pragma {
	if !statement.HasPrefix(dialect, "pragma") {
		return pragma{}
	}
	schema, name, rest := cutName(sqlledger.Head(dialect, statement, 6)[1:])
	return pragma{strings.ToLower(schema), strings.ToLower(name), strings.ToLower(rest[1].Value())}
}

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
	if !startsWithAny(statement, "create", "drop", "alter") {
		return definition{}
	}
	words := sqlledger.Head(dialect, statement, 12)
	d := definition{verb: words[0].Name()}
	temporary := sqlledger.IsAny(words[1], "temp", "temporary")
	if temporary || sqlledger.IsAny(words[1], "virtual", "unique") {
		words = words[1:]
	}
	d.kind, words = words[1].Name(), words[2:]
	if words[0].Is("if") {
		words = words[1+slices.IndexFunc(words, func(word sqltext.Token) bool { return word.Is("exists") }):]
	}
	d.schema, d.name, words = cutName(append(words, make([]sqltext.Token, 6)...))
	if d.schema = strings.ToLower(d.schema); temporary {
		d.schema = "temp"
	}
	if d.verb == "alter" && words[0].Is("rename") && words[1].Is("to") {
		d.newName = words[2].Value()
	}
	return d
}

func (d definition) dropsTable() bool { return d.verb == "drop" && d.kind == "table" }

// cutName reads a name that may have a schema before it.
func cutName(words []sqltext.Token) (schema, name string, rest []sqltext.Token) {
	if words[1].Is(".") {
		return words[0].Value(), words[2].Value(), words[3:]
	}
	return "", words[0].Value(), words[1:]
}

func startsWithAny(statement sqltext.Statement, words ...string) bool {
	for first := range statement.Tokens(dialect) {
		return sqlledger.IsAny(first, words...)
	}
	return false
}

func writesRows(statement sqltext.Statement) bool {
	return startsWithAny(statement, "insert", "replace", "update", "delete", "with")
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
