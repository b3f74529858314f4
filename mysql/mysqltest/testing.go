package mysqltest

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"
	"time"
)

// shared is the server that the process's tests share. It starts with the first test that needs it,
// and ends with the process.
var shared = sync.OnceValues(func() (*Server, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	return Start(ctx)
})

// Database returns root's DSN for a new, empty database, on a server that the process's tests
// share. If no server is installed it skips the test, or fails it if the variable CI is "true".
func Database(t testing.TB) string {
	t.Helper()
	server, err := shared()
	require(t, err)
	dsn, err := server.CreateDatabase(t.Context())
	require(t, err)
	return dsn
}

// New starts a server of the test's own, which stops when the test ends. It
// skips or fails as [Database] does. See [Start] for the options.
func New(t testing.TB, options ...string) *Server {
	t.Helper()
	server, err := Start(t.Context(), options...)
	require(t, err)
	t.Cleanup(func() { require(t, server.Stop()) })
	return server
}

func require(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNoServer) && os.Getenv("CI") != "true" {
		t.Skipf("this test needs MariaDB or MySQL, and %v", ErrNoServer)
	}
	if err != nil {
		t.Fatal(err)
	}
}
