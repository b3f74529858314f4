//go:build unix

package faults

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
)

// safeIdle is for a replica that must get somewhere before it freezes, even on a busy machine.
const safeIdle = 3 * time.Second

// valve passes connections on, and can hold back what a client sends at a place
// that no proxy of whole messages could: within one, or between two writes.
type valve struct {
	url  string
	shut atomic.Bool
	open func()
}

// newValve shuts once, before the first read for which due holds.
func newValve(t *testing.T, target string, due func(read []byte) bool) *valve {
	u, err := url.Parse(target)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	serverAddress, query := u.Host, u.Query()
	query.Set("sslmode", "disable")
	u.Host, u.RawQuery = listener.Addr().String(), query.Encode()

	opened, open := context.WithCancel(t.Context())
	v := &valve{url: u.String(), open: open}
	var mu sync.Mutex
	shuts := func(read []byte) bool {
		mu.Lock()
		defer mu.Unlock()
		return due(read) && v.shut.CompareAndSwap(false, true)
	}
	serve := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", serverAddress)
		if err != nil {
			return
		}
		defer server.Close()
		go func() {
			_, _ = io.Copy(client, server)
			_ = client.Close()
		}()
		for buffer := make([]byte, 64<<10); err == nil; {
			var n int
			if n, err = client.Read(buffer); err == nil {
				if shuts(buffer[:n]) {
					<-opened.Done()
				}
				_, err = server.Write(buffer[:n])
			}
		}
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go serve(client)
		}
	}()
	return v
}

func TestFrozenBeforeEachRequest(t *testing.T) {
	t.Parallel()
	pairs(t, false, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		u := d.rehearse(p, 1, shortMigrations...)
		// The requests of a wrapped client are much alike once it has the lock.
		const allAlikeFrom = 16
		random, finished := dice(t), false
		for request := 1; !finished && !t.Failed(); request++ {
			if soak == 0 && request > allAlikeFrom {
				request += random.IntN(2 * request)
			}
			t.Run(fmt.Sprint(request), func(t *testing.T) {
				d := d.in(t)
				d.rewind(u)
				var countdown atomic.Int64
				v := newValve(t, d.url, func([]byte) bool { return countdown.Add(-1) == 0 })
				pool := c.OpenPool(t, v.url, 2)
				pool.Text("SELECT 'connected'")
				countdown.Store(int64(request))

				r := p.start(t, pool, u.migrations, engine.WithIdleTimeout(50*time.Millisecond))
				eventually(t, "it freezes or ends", func() bool { return v.shut.Load() || r.ended() })
				finished = !v.shut.Load() && r.err == nil
				d.isWhole(u)
				v.open()
				d.survives(u, claimOf(r.wait()))
				if v.shut.Load() {
					injected.add("frozen before a chosen request")
				}
			})
		}
	})
}

func TestFrozenBetweenTwoMigrations(t *testing.T) {
	t.Parallel()
	everyClient(t, func(t *testing.T, c pgclients.Client) {
		d, p := newDatabase(t), stepwisePolicy
		u := d.rehearse(p, 1, shortMigrations...)
		committed := false
		v := newValve(t, d.url, func(read []byte) bool {
			due := committed
			committed = committed || strings.Contains(string(read), "synchronous_commit")
			return due
		})
		r := p.start(t, c.Open(t, v.url), u.migrations, engine.WithIdleTimeout(safeIdle))
		eventually(t, "it freezes or ends", func() bool { return v.shut.Load() || r.ended() })
		require.Greater(t, d.isWhole(u), u.from)
		v.open()
		d.survives(u, claimOf(r.wait()))
	})
}

