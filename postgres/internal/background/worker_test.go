package background_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/stepwise"
)

// inBackground calls Work, and returns a function that waits for it to succeed.
func inBackground(t *testing.T, m *stepwise.Migrator) (wait func()) {
	done := make(chan error, 1)
	go func() {
		_, err := m.Work(t.Context())
		done <- err
	}()
	return func() { require.NoError(t, <-done) }
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting")
	}
}

func firstJob(t *testing.T, m *stepwise.Migrator) engine.JobStatus {
	t.Helper()
	status, err := m.Status(t.Context())
	require.NoError(t, err)
	require.NotEmpty(t, status.Work)
	for _, migration := range status.Migrations {
		require.NotEqual(t, engine.Interrupted, migration.State)
	}
	return status.Work[0]
}

func TestFailureNamesTheRowAndGoesOnOnceTheDataIsMended(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	files := []string{
		orders + keyedBy("int", "i") + "UPDATE orders SET email = id; UPDATE orders SET email = 'x' WHERE id = 2345",
		"ALTER TABLE orders ADD number int;\n" + mark + "UPDATE orders SET number = email::int, n = n + 1;\n" +
			mark + "CREATE UNIQUE INDEX ON orders (number);\n" + mark + "ALTER TABLE orders ALTER number SET NOT NULL;\n" +
			mark + "ALTER TABLE orders ADD CHECK (number > 0)",
		mark + "UPDATE t SET n = n + 1",
	}
	for _, round := range [][2]string{
		{`0002_step.sql:3:1: invalid input syntax .* at the row with \(id\)=\(2345\)`, "email = '7' WHERE id = 2345"},
		{`0002_step.sql:5:1: .*Key \(number\)=\(7\) is duplicated`, "number = NULL WHERE id = 7"},
		{
			`0002_step.sql:7:1: column "number" of public.orders contains null values.*\(id\)=\(7\)`,
			"number = -1 WHERE id = 7",
		},
		{`0002_step.sql:9:1: check constraint "orders_number_check"`, "number = 9999 WHERE id = 7"},
	} {
		m := d.stepwise(files)
		_, err := m.Migrate(t.Context())
		require.ErrorAs(t, err, new(*engine.WorkError))
		require.Regexp(t, round[0], err.Error())
		job := firstJob(t, m)
		require.Equal(t, driver.JobFailed, job.State)
		require.Regexp(t, round[0], job.Error)
		require.NoError(t, m.Check(t.Context()))
		require.Equal(t, "2500", d.text("SELECT sum(n) FROM t"), "the other table's work goes on")
		require.Empty(t, d.text("SELECT conname FROM pg_constraint WHERE NOT convalidated"))
		d.requireNothingHalfDone()
		d.text("UPDATE orders SET " + round[1])
	}
	_, err := d.stepwise(files).Work(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:3000", d.counts())
	d.requireNoWork()
}

func TestMendedStatementGoesOnFromItsCursor(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	file := func(first, value, rest string) []string {
		return []string{
			orders,
			"BEGIN; " + first + ";\n" + mark + "UPDATE orders SET n = n + " + value + ";\n" + rest + "COMMIT;",
		}
	}
	broken := file("SELECT 1", "1 + 0 / (id - 2000)", mark+"CREATE UNIQUE INDEX a ON orders (n);\n")
	_, err := d.sqlqueue(broken).Migrate(t.Context())
	require.ErrorContains(t, err, "division by zero")

	_, err = d.sqlqueue(file("SELECT 2", "1", "")).Migrate(t.Context())
	require.ErrorIs(t, err, engine.ErrChecksumMismatch, "an edit to what has run")

	for _, edit := range []string{
		"UPDATE orders SET email = NULL;\n" + mark + "UPDATE orders SET n = n + 1 + 0 / (id - 2000)",
		"DELETE FROM orders",
	} {
		_, err = d.sqlqueue([]string{orders, "BEGIN; SELECT 1;\n" + mark + edit + "; COMMIT"}).Migrate(t.Context())
		require.ErrorContains(t, err, "cannot tell which statement is to go on", "it would skip the rows that are done")
	}

	mended := file("SELECT 1", "1", mark+"CREATE INDEX b ON orders (n);\n"+mark+"CREATE INDEX c ON orders (n);\n")
	_, err = d.sqlqueue(mended).Work(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:3000", d.counts())
	require.Equal(t, "bc", d.text("SELECT concat(to_regclass('a'), to_regclass('b'), to_regclass('c'))"))
	for _, files := range [][]string{mended, broken} {
		result, err := d.sqlqueue(files).Migrate(t.Context())
		require.NoError(t, err)
		require.False(t, result.Changed)
	}
	d.requireNoWork()
}

func TestPausedStatementCanBeEdited(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	old := d.leave(orders, mark+"UPDATE orders SET n = n + 7")
	_, err := old.Pause(t.Context())
	require.NoError(t, err)
	result, err := d.stepwise([]string{orders, countUp}).Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, driver.JobPaused, result.Work.Left[0].State)

	_, err = old.Resume(t.Context())
	require.NoError(t, err)
	_, err = old.Work(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:3000", d.counts(), "a build from before the edit does not take it back")
}

// A worker's batch commits between a run's reading of the jobs and its replacing them.
func TestMendingTakesTheCursorAsItIsAtTheCommit(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.leave(orders, mark+"UPDATE orders SET n = 1 + n")
	worker := databaseAt(t, d.url)
	worker.text(`BEGIN; UPDATE orders SET n = 1 WHERE id <= 500;
		UPDATE pawl_migrations_work SET cursor = '{"after":["500"],"end":["3000"]}', rows_done = 500`)
	patient := engine.WithLockBudget(engine.LockBudget{FirstWait: time.Minute})
	wait := inBackground(t, d.stepwise([]string{orders, countUp}, patient))
	eventually(t, func() bool {
		return d.text("SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") != ""
	})
	worker.text("COMMIT")
	wait()
	require.Equal(t, "1:3000", d.counts())
}

func TestPauseReachesARunningWorker(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	files := []string{orders, countUp}
	m := d.leave(files...)
	require.Equal(t, driver.JobWaiting, firstJob(t, m).State)
	var noticed atomic.Bool
	slow, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() {
		_, err := d.stepwise(files, engine.WithWorkLimits(engine.WorkLimits{RowsPerSecond: 20}),
			onProgress(func(p engine.WorkProgress) {
				noticed.CompareAndSwap(false, p.State == driver.JobPaused)
			})).Work(slow)
		stopped <- err
	}()
	eventually(t, func() bool { return firstJob(t, m).Rows > 4 })
	job := firstJob(t, m)
	require.Equal(t, engine.JobStatus{
		ID: job.ID, Version: 2, File: "0002_step.sql", Line: 2,
		Statement: "UPDATE orders SET n = n + 1", Table: "public.orders",
		State: driver.JobRunning, Rows: job.Rows, Total: 3000, Percent: job.Percent, TimeLeft: job.TimeLeft,
	}, job)
	require.InDelta(t, float64(job.Rows)/30, job.Percent, 0.11)
	require.Positive(t, job.TimeLeft)

	result, err := d.stepwise(files).Migrate(t.Context())
	require.NoError(t, err)
	require.Len(t, result.Work.Left, 1, "another process is at it")

	_, err = m.Pause(t.Context())
	require.NoError(t, err)
	counts := d.counts()
	eventually(t, noticed.Load)
	left, err := m.TryWork(t.Context())
	require.NoError(t, err)
	require.Equal(t, driver.JobPaused, left.Left[0].State)
	require.Equal(t, counts, d.counts())

	wait := inBackground(t, m)
	_, err = m.Resume(t.Context())
	require.NoError(t, err)
	eventually(t, func() bool { return d.counts() != counts })
	stop()
	if err := <-stopped; err != nil {
		require.ErrorIs(t, err, context.Canceled)
	}
	wait()
	require.Equal(t, "1:3000", d.counts())
	d.requireNoWork()
}

func TestBatchesGiveWayToALockedRow(t *testing.T) {
	t.Parallel()
	for name, trigger := range map[string]string{"plain": "", "with a handler that would swallow the timeout": `
		CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			UPDATE t SET n = n + 1 WHERE k = NEW.id; RETURN NEW; EXCEPTION WHEN OTHERS THEN RETURN NEW; END $$;
		CREATE TRIGGER copy BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION copy()`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDatabase(t)
			files, table := []string{orders + keyedBy("int", "i") + trigger, countUp}, "orders WHERE id"
			if d.leave(files...); trigger != "" {
				table = "t WHERE k"
			}
			application := databaseAt(t, d.url)
			application.text("BEGIN; SELECT FROM " + table + " = 40 FOR UPDATE")
			wait := inBackground(t, d.stepwise(files))
			eventually(t, func() bool { return d.counts() == "0:2961 1:39" })
			application.text("COMMIT")
			wait()
			require.Equal(t, "1:3000", d.counts())
			require.Equal(t, trigger != "", d.text("SELECT sum(n) FROM t") == "2500")
		})
	}
}

