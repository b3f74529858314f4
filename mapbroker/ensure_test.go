package mapbroker_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
)

func TestInstallUpgradeRollBackAndForward(t *testing.T) {
	t.Parallel()
	eachClient(t, func(t *testing.T, db database) {
		shards := mapbroker.WithNumShards(4)
		result := db.start(v1, shards)
		assert.Equal(t, engine.Result{To: 1, Changed: true, Steps: []engine.Step{{Version: 1, Name: "schema.sql"}}}, result)
		assert.Equal(t, "jsonb bytea",
			db.text("SELECT pg_typeof((NULL::cf_map_state).data) || ' ' || pg_typeof((NULL::cf_binary_map_state).data)"))
		assert.Equal(t, "one", db.text("SELECT cf_map_publish('kept')"))

		result = db.start(v3, shards)
		assert.Equal(t, []string{"migrations/002.sql", "migrations/003.sql", "schema.sql"}, stepNames(result))
		assert.Equal(t, "3 3", db.versions())
		assert.Equal(t, "three three", db.text("SELECT cf_map_publish('a') || ' ' || cf_binary_map_publish('a', 1, 'b')"))

		result = db.start(v1, shards, mapbroker.WithRestoreAllFunctions())
		assert.Equal(t, [2]int64{3, 3}, [2]int64{result.From, result.To})
		assert.Equal(t, "(text)", db.signatures("cf_map_publish"))
		assert.Equal(t, "one", db.text("SELECT cf_map_publish('b')"))
		assert.Equal(t, "3 3", db.versions())
		assert.Equal(t, "a b kept", db.text("SELECT string_agg(key, ' ' ORDER BY key) FROM cf_map_state WHERE tag IS NULL"))

		assert.Equal(t, []string{"schema.sql"}, stepNames(db.start(v3, shards)))
		assert.Equal(t, "three", db.text("SELECT cf_map_publish('c')"))
	})
}

func TestFreshInstallSkipsMigrationsAndLeavesNothingOfItsOwn(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1.then("SELECT 1/0;"))
	assert.Equal(t, "2 2", db.versions())
	assert.NotContains(t, db.dump(), "pawl_run")
}

func TestTemplateAloneBringsTablesIndexesAndBodies(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1)
	next := v1.with("'one'", "'better'").plus(`
		CREATE TABLE IF NOT EXISTS __PREFIX__meta (name TEXT);
		CREATE INDEX IF NOT EXISTS __PREFIX__meta_name ON __PREFIX__meta (name);`)
	assert.True(t, db.start(next).Changed)
	assert.Equal(t, "1 1", db.versions())
	db.requireLikeFresh(next)
}

func TestCommentsAndLayoutAreNoChange(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1)
	assert.False(t, db.start(release{"\uFEFF-- edited\r\n" + strings.ReplaceAll(template1, "\n", "\r\n")}).Changed)
}

func TestMigrationsChangeColumns(t *testing.T) {
	t.Parallel()
	widened := v2.with("ttl INTEGER)", "ttl BIGINT)").
		plus("CREATE OR REPLACE VIEW __PREFIX__ttls AS SELECT ttl FROM __PREFIX__state;").
		then(both("ALTER TABLE __PREFIX__state ALTER COLUMN ttl TYPE BIGINT;"))
	dropped := v2.with("data __DATA_TYPE__, ", "",
		"CREATE INDEX IF NOT EXISTS __PREFIX__state_data ON __PREFIX__state (data);", "").
		then(both("ALTER TABLE __PREFIX__state DROP COLUMN IF EXISTS data;"))
	for name, next := range map[string]release{"add": v3, "change the type under a new view": widened, "drop": dropped} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.start(v1)
			db.start(next)
			db.requireLikeFresh(next)
		})
	}
}

func TestProbeNoticesDamage(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v2, mapbroker.WithNumShards(3))
	for _, damage := range []string{
		"DROP TABLE cf_binary_map_state",
		"DROP TABLE cf_map_shard_lock",
		"DROP INDEX cf_map_state_ttl",
		"DROP FUNCTION cf_binary_map_publish",
		"ALTER FUNCTION cf_map_publish SECURITY DEFINER",
		"CREATE OR REPLACE FUNCTION cf_map_publish(p_key TEXT, p_ttl INTEGER DEFAULT 0) " +
			"RETURNS TEXT LANGUAGE sql AS 'SELECT NULL'",
		"CREATE FUNCTION cf_map_publish(int) RETURNS TEXT LANGUAGE sql AS 'SELECT NULL'",
		"DELETE FROM cf_map_shard_lock WHERE shard_id = 1",
		"DELETE FROM cf_binary_map_schema_version",
	} {
		db.exec(damage)
		assert.True(t, db.start(v2, mapbroker.WithNumShards(3)).Changed, damage)
	}
	db.requireLikeFresh(v2)
}

