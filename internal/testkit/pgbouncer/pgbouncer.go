// Package pgbouncer puts the installed PgBouncer in front of a test's server.
package pgbouncer

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

// Start runs PgBouncer in transaction mode until the test ends, with at most
// poolSize server connections for each database, and returns databaseURL
// through it. The URL's user can reach any database of the server. Settings
// are otherwise PgBouncer's defaults, and any parameters go on the database's line.
//
// Where PgBouncer is not installed the test is skipped, or fails if CI=true.
func Start(t testing.TB, databaseURL string, poolSize int, parameters ...string) string {
	t.Helper()
	program := find(t)
	server, err := pgconn.ParseConfig(databaseURL)
	require.NoError(t, err)
	pooled, err := url.Parse(databaseURL)
	require.NoError(t, err)

	// Another process can take the port between its choice and its use.
	for attempt := 1; ; attempt++ {
		port := freePort(t)
		log, up := launch(t, program, configure(t, server, port, poolSize, strings.Join(parameters, " ")))
		if up {
			pooled.User = url.UserPassword(server.User, server.Password)
			pooled.Host, pooled.Path = "127.0.0.1:"+strconv.Itoa(port), "/"+server.Database
			pooled.RawQuery = withoutTransport(pooled.Query())
			return pooled.String()
		}
		if attempt == 5 || !strings.Contains(log, "in use") {
			t.Fatalf("pgbouncer did not start:\n%s", log)
		}
	}
}

func find(t testing.TB) string {
	t.Helper()
	// Debian installs it outside an ordinary user's PATH.
	for _, name := range []string{"pgbouncer", "/usr/sbin/pgbouncer"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const missing = "this test needs PgBouncer: install the pgbouncer package"
	if os.Getenv("CI") == "true" {
		t.Fatal(missing)
	}
	t.Skip(missing)
	return ""
}

func freePort(t testing.TB) int {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func withoutTransport(query url.Values) string {
	query.Del("host")
	query.Del("port")
	query.Set("sslmode", "disable")
	return strings.ReplaceAll(query.Encode(), "+", "%20") // libpq reads + as itself
}

// configure writes PgBouncer's files and returns their folder.
func configure(t testing.TB, server *pgconn.Config, port, poolSize int, parameters string) string {
	t.Helper()
	auth := "plain"
	if server.Password == "" {
		auth = "trust"
	}
	settings := fmt.Sprintf(`[databases]
* = host='%s' port=%d %s

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = %s
auth_file = users.txt
pool_mode = transaction
default_pool_size = %d
`, strings.ReplaceAll(server.Host, "'", "''"), server.Port, parameters, port, auth, poolSize)
	if os.Geteuid() == 0 {
		settings += "user = nobody\n" // PgBouncer refuses to run as root, but reads its files first
	}
	quote := strings.NewReplacer(`"`, `""`).Replace
	users := `"` + quote(server.User) + `" "` + quote(server.Password) + "\"\n"

	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), []byte(settings), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "users.txt"), []byte(users), 0o600))
	return dir
}

// The script kills PgBouncer when its standard input closes, so that PgBouncer
// does not outlive a test that panics or is killed. Only PgBouncer keeps the
// log's pipe open, so the end of the log is the end of PgBouncer.
const superviseScript = `"$1" pgbouncer.ini 2>&1 & exec >&-; trap '' INT; read -r _; kill -s KILL $!; wait`

// launch reports whether PgBouncer came up, with its log until then.
func launch(t testing.TB, program, dir string) (log string, up bool) {
	t.Helper()
	cmd := exec.Command("sh", "-c", superviseScript, "pgbouncer-watchdog", program)
	cmd.Dir = dir
	lifeline, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		require.NoError(t, lifeline.Close())
		require.NoError(t, cmd.Wait())
	})

	var seen strings.Builder
	for lines := bufio.NewScanner(output); !up && lines.Scan(); {
		seen.WriteString(lines.Text() + "\n")
		up = strings.Contains(lines.Text(), "process up")
	}
	go io.Copy(io.Discard, output) //nolint:errcheck // a full pipe would stall PgBouncer; the copy ends with it
	return seen.String(), up
}
