package stepwise_test

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/stepwise"
)

// indexes lists those of the table log, with a "!" after an invalid one.
func (d *database) indexes() []string {
	d.t.Helper()
	return d.column("SELECT indexrelid::regclass::text || CASE WHEN indisvalid THEN '' ELSE '!' END " +
		"FROM pg_index WHERE indrelid = 'log'::regclass ORDER BY 1")
}

// awaitStuck returns the process that waits for a lock in a statement.
func (d *database) awaitStuck(statement string) (pid string) {
	d.t.Helper()
	return d.await("SELECT pid FROM pg_stat_activity WHERE datname = current_database() " +
		"AND wait_event_type = 'Lock' AND query LIKE '%" + statement + "%'")
}

// interrupt ends a run's session while a statement waits for a writer of log.
func (d *database) interrupt(statement string, run func() error) {
	d.t.Helper()
	release := d.hold("INSERT INTO log VALUES (0)")
	wait := background(run)
	d.exec("SELECT pg_terminate_backend(" + d.awaitStuck(statement) + ")")
	require.Error(d.t, wait())
	release()
}

func (d *database) tap(options ...wiretap.Option) (*database, *wiretap.Proxy) {
	proxy, err := wiretap.Start(d.url, options...)
	require.NoError(d.t, err)
	d.t.Cleanup(func() { _ = proxy.Close() })
	return d.through(d.t, pgclients.Pgx, proxy.URL(), 1), proxy
}

var logOnly = files{"1_log.sql": createLog}

func TestRoundTrips(t *testing.T) {
	t.Parallel()
	d, proxy := onPostgres(t).tap(wiretap.WithOneConnection())
	dir := files{"R_view.sql": "CREATE OR REPLACE VIEW v AS SELECT 1"}
	for n := range 50 {
		dir[fmt.Sprintf("%d_t.sql", n+1)] = fmt.Sprintf("CREATE TABLE t%d (n int)", n)
	}
	d.migrate(dir)
	assert.Equal(t, 6, proxy.RoundTrips(),
		"read, look for a history, lock, look for other tools, look at the session, apply")

	proxy.Reset()
	d.migrate(dir.with("51_t.sql", "SELECT 1"))
	assert.Equal(t, 4, proxy.RoundTrips(), "read, lock, look at the session, apply")

	proxy.Reset()
	d.migrate(dir, stepwise.WithAdoption())
	require.NoError(t, d.migrator(dir).Check(t.Context()))
	assert.Equal(t, 2, proxy.RoundTrips(), "one each")
}

var twoBuilds = files{
	"1_log.sql": createLog,
	"2_indexes.sql": "INSERT INTO log VALUES (1);\nCREATE INDEX CONCURRENTLY a ON log (n);\n" +
		"CREATE INDEX CONCURRENTLY ON log (n);\nINSERT INTO log VALUES (2);\n" +
		"---- create above / drop below ----\nDROP INDEX CONCURRENTLY a;\nDROP INDEX CONCURRENTLY log_n_idx;",
}

func TestConcurrentBuildsThroughEveryClient(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	run := func(t *testing.T, d *database) {
		d.exec("DROP TABLE IF EXISTS log, pawl_migrations")
		assert.Equal(t, list("1_log.sql", "2_indexes.sql"), d.migrate(twoBuilds))
		assert.Equal(t, list("a", "log_n_idx"), d.indexes())
		_, err := d.migrator(twoBuilds).Down(t.Context(), nil)
		require.NoError(t, err)
		assert.Empty(t, d.indexes())
		assert.Empty(t, d.column("SELECT pid FROM pg_locks WHERE locktype = 'advisory' "+
			"AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"))
	}
	t.Run("pool of one", func(t *testing.T) {
		pgclients.Each(t, func(t *testing.T, c pgclients.Client) { run(t, d.through(t, c, d.url, 1)) })
	})
	t.Run("PgBouncer", func(t *testing.T) {
		pooled := pgbouncer.Start(t, d.url, 4)
		pgclients.Each(t, func(t *testing.T, c pgclients.Client) { run(t, d.through(t, c, pooled, 2)) })
	})
}