func TestUnversionedOrDisagreeingVariantsRunMigrations(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prepare func(database)
		ran     []string
		after   string
	}{
		"tables and no version table": {func(db database) { db.exec(both(template1)) }, []string{"002", "003"}, "3 3"},
		"one variant's tables only": {
			func(db database) { db.exec(mapbroker.DefaultVariants()[1].Expand(template1)) },
			[]string{"002", "003"},
			"3 3",
		},
		"no version row": {func(db database) {
			db.start(v1)
			db.exec(both("DELETE FROM __PREFIX__schema_version;"))
		}, []string{"002", "003"}, "3 3"},
		"one variant behind": {func(db database) {
			db.start(v2)
			db.exec("UPDATE cf_map_schema_version SET schema_version = 3")
		}, []string{"003"}, "3 3"},
		"one variant behind and one newer": {func(db database) {
			db.start(v2)
			db.exec("UPDATE cf_map_schema_version SET schema_version = 7")
		}, []string{"003"}, "7 3"},
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			c.prepare(db)
			var want []string
			for _, number := range c.ran {
				want = append(want, "migrations/"+number+".sql")
			}
			assert.Equal(t, append(want, "schema.sql"), stepNames(db.start(v3)))
			assert.Equal(t, c.after, db.versions())
			db.requireLikeFresh(v3)
		})
	}
}

func TestVersionSeededByTheTemplateIsOverruled(t *testing.T) {
	t.Parallel()
	const seed = `
		CREATE TABLE IF NOT EXISTS __PREFIX__schema_version (id INTEGER PRIMARY KEY, schema_version INTEGER NOT NULL);
		INSERT INTO __PREFIX__schema_version VALUES (1, %d)
			ON CONFLICT (id) DO UPDATE SET schema_version = excluded.schema_version;`
	db := newDatabase(t)
	db.start(v1.plus(fmt.Sprintf(seed, 9)))
	assert.Equal(t, "1 1", db.versions())

	require.ErrorContains(t, db.refuse(v2.plus(fmt.Sprintf(seed, 3)).then("SELECT 1/0;")), "division by zero")
	db.start(v3.plus(fmt.Sprintf(seed, 1)))
	assert.Equal(t, "3 3", db.versions())

	db.start(v2.plus(fmt.Sprintf(seed, 2)))
	assert.Equal(t, "3 3", db.versions())
}

func TestMigrationsAppliedByHandAreCompleted(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1)
	db.exec(v3[1] + v3[2])
	require.ErrorIs(t, db.broker(v3).Check(t.Context()), engine.ErrSchemaBehind)
	assert.Equal(t, "one", db.text("SELECT cf_map_publish('a')"))
	db.start(v3)
	db.requireLikeFresh(v3)
}

func TestFailureNamesTheLineAndChangesNothing(t *testing.T) {
	t.Parallel()
	eachClient(t, func(t *testing.T, db database) {
		db.start(v1)
		err := db.refuse(v2.plus(
			"CREATE INDEX IF NOT EXISTS __PREFIX__broken\n  ON __PREFIX__state (key) WHERE missing > 0;"))
		refused, ok := errors.AsType[*driver.StatementError](err)
		require.True(t, ok, err)
		assert.Equal(t, "42703", refused.Code)
		assert.Equal(t, "db/schema.sql:12:31", refused.Location())
		_, _, text := refused.Where()
		assert.Equal(t, "  ON cf_map_state (key) WHERE missing > 0", text)
		assert.ErrorContains(t, err, "unchanged, at version 1")
	})
}

func TestMinBuildShutsOutOlderBuilds(t *testing.T) {
	t.Parallel()
	contract := v3.then("-- pawl:min-build 3\n-- Builds before 3 use what this release removes.")
	for name, before := range map[string]release{
		"upgraded":    v1,
		"fresh":       contract,
		"added later": v3.then("-- A marker."),
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.start(before)
			db.start(contract)
			require.ErrorIs(t, db.refuse(v2), engine.ErrSchemaTooNew)
			require.ErrorIs(t, db.broker(v2).Check(t.Context()), engine.ErrSchemaTooNew)
			db.start(v3)
			require.ErrorIs(t, db.refuse(v2), engine.ErrSchemaTooNew)
		})
	}
}

func TestReplicasStartTogether(t *testing.T) {
	t.Parallel()
	counted := v2.plus("CREATE TABLE IF NOT EXISTS runs (n INTEGER);").then("INSERT INTO runs VALUES (1);")
	eachClient(t, func(t *testing.T, db database) {
		for _, r := range []release{v1, counted} {
			t.Run(fmt.Sprint("to version ", len(r)), func(t *testing.T) {
				db := database{t, db.url, db.client}
				results := make([]engine.Result, 32)
				var replicas sync.WaitGroup
				begin := make(chan struct{})
				for i := range results {
					broker := db.broker(r, mapbroker.WithNumShards(8))
					replicas.Go(func() {
						<-begin
						var err error
						results[i], err = broker.EnsureSchema(t.Context())
						assert.NoError(t, err)
					})
				}
				close(begin)
				replicas.Wait()
				changed := 0
				for _, result := range results {
					if assert.EqualValues(t, len(r), result.To); result.Changed {
						changed++
					}
				}
				assert.Equal(t, 1, changed)
			})
		}
		assert.Equal(t, "1", db.text("SELECT count(*) FROM runs"))
	})
}

