package sqlwork_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/testfiles"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

const (
	// rows is just too many for a statement to run in place.
	rows = driver.SmallTable + 100

	mark      = "\n-- pawl:background\n"
	increment = mark + "UPDATE t SET n = n + 1;"
)

// database has a table t (id, n) whose ids go from 1 to rows, and an empty table named other.
type database struct {
	*testing.T
	db     *sql.DB
	driver driver.Driver
	dsn    string
}

func newDatabase(t *testing.T, client, dsn string, newDriver func(*sql.DB) driver.Driver) database {
	db, err := sql.Open(client, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	d := database{t, db, newDriver(db), dsn}
	values := make([]string, rows)
	for i := range values {
		values[i] = fmt.Sprintf("(%d, 0)", i+1)
	}
	d.exec("CREATE TABLE t (id integer PRIMARY KEY, n integer)", "INSERT INTO t VALUES "+strings.Join(values, ", "),
		"CREATE TABLE other (id integer PRIMARY KEY, n integer)")
	return d
}

func onMySQL(t *testing.T) database { return newDatabase(t, "mysql", mysqltest.Database(t), mysql.New) }

func onSQLite(t *testing.T) database {
	const pragmas = "?_pragma=foreign_keys(1)&_pragma=synchronous(0)&_pragma=busy_timeout(60000)"
	return newDatabase(t, "sqlite", "file:"+filepath.Join(t.TempDir(), "app.db")+pragmas, sqlite.New)
}

func eachBackend(t *testing.T, test func(d database)) {
	t.Parallel()
	t.Run("mysql", func(t *testing.T) { test(onMySQL(t)) })
	t.Run("sqlite", func(t *testing.T) { test(onSQLite(t)) })
}

func (d database) exec(statements ...string) {
	d.Helper()
	for _, statement := range statements {
		_, err := d.db.ExecContext(d.Context(), statement)
		require.NoError(d, err, "%.200s", statement)
	}
}

func (d database) count(query string) (n int) {
	d.Helper()
	require.NoError(d, d.db.QueryRowContext(d.Context(), query).Scan(&n))
	return n
}

// changed counts the rows of t that have been incremented a number of times.
func (d database) changed(times int) int {
	return d.count(fmt.Sprint("SELECT count(*) FROM t WHERE n = ", times))
}

func numbered(texts ...string) source.Source { return testfiles.Numbered("m", texts...) }

func (d database) migrator(src source.Source, options ...engine.Option) *stepwise.Migrator {
	d.Helper()
	m, err := stepwise.New(d.driver, src, options...)
	require.NoError(d, err)
	return m
}

func (d database) migrate(src source.Source, options ...engine.Option) engine.Result {
	d.Helper()
	result, err := d.migrator(src, options...).Migrate(d.Context())
	require.NoError(d, err)
	return result
}

// leave migrates, and returns how many jobs are left.
func (d database) leave(texts ...string) int {
	d.Helper()
	return len(d.migrate(numbered(texts...), engine.WithBackground()).Work.Left)
}

// worker returns a connection for driving a job by hand, the ledger, and the first job, claimed.
func (d database) worker(lease driver.Lease) (driver.Worker, driver.Ledger, driver.Job) {
	d.Helper()
	conn, err := d.driver.Connect(d.Context())
	require.NoError(d, err)
	d.Cleanup(func() { _ = conn.Close(context.WithoutCancel(d.Context())) })
	ledger := driver.Ledger{Tables: []driver.Table{{Name: "pawl_migrations", Layout: driver.History64}}}
	state, err := conn.Read(d.Context(), ledger)
	require.NoError(d, err)
	ledger.Schema = state.Schema
	worker := conn.(driver.Worker)
	jobs, err := worker.Jobs(d.Context(), ledger)
	require.NoError(d, err)
	job, err := worker.Claim(d.Context(), ledger, jobs[0], lease)
	require.NoError(d, err)
	return worker, ledger, job
}
