package sqlite

import (
	"context"
	"errors"
	"fmt"
	"os/user"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

func (c *conn) Apply(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (int, error) {
	if len(units) > 0 && c.expected.None(0) {
		for _, statement := range storageSetup(units[0]) {
			if err := c.exec(ctx, attempt.LockWait, statement.SQL); err != nil {
				return 0, refusal(ctx, statement, err)
			}
		}
	}
	if err := c.startRun(ctx); err != nil {
		return 0, err
	}
	if len(units) > 1 {
		if err := c.reuseJournal(ctx); err != nil {
			return 0, err
		}
	}
	role := systemUser()
	for i, unit := range units {
		if err := ctx.Err(); err != nil {
			return i, err
		}
		work := func() error {
			c.accountant = &sqlledger.Accountant{Role: role, Program: attempt.Program}
			if err := c.noteOrphans(ctx, unit); err != nil {
				return err
			}
			run := c.stepRunner(ctx, units[i:], attempt)
			if err := sqlledger.EachStep(attempt, i, unit, c.accountant.Timed(run)); err != nil {
				return err
			}
			return c.checkKeys(ctx, unit)
		}
		apply := func() error { return c.applyInTransaction(ctx, unit, work, attempt.LockWait) }
		if unit.Bare || resumes(unit) {
			apply = func() error { return c.applyBare(ctx, unit, work) }
		}
		if err := c.withSuitableKeys(ctx, unit, apply); err != nil {
			return i, err
		}
		c.expected.Advance(unit.Changes)
		if c.file.open {
			continue
		}
		if err := c.forgetFile(ctx); err != nil {
			return i + 1, fmt.Errorf("put the connection back after %s: %w", describe(unit), err)
		}
	}
	return len(units), nil
}

// systemUser returns the operating system's user as an SQL value. It stands in for a role, which
// SQLite does not have.
func systemUser() string {
	current, err := user.Current()
	if err != nil {
		return "NULL"
	}
	return dialect.QuoteText(current.Username)
}

// resumes reports whether a unit brings back a file's session. Such a unit needs no transaction.
func resumes(unit driver.Unit) bool { return len(unit.Steps) > 0 && unit.Steps[0].Resumes != nil }

// reuseJournal has a run of commits empty the rollback journal, rather than
// delete it and create it again. That is quicker, and no less durable.
func (c *conn) reuseJournal(ctx context.Context) error {
	if mode, err := c.setting(ctx, "main.journal_mode"); err != nil || mode != "delete" {
		return err
	}
	return c.change(ctx, c.beforeRun, "main.journal_mode", "truncate")
}

func (c *conn) applyInTransaction(ctx context.Context, unit driver.Unit, work func() error, wait time.Duration) error {
	if err := c.switchKeys(ctx, c.keys.on); err != nil {
		return err
	}
	start := time.Now()
	if err := c.begin(ctx, wait); err != nil {
		return refusal(ctx, sqlledger.Own(describe(unit)), err)
	}
	wait -= time.Since(start)
	if err := c.checkUnmoved(ctx); err != nil {
		return err
	}
	err := work()
	if err == nil {
		err = c.commit(ctx, unit, wait)
	}
	if refused, ok := errors.AsType[*driver.StatementError](err); ok {
		if mode, _ := c.setting(ctx, "main.journal_mode"); mode == "off" {
			refused.Partial, refused.Contended = true, false
			refused.Advice = "with journal_mode = OFF, SQLite cannot be relied on to roll back"
		}
	}
	return err
}

func (c *conn) applyBare(ctx context.Context, unit driver.Unit, work func() error) error {
	err := work()
	if err != nil || len(unit.Changes) == 0 {
		return err
	}
	if err = c.begin(ctx, sqlledger.Forever); err == nil {
		err = c.commit(ctx, unit, sqlledger.Forever)
	}
	// The statement has taken effect, so a failure here must not be taken for one that changed nothing.
	if refused, ok := errors.AsType[*driver.StatementError](err); ok && len(unit.Steps) > 0 {
		return fmt.Errorf("record %s, which took effect: %w", describe(unit), refused.Err)
	}
	return err
}

// storageSetup returns the pragmas at the top of a file that set up a new database. They
// run ahead of time, since SQLite ignores them once a transaction has begun or a table exists.
func storageSetup(unit driver.Unit) (statements []sqltext.Statement) {
	if len(unit.Steps) == 0 || unit.Steps[0].Statements == nil {
		return nil
	}
	for statement, err := range unit.Steps[0].Statements {
		p := parsePragma(statement)
		if err != nil || p.name == "" {
			break
		}
		if p.sets(storagePragmas...) {
			statements = append(statements, statement)
		}
	}
	return statements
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
	err := c.exec(ctx, wait, "BEGIN IMMEDIATE")
	c.inTransaction = err == nil
	return err
}

// checkUnmoved protects against a writer that does not know of the lock file: a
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

// commit records the unit's changes and commits. With a rollback journal, the commit waits for
// readers, and keeps new ones out meanwhile, which is why the wait is bounded.
func (c *conn) commit(ctx context.Context, unit driver.Unit, wait time.Duration) error {
	if err := c.record(ctx, unit.Changes); err != nil {
		return refusal(ctx, sqlledger.Own("record the version"), err)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.exec(ctx, wait, "COMMIT"); err != nil {
		return refusal(ctx, sqlledger.Own(describe(unit)), err)
	}
	c.inTransaction = false
	return nil
}

func (c *conn) record(ctx context.Context, changes []driver.Change) error {
	var statements []string
	for i, table := range c.tables {
		if slices.ContainsFunc(changes, func(change driver.Change) bool { return change.Table == i }) {
			lacking, err := table.Lacking(ctx, c.sql)
			if err != nil {
				return err
			}
			statements = append(statements, lacking...)
		}
	}
	statements = append(statements, c.accountant.Writes(c.tables, changes)...)
	if c.mayHaveWork && len(changes) > 0 {
		statements = append(statements, c.site(c.ledger).Sign())
	}
	return c.exec(ctx, 0, statements...)
}

func (c *conn) rollBack(ctx context.Context) error {
	if !c.inTransaction {
		return nil
	}
	c.inTransaction = false
	// Some errors have rolled back already.
	if err := c.exec(ctx, 0, "ROLLBACK"); !says(err, "no transaction is active") {
		return err
	}
	return nil
}
