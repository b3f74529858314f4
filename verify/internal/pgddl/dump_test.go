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
		ALTER TABLE a ADD CHECK (id > 5) NOT VALID;
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
		CREATE TRIGGER refuse BEFORE INSERT ON a EXECUTE FUNCTION refuse();
		CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM a`)
	beforeRows, afterwards, err := pgddl.Build(wanted, usual)
	require.NoError(t, err)
	db.exec(pgddl.Script(beforeRows) + "INSERT INTO a VALUES (1, 2); INSERT INTO a VALUES (2);" +
		pgddl.Script(afterwards))
	db.requireSchema(wanted, "the build")
	assert.Equal(t, "[2]\n", db.query("TABLE counted"))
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
