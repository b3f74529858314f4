package postgres

import (
	"iter"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

type classifier struct{}

// Classify implements [driver.Classifier].
func (classifier) Classify(s sqltext.Statement) driver.Class {
	class := driver.Class{Kind: s.Kind}
	if s.StartsWith(dialect, "insert") { // Most of any large file.
		return class
	}
	switch {
	case s.StartsWith(dialect, "savepoint", "release", "rollback to", "rollback transaction to", "rollback work to"):
		class.Kind = sqltext.Ordinary
	case setsConstant(s):
		class.Kind = sqltext.Setting
	case s.StartsWith(dialect, "set transaction isolation") && !hasWord(s, "only") && !hasWord(s, "deferrable"):
		// pawl opens the transaction at that level, after which the server accepts the statement as it is.
		class.Kind, class.Isolation = sqltext.Ordinary, isolationIn(s)
	case s.Kind == sqltext.Begin && !hasWord(s, "only"):
		class.Isolation = isolationIn(s)
	}
	class.Joins = lastsForTransaction(s)
	class.Commits, class.MayCommit = spellsOutCommit(s), s.StartsWith(dialect, "call")
	class.Repeatable, class.WaitsForAll = isRepeatable(s), isConcurrent(s)
	if work := indexWorkOf(s); work != nil {
		class.TraceSQL = work.traceSQL()
	}
	return class
}

func isolationIn(s sqltext.Statement) string {
	if hasWord(s, "serializable") {
		return "SERIALIZABLE"
	} else if hasWord(s, "repeatable") {
		return "REPEATABLE READ"
	}
	return ""
}

// setsConstant recognises pg_dump's SELECT pg_catalog.set_config('name', 'value', false),
// which does the same as a SET.
func setsConstant(s sqltext.Statement) bool {
	c := sqlparse.Head(s, dialect, 12)
	if !c.Accept("select", "set_config", "(") && !c.Accept("select", "pg_catalog", ".", "set_config", "(") {
		return false
	}
	for range 2 {
		if c.Next().Kind != sqltext.String || !c.Accept(",") {
			return false
		}
	}
	return c.Accept("false", ")") && len(c) == 0
}

// lastsForTransaction reports whether a statement is there for the sake of later ones in its transaction.
func lastsForTransaction(s sqltext.Statement) bool {
	switch {
	case s.StartsWith(dialect, "create temp", "create temporary"):
		return hasWord(s, "commit") && !hasWord(s, "preserve")
	case s.StartsWith(dialect, "select"):
		return hasWord(s, "pg_advisory_xact_lock") || hasWord(s, "set_config") && setsLocally(s)
	case s.StartsWith(dialect, "declare"):
		options := sqlparse.Head(s, dialect, 12).Until("for")
		return !options.SkipPast("with", "hold")
	}
	return s.StartsWith(dialect, "set local", "set constraints", "set transaction", "lock", "savepoint")
}

// setsLocally reports whether a call of set_config has true as its last argument.
func setsLocally(s sqltext.Statement) bool {
	for c := sqlparse.Cursor(slices.Collect(s.Tokens(dialect))); c.SkipPast("set_config", "("); {
		if arguments := c.List(); arguments[len(arguments)-1].Has("true") {
			return true
		}
	}
	return false
}

func spellsOutCommit(s sqltext.Statement) bool {
	if !s.StartsWith(dialect, "do") {
		return false
	}
	for body := range s.Tokens(dialect) {
		if body.Kind != sqltext.String {
			continue
		}
		var previous sqltext.Token
		for token := range tokensOf(body.Value()) {
			if (previous.Is("commit") || previous.Is("rollback")) && (token.Is(";") || token.Is("and")) {
				return true
			}
			previous = token
		}
	}
	return false
}

func isRepeatable(s sqltext.Statement) bool {
	if isMaintenance(s) || s.StartsWith(dialect, "alter system", "create or replace") {
		return true
	}
	head := sqlparse.Head(s, dialect, 5)
	return s.StartsWith(dialect, "create", "drop") && head.Has("if") && !head.Has("as")
}

func isMaintenance(s sqltext.Statement) bool {
	return s.StartsWith(dialect, "vacuum", "reindex", "cluster", "analyze")
}

// isConcurrent picks out the statements that block nobody while they wait, and
// that leave their work half done if they give up.
func isConcurrent(s sqltext.Statement) bool {
	return s.Kind == sqltext.NonTransactional && hasWord(s, "concurrently")
}

func hasWord(s sqltext.Statement, word string) bool {
	for token := range s.Tokens(dialect) {
		if token.Is(word) {
			return true
		}
	}
	return false
}

func tokensOf(sql string) iter.Seq[sqltext.Token] { return sqltext.Statement{SQL: sql}.Tokens(dialect) }
