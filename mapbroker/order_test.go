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

const dropOld = "ALTER TABLE __PREFIX__state DROP COLUMN IF EXISTS old;"

var (
	keysOnly = table("state", "k TEXT PRIMARY KEY")
	withOld  = table("state", "k TEXT PRIMARY KEY, v INTEGER, old INTEGER")
	lessOld  = table("state", "k TEXT PRIMARY KEY, v INTEGER")
	archive  = table("archive", "LIKE __PREFIX__state")
)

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

func TestAnEarlierReleasesViewLetsGoOfWhatAMigrationDrops(t *testing.T) {
	t.Parallel()
	live := func(columns string) string { return view("live", "SELECT "+columns+" FROM __PREFIX__state") }
	either := live("coalesce(v, old) AS v")
	for name, l := range map[string]leap{
		"column":              {withOld + either, lessOld + live("v"), []string{"-- Stops using old.", dropOld}},
		"view on a new view":  {withOld + either, lessOld + view("base", "SELECT v FROM __PREFIX__state") + view("live", "SELECT v FROM __PREFIX__base"), []string{dropOld}},
		"new view with a *":   {withOld, lessOld + live("*"), []string{dropOld}},
		"computed table name": {withOld + either, lessOld + live("v"), []string{"DO $$ BEGIN EXECUTE format('ALTER TABLE %sstate DROP COLUMN old', '__PREFIX__'); END $$;"}},
		"dropped by hand":     {withOld + live("v, old"), lessOld + live("v"), []string{"DROP VIEW IF EXISTS __PREFIX__live;" + dropOld}},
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
		leap{keysOnly, lessOld + counting, []string{"SELECT __PREFIX__n();", "ALTER TABLE __PREFIX__state ADD v INTEGER;"}}.run(t)
	})
	t.Run("a table whose column is named like one that is renamed later", func(t *testing.T) {
		tags := table("state", "k TEXT PRIMARY KEY, w INTEGER") + table("tag", "k TEXT REFERENCES __PREFIX__state (k), v INTEGER")
		leap{lessOld, tags, []string{"INSERT INTO __PREFIX__tag SELECT k, v FROM __PREFIX__state;", "ALTER TABLE __PREFIX__state RENAME v TO w;"}}.run(t)
	})
}
