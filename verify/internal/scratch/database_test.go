package scratch_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// onDatabase calls test with a database at version 1, and a function that runs
// SQL there under watch.
func onDatabase(
	t *testing.T, first string, test func(db *scratch.Database, watch func(sql string) rehearsal.Upgrade),
) {
	url := os.Getenv("TEST_POSTGRES_URL")
	if url == "" {
		t.Skip("this test needs PostgreSQL: set TEST_POSTGRES_URL")
	}
	server, err := scratch.Open(t.Context(), url)
	require.NoError(t, err)
	defer server.Close(t.Context())
	require.NoError(t, server.Use(t.Context(), func(db *scratch.Database) error {
		files := source.FS(fstest.MapFS{"0001_first.sql": {Data: []byte(first)}}, ".")
		_, err := sqlqueue.Open(t.Context(), db.Driver(), files, sqlqueue.WithMigrate())
		require.NoError(t, err)
		test(db, func(sql string) rehearsal.Upgrade {
			script, err := sqltext.Postgres.Parse("next.sql", sql)
			require.NoError(t, err)
			upgrade, err := db.Watch(t.Context(), func() error { return db.Apply(t.Context(), script.Statements) })
			require.NoError(t, err)
			return upgrade
		})
		return nil
	}))
}

func TestWhatIsObservedIsWhatWholeSnapshotsShow(t *testing.T) {
	t.Parallel()
	first := "CREATE TABLE jobs (id serial PRIMARY KEY);"
	onDatabase(t, first, func(db *scratch.Database, watch func(string) rehearsal.Upgrade) {
		listed := func(differences []schema.Difference) (list []string) {
			for _, d := range differences {
				left, right := d.Sides()
				list = append(list, fmt.Sprint(d.Object(), d.Left == nil, d.Right == nil, left, right))
			}
			return list
		}
		before, err := db.Snapshot(t.Context())
		require.NoError(t, err)
		for _, sql := range []string{
			"CREATE TYPE mood AS ENUM ('low'); CREATE TYPE pair AS (a int); " +
				"CREATE DOMAIN rank AS int; ALTER TABLE jobs ADD mood mood",
			"CREATE TABLE events (n int) PARTITION BY LIST (n); DO $$ BEGIN FOR i IN 1..40 LOOP " +
				"EXECUTE format('CREATE TABLE e%s PARTITION OF events FOR VALUES IN (%1$s)', i); END LOOP; END $$",
			"ALTER TABLE events ADD job_id int REFERENCES jobs; CREATE INDEX by_job ON events (job_id); SELECT 1",
			"CREATE FUNCTION one() RETURNS int LANGUAGE sql AS 'SELECT 1'; CREATE VIEW ones AS SELECT one()",
			"DO $$ BEGIN EXECUTE 'GRANT SELECT ON jo' || 'bs TO PUBLIC'; " +
				"EXECUTE 'ALTER DOMAIN ra' || 'nk ADD CHECK (VALUE > 0)'; END $$",
			"DO $$ BEGIN EXECUTE 'CREATE OR REPLACE FUNCTION o' || 'ne() RETURNS int LANGUAGE sql AS ''SELECT 2'''; END $$",
			"COMMENT ON TYPE pair IS 'two'; COMMENT ON CONSTRAINT jobs_pkey ON jobs IS 'key'; " +
				"GRANT UPDATE (id) ON jobs TO PUBLIC",
			"CREATE FUNCTION ranked(rank) RETURNS int LANGUAGE sql AS 'SELECT 1'",
			"ALTER DOMAIN rank RENAME TO grade",
			`CREATE COLLATION plain FROM "C"`,
			"ALTER DEFAULT PRIVILEGES GRANT USAGE ON SEQUENCES TO PUBLIC",
			"COMMENT ON SCHEMA public IS 'ours'",
			"ALTER INDEX e1_job_id_idx RENAME TO first_by_job; ALTER SEQUENCE jobs_id_seq CACHE 3",
			"DROP FUNCTION one CASCADE; DROP TYPE mood CASCADE; DROP INDEX by_job",
			"CREATE SCHEMA app; ALTER TABLE events SET SCHEMA app; ALTER SCHEMA app RENAME TO other",
			"DROP TABLE jobs CASCADE",
		} {
			upgrade := watch(sql)
			after, err := db.Snapshot(t.Context())
			require.NoError(t, err)
			want := listed(schema.Diff(before, after))
			require.NotEmpty(t, want, sql)
			assert.ElementsMatch(t, want, listed(schema.Diff(upgrade.Before, upgrade.After)), sql)
			before = after
		}
	})
}

