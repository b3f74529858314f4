package mapbroker_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func TestThreeBuildsStartInAnyOrder(t *testing.T) {
	t.Parallel()
	builds := map[rune]release{'1': v1, '2': v2, '3': v3}
	calls := map[rune]string{'1': "'k'", '2': "'k', 1", '3': "'k', 1, 't'"}
	for _, order := range []string{"1231", "1323", "2132", "2312", "3123", "3213"} {
		t.Run(order, func(t *testing.T) {
			db := newDatabase(t)
			for i, build := range order {
				db.start(builds[build])
				for _, serving := range order[:i+1] {
					db.exec("SELECT cf_map_publish(" + calls[serving] + ")")
					require.NoError(t, db.broker(builds[serving]).Check(t.Context()))
				}
			}
			assert.Equal(t, "3 3", db.versions())
			db.requireLikeFresh(v3)
		})
	}
}

func TestOlderBuildRestoresFunctionsOnly(t *testing.T) {
	t.Parallel()
	old := v1.plus(`CREATE TABLE IF NOT EXISTS __PREFIX__gone (n INTEGER); ` +
		`INSERT INTO __PREFIX__state VALUES ('seed') ON CONFLICT DO NOTHING;` +
		function("secret()", "INTEGER", "1") + "REVOKE ALL ON FUNCTION __PREFIX__secret() FROM PUBLIC;")
	newer := v1.with("'one'", "'newer'").
		then(both("DROP TABLE IF EXISTS __PREFIX__gone; DROP FUNCTION IF EXISTS __PREFIX__secret();"))
	db := newDatabase(t)
	db.start(newer)

	assert.False(t, db.start(old, mapbroker.WithKeepNewerFunctions()).Changed)
	assert.Equal(t, "newer", db.text("SELECT cf_map_publish('a')"))

	assert.True(t, db.start(old).Changed)
	assert.Equal(t, "one", db.text("SELECT cf_map_publish('a')"))
	assert.Equal(t, "2 2", db.versions())
	assert.Empty(t, db.text("SELECT to_regclass('cf_map_gone')"))
	assert.Equal(t, "a", db.text("SELECT string_agg(key, ' ') FROM cf_map_state"))
	assert.Equal(t, "f", db.text("SELECT has_function_privilege('pg_monitor', 'cf_map_secret()', 'EXECUTE')"))

	assert.True(t, db.start(newer).Changed)
	assert.Equal(t, "newer", db.text("SELECT cf_map_publish('a')"))
}

func TestRollbackMovesViewsToTheRestoredFunction(t *testing.T) {
	t.Parallel()
	for _, view := range []string{
		"CREATE OR REPLACE VIEW __PREFIX__v AS SELECT __PREFIX__publish('x') AS answer;",
		"DROP VIEW IF EXISTS __PREFIX__v; CREATE VIEW __PREFIX__v AS SELECT __PREFIX__publish('x') AS answer;",
	} {
		db := newDatabase(t)
		db.start(v2.plus(view))
		db.start(v1.plus(view), mapbroker.WithRestoreAllFunctions())
		assert.Equal(t, "one", db.text("SELECT answer FROM cf_map_v"))
		db.start(v2.plus(view))
		assert.Equal(t, "two", db.text("SELECT answer FROM cf_map_v"))
	}
}

func TestSharesADatabaseWithBuildsFromBeforePawl(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.installWithoutPawl(v1)
	db.start(v2)

	// The old build lowers the version, and makes calls ambiguous with its overload.
	db.installWithoutPawl(v1)
	assert.Equal(t, []string{"migrations/002.sql", "schema.sql"}, stepNames(db.start(v2)))
	assert.Equal(t, "two", db.text("SELECT cf_map_publish('a')"))

	db.installWithoutPawl(v2.with("'two'", "'overwritten'"))
	db.start(v2)
	assert.Equal(t, "two", db.text("SELECT cf_map_publish('a')"))

	db.installWithoutPawl(v3)
	db.start(v2)
	assert.Equal(t, "three", db.text("SELECT cf_map_publish('a')"))
	assert.Equal(t, "3 3", db.versions())
	db.start(v3)
	db.requireLikeFresh(v3)
}