func TestIndexBuildShowsItsProgress(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	files := []string{orders, mark + "CREATE INDEX ON orders (n)"}
	m := d.leave(files...)
	reader := databaseAt(t, d.url)
	reader.text("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
	var nearlyDone atomic.Bool
	wait := inBackground(t, d.stepwise(files, onProgress(func(p engine.WorkProgress) {
		nearlyDone.CompareAndSwap(false, p.State == driver.JobRunning && p.Percent > 99)
	})))
	eventually(t, nearlyDone.Load)
	job := firstJob(t, m)
	require.Equal(t, driver.JobRunning, job.State)
	require.InDelta(t, 99.9, job.Percent, 0.01)
	reader.text("COMMIT")
	wait()
	d.requireNoWork()
}

func TestPartitionsThatComeAndGoDuringABuild(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	files := []string{events, mark + "CREATE INDEX by_note ON events (note)"}
	changed := false
	_, err := d.stepwise(files, onProgress(func(engine.WorkProgress) {
		// Events come too seldom to catch each step, so this one holds the worker back until the next is due.
		if !changed && d.text("SELECT cursor FROM pawl_migrations_work") == "1" {
			changed = true
			d.text("DROP TABLE events_c; CREATE TABLE events_d PARTITION OF events DEFAULT")
		}
		if !changed {
			time.Sleep(250 * time.Millisecond)
		}
	})).Migrate(t.Context())
	require.NoError(t, err)
	require.True(t, changed)
	require.Equal(t, "4", d.text("SELECT count(*) FROM pg_partition_tree('by_note') WHERE isleaf"))
	d.requireNoWork()
}

func TestWorkWaitsForAReplica(t *testing.T) {
	t.Parallel()
	pgtest.Database(t) // This skips the test wherever the others are skipped.
	primary := pgtest.New(t)
	standby, err := primary.StartStandby(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = standby.Stop() })
	d, replica := databaseAt(t, primary.URL()), databaseAt(t, standby.URL())
	replica.text("SELECT pg_wal_replay_pause()")
	files := []string{orders, countUp}
	d.leave(files...)
	eventually(t, func() bool {
		return d.text("SELECT pg_logical_emit_message(true, '', ''); "+
			"SELECT replay_lag > '300 ms' FROM pg_stat_replication") == "t"
	})

	var held atomic.Bool
	wait := inBackground(t, d.stepwise(files, engine.WithWorkLimits(engine.WorkLimits{MaxLag: 250 * time.Millisecond}),
		onProgress(func(p engine.WorkProgress) { held.CompareAndSwap(false, p.Lag > 0) })))
	eventually(t, held.Load)
	require.Equal(t, "0:3000", d.counts())
	replica.text("SELECT pg_wal_replay_resume()")
	wait()
	require.Equal(t, "1:3000", d.counts())
}

