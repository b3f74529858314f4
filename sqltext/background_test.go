package sqltext_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/sqltext"
)

func TestMarks(t *testing.T) {
	script, err := sqltext.Postgres.Parse("f.sql", "-- pawl:after 3\nSELECT 1;\n-- pawl:background\n-- why\nSELECT 2;\n"+
		"SELECT '\n-- pawl:background\n';\n--pawl:BACKGROUND\r\nSELECT 4")
	require.NoError(t, err)
	var marks []uint16
	for _, s := range script.Statements {
		marks = append(marks, s.Mark)
	}
	require.Equal(t, []uint16{0, 1, 0, 2}, marks)
	after, err := script.After()
	require.NoError(t, err)
	require.Equal(t, []int64{3}, after)

	for text, want := range map[string]string{
		"UPDATE t\n-- pawl:background\nSET a = 1":           "f.sql:2:1: pawl:background is inside a statement",
		"UPDATE t SET a = 1; -- pawl:background\nSELECT 1;": "marks the statement below it",
		"SELECT 1;\n-- pawl:background\n":                   "f.sql:2:1: no statement follows",
		"-- pawl:background please\nSELECT 1":               "takes no argument",
		"/* pawl:background */ SELECT 1":                    "only in a line comment",
	} {
		_, err := sqltext.Postgres.Parse("f.sql", text)
		require.ErrorContains(t, err, want)
	}

	script, err = sqltext.Postgres.Parse("f.sql", "-- pawl:after two\nSELECT 1")
	require.NoError(t, err)
	_, err = script.After()
	require.ErrorContains(t, err, "takes one version number")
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
		change, err := sqltext.Statement{SQL: sql}.RowChange(sqltext.Postgres)
		require.NoError(t, err, sql)
		require.Equal(t, want, change.Within(change.Qualifier+".K"))
	}

	change, err := sqltext.Statement{SQL: `UPDATE t SET (a, "B") = (c, d), e[id]=-f FROM u, v`}.RowChange(sqltext.Postgres)
	require.NoError(t, err)
	require.Equal(t, []string{"a", "B", "e"}, change.Assigned)

	const inner = "SELECT DISTINCT u.b FROM u WHERE c = t.d AND e = 1 AND f >= g AND h = (SELECT i)"
	change, err = sqltext.Statement{SQL: "DELETE FROM t WHERE a IN (" + inner + ")"}.RowChange(sqltext.Postgres)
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
		_, err := sqltext.Statement{SQL: sql}.RowChange(sqltext.Postgres)
		require.ErrorContains(t, err, want, sql)
	}
}

func FuzzRowChange(f *testing.F) {
	f.Add("UPDATE ONLY t x SET (a, b) = (1, 2) FROM u WHERE c")
	f.Add("INSERT INTO u SELECT a FROM t WHERE b ON DUPLICATE KEY UPDATE a = 1")
	f.Fuzz(func(t *testing.T, sql string) {
		for _, dialect := range []sqltext.Dialect{sqltext.Postgres, sqltext.MySQL, sqltext.SQLite} {
			if change, _ := (sqltext.Statement{SQL: sql}).RowChange(dialect); change != nil {
				require.True(t, strings.Contains(change.Within("K"), "K") && change.SelectionWithin("K") != "")
			}
		}
	})
}
