package mapbroker_test

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres"
)

var nestedPrefixes = mapbroker.WithVariants(mapbroker.Variant{Prefix: "app_"}, mapbroker.Variant{Prefix: "app_bin_"})

func TestOnePrefixMayStartAnother(t *testing.T) {
	t.Parallel()
	template := release{"CREATE TABLE IF NOT EXISTS __PREFIX__bin_log (id INTEGER, n INTEGER);"}
	const short = "ALTER TABLE app_bin_log ADD IF NOT EXISTS n INTEGER;"
	const long = "ALTER TABLE app_bin_bin_log ADD IF NOT EXISTS n INTEGER;"
	require.NoError(t, template.then(short+long).offline(t, nestedPrefixes).PlanFrom(t.Context(), io.Discard, 1))
	require.ErrorContains(t,
		template.then(long).offline(t, nestedPrefixes).PlanFrom(t.Context(), io.Discard, 1), "but not app_bin_log")
}

func TestVariantsMayNotCollide(t *testing.T) {
	t.Parallel()
	r := release{
		"CREATE TABLE IF NOT EXISTS __PREFIX__log (id INTEGER);\nCREATE TABLE IF NOT EXISTS __PREFIX__bin_log (id INTEGER);",
	}
	_, err := mapbroker.New(postgres.Offline(), r.source(), nestedPrefixes)
	require.ErrorContains(t, err, "schema.sql:1")
	require.ErrorContains(t, err, "app_bin_log is also what line 2 creates")
}

func TestMigrationMayUseNamesThatTheTemplateSpellsOut(t *testing.T) {
	t.Parallel()
	r := v2.plus(`
		CREATE INDEX IF NOT EXISTS cf_map_state_gin ON cf_map_state USING gin (data);
		DO $$ BEGIN GRANT SELECT ON __PREFIX__state TO cf_map_reader; END $$;`).
		then(both("GRANT SELECT ON __PREFIX__state TO cf_map_reader;"))
	require.NoError(t, r.offline(t).PlanFrom(t.Context(), io.Discard, 1))
}

func TestShardTableMayLieInAnotherSchema(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	r := release{
		`CREATE SCHEMA IF NOT EXISTS "Bro'k%er"; ` +
			`CREATE TABLE IF NOT EXISTS "Bro'k%er".__PREFIX__shard_lock (shard_id INTEGER PRIMARY KEY);`,
	}
	db.start(r, mapbroker.WithNumShards(4))
	assert.Equal(t, "4", db.text(`SELECT count(*) FROM "Bro'k%er".cf_binary_map_shard_lock`))
	require.ErrorIs(t, db.refuse(r, mapbroker.WithNumShards(5)), mapbroker.ErrShardCount)
	require.ErrorIs(t, db.broker(r, mapbroker.WithNumShards(5)).Check(t.Context()), engine.ErrSchemaBehind)
}

func TestNewIndexGoesToTheTableThatReplacesAnother(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	const plain = "CREATE TABLE IF NOT EXISTS __PREFIX__stream (id BIGINT)"
	db.start(release{plain})
	db.start(release{
		plain + " PARTITION BY RANGE (id); CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__stream_id ON __PREFIX__stream (id);",
		both(`DO $$ BEGIN IF to_regclass('__PREFIX__stream_old') IS NULL THEN
			ALTER TABLE __PREFIX__stream RENAME TO __PREFIX__stream_old;
			CREATE TABLE __PREFIX__stream (id BIGINT) PARTITION BY RANGE (id);
		END IF; END $$;`),
	})
	assert.Equal(t, "cf_map_stream", db.text("SELECT tablename FROM pg_indexes WHERE indexname = 'cf_map_stream_id'"))
}

func TestTableThatAMigrationDropsShowsAnEarlierInstall(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec(both("CREATE TABLE __PREFIX__old AS SELECT 'kept' AS key;"))
	db.start(v1.then(both(`DO $$ BEGIN IF to_regclass('__PREFIX__old') IS NOT NULL THEN
		INSERT INTO __PREFIX__state SELECT key FROM __PREFIX__old;
		DROP TABLE __PREFIX__old;
	END IF; END $$;`)))
	assert.Equal(t, "kept", db.text("SELECT max(key) FROM cf_map_state"))
}

func TestMigrationRetiresAFunctionHoweverItNamesIt(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1)
	db.start(v1.with("p_key TEXT", "p_key VARCHAR").
		then(both("DROP FUNCTION IF EXISTS public.__PREFIX__publish(TEXT), __PREFIX__other();")))
	assert.Equal(t, "2", db.retired())
}

