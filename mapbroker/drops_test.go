package mapbroker_test

import (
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
	db.start(dropsFirst.with("SELECT key FROM", "SELECT key, data FROM", "p_from TEXT", "p_from TEXT, p_limit INTEGER DEFAULT 9"))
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
	db.start(dropsFirst.with("SELECT key FROM", "SELECT key, data FROM", "p_key TEXT", "p_key TEXT, p_ttl INTEGER DEFAULT 0"))
	shorter := dropsFirst.with("CREATE OR REPLACE FUNCTION", "DROP FUNCTION IF EXISTS __PREFIX__publish(TEXT, INTEGER); CREATE OR REPLACE FUNCTION")
	db.start(shorter)
	assert.Equal(t, "(text)", db.signatures("cf_map_publish"))
	db.start(shorter, mapbroker.WithRestoreAllFunctions())
	db.requireLikeFresh(shorter)
}

func TestWhatPinsAColumnsTypeWaitsForItsMigration(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	first := v1.with("data __DATA_TYPE__", "data __DATA_TYPE__, score INTEGER").plus("CREATE VIEW __PREFIX__scores AS SELECT score FROM __PREFIX__state;")
	db.start(first)
	latest := first.with("score INTEGER", "score BIGINT").plus(`
		CREATE VIEW __PREFIX__everything AS SELECT * FROM __PREFIX__state;
		CREATE FUNCTION __PREFIX__best() RETURNS BIGINT RETURN (SELECT max(score) FROM __PREFIX__state);
		CREATE TRIGGER same BEFORE UPDATE OF score ON __PREFIX__state FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
		DO $$ BEGIN CREATE POLICY positive ON __PREFIX__state USING (score > 0); EXCEPTION WHEN duplicate_object THEN NULL; END $$;`).then(
		both("DROP VIEW IF EXISTS __PREFIX__scores; ALTER TABLE __PREFIX__state ALTER COLUMN score TYPE BIGINT;"),
		both("SELECT __PREFIX__best() FROM __PREFIX__everything;"))
	db.start(latest)
	db.requireLikeFresh(latest)
}
