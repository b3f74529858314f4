//go:build unix

package faults

import (
	"context"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
)

const poolerSize = 3

// leftovers lists what a session has that a new one would not. Clients and
// PgBouncer set the excepted ones themselves.
const leftovers = `SELECT concat_ws(', ', nullif(current_user, session_user),
	(SELECT string_agg(name || '=' || setting, ', ') FROM pg_settings WHERE setting <> reset_val AND source = 'session'
		AND name NOT IN ('application_name', 'DateStyle', 'TimeZone', 'transaction_isolation')),
	(SELECT string_agg('the prepared statement ' || statement, ', ') FROM pg_prepared_statements),
	(SELECT min('an advisory lock') FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'))`

// poolerIsClean takes all of the pooler's server connections at once, and looks at each.
func (d *database) poolerIsClean(url string) {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	for range poolerSize {
		tx, err := pgclients.Connect(d.t, url).Begin(ctx)
		require.NoError(d.t, err)
		defer func() { _ = tx.Rollback(ctx) }()
		var left string
		require.NoError(d.t, tx.QueryRow(ctx, leftovers, pgx.QueryExecModeSimpleProtocol).Scan(&left))
		require.Empty(d.t, left, "left on a server connection")
	}
}

const meddling = "SET statement_timeout = '1h'; SET work_mem = '5MB'; " +
	"SELECT set_config('search_path', 'public, rig', false); SET ROLE pg_monitor;\n"

func TestPoolerIsLeftClean(t *testing.T) {
	t.Parallel()
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		u := d.rehearse(p, 1, addColumn+meddling, "SET work_mem = '6MB';"+barrier)
		url := pgbouncer.Start(t, d.url, poolerSize)
		drv := c.Open(t, url)
		isClean := func() {
			t.Helper()
			d.isWhole(u)
			d.poolerIsClean(url)
		}

		reader := d.begin("TABLE orders")
		require.ErrorIs(t, p.start(t, drv, u.migrations, impatient).fails(), engine.ErrLockTimeout)
		reader.commit()
		isClean()

		err := p.start(t, drv, []string{u.migrations[0], meddling + "SELECT 1/0;"}).fails()
		require.Equal(t, "22012", as[*driver.StatementError](t, err).Code)
		isClean()

		d.rewind(u)
		cancelled := p.start(t, c.Open(t, url), u.migrations)
		d.awaitBarrier()
		cancelled.cancel()
		require.ErrorIs(t, cancelled.fails(), context.Canceled)
		isClean()

		d.rewind(u)
		killed := startReplica(t, job{Policy: p.name, Client: c.Name, URL: url, Migrations: u.migrations})
		d.awaitBarrier()
		killed.signal(syscall.SIGKILL)
		isClean()

		d.rewind(u)
		d.openBarrier()
		require.EqualValues(t, u.to, p.start(t, drv, u.migrations).succeeds().To)
		p.startGate(t, drv, u.migrations).succeeds()
		isClean()
	})
}

// crowd starts replicas and gates through every client, and returns once all of
// them have found the lock taken.
func crowd(t *testing.T, p policy, url string, size int, migrations []string) []*run {
	t.Helper()
	var runs []*run
	for i := range size {
		start := p.start
		if i/len(pgclients.All)%2 == 1 {
			start = p.startGate
		}
		runs = append(runs, start(t, pgclients.All[i%len(pgclients.All)].Open(t, url), migrations))
	}
	for _, r := range runs {
		awaitEvent[engine.Waiting](r, 1)
	}
	return runs
}

func allFindItDone(t *testing.T, runs []*run) {
	t.Helper()
	for _, r := range runs {
		require.False(t, r.succeeds().Changed)
	}
}

func TestWaitersLeaveThePoolerToOthers(t *testing.T) {
	t.Parallel()
	everyPolicy(t, func(t *testing.T, p policy) {
		d := newDatabase(t)
		d.install(p)
		url := pgbouncer.Start(t, d.url, 20)
		migrations := []string{countAttempt + barrier}
		first := p.start(t, pgclients.Pgx.Open(t, url), migrations)
		d.awaitBarrier()
		waiters := crowd(t, p, url, 32, migrations)

		// The application can have all but two server connections, while the run has
		// one and the waiters share the other.
		application := *d
		application.adminURL = url
		for range 18 {
			application.begin("TABLE orders")
		}
		for _, r := range waiters {
			r.isStillWaiting()
		}

		d.openBarrier()
		first.succeeds()
		allFindItDone(t, waiters)
		require.Equal(t, 1, d.attempts())
	})
}