func TestGoFunction(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	mended := false
	each := func(batch driver.Batch, exec func(sql string) error) error {
		require.Equal(t, []string{"id"}, batch.Columns)
		var ids []string
		for _, key := range batch.Keys {
			ids = append(ids, key[0])
		}
		err := exec("UPDATE orders SET n = n + 1 WHERE id IN (" + strings.Join(ids, ",") + ") AND " + batch.Where)
		if err == nil && !mended && ids[len(ids)-1] == "3000" {
			return errors.New("not yet")
		}
		return err
	}
	type execer interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	}
	for _, client := range pgclients.All {
		if !slices.Contains([]string{"pgxpool", "pq", "sqlx-pgx"}, client.Name) {
			continue
		}
		option := stepwise.WithBatches(2, "count", "orders", func(ctx context.Context, tx execer, batch driver.Batch) error {
			return each(batch, func(sql string) error { _, err := tx.ExecContext(ctx, sql); return err })
		}, nil)
		if d.driver = client.Open(t, d.url); client.Name == pgclients.Pgx.Name {
			option = stepwise.WithBatches(2, "count", "orders", func(ctx context.Context, tx pgx.Tx, batch driver.Batch) error {
				return each(batch, func(sql string) error { _, err := tx.Exec(ctx, sql); return err })
			}, nil)
		}
		for _, rows := range []int{0, 5, 3000} {
			d.text("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
			files := []string{strings.Replace(orders, "3000", fmt.Sprint(rows), 1)}
			if mended = false; rows > driver.SmallTable {
				_, err := d.stepwise(files, option).Migrate(t.Context())
				require.Regexp(t, `2_count.*: not yet; in the rows with \(id\) from \(\d+\) to \(3000\)`, err)
				left, err := d.stepwise(files).Work(t.Context())
				require.NoError(t, err)
				require.Len(t, left.Left, 1, "a build without the function leaves its work alone")
			}
			mended = true
			_, err := d.stepwise(files, option).Migrate(t.Context())
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(rows), d.text("SELECT count(*) FROM orders WHERE n = 1"))
			d.requireNoWork()
		}
	}
}

