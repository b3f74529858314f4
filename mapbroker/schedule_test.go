package mapbroker_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// leap is an upgrade from a first template, with everything written for one prefix.
type leap struct {
	from, to   string
	migrations []string
}

// run upgrades a database that has one row of state, and compares it with a fresh install.
func (l leap) run(t *testing.T) database {
	t.Helper()
	db := newDatabase(t)
	db.start(release{l.from})
	db.exec("INSERT INTO cf_map_state (k) VALUES ('1')")
	latest := release{l.to}
	for _, migration := range l.migrations {
		latest = latest.then(both(migration))
	}
	db.start(latest)
	db.requireLikeFresh(latest)
	return db
}

func table(name, columns string) string {
	return "CREATE TABLE IF NOT EXISTS __PREFIX__" + name + " (" + columns + ");\n"
}

func view(name, query string) string {
	return "CREATE OR REPLACE VIEW __PREFIX__" + name + " AS " + query + ";\n"
}

func once(statement string) string {
	return "DO $$ BEGIN " + statement + "; EXCEPTION WHEN duplicate_object THEN NULL; END $$;\n"
}

const (
	addTTL  = "ALTER TABLE __PREFIX__state ADD COLUMN IF NOT EXISTS ttl INTEGER;"
	dropOld = "ALTER TABLE __PREFIX__state DROP COLUMN IF EXISTS old;"
	audit   = `CREATE OR REPLACE FUNCTION __PREFIX__audit() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN INSERT INTO __PREFIX__archive SELECT NEW.*; RETURN NEW; END $$;
		CREATE TRIGGER audit AFTER UPDATE ON __PREFIX__state FOR EACH ROW EXECUTE FUNCTION __PREFIX__audit();`
)

var (
	keysOnly = table("state", "k TEXT PRIMARY KEY")
	withOld  = table("state", "k TEXT PRIMARY KEY, v INTEGER, old INTEGER")
	lessOld  = table("state", "k TEXT PRIMARY KEY, v INTEGER")
	archive  = table("archive", "LIKE __PREFIX__state")
	archived = table("state", "k TEXT PRIMARY KEY, ttl INTEGER") + archive
)

func TestWhatIsNewIsBuiltOnTheMigratedSchema(t *testing.T) {
	t.Parallel()
	kinds := func(labels string) string {
		return once("CREATE TYPE __PREFIX__kind AS ENUM ("+labels+")") + table("state", "k TEXT PRIMARY KEY, kind __PREFIX__kind")
	}
	rekeyed := table("state", "k TEXT UNIQUE, id SERIAL PRIMARY KEY")
	const rekey = `ALTER TABLE __PREFIX__state DROP CONSTRAINT __PREFIX__state_pkey, ADD UNIQUE (k), ADD id SERIAL PRIMARY KEY;
		ALTER TABLE __PREFIX__state ALTER k DROP NOT NULL; UPDATE __PREFIX__state SET k = lower(k);`
	for name, l := range map[string]leap{
		"added column": {keysOnly, archived + audit + table("older", "LIKE __PREFIX__archive") +
			"CREATE MATERIALIZED VIEW IF NOT EXISTS __PREFIX__snap AS SELECT * FROM __PREFIX__state;" +
			"CREATE TABLE IF NOT EXISTS __PREFIX__shape AS SELECT * FROM __PREFIX__state WITH NO DATA;", []string{addTTL}},
		"retyped column": {keysOnly, table("state", "k BIGINT PRIMARY KEY") + table("archive", "LIKE __PREFIX__state INCLUDING ALL") +
			table("tag", "k BIGINT REFERENCES __PREFIX__state"), []string{"ALTER TABLE __PREFIX__state ALTER k TYPE BIGINT USING k::BIGINT;"}},
		"dropped column": {withOld, lessOld + archive + view("all", "SELECT * FROM __PREFIX__state") + view("n", "SELECT count(*) FROM __PREFIX__all"), []string{dropOld}},
		"swapped type": {kinds("'a', 'b'"), kinds("'a', 'c'") + table("log", "kind __PREFIX__kind") + "INSERT INTO __PREFIX__log VALUES ('a');" +
			once("CREATE DOMAIN __PREFIX__sure AS __PREFIX__kind NOT NULL") + function("f(__PREFIX__kind)", "INTEGER", "1") +
			"CREATE INDEX IF NOT EXISTS __PREFIX__as ON __PREFIX__state (k) WHERE kind = 'a';", []string{`
			ALTER TYPE __PREFIX__kind RENAME TO __PREFIX__kind_old;
			CREATE TYPE __PREFIX__kind AS ENUM ('a', 'c');
			ALTER TABLE __PREFIX__state ALTER kind TYPE __PREFIX__kind USING kind::TEXT::__PREFIX__kind;
			DROP TYPE __PREFIX__kind_old;`}},
		"replaced key": {keysOnly, rekeyed + table("tag", "k TEXT REFERENCES __PREFIX__state (k) ON DELETE CASCADE") + table("note", "k TEXT") +
			once("ALTER TABLE __PREFIX__note ADD CONSTRAINT of_state FOREIGN KEY (k) REFERENCES __PREFIX__state (k)"), []string{rekey}},
	} {
		t.Run(name, func(t *testing.T) { l.run(t) })
	}
}

