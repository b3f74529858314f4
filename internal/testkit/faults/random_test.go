//go:build unix

package faults

import (
	"context"
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

// None of these can run twice unnoticed, and each leaves time for a fault.
var riskyMigrations = []string{
	"SET work_mem = '5MB';\n" + addColumn + "SELECT pg_sleep(0.005);\nUPDATE orders SET total = total * 100 WHERE id > 0;",
	"CREATE TABLE parked AS SELECT * FROM orders WHERE id > 0;\n" +
		"DELETE FROM orders WHERE id > 0;\nSELECT pg_sleep(0.005);\n" +
		"INSERT INTO orders SELECT id, total + 1 FROM parked;\nDROP TABLE parked;",
	"ALTER TABLE orders ALTER total TYPE bigint;\nSELECT pg_sleep(0.005);\nCREATE INDEX orders_total ON orders (total);",
}

const shortIdle = 250 * time.Millisecond

// trial is a replica in the middle of an upgrade.
type trial struct {
	*database
	upgrade
	job     job
	replica *replica
	server  *pgtest.Server
}

// A fault strikes, makes its checks, and returns the version that it left.
type fault struct {
	name   string
	strike func(trial) int

	// crashes is set if it needs a server of its own, and takes everybody's connections.
	crashes bool
	idle    time.Duration
}

var faults = []fault{
	{name: "killed", strike: func(x trial) int {
		x.replica.signal(syscall.SIGKILL)
		version := x.isWhole(x.upgrade)
		x.recovers(x.upgrade)
		return version
	}},
	{name: "frozen", idle: shortIdle, strike: func(x trial) int {
		x.replica.freeze()
		version := x.isWhole(x.upgrade)
		x.recovers(x.upgrade)
		x.replica.signal(syscall.SIGCONT)
		// It may have spoken before the other start, or look only now.
		c := x.replica.claim()
		require.True(x.t, c.fits(x.upgrade, version) || c.fits(x.upgrade, x.to),
			"it froze at version %d, and said %+v", version, c)
		require.Equal(x.t, x.to, x.isWhole(x.upgrade))
		return version
	}},
	{name: "cancelled", strike: func(x trial) int {
		x.replica.signal(syscall.SIGTERM)
		c := x.replica.claim()
		require.True(x.t, c.Error == "" || c.Cancelled, "the error is not the context's: %s", c.Error)
		return x.survivesKnowingly(c)
	}},
	{name: "backend terminated", strike: func(x trial) int {
		x.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE " + ofPawl)
		return x.survivesKnowingly(x.replica.claim())
	}},
	{name: "server crashed", crashes: true, strike: func(x trial) int {
		require.NoError(x.t, x.server.Restart(x.t.Context()))
		x.admin.Reset()
		return x.survives(x.upgrade, x.replica.claim())
	}},
}

func (x trial) survivesKnowingly(c claim) int {
	require.False(x.t, c.Unknown && x.job.Client != singleConnection, "a pool can find out: %s", c.Error)
	return x.survives(x.upgrade, c)
}

const singleConnection = "pgxconn"

func TestRandomFaults(t *testing.T) {
	t.Parallel()
	rounds := max(12, (soak+len(faults)-1)/len(faults))
	for _, f := range faults {
		parallel(t, f.name, func(t *testing.T) {
			if f.crashes {
				server := ownServer(t)
				f.repeat(trial{database: databaseOn(t, server), server: server}, rounds)
			} else {
				f.repeat(trial{database: newDatabase(t)}, rounds)
			}
		})
	}
}

func (f fault) repeat(x trial, rounds int) {
	d, random := x.database, dice(x.t)
	var upgrades []upgrade
	for _, p := range policies {
		upgrades = append(upgrades, d.rehearse(p, 0, riskyMigrations...), d.rehearse(p, 1, riskyMigrations...))
	}
	routes := []string{"direct", "direct", "pgbouncer"}
	urls := map[string]string{"direct": d.url}
	if !f.crashes {
		// After a crash PgBouncer would turn clients away for 15 seconds.
		urls["pgbouncer"] = d.pooledIfInstalled()
	}

	// The span grows when a fault comes before the commit and shrinks when it comes
	// after, so that faults fall on both sides whatever the machine's speed.
	span := 60 * time.Millisecond
	for round := range rounds {
		u, route, moment := pick(random, upgrades), pick(random, routes), random.Float64()
		if urls[route] == "" {
			route = "direct"
		}
		x.upgrade, x.job = u, job{
			Policy: u.policy.name, Client: pick(random, pgclients.All).Name, URL: urls[route],
			Migrations: u.migrations, IdleTimeout: f.idle, Listens: random.IntN(2) == 0,
		}
		name := fmt.Sprintf("%d %s from %d on %s %s", round, u.policy.name, u.from, x.job.Client, route)
		passed := d.t.Run(name, func(t *testing.T) {
			x.database = d.in(t)
			x.rewind(u)
			stopWriting := x.write(f.crashes)
			x.replica = startReplica(t, x.job)
			time.Sleep(time.Duration(moment * float64(span)))
			version := f.strike(x)
			stopWriting()
			if route == "pgbouncer" {
				x.poolerIsClean(x.job.URL)
			}

			left := "a version between"
			switch version {
			case u.from:
				left, span = "the old version", span*6/5
			case u.to:
				left, span = "the new version", span*7/10
			}
			injected.add(fmt.Sprintf("%s at a random moment, leaving %s", f.name, left))
		})
		if !passed {
			return
		}
	}
}

// pooledIfInstalled returns "" where there is no PgBouncer.
func (d *database) pooledIfInstalled() string {
	installed := false
	// Without it Start skips the test that calls it, which should not be this one.
	d.t.Run("pgbouncer is installed", func(t *testing.T) { installed = pgbouncer.Start(t, d.url, 1) != "" })
	if !installed {
		return ""
	}
	return pgbouncer.Start(d.t, d.url, poolerSize)
}

// write inserts rows as the previous release would. The function that it returns
// stops that, and checks that every row that was acknowledged is there.
func (d *database) write(mayLoseConnection bool) (stop func()) {
	conn := pgclients.Connect(d.t, d.adminURL)
	ctx, cancel := context.WithCancel(d.t.Context())
	var writer sync.WaitGroup
	var acknowledged int
	var err error
	writer.Go(func() {
		for ctx.Err() == nil {
			insert := fmt.Sprintf("INSERT INTO orders (id) VALUES (%d)", -acknowledged-1)
			if _, err = conn.Exec(d.t.Context(), insert); err != nil {
				return
			}
			acknowledged++
			time.Sleep(5 * time.Millisecond)
		}
	})
	d.t.Cleanup(writer.Wait)
	return func() {
		d.t.Helper()
		cancel()
		writer.Wait()
		if !mayLoseConnection {
			require.NoError(d.t, err, "the application's write")
		}
		require.Equal(d.t, acknowledged,
			d.number(fmt.Sprintf("SELECT count(*) FROM orders WHERE id BETWEEN %d AND -1", -acknowledged)), "rows were lost")
	}
}
