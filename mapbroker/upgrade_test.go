package mapbroker_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
)

// leap is an upgrade from a first template, with everything written for one prefix.
type leap struct {
	from, to   string
	migrations []string
}

// run upgrades a database that has one row of state, and compares it with a fresh install.
func (l leap) run(t *testing.T) database {
	t.Helper()
	db, latest := l.prepare(t)
	db.start(latest)
	db.requireLikeFresh(latest)
	return db
}

func (l leap) prepare(t *testing.T) (db database, latest release) {
	t.Helper()
	db = newDatabase(t)
	db.start(release{l.from})
	db.exec("INSERT INTO cf_map_state (k) VALUES ('1')")
	latest = release{l.to}
	for _, migration := range l.migrations {
		latest = latest.then(both(migration))
	}
	return db, latest
}

func table(name, columns string) string {
	return "CREATE TABLE IF NOT EXISTS __PREFIX__" + name + " (" + columns + ");\n"
}

func view(name, query string) string {
	return "CREATE OR REPLACE VIEW __PREFIX__" + name + " AS " + query + ";\n"
}

const dropOld = "ALTER TABLE __PREFIX__state DROP COLUMN IF EXISTS old;"

var (
	keysOnly = table("state", "k TEXT PRIMARY KEY")
	withOld  = table("state", "k TEXT PRIMARY KEY, v INTEGER, old INTEGER")
	lessOld  = table("state", "k TEXT PRIMARY KEY, v INTEGER")
	archive  = table("archive", "LIKE __PREFIX__state")
)

func TestMigrationSeesThePreviousRelease(t *testing.T) {
	t.Parallel()
	db := leap{lessOld, lessOld + archive + `
		INSERT INTO __PREFIX__archive SELECT * FROM __PREFIX__state;
		INSERT INTO __PREFIX__state VALUES ('seed', 60) ON CONFLICT DO NOTHING;` + stamping("state"),
		[]string{"UPDATE __PREFIX__state SET k = 'seed', v = 900;"}}.run(t)
	assert.Equal(t, "seed 900", db.text("SELECT string_agg(k || ' ' || v, ', ') FROM cf_map_state"))
	assert.Equal(t, "seed", db.text("SELECT k FROM cf_map_archive"))
}

// stamping is a trigger that overwrites the column v.
func stamping(table string) string {
	return `CREATE OR REPLACE FUNCTION __PREFIX__stamp() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN NEW.v := -1; RETURN NEW; END';
		CREATE OR REPLACE TRIGGER stamp BEFORE INSERT OR UPDATE OF v ON __PREFIX__` + table + `
		FOR EACH ROW EXECUTE FUNCTION __PREFIX__stamp();`
}

func TestAnEarlierReleasesViewLetsGoOfWhatAMigrationDrops(t *testing.T) {
	t.Parallel()
	live := func(columns string) string { return view("live", "SELECT "+columns+" FROM __PREFIX__state") }
	either := live("coalesce(v, old) AS v")
	for name, l := range map[string]leap{
		"column": {withOld + either, lessOld + live("v"), []string{"-- Stops using old.", dropOld}},
		"view on a new view": {
			withOld + either,
			lessOld + view("base", "SELECT v FROM __PREFIX__state") + view("live", "SELECT v FROM __PREFIX__base"),
			[]string{dropOld},
		},
		"new view with a *": {withOld, lessOld + live("*"), []string{dropOld}},
		"computed table name": {
			withOld + either,
			lessOld + live("v"),
			[]string{"DO $$ BEGIN EXECUTE format('ALTER TABLE %sstate DROP COLUMN old', '__PREFIX__'); END $$;"},
		},
		"dropped by hand": {
			withOld + live("v, old"),
			lessOld + live("v"),
			[]string{"DROP VIEW IF EXISTS __PREFIX__live;" + dropOld},
		},
		"table": {keysOnly + table("was", "k TEXT") + view("live", "SELECT k FROM __PREFIX__was"),
			keysOnly + archive + view("live", "SELECT k FROM __PREFIX__archive"), []string{"DROP TABLE __PREFIX__was;"}},
	} {
		t.Run(name, func(t *testing.T) { l.run(t) })
	}
}

func TestTableThatAMigrationAlsoCreatesIsBuiltOnTheMigratedSchema(t *testing.T) {
	t.Parallel()
	leap{withOld, lessOld + archive, []string{dropOld + archive}}.run(t)
}

