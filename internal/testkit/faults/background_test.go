//go:build unix

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
)

const counters = `DROP SCHEMA public CASCADE; CREATE SCHEMA public;
	CREATE TABLE counters (id int PRIMARY KEY, n int, writes int DEFAULT 0);
	INSERT INTO counters SELECT i, 0 FROM generate_series(1, 4000) i;
	CREATE TABLE copies (id int)`

// None of these can be done twice, or in part, unnoticed.
var backgroundWork = []string{strings.ReplaceAll(`
	!UPDATE counters SET n = n + 1 WHERE id > 0;
	!CREATE UNIQUE INDEX ON counters (n, id);
	!INSERT INTO copies SELECT id FROM counters WHERE id > 0;
	!ALTER TABLE counters ADD CHECK (n >= 0);
	!ALTER TABLE counters ADD UNIQUE (id, writes);
	!ALTER TABLE counters ALTER n SET NOT NULL;`, "!", "-- pawl:background\n")}

const workDone = "4000 rows changed once, 4000 copies of 4000, not null true, " +
	"counters_id_writes_key counters_n_check counters_pkey, " +
	"counters_id_writes_key:true counters_n_id_idx:true counters_pkey:true"

func (d *database) workOutcome() string {
	return d.text(`SELECT format('%s rows changed once, %s, not null %s, %s, %s',
		(SELECT count(*) FROM counters WHERE n = 1),
		(SELECT count(*) || ' copies of ' || count(DISTINCT id) FROM copies),
		(SELECT attnotnull::text FROM pg_attribute WHERE attrelid = 'counters'::regclass AND attname = 'n'),
		(SELECT string_agg(conname || CASE WHEN convalidated THEN '' ELSE '!' END, ' ' ORDER BY conname) FROM pg_constraint
			WHERE conrelid = 'counters'::regclass AND contype <> 'n'),
		(SELECT string_agg(indexrelid::regclass || ':' || indisvalid, ' ' ORDER BY indexrelid::regclass::text) FROM pg_index
			WHERE indrelid = 'counters'::regclass))`)
}

// leaveWork commits the migration, and none of its work.
func (d *database) leaveWork(p policy) {
	d.exec(counters)
	d.install(p)
	result, err := p.build(d.t, pgxdriver.New(d.admin), backgroundWork, engine.WithBackground()).migrate(d.t.Context())
	require.NoError(d.t, err)
	require.Len(d.t, result.Work.Left, 6)
}

// workProgress changes with each batch and each step, and is empty once the work is done.
func (d *database) workProgress(p policy) string {
	var progress string
	err := d.admin.QueryRow(d.t.Context(),
		"SELECT coalesce(string_agg(id || cursor, ' ' ORDER BY id), '') FROM "+p.table+"_work").Scan(&progress)
	if err != nil {
		require.ErrorContains(d.t, err, "does not exist")
	}
	return progress
}

// startWork calls Work again if it was struck during its first reads, which fail as those of any start would.
func (b build) startWork(ctx context.Context) (engine.WorkResult, error) {
	for ; ; time.Sleep(20 * time.Millisecond) {
		result, err := b.work(ctx)
		if err == nil || ctx.Err() != nil ||
			strings.Contains(strings.TrimPrefix(err.Error(), "read the background work"), "background work") {
			return result, err
		}
	}
}

// crew is two processes that call Work.
type crew struct {
	*database
	policy  policy
	random  *rand.Rand
	server  *pgtest.Server
	urls    []string
	workers [2]*replica
}

func (c *crew) hire(i int) {
	c.workers[i] = startReplica(c.t, job{
		Policy: c.policy.name, Client: pick(c.random, c.clients()).Name, URL: pick(c.random, c.urls),
		Migrations: backgroundWork, IdleTimeout: 2 * shortIdle, WorkRate: 10_000,
	})
}

// clients leaves out the single connection, which cannot outlast a fault.
func (c *crew) clients() (clients []pgclients.Client) {
	for _, client := range pgclients.All {
		if client.Name != singleConnection {
			clients = append(clients, client)
		}
	}
	return clients
}

func (c *crew) awaitProgress() {
	before := c.workProgress(c.policy)
	eventually(c.t, "the work moves on", func() bool { return before == "" || c.workProgress(c.policy) != before })
}

var workerFaults = map[string]func(c *crew, victim int){
	"killed": func(c *crew, victim int) {
		c.workers[victim].signal(syscall.SIGKILL)
		c.awaitProgress()
		c.hire(victim)
	},
	"frozen": func(c *crew, victim int) {
		c.workers[victim].freeze()
		c.awaitProgress()
		c.awaitProgress()
		c.workers[victim].signal(syscall.SIGCONT)
	},
	"backend terminated": func(c *crew, _ int) {
		c.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE " + ofPawl)
	},
	"server crashed": func(c *crew, _ int) {
		require.NoError(c.t, c.server.Restart(c.t.Context()))
		c.admin.Reset()
	},
}

func TestTwoWorkersChangeEachRowOnceWhateverIsKilled(t *testing.T) {
	t.Parallel()
	for name, strike := range workerFaults {
		parallel(t, name, func(t *testing.T) {
			c := crew{random: dice(t)}
			if name == "server crashed" {
				c.server = ownServer(t)
				c.database = databaseOn(t, c.server)
			} else {
				c.database = newDatabase(t)
				c.urls = strings.Fields(c.pooledIfInstalled())
			}
			c.urls = append(c.urls, c.url)
			for struck, d := 0, c.database; struck < max(4, soak/len(workerFaults)) && !t.Failed(); {
				c.policy = pick(c.random, policies)
				t.Run(c.policy.name, func(t *testing.T) {
					c.database = d.in(t)
					struck += c.endure(name, strike)
				})
			}
		})
	}
}

