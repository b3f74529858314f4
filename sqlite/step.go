package sqlite

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// runStep runs a step within its file's session, which it begins or ends as needed.
func (c *conn) runStep(ctx context.Context, step driver.Step, wait time.Duration) error {
	if err := c.insist(ctx, c.file.enter(step)...); err != nil {
		return err
	}
	err := eachStatement(step, func(s sqltext.Statement) error { return c.runStatement(ctx, step, s, wait) })
	if step.Func != nil {
		err = refusal(ctx, sqlledger.Own(step.Name), c.runFunc(ctx, step))
	}
	if err != nil {
		return err
	}
	if err := c.insist(ctx, c.file.leave(step)...); err != nil || c.file.open {
		return err
	}
	return c.endFile(ctx)
}

// eachStatement goes through a step's own statements, or those that bring back the session that it resumes.
func eachStatement(step driver.Step, run func(sqltext.Statement) error) error {
	if step.Resumes != nil {
		statements, err := replay(step.Resumes)
		if err != nil {
			return err
		}
		step.Statements = driver.Statements(statements...)
	}
	return sqlledger.EachStatement(step, run)
}

func (c *conn) runStatement(ctx context.Context, step driver.Step, s sqltext.Statement, wait time.Duration) error {
	taken, err := c.takeMarked(ctx, step, s)
	if err != nil {
		return refusal(ctx, s, err)
	}
	s = taken
	if err := c.prepareFor(ctx, step, s); err != nil {
		return refusal(ctx, s, err)
	}
	if c.inTransaction {
		err := c.execute(ctx, s)
		return refusal(ctx, s, cmp.Or(err, c.checkTripwires(ctx)))
	}

	changesBefore, err := c.value(ctx, "SELECT total_changes()")
	if err != nil {
		return err
	}
	// SQLite undoes the whole of a statement that finds the database busy, so it is safe to try again.
	err = refusal(ctx, s, sqlledger.Poll(ctx, wait, func() error { return c.execute(ctx, s) }))
	if refused, ok := errors.AsType[*driver.StatementError](err); ok && !refused.Contended {
		refused.Partial = c.mayHaveKeptRows(ctx, s, changesBefore)
	}
	return err
}

// mayHaveKeptRows reports whether a statement that failed outside a transaction may have left
// changes. SQLite keeps them if there is no journal, or if the conflict is resolved by FAIL, which
// the statement, a table or a trigger must spell out. total_changes() alone does not tell, since it
// also counts changes by triggers that were undone.
func (c *conn) mayHaveKeptRows(ctx context.Context, statement sqltext.Statement, changesBefore string) bool {
	facts, err := c.fromCatalog(ctx, `SELECT total_changes(), (SELECT journal_mode FROM pragma_journal_mode),
		EXISTS (SELECT 1 FROM catalog WHERE lower(sql) LIKE '%fail%')`)
	if err != nil {
		return true
	}
	wrote, noJournal, schemaMayFail := facts[0][0] != changesBefore, facts[0][1] == "off", facts[0][2] == "1"
	return noJournal || wrote && (schemaMayFail || mentions(statement, "fail"))
}

// prepareFor is called before each statement of a migration runs.
func (c *conn) prepareFor(ctx context.Context, step driver.Step, statement sqltext.Statement) error {
	if err := refuseUnfaithful(statement, c.inTransaction); err != nil {
		return err
	}
	c.file.take(statement)
	if p := parsePragma(statement); p.setsConnection() {
		if err := c.save(ctx, c.beforeFile, p.qualifiedName()); err != nil {
			return err
		}
	}
	return c.arrangeKeys(ctx, step, statement)
}

// refuseUnfaithful returns an error for a statement that could not do what it does in the shell.
func refuseUnfaithful(statement sqltext.Statement, inTransaction bool) error {
	switch {
	case !inTransaction && statement.HasPrefix(dialect, "savepoint"):
		return errors.New("this savepoint would open a transaction in a file that is marked as having none: " +
			"put BEGIN before it, and COMMIT after its RELEASE")
	case calls(statement, "total_changes") && !statement.StartsWith(dialect, "select"):
		return errors.New("total_changes() would also count the rows of other files and of pawl itself: use changes()")
	}
	return nil
}

func (c *conn) execute(ctx context.Context, statement sqltext.Statement) (err error) {
	switch p := parsePragma(statement); {
	case p.isSkipped(c.inTransaction):
	case p.name != "" || !c.inTransaction && mentions(statement, "returning"):
		// Some clients stop an Exec at its first row. That would cut a pragma short, or hide a failed commit.
		_, err = sqlledger.Query(ctx, c.sql, statement.SQL)
	default:
		_, err = c.sql.ExecContext(ctx, statement.SQL)
	}
	if err != nil && endsRebuild(parseDefinition(statement), err) {
		err = c.finishRebuild(ctx, statement, err)
	}
	return wrapIfBusy(err)
}
