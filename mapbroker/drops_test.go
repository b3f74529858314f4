package mapbroker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/mapbroker"
)

// dropsFirst is a template in the style that drops things to create them again.
var dropsFirst = v1.plus(`
DROP TRIGGER IF EXISTS touch ON __PREFIX__state;
DROP FUNCTION IF EXISTS __PREFIX__touch();
DROP FUNCTION IF EXISTS __PREFIX__list;
DROP VIEW IF EXISTS __PREFIX__total;
DROP VIEW IF EXISTS __PREFIX__keys;
CREATE VIEW __PREFIX__keys AS SELECT key FROM __PREFIX__state;
CREATE VIEW __PREFIX__total AS SELECT count(*) FROM __PREFIX__keys;
CREATE FUNCTION __PREFIX__list(p_from TEXT) RETURNS SETOF __PREFIX__keys LANGUAGE sql AS 'SELECT * FROM __PREFIX__keys';
CREATE FUNCTION __PREFIX__touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER touch BEFORE UPDATE ON __PREFIX__state FOR EACH ROW EXECUTE FUNCTION __PREFIX__touch();`)

func TestDropBeforeAnUnchangedDefinitionBlocksNothing(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(dropsFirst)
	defer db.hold("UPDATE cf_map_state SET data = NULL; SELECT * FROM cf_map_total")()
	db.start(dropsFirst.with("'one'", "'two'"), impatient)
	assert.Equal(t, "two", db.text("SELECT cf_map_publish('a')"))
	assert.Equal(t, "0", db.retired())
}

func TestChangedViewDropsWhatTheTemplateDropsWithIt(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(dropsFirst)
	changed := dropsFirst.with("SELECT key FROM", "SELECT length(key), key FROM")
	db.start(changed)
	db.requireLikeFresh(changed)
}

func TestOldNodesDropsSpareWhatServesBothBuilds(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(dropsFirst)
	db.start(dropsFirst.with("SELECT key FROM", "SELECT key, data FROM",
		"p_from TEXT", "p_from TEXT, p_limit INTEGER DEFAULT 9"))
	db.start(dropsFirst)
	assert.Equal(t, "0", db.text("SELECT count(data) FROM cf_map_list('a', 1)"))
}

func TestDropRunsIfAStatementBeforeTheCreateMayNeedIt(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	r := v1.plus(`
		CREATE OR REPLACE FUNCTION __PREFIX__refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		DROP TRIGGER IF EXISTS frozen ON __PREFIX__state;
		UPDATE __PREFIX__state SET key = lower(key);
		CREATE TRIGGER frozen BEFORE UPDATE ON __PREFIX__state FOR EACH ROW EXECUTE FUNCTION __PREFIX__refuse();
		DROP VIEW IF EXISTS __PREFIX__keys;
		ALTER TABLE __PREFIX__state ALTER COLUMN key TYPE TEXT;
		CREATE VIEW __PREFIX__keys AS SELECT key FROM __PREFIX__state;`)
	db.start(r)
	db.exec("SELECT cf_map_publish('A')")
	db.start(r.with("'one'", "'two'"))
	assert.Equal(t, "a", db.text("SELECT key FROM cf_map_keys"))
}

func TestWhatServesBothBuildsCanBeRemovedOnPurpose(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	shorter := dropsFirst.with("CREATE OR REPLACE FUNCTION",
		"DROP FUNCTION IF EXISTS __PREFIX__publish(TEXT, INTEGER); CREATE OR REPLACE FUNCTION")
	db.start(shorter)
	db.start(dropsFirst.with("SELECT key FROM", "SELECT key, data FROM",
		"p_key TEXT", "p_key TEXT, p_ttl INTEGER DEFAULT 0"))
	db.start(shorter)
	assert.Equal(t, "(text)", db.signatures("cf_map_publish"))
	db.start(shorter, mapbroker.WithRestoreAllFunctions())
	db.requireLikeFresh(shorter)
}