func TestRoleThatMayNotRunDDL(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.installWithoutPawl(v1)
	reader := db.reader()
	assert.Equal(t, 1, roundTrips(reader, v1, ensure(t)), "no fingerprint is recorded, and the probe passes")

	_, err := reader.broker(v1.with("'one'", "'other'")).EnsureSchema(t.Context())
	require.ErrorContains(t, err, "42501")

	assert.True(t, db.start(v1).Changed, "a role that can records the fingerprint")
	assert.False(t, reader.start(v1).Changed)

	db.start(v2)
	assert.False(t, reader.start(v1).Changed, "an old node restarts on a newer database")
	_, err = reader.broker(v3).EnsureSchema(t.Context())
	require.ErrorContains(t, err, "42501")
}

func TestOwnerNeedsNoMoreThanItsSchema(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	role, url := pgtest.Role(t, db.url)
	db.exec("CREATE SCHEMA app AUTHORIZATION " + role +
		"; DO $$ BEGIN EXECUTE format('REVOKE TEMPORARY ON DATABASE %I FROM PUBLIC', current_database()); END $$")
	for _, r := range []release{v1, v3, v2} {
		db.at(url).start(r, engine.WithSchema("app"), mapbroker.WithNumShards(2), mapbroker.WithRestoreAllFunctions())
	}
	assert.Equal(t, "two", db.text("SET search_path = app; SELECT cf_map_publish('a')"))
}

func TestGate(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	require.ErrorIs(t, db.broker(v1).Check(t.Context()), engine.ErrSchemaMissing)
	db.start(v1)
	reader := db.reader()
	for name, c := range map[string]struct {
		release release
		lacks   string
	}{
		"a migration":    {v2, "needs version 2"},
		"a table":        {v1.plus("CREATE TABLE __PREFIX__more ();"), "cf_map_more"},
		"a unique index": {v1.plus("CREATE UNIQUE INDEX __PREFIX__one ON __PREFIX__state (data);"), "cf_map_one"},
		"a function":     {v1.plus(function("f()", "INTEGER", "1")), "cf_map_f"},
		"a parameter":    {withTTL, "cf_map_publish"},
		"a plain index":  {v1.plus("CREATE INDEX __PREFIX__any ON __PREFIX__state (data);"), ""},
		"a body":         {v1.with("'one'", "'other'"), ""},
	} {
		err := reader.broker(c.release).Check(t.Context())
		if c.lacks == "" {
			assert.NoError(t, err, name)
		} else if assert.ErrorIs(t, err, engine.ErrSchemaBehind, name) {
			assert.ErrorContains(t, err, c.lacks, name)
		}
	}
}

func TestShardRows(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	rows := func() string {
		return db.text(`SELECT (SELECT string_agg(shard_id::text, '' ORDER BY shard_id) FROM cf_map_shard_lock) || ' ' ||
			(SELECT string_agg(shard_id::text, '' ORDER BY shard_id) FROM cf_binary_map_shard_lock)`)
	}
	db.start(v1)
	require.ErrorIs(t, db.broker(v1, mapbroker.WithNumShards(4)).Check(t.Context()), engine.ErrSchemaBehind)
	db.start(v1, mapbroker.WithNumShards(4))
	assert.Equal(t, "0123 0123", rows())

	for _, r := range []release{v1, v2} {
		require.ErrorIs(t, db.refuse(r, mapbroker.WithNumShards(6)), mapbroker.ErrShardCount)
	}
	require.ErrorIs(t, db.refuse(v1, mapbroker.WithNumShards(6), mapbroker.WithReshardFrom(5)), mapbroker.ErrShardCount)
	require.ErrorIs(t, db.broker(v1, mapbroker.WithNumShards(6)).Check(t.Context()), mapbroker.ErrShardCount)

	db.start(v1, mapbroker.WithNumShards(6), mapbroker.WithReshardFrom(4))
	assert.Equal(t, "012345 012345", rows())
	db.start(v2, mapbroker.WithNumShards(2), mapbroker.WithReshardFrom(6))
	assert.Equal(t, "01 01", rows())
	require.ErrorIs(t, db.refuse(v1, mapbroker.WithNumShards(6), mapbroker.WithReshardFrom(4)), mapbroker.ErrShardCount)

	db.exec(both("DROP TABLE __PREFIX__schema_version;"))
	require.ErrorContains(t, db.refuse(v2, mapbroker.WithNumShards(6)), "cf_map_shard_lock has rows for 2 shards")
}

