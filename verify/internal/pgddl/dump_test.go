package pgddl_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

func everything(t *testing.T) *database {
	sql, err := os.ReadFile("testdata/everything.sql")
	require.NoError(t, err)
	db := newDatabase(t)
	db.exec(string(sql))
	return db
}

func dumped(t testing.TB, snapshot schema.Snapshot, options pgddl.Options) string {
	var text strings.Builder
	require.NoError(t, pgddl.Dump(&text, snapshot, options))
	return text.String()
}

func TestPsqlBuildsFromADumpWhatPgDumpSawInTheOriginal(t *testing.T) {
	t.Parallel()
	original := everything(t)
	psql, err := pgtest.Binary("psql")
	require.NoError(t, err)
	for _, options := range []pgddl.Options{usual, {Owners: true}} {
		dump, restored := dumped(t, original.read(), options), newDatabase(t)
		load := exec.CommandContext(t.Context(), psql, "-Xq", "-v", "ON_ERROR_STOP=1", restored.url)
		load.Stdin = strings.NewReader(dump)
		output, err := load.CombinedOutput()
		require.NoError(t, err, string(output))

		assert.Equal(t, original.pgDump(), restored.pgDump())
		assert.Equal(t, dump, dumped(t, restored.read(), options), "the order does not depend on history")
	}
}

func TestADumpRebuildsWhatDependsOnTheOrderOfStatements(t *testing.T) {
	t.Parallel()
	const (
		two, three = " int GENERATED ALWAYS AS (a * 2) STORED", " int GENERATED ALWAYS AS (a * 3) STORED"
		parent     = "CREATE TABLE p (a int);"
		parted     = "CREATE TABLE p (a int NOT NULL) PARTITION BY LIST (a);"
		partition  = "CREATE TABLE t PARTITION OF p DEFAULT;"
		i, j       = "CREATE UNIQUE INDEX i ON p (a);", "CREATE UNIQUE INDEX j ON p (a DESC);"
		key        = "ALTER TABLE p ADD CONSTRAINT k UNIQUE (a);"
	)
	db := newDatabase(t)
	for _, sql := range []string{
		parent + "CREATE TABLE t (c" + two + ") INHERITS (p); ALTER TABLE p ADD c" + three,
		parent + "CREATE TABLE t (x int, c" + two + ") INHERITS (p); ALTER TABLE p ADD c" + three +
			", ADD d int NOT NULL DEFAULT 1 CHECK (d > 0), ADD e serial UNIQUE, ADD f text; ALTER TABLE t ADD y int;" +
			"ALTER TABLE ONLY p ALTER f SET STORAGE MAIN; CREATE TABLE other (z int) INHERITS (p)",
		parent + "CREATE TABLE m () INHERITS (p); CREATE TABLE g (c" + two + ") INHERITS (m);" +
			"ALTER TABLE p ADD c" + three,
		parent + "CREATE TABLE t (c int) INHERITS (p); ALTER TABLE p ADD c" + three,
		parent + "CREATE TABLE q (a int, c" + two + "); CREATE TABLE t () INHERITS (p, q); ALTER TABLE p ADD c" + three,
		parent + "CREATE TABLE q (a int, c" + two + "); CREATE TABLE t () INHERITS (q, p); ALTER TABLE p ADD c" + three,
		parent + "CREATE TABLE q (a int, c" + two + "); CREATE TABLE t () INHERITS (q, p); ALTER TABLE p ADD c int",
		parted + partition + i + j, parted + partition + j + i, parted + j + i + partition, parted + partition + i + key,
		parted + partition + key + i + "ALTER TABLE p ADD PRIMARY KEY (a)",
		parted + partition + j + "CREATE UNIQUE INDEX a_own ON t (a)",
		parted + "CREATE TABLE t PARTITION OF p DEFAULT PARTITION BY LIST (a);" +
			"CREATE TABLE u PARTITION OF t DEFAULT;" + j + i,
	} {
		wanted := db.after(sql)
		dump := dumped(t, wanted, usual)
		got := db.after(dump)
		assert.Empty(t, append(schema.Diff(got, wanted), pgddl.Unmet(got, wanted, usual)...), dump)
	}

	// The server matches a new partition's indexes with its parent's in the order in which those were made.
	db.exec(parted + j + key + i)
	db.migrate(db.after(partition), usual)
}