func TestMigrationFindsWhatIsNewInTheTemplate(t *testing.T) {
	t.Parallel()
	t.Run("a view behind a function", func(t *testing.T) {
		counting := view("keys", "SELECT * FROM __PREFIX__state") + function("n()", "BIGINT", "count(*) FROM __PREFIX__keys")
		leap{
			keysOnly,
			lessOld + counting,
			[]string{"SELECT __PREFIX__n();", "ALTER TABLE __PREFIX__state ADD v INTEGER;"},
		}.run(t)
	})
	t.Run("a table whose column is named like one that is renamed later", func(t *testing.T) {
		tags := table("state", "k TEXT PRIMARY KEY, w INTEGER") +
			table("tag", "k TEXT REFERENCES __PREFIX__state (k), v INTEGER")
		leap{
			lessOld,
			tags,
			[]string{
				"INSERT INTO __PREFIX__tag SELECT k, v FROM __PREFIX__state;",
				"ALTER TABLE __PREFIX__state RENAME v TO w;",
			},
		}.run(t)
	})
}

func TestWhatAMigrationWantsIsMadeForIt(t *testing.T) {
	t.Parallel()
	const set = "UPDATE __PREFIX__state SET v = "
	const sum = set + "(SELECT sum(v) FROM __PREFIX__kinds);"
	const seed = "INSERT INTO __PREFIX__kinds VALUES (1, 7) ON CONFLICT DO NOTHING;"
	kinds := table("kinds", "id SERIAL PRIMARY KEY, v INTEGER")
	for name, c := range map[string]struct{ template, migration string }{
		"a table with its seed": {kinds + seed, sum},
		"a seed in a block":     {kinds + "DO $$ BEGIN " + seed + " END $$;", sum},
		"a seed's sequence": {kinds + "INSERT INTO __PREFIX__kinds VALUES (1, 3) ON CONFLICT DO NOTHING;" +
			"SELECT setval('__PREFIX__kinds_id_seq', 10);", "INSERT INTO __PREFIX__kinds (v) VALUES (4);" + sum},
		"a seed's trigger": {kinds + stamping("kinds") + seed, "INSERT INTO __PREFIX__kinds VALUES (2, 8);" + sum},
		"a table's unique index": {table("kinds", "id INTEGER, v INTEGER") +
			"CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__one ON __PREFIX__kinds (id);" + seed, seed + sum},
		"a table's partition": {"CREATE TABLE IF NOT EXISTS __PREFIX__kinds (id INTEGER, v INTEGER) PARTITION BY LIST (id);" +
			"CREATE TABLE IF NOT EXISTS __PREFIX__rest PARTITION OF __PREFIX__kinds DEFAULT;", seed + sum},
		"a table without its rule": {kinds + "CREATE OR REPLACE RULE no AS ON INSERT TO __PREFIX__kinds DO INSTEAD NOTHING;",
			"INSERT INTO __PREFIX__kinds VALUES (1, 7);" + sum},
		"a table in a block": {"DO $$ BEGIN " + kinds + " END $$;" + seed, sum},
		"a computed name": {"DO $$ BEGIN EXECUTE format('CREATE TABLE IF NOT EXISTS %skinds " +
			"AS SELECT 7 v', '__PREFIX__'); END $$;",
			sum},
		"a schema, and a name in quotes": {`CREATE SCHEMA IF NOT EXISTS other;
			CREATE TABLE IF NOT EXISTS other."__PREFIX__a (b" AS SELECT 7 v;`, set + `(TABLE other."__PREFIX__a (b");`},
		"an enum with the label drop": {`DO $$ BEGIN CREATE TYPE __PREFIX__verdict AS ENUM ('keep', 'drop');
			EXCEPTION WHEN duplicate_object THEN NULL; END $$;`, set + "3 + length('drop'::__PREFIX__verdict::text);"},
		"a sequence":   {"CREATE SEQUENCE IF NOT EXISTS __PREFIX__ids START 7;", set + "nextval('__PREFIX__ids');"},
		"an extension": {"CREATE EXTENSION IF NOT EXISTS fuzzystrmatch;", set + "levenshtein('', 'seventh');"},
		"a function on a view on a table": {kinds + seed + view("all", "TABLE __PREFIX__kinds") +
			function("f(DATE)", "INTEGER", "0") + function("f(INTEGER)", "INTEGER", "v FROM __PREFIX__all"),
			set + "__PREFIX__f(1);"},
		"a column": {"ALTER TABLE __PREFIX__state ADD IF NOT EXISTS w INTEGER DEFAULT 7;", set + "w;"},
		"an index for ON CONFLICT": {"CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__one ON __PREFIX__state (lower(k));",
			"INSERT INTO __PREFIX__state VALUES ('1') ON CONFLICT (lower(k)) DO UPDATE SET v = 7;"},
		"the template's role": {"SET ROLE pg_database_owner;" + kinds + seed + "RESET ROLE;", sum},
		"the template's settings, and then the migration's": {"SET app.n = 3; SET role = DEFAULT;" + kinds +
			"INSERT INTO __PREFIX__kinds VALUES (1, current_setting('app.n')::int) ON CONFLICT DO NOTHING;",
			"SET app.n = 4;" + set + "(SELECT v FROM __PREFIX__kinds) + current_setting('app.n')::int;"},
		"after SET search_path": {kinds + seed, "SET search_path = public, pg_catalog;" + sum},
		"SELECT INTO": {kinds + seed,
			"SELECT v INTO TEMP copied FROM __PREFIX__kinds;" + set + "(TABLE copied); DROP TABLE copied;"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := leap{lessOld, lessOld + c.template, []string{c.migration}}.run(t)
			assert.Equal(t, "7", db.text("SELECT v FROM cf_map_state"))
		})
	}
}