func TestObservingReadsNoMoreOfALargerCatalog(t *testing.T) {
	t.Parallel()
	const objects = `CREATE TABLE t@ (n int DEFAULT 1 CHECK (n > 0)); COMMENT ON TABLE t@ IS 'a';
		CREATE TYPE e@ AS ENUM ('a'); CREATE FUNCTION f@() RETURNS SETOF t@ LANGUAGE sql AS 'TABLE t@';`
	const rowsRead = `(SELECT sum(pg_stat_get_xact_tuples_returned(id)) ` +
		`FROM unnest(current_setting('test.catalogs')::oid[]) id)`

	onDatabase(t, "SELECT 1;", func(db *scratch.Database, watch func(string) rehearsal.Upgrade) {
		_, err := db.Conn().Exec(t.Context(),
			"SELECT set_config('test.catalogs', array_agg(oid)::text, false) FROM pg_class WHERE oid < 16384")
		require.NoError(t, err)
		watch("CREATE TABLE costs (name text, rows int)")
		cost := func(name string) (rows int) {
			watch(strings.ReplaceAll(objects, "@", name))
			watch(strings.ReplaceAll("INSERT INTO costs SELECT '@', -"+rowsRead+`;
				ALTER TABLE t@ ADD m int; ALTER TYPE e@ ADD VALUE 'b'; ALTER FUNCTION f@ STABLE; GRANT SELECT ON t@ TO PUBLIC;
				DO $$ BEGIN ALTER TABLE t@ ADD o int; END $$;
				UPDATE costs SET rows = rows + `+rowsRead+" WHERE name = '@'", "@", name))
			require.NoError(t, db.Conn().QueryRow(t.Context(), "SELECT rows FROM costs WHERE name = $1", name).Scan(&rows))
			return rows
		}

		// The server empties its caches at times, and refilling them reads rows too.
		least := func(name string) int { return min(cost(name+"1"), cost(name+"2"), cost(name+"3")) }

		const more = 400
		small := least("_small")
		require.Positive(t, small)
		_, err = db.Conn().Exec(t.Context(), fmt.Sprintf(
			"DO $$ BEGIN FOR i IN 1..%d LOOP EXECUTE replace($sql$%s$sql$, '@', i::text); END LOOP; END $$", more, objects))
		require.NoError(t, err)
		assert.Less(t, least("_large"), small+more, "a single pass over any catalog would read that many more rows")
	})
}

func TestANewObjectIsCreditedToTheStatementThatMadeIt(t *testing.T) {
	t.Parallel()
	onDatabase(t, "SELECT 1;", func(_ *scratch.Database, watch func(string) rehearsal.Upgrade) {
		// The first time the database is empty, and is observed only at the end.
		for _, table := range []string{"a", "b"} {
			script := "CREATE TABLE @ (n int);\nALTER TABLE @ ADD m int;\nCREATE INDEX @_n ON @ (n);\nSELECT 1;"
			upgrade := watch(strings.ReplaceAll(script, "@", table))
			lines := map[string]int32{}
			for _, change := range upgrade.Changes {
				lines[change.After.Local] = change.Edits[0].Statement.Line
			}
			assert.Equal(t, map[string]int32{table: 1, "n": 1, "m": 2, table + "_n": 3}, lines)
			assert.Len(t, upgrade.Statements, 4)
		}
	})
}
