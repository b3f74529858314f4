package mapbroker

import (
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

const dialect = sqltext.Postgres

// kind is a kind of object, as the routines in sql/ spell it. It is empty for one that pawl does not manage.
type kind string

const (
	kindTable        kind = "table"
	kindIndex        kind = "index"
	kindView         kind = "view"
	kindMaterialized kind = "materialized view"
	kindFunction     kind = "function"
	kindTrigger      kind = "trigger"
	kindRule         kind = "rule"
)

var kinds = map[string]kind{
	"table": kindTable, "index": kindIndex, "view": kindView, "materialized": kindMaterialized,
	"function": kindFunction, "procedure": kindFunction, "routine": kindFunction,
	"trigger": kindTrigger, "rule": kindRule, "sequence": "sequence", "type": "type", "domain": "type",
}

// name is an object's name, as the catalog spells it. An empty schema is the current one.
type name struct{ schema, name string }

func (n name) String() string { return strings.TrimPrefix(n.schema+"."+n.name, ".") }

func (n name) quoted() string {
	return strings.TrimPrefix(dialect.QuoteName(n.schema)+".", `"".`) + dialect.QuoteName(n.name)
}

// object is what a statement creates, alters or drops. An index, trigger or rule also has its table.
type object struct {
	kind kind
	name
	table string
}

func readName(c *sqlparse.Cursor) (n name) {
	for _, part := range c.QualifiedName() {
		n = name{schema: n.name, name: stored(part.Name())}
	}
	return n
}

// readObject reads what follows CREATE, ALTER or DROP, up to and including the name.
// A temporary object is of no kind, since it does not outlast the run.
func readObject(c *sqlparse.Cursor) object {
	c.Accept("or", "replace")
	c.AcceptAny("unique", "unlogged", "foreign", "recursive", "constraint")
	o := object{kind: kinds[c.Identifier()]}
	_ = o.kind == kindMaterialized && c.Accept("view")
	_ = c.Accept("if", "not", "exists") || c.Accept("if", "exists")
	if c.Accept("only"); !c.At("on") {
		o.name = readName(c)
	}
	if rest := *c; (o.kind == kindIndex || o.kind == kindTrigger) && rest.SkipPast("on") ||
		o.kind == kindRule && rest.SkipPast("to") {
		rest.Accept("only")
		table := readName(&rest)
		o.schema, o.table = table.schema, table.name
	}
	if o.kind == "" || o.schema == "pg_temp" {
		return object{}
	}
	return o
}

// signature is a function as a CREATE or a DROP gives it.
type signature struct {
	name

	// inputs is the number of its arguments. parameters is their list as a DROP takes it, if the statement has one.
	inputs     int
	parameters string
}

// readSignature reads what follows a function's name.
func readSignature(function name, c sqlparse.Cursor) signature {
	f := signature{name: function}
	if !c.Accept("(") {
		return f
	}
	var parameters []string
	for _, parameter := range c.List() {
		if len(parameter) > 0 && (parameter.At("in") || !parameter[:min(2, len(parameter))].Has("out")) {
			f.inputs++
		}
		parameters = append(parameters, spell(parameter.Until("default", "=")))
	}
	f.parameters = "(" + strings.Join(parameters, ", ") + ")"
	return f
}

// spell writes tokens out, with a space wherever there was anything between them.
func spell(c sqlparse.Cursor) string {
	var sql strings.Builder
	for i, token := range c {
		if i > 0 && token.Offset != c[i-1].Offset+len(c[i-1].Text) {
			sql.WriteByte(' ')
		}
		sql.WriteString(token.Text)
	}
	return sql.String()
}

func isBlock(s sqltext.Statement) bool { return s.HasPrefix(dialect, "do") }

// bodyAndItsStrings is how deep SQL may lie within a DO block.
const bodyAndItsStrings = 2

var verbs = []string{"create", "alter", "drop", "grant", "revoke", "comment", "insert", "merge", "update", "delete"}

// maxCommand is the most tokens that are kept of a command. It leaves room for a table of 1,600 columns.
const maxCommand = 1 << 16

// eachCommand calls visit for each command that changes something, with its first word and the rest.
// In a DO block it also reads the strings that stand between commands: the body, and what that executes.
func eachCommand(sql string, inBlock bool, visit func(verb string, rest sqlparse.Cursor)) {
	var c sqlparse.Cursor
	for token := range sqlparse.Code(dialect, sql, 0) {
		switch {
		case inBlock && len(c) == 0 && token.Kind == sqltext.String:
			eachCommand(token.Value(), true, visit)
		case inBlock && len(c) > 0 && token.Is(";"):
			visit(c[0].Name(), c[1:])
			c = c[:0]
		case len(c) > 0 && len(c) < maxCommand, len(c) == 0 && token.IsAny(verbs...):
			c = append(c, token)
		}
	}
	if len(c) > 0 {
		visit(c[0].Name(), c[1:])
	}
}
