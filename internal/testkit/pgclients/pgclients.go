// Package pgclients lets a test run through every PostgreSQL client.
package pgclients

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/postgres/pqdriver"
	"github.com/pawlmigrate/pawl/postgres/sqlxdriver"
)

// Client is one way to reach PostgreSQL.
type Client struct {
	Name string

	// Bundles is false for a wrapped *sql.DB, which goes statement by statement.
	Bundles bool

	open func(t testing.TB, url string, size int) Pool
}

// Pipelines reports whether the client is pgx with no wrapper. It sends many
// statements in one round trip, and can open a connection outside its pool.
func (c Client) Pipelines() bool { return c.Bundles && strings.Contains(c.Name, "pgx") }

// Pool is a driver and the pool under it.
type Pool struct {
	driver.Driver

	// Text runs one statement as the application would, and returns the first
	// column of its first row, which must be text.
	Text func(query string) string
}

// Open returns a driver over a new pool, which is closed when the test ends.
func (c Client) Open(t testing.TB, url string) driver.Driver {
	t.Helper()
	return c.open(t, url, 4).Driver
}

// OpenPool is Open for a pool of a given size. The single pgx connection has only one.
func (c Client) OpenPool(t testing.TB, url string, size int) Pool {
	t.Helper()
	return c.open(t, url, size)
}

// Pgx is the client for tests that need only one.
var Pgx = Client{"pgxpool", true, func(t testing.TB, url string, size int) Pool {
	config, err := pgxpool.ParseConfig(url)
	require.NoError(t, err)
	config.MaxConns = int32(size)
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return Pool{pgxdriver.New(pool), func(query string) string {
		return scan(t, pool.QueryRow(context.Background(), query, pgx.QueryExecModeExec))
	}}
}}

// All is every client.
var All = []Client{
	Pgx,
	{"pgxconn", true, func(t testing.TB, url string, _ int) Pool {
		conn := Connect(t, url)
		return Pool{pgxdriver.FromConn(conn), func(query string) string {
			return scan(t, conn.QueryRow(context.Background(), query, pgx.QueryExecModeExec))
		}}
	}},
	{"pgxdb", true, overDB(viaPgx, pgxdriver.FromDB)},
	{"pq", true, overDB(viaPq, pqdriver.New)},
	{"sqlx-pq", true, overDB(viaPq, overSqlx)},
	{"sqlx-pgx", true, overDB(viaPgx, overSqlx)},
	{"traced-pgx", false, overDB(traced(viaPgx), pgxdriver.FromDB)},
	{"traced-pq", false, overDB(traced(viaPq), pqdriver.New)},
}

// Each runs a subtest for every client.
func Each(t *testing.T, test func(t *testing.T, c Client)) {
	t.Helper()
	for _, client := range All {
		t.Run(client.Name, func(t *testing.T) { test(t, client) })
	}
}

type connector func(url string) (sqldriver.Connector, error)

func viaPq(url string) (sqldriver.Connector, error) { return pq.NewConnector(url) }

func viaPgx(url string) (sqldriver.Connector, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	return stdlib.GetConnector(*config), nil
}

func overSqlx(db *sql.DB) driver.Driver { return sqlxdriver.New(sqlx.NewDb(db, "postgres")) }

func overDB(via connector, newDriver func(*sql.DB) driver.Driver) func(testing.TB, string, int) Pool {
	return func(t testing.TB, url string, size int) Pool {
		connector, err := via(url)
		require.NoError(t, err)
		db := sql.OpenDB(connector)
		db.SetMaxOpenConns(size)
		t.Cleanup(func() { _ = db.Close() })
		return Pool{newDriver(db), func(query string) string { return scan(t, db.QueryRow(query)) }}
	}
}

func scan(t testing.TB, row interface{ Scan(...any) error }) string {
	t.Helper()
	var text sql.NullString
	require.NoError(t, row.Scan(&text))
	return text.String
}

// Connect opens a connection that is closed when the test ends.
func Connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(context.Background(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Exec runs statements on a connection of their own.
func Exec(t testing.TB, url, statements string) {
	t.Helper()
	Text(t, url, statements)
}

// Text runs statements on a connection of their own, and returns the first
// value of the last one's result, or "" if it has none.
func Text(t testing.TB, url, statements string) string {
	t.Helper()
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, url)
	require.NoError(t, err)
	defer func() { _ = conn.Close(ctx) }()
	results, err := conn.PgConn().Exec(ctx, statements).ReadAll()
	require.NoError(t, err)
	if len(results) == 0 || len(results[len(results)-1].Rows) == 0 {
		return ""
	}
	return string(results[len(results)-1].Rows[0][0])
}
