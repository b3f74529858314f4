package mapbroker_test

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

const viewsAndTriggers = `
ALTER TABLE __PREFIX__state ADD COLUMN IF NOT EXISTS a NUMERIC(4, 2), ADD IF NOT EXISTS b TEXT;
CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__state_b ON __PREFIX__state (b);
CREATE OR REPLACE VIEW __PREFIX__all AS SELECT * FROM __PREFIX__state;
CREATE OR REPLACE FUNCTION __PREFIX__touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
CREATE OR REPLACE TRIGGER replaced BEFORE UPDATE OF a ON __PREFIX__state
	FOR EACH ROW EXECUTE FUNCTION __PREFIX__touch();
DROP TRIGGER IF EXISTS recreated ON __PREFIX__state;
CREATE TRIGGER recreated BEFORE INSERT ON __PREFIX__state
	FOR EACH ROW WHEN (NEW.a > 0) EXECUTE FUNCTION __PREFIX__touch();
`

func TestChangeToAFunctionBlocksNoTable(t *testing.T) {
	t.Parallel()
	eachClient(t, func(t *testing.T, db database) {
		shards := mapbroker.WithNumShards(2)
		db.start(v1.plus(viewsAndTriggers), shards)
		defer db.hold(both(`INSERT INTO __PREFIX__all (key) VALUES ('open'); SELECT FROM __PREFIX__schema_version;
			UPDATE __PREFIX__shard_lock SET shard_id = shard_id;`))()

		for _, r := range []release{withTTL, withTTL.then("-- Marks a release."), v1} {
			assert.True(t, db.start(r.plus(viewsAndTriggers), shards, impatient).Changed)
		}
	})
}

func TestChangedViewsAndTriggersArrive(t *testing.T) {
	t.Parallel()
	r := v1.plus(viewsAndTriggers)
	db := newDatabase(t)
	db.start(r)
	for _, edit := range [][]string{
		{"UPDATE OF a", "UPDATE OF b"},
		{"NEW.a > 0", "NEW.a > 1"},
		{"SELECT * FROM __PREFIX__state", "SELECT * FROM __PREFIX__state WHERE a > 0"},
		{"b TEXT;", "b TEXT, ADD IF NOT EXISTS c TEXT;"},
	} {
		r = r.with(edit...)
		db.start(r)
		db.requireLikeFresh(r)
	}

	db.exec("DROP TRIGGER replaced ON cf_map_state; CREATE OR REPLACE VIEW cf_map_all AS SELECT * FROM cf_map_state")
	r = r.with("'one'", "'other'")
	db.start(r)
	db.requireLikeFresh(r)
}

func TestLockWaitNamesTheTemplatesStatement(t *testing.T) {
	t.Parallel()
	indexed := v1.plus("CREATE INDEX IF NOT EXISTS __PREFIX__new ON __PREFIX__state (key);")
	db := newDatabase(t)
	db.start(v1)
	defer db.hold("INSERT INTO cf_binary_map_state VALUES ('open')")()
	for _, r := range []release{indexed, indexed.then("-- Marks a release.")} {
		timeout, ok := errors.AsType[*engine.LockTimeoutError](db.refuse(r, impatient))
		require.True(t, ok)
		assert.Contains(t, timeout.Error(), "db/schema.sql:10:1 (CREATE INDEX IF NOT EXISTS cf_binary_map_new")
		assert.Contains(t, timeout.Statement.Table, "cf_binary_map_state")
		assert.Len(t, timeout.Blockers, 1)
	}
}

func TestMigrationFindsATableThatCameWithNoMigration(t *testing.T) {
	t.Parallel()
	next := v1.plus("CREATE TABLE IF NOT EXISTS __PREFIX__meta (name TEXT, size INTEGER);").
		then(both("ALTER TABLE __PREFIX__meta ADD COLUMN IF NOT EXISTS size INTEGER;"))
	db := newDatabase(t)
	db.start(v1)
	db.start(next)
	db.requireLikeFresh(next)
}

func TestOldMigrationLeavesNoStaleFunction(t *testing.T) {
	t.Parallel()
	next := v2.then(both(function("publish(p_key TEXT, p_ttl INTEGER DEFAULT 0)", "TEXT", "'stale'")))
	db := newDatabase(t)
	db.start(v1)
	db.start(next)
	assert.Equal(t, "two", db.text("SELECT cf_map_publish('a')"))
	db.requireLikeFresh(next)
}

