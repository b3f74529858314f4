package pgddl_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
)

var update = flag.Bool("update", false, "rewrite the expected SQL in testdata")

// byVersion matches what depends on the server: PostgreSQL 18 names each NOT NULL, and from 16
// a view on one table does not qualify its columns.
var byVersion = regexp.MustCompile(`.* RENAME CONSTRAINT \w+_not_null.*\n| CONSTRAINT \w+_not_null|\b[tpv]\.`)

// TestPlans runs the cases in testdata/plans.txtar, which explains their form.
func TestPlans(t *testing.T) {
	t.Parallel()
	const file = "testdata/plans.txtar"
	archive, err := txtar.ParseFile(file)
	require.NoError(t, err)
	if *update {
		t.Cleanup(func() { assert.NoError(t, os.WriteFile(file, txtar.Format(archive), 0o644)) })
	}
	for i, f := range archive.Files {
		t.Run(f.Name, func(t *testing.T) {
			t.Parallel()
			input, expected, _ := strings.Cut(string(f.Data), "==>\n")
			plan := runCase(t, input)
			if archive.Files[i].Data = []byte(input + "==>\n" + plan + "\n"); !*update {
				neutral := func(sql string) string { return strings.TrimSpace(byVersion.ReplaceAllString(sql, "")) }
				assert.Equal(t, neutral(expected), neutral(plan))
			}
		})
	}
}

func runCase(t *testing.T, input string) string {
	var from, to, rows, query strings.Builder
	options, renames, oneWay := usual, map[string]string{}, false
	options.Values = map[string]string{}
	for line := range strings.Lines(input) {
		word, rest, _ := strings.Cut(line, " ")
		name, value, _ := strings.Cut(strings.TrimSpace(rest), "=")
		switch word {
		case "-":
			from.WriteString(rest)
		case "+":
			to.WriteString(rest)
		case "rows":
			rows.WriteString(rest)
		case "same":
			query.WriteString(rest)
		case "rename":
			renames[name], oneWay = value, true
		case "value":
			options.Values[name], oneWay = value, true
		case "one":
			oneWay = true
		default:
			from.WriteString(line)
			to.WriteString(line)
		}
	}
	db := newDatabase(t)
	wanted := db.after(to.String())
	db.exec(from.String())
	db.exec(rows.String())
	original, before := db.read(), db.query(query.String())

	changes, err := pgddl.Rename(original, wanted, renames, options)
	require.NoError(t, err)
	require.NoError(t, db.apply(changes))
	changes = append(changes, db.migrate(wanted, options)...)
	assert.Equal(t, before, db.query(query.String()))
	if !oneWay {
		db.migrate(original, options)
		assert.Equal(t, before, db.query(query.String()), "after the way back")
	}
	return annotated(changes)
}

func TestAValueThatIsTooLongIsNeverCutShort(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec("CREATE DOMAIN short AS varchar(2)")
	for _, c := range [][3]string{
		{"text", "'12345'", "varchar(2)"}, {"int", "12345", "char(2)"}, {"text", "'12345'", "short"},
		{"text[]", "'{12345}'", "varchar(2)[]"}, {"text", "'{12345}'", "short[]"}, {"text", "'10101'", "bit(2)"},
		{"int", "12345", "varchar(2)[]"},
	} {
		wanted := db.after("CREATE TABLE t (c " + c[2] + ")")
		db.exec("CREATE TABLE t (c " + c[0] + "); INSERT INTO t VALUES (" + c[1] + ")")
		changes, err := pgddl.Plan(db.read(), wanted, usual)
		require.NoError(t, err)
		assert.ErrorContains(t, db.apply(changes), "SQLSTATE 220", c)
		db.exec("DROP TABLE t")
	}
}

