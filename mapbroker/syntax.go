package mapbroker

import (
	"iter"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

const dialect = sqltext.Postgres

type kind uint8

const (
	kindOther kind = iota
	kindTable
	kindIndex
	kindView
	kindSequence
	kindFunction
	kindTrigger
	kindType
)

var kinds = map[string]kind{
	"table": kindTable, "index": kindIndex, "view": kindView, "sequence": kindSequence,
	"function": kindFunction, "procedure": kindFunction, "routine": kindFunction,
	"trigger": kindTrigger, "type": kindType, "domain": kindType,
}

// isRelation reports whether objects of the kind are rows of pg_class.
func (k kind) isRelation() bool { return kindTable <= k && k <= kindSequence }

// name is an object's name, as the catalog spells it. An empty schema is the current one.
type name struct{ schema, name string }

func (n name) String() string { return strings.TrimPrefix(n.schema+"."+n.name, ".") }

func (n name) quoted() string {
	if n.schema == "" {
		return dialect.QuoteName(n.name)
	}
	return dialect.QuoteName(n.schema) + "." + dialect.QuoteName(n.name)
}

// object is what a statement creates, alters or drops.
type object struct {
	kind kind
	name

	// table is the table that an index or a trigger is on.
	table string
}

// readName and the functions below read just enough of a statement to tell which
// objects it is about. The grammar is the server's business: what they do not
// know runs as written.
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
	for more := true; more; {
		more = c.AcceptAny("unique", "unlogged", "foreign", "materialized", "recursive", "constraint")
	}
	o := object{kind: kinds[c.Identifier()]}
	_ = c.Accept("if", "not", "exists") || c.Accept("if", "exists")
	c.Accept("only")
	if !c.At("on") {
		o.name = readName(c)
	}
	if o.kind == kindIndex || o.kind == kindTrigger {
		rest := *c
		rest.SkipPast("on")
		rest.Accept("only")
		if table := readName(&rest); table.name != "" {
			o.schema, o.table = table.schema, table.name
		}
	}
	if o.schema == "pg_temp" {
		return object{}
	}
	return o
}

// countInputs counts the arguments that a function takes, given what follows its name.
func countInputs(c sqlparse.Cursor) int {
	c.Accept("(")
	count := 0
	for _, parameter := range c.List() {
		if len(parameter) > 0 && (parameter.At("in") || !parameter[:min(2, len(parameter))].Has("out")) {
			count++
		}
	}
	return count
}

// signatureIn is the name and parameters in a DROP of one function.
func signatureIn(drop sqltext.Statement) string {
	for c := range clauses(drop) {
		c = c[2:]
		if c.Accept("if", "exists"); c[len(c)-1].Is("restrict") {
			c = c[:len(c)-1]
		}
		return spell(c)
	}
	return ""
}

// bodyIn is what pg_proc.prosrc will hold, given what follows a function's name.
func bodyIn(c sqlparse.Cursor) string {
	for len(c) > 0 {
		if c.SkipPast("as"); len(c) > 0 && c[0].Kind == sqltext.String {
			if len(c) > 2 && c[1].Is(",") {
				return c[2].Value()
			}
			return c[0].Value()
		}
	}
	return ""
}

// maxClause is the most tokens that are kept of a statement, which can be very long.
// It leaves room for a table with the 1,600 columns that PostgreSQL allows.
const maxClause = 1 << 16

var verbs = []string{"create", "alter", "drop", "grant", "revoke", "comment", "insert", "merge", "update", "delete"}

// clauses yields the tokens of each command in a statement that changes something:
// the statement's own, or those in a DO block. Each is valid until the next.
func clauses(statement sqltext.Statement) iter.Seq[sqlparse.Cursor] {
	return clausesAt(statement, bodyAndItsStrings)
}

// clausesAt reads a DO block's strings as SQL only down to a depth.
func clausesAt(statement sqltext.Statement, depth int) iter.Seq[sqlparse.Cursor] {
	return func(yield func(sqlparse.Cursor) bool) {
		c := make(sqlparse.Cursor, 0, 32)
		isBlock := statement.HasPrefix(dialect, "do")
		for token := range tokensAt(statement, depth) {
			if !token.Is(";") && len(c) < maxClause && (len(c) > 0 || slices.ContainsFunc(verbs, token.Is)) {
				c = append(c, token)
			}
			// Of an INSERT only the table matters.
			if len(c) > 0 && (token.Is(";") || token.Is("(") && c.At("insert")) {
				if !yield(c) || !isBlock {
					return
				}
				c = c[:0]
			}
		}
		if len(c) > 0 {
			yield(c)
		}
	}
}

// bodyAndItsStrings is how deep SQL may lie within a DO block.
const bodyAndItsStrings = 2

// deepTokens yields a statement's tokens, and for a DO block also those of its
// body and of the strings in that, which may be SQL. A semicolon closes each string.
func deepTokens(statement sqltext.Statement) iter.Seq[sqltext.Token] {
	return tokensAt(statement, bodyAndItsStrings)
}

func tokensAt(statement sqltext.Statement, depth int) iter.Seq[sqltext.Token] {
	if !statement.HasPrefix(dialect, "do") {
		depth = 0
	}
	return func(yield func(sqltext.Token) bool) { descend(statement.SQL, depth, yield) }
}

func descend(text string, depth int, yield func(sqltext.Token) bool) bool {
	for token := range dialect.Tokens(text) {
		switch {
		case token.Kind == sqltext.Comment:
		case token.Kind == sqltext.String && depth > 0:
			if !descend(token.Value(), depth-1, yield) || !yield(sqltext.Token{Kind: sqltext.Symbol, Text: ";"}) {
				return false
			}
		case !yield(token):
			return false
		}
	}
	return true
}
