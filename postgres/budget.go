package postgres

import (
	"time"

	"github.com/pawlmigrate/pawl/postgres/internal/background"
)

// The lock budget is kept by a [watcher]. lock_timeout stands behind it, for a
// process that freezes or has no second connection, but only while no code that
// can run has a handler: one could swallow the timeout, and with it the work.

const noTimeout = "0"

// limitWaits sets lock_timeout for the statement that comes next.
func (a *application) limitWaits(file string) {
	const forFrozenProcess = time.Second

	timeout := millis(a.terms.LockWait)
	switch {
	case a.conn.session.code.has(catchesErrors), a.writer.actedOutside:
		timeout = noTimeout
	case a.conn.watcher.isReady():
		timeout = millis(a.terms.LockWait + forFrozenProcess)
	default:
		a.unwatched = true
	}
	a.setTimeout(file, timeout)
}

func (a *application) setTimeout(file, timeout string) {
	if timeout != a.timeout {
		a.own(file, "SET lock_timeout = "+timeout)
		a.timeout = timeout
	}
	if a.conn.session.onCitus && timeout != a.workersTimeout {
		a.own(file, background.LimitWaitsSQL(timeout))
		a.workersTimeout = timeout
	}
}

// watch keeps the budget while something runs. If transaction is not empty, only
// the one with that virtual id may be interrupted.
func (a *application) watch(transaction string, run func() error) error {
	c := a.conn
	if a.writer.actedOutside {
		return run()
	}
	if c.session.code.has(catchesErrors) {
		// The watcher connects first, as those who queue behind a wait can use up a pooler.
		c.watcher.await(a.ctx)
	}
	c.watcher.begin(watch{pid: c.session.pid, allowance: a.terms.LockWait, only: transaction, onCitus: c.session.onCitus})
	err := run()
	c.watcher.pause()
	return err
}

// outwaitVacuum takes the weakest lock that autovacuum gives way to. It does so
// only after deadlock_timeout, far longer than the budget allows a lock that
// blocks reads or writes. This one blocks neither.
func outwaitVacuum(oid string) []string {
	const longEnough = "(extract(epoch FROM current_setting('deadlock_timeout')::interval) * 1000 + 1000)::int8::text"
	return []string{
		"SELECT " + setting{name: "lock_timeout", value: longEnough}.set(local),
		block("EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', " +
			"(SELECT oid::regclass FROM pg_class WHERE oid = " + oid + ")); " +
			"EXCEPTION WHEN insufficient_privilege OR syntax_error OR undefined_table THEN NULL;"),
	}
}
