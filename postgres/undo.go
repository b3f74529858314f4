package postgres

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// pointAt gives a report its statement, as the author wrote it. If the server
// pointed into a query that stands in there just once, so does the report.
func pointAt(report *driver.StatementError, statement sqltext.Statement) {
	report.Statement = written(statement)
	if statement.Wraps != nil {
		report.Position = 0
	}
	sql := report.Statement.SQL
	if report.Position == 0 && report.InnerSQL != "" && strings.Count(sql, report.InnerSQL) == 1 {
		before, _, _ := strings.Cut(sql, report.InnerSQL)
		report.Position = utf8.RuneCountInString(before) + report.InnerPosition
	}
}

// undo goes back to the savepoint, and returns the unit at fault and the error
// for the engine. That is a *driver.StatementError only if the unit is surely
// undone and the lock still held.
func (a *application) undo(err error) (unit int, _ error) {
	c := a.conn
	unit = a.unit
	report, known := errors.AsType[*driver.StatementError](err)
	if failed, ok := errors.AsType[*failure](err); ok {
		unit, report, known = failed.unit, failed.Report, true
		pointAt(report, failed.Statement)
	}
	if !known {
		return unit, fmt.Errorf("the run was cut off: %w", err)
	}

	// Only an explicit zero stops the transaction's timer once it has been started.
	statements := []string{backToSavepoint}
	if len(c.session.callersTimeouts("transaction_timeout")) > 0 {
		statements = append(statements, "SET LOCAL transaction_timeout = 0", savepoint)
	}
	if c.broken || a.pastUndoing || c.cleanUp(a.ctx, statements...) != nil {
		return unit, fmt.Errorf("%s: the run was cut off: %w", report.Location(), report.Err)
	}

	report.Contended = (report.Code == lockNotAvailable || report.Code == deadlockDetected) && !isConcurrent(report.Statement)
	if report.Contended {
		report.Table = tableAwaited(report)
		c.contention.since, c.contention.statement = time.Now().Add(-a.attempt.LockWait), report.Statement
	}
	report.Advice = advise(report, a.units[unit])
	return unit, report
}