func TestShardRowsSeededByTheTemplateAreOverruled(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1.plus("INSERT INTO __PREFIX__shard_lock SELECT generate_series(0, 15) ON CONFLICT DO NOTHING;"),
		mapbroker.WithNumShards(3))
	assert.Equal(t, "3", db.text("SELECT count(*) FROM cf_map_shard_lock"))
}

func TestRollbackToAFunctionThatNoLongerFits(t *testing.T) {
	t.Parallel()
	old := v1.plus(function("list()", "SETOF __PREFIX__state", "key, data FROM __PREFIX__state"))
	db := newDatabase(t)
	db.start(v2.plus(function("list()", "SETOF __PREFIX__state", "key, data, ttl FROM __PREFIX__state")))
	err := db.refuse(old)
	assert.ErrorContains(t, err, "db/schema.sql:10:")
	assert.ErrorContains(t, err, "use WithKeepNewerFunctions")
	db.start(old, mapbroker.WithKeepNewerFunctions())
}

func TestShardRowsNeedNoDDL(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec(generate(t, v1.offline(t)) + "GRANT INSERT ON cf_map_shard_lock, cf_binary_map_shard_lock TO PUBLIC")
	assert.True(t, db.reader().start(v1, mapbroker.WithNumShards(4)).Changed)
	assert.Equal(t, "4", db.text("SELECT count(*) FROM cf_binary_map_shard_lock"))
}

func TestContractSparesCallsOfRestoredFunctions(t *testing.T) {
	t.Parallel()
	writer := v1.with("(key) VALUES (p_key)", "(key, data) VALUES (p_key, NULL)")
	stopped := v1.then("-- Stops using the column.")
	contract := stopped.with(", data __DATA_TYPE__", "",
		"CREATE INDEX IF NOT EXISTS __PREFIX__state_data ON __PREFIX__state (data);", "").
		then("-- pawl:min-build 2\n" + both("ALTER TABLE __PREFIX__state DROP COLUMN IF EXISTS data;"))
	db := newDatabase(t)
	db.start(stopped)
	db.start(writer)

	lingering := contract.plus(`DO $$ BEGIN
		WHILE EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'cf_map_state'::regclass AND attisdropped)
			AND NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'cf_map_state'::regclass AND NOT granted)
				LOOP PERFORM pg_sleep(0.01); END LOOP; END $$;`)
	broker, refused := db.broker(lingering), make(chan error, 1)
	go func() { refused <- ensure(t)(broker) }()
	db.awaitLock("relation = 'cf_binary_map_state'::regclass AND mode = 'AccessExclusiveLock' AND granted")
	assert.Equal(t, "one", db.text("SELECT cf_map_publish('spared')"))
	require.ErrorContains(t, <-refused, "a node of version 1 has restored its functions")

	db.start(contract)
	assert.Equal(t, "3 3", db.versions(), "with no call under way it goes ahead")
}

func TestReshardFollowsAnyCount(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	for _, shards := range []int{4, 7, 2} {
		db.start(v1, mapbroker.WithNumShards(shards), mapbroker.WithReshard())
		assert.Equal(t, strconv.Itoa(shards), db.text("SELECT count(*) FROM cf_binary_map_shard_lock"))
	}
}

func TestNewerDatabaseCanBeRefused(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v2, mapbroker.WithRefuseNewer())
	require.ErrorIs(t, db.refuse(v1, mapbroker.WithRefuseNewer()), engine.ErrSchemaTooNew)
	require.ErrorIs(t, db.broker(v1, mapbroker.WithRefuseNewer()).Check(t.Context()), engine.ErrSchemaTooNew)
}