func TestWorkRunsAsTheFilesRole(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	owner, _ := pgtest.Role(t, d.url)
	reader, readerURL := pgtest.Role(t, d.url)
	files := []string{
		orders + fmt.Sprintf("GRANT CREATE ON SCHEMA public TO %s; "+
			"ALTER TABLE orders OWNER TO %[1]s; GRANT SELECT ON pawl_migrations TO %s", owner, reader),
		"SET ROLE " + owner + ";\n" + mark + "UPDATE orders SET email = current_user;\n" + mark +
			"ALTER TABLE orders ADD UNIQUE (id, n)",
	}
	m := d.leave(files...)
	require.Equal(t, driver.JobWaiting, firstJob(t, databaseAt(t, readerURL).stepwise(files)).State)
	_, err := m.Work(t.Context())
	require.NoError(t, err)
	require.Equal(t, owner, d.text("SELECT string_agg(DISTINCT email, ' ') FROM orders"))
}

func TestStartWithNothingToDoIsOneRoundTrip(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	files := []string{orders, backfill}
	m := d.leave(files...)
	proxy, err := wiretap.Start(d.url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = proxy.Close() })
	d.driver = pgclients.All[1].Open(t, proxy.URL())
	roundTrips := func(call func(context.Context) error) int {
		proxy.Reset()
		require.NoError(t, call(t.Context()))
		return proxy.RoundTrips()
	}
	tapped := d.stepwise(files)
	require.Equal(t, 1, roundTrips(tapped.Check))

	_, err = m.Work(t.Context())
	require.NoError(t, err)
	require.Equal(t, 1, roundTrips(func(ctx context.Context) error { _, err := tapped.Migrate(ctx); return err }))
	require.Equal(t, 1, roundTrips(func(ctx context.Context) error { _, err := tapped.Work(ctx); return err }))
}

func TestOnlyScatteredBatchesInALargeTableWriteTheirPagesEarly(t *testing.T) {
	t.Parallel()
	server, err := pgtest.Start(t.Context(), pgtest.WithSetting("max_wal_size", "64MB"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Stop() })
	d := databaseAt(t, server.URL())
	// Each row has a page to itself.
	const table = `CREATE TABLE %[1]s (id text PRIMARY KEY, flush text, filler text DEFAULT repeat('x', 900))
		WITH (fillfactor = 10); INSERT INTO %[1]s SELECT %[2]s FROM generate_series(1, %[3]d) i; ANALYZE %[1]s;`
	var create, update string
	for name, rows := range map[string]int{"large": 4200, "small": 2100, "ordered": 4200, "unlisted": 4200} {
		key := "md5(i::text)"
		if name == "ordered" {
			key = "to_char(i, '0000')"
		}
		create += fmt.Sprintf(table, name, key, rows)
		update += mark + "UPDATE " + name + " SET flush = current_setting('backend_flush_after');\n"
	}
	// Work that draws from a sequence follows no list.
	create += "CREATE SEQUENCE s;"
	update = strings.Replace(update, "unlisted SET", "unlisted SET filler = nextval('s'),", 1)
	_, err = d.stepwise([]string{create, update}).Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, "2MB 0 0 2MB", d.text(`SELECT concat_ws(' ', (SELECT DISTINCT flush FROM large),
		(SELECT DISTINCT flush FROM small), (SELECT DISTINCT flush FROM ordered), (SELECT DISTINCT flush FROM unlisted))`))
}
