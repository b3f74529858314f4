package mysql

import (
	"iter"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

type classifier struct{}

// Classify implements [driver.Classifier]. It assumes that a statement which it does not know
// commits by itself.
func (classifier) Classify(statement sqltext.Statement) driver.Class {
	head := firstWords(statement)
	switch {
	case isSavepoint(head):
		return driver.Class{Kind: sqltext.Ordinary, Joins: true}
	case statement.Kind != sqltext.Ordinary && statement.Kind != sqltext.Setting:
		return driver.Class{Kind: statement.Kind}
	case isSetting(head):
		return driver.Class{Kind: sqltext.Setting, Follows: sessionWord(statement) != ""}
	case worksOnRows(head), isTemporary(head):
		return driver.Class{Kind: sqltext.Ordinary, Joins: true, Follows: sessionWord(statement) != ""}
	}
	runsUnseen := head.AtAny("call", "execute", "begin", "if", "case", "loop", "repeat", "while", "for")
	return driver.Class{Kind: sqltext.NonTransactional, MayCommit: runsUnseen, Repeatable: isRepeatable(head)}
}

// firstWords returns the start of the statement that the server will run. It
// looks inside /*! */, and past MariaDB's SET STATEMENT … FOR.
func firstWords(statement sqltext.Statement) sqlparse.Cursor {
	const most = 12
	var (
		head     = make(sqlparse.Cursor, 0, most)
		skipping bool
	)
	for token := range codeTokens(statement.SQL) {
		if skipping {
			skipping = !token.Is("for")
			continue
		}
		if head = append(head, token); head.At("set", "statement") {
			head, skipping = head[:0], true
		}
		if len(head) == most {
			break
		}
	}
	return head
}

// codeTokens yields the tokens that the server reads, those inside /*! */ included.
func codeTokens(text string) iter.Seq[sqltext.Token] { return sqlparse.Code(dialect, text, 0) }

func isSavepoint(head sqlparse.Cursor) bool {
	return head.AtAny("savepoint", "release") || head.At("rollback", "to") || head.At("rollback", "work", "to")
}

// isSetting reports whether a statement only changes the session. A SET whose effect outlasts the
// session, such as SET GLOBAL, does not count.
func isSetting(head sqlparse.Cursor) bool {
	if head.Accept("set") {
		head.Accept("@@")
		return !head.AcceptAny("password", "global", "persist", "persist_only") && !head.At("default", "role")
	}
	return head.AtAny("use", "prepare", "deallocate") || head.At("drop", "prepare")
}

func worksOnRows(head sqlparse.Cursor) bool {
	return head.AtAny("insert", "update", "delete", "replace", "select", "with", "do", "(", "show", "get")
}

func isTemporary(head sqlparse.Cursor) bool {
	return (head.Accept("create", "or", "replace") || head.AcceptAny("create", "drop")) && head.At("temporary")
}

// isRepeatable reports whether it does no harm to run a statement again. That excludes replacing
// something that would be lost, such as a table with new rows, and creating an event, which would
// fire again.
func isRepeatable(head sqlparse.Cursor) bool {
	if head.AtAny("analyze", "optimize", "check") {
		// MariaDB's ANALYZE UPDATE runs the update.
		return slices.ContainsFunc(head[:min(3, len(head))], func(t sqltext.Token) bool { return t.Is("table") })
	}
	if head.AtAny("lock", "unlock") {
		return true
	}
	if head.Accept("create", "or", "replace") {
		objects := []string{"view", "function", "procedure", "trigger", "index"}
		others := []string{"table", "database", "schema", "sequence", "event", "user", "role", "server", "package"}
		for _, token := range head {
			if token.IsAny(others...) || token.IsAny(objects...) {
				return token.IsAny(objects...)
			}
		}
		return false
	}
	if !head.AcceptAny("create", "drop") {
		return false
	}
	head.AcceptAny("unique", "fulltext", "spatial")
	return !head.Next().Is("event") && head.At("if")
}
