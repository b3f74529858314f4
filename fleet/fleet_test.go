package fleet_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

func TestEveryClientAndOddNames(t *testing.T) {
	t.Parallel()
	names := []string{`t "quoted"`, `t$$; DROP TABLE x`, `t%s_`, `t'a\`, "tÜ, public"}
	pgclients.Each(t, func(t *testing.T, c pgclients.Client) {
		db := newTenants(t, append(names, "other", "T")...)
		db.driver = c.Open(t, db.url)
		assert.Equal(t, names, changed(db.migrate(createNotes)))
		assert.Equal(t, names, changed(db.migrate(createNotes, addBody)))
		assert.Empty(t, changed(db.migrate(createNotes, addBody)))
		assert.Equal(t, "5",
			db.text("SELECT count(*) FROM information_schema.columns WHERE column_name = 'body' AND table_schema LIKE 't%'"))
	})
}

func TestEveryPolicy(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2", "t3")
	targets := fleet.Schemas(db.driver, "t*")

	queue, err := sqlqueue.New(db.driver, numbered(createNotes, addBody))
	require.NoError(t, err)
	report, err := fleet.New(queue, targets).Migrate(t.Context(), (*sqlqueue.Migrator).Migrate)
	require.NoError(t, err)
	assert.Len(t, changed(report), 3)

	broker, err := mapbroker.New(db.driver, source.FS(fstest.MapFS{"schema.sql": {Data: []byte(`
		CREATE SCHEMA IF NOT EXISTS shared;
		CREATE TABLE IF NOT EXISTS __PREFIX__shard_lock (shard_id INTEGER PRIMARY KEY);
		CREATE OR REPLACE FUNCTION __PREFIX__one() RETURNS int LANGUAGE sql AS 'SELECT 1';`)}}, "."),
		mapbroker.WithNumShards(2))
	require.NoError(t, err)
	ensure := func() []string {
		report, err := fleet.New(broker, targets).Migrate(t.Context(), (*mapbroker.Broker).EnsureSchema)
		require.NoError(t, err)
		return changed(report)
	}
	assert.Len(t, ensure(), 3)
	assert.Empty(t, ensure())
	db.exec("DROP FUNCTION t2.cf_map_one")
	assert.Equal(t, []string{"t2"}, ensure())
	db.exec("DROP TABLE t3.cf_map_shard_lock")
	assert.Equal(t, []string{"t3"}, ensure(), "no probe finds an earlier tenant's table")
}

func TestTenantsUpgradeTheSameFunctionsAtOnce(t *testing.T) {
	t.Parallel()
	db := newTenants(t, numberedNames(12)...)
	const function = "CREATE OR REPLACE FUNCTION __PREFIX__f(a %s) RETURNS int LANGUAGE sql AS 'SELECT 1';"
	for _, files := range []fstest.MapFS{
		{"schema.sql": {Data: fmt.Appendf(nil, function, "int")}},
		{
			"schema.sql":         {Data: fmt.Appendf(nil, function, "text")},
			"migrations/002.sql": {Data: []byte("DROP FUNCTION IF EXISTS __PREFIX__f(int);")},
		},
	} {
		broker, err := mapbroker.New(db.driver, source.FS(files, "."), mapbroker.WithTemplatedMigrations())
		require.NoError(t, err)
		_, err = fleet.New(broker, fleet.Schemas(db.driver, "t*")).Migrate(t.Context(), (*mapbroker.Broker).EnsureSchema)
		require.NoError(t, err)
	}
	assert.Equal(t, "12 text", db.text(`SELECT count(*) || ' ' || string_agg(DISTINCT oidvectortypes(proargtypes), ', ')
		FROM pg_proc WHERE proname = 'cf_map_f'`))
}

type countingFS struct {
	fs.FS
	opened atomic.Int64
}

func (c *countingFS) Open(name string) (fs.File, error) {
	if name != "." {
		c.opened.Add(1)
	}
	return c.FS.Open(name)
}

func TestTenantsShareFilesAndRoundTrips(t *testing.T) {
	t.Parallel()
	db := newTenants(t, numberedNames(100)...)
	files := &countingFS{FS: fstest.MapFS{"0001_m.sql": {Data: []byte(createNotes)}}}
	m, err := stepwise.New(db.driver, source.FS(files, "."))
	require.NoError(t, err)
	_, err = fleet.New(m, fleet.Schemas(db.driver, "t*")).Migrate(t.Context(), (*stepwise.Migrator).Migrate)
	require.NoError(t, err)
	assert.Less(t, files.opened.Load(), int64(10))

	proxy, err := wiretap.Start(db.url)
	require.NoError(t, err)
	defer proxy.Close()
	db.driver = pgclients.Pgx.OpenPool(t, proxy.URL(), 1).Driver
	assert.Empty(t, changed(db.migrate(createNotes)))
	assert.Less(t, proxy.RoundTrips(), 25)

	// One that is new, one that is empty and one that another program keeps do not confuse the others' reads.
	db.exec(`CREATE SCHEMA t020a; DROP TABLE t040.notes; DELETE FROM t040.pawl_migrations;
		ALTER TABLE t060.pawl_migrations DROP checksum, DROP note, DROP min_build`)
	assert.Equal(t, []string{"t020a", "t040"}, changed(db.migrate(createNotes)))
}

func TestFailures(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2", "t3", "t4", "t5", "t6")
	db.migrate(createNotes)
	db.exec("INSERT INTO t2.notes VALUES (2), (2); INSERT INTO t4.notes VALUES (4), (4); DROP TABLE t5.notes")
	files := []string{createNotes, "CREATE UNIQUE INDEX one_each ON notes (id)"}

	report, err := db.with(fleet.WithCanary("t4", "*6"), fleet.WithKeepGoing()).try(files...)
	require.ErrorContains(t, err, "1 of 6 targets failed:\nt4: 0002_m.sql")
	assert.Equal(t, []string{"t1", "t2", "t3", "t5"}, inState(report, fleet.Skipped))

	report, err = db.with(fleet.WithParallel(1)).try(files...)
	require.ErrorAs(t, err, new(*driver.StatementError))
	assert.Equal(t, []string{"t3", "t4", "t5", "t6"}, inState(report, fleet.Skipped))

	report, err = db.with(fleet.WithKeepGoing()).try(files...)
	failed, _ := errors.AsType[*fleet.Error](err)
	require.Len(t, failed.Groups, 2)
	assert.Equal(t, [][]string{{"t2", "t4"}, {"t5"}}, [][]string{failed.Groups[0].Targets, failed.Groups[1].Targets})
	assert.ErrorContains(t, report.Targets[3].Err, "(id)=(4)")
	assert.Equal(t, []string{"t3"}, changed(report))

	report, err = db.fleet(files...).Check(t.Context())
	require.ErrorIs(t, err, engine.ErrSchemaBehind)
	require.ErrorContains(t, err, "3 of 6 targets not ready:\nt2, t4, t5: ")
	assert.Equal(t, 6, report.Count(fleet.Done))

	report, err = db.fleet(files...).Status(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"t2", "t4", "t5"}, report.Named(fleet.Outcome.Behind))
}

func TestNothingRunsWithoutTargets(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t_1")
	m, err := stepwise.New(db.driver, numbered(createNotes))
	require.NoError(t, err)
	for want, f := range map[string]*fleet.Fleet[*stepwise.Migrator]{
		`no schema matches "t%"`:   fleet.New(m, fleet.Schemas(db.driver, "t*", "t%")),
		`no schema matches "pg_*"`: fleet.New(m, fleet.Schemas(db.driver, "pg_*")),
		`no target matches "x"`:    fleet.New(m, fleet.Schemas(db.driver, "t*"), fleet.WithCanary("x")),
		"at least 1":               fleet.New(m, fleet.Schemas(db.driver, "t*"), fleet.WithParallel(0)),
		"the list is empty":        fleet.New(m, fleet.SchemasFrom(db.driver, "SELECT 't_1' WHERE false")),
		"target 2 has no name":     fleet.New(m, fleet.SchemasFrom(db.driver, "VALUES ('t_1'), (NULL)")),
		"two targets":              fleet.New(m, fleet.SchemasFrom(db.driver, "VALUES ('t_1'), ('t_1')")),
		"the query for":            fleet.New(m, fleet.SchemasFrom(db.driver, "TABLE missing")),
	} {
		report, err := f.Migrate(t.Context(), (*stepwise.Migrator).Migrate)
		assert.ErrorContains(t, err, want)
		assert.Nil(t, report)
	}
	assert.Equal(t, "0", db.text("SELECT count(*) FROM pg_class WHERE relname = 'notes'"))
}

func TestADroppedTenantStaysDropped(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2", "t3", "t4")
	db.migrate(createNotes)
	db.exec("CREATE SCHEMA t5")
	drop := sync.OnceFunc(func() { db.exec("DROP SCHEMA t2, t5 CASCADE") })
	report := db.with(fleet.WithParallel(1)).policy(engine.WithEvents(func(engine.Event) { drop() })).
		migrate(createNotes, "CREATE TABLE more ()")
	assert.Equal(t, []string{"t2", "t5"}, inState(report, fleet.Dropped))
	assert.Equal(t, "t1 t3 t4",
		db.text("SELECT string_agg(schemaname, ' ' ORDER BY schemaname) FROM pg_tables WHERE tablename = 'more'"))
	assert.Equal(t, "0", db.text("SELECT count(*) FROM pg_namespace WHERE nspname IN ('t2', 't5')"))
}

func TestEventsAndLogLinesNameTheirTarget(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	var lines []string
	newTenants(t, "t1").policy(engine.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
		engine.WithEvents(func(event engine.Event) {
			lines = append(lines, event.String())
			if finished, ok := event.(engine.Finished); ok {
				assert.Equal(t, "t1", finished.Target)
			}
		})).migrate("DO $$ BEGIN RAISE NOTICE 'hello'; END $$")
	assert.Contains(t, lines, "t1: 0001_m.sql:1: hello")
	for _, line := range lines {
		assert.Regexp(t, "^t1: ", line)
	}
	assert.Equal(t, len(lines), bytes.Count(log.Bytes(), []byte(" target=t1")))
}

func TestSQLiteFilesAreOpenOnlyWhileWorkedOn(t *testing.T) {
	t.Parallel()
	var paths []string
	for _, name := range numberedNames(12) {
		paths = append(paths, filepath.Join(t.TempDir(), name+".db"))
	}
	var open atomic.Int64
	targets := fleet.Databases(paths, func(_ context.Context, path string) (driver.Driver, func(), error) {
		assert.LessOrEqual(t, open.Add(1), int64(3))
		db, err := sql.Open("sqlite", path)
		return sqlite.New(db), func() { open.Add(-1); _ = db.Close() }, err
	})
	m, err := stepwise.New(sqlite.New(nil), numbered(createNotes, addBody))
	require.NoError(t, err)
	report, err := fleet.New(m, targets, fleet.WithParallel(3)).Migrate(t.Context(), (*stepwise.Migrator).Migrate)
	require.NoError(t, err)
	assert.Equal(t, paths, changed(report))
	assert.Zero(t, open.Load())

	forMySQL, err := stepwise.New(mysql.New(nil), numbered(createNotes))
	require.NoError(t, err)
	_, err = fleet.New(forMySQL, targets, fleet.WithParallel(3)).Status(t.Context())
	require.ErrorContains(t, err, "the files were read for MySQL")
}

func TestMySQLDatabases(t *testing.T) {
	t.Parallel()
	db, err := sql.Open("mysql", mysqltest.Database(t))
	require.NoError(t, err)
	defer db.Close()
	var own string
	require.NoError(t, db.QueryRow("SELECT DATABASE()").Scan(&own))
	exec := func(statement string) {
		_, err := db.Exec(statement)
		assert.NoError(t, err)
	}
	for _, suffix := range []string{"_a", "_b", "_c"} {
		exec("CREATE DATABASE " + own + suffix)
		defer exec("DROP DATABASE IF EXISTS " + own + suffix)
	}
	drop := sync.OnceFunc(func() { exec("DROP DATABASE " + own + "_b") })
	drv := mysql.New(db)
	m, err := stepwise.New(drv, numbered(createNotes, addBody), engine.WithEvents(func(engine.Event) { drop() }))
	require.NoError(t, err)
	report, err := fleet.New(m, fleet.Schemas(drv, own+"_*"), fleet.WithParallel(1)).
		Migrate(t.Context(), (*stepwise.Migrator).Migrate)
	require.NoError(t, err)
	assert.Equal(t, []string{own + "_a", own + "_c"}, changed(report))
	assert.Equal(t, []string{own + "_b"}, inState(report, fleet.Dropped))
}