func TestNothingNewStaysWithWhatAMigrationSetsAside(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(release{"CREATE TABLE __PREFIX__topic (id INTEGER UNIQUE); CREATE TABLE __PREFIX__state (n TEXT);"})
	latest := release{`
		CREATE TABLE __PREFIX__topic_old (id INTEGER CONSTRAINT __PREFIX__topic_id_key UNIQUE);
		CREATE TABLE __PREFIX__topic (id BIGINT UNIQUE);
		CREATE TABLE __PREFIX__member (topic BIGINT REFERENCES __PREFIX__topic (id));
		CREATE TABLE __PREFIX__state (n_old TEXT, n INTEGER);
		CREATE UNIQUE INDEX __PREFIX__state_n ON __PREFIX__state (n);`,
		both("ALTER TABLE __PREFIX__topic RENAME TO __PREFIX__topic_old; " +
			"ALTER TABLE __PREFIX__state RENAME n TO n_old; ALTER TABLE __PREFIX__state ADD n INTEGER;"),
	}
	db.start(latest)
	db.requireLikeFresh(latest)
}

func prefixed(prefixes ...string) engine.Option {
	var variants []mapbroker.Variant
	for _, prefix := range prefixes {
		variants = append(variants, mapbroker.Variant{
			Prefix:       prefix,
			Placeholders: map[string]string{"__DATA_TYPE__": "JSONB"},
		})
	}
	return mapbroker.WithVariants(variants...)
}

var (
	templated   = mapbroker.WithTemplatedMigrations()
	templatedV2 = release{v2[0], "ALTER TABLE __PREFIX__state ADD COLUMN ttl INTEGER;"}
)

func TestAnyPrefixThatPostgresTakesIsTaken(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"Prod_", "é$_", "x", strings.Repeat("p", 56), strings.Repeat("é", 28)} {
		db := newDatabase(t)
		db.start(v1, prefixed(prefix), mapbroker.WithNumShards(2))
		db.start(templatedV2, prefixed(prefix), mapbroker.WithNumShards(2), templated)
		assert.Equal(t, "two 2",
			db.text("SELECT "+prefix+"publish('a') || ' ' || schema_version FROM "+prefix+"schema_version"))
	}
}

func TestTemplatedMigrationRunsForEachVariantThatNeedsIt(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1, prefixed("behind_"))
	db.start(templatedV2, prefixed("current_"), templated)
	result := db.start(templatedV2, prefixed("current_", "behind_", "absent_"), templated)
	assert.Equal(t, []string{"migrations/002.sql", "schema.sql"}, stepNames(result))
	assert.Equal(t, "3", db.text("SELECT count(*) FROM information_schema.columns WHERE column_name = 'ttl'"))
	assert.ErrorContains(t,
		db.refuse(templatedV2.then("ALTER TABLE __PREFX__state ADD a INT;"), prefixed("behind_"), templated),
		"no variant has a value for __PREFX__")
}

func TestEachVariantsMigrationHasASessionOfItsOwn(t *testing.T) {
	t.Parallel()
	db, both := newDatabase(t), prefixed("a_", "b_")
	db.start(release{keysOnly}, both)
	db.start(release{keysOnly, `
		CREATE TEMP TABLE IF NOT EXISTS work AS SELECT '__PREFIX__' AS k;
		INSERT INTO __PREFIX__state SELECT k || current_setting('enable_seqscan') FROM work;
		SET enable_seqscan = off;`}, both, templated)
	assert.Equal(t, "a_on b_on", db.text("SELECT a.k || ' ' || b.k FROM a_state a, b_state b"))
}

func TestMigrationMayNotNameAnotherInstall(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	for _, prefix := range []string{"eu_", "us_", "eu_west_"} {
		db.start(v1, prefixed(prefix))
	}
	for migration, name := range map[string]string{
		"ALTER TABLE us_state ADD a INT;":                             "us_state",
		"ALTER TABLE eu_state ADD a INT; CREATE TABLE us_new ();":     "us_new",
		"DO $$ BEGIN EXECUTE 'DROP INDEX eu_west_state_data'; END $$": "eu_west_state_data",
		"DROP INDEX IF EXISTS cf_map_state_data;":                     "cf_map_state_data",
	} {
		assert.ErrorContains(t, db.refuse(v1.then(migration), prefixed("eu_")), "the migration names "+name+", and")
	}
	db.start(v1.then("-- pawl:allow both-prefixes takes over its rows\nINSERT INTO eu_state TABLE us_state;"),
		prefixed("eu_"))
	db.start(v1.then("SELECT;",
		"-- pawl:allow both-prefixes takes over its rows\nINSERT INTO __PREFIX__state TABLE us_state;"),
		prefixed("eu_", "eu_west_"), templated)
}

func TestComponentHasItsOwnTableNames(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1.with("shard_lock", "control_shards"), prefixed("cf_"), mapbroker.WithNumShards(3),
		mapbroker.WithVersionTable("control_version"), mapbroker.WithShardTable("control_shards"))
	assert.Equal(t, "3", db.text("SELECT count(*) FROM cf_control_shards, cf_control_version"))
	assert.Empty(t, db.text("SELECT to_regclass('cf_schema_version')"))
}
