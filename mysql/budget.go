package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// The watcher is a goroutine that looks, from a second connection, at whether a statement is
// waiting for a lock, and ends a long wait with KILL QUERY. No handler in stored code can catch
// that, whereas any handler can catch a lock's timeout. So the watcher keeps statements to the lock
// budget, and the server's timeouts are shortened only for statements that run no handler.

var errInterrupted = errors.New("the statement was interrupted")

// changeSchema sends DDL within the lock budget.
func (r *unitRun) changeSchema(ctx context.Context, statement sqltext.Statement, text string) error {
	if r.borrowSpare(ctx, r.wait) != nil {
		return r.watched(ctx, task{Statement: statement, effect: changesSchema}, text)
	}
	if err := r.shortenTimeouts(ctx); err != nil {
		return err
	}
	err := r.exec(ctx, text)
	if !connectionFailed(err) {
		if err := r.restoreTimeouts(ctx); err != nil {
			return err
		}
	}
	return refusal(ctx, statement, err)
}

// needsServerTimeouts reports whether the watcher would miss a wait of these
// statements, and a timeout can safely end it instead.
func (r *unitRun) needsServerTimeouts(ctx context.Context, tasks []task) bool {
	unsafe := func(t task) bool {
		return t.commits || t.handles || t.hidden || !r.canInterrupt(t) ||
			hasWord(t.SQL, "lock_wait_timeout", "innodb_lock_wait_timeout")
	}
	if slices.ContainsFunc(tasks, unsafe) {
		return false
	}
	return !r.seesRowWaits || r.borrowSpare(ctx, r.wait) == nil
}

func (r *unitRun) shortenTimeouts(ctx context.Context) error {
	const set = "SET SESSION lock_wait_timeout = %s, innodb_lock_wait_timeout = %s"
	own, err := sqlledger.Query(ctx, r.sql, "SELECT @@lock_wait_timeout, @@innodb_lock_wait_timeout"+noLimit)
	if err != nil {
		return err
	}
	r.ownTimeouts = fmt.Sprintf(set, own[0][0], own[0][1])
	tables := wholeSeconds(r.wait)
	// MariaDB can also decline to queue at all, which is nearer to a short wait.
	if r.spare.sql == nil && r.lock.mariaDB && r.wait < time.Second/2 {
		tables = "0"
	}
	return r.exec(ctx, fmt.Sprintf(set, tables, wholeSeconds(r.wait)))
}

func (r *unitRun) restoreTimeouts(ctx context.Context) error {
	if r.ownTimeouts == "" {
		return nil
	}
	err := r.exec(ctx, r.ownTimeouts)
	r.ownTimeouts, r.spent = "", r.spent || err != nil
	return err
}

// watched sends a statement that may be interrupted and run again.
func (r *unitRun) watched(ctx context.Context, t task, text string) error {
	stop := r.watch(ctx, t.effect)
	err := r.exec(ctx, text)
	if !stop() {
		return refusal(ctx, t.Statement, err)
	}
	r.absorbInterrupt(ctx)
	if err == nil && (t.effect == maintainsTable || r.began && !t.commits) {
		// SLEEP() and OPTIMIZE TABLE take an interrupt without an error.
		return describeRefusal(t.Statement, errInterrupted)
	}
	if r.interrupted = err != nil; err == nil && t.stored && t.handles && t.effect != runsPrepared {
		r.committed = true
		return refuse(t.Statement, errInterrupted,
			"this statement finished just as pawl interrupted it, and may not have done all of its work", "")
	}
	return refusal(ctx, t.Statement, err)
}

// absorbInterrupt sends an empty statement to take a KILL QUERY that came too late, and would
// otherwise hit the next statement.
func (r *unitRun) absorbInterrupt(ctx context.Context) { _ = r.exec(ctx, "DO 0") }

// watch interrupts the session's statement once it has waited for the rest of the budget. The
// function that it returns ends the watch, and reports whether the statement was interrupted.
func (r *unitRun) watch(ctx context.Context, e effect) (stop func() (interrupted bool)) {
	if r.borrowSpare(ctx, r.wait) == nil {
		return func() bool { return false }
	}
	watching, cancel := context.WithCancel(ctx)
	var (
		watcher sync.WaitGroup
		killed  bool
		failure error
		w       = lookout{spare: &r.spare, lock: r.lock, effect: e, seesRows: r.seesRowWaits && e != changesSchema}
	)
	watcher.Go(func() {
		if killed, failure = w.outwait(watching, &r.left, r.wait); killed {
			r.blocked = w.blockage(ctx)
			_, _ = r.spare.ask(ctx, "KILL QUERY "+r.lock.id)
		}
	})
	return func() bool {
		cancel()
		watcher.Wait()
		if connectionFailed(failure) && !r.file.recordsApart {
			r.spare.release() // the next statement borrows another
		}
		r.interrupted = r.interrupted || killed
		return killed
	}
}

// awaitTables is called before DDL that cannot be interrupted, such as DDL inside a procedure. It
// waits within the budget until nobody is using the tables, and so the DDL itself seldom has to. It
// does nothing if the role may not lock tables.
func (r *unitRun) awaitTables(ctx context.Context, t task) error {
	if len(t.altered) == 0 || r.file.lockedTables {
		return nil
	}
	r.sawCommit = true
	err := r.changeSchema(ctx, t.Statement, "LOCK TABLES "+strings.Join(t.altered, " WRITE, ")+" WRITE")
	if r.interrupted || gaveUpOnLock(err) || connectionFailed(err) {
		return err
	}
	return r.exec(ctx, "UNLOCK TABLES")
}