func TestOnlyWhatIsWantedIsMade(t *testing.T) {
	t.Parallel()
	others := "DO $$ BEGIN " + archive + " END $$;" + table("tag_link", "k TEXT")
	leap{keysOnly, keysOnly + others + "CREATE EXTENSION IF NOT EXISTS fuzzystrmatch;" + table("tag", "k TEXT"), []string{`
		SELECT soundex(k) FROM __PREFIX__tag;
		DO $$ BEGIN ASSERT coalesce(to_regclass('__PREFIX__archive'), to_regclass('__PREFIX__tag_link')) IS NULL; END $$;`,
	}}.run(t)
}

func TestWhatIsInAMigrationsWayIsSetAside(t *testing.T) {
	t.Parallel()
	from := lessOld + view("low", "SELECT v FROM __PREFIX__state") +
		view("high", "TABLE __PREFIX__low") + stamping("state") + `
		CREATE MATERIALIZED VIEW IF NOT EXISTS __PREFIX__kept AS TABLE __PREFIX__low;
		CREATE INDEX IF NOT EXISTS __PREFIX__kept_v ON __PREFIX__kept (v);
		CREATE OR REPLACE FUNCTION __PREFIX__best() RETURNS BIGINT RETURN (SELECT max(v) FROM __PREFIX__state);`
	widen := leap{
		from,
		strings.Replace(from, "v INTEGER", "v BIGINT", 1),
		[]string{"ALTER TABLE __PREFIX__state ALTER v TYPE BIGINT;"},
	}
	widen.run(t)

	db, latest := widen.prepare(t)
	db.exec(`GRANT SELECT ON cf_map_high, cf_map_kept TO PUBLIC; ALTER VIEW cf_map_high OWNER TO pg_monitor;
		COMMENT ON VIEW cf_map_high IS 'kept'; CREATE VIEW report AS TABLE cf_map_high`)
	assert.ErrorContains(t, db.refuse(latest), "view report depends on view cf_map_high")
	db.exec("DROP VIEW report; GRANT UPDATE (v) ON cf_map_low TO PUBLIC")
	assert.ErrorContains(t, db.refuse(latest), "would lose the grants on its columns")
	db.exec("REVOKE ALL ON cf_map_low FROM PUBLIC")

	const describe = `SELECT string_agg(concat_ws(' ', relowner::regrole, obj_description(oid),
		ARRAY(SELECT unnest(relacl)::text ORDER BY 1)), ', ' ORDER BY relname)
		FROM pg_class WHERE relname IN ('cf_map_high', 'cf_map_kept')`
	before := db.text(describe)
	db.start(latest)
	assert.Equal(t, before, db.text(describe))
}

func TestMaterializedViewThatWasSetAsideComesBackWithItsRows(t *testing.T) {
	t.Parallel()
	from := lessOld + "CREATE MATERIALIZED VIEW IF NOT EXISTS __PREFIX__kept AS TABLE __PREFIX__state WITH NO DATA;"
	db, latest := leap{from, strings.Replace(from, "v INTEGER", "v BIGINT", 1),
		[]string{"ALTER TABLE __PREFIX__state ALTER v TYPE BIGINT;"}}.prepare(t)
	db.exec("REFRESH MATERIALIZED VIEW cf_map_kept")
	db.start(latest)
	assert.Equal(t, "1", db.text("SELECT k FROM cf_map_kept"))
	assert.Equal(t, "cf_binary_map_kept", db.text("SELECT matviewname FROM pg_matviews WHERE NOT ispopulated"))
}