func TestMigrationFindsWhatItNeedsHoweverItGetsThere(t *testing.T) {
	t.Parallel()
	template := archived + audit + `
		CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__archive_k ON __PREFIX__archive (k);
		CREATE TABLE IF NOT EXISTS __PREFIX__child (id SERIAL, k TEXT REFERENCES __PREFIX__archive (k));` +
		table("seeded", "LIKE __PREFIX__state") + "INSERT INTO __PREFIX__seeded VALUES ('1');" +
		view("kept", "SELECT k FROM __PREFIX__archive") +
		function("keep()", "VOID", "1; INSERT INTO __PREFIX__kept VALUES ('1')") +
		"CREATE FUNCTION __PREFIX__run(text) RETURNS VOID LANGUAGE plpgsql AS 'BEGIN EXECUTE $1; END';"
	const fill = "INSERT INTO __PREFIX__archive VALUES ('1');"
	for name, migration := range map[string]string{
		"by name, with its index": "INSERT INTO __PREFIX__archive VALUES ('1') ON CONFLICT (k) DO NOTHING;",
		"with its seed":           "INSERT INTO __PREFIX__archive SELECT * FROM __PREFIX__seeded;",
		"by its sequence":         "SELECT nextval('__PREFIX__child_id_seq');" + fill,
		"by a function and view":  "SELECT __PREFIX__keep();",
		"by a trigger":            "UPDATE __PREFIX__state SET ttl = 1;",
		"by dynamic SQL":          "DO $$ BEGIN EXECUTE format('INSERT INTO %s%s VALUES (1)', '__PREFIX__', 'ke' || 'pt'); END $$;",
		"by a function's own":     "SELECT __PREFIX__run('INSERT INTO __PREFIX__' || 'arch' || 'ive VALUES (1)');",
	} {
		t.Run(name, func(t *testing.T) {
			db := leap{keysOnly, template, []string{addTTL, migration}}.run(t)
			assert.Equal(t, "1", db.text("SELECT string_agg(k, ' ') FROM cf_map_archive"))
		})
	}

	t.Run("before its parent is set aside", func(t *testing.T) {
		leap{keysOnly, keysOnly + table("tag", "k TEXT REFERENCES __PREFIX__state"), []string{
			"INSERT INTO __PREFIX__tag SELECT k FROM __PREFIX__state;",
			"ALTER TABLE __PREFIX__state RENAME TO __PREFIX__aside; ALTER TABLE __PREFIX__aside RENAME TO __PREFIX__state;",
		}}.run(t)
	})
}

func TestTemplateWritesItsRowsBeforeTheMigrations(t *testing.T) {
	t.Parallel()
	db := leap{keysOnly, keysOnly + archive + `
		INSERT INTO __PREFIX__archive SELECT * FROM __PREFIX__state WHERE k = '1';
		INSERT INTO __PREFIX__state VALUES ('seed') ON CONFLICT DO NOTHING;`, []string{"UPDATE __PREFIX__state SET k = k || '!';"}}.run(t)
	assert.Equal(t, "1", db.text("SELECT k FROM cf_map_archive"))
	assert.Equal(t, "1! seed seed!", db.text(`SELECT string_agg(k, ' ' ORDER BY k COLLATE "C") FROM cf_map_state`))
}

