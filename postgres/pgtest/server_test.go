package pgtest

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const patience, tick = time.Minute, 10 * time.Millisecond

// try runs sql on a new connection and returns the last value it gives, if any.
func try(databaseURL, sql string) (value string, err error) {
	ctx := context.Background()
	conn, err := pgconn.Connect(ctx, databaseURL)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, sql).ReadAll()
	for _, result := range results {
		for _, row := range result.Rows {
			value = string(row[0])
		}
	}
	return value, err
}

func ask(t *testing.T, databaseURL, sql string) string {
	t.Helper()
	value, err := try(databaseURL, sql)
	require.NoError(t, err)
	return value
}

func TestServer(t *testing.T) {
	const awkward = "it's a \\ and\nport = 1"
	server := New(t, WithSetting("app.note", awkward), WithSetting("full_page_writes", "on"))

	t.Run("has its settings", func(t *testing.T) {
		for name, want := range map[string]string{
			"app.note": awkward, "full_page_writes": "on", "fsync": "off", "max_connections": "300",
			"server_encoding": "UTF8", "listen_addresses": "127.0.0.1", "unix_socket_directories": "",
		} {
			assert.Equal(t, want, ask(t, server.URL(), "SHOW "+name), name)
		}
	})
	t.Run("wants the password", func(t *testing.T) {
		_, err := try(strings.Replace(server.URL(), server.password, "wrong", 1), "")
		require.ErrorContains(t, err, "28P01")
		assert.Equal(t, "password",
			ask(t, server.URL(), "SELECT string_agg(DISTINCT auth_method, ',') FROM pg_hba_file_rules"))
	})
	t.Run("matches Binary", func(t *testing.T) {
		dump, err := Binary("pg_dump")
		require.NoError(t, err)
		version, err := exec.Command(dump, "--version").Output()
		require.NoError(t, err)
		assert.Contains(t, string(version), ask(t, server.URL(), "SHOW server_version"))
	})
	t.Run("keeps only what was committed through a crash", func(t *testing.T) {
		database, err := server.CreateDatabase(t.Context())
		require.NoError(t, err)
		ask(t, database, "CREATE TABLE kept AS SELECT 1; CREATE UNLOGGED TABLE lost AS SELECT 1")

		require.NoError(t, server.Crash())
		_, err = try(database, "")
		require.Error(t, err)
		require.NoError(t, server.Restart(t.Context()))

		assert.Equal(t, "1", ask(t, database, "SELECT count(*) FROM kept"))
		assert.Equal(t, "0", ask(t, database, "SELECT count(*) FROM lost"), "only crash recovery empties an unlogged table")
	})
	t.Run("feeds a standby", func(t *testing.T) {
		standby, err := server.StartStandby(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "t", ask(t, standby.URL(), "SELECT pg_is_in_recovery()"))
		ask(t, server.URL(), "CREATE TABLE streamed AS SELECT 7")
		assert.Eventually(t, func() bool {
			value, _ := try(standby.URL(), "TABLE streamed")
			return value == "7"
		}, patience, tick)
	})
	t.Run("leaves nothing behind", func(t *testing.T) {
		require.NoError(t, server.Stop())
		require.NoError(t, server.Stop())
		for _, s := range append(server.standbys, server) {
			assert.NoDirExists(t, s.cluster.dir)
			_, err := try(s.URL(), "")
			assert.Error(t, err)
		}
		assert.ErrorIs(t, server.Restart(t.Context()), errStopped)
	})
}

func TestTheCallersEnvironmentDoesNotMatter(t *testing.T) {
	private := t.TempDir() // which the user nobody cannot enter
	require.NoError(t, os.Chmod(private, 0o700))
	var database string
	parent := t
	t.Run("start", func(t *testing.T) {
		for name, value := range map[string]string{
			"TMPDIR": private, "PGDATA": filepath.Join(private, "data"), "PGPORT": "none", "PGSERVICE": "none",
			"PGOPTIONS": "-c default_transaction_read_only=on", "PGDATESTYLE": "German", "LC_ALL": "xx_XX",
		} {
			t.Setenv(name, value)
		}
		server := New(parent)
		var err error
		database, err = server.CreateDatabase(t.Context())
		require.NoError(t, err)
	})
	assert.Equal(t, "ISO, MDY", ask(t, database, "SHOW DateStyle"))
}

func TestStartExplainsItsFailures(t *testing.T) {
	for want, option := range map[string]Option{
		`unrecognized configuration parameter "no_such_mem"`: WithSetting("no_such_mem", "1MB"),
		"is not the name of a setting":                       WithSetting("work_mem = 1\nfsync", "on"),
		"listen_addresses cannot be set":                     WithSetting("Listen_Addresses", "localhost"),
		"the folder that holds postgres and initdb":          WithBinaries(t.TempDir()),
	} {
		_, err := Start(t.Context(), option)
		assert.ErrorContains(t, err, want)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Start(ctx)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestDatabaseAndRoleGoWithTheTest(t *testing.T) {
	observer := Database(t)
	var database, role string
	var abandoned *pgconn.PgConn
	t.Run("owner", func(t *testing.T) {
		databaseURL := Database(t)
		database = ask(t, databaseURL, "SELECT current_database()")
		assert.Equal(t, "0", ask(t, databaseURL, "SELECT count(*) FROM pg_stat_user_tables"))

		var roleURL string
		role, roleURL = Role(t, databaseURL)
		ask(t, databaseURL,
			"CREATE TABLE private (); CREATE SCHEMA own AUTHORIZATION "+role+"; GRANT INSERT ON private TO "+role)
		_, err := try(roleURL, "TABLE private")
		require.ErrorContains(t, err, "42501")
		ask(t, roleURL, "CREATE TABLE own.t ()")
		ask(t, databaseURL, "ALTER DATABASE "+database+" SET default_transaction_read_only = on")

		abandoned, err = pgconn.Connect(t.Context(), roleURL)
		require.NoError(t, err)
		require.NoError(t, abandoned.Exec(t.Context(), "BEGIN; TABLE own.t").Close())
	})
	assert.Error(t, abandoned.Ping(t.Context()))
	assert.Empty(t, ask(t, observer, "SELECT datname FROM pg_database WHERE datname = '"+database+"'"))
	assert.Empty(t, ask(t, observer, "SELECT rolname FROM pg_roles WHERE rolname = '"+role+"'"))
}

func TestDatabaseIsNotOverriddenByAParameter(t *testing.T) {
	shared, err := url.Parse(Database(t))
	require.NoError(t, err)
	shared.RawQuery += "&dbname=" + shared.Path[1:]
	t.Setenv("TEST_POSTGRES_URL", shared.String())
	assert.NotEqual(t, shared.Path[1:], ask(t, Database(t), "SELECT current_database()"))
}

func BenchmarkDatabase(b *testing.B) {
	for b.Loop() {
		Database(b)
	}
}
