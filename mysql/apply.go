package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqltx"
	"github.com/pawlmigrate/pawl/sqltext"
)

func (c *conn) Apply(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (int, error) {
	m := &meter{conn: c, wait: attempt.LockWait}
	defer m.release()
	c.lock.applied = true
	for i, unit := range units {
		m.left = attempt.LockWait
		run := unitRun{conn: c, meter: m, bare: unit.Bare}
		continues := c.file.open
		err := run.prepareTables(ctx, unit.Changes)
		if err == nil {
			err = sqlledger.EachStep(attempt, i, unit, func(step driver.Step) error { return run.step(ctx, step) })
		}
		if err == nil {
			err = run.commit(ctx, unit.Changes)
		}
		if err != nil {
			return i, c.recover(ctx, err, continues)
		}
		c.expected.Advance(unit.Changes)
		if err := c.restorePostponed(ctx); err != nil {
			return i + 1, err
		}
	}
	return len(units), nil
}

// recover undoes what it can of a refused unit. A file keeps its session for
// the next attempt.
func (c *conn) recover(ctx context.Context, cause error, continues bool) error {
	refused, ok := errors.AsType[*driver.StatementError](cause)
	if !ok {
		return cause
	}
	err := c.rollBack(ctx)
	if err == nil {
		err = c.notePartial(ctx, refused)
	}
	if err == nil && (!refused.Contended || !continues) {
		err = c.endFile(ctx)
	}
	if err == nil {
		err = errors.Join(c.restorePostponed(ctx), c.limit(ctx, c.resting()))
	}
	if err != nil {
		return fmt.Errorf("undo after %v: %w", cause.Error(), err)
	}
	return cause
}

// notePartial follows the rollback, whose warning is the only sign that a table
// such as a MyISAM one has kept its changes.
func (c *conn) notePartial(ctx context.Context, refused *driver.StatementError) error {
	warnings, err := sqlledger.Query(ctx, c.sql, "SHOW WARNINGS")
	if slices.ContainsFunc(warnings, func(warning []string) bool { return warning[1] == strconv.Itoa(notRolledBack) }) {
		refused.Partial, refused.Contended = true, false
		refused.Advice = "a table with no transactions has kept the changes to its rows since the last commit: undo or complete them by hand before the migration goes on"
	}
	return err
}

// rollBack spells out what completion_type would otherwise decide.
func (c *conn) rollBack(ctx context.Context) error {
	return c.exec(ctx, "ROLLBACK AND NO CHAIN NO RELEASE")
}

// unitRun is one attempt at a unit.
type unitRun struct {
	*conn
	meter *meter
	bare  bool

	// uncommitted is set once rows have changed, and irreversible once the unit
	// has done something that a rollback would leave.
	uncommitted, irreversible bool
}

// limits has a transaction open by itself, so that one does again after DDL.
func (r *unitRun) limits() limits {
	want := r.resting()
	if !r.bare {
		want.autocommit = "0"
	}
	return want
}

// prepareTables comes before the unit, whose transaction its DDL would commit.
func (r *unitRun) prepareTables(ctx context.Context, changes []driver.Change) error {
	const doing = "create the version table"
	err := r.enterSchema(ctx)
	if number(err) == unknownDatabase {
		if err = r.exec(ctx, "CREATE DATABASE IF NOT EXISTS "+dialect.QuoteName(r.schema)); err == nil {
			err = r.enterSchema(ctx)
		}
	}
	if err != nil {
		return refusal(ctx, sqlledger.Own("use the database "+r.schema), err)
	}
	for _, change := range changes {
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
			if err := r.metered(ctx, sqltext.Statement{File: doing, SQL: statement}, statement, r.resting()); err != nil {
				return err
			}
		}
		r.wide[change.Table] = true
	}
	return nil
}

func (r *unitRun) metered(ctx context.Context, statement sqltext.Statement, text string, want limits) error {
	contended, err := r.meter.exec(ctx, text, want)
	err = refusal(ctx, statement, err)
	if refused, ok := errors.AsType[*driver.StatementError](err); ok && contended {
		refused.Contended, refused.Message = true, "gave up waiting for a lock"
	}
	return err
}

func (r *unitRun) step(ctx context.Context, step driver.Step) error {
	r.spent = true
	pending := batch{run: r}
	err := sqlledger.EachStatement(step, func(statement sqltext.Statement) error { return pending.add(ctx, statement) })
	if err == nil {
		err = pending.send(ctx)
	}
	if step.Func != nil {
		err = r.function(ctx, step)
	}
	if err != nil {
		return err
	}
	if r.file.open = !sqlledger.EndsFile(step, r.file.open); r.file.open {
		return nil
	}
	if err := r.endFile(ctx); err != nil {
		return fmt.Errorf("put the session back after %s: %w", step.Name, err)
	}
	return nil
}

// statement is within the lock budget if the unit could start again after it
// was interrupted. Otherwise it waits as the session's own limits say.
func (r *unitRun) statement(ctx context.Context, statement sqltext.Statement) (err error) {
	head := words(statement)
	effect := effectOf(head)
	if err := r.remember(ctx, statement, head); err != nil {
		return err
	}
	if effect == runsPrepared && (r.file.preparesCalls || mentionsCall(statement)) {
		effect = runsMany
	}
	commits := effect != changesRows && effect != changesSession
	send := func(text string) error {
		if !r.irreversible && effect != runsMany && (!commits || !r.uncommitted) {
			return r.metered(ctx, statement, text, r.limits())
		}
		if err := r.limit(ctx, r.limits()); err != nil {
			return err
		}
		return refusal(ctx, statement, r.exec(ctx, text))
	}
	if locksTables(head) {
		err = r.lockTables(statement, send)
	} else if err = send(statement.SQL); err == nil && head[0].Is("unlock") {
		r.file.lockedTables, r.file.recordsApart = false, false
	}
	if effect.maySet() {
		r.lock.current = limits{}
	}
	r.uncommitted = r.uncommitted || effect == changesRows
	r.irreversible = r.irreversible || commits || r.bare && effect == changesRows
	return err
}

// function is outside the lock budget, since it may have committed DDL.
func (r *unitRun) function(ctx context.Context, step driver.Step) error {
	r.irreversible = true
	r.meter.release()
	want := r.limits()
	want.idle = r.lock.own.idle
	if err := r.limit(ctx, want); err != nil {
		return err
	}
	before := func(ctx context.Context, query string) error {
		statement := sqltext.Statement{SQL: query}
		return r.remember(ctx, statement, words(statement))
	}
	err := sqltx.LendWatched(ctx, &r.sql, before, func(tx *sql.Tx) error { return step.Func(ctx, tx) })
	r.lock.current = limits{}
	if err == nil || ctx.Err() != nil {
		return err
	}
	return describeRefusal(sqlledger.Own(step.Name), err)
}
