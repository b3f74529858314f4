//go:build unix

package faults

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/stepwise"
)

// impatient gives up after one attempt.
var impatient = engine.WithLockBudget(engine.LockBudget{GiveUpAfter: time.Millisecond})

func (d *database) awaitQueue(table string) {
	d.t.Helper()
	d.await("a statement queues for "+table, queued(table))
}

func queued(table string) string {
	return "pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted AND relation = '" +
		table + "'::regclass AND " + ofPawl
}

// throughout checks something again and again, until pawl's transaction has been open for a time.
func (d *database) throughout(age string, check func()) {
	d.t.Helper()
	eventually(d.t, "pawl has waited for "+age, func() bool {
		check()
		return d.exists("pg_stat_activity WHERE clock_timestamp() - xact_start > '" + age + "' AND " + ofPawl)
	})
}

func TestRunStaysOutOfTheQueueBehindALongReader(t *testing.T) {
	t.Parallel()
	everyPair(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		d.install(p)
		d.exec("CREATE TABLE other ()")
		drv, migrations := c.Open(t, d.url), []string{countAttempt + addColumn}
		innocent, reader := d.begin("LOCK other"), d.begin("TABLE orders")

		err := p.start(t, drv, migrations, impatient).fails()
		require.ErrorIs(t, err, engine.ErrLockTimeout)
		require.Equal(t, []int64{reader.pid}, pids(as[*engine.LockTimeoutError](t, err).Blockers))
		require.True(t, as[*engine.RunError](t, err).Unchanged)
		said := []string{err.Error()}
		require.Empty(t, d.locks())

		r := p.start(t, drv, migrations)
		retrying := awaitEvent[engine.Retrying](r, 1)
		require.Equal(t, []int64{reader.pid}, pids(retrying.Blockers))
		require.Equal(t, 50*time.Millisecond, retrying.NextWait)
		for _, text := range append(said, retrying.String()) {
			require.Contains(t, text, p.file(2)+":2:")
			require.Contains(t, text, "ALTER TABLE orders ADD COLUMN note")
			require.Contains(t, text, fmt.Sprintf("on orders behind pid %d", reader.pid))
		}

		attempts := d.attempts()

		// Twice the pause that it would take if it could not see the reader.
		d.throughout("500ms", func() { require.False(t, d.exists(queued("orders"))) })
		require.Equal(t, attempts, d.attempts())
		d.exec("INSERT INTO orders VALUES (0, 0)")

		reader.commit()
		require.Equal(t, 1, r.succeeds().Retries)
		require.Equal(t, 2, d.version(p))
		innocent.commit()
	})
}

func TestOthersKeepWaitingWhileARunRetries(t *testing.T) {
	t.Parallel()
	everyPolicy(t, func(t *testing.T, p policy) {
		d := newDatabase(t)
		d.install(p)
		migrations := []string{"CREATE TABLE first ();", countAttempt + addColumn}
		reader := d.begin("TABLE orders")
		r := p.start(t, pgclients.Pgx.Open(t, d.url), migrations)
		awaitEvent[engine.Retrying](r, 1)
		attempts := d.attempts()
		waiters := crowd(t, p, d.url, 16, migrations)

		// Each reader hands over to the next, so every attempt fails.
		var waits []time.Duration
		for attempt := 2; attempt <= 6; attempt++ {
			next := d.begin("TABLE orders")
			reader.commit()
			reader = next
			retrying := awaitEvent[engine.Retrying](r, attempt)
			require.Equal(t, []int64{reader.pid}, pids(retrying.Blockers))
			waits = append(waits, retrying.NextWait/time.Millisecond)
		}
		require.Equal(t, []time.Duration{100, 200, 400, 800, 800}, waits)
		for _, waiter := range waiters {
			waiter.isStillWaiting()
		}

		reader.commit()
		require.Equal(t, 6, r.succeeds().Retries)
		allFindItDone(t, waiters)
		require.Equal(t, attempts+6, d.attempts())
	})
}

func TestCancellingARunThatHasSteppedAside(t *testing.T) {
	t.Parallel()
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		u := d.rehearse(p, 1, "CREATE TABLE first ();", addColumn)
		reader := d.begin("TABLE orders")
		r := p.start(t, c.Open(t, d.url), u.migrations)
		awaitEvent[engine.Retrying](r, 1)
		r.cancel()
		require.ErrorIs(t, r.fails(), context.Canceled)
		reader.commit()
		d.survives(u, claimOf(r.wait()))
	})
}