// The server is the judge of which changes rewrite a table, and of which lose a value.
func TestWhatIsSaidOfAChangeOfTypeIsTrue(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec("SET timezone = 'Europe/Paris'")
	db.exec("CREATE DOMAIN free AS text; CREATE DOMAIN bound AS text CHECK (VALUE <> '')")
	for _, c := range [][3]string{
		{"int", "bigint", "1"}, {"bigint", "int", "1"}, {"numeric", "int", "1.5"}, {"float8", "real", "1.23456789"},
		{"bigint", "float8", "9007199254740993"}, {"numeric(5,2)", "numeric(9,2)", "1.25"},
		{"numeric(5,2)", "numeric", "1.25"},
		{"numeric(5,2)", "numeric(9,3)", "1.25"}, {"numeric(5,2)", "numeric(5,1)", "1.25"}, {"int", "boolean", "2"},
		{"varchar(5)", "varchar(9)", "a"}, {"varchar(5)", "text", "a"}, {"text", "varchar", "a"},
		{"text", "varchar(5)", "a      "}, {"varchar(9)", "varchar(2)", "a    "}, {"varchar(5)", "char(5)", "a "},
		{"text[]", "varchar(2)[]", `{"a   "}`}, {"name", "varchar(2)", "a   "}, {"char(5)", "char(2)", "a"},
		{"char(5)", "varchar(2)", "a"}, {"int", "varchar(2)", "1"},
		{"char(2)", "char(3)", "a"}, {"text", "free", "a"}, {"text", "bound", "a"}, {"bound", "text", "a"},
		{"varchar(5)[]", "varchar(9)[]", "{a}"}, {"cidr", "inet", "10.0.0.0/8"}, {"inet", "cidr", "10.0.0.1/8"},
		{"timestamp(3)", "timestamp", "2020-01-01 10:00:00.123"},
		{"timestamp", "timestamp(0)", "2020-01-01 10:00:00.123"},
		{"timestamp", "timestamptz", "2020-01-01 10:00"}, {"timestamptz", "date", "2020-01-01 10:00"},
		{"time", "timestamp", "10:00"}, {"int", "jsonb", "1"}, {"date", "timestamp", "2020-01-01"},
		{"text", "date", "2020-01-01 10:00"}, {"text", "uuid", "00000000-0000-0000-0000-000000000001"},
		{"real", "numeric", "1234567"}, {"float8", "numeric", "0.30000000000000004"}, {"real", "float8", "0.1"},
		{"text", "name", strings.Repeat("x", 70)}, {"text", `"char"`, "abc"}, {"text", "float8", "9007199254740993"},
		{"text", "timestamp", "2020-01-01 10:00:00+05"}, {"text", "timestamptz(0)", "2020-01-01 10:00:00.4+01"},
		{"text", "time", "2020-01-01 10:00:00"}, {"numeric", "money", "1.234"}, {"interval", "time", "3 days 1 hour"},
		{"timestamptz", "timestamp", "2020-10-25 02:30+02"}, {"boolean", "int", "t"},
		{"text", "timestamptz", "2020-01-01 10:00:00.123456789+01"}, {"text", "interval", "00:00:01.0000001"},
	} {
		wanted := db.after("CREATE TABLE t (c " + c[1] + ")")
		db.exec("BEGIN; CREATE TABLE t (c " + c[0] + "); INSERT INTO t VALUES ('" + c[2] + "')")
		changes, err := pgddl.Plan(db.read(), wanted, usual)
		require.NoError(t, err)
		require.Len(t, changes, 1, c)

		const fileSQL = "SELECT pg_relation_filenode('t')"
		file := db.query(fileSQL)
		db.exec(changes[0].SQL)
		assert.Equal(t, file != db.query(fileSQL), changes[0].Retype.Rewrites, c)
		isLost := db.query("SELECT c::"+c[0]+" <> '"+c[2]+"' FROM t") == "[t]\n"
		assert.Equal(t, isLost, changes[0].Loses != "", c)
		db.exec("ROLLBACK")
	}
}

func TestARequiredColumnNeedsAValue(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec("CREATE DOMAIN required AS int NOT NULL")
	from := db.after("CREATE TABLE t ()")
	for column, needs := range map[string]bool{
		"int NOT NULL": true, "required": true, "int PRIMARY KEY": true, "int": false, "int NOT NULL DEFAULT 1": false,
		"serial": false, "int GENERATED ALWAYS AS IDENTITY": false,
	} {
		changes, err := pgddl.Plan(from, db.after("CREATE TABLE t (c "+column+")"), usual)
		require.NoError(t, err)
		assert.Equal(t, needs, strings.Contains(annotated(changes), "needs a value"), column)
	}
}

func TestWhatCannotBePlannedIsAnError(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	const table = `; CREATE TABLE t (c text COLLATE plain)`
	_, err := pgddl.Plan(db.after(`CREATE COLLATION plain FROM "C"`+table),
		db.after(`CREATE COLLATION plain FROM "POSIX"`+table), usual)
	assert.ErrorContains(t, err, "column public.t.c keeps its values in terms of object collation public.plain")

	_, err = pgddl.Plan(db.read(), db.after("CREATE CONVERSION c FOR 'LATIN1' TO 'UTF8' FROM iso8859_1_to_utf8"), usual)
	assert.ErrorContains(t, err, "conversion public.c is known by name alone")
}