func TestReplicasAndGatesWaitOutAConcurrentBuild(t *testing.T) {
	for name, route := range map[string]func(*testing.T, string) string{
		"direct":    func(_ *testing.T, url string) string { return url },
		"PgBouncer": func(t *testing.T, url string) string { return pgbouncer.Start(t, url, 6) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := onPostgres(t)
			d.migrate(logOnly)
			url, release := route(t, d.url), d.hold("INSERT INTO log VALUES (0)")
			calls := []func() error{migrating(t.Context(), d.through(t, pgclients.Pgx, url, 1).migrator(twoBuilds))}
			d.awaitStuck("CONCURRENTLY a")
			require.NoError(t, d.migrator(logOnly).Check(t.Context()))
			assert.Contains(t, d.status(twoBuilds).Notes, "the statement at 2_indexes.sql:2 is running, or was interrupted.")

			waiting := make(chan struct{}, 2*len(pgclients.All))
			listen := engine.WithEvents(func(event engine.Event) {
				if _, ok := event.(engine.Waiting); ok {
					waiting <- struct{}{}
				}
			})
			for _, c := range pgclients.All {
				gate := d.through(t, c, url, 1).migrator(twoBuilds, listen)
				calls = append(calls, migrating(t.Context(), d.through(t, c, url, 1).migrator(twoBuilds, listen)),
					background(func() error { return gate.Check(t.Context()) }))
			}
			for range cap(waiting) {
				<-waiting
			}
			release()
			for _, wait := range calls {
				require.NoError(t, wait())
			}
			assert.Equal(t, list("a", "log_n_idx"), d.indexes())
			assert.Equal(t, list("1", "2"), d.log())
		})
	}
}

func TestAnInterruptedIndexStatementIsFinishedByTheNextRun(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	for statement, want := range map[string][]string{
		`CREATE INDEX CONCURRENTLY "A $pawl$ 'b" ON public.log (n)`: {`"A $pawl$ 'b"`, "log_n_idx"},
		"CREATE INDEX CONCURRENTLY IF NOT EXISTS a ON log (n)":      {"a", "log_n_idx"},
		"CREATE INDEX CONCURRENTLY ON ONLY log (n)":                 {"log_n_idx", "log_n_idx1"},
		"REINDEX INDEX CONCURRENTLY log_n_idx":                      {"log_n_idx"},
		"REINDEX (VERBOSE, CONCURRENTLY) TABLE log":                 {"log_n_idx"},
		"REINDEX SCHEMA CONCURRENTLY public":                        {"log_n_idx"},
		"DROP INDEX CONCURRENTLY log_n_idx":                         nil,
	} {
		t.Run(statement, func(t *testing.T) {
			d := d.through(t, pgclients.Pgx, d.url, 1)
			d.exec("DROP TABLE IF EXISTS log, pawl_migrations", "CREATE TABLE log (n int, wide text)", "CREATE INDEX ON log (n)")
			dir := files{"1_index.sql": "INSERT INTO log VALUES (1);\n" + statement}
			d.interrupt("CONCURRENTLY", func() error { return d.try(dir) })
			require.Contains(t, strings.Join(d.indexes(), " "), "!")
			require.ErrorIs(t, d.migrator(dir).Check(t.Context()), engine.ErrSchemaBehind)

			d.migrate(dir)
			assert.ElementsMatch(t, want, d.indexes())
			assert.Empty(t, d.column("SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid"))
			assert.Equal(t, list("1"), d.log())
		})
	}
}

func TestAnInterruptedBuildIsFinishedGoingDown(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	dir := logOnly.with("2_a.sql",
		"-- migrate:up\nSELECT 1;\n-- migrate:down transaction:false\nCREATE INDEX CONCURRENTLY a ON log (n);")
	d.migrate(dir)
	down := func() error {
		_, err := d.migrator(dir).Down(t.Context(), nil)
		return err
	}
	d.interrupt("CONCURRENTLY", down)
	require.NoError(t, down())
	assert.Equal(t, list("a"), d.indexes())
	assert.Equal(t, list("1"), d.versions())
}

func TestABuildThatFinishedUnrecordedIsNotRepeated(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	for _, statement := range []string{
		"CREATE INDEX CONCURRENTLY log_n_idx ON log (n)", "CREATE INDEX CONCURRENTLY ON log (n)",
	} {
		d.exec("DROP TABLE IF EXISTS log, pawl_migrations", createLog)
		dir := files{"1_index.sql": statement}
		d.interrupt("CONCURRENTLY", func() error { return d.try(dir) })

		// This stands for the server going on with the build after its client has gone.
		d.exec("DROP INDEX log_n_idx")
		release := d.hold("INSERT INTO log VALUES (0)")
		built := background(func() error {
			_, err := d.db.Exec(statement)
			return err
		})
		d.awaitStuck("CONCURRENTLY")
		index := d.column("SELECT 'log_n_idx'::regclass::oid")
		drv := &pgclients.Counted{Driver: d.driver}
		m, err := stepwise.New(drv, dir.source())
		require.NoError(t, err)
		wait := migrating(t.Context(), m)
		require.Eventually(t, func() bool { return drv.Connections.Load() > 1 }, time.Minute, 5*time.Millisecond)
		release()
		require.NoError(t, built())
		require.NoError(t, wait())
		assert.Equal(t, list("log_n_idx"), d.indexes())
		assert.Equal(t, index, d.column("SELECT 'log_n_idx'::regclass::oid"))
	}
}

