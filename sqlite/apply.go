package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqltx"
	"github.com/pawlmigrate/pawl/sqltext"
)

func (c *conn) Apply(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (int, error) {
	if len(units) > 1 {
		if err := c.reuseJournal(ctx); err != nil {
			return 0, err
		}
	}
	for i, unit := range units {
		if err := ctx.Err(); err != nil {
			return i, err
		}
		steps := func() error {
			return sqlledger.EachStep(attempt, i, unit, func(step driver.Step) error { return c.runStep(ctx, step, attempt.LockWait) })
		}
		apply := c.applyInTransaction
		if unit.Bare {
			apply = c.applyBare
		}
		before := c.file
		if err := apply(ctx, unit, steps, attempt.LockWait); err != nil {
			return i, c.recover(context.WithoutCancel(ctx), err, before)
		}
		c.expected.Advance(unit.Changes)
		if err := c.endUnit(ctx, nil); err != nil {
			return i + 1, fmt.Errorf("put the connection back after %s: %w", describe(unit), err)
		}
	}
	return len(units), nil
}

// recover undoes a failed unit. A file keeps its settings for the next attempt.
func (c *conn) recover(ctx context.Context, cause error, before fileState) error {
	err := errors.Join(c.rollBack(ctx), c.endUnit(ctx, &before))
	if refused, ok := errors.AsType[*driver.StatementError](cause); !ok || !refused.Contended {
		err = errors.Join(err, c.endFile(ctx), c.endUnit(ctx, nil))
	}
	if err != nil {
		return fmt.Errorf("undo after %v: %w", cause.Error(), err)
	}
	return cause
}

func (c *conn) applyInTransaction(ctx context.Context, unit driver.Unit, steps func() error, wait time.Duration) error {
	if err := c.chooseKeys(ctx, unit); err != nil {
		return err
	}
	start := time.Now()
	if err := c.layOut(ctx, unit, wait); err != nil {
		return err
	}
	if err := c.begin(ctx, wait-time.Since(start)); err != nil {
		return refusal(ctx, sqlledger.Own(describe(unit)), err)
	}
	wait -= time.Since(start)
	if err := c.checkUnmoved(ctx); err != nil {
		return err
	}
	if err := c.noteViolations(ctx); err != nil {
		return err
	}
	if err := steps(); err != nil {
		return err
	}
	if err := c.checkKeys(ctx, unit); err != nil {
		return err
	}
	return c.commit(ctx, unit, wait)
}

func (c *conn) applyBare(ctx context.Context, unit driver.Unit, steps func() error, _ time.Duration) error {
	if err := steps(); err != nil || len(unit.Changes) == 0 {
		return err
	}
	// The statement has taken effect, so it must not be reported as refused.
	err := c.begin(ctx, sqlledger.Forever)
	if err == nil {
		err = c.commit(ctx, unit, sqlledger.Forever)
	}
	if refused, ok := errors.AsType[*driver.StatementError](err); ok && len(unit.Steps) > 0 {
		return fmt.Errorf("record %s, which took effect: %w", describe(unit), refused.Err)
	}
	return err
}

// layOut runs ahead of time the pragmas at the top of a file that shape a new
// database. Once a transaction has begun, SQLite ignores them.
func (c *conn) layOut(ctx context.Context, unit driver.Unit, wait time.Duration) error {
	if len(unit.Steps) == 0 || unit.Steps[0].Statements == nil || !c.expected.None(0) {
		return nil
	}
	for statement, err := range unit.Steps[0].Statements {
		p, ok := parsePragma(statement)
		if err != nil || !ok {
			return err
		}
		if p.laysOut() {
			if err := sqlledger.Poll(ctx, wait, func() error { return c.exec(ctx, statement.SQL) }); err != nil {
				return refusal(ctx, statement, err)
			}
		}
	}
	return nil
}

func describe(unit driver.Unit) string {
	switch steps := unit.Steps; {
	case len(steps) == 0 || steps[0].Name == "":
		return "record the version"
	case len(steps) == 1 || steps[len(steps)-1].Name == "":
		return steps[0].Name
	default:
		return steps[0].Name + " to " + steps[len(steps)-1].Name
	}
}

func (c *conn) begin(ctx context.Context, wait time.Duration) error {
	err := sqlledger.Poll(ctx, wait, func() error { return c.exec(ctx, "BEGIN IMMEDIATE") })
	c.inTransaction = err == nil
	return err
}

// checkUnmoved guards against a writer that does not know of the lock file: a
// script, or a process that reaches the database by another path.
func (c *conn) checkUnmoved(ctx context.Context) error {
	for i := range c.tables {
		unmoved, err := c.value(ctx, "SELECT "+c.expected.AsMany(i))
		if flavor.NoTable(err) && c.expected.None(i) {
			continue
		}
		if flavor.NoTable(err) || err == nil && unmoved != "1" {
			return driver.ErrMoved
		} else if err != nil {
			return err
		}
	}
	return nil
}

// commit records the changes first. With a rollback journal it then waits for
// readers, and keeps new ones out meanwhile, which is why the wait is bounded.
func (c *conn) commit(ctx context.Context, unit driver.Unit, wait time.Duration) error {
	if err := c.record(ctx, unit.Changes); err != nil {
		return refusal(ctx, sqlledger.Own("record the version"), err)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := sqlledger.Poll(ctx, wait, func() error { return c.exec(ctx, "COMMIT") }); err != nil {
		return refusal(ctx, sqlledger.Own(describe(unit)), err)
	}
	c.inTransaction = false
	return nil
}

func (c *conn) record(ctx context.Context, changes []driver.Change) error {
	var statements []string
	for _, change := range changes {
		if c.wide[change.Table] {
			continue
		}
		lacking, err := c.tables[change.Table].Lacking(ctx, c.sql)
		if err != nil {
			return err
		}
		statements, c.wide[change.Table] = append(statements, lacking...), true
	}
	for _, statement := range append(statements, sqlledger.Writes(c.tables, changes)...) {
		if err := c.exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) rollBack(ctx context.Context) error {
	if !c.inTransaction {
		return nil
	}
	c.inTransaction, c.keys.actions = false, nil
	clear(c.wide)
	// Some errors have rolled back already.
	if err := c.exec(ctx, "ROLLBACK"); !says(err, "no transaction is active") {
		return err
	}
	return nil
}

func (c *conn) runStep(ctx context.Context, step driver.Step, wait time.Duration) error {
	err := sqlledger.EachStatement(step, func(statement sqltext.Statement) error {
		return refusal(ctx, statement, c.runStatement(ctx, statement, wait))
	})
	if step.Func != nil {
		err = refusal(ctx, sqlledger.Own(step.Name), c.runFunc(ctx, step))
	}
	if err != nil {
		return err
	}
	if c.file.open = !sqlledger.EndsFile(step, c.file.open); c.file.open {
		return nil
	}
	return c.endFile(ctx)
}

func (c *conn) runStatement(ctx context.Context, statement sqltext.Statement, wait time.Duration) error {
	if err := c.prepareFor(ctx, statement); err != nil {
		return err
	}
	if p, ok := parsePragma(statement); ok && (p.switchesKeys() || c.inTransaction && p.tunesNothingInTransaction()) {
		return nil
	}
	run := func() error {
		_, err := c.sql.ExecContext(ctx, statement.SQL)
		return markBusy(err)
	}
	if !c.inTransaction {
		return sqlledger.Poll(ctx, wait, run)
	}
	err := run()
	if r, ok := parseRename(statement); ok && r.endsRebuild(err) {
		return c.finishRebuild(ctx, r, err, run)
	}
	return err
}

// prepareFor is told of each statement of a migration before it runs.
func (c *conn) prepareFor(ctx context.Context, statement sqltext.Statement) error {
	if err := c.remember(ctx, statement); err != nil {
		return err
	}
	return c.arrangeKeys(ctx, statement)
}

func (c *conn) runFunc(ctx context.Context, step driver.Step) error {
	if !c.inTransaction {
		return errors.New("a function needs a transaction, so its unit cannot be bare")
	}
	before := func(ctx context.Context, query string) error {
		script, err := dialect.Parse(step.Name, query)
		if err != nil {
			return err
		}
		// Several statements in one call run with nothing in between. The
		// arrangement for one that drops a table is safe for them all.
		for _, statement := range script.Statements {
			if err := c.prepareFor(ctx, statement); err != nil {
				return err
			}
		}
		if len(script.Statements) > 1 && reshapesAny(script.Statements) {
			return c.dropActions(ctx)
		}
		return nil
	}
	// Releasing it fails if the transaction has ended, and the function has
	// overlooked the error that ended it.
	if err := c.exec(ctx, "SAVEPOINT pawl_func"); err != nil {
		return err
	}
	if err := sqltx.LendWatched(ctx, &c.sql, before, func(tx *sql.Tx) error { return step.Func(ctx, tx) }); err != nil {
		return err
	}
	if err := c.exec(ctx, "RELEASE pawl_func"); err != nil {
		return fmt.Errorf("the transaction ended inside the function, which must return its errors and leave the commit to pawl: %w", err)
	}
	return nil
}
