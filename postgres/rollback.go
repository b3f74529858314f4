package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// undo rolls the unit back, and returns the error for the engine. That is a
// *driver.StatementError only if the unit is surely undone and the lock still held.
func (a *application) undo(err error) error {
	c, at := a.conn, a.origin
	report, known := errors.AsType[*driver.StatementError](err)
	if failed, ok := errors.AsType[*failure](err); ok {
		at, report, known = failed.origin, failed.Report, true
		c.pointAt(report, failed.Statement)
	} else if known && at.unit > a.committed {
		// pawl has refused a statement itself, and the units before it must still be committed.
		a.pieces = slices.DeleteFunc(a.pieces, func(p piece) bool { return p.unit == at.unit })
		if a.joinable = false; len(a.pieces) > 0 {
			if err := a.flush(); err != nil {
				return a.undo(err)
			}
		}
	}
	if c.watcher.holdsLock && c.watcher.alive.Err() != nil {
		return context.Cause(c.watcher.alive)
	}
	if !known {
		return fmt.Errorf("the run was cut off: %w", err)
	}
	seen := c.watcher.collect()
	if c.broken || at.pastUndoing || c.rollBack(a.ctx) != nil {
		return cutOff{report}
	}

	gaveUp := seen.cancelled || report.Code == lockNotAvailable || report.Code == deadlockDetected ||
		report.Code == notSerializable || lostRaceToChange(report) || timedOutOnWorker(report)
	repeatable := !report.Partial && !isConcurrent(report.Statement) && !a.writer.actedOutside
	if report.Contended = gaveUp && repeatable && a.ctx.Err() == nil; report.Contended {
		c.contention.wait, c.contention.unwatched = seen, a.unwatched && seen.blockers == ""
	}
	c.contention.again = repeatable && c.lostRaces.add(report)
	if report.Statement.File == probing && report.Code == divisionByZero {
		c.session.hasRoutines, c.contention.again = true, true
	}
	if report.Code == sessionLost {
		report.Err = errors.Join(driver.ErrSessionLost, report.Err)
	}
	if report.Code == sessionLost || report.Code == pawlRefuses {
		report.Code, report.Context = "", "" // They are pawl's own, and mean nothing to a reader.
	}
	report.Advice = advise(report, a.units[at.unit])
	return a.blameWork(report)
}

// cutOff is a refusal that could not be undone. It wraps the client's error and not
// the report, since a report promises that the unit was undone.
type cutOff struct{ report *driver.StatementError }

func (e cutOff) Error() string { return "the run was cut off: " + e.report.Error() }
func (e cutOff) Unwrap() error { return e.report.Err }

// rollBack leaves the connection as it was at its last commit, in a transaction that waits for the next call.
func (c *conn) rollBack(ctx context.Context) error {
	if c.parked {
		return nil // Nothing has been sent.
	}
	statements := []string{"ROLLBACK AND CHAIN"}
	switch {
	case c.session.baseline == nil:
	case !c.file.open:
		// Prepared statements and advisory locks outlive a rollback.
		statements = append(statements, c.session.endFile(true))
	default:
		statements = append(statements, c.session.dropUnnoted())
	}
	if c.unflushed {
		statements = append(statements, c.writeNothing()...)
	}
	if len(statements) > 1 {
		statements = append(statements, commitAndChain)
	}
	if c.isolated {
		statements = append(statements, setIsolation+readCommitted)
	}
	c.unflushed, c.parked = false, true
	return c.cleanUp(ctx, append(statements, park...)...)
}

// writeNothing returns a write that leaves nothing behind. What is reported as committed
// must be on disk, and only a commit that has written something waits for that.
func (c *conn) writeNothing() []string {
	write := driver.Change{Action: driver.Insert, Record: driver.Record{Version: math.MinInt32}}
	return slices.Concat([]string{savepoint}, c.asCaller(),
		c.tables.write([]driver.Change{write}, slices.Clone(c.tables.extents), nil), []string{backToSavepoint})
}

// Flush implements [driver.Flusher]. It commits the transaction that has read the
// state, since a pooler could lead another to a server that has crashed since.
func (c *conn) Flush(ctx context.Context) error {
	if c.tables.extents[0] == narrow {
		c.tables.extents[0] = unaccounted // A commit has given it the columns, which a shared read does not ask about.
	}
	c.inTransaction = false
	return c.cleanUp(ctx, slices.Concat([]string{backToSavepoint}, c.writeNothing(), []string{"COMMIT"})...)
}

// pointAt gives a report its statement, as the author wrote it. If the server pointed into
// an inner query that occurs just once in the statement, the report points to that place.
func (c *conn) pointAt(report *driver.StatementError, statement sqltext.Statement) {
	report.Statement = statement.Written()
	sql := report.Statement.SQL
	switch {
	case statement.Wraps != nil:
		report.Position = 0
	case c.session.bytePositions && report.Position > 0:
		report.Position = utf8.RuneCountInString(sql[:min(report.Position-1, len(sql))]) + 1
	}
	if report.Position == 0 && report.InnerSQL != "" && strings.Count(sql, report.InnerSQL) == 1 {
		before, _, _ := strings.Cut(sql, report.InnerSQL)
		report.Position = utf8.RuneCountInString(before) + report.InnerPosition
	}
}