func TestAnOutdatedTriggerDoesNotStopAMigration(t *testing.T) {
	t.Parallel()
	from := lessOld + strings.Replace(stamping("state"), " OF v", "", 1)
	to := strings.NewReplacer("v INTEGER", "w INTEGER", "NEW.v", "NEW.w").Replace(from)
	leap{from, to, []string{"ALTER TABLE __PREFIX__state RENAME v TO w; UPDATE __PREFIX__state SET k = k;"}}.run(t)
}

func TestUpgradeThatCannotWorkIsRefused(t *testing.T) {
	t.Parallel()
	const useTag = "SELECT FROM __PREFIX__tag;"
	for want, l := range map[string]leap{
		`002.sql:1:13: relation "cf_map_tag" does not exist`: {keysOnly, keysOnly + archive, []string{useTag}},
		`set it aside here: column "v" does not exist`: {keysOnly, lessOld + view("tag", "SELECT v FROM __PREFIX__state"),
			[]string{useTag, "ALTER TABLE __PREFIX__state ADD v INTEGER;"}},
		"division by zero": {
			keysOnly,
			keysOnly + table("tag", "k TEXT"),
			[]string{"SELECT 1 / count(*) FROM __PREFIX__tag;"},
		},
		"cf_map_state was not renamed": {keysOnly,
			table("fresh", "k TEXT PRIMARY KEY") + table("tag", "k TEXT REFERENCES __PREFIX__fresh"),
			[]string{useTag, `DO $$ BEGIN
				IF to_regclass('__PREFIX__fresh') IS NULL THEN ALTER TABLE __PREFIX__state RENAME TO __PREFIX__fresh;
				END IF; END $$;`}},
		"v is integer in the template, and missing in the database": {keysOnly, lessOld, nil},
		"v is bigint in the template, and integer in the database": {
			lessOld, table("state", "k TEXT, v BIGINT"), []string{"SELECT;"},
		},
		"k is character varying(9) in the template, and character varying(3)": {
			table("state", "k VARCHAR(3)"), table("state", "k VARCHAR(9)"), nil},
		"v is text in the template, and integer": {lessOld, table("state", "k TEXT, v TEXT") +
			"ALTER TABLE __PREFIX__state DROP CONSTRAINT IF EXISTS c, ADD CONSTRAINT c CHECK (v IS NULL);", nil},
		"type is text in the template, and missing": {lessOld, table("state", "k TEXT, v INTEGER, type TEXT") +
			"ALTER TABLE __PREFIX__state ALTER v TYPE INTEGER;", nil},
		"the columns of cf_map_archive are not the template's": {keysOnly + archive, lessOld + archive,
			[]string{"ALTER TABLE __PREFIX__state ADD v INTEGER;"}},
	} {
		db, latest := l.prepare(t)
		assert.ErrorContains(t, db.refuse(latest), want)
	}
}

func TestTemplateMayChangeAColumnThatItHasGiven(t *testing.T) {
	t.Parallel()
	for _, change := range []string{
		"ALTER v TYPE BIGINT", "ALTER COLUMN v SET DATA TYPE TEXT", "RENAME v TO w", "ADD w TEXT, DROP v",
	} {
		leap{lessOld, lessOld + "ALTER TABLE __PREFIX__state " + change + ";", nil}.run(t)
	}
}

func TestComparingColumnsLocksNothingAndAllowsWhatTheTemplateChanges(t *testing.T) {
	t.Parallel()
	r := release{keysOnly + table("tag", `id INT GENERATED ALWAYS AS IDENTITY, "Odd name" NUMERIC(4, 2)[] DEFAULT '{}',
		k TEXT COLLATE "C" REFERENCES __PREFIX__state, n SERIAL,
		exclude TIMESTAMP WITH TIME ZONE NOT NULL, storage INT, old INT,
		CONSTRAINT __PREFIX__key PRIMARY KEY (id), UNIQUE (n), EXCLUDE (k WITH =), CHECK (n > 0)`) +
		"ALTER TABLE __PREFIX__tag DROP COLUMN IF EXISTS old;"}
	db := newDatabase(t)
	db.start(r)
	db.exec("ALTER TABLE cf_map_tag ADD operators INTEGER")
	defer db.hold("UPDATE cf_map_state SET k = k; UPDATE cf_map_tag SET k = k")()
	require.True(t, db.start(r.plus(function("f()", "INTEGER", "1")), impatient).Changed)
}

