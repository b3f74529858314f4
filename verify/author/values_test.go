package author_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/verify/author"
)

// valueCase changes the columns of a table t with one row, whose id is 1.
type valueCase struct {
	old, row, now string
	values        map[string]string

	// want is the row afterwards, as JSON without the id. refusal is part of the error, if there has to be one.
	want, refusal string
}

// run makes the change in each of the ways that diff has, since all must give the same rows.
func (c valueCase) run(t *testing.T) {
	t.Parallel()
	const others = `CREATE TABLE u (id int, n int); INSERT INTO u VALUES (1, 40);
		CREATE FUNCTION b_of(i int) RETURNS int LANGUAGE plpgsql STABLE
			AS 'BEGIN RETURN (SELECT b FROM t WHERE id = i); END';
		CREATE FUNCTION twice(i int) RETURNS int IMMUTABLE RETURN i * 2;`
	const plain, keyed = "CREATE TABLE t (id int, %s);", "CREATE TABLE t (id int PRIMARY KEY, %s);"
	const parted = "CREATE TABLE t (id int, %s) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF t DEFAULT;"
	for way, tables := range map[string][2]string{
		"altered": {plain, plain}, "swapped": {keyed, keyed}, "copied": {plain, parted},
	} {
		p := newProject(t, author.SQLQueue(), files{"0001_a.sql": others + fmt.Sprintf(tables[0], c.old)})
		options := author.DiffOptions{To: author.SQL(others + fmt.Sprintf(tables[1], c.now)), Values: c.values}
		if c.refusal != "" {
			_, err := author.Diff(t.Context(), p.Config, options)
			require.ErrorContains(t, err, c.refusal, way)
			continue
		}
		db := newDatabase(t)
		db.sqlqueue(p.Source)
		db.exec("INSERT INTO t VALUES (1, " + c.row + ")")
		p.diff(options)
		db.sqlqueue(p.Source)
		require.Equal(t, c.want, db.text("SELECT to_jsonb(t) - 'id' FROM t"), way)
	}
}

func TestAValueGivesTheSameRowsHoweverTheTableChanges(t *testing.T) {
	t.Parallel()
	type values = map[string]string
	for name, c := range map[string]valueCase{
		"two that read each other": {old: "a int, b int", now: "a bigint, b bigint",
			values: values{"t.a": "a + b", "t.b": "b + a"}, refusal: "t.a has a value that reads public.t.b,"},
		"a column behind a function": {old: "b int, a int", now: "b bigint, a bigint",
			values: values{"t.a": "a + b_of(id)", "t.b": "b * 100"}, refusal: "through public.b_of(integer)"},
		"a wider integer": {old: "b int", now: "b bigint, k text",
			values: values{"t.k": "to_hex(b)"}, refusal: "reads public.t.b,"},
		"a new column": {old: "b int", now: "b int, a int DEFAULT 1, k int",
			values: values{"t.k": "a"}, refusal: "t.k"},
		"a generated column": {
			old:    "b int, g int GENERATED ALWAYS AS (b) STORED",
			now:    "b int NOT NULL, g int GENERATED ALWAYS AS (b) STORED, k int",
			values: values{"t.k": "g", "t.b": "0"}, refusal: "reads public.t.g,"},
		"a whole row": {old: "b int", now: "b int, k text", values: values{"t.k": "to_jsonb(t)"}, refusal: "t.k"},
		"a column that stays as it is": {old: "b int", now: "b int",
			values: values{"t.b": "b + 1"}, refusal: "would not be used"},
		"an immutable function": {old: "b int", row: "2", now: "b int, j int, k int",
			values: values{"t.j": "twice(b)", "t.k": "twice(b) + 1"}, want: `{"b": 2, "j": 4, "k": 5}`},
		"a required column that keeps its type": {old: "n int", row: "2", now: "n int NOT NULL",
			values: values{"t.n": "coalesce(n, 0) * 100"}, want: `{"n": 2}`},
		"a filler of a coarser type": {old: "n numeric", row: "0.12345678901234567891", now: "n numeric NOT NULL",
			values: values{"t.n": "pi()"}, want: `{"n": 0.12345678901234567891}`},
	} {
		t.Run(name, c.run)
	}
}

