package wiretap_test

import (
	"context"
	"database/sql"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

const patience, tick = time.Minute, 2 * time.Millisecond

func start(t testing.TB, target string, options ...wiretap.Option) *wiretap.Proxy {
	t.Helper()
	proxy, err := wiretap.Start(target, options...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, proxy.Close()) })
	return proxy
}

func connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func exec(t testing.TB, conn *pgx.Conn, sql string, args ...any) {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

func TestRoundTrips(t *testing.T) {
	proxy := start(t, pgtest.Database(t))
	bulky := "SELECT '" + strings.Repeat("x", 2000) + "'"
	for name, tc := range map[string]struct {
		want int
		work func(*testing.T, *pgx.Conn)
	}{
		"pings and cancel requests": {0, func(t *testing.T, conn *pgx.Conn) {
			require.NoError(t, conn.Ping(t.Context()))
			exec(t, conn, ";")
			exec(t, conn, "")
			require.NoError(t, conn.PgConn().CancelRequest(t.Context()))
		}},
		"queries around a ping and an error": {3, func(t *testing.T, conn *pgx.Conn) {
			exec(t, conn, "SELECT 1; SELECT 2")
			require.NoError(t, conn.Ping(t.Context()))
			_, err := conn.Exec(t.Context(), "SELECT 1/0")
			require.Error(t, err)
			exec(t, conn, bulky)
		}},
		"prepare once and execute twice": {3, func(t *testing.T, conn *pgx.Conn) {
			exec(t, conn, "SELECT $1::int", 1)
			exec(t, conn, "SELECT $1::int", 2)
		}},
		"a batch that is answered while it is written": {1, func(t *testing.T, conn *pgx.Conn) {
			var batch pgconn.Batch
			for range 8000 {
				batch.ExecParams(bulky, nil, nil, nil, nil)
			}
			require.NoError(t, conn.PgConn().ExecBatch(t.Context(), &batch).Close())
		}},
		"a pipeline with many syncs": {1, func(t *testing.T, conn *pgx.Conn) {
			pipeline := conn.PgConn().StartPipeline(t.Context())
			for range 2000 {
				pipeline.SendQueryParams(bulky, nil, nil, nil, nil)
				pipeline.SendPipelineSync()
			}
			require.NoError(t, pipeline.Flush())
			require.NoError(t, pipeline.Close())
		}},
		"waiting on a flush": {2, func(t *testing.T, conn *pgx.Conn) {
			exchange[*pgproto3.ParseComplete](t, conn, &pgproto3.Parse{Query: "SELECT 1"}, &pgproto3.Flush{})
			exchange[*pgproto3.ReadyForQuery](t, conn, &pgproto3.Sync{})
		}},
		"a copy that fails early": {3, func(t *testing.T, conn *pgx.Conn) {
			exchange[*pgproto3.CopyInResponse](t, conn,
				&pgproto3.Query{String: "CREATE TEMP TABLE t (n int); COPY t FROM STDIN"})
			exchange[*pgproto3.ReadyForQuery](t, conn, &pgproto3.CopyData{Data: []byte("x\n")})
			exchange[*pgproto3.ReadyForQuery](t, conn, &pgproto3.CopyDone{}, &pgproto3.Query{String: "SELECT 1"})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			proxy.Reset()
			conn := connect(t, proxy.URL())
			tc.work(t, conn)
			require.NoError(t, conn.Close(t.Context()))
			assert.Equal(t, tc.want, proxy.RoundTrips())
		})
	}
}

// exchange sends the requests and reads up to a reply of type R.
func exchange[R pgproto3.BackendMessage](t *testing.T, conn *pgx.Conn, requests ...pgproto3.FrontendMessage) {
	t.Helper()
	frontend := conn.PgConn().Frontend()
	for _, request := range requests {
		frontend.Send(request)
	}
	require.NoError(t, frontend.Flush())
	for {
		reply, err := frontend.Receive()
		require.NoError(t, err)
		if _, ok := reply.(R); ok {
			return
		}
	}
}

func TestStatements(t *testing.T) {
	proxy := start(t, pgtest.Database(t), wiretap.WithStatements())
	db, err := sql.Open("postgres", proxy.URL())
	require.NoError(t, err)
	defer db.Close()
	long := "SELECT '" + strings.Repeat("é", 200_000) + "'"

	require.NoError(t, db.Ping())
	_, err = db.Exec(long)
	require.NoError(t, err)
	_, err = db.Exec("SELECT $1::int", 1)
	require.NoError(t, err)
	assert.Equal(t, []string{long, "SELECT $1::int"}, proxy.Statements())
	assert.Equal(t, 3, proxy.RoundTrips())
}

func TestAClientThatPrefersTLSGoesWithout(t *testing.T) {
	proxy := start(t, pgtest.Database(t))
	exec(t, connect(t, strings.Replace(proxy.URL(), "sslmode=disable", "sslmode=prefer", 1)), "SELECT 1")
	assert.Equal(t, 1, proxy.RoundTrips())
}

// connectWithoutCancelling keeps pgx from sending a cancel request when its connection is cut.
// That request could overtake the last statement.
func connectWithoutCancelling(t *testing.T, url string) *pgx.Conn {
	config, err := pgx.ParseConfig(url)
	require.NoError(t, err)
	var connected atomic.Bool
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if connected.Load() {
			return nil, net.ErrClosed
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	conn, err := pgx.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	connected.Store(true)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func TestCutAfterEachMessage(t *testing.T) {
	database := pgtest.Database(t)
	direct, proxy := connect(t, database), start(t, database)
	exec(t, direct, "CREATE TABLE t ()")
	const insert, messages = "INSERT INTO t DEFAULT VALUES", 3 // Query, CommandComplete, ReadyForQuery

	for n := 1; n <= messages; n++ {
		conn := connectWithoutCancelling(t, proxy.URL())
		proxy.Reset()
		proxy.CutAfter(n)
		results, err := conn.PgConn().Exec(t.Context(), insert).ReadAll()
		assert.Equal(t, n == messages, err == nil, "cut after %d: %v", n, err)
		assert.Equal(t, n > 1, len(results) == 1)
		require.Error(t, conn.Ping(t.Context()))
		assert.Equal(t, 1, proxy.Cuts())
		require.Eventually(t, func() bool {
			var rows int
			return direct.QueryRow(t.Context(), "SELECT count(*) FROM t").Scan(&rows) == nil && rows == n
		}, patience, tick, "the message before the cut must reach the server")
	}
}

func TestFreeze(t *testing.T) {
	database := pgtest.Database(t)
	direct, proxy := connect(t, database), start(t, database)
	conn := connect(t, proxy.URL())
	lockIsFree := func() (free bool) {
		assert.NoError(t, direct.QueryRow(context.Background(), "SELECT pg_try_advisory_xact_lock(1)").Scan(&free))
		return free
	}

	proxy.Reset()
	proxy.FreezeAfter(2)
	done := make(chan error)
	go func() { done <- conn.PgConn().Exec(t.Context(), "SELECT pg_advisory_lock(1)").Close() }()
	require.Eventually(t, proxy.Frozen, patience, tick)
	require.False(t, lockIsFree())
	assert.Equal(t, 2, proxy.Messages())
	proxy.Thaw()
	require.NoError(t, <-done)
	assert.Equal(t, 5, proxy.Messages())

	proxy.Freeze()
	require.NoError(t, conn.PgConn().Conn().Close())
	exec(t, direct, "SELECT pg_sleep(0.05)")
	require.False(t, lockIsFree(), "the server must not learn that the client has gone")
	require.NoError(t, proxy.Close())
	assert.Eventually(t, lockIsFree, patience, tick)
}

// echo runs a server that repeats what it hears, and returns its URL.
func echo(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	}()
	return "echo://" + listener.Addr().String()
}

func TestOpaqueTrafficIsCountedAndDelayed(t *testing.T) {
	const delay = 20 * time.Millisecond
	proxy := start(t, echo(t), wiretap.WithDelay(delay))
	conn, err := net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	defer conn.Close()

	for _, word := range []string{"a", "b", "c"} {
		began := time.Now()
		_, err := io.WriteString(conn, word)
		require.NoError(t, err)
		heard, err := io.ReadAll(io.LimitReader(conn, 1))
		require.NoError(t, err)
		assert.Equal(t, word, string(heard))
		assert.GreaterOrEqual(t, time.Since(began), delay)
	}
	assert.Equal(t, 3, proxy.RoundTrips())
}

// The difference between the rows of one size is what the proxy adds.
func BenchmarkRoundTrip(b *testing.B) {
	database := pgtest.Database(b)
	for _, query := range []struct{ name, sql string }{
		{"small", "SELECT 1"},
		{"8MB", "SELECT repeat('x', 8000) FROM generate_series(1, 1000)"},
	} {
		for _, route := range []struct{ name, url string }{
			{"direct", database},
			{"0ms", start(b, database).URL()},
			{"2ms", start(b, database, wiretap.WithDelay(2*time.Millisecond)).URL()},
		} {
			b.Run(query.name+"/"+route.name, func(b *testing.B) {
				conn := connect(b, route.url)
				var times []time.Duration
				for b.Loop() {
					began := time.Now()
					exec(b, conn, query.sql)
					times = append(times, time.Since(began))
				}
				slices.Sort(times)
				b.ReportMetric(float64(times[len(times)/2].Microseconds()), "median-µs")
			})
		}
	}
}