func TestRenamedTableKeepsItsRows(t *testing.T) {
	t.Parallel()
	const old, template = "CREATE TABLE IF NOT EXISTS __PREFIX__old (n INTEGER);", `
		CREATE TABLE IF NOT EXISTS __PREFIX__fresh (n INTEGER);
		CREATE INDEX IF NOT EXISTS __PREFIX__by_n ON __PREFIX__fresh (n);`
	for name, migrations := range map[string][]string{
		"plain": {both("ALTER TABLE IF EXISTS __PREFIX__old RENAME TO __PREFIX__fresh;")},
		"guarded": {both(`DO $$ BEGIN IF to_regclass('__PREFIX__fresh') IS NULL THEN
			ALTER TABLE __PREFIX__old RENAME TO __PREFIX__fresh; END IF; END $$;`)},
		"computed": {`DO $$ DECLARE p TEXT; BEGIN FOREACH p IN ARRAY ARRAY['cf_map_', 'cf_binary_map_'] LOOP
			IF to_regclass(p || 'fresh') IS NULL THEN EXECUTE format('ALTER TABLE %sold RENAME TO %I', p, p || 'fresh');
			END IF; END LOOP; END $$;`},
		"twice": {
			both("ALTER TABLE IF EXISTS __PREFIX__old RENAME TO __PREFIX__between;"),
			both("ALTER TABLE IF EXISTS __PREFIX__between RENAME TO __PREFIX__fresh;"),
		},
		"copied": {
			both("CREATE TABLE IF NOT EXISTS __PREFIX__fresh AS SELECT n FROM __PREFIX__old; DROP TABLE __PREFIX__old;"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			next := release{template}.then(migrations...)
			db := newDatabase(t)
			db.start(release{old})
			db.exec("INSERT INTO cf_map_old VALUES (7)")
			db.start(next)
			assert.Equal(t, "7", db.text("SELECT n FROM cf_map_fresh"))
			db.requireLikeFresh(next)
		})
	}

	renamed := release{
		template,
		both("ALTER TABLE IF EXISTS __PREFIX__old RENAME TO __PREFIX__fresh;"),
		both("UPDATE __PREFIX__fresh SET n = n + 1;"),
	}
	t.Run("with no version", func(t *testing.T) {
		db := newDatabase(t)
		db.exec(both(old) + "INSERT INTO cf_map_old VALUES (7)")
		db.start(renamed)
		assert.Equal(t, "8", db.text("SELECT n FROM cf_map_fresh"))
	})
	t.Run("by the template", func(t *testing.T) {
		db := newDatabase(t)
		db.start(release{old})
		db.exec("INSERT INTO cf_map_old VALUES (7)")
		db.start(release{"ALTER TABLE IF EXISTS __PREFIX__old RENAME TO __PREFIX__fresh;" + template, renamed[2]})
		assert.Equal(t, "8", db.text("SELECT n FROM cf_map_fresh"))
	})
	t.Run("from a release that had neither name", func(t *testing.T) {
		db := newDatabase(t)
		db.start(release{"CREATE SEQUENCE __PREFIX__ids;"})
		db.start(renamed)
		assert.Equal(t, "0", db.text("SELECT count(*) FROM cf_map_fresh"))
	})
}

func TestTemplateDropsNothingBeforeTheMigrations(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(release{"CREATE TABLE __PREFIX__t (was INTEGER); CREATE TABLE __PREFIX__spent (n INTEGER);"})
	db.exec("INSERT INTO cf_map_t VALUES (1); INSERT INTO cf_map_spent VALUES (2)")
	db.start(release{`
		CREATE TABLE __PREFIX__t ();
		ALTER TABLE __PREFIX__t ADD COLUMN IF NOT EXISTS now INTEGER;
		DROP TABLE IF EXISTS __PREFIX__spent;`,
		both(`DO $$ BEGIN ALTER TABLE __PREFIX__t RENAME COLUMN was TO now; EXCEPTION WHEN duplicate_column THEN NULL; END $$;
		INSERT INTO __PREFIX__t SELECT n FROM __PREFIX__spent;`),
	})
	assert.Equal(t, "3", db.text("SELECT sum(now) FROM cf_map_t"))
}

func TestAnyNumberOfVariants(t *testing.T) {
	t.Parallel()
	var variants []mapbroker.Variant
	for prefix, value := range map[string]string{"a_": `'it''s \ $pawl$'`, "a_b_": "'__PREFIX__'", "c_": "NULL"} {
		variants = append(variants, mapbroker.Variant{Prefix: prefix, Placeholders: map[string]string{"__VALUE__": value}})
	}
	r := release{
		"CREATE TABLE IF NOT EXISTS __PREFIX__t (v TEXT DEFAULT __VALUE__, a_id INTEGER); " +
			"INSERT INTO __PREFIX__t DEFAULT VALUES;",
	}
	db := newDatabase(t)
	db.start(r, mapbroker.WithVariants(variants[:2]...))
	db.start(r.then("UPDATE a_t SET a_id = 1; UPDATE a_b_t SET a_id = 1; UPDATE c_t SET a_id = 1;"),
		mapbroker.WithVariants(variants...))
	assert.Equal(t, `it's \ $pawl$ __PREFIX__ 2`,
		db.text("SELECT a.v || ' ' || b.v || ' ' || schema_version FROM a_t a, a_b_t b, c_schema_version"))

	db.start(release{"CREATE TABLE IF NOT EXISTS plain ();"}, mapbroker.WithVariants(mapbroker.Variant{}))
	assert.Equal(t, "1", db.text("SELECT schema_version FROM schema_version"))
}

