package stepwise

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

func FuzzParts(f *testing.F) {
	for _, seed := range []string{
		"-- +goose Up\n-- +goose StatementBegin\nSELECT 1\n-- +goose StatementEnd\n-- +goose Down\nVACUUM;",
		"--migrate:up transaction:false\nSET @a = 1; BEGIN; CREATE TABLE a (n int); COMMIT;\n-- migrate:down\n",
		"COMMIT; REINDEX (VERBOSE) TABLE CONCURRENTLY a.b; BEGIN; " +
			"---- create above / drop below ----\nCREATE INDEX ON a (b);",
	} {
		f.Add(seed, uint8(0), false)
		f.Add(seed, uint8(2), true)
	}
	f.Fuzz(func(t *testing.T, text string, backend uint8, marked bool) {
		dialect := sqltext.Dialect(backend%3 + 1)
		script, err := dialect.Parse("a.sql", text)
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