func TestCancellingOneOfThePolicysQueriesGivesTheContextsError(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	ctx, cancel := context.WithCancel(t.Context())
	decide := func(ctx context.Context, view engine.View) (engine.Work, error) {
		_, err := view.Querier.Query(ctx, "SELECT pg_sleep(600)")
		return engine.Work{}, err
	}
	wait := background(func() error {
		_, err := engine.New(d.driver, noPolicy{}, engine.Config{}).Run(ctx, decide, nil)
		return err
	})
	d.await("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")
	cancel()
	require.ErrorIs(t, wait(), context.Canceled)
}

// noPolicy has only what a run needs of one before its decision.
type noPolicy struct{ engine.Policy }

func (noPolicy) Version(driver.State) int64 { return 0 }
func (noPolicy) Ledger() driver.Ledger {
	return driver.Ledger{Tables: []driver.Table{{Name: "versions"}}}
}

func TestAFailedBuildLeavesNoInvalidIndexWhateverTheFix(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	const unique = "CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS a ON log (n)"
	for fix, want := range map[string][]string{
		unique:                                   {"a"},
		"CREATE INDEX CONCURRENTLY b ON log (n)": {"b"},
		"-- No index after all.":                 nil,
	} {
		d.exec("DROP TABLE IF EXISTS log, pawl_migrations", createLog, "INSERT INTO log VALUES (1), (1)")
		for range 2 {
			require.ErrorContains(t, d.try(files{"1_index.sql": unique}), "23505")
		}
		d.exec("DELETE FROM log")
		d.migrate(files{"1_index.sql": fix})
		assert.Equal(t, want, d.indexes(), fix)
	}
}

func TestIfNotExistsDoesNotPassOverAnInvalidIndex(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	for _, how := range []string{"", "CONCURRENTLY"} {
		d.exec("DROP TABLE IF EXISTS log, pawl_migrations", createLog, "INSERT INTO log VALUES (1), (1)")
		for _, name := range []string{"a", "someone_elses"} {
			_, err := d.db.Exec("CREATE UNIQUE INDEX CONCURRENTLY " + name + " ON log (n)")
			require.Error(t, err)
		}
		d.exec("DELETE FROM log")
		d.migrate(files{"1_index.sql": "CREATE UNIQUE INDEX " + how + " IF NOT EXISTS a ON log (n)"})
		assert.Equal(t, list("a", "someone_elses!"), d.indexes())
	}
}

func TestAnIndexThatWasThereBeforeIsNotTakenForTheNewOne(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.exec(createLog, "CREATE INDEX a ON log (n)")
	for range 2 {
		require.ErrorContains(t, d.try(files{"1_index.sql": "CREATE UNIQUE INDEX CONCURRENTLY a ON log (n)"}),
			"already exists")
	}
	assert.Equal(t, list("a"), d.indexes())
}

func TestAnInterruptedStatementThatCannotBeJudgedNeedsSettling(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	dir := files{"1_block.sql": "-- pawl:no-transaction\nINSERT INTO log VALUES (1);\n" +
		"DO $$ BEGIN INSERT INTO log VALUES (2); COMMIT; LOCK TABLE log; END $$;\nINSERT INTO log VALUES (3);"}
	patient := engine.WithLockBudget(engine.LockBudget{FirstWait: 1 << 40})
	for outcome, want := range map[stepwise.Outcome][]string{
		stepwise.TookEffect:  {"1", "2", "3"},
		stepwise.HadNoEffect: {"1", "2", "2", "3"},
	} {
		d.exec("DROP TABLE IF EXISTS log, pawl_migrations", createLog)
		d.interrupt("LOCK TABLE log", func() error { return d.try(dir, patient) })
		err := d.try(dir)
		require.ErrorIs(t, err, stepwise.ErrInterrupted)
		require.ErrorContains(t, err, "the statement at db/1_block.sql:3")

		var shown []string
		_, err = d.migrator(dir).Settle(t.Context(), outcome, agree(&shown))
		require.NoError(t, err)
		assert.Contains(t, shown[0], "the statement at 1_block.sql:3")
		d.migrate(dir)
		assert.Equal(t, want, d.log())
	}
}

func TestACutConnectionNeverRunsAStatementTwice(t *testing.T) {
	t.Parallel()
	direct := onPostgres(t)
	d, proxy := direct.tap()
	d.migrate(twoBuilds)
	for cut, messages := 1, proxy.Messages(); cut < messages; cut += 7 {
		d.exec("DROP TABLE IF EXISTS log, pawl_migrations")
		proxy.Reset()
		proxy.CutAfter(cut)
		_ = d.try(twoBuilds)
		proxy.CutAfter(0)
		direct.migrate(twoBuilds)
		require.Equal(t, list("1", "2"), d.log(), cut)
		require.Equal(t, list("a", "log_n_idx"), d.indexes(), cut)
	}
}

