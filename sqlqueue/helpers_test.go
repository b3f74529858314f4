package sqlqueue_test

import (
	"fmt"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

const lockKey = "107148586410865"

// numbered is a directory that holds 0001_m1.sql, 0002_m2.sql and so on.
func numbered(texts ...string) source.Source {
	files := fstest.MapFS{}
	for i, text := range texts {
		files[fmt.Sprintf("db/%04d_m%d.sql", i+1, i+1)] = &fstest.MapFile{Data: []byte(text)}
	}
	return source.FS(files, "db")
}

// database is a new one, and a client to reach it through.
type database struct {
	*testing.T
	client pgclients.Client
	url    string
}

func eachClient(t *testing.T, test func(db database)) {
	t.Parallel()
	pgclients.Each(t, func(t *testing.T, c pgclients.Client) { test(database{t, c, pgtest.Database(t)}) })
}

func (db database) exec(statements string)   { db.Helper(); pgclients.Exec(db, db.url, statements) }
func (db database) text(query string) string { db.Helper(); return pgclients.Text(db, db.url, query) }
func (db database) open() driver.Driver      { return db.client.Open(db, db.url) }

// as is the same database, reached as a new role with no privileges.
func (db database) as() (database, string) {
	name, url := pgtest.Role(db, db.url)
	db.url = url
	return db, name
}

// set changes a default for the connections that are opened afterwards.
func (db database) set(assignment string) {
	db.Helper()
	db.exec("ALTER DATABASE " + db.text("SELECT quote_ident(current_database())") + " SET " + assignment)
}

func (db database) migrator(src source.Source, options ...engine.Option) *sqlqueue.Migrator {
	db.Helper()
	m, err := sqlqueue.New(db.open(), src, options...)
	require.NoError(db, err)
	return m
}

func (db database) migrate(texts ...string) engine.Result {
	db.Helper()
	result, err := db.migrator(numbered(texts...)).Migrate(db.Context())
	require.NoError(db, err)
	return result
}

func (db database) fail(texts ...string) error {
	db.Helper()
	_, err := db.migrator(numbered(texts...)).Migrate(db.Context())
	require.Error(db, err)
	return err
}

// tables lists every table that is not the server's own.
func (db database) tables() string {
	db.Helper()
	return db.text(`SELECT string_agg(schemaname || '.' || tablename, ' ' ORDER BY schemaname, tablename)
		FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema') AND schemaname NOT LIKE 'pg\_temp%'`)
}

func (db database) versions() string {
	db.Helper()
	return db.text("SELECT string_agg(version::text, ' ' ORDER BY version) FROM async_schema_migrations")
}

// waits returns an option, and a function that blocks until its run is waiting for the lock.
func waits(t *testing.T) (engine.Option, func()) {
	waiting := make(chan struct{}, 16)
	return engine.WithEvents(func(event engine.Event) {
			if _, ok := event.(engine.Waiting); ok {
				waiting <- struct{}{}
			}
		}), func() {
			t.Helper()
			select {
			case <-waiting:
			case <-time.After(time.Minute):
				t.Fatal("nobody waited for the lock")
			}
		}
}

// hold runs statements in a transaction, and returns the function that ends it with others.
func (db database) hold(statements string) (end func(statements string)) {
	db.Helper()
	conn := pgclients.Connect(db, db.url).PgConn()
	run := func(statements string) {
		db.Helper()
		require.NoError(db, conn.Exec(db.Context(), statements).Close())
	}
	run("BEGIN ISOLATION LEVEL READ COMMITTED; " + statements)
	return run
}

// legacyTable is the version table as builds from before pawl create it.
const legacyTable = `CREATE TABLE async_schema_migrations
	(version INTEGER PRIMARY KEY, name TEXT NOT NULL, applied_at TIMESTAMPTZ NOT NULL DEFAULT now());`

func inBackground(run func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- run() }()
	return done
}