func TestNothingNewPinsAColumnsTypeBeforeItsMigration(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	first := v1.with("data __DATA_TYPE__", "data __DATA_TYPE__, score INTEGER").
		plus("CREATE VIEW __PREFIX__scores AS SELECT score FROM __PREFIX__state;")
	db.start(first)
	latest := first.with("score INTEGER", "score BIGINT").plus(`
		CREATE VIEW __PREFIX__everything AS SELECT * FROM __PREFIX__state;
		CREATE FUNCTION __PREFIX__best() RETURNS BIGINT RETURN (SELECT max(score) FROM __PREFIX__state);
		CREATE TRIGGER same BEFORE UPDATE OF score ON __PREFIX__state
			FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
		DO $$ BEGIN CREATE POLICY positive ON __PREFIX__state USING (score > 0);
		EXCEPTION WHEN duplicate_object THEN NULL; END $$;`).then(
		both("DROP VIEW IF EXISTS __PREFIX__scores; ALTER TABLE __PREFIX__state ALTER COLUMN score TYPE BIGINT;"),
		both("SELECT __PREFIX__best() FROM __PREFIX__everything;"))
	db.start(latest)
	db.requireLikeFresh(latest)
}

func TestSkippingADropNeverChangesTheOutcome(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{
		"a grant":            "GRANT SELECT ON cf_map_keys TO pg_monitor",
		"a column's grant":   "GRANT SELECT (key) ON cf_map_keys TO pg_monitor",
		"an owner":           "ALTER VIEW cf_map_total OWNER TO pg_monitor",
		"a comment":          "COMMENT ON COLUMN cf_map_keys.key IS 'stale'",
		"a default":          "ALTER VIEW cf_map_keys ALTER key SET DEFAULT 'stale'",
		"a disabled trigger": "ALTER TABLE cf_map_state DISABLE TRIGGER touch",
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.start(dropsFirst)
			db.exec(change)
			next := dropsFirst.with("'one'", "'two'")
			db.start(next)
			db.requireLikeFresh(next)
		})
	}
}

func TestScriptGrowsInStepWithTheViews(t *testing.T) {
	t.Parallel()
	size := func(views int) int {
		var drops, creates strings.Builder
		for i := range views {
			fmt.Fprintf(&drops, "DROP VIEW IF EXISTS __PREFIX__v%04d;\n", i)
			fmt.Fprintf(&creates, "CREATE VIEW __PREFIX__v%04d AS SELECT 1;\n", i)
		}
		return len(planFrom(t, release{drops.String() + creates.String(), "SELECT 1;"}.offline(t), 1))
	}
	assert.InEpsilon(t, 2*(size(200)-size(100)), size(400)-size(200), 0.05)
}

func TestFunctionThatTheTemplateDropsLosesWhatItHad(t *testing.T) {
	t.Parallel()
	const drop = "DROP FUNCTION IF EXISTS __PREFIX__f(n INTEGER) RESTRICT;"
	for name, template := range map[string]string{
		"the same function":      drop + function("f(n INTEGER)", "INTEGER", "1"),
		"another result":         drop + function("f(n INTEGER)", "BIGINT", "1"),
		"a statement in between": drop + "SELECT 1;" + function("f(n INTEGER)", "INTEGER", "1"),
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.start(v1.plus(function("f(n INTEGER)", "INTEGER", "0") + `COMMENT ON FUNCTION __PREFIX__f IS 'stale';
				GRANT EXECUTE ON FUNCTION __PREFIX__f TO pg_monitor;`))
			next := v1.plus(template + "REVOKE ALL ON FUNCTION __PREFIX__f FROM PUBLIC;")
			db.start(next)
			assert.Equal(t, "0", db.text(`SELECT count(*) FROM pg_proc
				WHERE proname LIKE '%map\_f' AND has_function_privilege('pg_monitor', oid, 'EXECUTE')`))
			db.requireLikeFresh(next)
		})
	}
}
