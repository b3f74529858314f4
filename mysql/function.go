package mysql

import (
	"context"
	"database/sql"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqltx"
	"github.com/pawlmigrate/pawl/sqltext"
)

// functionRun is one attempt at a migration in Go. It learns of each statement
// just before that is sent, and never of its outcome.
type functionRun struct {
	*unitRun
	name string

	// stopWatch ends the watch over the latest statement.
	stopWatch func() bool

	// contended is the error that ended the attempt, whatever the function made of it.
	contended error

	// onlyDDL is set while one statement of DDL is all that may have changed anything.
	onlyDDL bool

	// rolledBack is set if the latest statement may have undone the caveat.
	rolledBack bool
}

func (r *unitRun) function(ctx context.Context, step driver.Step) error {
	f := functionRun{unitRun: r, name: step.Name, stopWatch: func() bool { return false }}
	r.file.touched = true
	if r.pool.Stats().MaxOpenConnections == 2 {
		// The function may want the pool's other connection for itself.
		r.spare.release()
		r.spare.lacking = true
		defer r.spare.release()
	}
	t, err := r.survey(ctx, sqltext.Statement{SQL: "DO 0"})
	if err == nil {
		// The function may well be silent for longer than a frozen process is allowed to.
		err = r.exec(ctx, "SET SESSION wait_timeout = "+r.lock.own.idle)
	}
	if err == nil {
		err = r.begin(ctx, precautions{lasting: t.nearLasting, commits: true, reopens: true, handles: true})
	}
	if err != nil {
		return refusal(ctx, sqlledger.Own("prepare to run "+step.Name), err)
	}

	err = sqltx.LendWatched(ctx, &r.sql, f.before, func(tx *sql.Tx) error {
		defer f.endWatch()
		return step.Func(ctx, tx)
	})
	if r.interrupted {
		r.absorbInterrupt(ctx)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case f.contended != nil:
		return f.contended
	case err != nil:
		// If the function's only change was one statement of DDL, the server's error means that it had no effect.
		r.committed = r.committed && (!f.onlyDDL || number(err) == 0)
		return describeRefusal(sqlledger.Own(step.Name), err)
	case r.lock.idleTimeout > 0:
		return r.exec(ctx, "SET SESSION wait_timeout = "+wholeSeconds(r.lock.idleTimeout))
	}
	return nil
}

func (f *functionRun) endWatch() {
	if f.stopWatch() {
		f.contended = describeRefusal(sqlledger.Own(f.name), errInterrupted)
	}
	f.stopWatch = func() bool { return false }
}

// before is called before each of the function's statements. After an interrupt it refuses them
// all, in case the function carries on.
func (f *functionRun) before(ctx context.Context, query string) error {
	if f.endWatch(); f.contended != nil {
		return f.contended
	}
	if f.rolledBack && !f.caveatCommitted {
		// This fails only if the caveat is still there.
		_ = f.exec(ctx, sqlledger.Writes(f.tables, f.caveat)...)
	}
	t, err := f.surveyQuery(ctx, query)
	if err == nil {
		err = f.begin(ctx, precautions{lasting: t.nearLasting})
	}
	if err == nil && t.commits {
		err = f.waitForTables(ctx, t)
	}
	if err != nil {
		return err
	}
	if !t.commits && f.canInterrupt(t) {
		f.stopWatch = f.watch(ctx, t.effect)
	}
	if t.commits || t.writes > 0 || t.hidden && !firstWords(t.Statement).At("select") {
		f.onlyDDL = t.effect == changesSchema && !f.wrote && !f.committed
	}
	f.rolledBack = t.commits && t.rollsBack
	f.caveatInDoubt = f.caveatInDoubt || f.rolledBack
	f.starting(t)
	f.finished(t)
	return nil
}

func (f *functionRun) surveyQuery(ctx context.Context, query string) (task, error) {
	t := task{Statement: sqltext.Statement{SQL: query, File: f.name}}
	t.effect = effectOf(t.Statement)
	// The DSN may allow several statements in one query.
	if script, err := dialect.Parse(f.name, query); err != nil || len(script.Statements) > 1 {
		t.effect = runsMany
	}
	t.commits = mayCommit(t.Statement, t.effect)
	err := f.inspect(ctx, &t)
	if t.onlyChangesRows() && firstWords(t.Statement).At("call") {
		t = t.asRows()
	}
	return t, err
}

// waitForTables waits until nobody is using a statement's tables. While the function can still
// start again, a wait that runs out is left to the engine to retry. After that, waitForTables
// leaves the lock queue and rejoins it by itself.
func (f *functionRun) waitForTables(ctx context.Context, t task) error {
	if !f.wrote && f.canRestart() {
		f.contended = f.awaitTables(ctx, t)
		return f.contended
	}
	if len(t.altered) == 0 || t.effect != changesSchema && t.effect != fillsTable && f.wrote {
		// Locking tables would commit, and this statement might not.
		return nil
	}
	const pausesPerWait, triesPerDoubling = 4, 20
	f.committed = true
	for tries := 0; ; tries++ {
		f.left = f.wait << min(tries/triesPerDoubling, 4)
		err := f.awaitTables(ctx, t)
		if !f.interrupted && !gaveUpOnLock(err) {
			return err
		}
		f.interrupted = false
		select {
		case <-time.After(pausesPerWait * f.wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
