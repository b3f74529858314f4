package stepwise_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

// files is a directory: each file's text by its name.
type files map[string]string

func (f files) source() source.Source {
	fsys := fstest.MapFS{"db/README.md": {}}
	for name, text := range f {
		fsys["db/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	return source.FS(fsys, "db")
}

func (f files) with(name, text string) files {
	changed := files{name: text}
	for other, text := range f {
		if other != name {
			changed[other] = text
		}
	}
	return changed
}

// database is an empty database of one backend.
type database struct {
	t      *testing.T
	url    string
	db     *sql.DB
	driver driver.Driver
}

func open(t *testing.T, client, url string, newDriver func(*sql.DB) driver.Driver) *database {
	db, err := sql.Open(client, url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return &database{t: t, url: url, db: db, driver: newDriver(db)}
}

func onPostgres(t *testing.T) *database { return open(t, "pgx", pgtest.Database(t), pgxdriver.FromDB) }

func onMySQL(t *testing.T) *database { return open(t, "mysql", mysqltest.Database(t), mysql.New) }

func onSQLite(t *testing.T) *database {
	return open(t, "sqlite",
		"file:"+filepath.Join(t.TempDir(), "app.db")+"?_pragma=foreign_keys(1)&_pragma=synchronous(0)", sqlite.New)
}

func eachBackend(t *testing.T, test func(t *testing.T, d *database)) {
	t.Parallel()
	for name, create := range map[string]func(*testing.T) *database{
		"postgres": onPostgres,
		"sqlite":   onSQLite,
		"mysql":    onMySQL,
	} {
		t.Run(name, func(t *testing.T) { test(t, create(t)) })
	}
}

// through returns the same PostgreSQL database, migrated through another client.
func (d *database) through(t *testing.T, c pgclients.Client, url string, poolSize int) *database {
	return &database{t: t, url: d.url, db: d.db, driver: c.OpenPool(t, url, poolSize).Driver}
}

func (d *database) migrator(f files, options ...engine.Option) *stepwise.Migrator {
	d.t.Helper()
	m, err := stepwise.New(d.driver, f.source(), options...)
	require.NoError(d.t, err)
	return m
}

func (d *database) try(f files, options ...engine.Option) error {
	d.t.Helper()
	_, err := d.migrator(f, options...).Migrate(d.t.Context())
	return err
}

// migrate returns the names of what ran.
func (d *database) migrate(f files, options ...engine.Option) []string {
	d.t.Helper()
	result, err := d.migrator(f, options...).Migrate(d.t.Context())
	require.NoError(d.t, err)
	return stepNames(result)
}

func stepNames(result engine.Result) (names []string) {
	for _, step := range result.Steps {
		names = append(names, step.Name)
	}
	return names
}

func (d *database) exec(statements ...string) {
	d.t.Helper()
	for _, statement := range statements {
		_, err := d.db.Exec(statement)
		require.NoError(d.t, err, statement)
	}
}

// column returns the first column of a query's rows.
func (d *database) column(query string) (values []string) {
	d.t.Helper()
	rows, err := d.db.Query(query)
	require.NoError(d.t, err, query)
	defer rows.Close()
	for rows.Next() {
		var value sql.NullString
		require.NoError(d.t, rows.Scan(&value))
		values = append(values, value.String)
	}
	require.NoError(d.t, rows.Err())
	return values
}

func (d *database) versions() []string {
	d.t.Helper()
	return d.column("SELECT version FROM pawl_migrations WHERE version >= 0 AND note IS NULL ORDER BY version")
}

// log returns what the migrations have inserted into the table of that name.
func (d *database) log() []string {
	d.t.Helper()
	return d.column("SELECT n FROM log ORDER BY n")
}

const createLog = "CREATE TABLE log (n int);"

func (d *database) states(f files, options ...engine.Option) (states []engine.State) {
	d.t.Helper()
	for _, m := range d.status(f, options...).Migrations {
		states = append(states, m.State)
	}
	return states
}

func (d *database) status(f files, options ...engine.Option) engine.Status {
	d.t.Helper()
	status, err := d.migrator(f, options...).Status(d.t.Context())
	require.NoError(d.t, err)
	return status
}

// await returns the first value that a query gives.
func (d *database) await(query string) string {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), time.Minute)
	defer cancel()
	for ; ; time.Sleep(5 * time.Millisecond) {
		require.NoError(d.t, ctx.Err(), query)
		if values := d.column(query); len(values) > 0 {
			return values[0]
		}
	}
}

// hold runs statements in a transaction that lasts until the result is called.
func (d *database) hold(statements ...string) (release func()) {
	d.t.Helper()
	tx, err := d.db.Begin()
	require.NoError(d.t, err)
	release = func() { _ = tx.Rollback() }
	d.t.Cleanup(release)
	for _, statement := range statements {
		_, err = tx.Exec(statement)
		require.NoError(d.t, err)
	}
	return release
}

// background starts a call, and returns a function that waits for its result.
func background(call func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return sync.OnceValue(func() error { return <-done })
}

func migrating(ctx context.Context, m *stepwise.Migrator) (wait func() error) {
	return background(func() error {
		_, err := m.Migrate(ctx)
		return err
	})
}

func collectNotices(notices *[]string) engine.Option {
	return engine.WithEvents(func(event engine.Event) {
		if notice, ok := event.(engine.Notice); ok {
			*notices = append(*notices, notice.Text)
		}
	})
}

// agree is a Confirm that keeps what it was shown.
func agree(shown *[]string) engine.Confirm {
	return func(summary []string) bool {
		*shown = summary
		return true
	}
}

func list(values ...string) []string { return values }
