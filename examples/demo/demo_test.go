package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

var (
	programs      string
	buildPrograms = sync.OnceValue(func() error { return build(context.Background(), programs) })
)

func TestMain(m *testing.M) {
	var err error
	if programs, err = os.MkdirTemp("", "pawl-demo-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(programs)
	m.Run()
}

func newFleet(t *testing.T, style style) *fleet {
	f := &fleet{style: style, programs: programs, databaseURL: pgtest.Database(t)}
	require.NoError(t, buildPrograms())
	t.Cleanup(func() { f.stopAll(t.Context()) })
	return f
}

func mustStart(t *testing.T, f *fleet, release int) *node {
	t.Helper()
	n, err := f.start(t.Context(), release)
	require.NoError(t, err, "release %d", release)
	return n
}

func eachStyle(t *testing.T, test func(t *testing.T, f *fleet)) {
	for _, style := range styles {
		t.Run(style.program, func(t *testing.T) { test(t, newFleet(t, style)) })
	}
}

func TestRollingUpgrade(t *testing.T) {
	eachStyle(t, func(t *testing.T, f *fleet) {
		var out strings.Builder
		require.NoError(t, rollOut(t.Context(), &out, f), "%s", &out)
		t.Log(&out)

		rows := pgclients.Text(t, f.databaseURL, "SELECT count(*) FROM ("+f.style.stored+") stored")
		require.Regexp(t, `[1-9]\d{3,} calls, 0 failed; `+rows+` rows written, `+rows+` found`, out.String())
		require.Regexp(t, `a new node starts +3 3 4 +\d+ +0 +\S*004`, out.String())
		require.Equal(t, "0", pgclients.Text(t, f.databaseURL,
			"SELECT count(*) FROM information_schema.columns WHERE column_name IN ('ttl_seconds', 'published_by')"))
	})
}

func TestHarmIsCounted(t *testing.T) {
	for name, c := range map[string]struct{ harm, verdict string }{
		"a deleted row":             {"DELETE FROM cf_binary_map_state", "rows were lost"},
		"an altered row":            {"UPDATE cf_map_state SET data = '0'", "rows were lost"},
		"a column dropped too soon": {"ALTER TABLE cf_map_state DROP COLUMN published_by", "calls failed"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, brokerStyle)
			mustStart(t, f, 1)
			counted, err := underLoad(t.Context(), f, func() error {
				require.NoError(t, f.serve(t.Context(), callsPerStep))
				pgclients.Exec(t, f.databaseURL, c.harm)
				return f.serve(t.Context(), callsPerStep)
			})
			require.NoError(t, err)
			require.ErrorContains(t, counted.verdict(), c.verdict)
		})
	}
}

func TestAProcessorsFailedBatchIsCounted(t *testing.T) {
	f := newFleet(t, queueStyle)
	n := mustStart(t, f, 1)
	pgclients.Exec(t, f.databaseURL, `CREATE SEQUENCE tries;
		ALTER TABLE async_results ADD CHECK (nextval('tries') > 1);
		INSERT INTO async_requests (id, body) VALUES ('a', 'b')`)
	awaitText(t, f, "SELECT string_agg(body, '') FROM async_results", "B")
	f.stop(t.Context(), n)
	require.Len(t, f.failures, 1)
	require.Contains(t, f.failures[0], "check constraint")
}

func awaitText(t *testing.T, f *fleet, query, want string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), backlogWait)
	defer cancel()
	conn := pgclients.Connect(t, f.databaseURL)
	var got string
	err := until(ctx, func() (bool, error) {
		err := conn.QueryRow(ctx, "SELECT coalesce(("+query+")::text, '')").Scan(&got)
		return got == want, err
	})
	require.NoError(t, err, "last got %q", got)
}
