package stepwise

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

func FuzzParseName(f *testing.F) {
	for _, seed := range []string{"0001_a.sql", "1.up.sql", "1_a.b.DOWN.sql", "R_a.sql", "2_a.go", "a.SQL", ".sql", "99999999999999999999.sql"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, file string) {
		parsed, err := parseName(file)
		switch {
		case err != nil:
		case parsed.role == ignoredFile:
			require.False(t, strings.HasSuffix(file, ".sql"), "a SQL file is never passed over")
		case parsed.role == repeatableFile:
			require.Less(t, parsed.version, int64(originVersion))
		default:
			require.True(t, strings.HasPrefix(strings.TrimLeft(file, "0"), strings.TrimLeft(strconv.FormatInt(parsed.version, 10), "0")))
			require.Contains(t, file, parsed.name)
		}
	})
}

func FuzzSections(f *testing.F) {
	for _, seed := range []string{
		"-- +goose Up\n-- +goose StatementBegin\nSELECT 1\n-- +goose StatementEnd\n-- +goose Down\nVACUUM;",
		"--migrate:up transaction:false\nSET @a = 1; BEGIN; CREATE TABLE a (n int); COMMIT;\n-- migrate:down\n",
		"COMMIT; REINDEX (VERBOSE) TABLE CONCURRENTLY a.b; BEGIN; ---- create above / drop below ----\nCREATE INDEX ON a (b);",
	} {
		f.Add(seed, uint8(0), false)
		f.Add(seed, uint8(2), true)
	}
	f.Fuzz(func(t *testing.T, text string, backend uint8, marked bool) {
		dialect, o := sqltext.Dialect(backend%3+1), outlineOf(text)
		require.Equal(t, strings.Count(text[:o.upEnd], "\n"), strings.Count(o.sql(text, up, dialect), "\n"), "statements keep their lines")
		if o.hasDown {
			require.Equal(t, strings.Count(text, "\n"), strings.Count(o.sql(text, down, dialect), "\n"))
		}
		script, err := dialect.Parse("a.sql", o.sql(text, up, dialect))
		if err != nil {
			return
		}
		parts, err := cut(script.Statements, driver.Backend{Dialect: dialect, TransactionalDDL: backend%2 == 0}, marked)
		if err != nil {
			return
		}
		end := 0
		for _, pt := range parts {
			require.Equal(t, end, pt.first, "each statement is in one part")
			statements := sent(script.Statements[pt.first:pt.end])
			for _, s := range statements {
				require.False(t, pt.bare == nil && s.Kind == sqltext.NonTransactional)
			}
			require.True(t, pt.bare == nil || len(statements) == 1, "a bare part sends one statement")
			end = pt.end
		}
		require.Len(t, script.Statements, end)
	})
}
