package postgres

import (
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
)

// advise returns advice for the errors that are caused by how pawl runs files, and
// that the same files would not meet in psql.
func advise(report *driver.StatementError, unit driver.Unit) string {
	const shared = "the files of this run share one transaction, so "
	switch report.Code {
	case "55P04":
		where := "it was added in this transaction"
		if added, found := findAddedValue(unit, report.Message); found {
			where = "it was added at " + added + ", in the same transaction"
		}
		return "an enum value cannot be used until it is committed, and " + where +
			": a fresh install runs all files together, so write such rows from the application, or replace the type"
	case "55006":
		if strings.Contains(report.Message, "trigger") {
			return shared + "deferred checks are still pending: " +
				"put SET CONSTRAINTS ALL IMMEDIATE after the statements that change rows"
		}
	case "53200":
		if strings.Contains(report.Hint, "max_locks_per_transaction") {
			return shared + "every lock is held until the end: " +
				"raise the server's max_locks_per_transaction, or migrate in stages with earlier releases"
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

// findAddedValue returns the file and line of the statement that adds the enum value that a message quotes.
func findAddedValue(unit driver.Unit, message string) (string, bool) {
	for statement := range statementsOf(unit.Steps...) {
		c := sqlparse.Head(statement, dialect, 16)
		if c.At("alter", "type") && c.SkipPast("add", "value") {
			if c.Accept("if", "not", "exists"); strings.Contains(message, `"`+c.Next().Value()+`"`) {
				return fmt.Sprintf("%s:%d", statement.File, statement.Line), true
			}
		}
	}
	return "", false
}
