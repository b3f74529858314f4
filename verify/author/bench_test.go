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

// lifeOfAColumn has the kinds of change that applications' histories are made of. A file makes one.
var lifeOfAColumn = []string{
	"ALTER TABLE @ ADD a# varchar(40);", "UPDATE @ SET a# = name;",
	"ALTER TABLE @ ALTER a# SET DEFAULT '', ALTER a# SET NOT NULL;", "CREATE INDEX @_a# ON @ (a#);",
	"ALTER TABLE @ ADD b# int;", "ALTER TABLE @ ADD CONSTRAINT @_b# CHECK (b# > 0);",
	"ALTER TABLE @ ALTER b# TYPE bigint;", "ALTER TABLE @ ADD c# timestamptz;", "ALTER TABLE @ DROP b#;",
}

// mixedHistory has 1,000 files. Some add a table, and the rest take turns to change one.
func mixedHistory(tables int) files {
	const length = 1000
	history := files{}
	for n := range length {
		sql := tableSQL(n)
		if turn := n/tables - 1; turn >= 0 {
			names := strings.NewReplacer("@", fmt.Sprint("t", n%tables), "#", fmt.Sprint(turn/len(lifeOfAColumn)))
			sql = names.Replace(lifeOfAColumn[turn%len(lifeOfAColumn)])
		}
		history[fmt.Sprintf("%04d_step.sql", n+1)] = sql
	}
	return history
}

// BenchmarkSquashedInstall installs a history and its squashed form by turns. Both have to build each table and
// index, so it also sends the squashed file's SQL straight to the server, which no tool can beat.
func BenchmarkSquashedInstall(b *testing.B) {
	for _, shape := range []struct {
		name    string
		history files
	}{
		{"mixed changes to 50 tables", mixedHistory(50)}, {"mixed changes to 100 tables", mixedHistory(100)},
		{"light changes to 20 tables", alteringHistory(20, 0)}, {"light changes to 50 tables", alteringHistory(50, 100)},
	} {
		history := source.Memory(shape.history)
		draft, err := author.Squash(b.Context(), author.Config{Policy: author.Stepwise(), Source: history},
			author.SquashOptions{Through: 1000})
		require.NoError(b, err)
		for _, fsync := range []string{"on", "off"} {
			b.Run(shape.name+", fsync "+fsync, func(b *testing.B) {
				compareInstalls(b, pgtest.New(b, pgtest.WithSetting("fsync", fsync)), history, draft.Files[0])
			})
		}
	}
}

func compareInstalls(b *testing.B, server *pgtest.Server, history source.Source, squashed author.File) {
	timed := func(install func(*pgx.Conn) error) time.Duration {
		url, err := server.CreateDatabase(b.Context())
		require.NoError(b, err)
		conn, err := pgx.Connect(b.Context(), url)
		require.NoError(b, err)
		defer conn.Close(b.Context())
		began := time.Now()
		require.NoError(b, install(conn))
		return time.Since(began)
	}
	migrate := func(src source.Source) time.Duration {
		return timed(func(conn *pgx.Conn) error {
			m, err := stepwise.New(pgxdriver.FromConn(conn), src)
			if err == nil {
				_, err = m.Migrate(b.Context())
			}
			return err
		})
	}
	var before, after, bare time.Duration
	for b.Loop() {
		before += migrate(history)
		after += migrate(source.Memory(files{squashed.Name: squashed.Text}))
		bare += timed(func(conn *pgx.Conn) error { return conn.PgConn().Exec(b.Context(), squashed.Text).Close() })
	}
	b.ReportMetric(before.Seconds()/float64(b.N), "s/history")
	b.ReportMetric(after.Seconds()/float64(b.N), "s/squashed")
	b.ReportMetric(bare.Seconds()/float64(b.N), "s/bare")
	b.ReportMetric(float64(before)/float64(after), "times-as-fast")
}
