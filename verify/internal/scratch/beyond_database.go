package scratch

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// fence recognizes, from their text, the SQLite and MySQL statements that reach beyond
// the current database.
type fence struct {
	dialect sqltext.Dialect

	// others are the databases that exist, or that earlier statements have named, in lower case.
	others map[string]bool
}

func (f fence) crossedBy(statement sqltext.Statement) (crossed bool) {
	tokens := f.code(statement.SQL, false)
	if f.mayRunStrings(tokens) {
		tokens = f.code(statement.SQL, true)
	}
	for i := range tokens {
		c := tokens[i:]
		startsStatement := i == 0 || slices.ContainsFunc([]string{";", "begin", "then", "else"}, tokens[i-1].Is)
		writesFile := c.At("into", "outfile") || c.At("into", "dumpfile") ||
			c.At("soname") && len(c) > 1 && c[1].Kind == sqltext.String
		if startsStatement && f.isBeyond(c) || writesFile {
			crossed = true
		}
	}
	return crossed || f.namesOther(tokens)
}

// namesOther reports whether another database's name occurs before a dot. If the
// statement also has a table of that name, then shop.name is taken to be a column, unless
// it stands where a table or a routine would.
func (f fence) namesOther(tokens sqlparse.Cursor) bool {
	isAfter := func(i int, words ...string) bool { return i > 0 && slices.ContainsFunc(words, tokens[i-1].Is) }
	tables := map[string]bool{}
	for i, token := range tokens {
		if isAfter(i, "from", "join", "update") && !tokens[i+1:].At(".") {
			tables[strings.ToLower(token.Name())] = true
		}
	}
	mayChangeSeveral := (tokens.Has("update") || tokens.Has("delete") || tokens.Has("drop")) && len(tokens.List()) > 1
	for i, token := range tokens {
		name := strings.ToLower(token.Name())
		if !token.IsName() || !tokens[i+1:].At(".") || !f.others[name] {
			continue
		}
		rest := tokens[min(i+3, len(tokens)):]
		if !tables[name] || mayChangeSeveral || rest.At(".") || rest.At("(") ||
			isAfter(i, "from", "join", "update", "into", "insert", "replace", "ignore", "using", "table", "view", "exists") {
			return true
		}
	}
	return false
}

// mayRunStrings reports whether a statement prepares SQL, or may store SQL in a variable.
func (f fence) mayRunStrings(tokens sqlparse.Cursor) bool {
	return f.dialect == sqltext.MySQL && (tokens.At("set") || tokens.Has("prepare") || tokens.Has("execute"))
}

// code returns the tokens of some SQL, including those inside MySQL's /*! */. If
// inStrings is set, it includes those inside strings too.
func (f fence) code(sql string, inStrings bool) (tokens sqlparse.Cursor) {
	for token := range (sqltext.Statement{SQL: sql}).Tokens(f.dialect) {
		switch {
		case token.Kind == sqltext.CodeComment:
			tokens = append(tokens, f.code(token.Value(), inStrings)...)
		case token.Kind == sqltext.String && inStrings:
			tokens = append(tokens, token, sqltext.Token{Kind: sqltext.Symbol, Text: ";"})
			tokens = append(tokens, f.code(token.Value(), false)...)
		case token.Is(")"):
			tokens = closeBracket(tokens, token)
		default:
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// closeBracket adds a closing bracket, but drops a row of plain values that follows
// another row. Such a row names nothing, and the tokens of a large INSERT would take
// thirty times its size.
func closeBracket(tokens sqlparse.Cursor, bracket sqltext.Token) sqlparse.Cursor {
	isValue := func(t sqltext.Token) bool {
		return t.Kind == sqltext.Number || t.Kind == sqltext.String || t.Is("null") || t.Is("-") || t.Is(",")
	}
	start := len(tokens)
	for start > 0 && isValue(tokens[start-1]) {
		start--
	}
	if start >= 3 && tokens[start-3:].At(")", ",", "(") {
		return tokens[:start-2]
	}
	return append(tokens, bracket)
}

// isBeyond reports whether the start of a statement shows that it reaches beyond the
// database. It also remembers any database that the statement names.
func (f fence) isBeyond(c sqlparse.Cursor) bool {
	noteName := func() bool {
		_ = c.Accept("if", "not", "exists") || c.Accept("if", "exists")
		f.others[strings.ToLower(c.Next().Name())] = true
		return true
	}
	switch {
	case f.dialect == sqltext.SQLite:
		return c.At("detach") || c.At("vacuum") && c.Has("into") || c.Accept("attach") && c.SkipPast("as") && noteName()
	case c.Accept("use"):
		return (len(c) == 1 || len(c) > 1 && c[1].Is(";")) && noteName()
	case c.AcceptAny("create", "alter", "drop", "rename"):
		c.Accept("or", "replace")
		if c.AtAny("database", "schema") && c[1:].AtAny("default", "character", "charset", "collate") {
			return false // With no name, it is about the current one.
		}
		return c.AcceptAny("database", "schema") && noteName() ||
			c.AcceptAny("user", "role", "server", "tablespace", "undo", "logfile", "resource", "instance") ||
			c.At("spatial", "reference")
	case c.Accept("set"):
		return c.At("password") || c.At("default", "role") || slices.ContainsFunc(c.List(), setsGlobal)
	case c.AcceptAny("start", "stop", "change", "reset", "purge"):
		return c.AcceptAny("slave", "replica", "all", "master", "binary", "persist", "replication", "group_replication")
	case c.AcceptAny("install", "uninstall", "clone"):
		return c.AcceptAny("plugin", "component", "soname", "instance", "local")
	case c.AcceptAny("shutdown", "restart"):
		return len(c) == 0
	}
	return c.At("grant") && c.Has("to") || c.At("revoke") && c.Has("from") || c.At("kill")
}

func setsGlobal(assignment sqlparse.Cursor) bool {
	assignment.Accept("@@")
	return assignment.AcceptAny("global", "persist", "persist_only")
}
