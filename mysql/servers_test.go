package mysql_test

import (
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
)

func TestVitessIsRefusedByName(t *testing.T) {
	t.Parallel()
	usual, err := sql.Open("mysql", mysqltest.Database(t))
	require.NoError(t, err)
	defer usual.Close()
	var version string
	require.NoError(t, usual.QueryRow("SELECT VERSION()").Scan(&version))
	if !strings.Contains(version, "MariaDB") {
		t.Skip("only MariaDB can be told to give another version")
	}

	server, err := mysqltest.Start(t.Context(), "--version=8.0.30-Vitess")
	require.NoError(t, err)
	defer func() { require.NoError(t, server.Stop()) }()
	db, err := sql.Open("mysql", server.DSN())
	require.NoError(t, err)
	defer db.Close()
	conn, err := mysql.New(db).Connect(t.Context())
	require.NoError(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Lock(t.Context(), driver.Ledger{Schema: "app"}, driver.LockRequest{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "Vitess")
}