func roundTrips(db database, r release, call func(*mapbroker.Broker) error, options ...engine.Option) int {
	db.t.Helper()
	proxy, err := wiretap.Start(db.url)
	require.NoError(db.t, err)
	db.t.Cleanup(func() { _ = proxy.Close() })
	broker := db.at(proxy.URL()).broker(r, options...)
	proxy.Reset()
	require.NoError(db.t, call(broker))
	return proxy.RoundTrips()
}

func ensure(t *testing.T) func(*mapbroker.Broker) error {
	return func(broker *mapbroker.Broker) error {
		_, err := broker.EnsureSchema(t.Context())
		return err
	}
}

func TestCurrentDatabaseTakesOneRoundTrip(t *testing.T) {
	t.Parallel()
	eachClient(t, func(t *testing.T, db database) {
		shards := mapbroker.WithNumShards(4)
		db.start(v2, shards)
		db.start(v1, shards)
		onNewer := roundTrips(db, v1, ensure(t), shards)
		db.start(v2, shards)
		trips := []int{onNewer, roundTrips(db, v2, ensure(t), shards),
			roundTrips(db, v2, func(broker *mapbroker.Broker) error { return broker.Check(t.Context()) }, shards)}
		if db.client.Bundles {
			assert.Equal(t, []int{1, 1, 1}, trips)
		}
	})
}

func TestRoundTripsDoNotGrowWithTheTemplate(t *testing.T) {
	t.Parallel()
	var many strings.Builder
	for i := range 30 {
		fmt.Fprintf(&many, `CREATE TABLE IF NOT EXISTS __PREFIX__t%[1]d (n INTEGER);
			CREATE INDEX IF NOT EXISTS __PREFIX__i%[1]d ON __PREFIX__t%[1]d (n);
			CREATE OR REPLACE FUNCTION __PREFIX__f%[1]d() RETURNS INTEGER LANGUAGE sql AS 'SELECT 1';`, i)
	}
	count := func(extra string) (install, upgrade int) {
		// This role has no second connection, which would poll for lock waits for as long as the run lasts.
		db := newDatabase(t)
		role, url := pgtest.Role(t, db.url)
		db.exec("ALTER ROLE " + role + " CONNECTION LIMIT 1; GRANT CREATE ON SCHEMA public TO " + role)
		proxy, err := wiretap.Start(url)
		require.NoError(t, err)
		t.Cleanup(func() { _ = proxy.Close() })
		drv := pgxdriver.FromConn(pgclients.Connect(t, proxy.URL()))
		trips := func(r release) int {
			broker, err := mapbroker.New(drv, r.plus(extra).source())
			require.NoError(t, err)
			proxy.Reset()
			require.NoError(t, ensure(t)(broker))
			return proxy.RoundTrips()
		}
		return trips(v1), trips(v3)
	}
	smallInstall, smallUpgrade := count("")
	install, upgrade := count(many.String())
	// A run that lasts long enough tries for that connection, and is refused.
	const refusal = 2
	assert.InDelta(t, smallInstall, install, refusal)
	// This upgrade adds indexes to tables that exist, so it asks before and after whether any has become background work.
	const newIndexes = 3
	assert.LessOrEqual(t, max(smallUpgrade, upgrade), 4+newIndexes+refusal, "read, lock, look at the session, apply")
}

func TestInvalidIndexIsRebuilt(t *testing.T) {
	t.Parallel()
	const index = "__PREFIX__one ON __PREFIX__state (data);"
	r := v1.plus("CREATE UNIQUE INDEX IF NOT EXISTS " + index)
	db := newDatabase(t)
	db.start(r)
	db.exec("DROP INDEX cf_map_one; INSERT INTO cf_map_state VALUES ('a', '1'), ('b', '1')")
	_, err := db.tool("psql", "", "-Xc", mapbroker.DefaultVariants()[0].Expand("CREATE UNIQUE INDEX CONCURRENTLY "+index))
	require.Error(t, err)

	require.ErrorContains(t, db.refuse(r), "is duplicated")
	db.exec("DELETE FROM cf_map_state WHERE key = 'b'")
	db.start(r)
	assert.Equal(t, "t", db.text("SELECT indisvalid FROM pg_index WHERE indexrelid = 'cf_map_one'::regclass"))
}

func TestPlainMigrationsNeedNoEndOfSession(t *testing.T) {
	t.Parallel()
	count := func(files int) (ends int) {
		db, r := newDatabase(t), v1
		db.start(r)
		for i := range files {
			r = r.then(both(fmt.Sprintf("INSERT INTO __PREFIX__state VALUES ('%d');", i)))
		}
		proxy, err := wiretap.Start(db.url, wiretap.WithStatements())
		require.NoError(t, err)
		t.Cleanup(func() { _ = proxy.Close() })
		db.at(proxy.URL()).start(r)
		return strings.Count(strings.Join(proxy.Statements(), "\n"), "UNLISTEN")
	}
	few := count(2)
	require.Positive(t, few, "the template's session is ended")
	assert.Equal(t, few, count(20))
}