func TestAValueReadsAnotherTableThatStaysAsItIs(t *testing.T) {
	t.Parallel()
	const tables = "CREATE TABLE t (id int, n int); CREATE TABLE u (id int, n int);"
	const required = tables + "ALTER TABLE t ALTER n TYPE bigint, ALTER n SET NOT NULL;"
	p, db := newProject(t, author.SQLQueue(), files{"0001_a.sql": tables}), newDatabase(t)
	db.sqlqueue(p.Source)
	db.exec("INSERT INTO t VALUES (1, 2), (2, NULL); INSERT INTO u VALUES (1, 10), (2, 20)")
	options := author.DiffOptions{Values: map[string]string{"t.n": "(SELECT n FROM u WHERE u.id = t.id)"}}

	options.To = author.SQL(required + "ALTER TABLE u ALTER n TYPE numeric")
	_, err := author.Diff(t.Context(), p.Config, options)
	require.ErrorContains(t, err, "reads public.u.n,")

	// The n in the value is not the column's own, so the value only fills the gaps.
	options.To = author.SQL(required)
	p.diff(options)
	db.sqlqueue(p.Source)
	require.Equal(t, "{2,20}", db.text("SELECT array_agg(n ORDER BY id) FROM t"))
}

func TestANarrowerTypeCutsNothingUnasked(t *testing.T) {
	t.Parallel()
	type values = map[string]string
	const loses = "cannot hold of the values of t.c"
	for name, c := range map[string]valueCase{
		"a length":                   {old: "c text", now: "c varchar(3)", refusal: loses},
		"a length, after a value":    {old: "c text", now: "c char(3)", values: values{"t.c": "lower(c)"}, refusal: loses},
		"a scale, after a value":     {old: "c int", now: "c numeric(5,1)", values: values{"t.c": "c / 8.0"}, refusal: loses},
		"a precision, after a value": {old: "c time", now: "c time(0)", values: values{"t.c": "c"}, refusal: loses},
		"one byte":                   {old: "c smallint", now: `c "char"`, refusal: loses},
		"a value that cuts": {old: "c text", row: "'AB    '", now: "c varchar(3)",
			values: values{"t.c": "lower(c)::varchar(3)"}, want: `{"c": "ab "}`},
		"a value that fits": {old: "c text", row: "'abc'", now: "c bigint",
			values: values{"t.c": "length(c)"}, want: `{"c": 3}`},
	} {
		t.Run(name, c.run)
	}

	const ranged = "CREATE DOMAIN tenths AS numeric(5,1); CREATE TYPE r AS RANGE (subtype = %s); CREATE TABLE t (c r);"
	p := newProject(t, author.SQLQueue(), files{"0001_a.sql": fmt.Sprintf(ranged, "numeric")})
	_, err := author.Diff(t.Context(), p.Config, author.DiffOptions{To: author.SQL(fmt.Sprintf(ranged, "tenths"))})
	require.ErrorIs(t, err, author.ErrLosesData)
}

func TestAValueGivesAnEnumLabelThatTheSameDiffAdds(t *testing.T) {
	t.Parallel()
	const (
		tables = "CREATE TYPE mood AS ENUM (%s); CREATE TABLE t (id int PRIMARY KEY, m mood, s text);"
		labels = "ALTER TYPE mood ADD VALUE 'new';\n"
	)
	start := fmt.Sprintf(tables, "'old'")
	for name, c := range map[string]struct{ change, column, value string }{
		"by name":        {"ADD k mood NOT NULL", "k", "CASE id WHEN 1 THEN 'new' ELSE m END"},
		"from a row":     {"ADD k mood", "k", "s::mood"},
		"by its place":   {"ADD k text", "k", "CASE id WHEN 1 THEN enum_last(m) ELSE m END"},
		"in a swap":      {"ALTER s TYPE mood USING NULL", "s", "lower(s)::mood"},
		"in a bare cast": {"ALTER s TYPE mood USING NULL", "s", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := author.DiffOptions{
				To: author.SQL(fmt.Sprintf(tables, "'old', 'new'") + "ALTER TABLE t " + c.change),
			}
			if c.value != "" {
				options.Values = map[string]string{"t." + c.column: c.value}
			}
			p := newProject(t, author.Stepwise(), files{"1_a.up.sql": start, "1_a.down.sql": "DROP TABLE t; DROP TYPE mood;"})
			db := newDatabase(t)
			db.stepwise(p.Source)
			db.exec("INSERT INTO t VALUES (1, 'old', 'new'), (2, 'old', 'old')")
			draft, written := p.diff(options)
			require.Equal(t, labels, written["2_changes.up.sql"], draft.SQL)
			require.NotContains(t, rulesBroken(draft), "reversible")
			db.stepwise(p.Source)
			require.Equal(t, "{new,old}", db.text("SELECT array_agg("+c.column+" ORDER BY id) FROM t"))

			if name != "by name" {
				draft, _ = newProject(t, author.SQLQueue(), files{"0001_a.sql": start}).diff(options)
				require.Contains(t, strings.Join(draft.Notes, "\n"), "release the ALTER TYPE ... ADD VALUE first")
			}
		})
	}
}