func TestAFileCannotSwitchTheBudgetOff(t *testing.T) {
	t.Parallel()
	ways := map[string][]string{
		"SET":              {"SET lock_timeout = 0;" + addColumn},
		"SET LOCAL":        {"SET LOCAL lock_timeout TO '1h';" + addColumn},
		"a quoted name":    {`SET SESSION "LOCK_TIMEOUT" = DEFAULT;` + addColumn},
		"RESET":            {"RESET lock_timeout;" + addColumn},
		"RESET ALL":        {"RESET ALL;" + addColumn},
		"set_config":       {"SELECT pg_catalog.set_config('lock_timeout', '0', false);" + addColumn},
		"a block":          {"DO $$ BEGIN SET lock_timeout = 0; END $$;" + addColumn},
		"a function":       {"SELECT rig.unbounded();" + addColumn},
		"an earlier file":  {"SET lock_timeout = 0;", addColumn},
		"an earlier block": {"DO $$ BEGIN EXECUTE 'SET lock_' || 'timeout = 0'; END $$;", addColumn},
	}
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		d.exec(
			"CREATE FUNCTION rig.unbounded() RETURNS text LANGUAGE sql AS $$ SELECT set_config('lock_timeout', '0', false) $$",
		)
		// lock_timeout keeps the budget where there is no second connection, unless there is a handler,
		// as in mapbroker's routines.
		pool := c.OpenPool(t, d.url, 1)
		if !c.Pipelines() && p.name == mapbrokerPolicy.name {
			pool = c.OpenPool(t, d.url, 2)
		}
		for way, migrations := range ways {
			t.Run(way, func(t *testing.T) {
				d.in(t).rewind(upgrade{policy: p, from: 1})
				reader := d.in(t).begin("TABLE orders")
				require.ErrorIs(t, p.start(t, pool, migrations, impatient).fails(), engine.ErrLockTimeout)
				reader.commit()
			})
		}
	})
}

func TestMigrationWrittenInGoIsRetried(t *testing.T) {
	t.Parallel()
	for client, migration := range map[string]engine.Option{
		"pgxpool": stepwise.WithGo(2, "note", func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, addColumn)
			return err
		}, nil),
		"pq": stepwise.WithGo(2, "note", func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, addColumn)
			return err
		}, nil),
	} {
		parallel(t, client, func(t *testing.T) {
			d, p := newDatabase(t), stepwisePolicy
			d.install(p)
			reader := d.begin("TABLE orders")
			r := p.start(t, clientNamed(client).Open(t, d.url), nil, migration)
			require.Contains(t, awaitEvent[engine.Retrying](r, 1).String(), "note")
			reader.commit()
			require.EqualValues(t, 2, r.succeeds().To)
			d.exec("SELECT note FROM orders")
		})
	}
}

func TestDeadlockIsRetried(t *testing.T) {
	t.Parallel()
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		d.install(p)
		d.exec("CREATE TABLE other (); ALTER DATABASE " + d.text("current_database()") + " SET deadlock_timeout = '1s'")
		application := d.begin("SET LOCAL deadlock_timeout = '1h'; TABLE other")
		r := p.start(t, c.Open(t, d.url), []string{addColumn + barrier + "ALTER TABLE other ADD COLUMN note text;"},
			engine.WithLockBudget(engine.LockBudget{FirstWait: time.Hour}))
		d.awaitBarrier()
		read := make(chan error, 1)
		go func() { read <- application.exec("TABLE orders") }()
		d.await("the application queues", fmt.Sprintf("pg_locks WHERE NOT granted AND pid = %d", application.pid))
		d.openBarrier()

		retrying := awaitEvent[engine.Retrying](r, 1)
		require.NoError(t, <-read)
		require.Equal(t, "40P01", retrying.Statement.Code)
		require.Equal(t, []int64{application.pid}, pids(retrying.Blockers))
		application.commit()
		require.Equal(t, 1, r.succeeds().Retries)
	})
}

// No single wait here uses the allowance up, so only their sum can end the attempt.
func TestBusyTablesShareOneAllowance(t *testing.T) {
	t.Parallel()
	const tables, allowance, held = 6, 2 * time.Second, "500ms"
	ways := []string{
		"DO $$ BEGIN FOR i IN 0..5 LOOP EXECUTE format('ALTER TABLE busy%s ADD note text', i); END LOOP; END $$;",
		"TRUNCATE busy0, busy1, busy2, busy3, busy4, busy5;",
		"LOCK busy0; LOCK busy1; LOCK busy2; LOCK busy3; LOCK busy4; LOCK busy5;",
	}
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		d.install(p)
		var readers []transaction
		for i := range tables {
			d.exec(fmt.Sprintf("CREATE TABLE busy%d ()", i))
			readers = append(readers, d.begin(fmt.Sprintf("TABLE busy%d", i)))
		}
		r := p.start(t, c.Open(t, d.url), []string{pick(dice(t), ways)},
			engine.WithLockBudget(engine.LockBudget{FirstWait: allowance}))
		steppedAside := func() bool { return len(eventsOf[engine.Retrying](r)) > 0 }
		for i, reader := range readers {
			eventually(t, "the statement has waited, or has given way", func() bool {
				return steppedAside() || d.exists(queued(fmt.Sprint("busy", i))+" AND clock_timestamp() - waitstart > '"+held+"'")
			})
			reader.commit()
		}
		require.Positive(t, r.succeeds().Retries)
	})
}

func TestTheWaitDoesNotGrowWhileEachAttemptGetsFurther(t *testing.T) {
	t.Parallel()
	d, p := newDatabase(t), sqlqueuePolicy
	d.install(p)
	d.exec("CREATE TABLE a (); CREATE TABLE b (); CREATE TABLE c ()")
	readers := []transaction{d.begin("TABLE a"), d.begin("TABLE b"), d.begin("TABLE c")}
	r := p.start(t, pgclients.Pgx.Open(t, d.url), []string{"TRUNCATE a, b, c;"})
	for i, table := range []string{"a", "b", "c"} {
		retrying := awaitEvent[engine.Retrying](r, i+1)
		require.Equal(t, table, retrying.Statement.Table)
		require.Equal(t, 50*time.Millisecond, retrying.NextWait)
		readers[i].commit()
	}
	r.succeeds()
}
