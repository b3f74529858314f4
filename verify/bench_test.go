package verify_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
)

// history has n migrations that take turns: a table with an index, a column for
// it, another such table, a function.
func history(n int, withDowns bool) files {
	all := files{}
	for i := 1; i <= n; i++ {
		var up, down string
		switch i % 4 {
		case 1, 3:
			up = fmt.Sprintf("CREATE TABLE t%d (id bigint PRIMARY KEY, name text NOT NULL, "+
				"made timestamptz NOT NULL DEFAULT now());\nCREATE INDEX ON t%[1]d (name);", i)
			down = fmt.Sprintf("DROP TABLE t%d;", i)
		case 2:
			up, down = fmt.Sprintf("ALTER TABLE t%d ADD note text;", i-1), fmt.Sprintf("ALTER TABLE t%d DROP note;", i-1)
		case 0:
			up = fmt.Sprintf("CREATE FUNCTION f%d() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM t%d';", i, i-1)
			down = fmt.Sprintf("DROP FUNCTION f%d;", i)
		}
		if withDowns {
			up = "-- migrate:up\n" + up + "\n-- migrate:down\n" + down
		}
		all[fmt.Sprintf("%04d_step.sql", i)] = up
	}
	return all
}

// BenchmarkRun sets a whole verification, with its scratch databases, beside one
// Migrate of the same files on an empty database that is already there.
func BenchmarkRun(b *testing.B) {
	url := pgtest.New(b, pgtest.WithSetting("max_connections", "100"), pgtest.WithSetting("autovacuum", "off")).URL()
	server, err := scratch.Open(b.Context(), url)
	require.NoError(b, err)
	defer server.Close(b.Context())

	for _, setting := range []struct {
		name, policy string

		// With oneNew, the previous release has all the migrations but the last.
		withDowns, oneNew bool
	}{
		{"sqlqueue", "sqlqueue", false, false},
		{"stepwise", "stepwise", false, false},
		{"stepwise with downs", "stepwise", true, false},
		{"sqlqueue with one new", "sqlqueue", false, true}, {"stepwise with one new", "stepwise", true, true},
	} {
		for _, n := range []int{200, 2000} {
			b.Run(fmt.Sprintf("%s/%d", setting.name, n), func(b *testing.B) {
				files := history(n, setting.withDowns).source(setting.policy)
				config := verify.Config{Policy: policies[setting.policy], Source: files, ScratchURL: url}
				locks := n / 2 // Each new column and each function locks one table.
				if setting.oneNew {
					released := history(n-1, setting.withDowns).source(setting.policy)
					config.Against, locks = []verify.Release{{Name: "v1", Source: released}}, 1
				}
				var applying time.Duration
				for b.Loop() {
					report := run(b, config)
					require.Empty(b, report.Findings)
					require.Len(b, report.Locks, locks)

					b.StopTimer()
					require.NoError(b, server.Use(b.Context(), func(db *scratch.Database) error {
						start := time.Now()
						migrator, err := config.Policy.Open(pgxdriver.FromConn(db.Conn()), config.Source)
						require.NoError(b, err)
						_, err = migrator.Migrate(b.Context())
						applying += time.Since(start)
						return err
					}))
					b.StartTimer()
				}
				b.ReportMetric(float64(applying.Milliseconds())/float64(b.N), "apply-ms")
				b.ReportMetric(float64(b.Elapsed())/float64(applying), "applies")
			})
		}
	}
}
