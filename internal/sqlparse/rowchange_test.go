package sqlparse_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

func rowChangeOf(sql string) (*sqlparse.RowChange, error) {
	return sqlparse.RowChangeOf(sqltext.Statement{SQL: sql}, sqltext.Postgres)
}

func TestRowChangeWithin(t *testing.T) {
	for sql, want := range map[string]string{
		"UPDATE t SET a = 1":                      "UPDATE t SET a = 1 WHERE t.K",
		"UPDATE s.t * x SET a = 1 WHERE b OR c":   "UPDATE s.t * x SET a = 1 WHERE (x.K) AND ( b OR c)",
		`DELETE FROM ONLY "T" USING u WHERE u.id`: `DELETE FROM ONLY "T" USING u WHERE ("T".K) AND ( u.id)`,

		"INSERT INTO u OVERRIDING SYSTEM VALUE SELECT a FROM t": "" +
			"INSERT INTO u OVERRIDING SYSTEM VALUE SELECT a FROM t WHERE t.K",
		"UPDATE t SET a = b IS DISTINCT FROM c, d = (SELECT e FROM u WHERE u.limit ORDER BY 1 LIMIT 1)": "" +
			"UPDATE t SET a = b IS DISTINCT FROM c, d = (SELECT e FROM u WHERE u.limit ORDER BY 1 LIMIT 1) WHERE t.K",
		"INSERT INTO u (a) SELECT a FROM t AS x -- why\nON CONFLICT (a) DO UPDATE SET a = 1 WHERE b": "" +
			"INSERT INTO u (a) SELECT a FROM t AS x -- why\n WHERE x.K ON CONFLICT (a) DO UPDATE SET a = 1 WHERE b",
	} {
		change, err := rowChangeOf(sql)
		require.NoError(t, err, sql)
		require.Equal(t, want, change.Within(change.Qualifier+".K"))
	}

	change, err := rowChangeOf(`UPDATE t SET (a, "B") = (c, d), e[id]=-f FROM u, v`)
	require.NoError(t, err)
	require.Equal(t, []string{"a", "B", "e"}, change.Assigned)

	const inner = "SELECT DISTINCT u.b FROM u WHERE c = t.d AND e = 1 AND f >= g AND h = (SELECT i)"
	change, err = rowChangeOf("DELETE FROM t WHERE a IN (" + inner + ")")
	require.NoError(t, err)
	require.Equal(t, []string{"b", "c", "d"}, change.Joined)
	require.Equal(t, []string{"SELECT i", inner}, change.Subqueries)
}

func TestRowChangeRefusals(t *testing.T) {
	for sql, want := range map[string]string{
		"WITH x AS (SELECT 1) UPDATE t SET a = 1":                          "WITH query",
		"UPDATE t SET a = 1 RETURNING a":                                   "RETURNING",
		"DELETE FROM t ORDER BY a LIMIT 5":                                 "ORDER clause",
		"UPDATE t, u SET a = 1":                                            "one table",
		"INSERT INTO u VALUES (1)":                                         "only an INSERT … SELECT",
		"INSERT INTO u SELECT 1":                                           "one table",
		"INSERT INTO u SELECT a FROM t JOIN v USING (a)":                   "one table",
		"INSERT INTO u SELECT a FROM generate_series(1, 9) a":              "one table",
		"INSERT INTO u SELECT DISTINCT a FROM t":                           "DISTINCT",
		"INSERT INTO u SELECT a FROM t WHERE b GROUP BY a":                 "GROUP clause",
		"INSERT INTO u SELECT a FROM t UNION SELECT 1":                     "UNION clause",
		"INSERT INTO u SELECT abs(row_number() OVER ()) FROM t":            "window function",
		"INSERT INTO u SELECT a FROM t FETCH FIRST 10 ROWS ONLY":           "FETCH clause",
		"INSERT INTO u SELECT a FROM t ON CONFLICT DO NOTHING RETURNING a": "RETURNING",
	} {
		_, err := rowChangeOf(sql)
		require.ErrorContains(t, err, want, sql)
	}
}

func FuzzRowChange(f *testing.F) {
	f.Add("UPDATE ONLY t x SET (a, b) = (1, 2) FROM u WHERE c")
	f.Add("INSERT INTO u SELECT a FROM t WHERE b ON DUPLICATE KEY UPDATE a = 1")
	f.Fuzz(func(t *testing.T, sql string) {
		for _, dialect := range []sqltext.Dialect{sqltext.Postgres, sqltext.MySQL, sqltext.SQLite} {
			if change, _ := sqlparse.RowChangeOf(sqltext.Statement{SQL: sql}, dialect); change != nil {
				require.True(t, strings.Contains(change.Within("K"), "K") && change.SelectionWithin("K") != "")
			}
		}
	})
}