func TestMigrationOverrulesASeed(t *testing.T) {
	t.Parallel()
	db := leap{lessOld, lessOld + "INSERT INTO __PREFIX__state VALUES ('ttl_ms', 60000) ON CONFLICT DO NOTHING;", []string{`
		INSERT INTO __PREFIX__state SELECT 'ttl_ms', k::INTEGER * 1000 FROM __PREFIX__state WHERE k = '1'
		ON CONFLICT (k) DO UPDATE SET v = excluded.v;`}}.run(t)
	assert.Equal(t, "1000", db.text("SELECT v FROM cf_map_state WHERE k = 'ttl_ms'"))
}

func TestOlderDefinitionLetsGoOfWhatAMigrationRemoves(t *testing.T) {
	t.Parallel()
	live := func(columns string) string { return view("live", "SELECT "+columns+" FROM __PREFIX__state") }
	get := func(value string) string {
		return "CREATE OR REPLACE FUNCTION __PREFIX__get() RETURNS INTEGER BEGIN ATOMIC SELECT " + value + " FROM __PREFIX__state; END;"
	}
	trigger := func(columns string) string {
		return "CREATE TRIGGER same BEFORE UPDATE OF " + columns + " ON __PREFIX__state FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();"
	}
	const dropLive, widen = "DROP VIEW IF EXISTS __PREFIX__live;", "ALTER TABLE __PREFIX__state ALTER v TYPE BIGINT;"
	widened, either := table("state", "k TEXT PRIMARY KEY, v BIGINT"), live("coalesce(v, old) AS v")
	for name, l := range map[string]leap{
		"view":                {withOld + either, lessOld + live("v"), []string{"-- Stops using old.", dropOld}},
		"narrower view":       {withOld + live("v, old"), lessOld + dropLive + live("v"), []string{"ALTER TABLE __PREFIX__state DROP old;"}},
		"view that goes":      {withOld + either, lessOld + dropLive, []string{dropOld}},
		"view on a new view":  {withOld + either, lessOld + view("base", "SELECT v FROM __PREFIX__state") + view("live", "SELECT v FROM __PREFIX__base"), []string{dropOld}},
		"retyped column":      {lessOld + live("k, v > 0 AS b"), widened + live("k, true AS b"), []string{widen}},
		"computed table name": {withOld + either, lessOld + live("v"), []string{"DO $$ BEGIN EXECUTE format('ALTER TABLE %sstate DROP COLUMN old', '__PREFIX__'); END $$;"}},
		"dropped table": {keysOnly + table("was", "k TEXT") + view("live", "SELECT k FROM __PREFIX__was"),
			keysOnly + archive + view("live", "SELECT k FROM __PREFIX__archive"), []string{"DROP TABLE __PREFIX__was;"}},
		"dropped function":     {lessOld + function("f()", "INTEGER", "1") + live("__PREFIX__f() AS v"), lessOld + live("v"), []string{"DROP FUNCTION __PREFIX__f();"}},
		"standard body":        {withOld + get("coalesce(v, old)"), widened + get("v"), []string{dropOld, "DROP FUNCTION IF EXISTS __PREFIX__get();" + widen}},
		"trigger":              {withOld + trigger("v, old"), widened + trigger("v"), []string{dropOld, "DROP TRIGGER same ON __PREFIX__state;" + widen}},
		"migration's own view": {withOld + either, lessOld + live("v, k"), []string{live("v") + dropOld}},
		"new view stays away": {withOld, widened + live("v"), []string{
			dropOld, "DO $$ BEGIN EXECUTE format('ALTER TABLE %sstate ALTER v TYPE BIGINT', '__PREFIX__'); END $$;"}},
	} {
		t.Run(name, func(t *testing.T) { l.run(t) })
	}
}
