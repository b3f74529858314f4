package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// New starts a server that stops when the test ends.
func New(t testing.TB, options ...Option) *Server {
	t.Helper()
	server, err := Start(t.Context(), options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Error(err)
		}
	})
	return server
}

// Database returns the URL of a new, empty database on the server that
// TEST_POSTGRES_URL names, and skips the test if that variable is unset. The
// database is dropped when the test ends, even if connections to it are open.
func Database(t testing.TB) string {
	t.Helper()
	return newDatabase(t, sharedServer(t), func(ctx context.Context, conn *pgconn.PgConn, name string) error {
		// Nobody can connect to template0, so nobody can hold up the copy.
		return conn.Exec(ctx, "CREATE DATABASE "+name+" TEMPLATE template0").Close()
	})
}

func sharedServer(t testing.TB) string {
	t.Helper()
	serverURL := os.Getenv("TEST_POSTGRES_URL")
	if serverURL == "" {
		t.Skip("this test needs PostgreSQL: set TEST_POSTGRES_URL")
	}
	return serverURL
}

func newDatabase(t testing.TB, serverURL string, create func(context.Context, *pgconn.PgConn, string) error) string {
	t.Helper()
	name := uniqueName()
	databaseURL := urlOf(t, serverURL, name)
	administer(t, serverURL, func(ctx context.Context, conn *pgconn.PgConn) error { return create(ctx, conn, name) })
	t.Cleanup(func() {
		administer(t, serverURL, func(ctx context.Context, conn *pgconn.PgConn) error { return drop(ctx, conn, name) })
	})
	return databaseURL
}

func urlOf(t testing.TB, serverURL, name string) string {
	t.Helper()
	database := parseURL(t, serverURL, "dbname", "database")
	database.Path = "/" + name
	return database.String()
}

func drop(ctx context.Context, conn *pgconn.PgConn, database string) error {
	return errors.Join(disconnect(ctx, conn, "datname", database),
		conn.Exec(ctx, "DROP DATABASE IF EXISTS "+database+" WITH (FORCE)").Close())
}

// Role creates a login role with no privileges of its own. It returns the
// role's name, which needs no quoting, and databaseURL with that role as the
// user. When the test ends the role is dropped, and what it owns in that
// database passes to the user of databaseURL.
func Role(t testing.TB, databaseURL string) (name, roleURL string) {
	t.Helper()
	name, password := uniqueName(), rand.Text()
	role := parseURL(t, databaseURL, "user", "password")
	role.User = url.UserPassword(name, password)

	administer(t, databaseURL, func(ctx context.Context, conn *pgconn.PgConn) error {
		return conn.Exec(ctx, fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", name, password)).Close()
	})
	t.Cleanup(func() {
		administer(t, databaseURL, func(ctx context.Context, conn *pgconn.PgConn) error {
			// The test may have made the database read-only or given it timeouts.
			const drop = `BEGIN READ WRITE; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
				REASSIGN OWNED BY %[1]s TO CURRENT_USER; DROP OWNED BY %[1]s; DROP ROLE %[1]s; COMMIT`
			return errors.Join(disconnect(ctx, conn, "usename", name), conn.Exec(ctx, fmt.Sprintf(drop, name)).Close())
		})
	})
	return name, role.String()
}

// parseURL drops the parameters that would override the part which the caller
// is about to replace.
func parseURL(t testing.TB, raw string, overriding ...string) *url.URL {
	t.Helper()
	u, err := url.Parse(raw)
	if err != nil || (u.Scheme != "postgres" && u.Scheme != "postgresql") {
		t.Fatal("pgtest: the server's address must have the form postgres://user:password@host:port/database")
	}
	kept := slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(parameter string) bool {
		name, _, _ := strings.Cut(parameter, "=")
		return slices.Contains(overriding, name)
	})
	u.RawQuery = strings.Join(kept, "&")
	return u
}

// administer does not use the test's context, which has ended by the time that
// cleanups run.
func administer(t testing.TB, databaseURL string, work func(context.Context, *pgconn.PgConn) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	conn, err := pgconn.Connect(ctx, databaseURL)
	if err == nil {
		err = errors.Join(work(ctx, conn), conn.Close(ctx))
	}
	if err != nil {
		t.Fatalf("pgtest: %v", err)
	}
}

// disconnect ends the connections that have name in a column of
// pg_stat_activity, and gives them a moment to go. DROP DATABASE sleeps for
// 100 ms if it meets even one that is already closing.
func disconnect(ctx context.Context, conn *pgconn.PgConn, column, name string) error {
	query := "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE " + column + " = $1"
	for range 50 {
		result := conn.ExecParams(ctx, query, [][]byte{[]byte(name)}, nil, nil, nil).Read()
		if result.Err != nil || len(result.Rows) == 0 {
			return result.Err
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}
