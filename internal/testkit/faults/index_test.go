//go:build unix

package faults

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
)

const buildIndex = "CREATE UNIQUE INDEX CONCURRENTLY orders_id ON orders (id);"

var indexMigrations = []string{"CREATE TABLE first ();", buildIndex, "CREATE TABLE last ();"}

// holdUpIndex keeps a concurrent build waiting, once its index is in the catalog.
func (d *database) holdUpIndex() transaction { return d.begin("LOCK orders IN ROW EXCLUSIVE MODE") }

func (d *database) awaitIndexBuild() {
	d.t.Helper()
	d.await("the index build waits", "pg_stat_activity WHERE wait_event = 'virtualxid' AND "+ofPawl)
}

func TestIndexIsBuiltConcurrentlyWhileOthersWait(t *testing.T) {
	t.Parallel()
	p := stepwisePolicy
	everyClient(t, func(t *testing.T, c pgclients.Client) {
		eachRoute(t, func(t *testing.T, d *database, url string) {
			u := d.rehearse(p, 1, indexMigrations...)
			writer := d.holdUpIndex()
			r := p.start(t, c.Open(t, url), u.migrations)
			d.awaitIndexBuild()
			waiters := crowd(t, p, url, 4, u.migrations)
			writer.commit()
			require.Len(t, r.succeeds().Steps, len(u.migrations))
			allFindItDone(t, waiters)
			require.Equal(t, u.to, d.isWhole(u))
		})
	})
}

func TestIndexIsBuiltConcurrentlyOnAPoolOfOne(t *testing.T) {
	t.Parallel()
	p := stepwisePolicy
	someClients(t, func(t *testing.T, c pgclients.Client) {
		eachRoute(t, func(t *testing.T, d *database, url string) {
			u := d.rehearse(p, 1, indexMigrations...)
			said, err := p.start(t, c.OpenPool(t, url, 1), u.migrations).wait()
			if c.Pipelines() || url == d.url {
				require.NoError(t, err)
			} else {
				// A pooler could move such a client off the connection that has the lock.
				require.ErrorIs(t, err, errors.ErrUnsupported)
				require.ErrorContains(t, err, "needs a second connection")
			}
			d.survives(u, claimOf(said, err))
		})
	})
}

func TestInterruptedIndexBuildIsFinishedByTheNextStart(t *testing.T) {
	t.Parallel()
	needLinux(t)
	p := stepwisePolicy
	interruptions := map[string]func(*database, *replica){
		"killed":    func(_ *database, r *replica) { r.signal(syscall.SIGKILL) },
		"frozen":    func(_ *database, r *replica) { r.freeze() },
		"cancelled": func(d *database, r *replica) { r.signal(syscall.SIGTERM); require.True(d.t, r.claim().Cancelled) },
		"backend terminated": func(d *database, r *replica) {
			d.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'virtualxid' AND " + ofPawl)
			said := r.claim()
			require.False(d.t, said.Error == "" || said.Unchanged, "%+v", said)
		},
	}
	for _, client := range []string{"pgxpool", "pq", "traced-pgx"} {
		for name, interrupt := range interruptions {
			parallel(t, client+"/"+name, func(t *testing.T) {
				eachRoute(t, func(t *testing.T, d *database, url string) {
					u := d.rehearse(p, 1, indexMigrations...)
					writer := d.holdUpIndex()
					r := startReplica(t,
						job{Policy: p.name, Client: client, URL: url, Migrations: u.migrations, IdleTimeout: safeIdle})
					d.awaitIndexBuild()
					interrupt(d, r)
					writer.commit()
					d.recovers(u)
				})
			})
		}
	}
}

// Behind a pooler lib/pq holds the lock on a second connection, so there the
// statement can outlive the lock.
func TestNextStartWaitsForAStatementThatOutlivedTheLock(t *testing.T) {
	t.Parallel()
	needLinux(t)
	for _, statement := range []string{buildIndex, "DROP INDEX CONCURRENTLY orders_total;"} {
		d, p := newDatabase(t), stepwisePolicy
		d.install(p)
		d.exec("CREATE INDEX orders_total ON orders (total)")
		url := pgbouncer.Start(t, d.url, poolerSize)
		holder := d.begin("LOCK orders IN SHARE UPDATE EXCLUSIVE MODE")
		r := startReplica(t, job{Policy: p.name, Client: "pq", URL: url, Migrations: []string{statement}})
		d.awaitQueue("orders")
		r.signal(syscall.SIGKILL)

		drv := &pgclients.Counted{Driver: pgclients.Pgx.Open(t, d.url)}
		next := p.start(t, drv, []string{statement})
		// The statement may wait for any open transaction, so the run must not wait in one.
		eventually(t, "the next run has let go and looked again", func() bool { return drv.Connections.Load() > 1 })
		holder.commit()
		next.succeeds()
		require.Equal(t, 2, d.version(p))
	}
}

// The build is still held up when the application asks, so a server connection
// that the pooler took back too soon would give it the build's replies.
func TestKilledIndexBuildLeavesThePoolerInStep(t *testing.T) {
	t.Parallel()
	needLinux(t)
	someClients(t, func(t *testing.T, c pgclients.Client) {
		d, p := newDatabase(t), stepwisePolicy
		d.install(p)
		url := pgbouncer.Start(t, d.url, poolerSize)
		d.holdUpIndex()
		r := startReplica(t, job{Policy: p.name, Client: c.Name, URL: url, Migrations: []string{buildIndex}})
		d.awaitIndexBuild()
		r.signal(syscall.SIGKILL)
		eventually(t, "the lock is free", func() bool {
			return !d.exists("pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND " + ofPawl)
		})
		d.poolerIsClean(url)
	})
}