func TestEveryKindOfObjectIsDroppedAndMade(t *testing.T) {
	t.Parallel()
	db := everything(t)
	full, want := db.read(), db.pgDump()
	db.migrate(newDatabase(t).read(), usual)
	db.migrate(full, usual)
	assert.Equal(t, want, db.pgDump())
}

func TestRowsCanBeLoadedBetweenThePartsOfABuild(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	wanted := db.after(`
		CREATE TABLE a (id int PRIMARY KEY, next int REFERENCES a);
		CREATE TABLE empty (a int REFERENCES a);
		ALTER TABLE a ADD CHECK (id > 5) NOT VALID;
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
		CREATE TRIGGER refuse BEFORE INSERT ON a EXECUTE FUNCTION refuse();
		CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM a`)
	beforeRows, afterwards, err := pgddl.Build(wanted, usual, "public.a")
	require.NoError(t, err)
	db.exec(pgddl.Script(beforeRows) + "INSERT INTO a VALUES (1, 2); INSERT INTO a VALUES (2);" +
		pgddl.Script(afterwards))
	db.requireSchema(wanted, "the build")
	assert.Equal(t, "[2]\n", db.query("TABLE counted"))
	assert.Contains(t, pgddl.Script(beforeRows), "a integer REFERENCES a (id)")
}

func TestSQLWithoutItsSchemaWorksInAnother(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	const sql = `CREATE TYPE mood AS ENUM ('public.t'); CREATE SEQUENCE s;
		CREATE TABLE t (id serial PRIMARY KEY, n int DEFAULT nextval('s') REFERENCES t, m mood DEFAULT 'public.t');
		CREATE FUNCTION f(m mood) RETURNS SETOF t BEGIN ATOMIC SELECT * FROM t; END;
		COMMENT ON COLUMN t.m IS 'public.t';
		CREATE VIEW v AS SELECT * FROM f('public.t')`
	const inTenant = "CREATE SCHEMA tenant; SET LOCAL search_path = tenant;"
	assert.Empty(t, schema.Diff(db.after(inTenant+sql), db.after(inTenant+dumped(t, db.after(sql), usual))))
}

// BenchmarkScale should take about ten times as long for ten times the tables.
func BenchmarkScale(b *testing.B) {
	for _, tables := range []int{500, 5000} {
		db := newDatabase(b)
		db.exec("CREATE TABLE t0 (id bigint PRIMARY KEY)")
		for i := 1; i < tables; i++ {
			db.exec(fmt.Sprintf(`CREATE TABLE t%[1]d (id bigserial PRIMARY KEY, parent bigint REFERENCES t%[2]d,
				name text NOT NULL CHECK (name <> ''), n int DEFAULT 0, at timestamptz DEFAULT now());
				CREATE INDEX ON t%[1]d (name)`, i, i-1))
		}
		from := db.read()
		for i := 1; i < tables; i += 2 {
			db.exec(fmt.Sprintf("ALTER TABLE t%[1]d ADD more int UNIQUE, DROP at, ALTER n TYPE bigint", i))
		}
		to := db.read()
		for _, job := range []struct {
			name string
			run  func()
		}{
			{"read", func() { db.read() }},
			{"dump", func() { dumped(b, to, usual) }},
			{"plan", func() {
				_, err := pgddl.Plan(from, to, usual)
				require.NoError(b, err)
			}},
		} {
			b.Run(fmt.Sprintf("%s/%d", job.name, tables), func(b *testing.B) {
				for b.Loop() {
					job.run()
				}
			})
		}
	}
}
