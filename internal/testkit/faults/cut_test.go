//go:build unix

package faults

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
)

var shortMigrations = []string{addColumn, "UPDATE orders SET total = total * 100;"}

func tap(t *testing.T, url string, options ...wiretap.Option) *wiretap.Proxy {
	proxy, err := wiretap.Start(url, options...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = proxy.Close() })
	return proxy
}

// cutAfter runs an upgrade, and cuts its connection after a message. With 0 it
// only counts the messages. Their number is not quite fixed, since a pool may ping.
func (d *database) cutAfter(
	message int, url string, u upgrade, c pgclients.Client, options ...wiretap.Option,
) (claim, *wiretap.Proxy) {
	proxy := tap(d.t, url, options...)
	pool := c.OpenPool(d.t, proxy.URL(), 2)
	pool.Text("SELECT 'connected'")
	proxy.Reset()
	proxy.CutAfter(message)

	unobserved := &run{t: d.t}
	said := claimOf(unobserved.launch(u.policy.build(d.t, pool, u.migrations).migrate).wait())
	proxy.CutAfter(0)
	return said, proxy
}

func (d *database) countMessages(url string, u upgrade, c pgclients.Client, options ...wiretap.Option) int {
	d.rewind(u)
	said, proxy := d.cutAfter(0, url, u, c, options...)
	messages := proxy.Messages()
	require.Equal(d.t, u.to, d.survives(u, said))
	return messages
}

// cutEverywhere tries a sample of the messages that the seed moves. A soak tries many more.
func (d *database) cutEverywhere(url string, u upgrade, c pgclients.Client, check func(*database, claim)) {
	sample, messages, cuts := 12, d.countMessages(url, u, c), 0
	if soak > 0 {
		sample = 60
	}
	stride := max(1, messages/sample)
	for message := 1 + dice(d.t).IntN(stride); message <= messages && !d.t.Failed(); message += stride {
		d.t.Run(fmt.Sprint(message), func(t *testing.T) {
			d := d.in(t)
			d.rewind(u)
			said, proxy := d.cutAfter(message, url, u, c)
			require.False(t, said.Unknown && c.Name != singleConnection, "a pool can find out: %s", said.Error)
			check(d, said)
			if proxy.Cuts() > 0 {
				cuts++
				injected.add("connection cut after a chosen message")
			}
		})
	}
	require.Positive(d.t, cuts)
}

func TestConnectionCutAfterEachMessage(t *testing.T) {
	t.Parallel()
	pairs(t, false, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		u := d.rehearse(p, 1, shortMigrations...)
		d.cutEverywhere(d.url, u, c, func(d *database, said claim) { d.survives(u, said) })
	})
}

// Such a run holds the lock between transactions, where a pooler could strand it.
func TestConnectionCutAroundAConcurrentIndexBuild(t *testing.T) {
	t.Parallel()
	for _, c := range []pgclients.Client{pgclients.Pgx, clientNamed("pq")} {
		parallel(t, c.Name, func(t *testing.T) {
			eachRoute(t, func(_ *testing.T, d *database, url string) {
				u := d.rehearse(stepwisePolicy, 1, buildIndex)
				d.cutEverywhere(url, u, c, func(d *database, said claim) {
					d.awaitNoLocks()
					if said.Error == "" {
						require.Equal(d.t, u.to, d.isWhole(u))
					}
					require.False(d.t, said.Unchanged && d.text("to_regclass('orders_id')") != "", said.Error)
					d.recovers(u)
				})
			})
		})
	}
}

func TestReplyToCommitIsLost(t *testing.T) {
	t.Parallel()
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		u := d.rehearse(p, 1, shortMigrations...)
		// A run ends with CommandComplete and ReadyForQuery. The message before them
		// is either the COMMIT itself, or a reply that the server sent after it.
		var said claim
		eventually(t, "a cut falls between COMMIT and its reply", func() bool {
			beforeReply := d.countMessages(d.url, u, c, wiretap.WithOneConnection()) - 2
			d.rewind(u)
			var proxy *wiretap.Proxy
			said, proxy = d.cutAfter(beforeReply, d.url, u, c, wiretap.WithOneConnection())
			return d.survives(u, said) == u.to && proxy.Cuts() == 1 && (c.Name != singleConnection || said.Error != "")
		})
		if c.Name == singleConnection {
			require.True(t, said.Unknown, "%+v", said)
			require.Contains(t, said.Error, engine.ErrOutcomeUnknown.Error())
		} else {
			require.Empty(t, said.Error)
			require.True(t, said.Result.Changed)
		}
	})
}

func TestCancelledCallReturnsThoughTheNetworkIsLost(t *testing.T) {
	t.Parallel()
	p := sqlqueuePolicy
	// They go side by side, since each spends pawl's time for cleaning up.
	var runs []*run
	for _, c := range pgclients.All {
		d := newDatabase(t)
		d.install(p)
		proxy := tap(t, d.url)
		r := p.start(t, c.Open(t, proxy.URL()), []string{addColumn + barrier})
		t.Cleanup(func() { _ = proxy.Close() })
		d.awaitBarrier()
		proxy.Freeze()
		r.cancel()
		runs = append(runs, r)
	}
	for i, r := range runs {
		t.Run(pgclients.All[i].Name, func(t *testing.T) {
			r.t = t
			require.ErrorIs(t, r.fails(), context.Canceled)
			require.ErrorIs(t, r.err, engine.ErrOutcomeUnknown)
		})
	}
}
