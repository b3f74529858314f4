package author_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
	"github.com/pawlmigrate/pawl/verify/author"
)

func tableSQL(n int) string {
	return fmt.Sprintf(`CREATE TABLE t%d (id bigint PRIMARY KEY, parent bigint REFERENCES t%d, name text NOT NULL,
		created_at timestamptz NOT NULL DEFAULT now(), amount numeric(12,2) CHECK (amount >= 0));
		CREATE INDEX t%[1]d_name ON t%[1]d (name);`, n, max(n-1, 0)) + "\n"
}

// BenchmarkDiff adds a column and an index to one of many tables, on a throwaway server of its own.
func BenchmarkDiff(b *testing.B) {
	for _, tables := range []int{50, 500} {
		b.Run(fmt.Sprint(tables, " tables"), func(b *testing.B) {
			var schema strings.Builder
			for n := range tables {
				schema.WriteString(tableSQL(n))
			}
			config := author.Config{Policy: author.Stepwise(), Source: source.Memory(files{"1_start.up.sql": schema.String()})}
			wanted := author.SQL(schema.String() + "ALTER TABLE t1 ADD email text; CREATE INDEX ON t1 (email);")
			for b.Loop() {
				draft, err := author.Diff(b.Context(), config, author.DiffOptions{To: wanted})
				require.NoError(b, err)
				require.Contains(b, draft.SQL, "email")
			}
		})
	}
}

// alteringHistory has 1,000 files. Some add a table, some may add an index, and the rest alter an earlier table.
func alteringHistory(tables, indexes int) files {
	const length = 1000
	history, perTable := files{}, length/tables
	for n := range length {
		table := n * 7 % (n/perTable + 1)
		sql := fmt.Sprintf("ALTER TABLE t%d ADD c%d int;", table, n)
		switch {
		case n%perTable == 0:
			sql = tableSQL(n / perTable)
		case n%10 == 5 && n/10 < indexes:
			sql += fmt.Sprintf("CREATE INDEX ON t%d (c%d);", table, n)
		case n%5 == 1:
			sql = fmt.Sprintf("ALTER TABLE t%d ALTER name SET DEFAULT 'v%d';", table, n)
		case n%10 == 3:
			sql = fmt.Sprintf("ALTER TABLE t%d ALTER amount TYPE numeric(%d,2);", table, 13+n/10)
		}
		history[fmt.Sprintf("%04d_step.sql", n+1)] = sql
	}
	return history
}

// BenchmarkSquashedInstall installs a history and its squashed form by turns. Both have to build each table and index.
func BenchmarkSquashedInstall(b *testing.B) {
	for _, fsync := range []string{"on", "off"} {
		server := pgtest.New(b, pgtest.WithSetting("fsync", fsync))
		for _, size := range [][2]int{{20, 0}, {50, 100}} {
			b.Run(fmt.Sprintf("fsync %s, %d tables, %d more indexes", fsync, size[0], size[1]), func(b *testing.B) {
				compareInstalls(b, server, source.Memory(alteringHistory(size[0], size[1])))
			})
		}
	}
}

func compareInstalls(b *testing.B, server *pgtest.Server, history source.Source) {
	config := author.Config{Policy: author.Stepwise(), Source: history, ScratchURL: server.URL()}
	draft, err := author.Squash(b.Context(), config, author.SquashOptions{Through: 1000})
	require.NoError(b, err)
	squashed := source.Memory(files{draft.Files[0].Name: draft.Files[0].Text})

	install := func(src source.Source) time.Duration {
		url, err := server.CreateDatabase(b.Context())
		require.NoError(b, err)
		conn, err := pgx.Connect(b.Context(), url)
		require.NoError(b, err)
		defer conn.Close(b.Context())
		began := time.Now()
		m, err := stepwise.New(pgxdriver.FromConn(conn), src)
		require.NoError(b, err)
		_, err = m.Migrate(b.Context())
		require.NoError(b, err)
		return time.Since(began)
	}
	var before, after time.Duration
	for b.Loop() {
		before, after = before+install(history), after+install(squashed)
	}
	b.ReportMetric(before.Seconds()/float64(b.N), "s/history")
	b.ReportMetric(after.Seconds()/float64(b.N), "s/squashed")
	b.ReportMetric(float64(before)/float64(after), "times-as-fast")
}
