package mapbroker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// printed has functions, a view and a trigger whose text the server prints as the session's settings say.
var printed = v2.plus(viewsAndTriggers + `
CREATE SCHEMA IF NOT EXISTS other;
DO $$ BEGIN CREATE TYPE other.__PREFIX__mood AS ENUM ('calm', 'cross');
EXCEPTION WHEN duplicate_object THEN NULL; END $$;
CREATE OR REPLACE FUNCTION __PREFIX__since(t TIMESTAMPTZ DEFAULT '1970-01-02 00:00+00',
	i INTERVAL DEFAULT '1 day 2 hours',
  f FLOAT8 DEFAULT '0.123456789012345678', b BYTEA DEFAULT 'ab', m other.__PREFIX__mood DEFAULT 'calm')
  RETURNS SETOF other.__PREFIX__mood LANGUAGE sql COST 123456 AS 'SELECT m';
CREATE OR REPLACE FUNCTION __PREFIX__count() RETURNS BIGINT
	LANGUAGE sql BEGIN ATOMIC SELECT count(key) FROM __PREFIX__state; END;
CREATE OR REPLACE VIEW __PREFIX__recent AS
  SELECT key, '1970-01-02 00:00+00'::TIMESTAMPTZ AS t, '1 day'::INTERVAL AS i,
	'ab'::BYTEA AS b, 'calm'::other.__PREFIX__mood AS m FROM __PREFIX__state;`)

func TestCurrentDatabaseWaitsForNoTable(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(printed)
	defer db.hold(both("LOCK __PREFIX__state, __PREFIX__all, __PREFIX__recent;"))()

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	broker := db.broker(printed, impatient)
	require.NoError(t, broker.Check(ctx))
	_, err := broker.Status(ctx)
	require.NoError(t, err)
	result, err := broker.EnsureSchema(ctx)
	require.NoError(t, err)
	assert.False(t, result.Changed)
}

func TestSessionSettingsAreNoChange(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(printed)
	for _, setting := range []string{
		"TimeZone = 'Asia/Tokyo'", "DateStyle = German", "IntervalStyle = iso_8601", "extra_float_digits = -3",
		"bytea_output = escape", "search_path = public, other", "quote_all_identifiers = on",
	} {
		db.exec("ALTER DATABASE " + db.text("SELECT current_database()") + " SET " + setting)
		assert.False(t, db.start(printed).Changed, setting)
	}

	defer db.hold("SELECT FROM cf_map_recent; UPDATE cf_map_state SET data = NULL")()
	assert.True(t, db.start(printed.with("'two'", "'other'"), impatient).Changed)
}

func TestProbeNoticesAnotherDefaultOrStandardBody(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(printed)
	for _, edit := range [][]string{{"DEFAULT 'calm'", "DEFAULT 'cross'"}, {"count(key)", "count(ttl)"}} {
		db.exec(both(printed.with(edit...)[0]))
		assert.True(t, db.start(printed).Changed, edit)
	}
	db.exec(both(printed[0]))
	assert.False(t, db.start(printed).Changed, "the same definitions, at other places in the text")
}

func TestRestoredDumpIsCurrent(t *testing.T) {
	t.Parallel()
	db, restored := newDatabase(t), shell{newDatabase(t), "ON_ERROR_STOP=on"}
	db.start(printed)
	restored.run(db.dump())
	assert.False(t, restored.start(printed).Changed)

	restored.exec("ALTER FUNCTION cf_map_count STABLE")
	assert.True(t, restored.start(printed).Changed)
}
