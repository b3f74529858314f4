package mapbroker

import (
	"iter"
	"slices"
	"strings"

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
	kindColumn
)

var kinds = map[string]kind{
	"table": kindTable, "index": kindIndex, "view": kindView, "sequence": kindSequence,
	"function": kindFunction, "procedure": kindFunction, "routine": kindFunction,
	"trigger": kindTrigger, "type": kindType, "domain": kindType,
}

// isRelation reports whether objects of the kind are rows of pg_class.
func (k kind) isRelation() bool { return kindTable <= k && k <= kindSequence }

// name is an object's, as the catalog spells it. An empty schema is the current one.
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

	// table is the one that an index or a trigger is on.
	table string
}

// cursor reads just enough of a statement to tell which objects it is about. The
// grammar is the server's business: what a cursor does not know runs as written.
type cursor []sqltext.Token

func (c cursor) at(words ...string) bool {
	return len(c) >= len(words) && slices.EqualFunc(c[:len(words)], words, sqltext.Token.Is)
}

func (c cursor) has(word string) bool {
	return slices.ContainsFunc(c, func(t sqltext.Token) bool { return t.Is(word) })
}

func (c *cursor) accept(words ...string) bool {
	found := c.at(words...)
	if found {
		*c = (*c)[len(words):]
	}
	return found
}

func (c *cursor) acceptAny(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return c.accept(word) })
}

// skipPast moves beyond the next occurrence of the word, or to the end.
func (c *cursor) skipPast(word string) {
	for len(*c) > 0 && !c.accept(word) {
		*c = (*c)[1:]
	}
}

func (c *cursor) identifier() string {
	if len(*c) == 0 || !isName((*c)[0]) {
		return ""
	}
	identifier := (*c)[0].Name()
	*c = (*c)[1:]
	return identifier
}

func isName(t sqltext.Token) bool { return t.Kind == sqltext.Word || t.Kind == sqltext.QuotedName }

func (c *cursor) name() name {
	n := name{name: c.identifier()}
	for c.accept(".") {
		n = name{schema: n.name, name: c.identifier()}
	}
	return n
}

// object reads what follows CREATE, ALTER or DROP, up to and including the name.
// A temporary object is of no kind, since it does not outlast the run.
func (c *cursor) object() object {
	c.accept("or", "replace")
	for more := true; more; {
		more = c.acceptAny("unique", "unlogged", "foreign", "materialized", "recursive", "constraint")
	}
	o := object{kind: kinds[c.identifier()]}
	_ = c.accept("if", "not", "exists") || c.accept("if", "exists")
	c.accept("only")
	if !c.at("on") {
		o.name = c.name()
	}
	if o.kind == kindIndex || o.kind == kindTrigger {
		rest := *c
		rest.skipPast("on")
		rest.accept("only")
		if table := rest.name(); table.name != "" {
			o.schema, o.table = table.schema, table.name
		}
	}
	if o.schema == "pg_temp" {
		return object{}
	}
	return o
}

// list splits at the commas outside brackets, up to the end or to the bracket
// that closes the list.
func (c cursor) list() []cursor {
	var items []cursor
	start, depth := 0, 0
	for i, t := range c {
		switch {
		case t.Is("(") || t.Is("["):
			depth++
		case depth > 0 && (t.Is(")") || t.Is("]")):
			depth--
		case depth == 0 && t.Is(","):
			items, start = append(items, c[start:i]), i+1
		case t.Is(")"):
			return append(items, c[start:i])
		}
	}
	return append(items, c[start:])
}

// dropped reads what follows DROP.
func (c cursor) dropped() []object {
	objects := []object{c.object()}
	for _, item := range c.list()[1:] {
		objects = append(objects, object{kind: objects[0].kind, name: item.name()})
	}
	return objects
}

// inputs counts the arguments that a function takes, given what follows its name.
func (c cursor) inputs() int {
	c.accept("(")
	count := 0
	for _, parameter := range c.list() {
		if len(parameter) > 0 && (parameter.at("in") || !parameter[:min(2, len(parameter))].has("out")) {
			count++
		}
	}
	return count
}

// body is what pg_proc.prosrc will hold, given what follows a function's name.
func (c cursor) body() string {
	for len(c) > 0 {
		if c.skipPast("as"); len(c) > 0 && c[0].Kind == sqltext.String {
			if len(c) > 2 && c[1].Is(",") {
				return c[2].Value()
			}
			return c[0].Value()
		}
	}
	return ""
}

// definitionTokens returns the tokens of a statement that may define something,
// in buffer. Other statements can be very long, and give none.
func definitionTokens(statement sqltext.Statement, buffer cursor) cursor {
	tokens := buffer[:0]
	for token := range deepTokens(statement) {
		tokens = append(tokens, token)
		if first := tokens; len(tokens) == 1 && !first.acceptAny("create", "alter", "drop", "do", "grant", "revoke", "comment") {
			return nil
		}
	}
	return tokens
}

// bodyAndItsStrings is how deep SQL may lie within a DO block.
const bodyAndItsStrings = 2

// deepTokens yields a statement's tokens, and for a DO block also those of its
// body and of the strings in that, which may be SQL. A semicolon closes each string.
func deepTokens(statement sqltext.Statement) iter.Seq[sqltext.Token] {
	return func(yield func(sqltext.Token) bool) {
		depth := 0
		if statement.HasPrefix(dialect, "do") {
			depth = bodyAndItsStrings
		}
		descend(statement.SQL, depth, yield)
	}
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

// faultAt is an error at a statement's start.
func faultAt(statement sqltext.Statement, reason string) error {
	line, column, text := statement.Position(0)
	return &sqltext.Error{File: statement.File, Line: line, Column: column, Text: text, Reason: reason}
}
