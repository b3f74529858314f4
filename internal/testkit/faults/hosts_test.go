//go:build unix

package faults

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func TestHotStandby(t *testing.T) {
	t.Parallel()
	primary := ownServer(t)
	standby, err := primary.StartStandby(t.Context())
	require.NoError(t, err)
	onStandby := strings.NewReplacer(address(t, primary.URL()), address(t, standby.URL())).Replace
	replayed := watch(t, standby.URL())

	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := databaseOn(t, primary)
		d.install(p)
		proxy := tap(t, onStandby(d.owner("default_transaction_isolation = serializable")))
		catchUp := func() {
			d.exec("CREATE TABLE rig.flushed (); DROP TABLE rig.flushed")
			replayed.in(t).await("the standby has caught up",
				"pg_last_wal_replay_lsn() lsn WHERE lsn >= '"+d.text("pg_current_wal_flush_lsn()")+"'")
		}
		catchUp()
		drv, migrations := c.Open(t, proxy.URL()), []string{addColumn}

		p.startGate(t, drv, nil).succeeds()
		require.False(t, p.start(t, drv, nil).succeeds().Changed)
		require.ErrorContains(t, p.start(t, drv, migrations).fails(), "standby: connect to the primary")
		proxy.Reset()
		require.ErrorIs(t, p.startGate(t, drv, migrations, engine.WithStandbyWait(time.Nanosecond)).fails(),
			engine.ErrSchemaBehind)
		oneLook := proxy.RoundTrips()

		proxy.Reset()
		gate := p.startGate(t, drv, migrations, engine.WithStandbyWait(time.Hour))
		eventually(t, "the gate has polled", func() bool { return gate.ended() || proxy.RoundTrips() > 2*oneLook })
		gate.isStillWaiting()
		d.install(p, migrations...)
		gate.succeeds()
	})
}

func TestPoolOfOne(t *testing.T) {
	t.Parallel()
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		pool := c.OpenPool(t, d.url, 1)
		pool.Text("SELECT set_config('lock_timeout', '7s', false)")
		const session = "SELECT concat_ws(' ', pg_backend_pid(), current_setting('lock_timeout'), (" + leftovers + "))"
		before := pool.Text(session)

		p.start(t, pool, nil).succeeds()
		require.ErrorIs(t, p.startGate(t, pool, shortMigrations).fails(), engine.ErrSchemaBehind)
		require.ErrorContains(t, p.start(t, pool, []string{meddling + "SELECT 1/0;"}).fails(), "division by zero")

		reader := d.begin("TABLE orders")
		r := p.start(t, pool, []string{addColumn + meddling, "SET lock_timeout = 0;"})
		if c.Pipelines() {
			require.Equal(t, []int64{reader.pid}, pids(awaitEvent[engine.Retrying](r, 1).Blockers))
		} else {
			d.awaitQueue("orders")
		}
		reader.commit()
		r.succeeds()
		require.Equal(t, before, pool.Text(session))
	})
}

// hasty returns the URL of a role with every timeout that the server has.
func (d *database) hasty(timeout string) string {
	settings := []string{"statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"}
	if d.exists("pg_settings WHERE name = 'transaction_timeout'") {
		settings = append(settings, "transaction_timeout")
	}
	for i := range settings {
		settings[i] += " = '" + timeout + "'"
	}
	return d.owner(settings...)
}

func TestRoleTimeoutsDoNotEndTheWaitForTheLock(t *testing.T) {
	t.Parallel()
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		d.install(p)
		// This is less than the 250 ms for which a waiter queues.
		url, migrations := d.hasty("230ms"), []string{barrier}
		first := p.start(t, pgclients.Pgx.Open(t, d.url), migrations)
		d.awaitBarrier()

		// On a busy machine the role can run out of time before it begins to wait,
		// which is its own affair. If the wait were cut short, no try would get through.
		eventually(t, "a replica has queued for the full time", func() bool {
			waiter := p.start(t, c.Open(t, url), migrations)
			queuedInFull := func() bool { return len(eventsOf[engine.Waiting](waiter)) > 0 }
			eventually(t, "it polls or fails", func() bool { return queuedInFull() || waiter.ended() })
			waiter.cancel()
			return queuedInFull()
		})
		d.openBarrier()
		first.succeeds()
	})
}

func TestRoleTimeoutsLimitStatementsButNotRetries(t *testing.T) {
	t.Parallel()
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		d.install(p)
		url := d.hasty("3s")
		reader := d.begin("TABLE orders")
		r := p.start(t, c.Open(t, url), []string{addColumn})
		d.throughout("3200ms", r.isStillWaiting)
		reader.commit()
		r.succeeds()

		err := p.start(t, c.Open(t, d.owner("statement_timeout = '1s'")), []string{addColumn, barrier}).fails()
		require.Equal(t, "57014", as[*driver.StatementError](t, err).Code)
		require.ErrorContains(t, err, p.file(3)+":1:")
		require.True(t, as[*engine.RunError](t, err).Unchanged)
	})
}

func TestFullLockTableNamesWhatToRaise(t *testing.T) {
	t.Parallel()
	server := ownServer(t, pgtest.WithSetting("max_locks_per_transaction", "10"),
		pgtest.WithSetting("max_connections", "20"))
	var migrations []string
	for i := range 100 {
		migrations = append(migrations, fmt.Sprintf(
			"DO $$ BEGIN FOR n IN 1..100 LOOP EXECUTE format('CREATE TABLE t%d_%%s (id int)', n); END LOOP; END $$;", i))
	}
	for _, p := range policies {
		t.Run(p.name, func(t *testing.T) {
			d := databaseOn(t, server)
			d.install(p)
			before, tooMany := d.look(p), migrations
			if !p.oneTransaction {
				tooMany = []string{strings.Join(migrations, "\n")}
			}
			err := p.start(t, pick(dice(t), pgclients.All).Open(t, d.url), tooMany).fails()
			require.ErrorContains(t, err, "raise the server's max_locks_per_transaction")
			require.True(t, as[*engine.RunError](t, err).Unchanged)
			d.awaitNoLocks()
			require.Equal(t, before, d.look(p))
		})
	}
}

func TestWhatARunReportsAsCommittedSurvivesACrash(t *testing.T) {
	t.Parallel()
	// Nothing else writes the log out while the test looks.
	server := ownServer(t, pgtest.WithSetting("wal_writer_delay", "10s"), pgtest.WithSetting("autovacuum", "off"))
	d, p := databaseOn(t, server), stepwisePolicy
	crash := func() {
		require.NoError(t, server.Restart(t.Context()))
		d.admin.Reset()
	}

	t.Run("after a later migration fails", func(t *testing.T) {
		d := d.in(t)
		d.rewind(upgrade{policy: p, from: 1})
		err := p.start(t, pgclients.Pgx.Open(t, d.url), []string{addColumn, "SELECT 1/0;"}).fails()
		crash()
		require.EqualValues(t, as[*engine.RunError](t, err).Version, d.version(p))
	})
	t.Run("when the crash ends the run", func(t *testing.T) {
		d := d.in(t)
		d.rewind(upgrade{policy: p, from: 1})
		r := p.start(t, pgclients.Pgx.Open(t, d.url), []string{addColumn, barrier})
		d.awaitBarrier()
		awaitEvent[engine.Started](r, 2)
		crash()
		result, _ := r.wait()
		require.LessOrEqual(t, result.To, int64(d.version(p)), "%+v", result)
	})
}
