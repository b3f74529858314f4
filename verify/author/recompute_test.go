package author_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/verify/author"
)

const folding = `CREATE FUNCTION fold(int) RETURNS int IMMUTABLE RETURN $1 * @;
	CREATE FUNCTION wrap(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN public.fold($1); END';`

func TestDiffComputesAgainWhatAChangedFunctionHasComputed(t *testing.T) {
	t.Parallel()
	const keyed = "CREATE TABLE t (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (wrap(n)) STORED);"
	const stale, missed = "SELECT count(*) FROM t WHERE g <> n * 3", "SELECT count(*) - 1 FROM t WHERE fold(n) = 21"
	for name, c := range map[string]struct {
		schema, wrong string
		blocks        bool
	}{
		"indexes and a check": {
			schema: `CREATE TABLE t (id int, n int CHECK (fold(n) > 0));
				CREATE UNIQUE INDEX direct ON t (fold(n)); CREATE INDEX wrapped ON t (id) WHERE wrap(n) = 21;`,
			wrong: missed + " AND id IN (SELECT id FROM t WHERE wrap(n) = 21)",
		},
		"a partitioned index": {
			schema: `CREATE TABLE t (id int, n int) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF t DEFAULT;
				CREATE INDEX direct ON t (fold(n));`,
			wrong: missed,
		},
		"a stored column": {schema: keyed + "CREATE INDEX ON t (g); ALTER TABLE t ADD CHECK (g = fold(n));", wrong: stale},
		"one whose trigger skips updates": {
			schema: keyed + "CREATE TRIGGER z BEFORE UPDATE ON t FOR EACH ROW " +
				"EXECUTE FUNCTION suppress_redundant_updates_trigger();",
			wrong: stale, blocks: true,
		},
		"one that reads only the key": {schema: strings.Replace(keyed, "wrap(n)", "wrap(id)", 1), wrong: stale, blocks: true},
		"a materialized view": {
			schema: keyed + `CREATE VIEW v AS SELECT id, fold(n) AS f, g FROM t;
				CREATE MATERIALIZED VIEW m AS TABLE v; CREATE UNIQUE INDEX ON m (id);`,
			wrong: "SELECT count(*) FROM m WHERE f <> id * 3 OR g <> f",
		},
		"one on another": {
			schema: `CREATE TABLE t (id int, n int); CREATE MATERIALIZED VIEW z AS SELECT n, fold(n) AS f FROM t;
				CREATE MATERIALIZED VIEW m AS TABLE z;`,
			wrong: "SELECT abs(count(*) - (SELECT count(*) FROM t)) FROM m WHERE f = n * 3", blocks: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			schema := folding + c.schema
			p := newProject(t, author.SQLQueue(), files{"0001_a.sql": strings.ReplaceAll(schema, "@", "2")})
			migrate := func(db database) {
				queue, err := sqlqueue.New(db.driver, p.Source)
				require.NoError(t, err)
				_, err = queue.Migrate(t.Context())
				require.NoError(t, err)
			}
			// On a small table marked statements run in place.
			databases := map[string]database{"10": newDatabase(t), "3000": newDatabase(t)}
			for rows, db := range databases {
				migrate(db)
				db.exec("INSERT INTO t (id, n) SELECT n, n FROM generate_series(1, " + rows + ") n")
			}
			draft, _ := p.diff(author.DiffOptions{To: author.SQL(strings.ReplaceAll(schema, "@", "3"))})
			t.Log(draft.SQL, draft.Notes, draft.Verified.Findings)
			require.Equal(t, c.blocks, strings.Contains(draft.SQL, "This blocks"))
			for _, db := range databases {
				migrate(db)
				db.exec("DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET enable_seqscan = off', current_database()); END $$")
				require.Equal(t, "0", db.text(c.wrong))
			}
		})
	}
}

func TestDiffRebuildsNothingForAHintToThePlanner(t *testing.T) {
	t.Parallel()
	schema := strings.ReplaceAll(folding, "@", "2") + "CREATE TABLE t (n int); CREATE INDEX ON t (wrap(n));"
	p := newProject(t, author.SQLQueue(), files{"0001_a.sql": schema})
	draft, _ := p.diff(author.DiffOptions{To: author.SQL(schema + "ALTER FUNCTION fold PARALLEL SAFE COST 5;")})
	require.NotContains(t, draft.SQL, "INDEX")
}

func TestDiffNamesAPartitionKeyThatAChangedFunctionHasComputed(t *testing.T) {
	t.Parallel()
	const schema = folding + "CREATE TABLE parted (n int) PARTITION BY LIST (wrap(n));"
	p := newProject(t, author.SQLQueue(), files{"0001_a.sql": strings.ReplaceAll(schema, "@", "2")})
	draft, _ := p.diff(author.DiffOptions{To: author.SQL(strings.ReplaceAll(schema, "@", "3"))})
	require.Len(t, draft.Notes, 1)
	require.Contains(t, draft.Notes[0], "The rows of parted stay in the partitions that the old fold(integer) chose")
}

func TestDiffOfATemplateComputesAgainWhatAChangedFunctionHasComputed(t *testing.T) {
	t.Parallel()
	const (
		columns = ", n int"
		fold    = "CREATE OR REPLACE FUNCTION __PREFIX__fold(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS "
		helper  = "CREATE OR REPLACE FUNCTION __PREFIX__three() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 3';"
		index   = "CREATE INDEX IF NOT EXISTS __PREFIX__folded ON __PREFIX__state (__PREFIX__fold(n));"
	)
	old := template(columns, fold+"'BEGIN RETURN $1 * 2; END';"+index)
	p := newProject(t, author.MapBroker(), old)
	databases := map[string]database{"10": newDatabase(t), "3000": newDatabase(t)}
	for rows, db := range databases {
		db.mapbroker(p.Source)
		db.exec("INSERT INTO cf_map_state (key, n) SELECT n, n FROM generate_series(1, " + rows + ") n")
	}
	p.write(template(columns, helper+fold+"'BEGIN RETURN $1 * public.__PREFIX__three(); END';"+index))
	draft, _ := p.diff(against(old))
	t.Log(draft.SQL, draft.Notes)
	require.Empty(t, rulesBroken(draft))
	for _, db := range databases {
		db.mapbroker(p.Source)
		db.exec("DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET enable_seqscan = off', current_database()); END $$")
		require.Equal(t, "7", db.text("SELECT max(key) FROM cf_map_state WHERE cf_map_fold(n) = 21"))
	}
}