// endure strikes until the work is done, and returns how often.
func (c *crew) endure(name string, strike func(*crew, int)) (struck int) {
	const most = 12

	c.leaveWork(c.policy)
	c.hire(0)
	c.hire(1)
	for c.awaitProgress(); struck < most && c.workProgress(c.policy) != ""; struck++ {
		// The application goes on writing to the same rows.
		c.exec(fmt.Sprintf("UPDATE counters SET writes = writes + 1 WHERE id = %d", 1+c.random.IntN(4000)))
		time.Sleep(time.Duration(c.random.Int64N(int64(100 * time.Millisecond))))
		strike(c, c.random.IntN(2))
		injected.add("background worker " + name)
		c.awaitProgress()
	}
	for _, worker := range c.workers {
		require.Empty(c.t, worker.claim().Error)
	}
	require.Equal(c.t, workDone, c.workOutcome())
	require.Equal(c.t, struck, c.number("SELECT sum(writes) FROM counters"))
	require.Empty(c.t, c.workProgress(c.policy))
	return struck
}

// Each cut delivers a message and loses its answer, so those that follow a COMMIT are lost commits.
func TestWorkerOutlastsLostAnswers(t *testing.T) {
	t.Parallel()
	someClients(t, func(t *testing.T, client pgclients.Client) {
		if client.Name == singleConnection {
			t.Skip("a single connection cannot outlast a cut")
		}
		d, random := newDatabase(t), dice(t)
		proxy, err := wiretap.Start(d.url)
		require.NoError(t, err)
		t.Cleanup(func() { _ = proxy.Close() })
		for range 1 + soak/200 {
			d.leaveWork(stepwisePolicy)
			proxy.CutAfter(0)
			proxy.Reset()
			cuts, armed := 0, false
			cutSoon := engine.WithEvents(func(engine.Event) {
				if cuts += proxy.Cuts(); (!armed || proxy.Cuts() > 0) && cuts < 15 {
					proxy.Reset()
					proxy.CutAfter(1 + random.IntN(25))
					injected.add("background worker's answer lost")
				}
				armed = true
			})
			limits := engine.WithWorkLimits(engine.WorkLimits{RowsPerSecond: 10_000})
			_, err := stepwisePolicy.build(t, client.Open(t, proxy.URL()), backgroundWork, cutSoon, limits).work(t.Context())
			require.NoError(t, err)
			require.Positive(t, cuts)
			require.Equal(t, workDone, d.workOutcome())
		}
	})
}

// The worker stands still once before each request that it has not yet sent after the same request.
func TestFrozenWorkerKeepsNoLockWhereverItStands(t *testing.T) {
	t.Parallel()
	varying := regexp.MustCompile(`'[A-Z2-7]{26}'|[^A-Za-z']`)
	// A transaction that has done nothing yet has only its virtualxid, for which nobody waits.
	const locks = "pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype <> 'virtualxid' AND " + ofPawl
	someClients(t, func(t *testing.T, client pgclients.Client) {
		if client.Name == singleConnection {
			t.Skip("a single connection cannot outlast a freeze")
		} else if !client.Bundles && soak == 0 {
			t.Skip("a wrapped client sends so many requests that it is left to the soak")
		}
		eachRoute(t, func(t *testing.T, d *database, url string) {
			d.leaveWork(sqlqueuePolicy)
			seen, previous := map[[2]string]bool{}, ""
			stands, goOn := make(chan string), make(chan struct{})
			v := newValve(t, url, func(read []byte) bool {
				const messageHeader = 5
				request := varying.ReplaceAllString(string(read[min(messageHeader, len(read)):]), "")
				place := [2]string{previous, request}
				if previous = request; !seen[place] {
					seen[place] = true
					select {
					case stands <- string(read):
					case <-t.Context().Done():
					}
					select {
					case <-goOn:
					case <-t.Context().Done():
					}
				}
				return false
			})
			b := sqlqueuePolicy.build(t, client.Open(t, v.url), backgroundWork, engine.WithIdleTimeout(shortIdle/2))
			done := make(chan error, 1)
			go func() {
				_, err := b.startWork(t.Context())
				done <- err
			}()
			for {
				select {
				case request := <-stands:
					eventually(t, fmt.Sprintf("no lock is left before %q", request), func() bool { return !d.exists(locks) })
					injected.add("background worker frozen before a chosen request")
					goOn <- struct{}{}
				case err := <-done:
					require.NoError(t, err)
					require.Equal(t, workDone, d.workOutcome())
					return
				}
			}
		})
	})
}

func TestStartFinishesTheWorkOfAProcessThatWasKilled(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	for _, url := range append(strings.Fields(d.pooledIfInstalled()), d.url) {
		d.leaveWork(sqlqueuePolicy)
		reader := d.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")
		worker := startReplica(t,
			job{Policy: "sqlqueue", Client: "pgxpool", URL: url, Migrations: backgroundWork, IdleTimeout: time.Second})
		d.await("the index build waits for the reader",
			"pg_stat_progress_create_index WHERE datname = current_database() AND phase LIKE '%old snapshots'")

		result := sqlqueuePolicy.start(t, pgxdriver.New(d.admin), backgroundWork).succeeds()
		require.EqualValues(t, "running", result.Work.Left[0].State, "another process is at it")

		worker.signal(syscall.SIGKILL)
		eventually(t, "the server stops the build", func() bool {
			return !d.exists("pg_stat_progress_create_index WHERE datname = current_database()")
		})
		reader.commit()
		require.Empty(t, sqlqueuePolicy.start(t, pgxdriver.New(d.admin), backgroundWork).succeeds().Work.Left)
		require.Equal(t, workDone, d.workOutcome())
	}
}
