//go:build unix

package mysqltest_test

import (
	"bufio"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/mysql/mysqltest"
)

func ping(t *testing.T, dsn string) error {
	t.Helper()
	db, err := sql.Open("mysql", dsn)
	require.NoError(t, err)
	defer db.Close()
	return db.PingContext(t.Context())
}

func isEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == 0
}

func TestServerNeedsItsPasswordAndLeavesNothing(t *testing.T) {
	tmp := filepath.Join(t.TempDir(), strings.Repeat("long", 30))
	require.NoError(t, os.Mkdir(tmp, 0o700))
	t.Setenv("TMPDIR", tmp)
	server := mysqltest.New(t)
	dsn, err := server.CreateDatabase(t.Context())
	require.NoError(t, err)
	require.NoError(t, ping(t, dsn))

	config, err := mysql.ParseDSN(dsn)
	require.NoError(t, err)
	config.Passwd = ""
	require.ErrorContains(t, ping(t, config.FormatDSN()), "Access denied")

	require.NoError(t, server.Stop())
	require.True(t, isEmpty(tmp))
}

func TestBadStarts(t *testing.T) {
	mysqltest.Database(t)
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	_, err := mysqltest.Start(t.Context(), "--no-such-option")
	require.ErrorContains(t, err, "no-such-option")
	require.True(t, isEmpty(tmp))

	t.Setenv("MYSQLTEST_BIN", tmp)
	_, err = mysqltest.Start(t.Context())
	require.ErrorContains(t, err, "MYSQLTEST_BIN is "+tmp)
	require.NotErrorIs(t, err, mysqltest.ErrNoServer, "a wrong setting is no reason to skip")
}

func TestKilledOwnerLeavesNothing(t *testing.T) {
	if os.Getenv("MYSQLTEST_OWNER") != "" {
		fmt.Println(mysqltest.Database(t))
		time.Sleep(time.Hour)
	}
	mysqltest.Database(t)
	tmp := t.TempDir()
	owner := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), "MYSQLTEST_OWNER=1", "TMPDIR="+tmp)
	output, err := owner.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, owner.Start())
	dsn, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	db, err := sql.Open("mysql", strings.TrimSpace(dsn))
	require.NoError(t, err)
	defer db.Close()
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()

	require.NoError(t, owner.Process.Kill())
	require.Error(t, owner.Wait())
	require.Eventually(t, func() bool { return isEmpty(tmp) }, 2*time.Minute, 20*time.Millisecond)
	require.Error(t, conn.PingContext(t.Context()), "the server has ended")
}