func TestNarrowerViewIsAppliedAndKeepsItsGrants(t *testing.T) {
	t.Parallel()
	wide := release{
		lessOld + view("open", "SELECT k, v FROM __PREFIX__state") + view("top", "SELECT k FROM __PREFIX__open"),
	}
	db := newDatabase(t)
	db.start(wide)
	db.exec("GRANT SELECT ON cf_map_open, cf_map_top TO pg_monitor")
	narrow := wide.with("SELECT k, v", "SELECT k")
	db.start(narrow)
	db.requireLikeFresh(narrow.plus("GRANT SELECT ON cf_map_open, cf_map_top TO pg_monitor;"))
}

func TestSeedNeverTakesThePlaceOfAMovedRow(t *testing.T) {
	t.Parallel()
	const move = "INSERT INTO __PREFIX__config (k, v) SELECT k, 900 FROM __PREFIX__state s "
	to := keysOnly + table("config", "id SERIAL, k TEXT PRIMARY KEY, v INTEGER") +
		"INSERT INTO __PREFIX__config (k, v) VALUES ('1', 60) ON CONFLICT DO NOTHING;"
	for _, migration := range []string{
		move + "ON CONFLICT DO NOTHING;",
		move + "WHERE NOT EXISTS (SELECT FROM __PREFIX__config WHERE k = s.k);",
		"DO $$ BEGIN " + move + "ON CONFLICT DO NOTHING; DROP TABLE __PREFIX__state; END $$;",
		"CREATE PROCEDURE __PREFIX__move() LANGUAGE plpgsql AS $$ BEGIN " + move + "ON CONFLICT DO NOTHING; END $$;" +
			"CALL __PREFIX__move();",
		"ALTER TABLE __PREFIX__state ADD FOREIGN KEY (k) REFERENCES __PREFIX__config;" + move + "ON CONFLICT DO NOTHING;",
	} {
		db, latest := leap{keysOnly, to, []string{migration}}.prepare(t)
		assert.ErrorContains(t, db.refuse(latest), "would take the place of a row that this puts in cf_map_config")
	}
	for migration, want := range map[string]string{
		move + "ON CONFLICT (k) DO UPDATE SET v = excluded.v;":             "900",
		"DELETE FROM __PREFIX__config;" + move + "ON CONFLICT DO NOTHING;": "900",
		strings.Replace(move, "900", "60", 1) + "ON CONFLICT DO NOTHING;":  "60",
	} {
		assert.Equal(t, want, leap{keysOnly, to, []string{migration}}.run(t).text("SELECT v FROM cf_map_config"))
	}
}

const widenV = "ALTER TABLE __PREFIX__state ALTER v TYPE BIGINT;"

var wideV = table("state", "k TEXT PRIMARY KEY, v BIGINT")

func TestLaterMigrationTakesAGrantFromAViewThatWasSetAside(t *testing.T) {
	t.Parallel()
	const revoke = "REVOKE ALL ON ALL TABLES IN SCHEMA public FROM pg_monitor;"
	const drop = "DROP VIEW IF EXISTS __PREFIX__live;"
	live := view("live", "TABLE __PREFIX__state")
	kept := "CREATE MATERIALIZED VIEW IF NOT EXISTS __PREFIX__live AS TABLE __PREFIX__state;"
	const addW = "ALTER TABLE __PREFIX__state ADD w TEXT;"
	withW := table("state", "k TEXT PRIMARY KEY, v BIGINT, w TEXT")
	needsW := withW + view("live", "SELECT k, v, w FROM __PREFIX__state")
	for _, l := range []leap{
		{lessOld + live, wideV + live, []string{widenV, drop}},
		{lessOld + live, wideV + live, []string{widenV, revoke}},
		{lessOld + kept, withW + kept, []string{widenV, revoke, addW}},
		{lessOld + live, needsW, []string{widenV, drop, revoke, addW}},
	} {
		db, latest := l.prepare(t)
		db.exec("GRANT SELECT ON cf_map_live TO pg_monitor")
		db.start(latest)
		db.requireLikeFresh(latest)
	}
	db, latest := leap{lessOld + live, needsW, []string{widenV, revoke, addW}}.prepare(t)
	assert.ErrorContains(t, db.refuse(latest), "the statement would miss cf_map_live")
}

