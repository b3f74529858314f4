package verify

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// fence tells from their text which SQLite and MySQL statements reach beyond the
// current database.
type fence struct {
	dialect sqltext.Dialect

	// others are the databases that exist, or that earlier statements have named, in lower case.
	others map[string]bool
}

func (f fence) crossedBy(statement sqltext.Statement) (crossed bool) {
	tokens := f.code(statement.SQL, f.mayRunStrings(statement))
	for i, token := range tokens {
		c := tokens[i:]
		startsStatement := i == 0 || slices.ContainsFunc([]string{";", "begin", "then", "else"}, tokens[i-1].Is)
		qualifies := token.IsName() && c[1:].At(".") && f.others[strings.ToLower(token.Name())]
		writesFile := c.At("into", "outfile") || c.At("into", "dumpfile") || c.At("soname") && len(c) > 1 && c[1].Kind == sqltext.String
		if startsStatement && f.isBeyond(c) || qualifies || writesFile {
			crossed = true
		}
	}
	return crossed
}

func (f fence) mayRunStrings(statement sqltext.Statement) bool {
	tokens := f.code(statement.SQL, false)
	return f.dialect == sqltext.MySQL && (tokens.At("set") || tokens.Has("prepare") || tokens.Has("execute"))
}

// code returns the tokens, with those inside MySQL's /*! */ and perhaps inside strings.
func (f fence) code(sql string, inStrings bool) (tokens sqltext.Cursor) {
	for token := range (sqltext.Statement{SQL: sql}).Tokens(f.dialect) {
		switch {
		case token.Kind == sqltext.CodeComment:
			tokens = append(tokens, f.code(token.Value(), inStrings)...)
		case token.Kind == sqltext.String && inStrings:
			tokens = append(append(tokens, token, sqltext.Token{Kind: sqltext.Symbol, Text: ";"}), f.code(token.Value(), false)...)
		default:
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// isBeyond reads the start of a statement, and takes note of a database that it names.
func (f fence) isBeyond(c sqltext.Cursor) bool {
	noteName := func() bool {
		_ = c.Accept("if", "not", "exists") || c.Accept("if", "exists")
		f.others[strings.ToLower(c.Next().Name())] = true
		return true
	}
	switch {
	case f.dialect == sqltext.SQLite:
		return c.At("detach") || c.At("vacuum") && c.Has("into") || c.Accept("attach") && c.SkipPast("as") && noteName()
	case c.Accept("use"):
		return noteName()
	case c.AcceptAny("create", "alter", "drop", "rename"):
		c.Accept("or", "replace")
		return c.AcceptAny("database", "schema") && noteName() ||
			c.AcceptAny("user", "role", "server", "tablespace", "undo", "logfile", "resource", "instance") || c.At("spatial", "reference")
	case c.Accept("set"):
		return c.At("password") || c.At("default", "role") || slices.ContainsFunc(c.List(), setsGlobal)
	case c.AcceptAny("start", "stop", "change"):
		return c.AcceptAny("slave", "replica", "all", "master", "replication", "group_replication")
	}
	return c.AcceptAny("grant", "revoke", "flush", "reset", "purge", "kill", "install", "uninstall", "shutdown", "restart", "clone")
}

func setsGlobal(assignment sqltext.Cursor) bool {
	assignment.Accept("@@")
	return assignment.AcceptAny("global", "persist", "persist_only")
}