func TestRenamesThatMakeNoSenseAreErrors(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	from := db.after("CREATE TABLE a (x int, kept int); CREATE TABLE b (x int); CREATE TABLE gone (n int, m text)")
	to := db.after("CREATE TABLE a (y int, kept int); CREATE TABLE b (y int, z date);" +
		"CREATE TABLE come (n int, m text)")
	for rename, want := range map[string]string{
		"x=y": "public.a.x=public.a.y, public.b.x=public.b.y", "w=y": "nothing named w",
		"a.x=w":   "no other column named w",
		"a.x=b.y": "different tables", "a.x=kept": "has that name", "gone=y": "no other table",
	} {
		old, now, _ := strings.Cut(rename, "=")
		_, err := pgddl.Rename(from, to, map[string]string{old: now}, usual)
		assert.ErrorContains(t, err, want, rename)
	}

	var likely []string
	for _, pair := range pgddl.LikelyRenames(from, to) {
		likely = append(likely, pair.Left.Name+"="+pair.Right.Name)
	}
	assert.Equal(t, []string{"public.a.x=public.a.y", "public.b.x=public.b.y", "public.gone=public.come"}, likely)
}

func TestTheProofSeesWhichIndexIsWhoseCopy(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	const table = "CREATE TABLE p (a int) PARTITION BY LIST (a); CREATE TABLE t PARTITION OF p DEFAULT;"
	for _, add := range []string{"CREATE UNIQUE INDEX %s ON p (a);", "ALTER TABLE p ADD CONSTRAINT %s UNIQUE (a);"} {
		i, j := fmt.Sprintf(add, "i"), fmt.Sprintf(add, "j")
		assert.Len(t, pgddl.Unmet(db.after(table+i+j), db.after(table+j+i), usual), 2, add)
	}
}

// A value that goes through its text would keep its positions, and so get other names for them.
func TestAttributesKeepTheirValuesOrThePlanIsRefused(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	const pair = "CREATE TYPE pair AS (@); "
	for _, c := range []struct{ schema, value, readA string }{
		{pair + "CREATE TYPE holder AS (p pair); CREATE TABLE t (c holder)", "ROW(ROW(1, 2))", "((c).p).a"},
		{"CREATE TABLE r# (@); CREATE TABLE t (c r#)", "ROW(1, 2)", "(c).a"},
		{schema: pair + "CREATE TABLE t (c pair[])"},
		{schema: pair + "CREATE TYPE holder AS (p pair); CREATE TABLE t (c holder[])"},
		{schema: pair + "CREATE DOMAIN pairs AS pair[]; CREATE TYPE holder AS (p pairs); CREATE TABLE t (c holder)"},
		{schema: pair + "CREATE TYPE span AS RANGE (subtype = pair); CREATE TABLE t (c span)"},
		{schema: "CREATE TABLE r# (@); CREATE TABLE t (c r#[])"},
	} {
		wanted := db.after(strings.NewReplacer("@", "b int, a int", "#", "2").Replace(c.schema))
		db.exec(strings.NewReplacer("@", "a int, b int", "#", "1").Replace(c.schema))
		if c.value == "" {
			_, err := pgddl.Plan(db.read(), wanted, usual)
			assert.ErrorContains(t, err, "known only by position", c.schema)
		} else {
			db.exec("INSERT INTO t VALUES (" + c.value + ")")
			db.migrate(wanted, usual)
			assert.Equal(t, "[1]\n", db.query("SELECT "+c.readA+" FROM t"), c.schema)
		}
		db.exec("DROP TABLE IF EXISTS t, r1, r2; DROP TYPE IF EXISTS holder, pair CASCADE")
	}
}

// From PostgreSQL 18 a NOT NULL has a name, which it keeps when its column is renamed.
func TestTheNameOfANotNullGoesToAnotherColumn(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE t (a int NOT NULL, b int NOT NULL); "
	for _, change := range []string{
		"ALTER TABLE t RENAME a TO c",
		"ALTER TABLE t RENAME a TO c; ALTER TABLE t ADD a int NOT NULL",
		"ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b",
	} {
		for _, child := range []string{"", "CREATE TABLE heir () INHERITS (t); "} {
			db := newDatabase(t)
			db.exec(table + child + change)
			wanted, dump := db.read(), inAnyOrder(db.pgDump())
			db.exec("DROP TABLE t CASCADE; " + table + child)
			original := db.read()
			db.migrate(wanted, usual)
			assert.Equal(t, dump, inAnyOrder(db.pgDump()), child+change)
			db.migrate(original, usual)
		}
	}
}
