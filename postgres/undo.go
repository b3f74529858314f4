package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

// pointAt gives a report its statement, as the author wrote it. If the server
// pointed into a query that stands in there just once, so does the report.
func pointAt(report *driver.StatementError, statement sqltext.Statement) {
	report.Statement = statement.Written()
	if statement.Wraps != nil {
		report.Position = positionAsWritten(statement, report.Position)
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
func (a *application) undo(err error) (int, error) {
	c := a.conn
	unit, step := a.unit, a.step
	report, known := errors.AsType[*driver.StatementError](err)
	if failed, ok := errors.AsType[*failure](err); ok {
		unit, step, report, known = failed.unit, failed.step, failed.Report, true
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
	if report.Code != duplicatePrepared {
		statements = append(statements, a.leftovers[unit].deallocate()...)
	}
	if c.unflushed {
		// What is reported as committed must be on disk. Only a commit that wrote
		// something waits for that, and this write leaves nothing behind.
		statements = append(append(statements, "SELECT lo_unlink(lo_create(0))", "COMMIT AND CHAIN"), c.reopen()...)
		c.unflushed = false
	}
	if c.holder != nil && c.holder.alive.Err() != nil {
		return unit, context.Cause(c.holder.alive)
	}
	if c.broken || a.pastUndoing || c.cleanUp(a.ctx, wire.Join(statements)) != nil {
		return unit, fmt.Errorf("%s: the run was cut off: %w", report.Location(), report.Err)
	}

	report.Contended = (report.Code == lockNotAvailable || report.Code == deadlockDetected) && !isConcurrent(report.Statement)
	if report.Contended {
		steps := a.units[unit].Steps
		c.contention.note(report, steps[min(step, len(steps)):min(step+1, len(steps))], time.Now().Add(-min(a.attempt.LockWait, time.Since(a.began))))
	}
	report.Advice = advise(report, a.units[unit])
	return unit, report
}
