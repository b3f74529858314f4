//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func TestMigrationFinishesUnderTransactionsThatAlwaysOverlap(t *testing.T) {
	t.Parallel()
	const clients = 16
	everyPolicy(t, func(t *testing.T, p policy) {
		d, random := newDatabase(t), dice(t)
		d.install(p)
		ctx, stop := context.WithCancel(t.Context())
		var traffic sync.WaitGroup
		var committed atomic.Int64
		failures := make([]error, clients)
		for i := range clients {
			client, lengths := d.begin("COMMIT"), rand.New(rand.NewPCG(random.Uint64(), 0))
			traffic.Go(func() {
				for ctx.Err() == nil {
					work := fmt.Sprintf("BEGIN; INSERT INTO orders (id) VALUES (0); SELECT pg_sleep(%f); COMMIT",
						0.2+0.2*lengths.Float64())
					if failures[i] = client.exec(work); failures[i] != nil {
						return
					}
					committed.Add(1)
				}
			})
			t.Cleanup(traffic.Wait)
		}
		eventually(t, "the traffic flows", func() bool { return committed.Load() >= clients })

		result := p.start(t, pick(random, pgclients.All).Open(t, d.url), []string{addColumn}).succeeds()
		stop()
		traffic.Wait()
		require.Positive(t, result.Retries, "the table was not busy")
		require.NoError(t, errors.Join(failures...))
		require.EqualValues(t, committed.Load(), d.number("SELECT count(*) FROM orders WHERE id = 0 AND note IS NULL"))
	})
}

// crawling makes a vacuum take minutes: it sleeps for 100 ms and more on each page.
const crawling = `WITH (fillfactor = 10, autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1,
	autovacuum_vacuum_insert_threshold = 100, autovacuum_analyze_threshold = 1000000)`

func TestRunGetsPastAutovacuum(t *testing.T) {
	t.Parallel()
	server := ownServer(t, pgtest.WithSetting("autovacuum_naptime", "1s"),
		pgtest.WithSetting("autovacuum_max_workers", "8"))
	everyPolicy(t, func(t *testing.T, p policy) {
		d := databaseOn(t, server)
		d.install(p)
		d.exec("CREATE TABLE plain (n int)" + crawling + `; CREATE TABLE parent (n int) PARTITION BY LIST (n);
			CREATE TABLE child PARTITION OF parent DEFAULT ` + crawling)
		url := d.owner()
		d.exec("INSERT INTO plain SELECT generate_series(1, 50000); INSERT INTO parent SELECT generate_series(1, 50000)")
		for _, table := range []string{"plain", "child"} {
			d.await("autovacuum is at work on "+table,
				"pg_stat_progress_vacuum WHERE datname = current_database() AND relid = '"+table+"'::regclass")
		}

		r := p.start(t, pick(dice(t), pgclients.All).Open(t, url),
			[]string{"ALTER TABLE plain ADD COLUMN note text; CREATE INDEX ON parent (n);"})
		require.Contains(t, awaitEvent[engine.Retrying](r, 1).String(), "autovacuum")

		// Its long wait is for a lock that stops neither reads nor writes, and it holds none that does.
		seen := map[string]bool{}
		eventually(t, "the run ends", func() bool {
			seen[d.text(`SELECT string_agg(DISTINCT mode, ', ') FROM pg_locks JOIN pg_stat_activity USING (pid)
				WHERE relation IN ('plain'::regclass, 'child'::regclass) AND mode <> 'AccessShareLock' AND `+ofPawl+`
				HAVING bool_or(NOT granted AND mode = 'ShareUpdateExclusiveLock')`)] = true
			return r.ended()
		})
		r.succeeds()
		require.Equal(t, map[string]bool{"": true, "ShareUpdateExclusiveLock": true}, seen)
	})
}