// awkward has what could end a quote, or be taken for a variable or a format.
var awkward = release{strings.NewReplacer("~", `o'dd "" \ %s :x $pawl$ $pawl1$ é`).Replace(`
	CREATE SCHEMA IF NOT EXISTS "~";
	CREATE TABLE IF NOT EXISTS "~"."__PREFIX__~" ("~" TEXT);
	CREATE INDEX IF NOT EXISTS "__PREFIX__i~" ON "~"."__PREFIX__~" ("~");
	CREATE OR REPLACE VIEW "__PREFIX__v~" AS SELECT 1 AS a$pawl;
	CREATE OR REPLACE FUNCTION "~"."__PREFIX__~"(a INTEGER) RETURNS TEXT LANGUAGE sql AS $body$ SELECT $$~$$ $body$;`)}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	eachClient(t, func(t *testing.T, db database) {
		schema := engine.WithSchema(`it's "odd" $pawl$`)
		db.start(awkward, schema)
		db.start(awkward.with("a INTEGER", "a BIGINT").then("-- Marks a release."), schema)
		assert.Equal(t, `(bigint) SELECT $$o'dd "" \ %s :x $pawl$ $pawl1$ é$$ `,
			db.text(`SELECT string_agg('(' || oidvectortypes(proargtypes) || ')' || prosrc, '') `+
				`FROM pg_proc WHERE proname LIKE 'cf\_map\_o%'`))
	})
}

func TestFilesMaySetARoleOrAPath(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec("GRANT CREATE ON SCHEMA public TO pg_monitor; CREATE SCHEMA elsewhere")
	owned := release{"SET ROLE pg_monitor;" + template1}
	db.start(owned)
	db.start(owned.with("p_key", "p_name").
		then("SET search_path = elsewhere;" + both(function("publish(INTEGER)", "INTEGER", "1"))))
	assert.Equal(t, "pg_monitor",
		db.text("SELECT proowner::regrole FROM pg_proc WHERE oid = 'public.cf_map_publish'::regproc"))
	assert.Equal(t, "1", db.text("SELECT elsewhere.cf_map_publish(1)"))
}

func TestTemplatesGrantsReachTheVersionTables(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	role, url := pgtest.Role(t, db.url)
	r := v1.plus("GRANT SELECT ON ALL TABLES IN SCHEMA public TO " + role + ";")
	db.start(r)
	assert.NoError(t, db.at(url).broker(r).Check(t.Context()))
}

func TestRunIsRepeatedOnceABusyTableIsFree(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1)
	free := sync.OnceFunc(db.hold("SELECT FROM cf_binary_map_state"))
	result := db.start(v3, engine.WithEvents(func(event engine.Event) {
		if _, retrying := event.(engine.Retrying); retrying {
			free()
		}
	}))
	assert.Positive(t, result.Retries)
	db.requireLikeFresh(v3)
}

func TestAlterTableRunsOnlyIfItChangesSomething(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	role, _ := pgtest.Role(t, db.url)
	db.start(v1.with("data __DATA_TYPE__", "data __DATA_TYPE__, old INTEGER, CONSTRAINT short CHECK (length(key) < 9)"))
	altering := v1
	for _, clause := range []string{
		"DROP COLUMN IF EXISTS old", "DROP CONSTRAINT IF EXISTS short",
		"ADD IF NOT EXISTS n INTEGER DEFAULT 0", "ALTER n SET NOT NULL",
		"OWNER TO " + role, "REPLICA IDENTITY FULL", "ENABLE ROW LEVEL SECURITY", "FORCE ROW LEVEL SECURITY",
	} {
		altering = altering.plus("ALTER TABLE __PREFIX__state " + clause + ";")
	}
	db.start(altering)
	assert.Equal(t, role+" f t t 1 key,n",
		db.text(`SELECT concat_ws(' ', relowner::regrole, relreplident, relrowsecurity, relforcerowsecurity,
		(SELECT count(*) FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'c')),
		(SELECT string_agg(attname, ',' ORDER BY attnum) FROM pg_attribute
			WHERE attrelid = c.oid AND attnum > 0 AND (attnotnull OR attname = 'old')))
		FROM pg_class c WHERE relname = 'cf_map_state'`))

	defer db.hold("SELECT cf_map_publish('a')")()
	db.start(altering.with("'one'", "'two'"), impatient)
}
