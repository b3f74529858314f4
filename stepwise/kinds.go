package stepwise

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// kindOf lets savepoints through, since they stay within a transaction, finds the
// settings that are not spelt SET, and marks what MySQL commits by itself.
func kindOf(s sqltext.Statement, dialect sqltext.Dialect) sqltext.StatementKind {
	savepoints := []string{"savepoint", "release", "rollback to", "rollback transaction to", "rollback work to"}
	switch {
	case s.Kind == sqltext.TransactionControl && startsWith(s, dialect, savepoints...):
		return sqltext.Ordinary
	case s.Kind == sqltext.Ordinary && dialect == sqltext.Postgres && setsConfigForSession(s):
		return sqltext.Setting
	case s.Kind != sqltext.Ordinary || dialect != sqltext.MySQL,
		startsWith(s, dialect, "insert", "update", "delete", "replace", "select", "with", "do", "(", "create temporary", "drop temporary"),
		startsWith(s, dialect, savepoints...):
		return s.Kind
	case startsWith(s, dialect, "use", "prepare", "deallocate", "drop prepare"), isCommentedSet(s):
		return sqltext.Setting
	}
	return sqltext.NonTransactional
}

// setsConfigForSession recognises pg_dump's way of clearing the search path.
func setsConfigForSession(s sqltext.Statement) bool {
	if !s.HasPrefix(sqltext.Postgres, "select", "set_config") && !s.HasPrefix(sqltext.Postgres, "select", "pg_catalog", ".", "set_config") {
		return false
	}
	tokens := slices.Collect(s.Tokens(sqltext.Postgres))
	return tokens[len(tokens)-2].Is("false") && len(s.Settings()) > 0
}

// isCommentedSet recognises mysqldump's /*!40101 SET … */.
func isCommentedSet(s sqltext.Statement) bool {
	code, found := strings.CutPrefix(s.SQL, "/*!")
	s.SQL = strings.TrimLeft(code, "0123456789")
	return found && s.HasPrefix(sqltext.MySQL, "set")
}

// mayNeedNoTransaction is for a file that is marked as needing none. These
// statements can commit, or refuse a transaction, for reasons that their text
// does not show. Any other is safer in a transaction with its progress.
func mayNeedNoTransaction(s sqltext.Statement, dialect sqltext.Dialect) bool {
	return dialect == sqltext.Postgres &&
		startsWith(s, dialect, "do", "call", "reindex", "cluster", "alter subscription", "drop subscription", "create materialized view")
}

// commitsByItself is for a file's only statement, which golang-migrate runs with
// no transaction. A procedure's text is not at hand, so a CALL counts only in
// that tool's layout.
func commitsByItself(s sqltext.Statement, paired bool) bool {
	if !s.HasPrefix(sqltext.Postgres, "do") {
		return paired && s.HasPrefix(sqltext.Postgres, "call")
	}
	for token := range s.Tokens(sqltext.Postgres) {
		if token.Kind != sqltext.String {
			continue
		}
		var previous sqltext.Token
		for word := range (sqltext.Statement{SQL: token.Value()}).Tokens(sqltext.Postgres) {
			if (previous.Is("commit") || previous.Is("rollback")) && (word.Text == ";" || word.Is("and")) {
				return true
			}
			previous = word
		}
	}
	return false
}

// lastsForTransaction is whether a PostgreSQL statement is there for the sake of
// later ones in its transaction.
func lastsForTransaction(s sqltext.Statement) bool {
	const pg = sqltext.Postgres
	return startsWith(s, pg, "set local", "set constraints", "lock", "declare", "savepoint") ||
		startsWith(s, pg, "create temp", "create temporary") && hasWord(s, pg, "commit") ||
		s.Kind == sqltext.Ordinary && s.HasPrefix(pg, "select") && (hasWord(s, pg, "set_config") || hasWord(s, pg, "pg_advisory_xact_lock"))
}

// canRepeat is whether a bare statement may run again when nobody knows if it
// took effect. On SQLite they all can: VACUUM, ATTACH and the journal's mode.
func canRepeat(s sqltext.Statement, dialect sqltext.Dialect) bool {
	if dialect == sqltext.SQLite ||
		startsWith(s, dialect, "vacuum", "reindex", "cluster", "analyze", "optimize", "lock", "unlock", "alter system", "create or replace") {
		return true
	}
	if !startsWith(s, dialect, "create", "drop") {
		return false
	}
	for token := range s.Tokens(dialect) {
		if token.Kind != sqltext.Word || token.Is("on") || token.Is("as") || token.Is("select") {
			break
		}
		if token.Is("if") {
			return true
		}
	}
	return false
}

func isConcurrent(s sqltext.Statement) bool {
	return s.Kind == sqltext.NonTransactional && hasWord(s, sqltext.Postgres, "concurrently")
}

func hasWord(s sqltext.Statement, dialect sqltext.Dialect, word string) bool {
	for token := range s.Tokens(dialect) {
		if token.Name() == word && token.Kind != sqltext.String {
			return true
		}
	}
	return false
}

// lastsForFile is whether later statements of the file may rely on a statement
// having run on their connection.
func lastsForFile(s sqltext.Statement, dialect sqltext.Dialect) bool {
	return s.Kind == sqltext.Setting && (dialect != sqltext.Postgres || !s.HasPrefix(dialect, "set", "local"))
}

func startsWith(s sqltext.Statement, dialect sqltext.Dialect, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return s.HasPrefix(dialect, strings.Fields(phrase)...) })
}
