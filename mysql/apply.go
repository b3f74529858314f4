package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

func (c *conn) Apply(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (int, error) {
	defer func() {
		if !c.file.recordsApart {
			c.spare.release()
		}
	}()
	c.lock.applied, c.blocked = true, blockage{}
	if err := refuseSharedUnits(units); err != nil {
		return 0, err
	}
	for i, unit := range units {
		if c.used && !c.file.open && slices.ContainsFunc(units[i:], hasFile) {
			if err := c.reconnect(ctx, attempt.LockWait); err != nil {
				return i, fmt.Errorf("open a session for the next file: %w", err)
			}
		}
		run := unitRun{conn: c, unit: unit, opensFile: !c.file.open, wait: attempt.LockWait, left: attempt.LockWait}
		accountant := &sqlledger.Accountant{Role: "CURRENT_USER()", Program: attempt.Program}
		var err error
		if run.opensFile && hasFile(unit) {
			err = checkFile(units[i:])
		}
		if err == nil {
			err = run.prepareTables(ctx)
		}
		if err == nil {
			err = run.arrangeWork(ctx, units[i:])
		}
		if err == nil {
			err = sqlledger.EachStep(attempt, i, run.unit, accountant.Timed(func(step driver.Step) error {
				return run.step(ctx, step)
			}))
		}
		if err == nil {
			err = run.commit(ctx, accountant)
		}
		if err != nil {
			return i, run.recover(ctx, err)
		}
		if err := run.dropAbandoned(ctx); err != nil {
			return i + 1, fmt.Errorf("drop the background work of a reverted migration: %w", err)
		}
	}
	return len(units), nil
}

func isNamed(step driver.Step) bool { return step.Name != "" }
func hasFile(unit driver.Unit) bool { return slices.ContainsFunc(unit.Steps, isNamed) }

// refuseSharedUnits refuses a unit that holds more than one file. Each file has its own session,
// and a transaction cannot span two sessions.
func refuseSharedUnits(units []driver.Unit) error {
	for _, unit := range units {
		var ended string
		for _, step := range unit.Steps {
			if isNamed(step) && ended != "" {
				return fmt.Errorf("%s and %s cannot commit together, since each file has its own connection: %w",
					ended, step.Name, errors.ErrUnsupported)
			}
			if isNamed(step) && !step.Continued {
				ended = step.Name
			}
		}
	}
	return nil
}

// unitRun is one attempt at a unit.
type unitRun struct {
	*conn
	unit driver.Unit

	// opensFile is set unless an earlier unit has begun the file.
	opensFile bool

	// wait is the unit's lock budget, and left is what remains of it.
	wait, left time.Duration

	transaction
	progress

	// accountant is set only while the unit's own changes are written, since a caveat is written with no
	// [driver.Account].
	accountant *sqlledger.Accountant

	// settled counts the settings that have run ahead of the transaction.
	settled int

	// ownTimeouts is the SQL that restores the session's timeouts. It is set while shorter timeouts do
	// the watcher's job.
	ownTimeouts string
}

// prepareTables creates the version tables, or adds the columns that they lack. It runs before the
// unit, since its DDL would commit the unit's transaction.
func (r *unitRun) prepareTables(ctx context.Context) error {
	const doing = "create the version table"
	err := r.enterSchema(ctx)
	if number(err) == unknownDatabase && !r.keepsAbsent {
		if err = r.exec(ctx, "CREATE DATABASE IF NOT EXISTS "+dialect.QuoteName(r.schema)); err == nil {
			err = r.enterSchema(ctx)
		}
	}
	if err != nil {
		return refusal(ctx, sqlledger.Own("use the database "+r.schema), err)
	}
	for _, change := range slices.Concat(r.unit.IfCutShort, r.unit.Changes) {
		if r.wide[change.Table] {
			continue
		}
		lacking := []string{r.tables[change.Table].Create()}
		if !r.missing[change.Table] || r.spent {
			if lacking, err = r.tables[change.Table].Lacking(ctx, r.sql); err != nil {
				return refusal(ctx, sqlledger.Own(doing), err)
			}
		}
		for _, statement := range lacking {
			err := r.changeSchema(ctx, sqltext.Statement{File: doing, SQL: statement}, statement)
			if number(err) == commandDenied && r.tables[change.Table].AddsAccount(statement) {
				// A role that may write the table and not alter it can still migrate.
				r.tables[change.Table].LacksAccount = true
				break
			} else if err != nil {
				return err
			}
		}
		r.wide[change.Table] = true
	}
	return nil
}

func (r *unitRun) step(ctx context.Context, step driver.Step) error {
	r.spent = true
	statements, err := sqlledger.Statements(step)
	switch {
	case err != nil:
	case step.Resumes != nil:
		err = r.resume(ctx, step.Resumes)
	case step.Func != nil:
		err = r.function(ctx, step)
	default:
		err = r.statements(ctx, step, statements)
	}
	if err == nil {
		err = r.checkIntact(ctx, step)
	}
	if err != nil {
		return err
	}
	if r.began && r.file.recordsApart {
		if err := r.commitCaveat(ctx); err != nil {
			return err
		}
	}
	if !isNamed(step) && !r.file.open {
		// A policy's own work is no reason for a new session.
		r.file = fileState{}
		return nil
	}
	if r.file.open = !sqlledger.EndsFile(step, r.file.open); r.file.open {
		return nil
	}
	// endFile is about to restore the session, and unlocking tables commits.
	r.changedSession, r.committed = true, r.committed || r.wrote && r.file.lockedTables
	if err := r.endFile(ctx); err != nil {
		return fmt.Errorf("put the session back after %s: %w", step.Name, err)
	}
	return nil
}
