package postgres

import (
	"iter"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

type classifier struct{}

// Classify implements [driver.Classifier].
func (classifier) Classify(s sqltext.Statement) driver.Class {
	class := driver.Class{Kind: s.Kind}
	if startsWith(s, "insert") { // Most of any large file.
		return class
	}
	switch {
	case startsWith(s, "savepoint", "release", "rollback to", "rollback transaction to", "rollback work to"):
		class.Kind = sqltext.Ordinary
	case setsConstant(s):
		class.Kind = sqltext.Setting
	}
	class.Joins = lastsForTransaction(s)
	class.Commits, class.MayCommit = spellsOutCommit(s), startsWith(s, "call")
	class.Repeatable, class.WaitsForAll = isRepeatable(s), isConcurrent(s)
	if work := indexWorkOf(s); work != nil {
		class.TraceSQL = work.traceSQL()
	}
	return class
}

// setsConstant recognises pg_dump's SELECT pg_catalog.set_config('name', 'value', false), which is a SET by another name.
func setsConstant(s sqltext.Statement) bool {
	c := firstTokens(s, 12)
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
	case startsWith(s, "create temp", "create temporary"):
		return hasWord(s, "commit")
	case startsWith(s, "select"):
		return hasWord(s, "pg_advisory_xact_lock") || hasWord(s, "set_config") && hasWord(s, "true")
	}
	return startsWith(s, "set local", "set constraints", "lock", "declare", "savepoint")
}

func spellsOutCommit(s sqltext.Statement) bool {
	if !startsWith(s, "do") {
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
	if isMaintenance(s) || startsWith(s, "alter system", "create or replace") {
		return true
	}
	head := firstTokens(s, 5)
	return startsWith(s, "create", "drop") && head.Has("if") && !head.Has("as")
}

func isMaintenance(s sqltext.Statement) bool {
	return startsWith(s, "vacuum", "reindex", "cluster", "analyze")
}

// isConcurrent picks out the statements that block nobody while they wait, and
// that leave their work half done if they give up.
func isConcurrent(s sqltext.Statement) bool {
	return s.Kind == sqltext.NonTransactional && hasWord(s, "concurrently")
}

// startsWith reports whether a statement starts with any of the phrases.
func startsWith(s sqltext.Statement, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return s.HasPrefix(dialect, strings.Fields(phrase)...) })
}

func hasWord(s sqltext.Statement, word string) bool {
	for token := range s.Tokens(dialect) {
		if token.Is(word) {
			return true
		}
	}
	return false
}

// firstTokens returns at most n, since a statement can be megabytes long.
func firstTokens(s sqltext.Statement, n int) sqltext.Cursor {
	head := make(sqltext.Cursor, 0, n)
	for token := range s.Tokens(dialect) {
		if head = append(head, token); len(head) == n {
			break
		}
	}
	return head
}

func tokensOf(sql string) iter.Seq[sqltext.Token] { return sqltext.Statement{SQL: sql}.Tokens(dialect) }
