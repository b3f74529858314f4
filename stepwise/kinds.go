package stepwise

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// reclassify lets savepoints through, since they stay within a transaction, and
// marks what MySQL commits by itself.
func reclassify(s *sqltext.Statement, dialect sqltext.Dialect) error {
	switch {
	case s.Kind == sqltext.TransactionControl && startsWith(*s, dialect, "savepoint", "release", "rollback to", "rollback transaction to", "rollback work to"):
		s.Kind = sqltext.Ordinary
	case s.Kind != sqltext.Ordinary || dialect != sqltext.MySQL:
	case startsWith(*s, dialect, "insert", "update", "delete", "replace", "select", "with", "do", "(", "create temporary", "drop temporary"):
	case startsWith(*s, dialect, "use", "prepare", "deallocate", "drop prepare"), isCommentedSet(*s):
		s.Kind = sqltext.Setting
	case startsWith(*s, dialect, "lock table", "lock tables"):
		return refuse(*s, "LOCK TABLES would keep pawl from recording the migration's progress: remove it (mysqldump has --skip-add-locks)")
	default:
		s.Kind = sqltext.NonTransactional
	}
	return nil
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

// canRepeat is whether a bare statement may run again when nobody knows if it
// took effect. On SQLite they all can: VACUUM, ATTACH and the journal's mode.
func canRepeat(s sqltext.Statement, dialect sqltext.Dialect) bool {
	if dialect == sqltext.SQLite ||
		startsWith(s, dialect, "vacuum", "reindex", "cluster", "analyze", "optimize", "discard", "alter system", "create or replace") {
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

// lastsForFile is whether later statements of the file may rely on a statement
// having run on their connection.
func lastsForFile(s sqltext.Statement, dialect sqltext.Dialect) bool {
	switch {
	case dialect != sqltext.Postgres:
		return s.Kind == sqltext.Setting
	case s.Kind == sqltext.Setting:
		return !s.HasPrefix(dialect, "set", "local")
	case !startsWith(s, dialect, "select set_config", "select pg_catalog . set_config"):
		return false
	}
	return !slices.ContainsFunc(slices.Collect(s.Tokens(dialect)), func(t sqltext.Token) bool { return t.Is("true") })
}

func startsWith(s sqltext.Statement, dialect sqltext.Dialect, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return s.HasPrefix(dialect, strings.Fields(phrase)...) })
}