func TestGrantOnAViewThatAMigrationMakesAgainStays(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(release{table("state", "k TEXT, v TEXT") + view("live", "SELECT k, v FROM __PREFIX__state")})
	db.exec("GRANT SELECT ON cf_map_live TO pg_monitor")
	db.start(release{
		table("state", "k TEXT, w TEXT") + view("live", "SELECT k, w FROM __PREFIX__state"),
		both("ALTER TABLE __PREFIX__state DROP v;" + view("live", "SELECT k FROM __PREFIX__state") +
			"GRANT SELECT ON __PREFIX__live TO pg_signal_backend; ALTER TABLE __PREFIX__state ADD w TEXT;"),
	})
	assert.Equal(t, "2", db.text(`SELECT count(*) FROM unnest('{pg_monitor,pg_signal_backend}'::text[]) role
		WHERE has_table_privilege(role, 'cf_map_live', 'SELECT')`))
}

func TestViewThatWasSetAsideComesBackWithItsTriggers(t *testing.T) {
	t.Parallel()
	for drop, comment := range map[string]string{"": "kept", "DROP VIEW IF EXISTS __PREFIX__live;": ""} {
		db := newDatabase(t)
		live := drop + view("live", "TABLE __PREFIX__state") + `
			CREATE FUNCTION __PREFIX__put() RETURNS trigger LANGUAGE plpgsql
				AS 'BEGIN INSERT INTO __PREFIX__state VALUES (upper(NEW.k)); RETURN NEW; END';
			CREATE TRIGGER put INSTEAD OF INSERT ON __PREFIX__live FOR EACH ROW EXECUTE FUNCTION __PREFIX__put();`
		db.start(release{lessOld + live})
		db.exec("COMMENT ON TRIGGER put ON cf_map_live IS 'kept'")
		db.start(release{wideV + live, both(widenV + "INSERT INTO __PREFIX__live VALUES ('a');")})
		assert.Equal(t, "A", db.text("SELECT k FROM cf_map_state"))
		assert.Equal(t, comment,
			db.text("SELECT concat(obj_description(oid)) FROM pg_trigger WHERE tgrelid = 'cf_map_live'::regclass"))
	}
}

func TestColumnsThatTheTemplateDropsAgainAreNotCompared(t *testing.T) {
	t.Parallel()
	newDatabase(t).start(release{
		table("a", "i INTEGER") + table("b", "i INTEGER") + "DROP TABLE __PREFIX__a, __PREFIX__b;" +
			table("b", "j INTEGER") + "CREATE TYPE __PREFIX__mood AS ENUM ();" +
			table("c", "i INTEGER, m __PREFIX__mood") +
			"ALTER TABLE __PREFIX__c DROP COLUMN IF EXISTS m; DROP TYPE __PREFIX__mood;",
	})
}

func TestTriggerThatWasSetAsideFiresForTheNextStatement(t *testing.T) {
	t.Parallel()
	const update = "UPDATE __PREFIX__state SET v = 5;"
	l := leap{lessOld + stamping("state"), wideV + stamping("state"), []string{widenV, update}}
	db, latest := l.prepare(t)
	db.exec("COMMENT ON TRIGGER stamp ON cf_map_state IS 'kept'")
	db.start(latest)
	assert.Equal(t, "-1", db.text("SELECT v FROM cf_map_state"))
	assert.Equal(t, "kept",
		db.text("SELECT obj_description(oid) FROM pg_trigger WHERE tgrelid = 'cf_map_state'::regclass"))

	for _, migration := range []string{
		"DO $$ BEGIN " + widenV + update + " END $$;",
		"CREATE PROCEDURE __PREFIX__fill() LANGUAGE plpgsql AS $$ BEGIN " + update + " END $$;" +
			"DO $$ BEGIN " + widenV + " CALL __PREFIX__fill(); END $$;",
	} {
		l.migrations = []string{migration}
		db, latest = l.prepare(t)
		assert.ErrorContains(t, db.refuse(latest), "the statement would miss stamp")
	}
}