func TestSettingsLastForTheirFileAndNoLonger(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	for _, setting := range []string{
		"SET search_path = other", "SELECT pg_catalog.set_config('search_path', 'other', false)",
	} {
		d := d.through(t, pgclients.Pgx, d.url, 1)
		d.exec("DROP TABLE IF EXISTS log, pawl_migrations", "DROP SCHEMA IF EXISTS other CASCADE", "CREATE SCHEMA other")
		text := setting +
			";\nCREATE TABLE log (n int);\nCREATE INDEX CONCURRENTLY a ON log (n);\nINSERT INTO log VALUES (%s);"
		require.Error(t, d.try(files{"1_other.sql": fmt.Sprintf(text, "typo")}))
		d.migrate(files{"1_other.sql": fmt.Sprintf(text, "1"), "2_log.sql": createLog})
		assert.Equal(t, list("1"), d.column("SELECT n FROM other.log WHERE to_regclass('other.a') IS NOT NULL"))
		assert.Empty(t, d.log())
	}
}

func TestFilesThatManageTheirOwnTransactions(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.migrate(files{
		"1_enum.sql": "CREATE TYPE mood AS ENUM ('a'); " +
			"CREATE TABLE log (n int, m mood, grid int[] DEFAULT '{{1,2},{3,4}}');",
		"2_commits.sql": "BEGIN; ALTER TYPE mood ADD VALUE 'b'; COMMIT; BEGIN; INSERT INTO log VALUES (1, 'b'); END;",
		"3_escape.sql": "-- +goose Up\nINSERT INTO log VALUES (2); COMMIT; " +
			"CREATE INDEX CONCURRENTLY a ON log (n); BEGIN; INSERT INTO log VALUES (3);",
		"4_savepoint.sql": "SAVEPOINT s; INSERT INTO log VALUES (0); ROLLBACK TO s; INSERT INTO log VALUES (4);",
	})
	assert.Equal(t, list("1", "2", "3", "4"), d.log())
}

func TestAnAlterStepsAsideForALongTransaction(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.migrate(logOnly)
	release := d.hold("SELECT * FROM log")
	result, err := d.migrator(logOnly.with("2_alter.sql",
		"BEGIN; INSERT INTO log VALUES (1); COMMIT; ALTER TABLE log ADD m int;"),
		engine.WithEvents(func(event engine.Event) {
			if retrying, ok := event.(engine.Retrying); ok && retrying.Attempt == 1 {
				d.exec("INSERT INTO log VALUES (2)")
				release()
			}
		})).Migrate(t.Context())
	require.NoError(t, err)
	assert.Positive(t, result.Retries)
	assert.Equal(t, list("1", "2"), d.log())
}

func TestAVersionTableThatCannotBeReadIsNoFreshDatabase(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.exec(createGoose["postgres"])
	_, url := pgtest.Role(t, d.url)
	stranger := d.through(t, pgclients.Pgx, url, 1)
	require.ErrorContains(t, stranger.try(three), "permission denied for table goose_db_version")
	d.migrate(three)
	require.ErrorContains(t, stranger.try(three), "permission denied for table pawl_migrations")
}

func (d *database) psql(script string) error {
	psql, err := pgtest.Binary("psql")
	require.NoError(d.t, err)
	command := exec.CommandContext(d.t.Context(), psql, "-X", "-q", d.url)
	command.Stdin = strings.NewReader(script)
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

func TestPlanRunsThroughPsql(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), onPostgres(t)
	dir := twoBuilds.with("R_view.sql", "CREATE OR REPLACE VIEW v AS SELECT 1")
	var script strings.Builder
	require.NoError(t, d.migrator(dir).Plan(ctx, &script))
	require.NoError(t, d.psql(script.String()), script.String())
	assert.Empty(t, d.migrate(dir))
	require.Error(t, d.psql(script.String()), "the database has moved")
	assert.Equal(t, list("a", "log_n_idx"), d.indexes())
	assert.Equal(t, list("1", "2"), d.log())

	dir = dir.with("3_more.sql", "INSERT INTO log VALUES (3)").with("R_view.sql", "CREATE OR REPLACE VIEW v AS SELECT 2")
	offline, err := stepwise.New(postgres.Offline(), dir.source())
	require.NoError(t, err)
	script.Reset()
	require.NoError(t, offline.PlanFrom(ctx, &script, 2))
	require.NoError(t, d.psql(script.String()), script.String())
	assert.Empty(t, d.migrate(dir))
	assert.Equal(t, list("1", "2", "3"), d.log())

	withGo := stepwise.WithGo(4, "code", func(context.Context, any) error { return nil }, nil)
	assert.ErrorContains(t, d.migrator(dir, withGo).Plan(ctx, &script), "4_code")
}
