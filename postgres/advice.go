package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// advise gives the next step for the errors that come of how pawl runs files,
// and that the same files would not meet in psql.
func advise(report *driver.StatementError, unit driver.Unit) string {
	const shared = "the files of this run share one transaction, so "
	switch report.Code {
	case "55P04":
		where := "it was added in this transaction"
		if added, found := findStatement(unit, report.Statement, func(c sqltext.Cursor) bool {
			return c.At("alter", "type") && c.SkipPast("add", "value") && mentions(report.Message, c)
		}); found {
			where = "it was added at " + added + ", in the same transaction"
		}
		return "an enum value cannot be used until it is committed, and " + where + ": a fresh install runs all files together, so write such rows from the application, or replace the type"
	case "55006":
		if strings.Contains(report.Message, "trigger") {
			return shared + "deferred checks are still pending: put SET CONSTRAINTS ALL IMMEDIATE after the statements that change rows"
		}
	case "42P07":
		if created, found := findStatement(unit, report.Statement, func(c sqltext.Cursor) bool {
			return (c.Accept("create", "temp", "table") || c.Accept("create", "temporary", "table")) && mentions(report.Message, c[:min(len(c), 4)])
		}); found {
			return shared + "the temporary table from " + created + " is still there: drop it at the end of the file that creates it"
		}
	case "53200":
		if strings.Contains(report.Hint, "max_locks_per_transaction") {
			return shared + "every lock is held until the end: raise the server's max_locks_per_transaction, or migrate in stages with earlier releases"
		}
	case "2D000", "25001":
		return "this runs inside pawl's transaction, and can neither end it nor run outside it"
	case "25006":
		return "connect to the primary, as a role that may write"
	case "42P06":
		return "pawl creates the schema that it is given before any migration runs, so write IF NOT EXISTS"
	case "3F000":
		return "create the schema, or name it with engine.WithSchema or --schema"
	case noPrivilege:
		return "grant that to this role, or migrate as one that has it (pawl plan writes a script for that)"
	}
	return ""
}

// findStatement returns the file and line of the first statement of the unit,
// before the one that failed, that matches.
func findStatement(unit driver.Unit, failed sqltext.Statement, matches func(sqltext.Cursor) bool) (string, bool) {
	for statement := range statementsBefore(unit, failed) {
		if (statement.HasPrefix(dialect, "create") || statement.HasPrefix(dialect, "alter")) && matches(slices.Collect(statement.Tokens(dialect))) {
			return fmt.Sprintf("%s:%d", statement.File, statement.Line), true
		}
	}
	return "", false
}

// mentions reports whether a message quotes one of the names or strings.
func mentions(message string, c sqltext.Cursor) bool {
	for _, token := range c {
		name := token.Value()
		if token.Kind == sqltext.Word {
			name = token.Name()
		}
		if strings.Contains(message, `"`+name+`"`) {
			return true
		}
	}
	return false
}