func TestColumnInNoMigrationIsRefusedHoweverItIsGiven(t *testing.T) {
	t.Parallel()
	const create = "CREATE TABLE IF NOT EXISTS __PREFIX__t "
	const missing = "added is integer in the template, and missing"
	for _, c := range []struct{ template, old, changed, want string }{
		{"DO $$ BEGIN " + create + "(k TEXT DEFAULT 'x'@); END $$;", "", ", added INTEGER", missing},
		{"DO $$ BEGIN EXECUTE '" + create + "(k TEXT@)'; END $$;", "", ", added INTEGER", missing},
		{create + "AS SELECT 1 >= -1 AS a@ WITH DATA;", "", ", 2 added", missing},
		{"DO $$ BEGIN " + create + "(a) AS SELECT 'x'::text@; END $$;", "", ", 2 added", missing},
		{create + "(k TEXT@); DO $$ BEGIN IF false THEN DROP TABLE __PREFIX__t; END IF; END $$;",
			"", ", added INTEGER", missing},
		{create + "(k TEXT@);", "", ", added nosuch", `type "nosuch" does not exist`},
		{"ALTER TABLE __PREFIX__state ADD IF NOT EXISTS n @ DEFAULT 1;", "INTEGER", "BIGINT", "n is bigint in the template"},
	} {
		with := func(text string) string { return keysOnly + strings.Replace(c.template, "@", text, 1) }
		db, latest := leap{with(c.old), with(c.changed), nil}.prepare(t)
		assert.ErrorContains(t, db.refuse(latest), c.want)
	}
}

func TestAnotherInstallThatIsNamedInAStringIsRefused(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	r := release{keysOnly}
	db.start(r)
	db.exec("CREATE TABLE z_schema_version (); CREATE SEQUENCE z_s; CREATE TABLE z_items (id INTEGER)")
	for _, migration := range []string{
		"SELECT setval('z_s', 99);",
		both("ALTER TABLE __PREFIX__state ALTER k SET DEFAULT nextval('public.z_s');"),
		both("UPDATE __PREFIX__state SET k = 'z_s'::regclass;"),
		"CREATE FUNCTION pg_temp.f() RETURNS void LANGUAGE sql AS 'UPDATE z_items SET id = 99';",
	} {
		assert.ErrorContains(t, db.refuse(r.then(migration)), "z_ is the prefix of another install")
	}
	db.start(r.then(both("INSERT INTO __PREFIX__state VALUES ('z_s'), (lower('z_word'));") +
		"\n-- pawl:allow both-prefixes it is shared\nSELECT setval('z_s', 99);"))
}

func TestBranchThatIsNotTakenGivesNoColumns(t *testing.T) {
	t.Parallel()
	newDatabase(t).start(release{keysOnly + "DO $$ BEGIN IF false THEN " + table("t", "a TEXT") +
		"ALTER TABLE __PREFIX__state ADD IF NOT EXISTS v nosuch; ELSE " + table("t", "b TEXT") + "END IF; END $$;"})
}

func TestAColumnMayBeGivenTwice(t *testing.T) {
	t.Parallel()
	const again = "ALTER TABLE __PREFIX__archive ADD IF NOT EXISTS v BIGINT, ADD IF NOT EXISTS w VARCHAR(3);"
	leap{lessOld + archive, lessOld + archive + again + strings.Replace(again, "(3)", "(9)", 1), nil}.run(t)
}

func TestVersionTableThatTheTemplateSkipsIsNotAnotherSchemas(t *testing.T) {
	t.Parallel()
	r := release{keysOnly + "DO $$ BEGIN IF to_regclass('__PREFIX__schema_version') IS NULL THEN " +
		table("schema_version", "id INTEGER PRIMARY KEY, schema_version INTEGER NOT NULL") + "END IF; END $$;"}
	db := newDatabase(t)
	db.start(r)
	const read = "SELECT note FROM public.cf_map_schema_version"
	before := db.text(read)
	db.start(r, engine.WithSchema("tenant"))
	assert.Equal(t, before, db.text(read))
}

func TestViewThatIsMadeEarlyHasWhatRedirectsItsWrites(t *testing.T) {
	t.Parallel()
	const put = "INSERT INTO __PREFIX__state VALUES (upper(NEW.k))"
	const trigger = "CREATE OR REPLACE TRIGGER put INSTEAD OF INSERT ON __PREFIX__live " +
		"FOR EACH ROW EXECUTE FUNCTION __PREFIX__put();"
	live := view("live", "TABLE __PREFIX__state")
	putting := "CREATE FUNCTION __PREFIX__put() RETURNS trigger LANGUAGE plpgsql " +
		"AS 'BEGIN " + put + "; RETURN NEW; END';"
	const rule = "CREATE OR REPLACE RULE put AS ON INSERT TO __PREFIX__live DO INSTEAD " + put + ";"
	for name, template := range map[string]string{
		"a trigger":            live + putting + trigger,
		"a trigger in a block": live + putting + "DO $$ BEGIN " + trigger + " END $$;",
		"a view in a block":    "DO $$ BEGIN " + live + " END $$;" + putting + trigger,
		"a rule":               live + rule,
	} {
		t.Run(name, func(t *testing.T) {
			const seed = "DO $$ BEGIN INSERT INTO __PREFIX__live VALUES ('seed'); END $$;"
			db := leap{keysOnly, keysOnly + template + seed, []string{
				"INSERT INTO __PREFIX__live VALUES ('a'); UPDATE __PREFIX__state SET k = k || '!';",
			}}.run(t)
			assert.Equal(t, "1! A! SEED", db.text("SELECT string_agg(k, ' ' ORDER BY k) FROM cf_map_state"))
		})
	}
}

