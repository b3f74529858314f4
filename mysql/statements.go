package mysql

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// statements sends a step's statements. It asks the server all that it needs to know beforehand,
// since a query between two of them would change ROW_COUNT().
func (r *unitRun) statements(ctx context.Context, step driver.Step, statements []sqltext.Statement) error {
	if step.Continued && slices.ContainsFunc(statements, canChangeSession) {
		if err := r.keepSettings(ctx); err != nil {
			return err
		}
	}
	checks, leading := escapeChecks(statements), 0
	if !r.began {
		leading = leadingSettings(statements)
	}
	if stopsLogging(statements[:leading]) {
		if err := r.commitCaveat(ctx); err != nil {
			return refusal(ctx, sqlledger.Own("record the version"), err)
		}
	}
	// The settings that an earlier attempt sent are still in force.
	r.settled, r.file.settled = min(r.file.settled, leading), 0
	r.file.sent += r.settled
	for ; r.settled < leading; r.settled++ {
		if err := r.checkEscapes(ctx, checks[r.settled]); err != nil {
			return err
		}
		if err := r.setting(ctx, statements[r.settled]); err != nil {
			return err
		}
	}
	if leading == len(statements) {
		return nil
	}

	tasks, err := r.prepare(ctx, statements[leading:])
	if err != nil {
		return refusal(ctx, sqlledger.Own("prepare to run "+cmp.Or(step.Name, "a statement")), err)
	}
	for i, t := range tasks {
		if err := r.checkEscapes(ctx, checks[leading+i]); err != nil {
			return err
		}
		if err := r.run(ctx, t); err != nil {
			return err
		}
	}
	return r.restoreTimeouts(ctx)
}

// leadingSettings counts the statements that run before the transaction opens.
// They need none, and some, such as SET sql_log_bin, refuse to run in one.
func leadingSettings(statements []sqltext.Statement) (count int) {
	for count < len(statements) && evaluatesNothing(statements[count]) {
		count++
	}
	return count
}

// stopsLogging reports whether one of the settings may turn off the binary log. The file's record
// must be written before that, since a replica that had missed the row would stop at its next
// update.
func stopsLogging(settings []sqltext.Statement) bool {
	return slices.ContainsFunc(settings, func(s sqltext.Statement) bool { return hasWord(s.SQL, "sql_log_bin") })
}

// setting sends a setting that evaluates nothing.
func (c *conn) setting(ctx context.Context, statement sqltext.Statement) error {
	c.file.touched = true
	if err := c.exec(ctx, statement.SQL); err != nil {
		return refusal(ctx, statement, err)
	}
	c.noteRun(task{Statement: statement, effect: changesSession, keepsState: hasWord(statement.SQL, "@")})
	return nil
}

// prepare surveys the statements, and opens their transaction.
func (r *unitRun) prepare(ctx context.Context, statements []sqltext.Statement) (tasks []task, err error) {
	var needs precautions
	for _, statement := range statements {
		t, err := r.survey(ctx, statement)
		if err != nil {
			return nil, err
		}
		if !r.unit.Bare && t.onlyChangesRows() {
			t = t.asRows()
		}
		tasks = append(tasks, t)
		// A program's ROLLBACK would take the caveat with it.
		needs.lasting = needs.lasting || t.nearLasting || t.isProgram() && (t.rollsBack || t.hidden)
		needs.commits, needs.handles = needs.commits || t.commits, needs.handles || t.handles
		needs.reopens = needs.reopens || t.commits && t.effect != changesSession && !t.isProgram()
	}
	// Statements that share a unit with no transaction must have nothing between them, and cannot start again.
	r.changedSession = r.changedSession || r.unit.Bare && len(tasks) > 1
	if !r.unit.Bare {
		err = r.begin(ctx, needs)
	} else if t := tasks[0]; t.onlyChangesRows() && t.writes <= 1 && r.canInterrupt(t.asRows()) {
		// A transaction around a single write has only one effect: the write can be undone.
		tasks[0], err = t.asRows(), r.open(ctx, false)
	}
	if err == nil && r.needsServerTimeouts(ctx, tasks) {
		err = r.shortenTimeouts(ctx)
	}
	return tasks, err
}

// run sends one statement, within the lock budget if that is safe.
func (r *unitRun) run(ctx context.Context, t task) error {
	needsWatcher := t.effect == runsPrepared || t.effect == maintainsTable
	interruptible := r.canInterrupt(t) && (!needsWatcher || r.borrowSpare(ctx, r.wait) != nil)
	if !interruptible && t.commits && !r.wrote && r.canRestart() {
		if err := r.awaitTables(ctx, t); err != nil {
			return err
		}
	}
	before, err := r.countersBefore(ctx, t)
	if err != nil {
		return err
	}

	r.starting(t)
	switch {
	case !interruptible:
		err = refusal(ctx, t.Statement, r.exec(ctx, t.SQL))
	case locksTables(t.Statement):
		err = r.lockTables(ctx, t.Statement)
	case t.effect == changesSchema:
		err = r.changeSchema(ctx, t.Statement, t.SQL)
	default:
		err = r.watched(ctx, t, t.SQL)
	}
	if _, refused := errors.AsType[*driver.StatementError](err); refused {
		return cmp.Or(r.failed(ctx, t, before), err)
	} else if err == nil {
		r.finished(t)
	}
	return err
}
