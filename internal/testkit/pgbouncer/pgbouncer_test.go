package pgbouncer_test

import (
	"context"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func connect(t *testing.T, databaseURL string) *pgconn.PgConn {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), databaseURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func value(t *testing.T, conn *pgconn.PgConn, sql string) string {
	t.Helper()
	results, err := conn.Exec(t.Context(), sql).ReadAll()
	require.NoError(t, err)
	return string(results[0].Rows[0][0])
}

func TestOpenClientsShareOneServerConnection(t *testing.T) {
	pooled := pgbouncer.Start(t, pgtest.Database(t), 1)
	first, second := connect(t, pooled), connect(t, pooled)
	assert.Equal(t, value(t, first, "SELECT pg_backend_pid()"), value(t, second, "SELECT pg_backend_pid()"))
}

func TestTheUserReachesAnyDatabaseWithItsPassword(t *testing.T) {
	other, err := url.Parse(pgtest.Database(t))
	require.NoError(t, err)
	role, roleURL := pgtest.Role(t, pgtest.Database(t))
	pooled, err := url.Parse(pgbouncer.Start(t, roleURL, 2))
	require.NoError(t, err)

	pooled.Path = other.Path
	assert.Equal(t, role+other.Path,
		value(t, connect(t, pooled.String()), "SELECT current_user || '/' || current_database()"))

	pooled.User = url.UserPassword(role, "wrong")
	_, err = pgconn.Connect(t.Context(), pooled.String())
	assert.ErrorContains(t, err, "authentication failed")
}

func TestItStopsWithTheTest(t *testing.T) {
	database := pgtest.Database(t)
	var pooled string
	t.Run("owner", func(t *testing.T) { pooled = pgbouncer.Start(t, database, 1) })
	if pooled == "" {
		t.Skip("PgBouncer did not run")
	}
	_, err := pgconn.Connect(t.Context(), pooled)
	assert.Error(t, err)
}