func TestFrozenWhileSendingALargeBatch(t *testing.T) {
	t.Parallel()
	large := "INSERT INTO orders SELECT 101, length('" + strings.Repeat("x", 2<<20) + "');"
	someClients(t, func(t *testing.T, c pgclients.Client) {
		d, p := newDatabase(t), pick(dice(t), policies)
		u := d.rehearse(p, 1, addColumn+large)
		sent := 0
		v := newValve(t, d.url, func(read []byte) bool { sent += len(read); return sent > 1<<20 })
		r := startReplica(t, job{Policy: p.name, Client: c.Name, URL: v.url, Migrations: u.migrations, IdleTimeout: safeIdle})
		eventually(t, "part of the batch has been sent", v.shut.Load)
		r.freeze()

		require.Equal(t, 1, d.isWhole(u))
		v.open()
		r.signal(syscall.SIGCONT)
		d.survives(u, r.claim())
	})
}

// eachRoute runs a test directly and through PgBouncer, on a new database.
func eachRoute(t *testing.T, test func(t *testing.T, d *database, url string)) {
	parallel(t, "direct", func(t *testing.T) {
		d := newDatabase(t)
		test(t, d, d.url)
	})
	parallel(t, "pgbouncer", func(t *testing.T) {
		d := newDatabase(t)
		url := pgbouncer.Start(t, d.url, poolerSize)
		test(t, d, url)
		d.poolerIsClean(url)
	})
}

func needLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only a server on Linux can watch a connection while it works")
	}
}

func TestFrozenWhileTheServerHasMuchToSend(t *testing.T) {
	t.Parallel()
	needLinux(t)
	// This is far more than the sockets hold, but only when the table says so.
	const output = "SELECT repeat('x', 10000) FROM generate_series(1, (SELECT 10000 * count(*) FROM rig.flood));"
	eachRoute(t, func(t *testing.T, d *database, url string) {
		// mapbroker runs a migration's statements in a routine, which sends none of their rows.
		p, c := pick(dice(t), []policy{sqlqueuePolicy, stepwisePolicy}), pick(dice(t), pgclients.All)
		d.exec("CREATE TABLE rig.flood ()")
		// A wrapped client would otherwise freeze before it had asked for the output.
		u := d.rehearse(p, 1,
			addColumn+"CREATE FUNCTION flood() RETURNS SETOF text LANGUAGE sql AS $f$"+barrier+output+"$f$; SELECT flood();")
		d.exec("INSERT INTO rig.flood DEFAULT VALUES")
		r := startReplica(t, job{Policy: p.name, Client: c.Name, URL: url, Migrations: u.migrations, IdleTimeout: safeIdle})
		d.awaitBarrier()
		r.freeze()
		d.openBarrier()

		require.Equal(t, 1, d.isWhole(u))
		d.exec("DELETE FROM rig.flood")
		r.signal(syscall.SIGCONT)
		d.survives(u, r.claim())
	})
}

// The barrier stays shut, so only the server's noticing can free the locks.
func TestStoppedDuringAStatementThatNeverEnds(t *testing.T) {
	t.Parallel()
	needLinux(t)
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		u := d.rehearse(p, 1, "CREATE TABLE first ();", addColumn+barrier)
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			d.rewind(u)
			r := startReplica(t, job{Policy: p.name, Client: c.Name, URL: d.url, Migrations: u.migrations, Exits: true})
			d.awaitBarrier()
			r.signal(signal)
			version := d.isWhole(u)
			require.Less(t, version, u.to)
			if signal == syscall.SIGTERM {
				said := r.claim()
				require.True(t, said.Cancelled && !said.Unknown && said.fits(u, version),
					"at version %d it said %+v", version, said)
			}
			d.openBarrier()
			d.recovers(u)
		}
	})
}

// A batch carries its COMMIT, so it needs nothing more from the client.
func TestBatchCommitsWhileItsClientIsFrozen(t *testing.T) {
	t.Parallel()
	everyPolicy(t, func(t *testing.T, p policy) {
		d := newDatabase(t)
		u := d.rehearse(p, 1, addColumn+barrier, "CREATE TABLE last ();")
		r := startReplica(t, job{Policy: p.name, Client: pgclients.Pgx.Name, URL: d.url, Migrations: u.migrations})
		d.awaitBarrier()
		r.freeze()
		d.openBarrier()
		require.Equal(t, u.to, d.isWhole(u))
		r.signal(syscall.SIGCONT)
		require.Empty(t, r.claim().Error)
	})
}