func TestWhatIsMadeEarlyHasTheTemplatesRoleAndTheMigrationKeepsItsOwn(t *testing.T) {
	t.Parallel()
	for role, owner := range map[string]string{"": "current_user", "SET ROLE pg_database_owner;": "'pg_database_owner'"} {
		db, latest := leap{keysOnly, keysOnly + role + table("tag", "k TEXT") + "RESET ROLE;", nil}.prepare(t)
		db.exec("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;" +
			"ALTER DEFAULT PRIVILEGES FOR ROLE pg_database_owner GRANT ALL ON TABLES TO PUBLIC")
		db.start(latest.then(both("SELECT set_config('role', 'pg_monitor', false);" +
			"INSERT INTO __PREFIX__tag VALUES (current_user);")))
		assert.Equal(t, "pg_monitor "+db.text("SELECT "+owner),
			db.text("SELECT k || ' ' || tableowner FROM cf_map_tag, pg_tables WHERE tablename = 'cf_map_tag'"))
	}
}

func TestTableThatIsMadeEarlyHasTheTemplatesDefaultPrivileges(t *testing.T) {
	t.Parallel()
	const defaults = "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO pg_monitor;"
	db, latest := leap{keysOnly, keysOnly + defaults + table("tag", "k TEXT"),
		[]string{"INSERT INTO __PREFIX__tag VALUES ('a');"}}.prepare(t)
	db.start(latest)
	assert.Equal(t, "t", db.text("SELECT has_table_privilege('pg_monitor', 'cf_map_tag', 'SELECT')"))
}

func TestTenantsMigrationGetsItsOwnNewObjectsAndNotThoseInPublic(t *testing.T) {
	t.Parallel()
	first := release{table("state", "k TEXT")}
	second := release{
		table("kinds", "id INTEGER PRIMARY KEY") + "INSERT INTO __PREFIX__kinds VALUES (1) ON CONFLICT DO NOTHING;" +
			"DO $$ BEGIN CREATE TYPE __PREFIX__mood AS ENUM ('fine'); EXCEPTION WHEN duplicate_object THEN NULL; END $$;" +
			function("seven()", "INTEGER", "7") +
			table("state", "k TEXT, mood __PREFIX__mood, n INTEGER DEFAULT __PREFIX__seven(), "+
				"kind INTEGER REFERENCES __PREFIX__kinds"),
		both(`UPDATE __PREFIX__state SET k = (SELECT max(id) FROM __PREFIX__kinds);
			ALTER TABLE __PREFIX__state ADD IF NOT EXISTS mood __PREFIX__mood;
			ALTER TABLE __PREFIX__state ADD IF NOT EXISTS n INTEGER DEFAULT __PREFIX__seven();
			ALTER TABLE __PREFIX__state ADD IF NOT EXISTS kind INTEGER REFERENCES __PREFIX__kinds;`),
	}
	db := newDatabase(t)
	db.start(second)
	db.start(first, engine.WithSchema("acme"))
	db.exec("INSERT INTO cf_map_kinds VALUES (77); INSERT INTO acme.cf_map_state VALUES ('')")
	db.start(second, engine.WithSchema("acme"))
	db.exec("DROP SCHEMA public CASCADE")
	assert.Equal(t, "(1,,7,) 1 1", db.text(`SELECT concat_ws(' ', s,
		(SELECT count(*) FROM pg_attrdef WHERE adrelid = s.tableoid),
		(SELECT count(*) FROM pg_constraint WHERE conrelid = s.tableoid)) FROM acme.cf_map_state s`))
}

func TestWhatATemplatesBlockLeavesEndsWithTheMigrationThatWantedIt(t *testing.T) {
	t.Parallel()
	block := "DO $$ BEGIN " + table("tag", "k TEXT") + "CREATE TEMP TABLE IF NOT EXISTS left_over (); END $$;"
	leap{keysOnly, keysOnly + block, []string{
		"INSERT INTO __PREFIX__tag VALUES ('a');",
		"DO $$ BEGIN ASSERT to_regclass('left_over') IS NULL; END $$;",
	}}.run(t)
}
