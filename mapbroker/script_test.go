package mapbroker_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/source"
)

// shell is psql on a database, with ON_ERROR_STOP on or off.
type shell struct {
	database
	stop string
}

func eachShell(t *testing.T, test func(t *testing.T, db shell)) {
	t.Helper()
	for _, stop := range []string{"ON_ERROR_STOP=on", "ON_ERROR_STOP=off"} {
		t.Run(stop, func(t *testing.T) { test(t, shell{newDatabase(t), stop}) })
	}
}

func (s shell) run(script string) {
	s.t.Helper()
	output, err := s.tool("psql", script, "-X", "-v", s.stop)
	require.NoError(s.t, err, output)
	require.NotContains(s.t, output, "ERROR")
}

func (s shell) stopped(script, reason string) {
	s.t.Helper()
	before := s.dump()
	output, _ := s.tool("psql", script, "-X", "-v", s.stop)
	require.Contains(s.t, output, reason)
	require.Equal(s.t, before, s.dump())
}

func plan(t *testing.T, broker *mapbroker.Broker) string {
	t.Helper()
	var script bytes.Buffer
	require.NoError(t, broker.Plan(t.Context(), &script))
	return script.String()
}

func planFrom(t *testing.T, broker *mapbroker.Broker, version int64) string {
	t.Helper()
	var script bytes.Buffer
	require.NoError(t, broker.PlanFrom(t.Context(), &script, version))
	return script.String()
}

func TestGeneratedScriptInstallsTheCurrentVersion(t *testing.T) {
	t.Parallel()
	r := v2.plus(viewsAndTriggers + awkward[0]).then("-- pawl:min-build 2\n-- Marks a release.")
	shards := mapbroker.WithNumShards(4)
	eachShell(t, func(t *testing.T, db shell) {
		script := generate(t, r.offline(t, shards))
		db.run(script)
		assert.Equal(t, 1, roundTrips(db.database, r, ensure(t), shards))
		require.ErrorIs(t, db.broker(v1).Check(t.Context()), engine.ErrSchemaTooNew)

		db.exec("SELECT cf_map_publish('kept')")
		db.exec(script)
		assert.Equal(t, 1, roundTrips(db.database, r, ensure(t), shards))
		assert.Equal(t, "kept", db.text("SELECT key FROM cf_map_state"))
		db.requireLikeFresh(r)
	})
}

func TestGeneratedScriptRefusesAnyOtherDatabase(t *testing.T) {
	t.Parallel()
	eachShell(t, func(t *testing.T, db shell) {
		script := generate(t, v2.offline(t))
		db.exec(both(template1))
		db.stopped(script, "has tables but no version")
		db.start(v1)
		db.stopped(script, "is at version 1, and this script installs version 2 without the migrations")
		db.start(v2.with("'two'", "'other'"))
		db.stopped(script, "is at version 2, but was not installed from this template")
		db.start(v2)
		db.exec("DELETE FROM cf_binary_map_schema_version")
		db.stopped(script, "has tables but no version")
		db.start(v3)
		db.stopped(script, "is at version 3, and this script installs the older version 2")
	})
}

func TestGeneratedScriptIsTheTemplateAsWritten(t *testing.T) {
	script := generate(t, v1.offline(t, prefixed("a_")))
	assert.Contains(t, script, mapbroker.DefaultVariants()[0].Expand(strings.ReplaceAll(template1, "__PREFIX__", "a_")))
	assert.NotContains(t, script, "pawl_run")
}

func TestGeneratedScriptDoesNotVouchForAnotherOverload(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec(both(function("publish(INTEGER)", "INTEGER", "1")) + generate(t, v1.offline(t)))
	assert.True(t, db.start(v1).Changed)
	assert.Equal(t, "(text)", db.signatures("cf_map_publish"))
}

func TestGeneratedScriptDoesNotDependOnTheDirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, v2.files()))
	onDisk, err := mapbroker.New(postgres.Offline(), source.Dir(dir+"/db"))
	require.NoError(t, err)
	assert.Equal(t, generate(t, v2.offline(t)), generate(t, onDisk))
}

func TestPlanDoesWhatEnsureSchemaWould(t *testing.T) {
	t.Parallel()
	shards := mapbroker.WithNumShards(2)
	eachShell(t, func(t *testing.T, db shell) {
		for _, r := range []release{v1, withTTL, v3, v2, v3} {
			broker := db.broker(r, shards)
			before := db.dump()
			script := plan(t, broker)
			require.Equal(t, before, db.dump())
			db.run(script)
			assert.Contains(t, plan(t, broker), "Nothing to do")
			assert.False(t, db.start(r, shards).Changed)
		}
		db.requireLikeFresh(v3)
	})
}

func TestPlanStopsIfItsBuildHasSinceBeenShutOut(t *testing.T) {
	t.Parallel()
	db := shell{newDatabase(t), "ON_ERROR_STOP=on"}
	db.start(v2)
	script := plan(t, db.broker(v1))
	db.start(release{v2[0], "-- pawl:min-build 2\n" + v2[1]})
	db.stopped(script, "admits builds from version 2")
}

func TestStaleScriptDoesNotClearAMinBuild(t *testing.T) {
	t.Parallel()
	db := shell{newDatabase(t), "ON_ERROR_STOP=on"}
	db.start(v2.with("'two'", "'other'"))
	scripts := []string{plan(t, db.broker(v2)), planFrom(t, v2.offline(t), 2), generate(t, v2.offline(t))}
	contract := release{v2[0], "-- pawl:min-build 2\n" + v2[1]}
	db.start(contract)
	for _, script := range scripts {
		db.stopped(script, "admits builds from version 2")
	}
	db.run(generate(t, contract.offline(t)) + planFrom(t, contract.offline(t), 2))
	require.ErrorIs(t, db.broker(v1).Check(t.Context()), engine.ErrSchemaTooNew)
}

func TestPlanFromNeedsNoDatabase(t *testing.T) {
	t.Parallel()
	eachShell(t, func(t *testing.T, db shell) {
		db.run(planFrom(t, v1.offline(t), 0))
		db.run(planFrom(t, withTTL.offline(t), 1))
		assert.False(t, db.start(withTTL).Changed)

		db.stopped(planFrom(t, v3.offline(t), 2), "has moved")
		db.stopped(planFrom(t, v3.then("SELECT 1/0;").offline(t), 1), "division by zero")
		db.run(planFrom(t, v3.offline(t), 1))
		assert.False(t, db.start(v3).Changed)
	})
	assert.ErrorContains(t, v2.offline(t).PlanFrom(t.Context(), &bytes.Buffer{}, 3), "there is no version 3")
	assert.Regexp(t, `^-- migrations/003.sql shuts out builds older than version 2`,
		planFrom(t, v2.then("-- pawl:min-build 2").offline(t), 1))
}

func TestBaseline(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec(both(v2[0]))
	r := release{v3[0], "-- pawl:min-build 2\nSELECT 1/0;", v3[2]}
	broker := db.broker(r)

	_, err := broker.Baseline(t.Context(), 2, func(summary []string) bool {
		assert.Contains(t, summary, "record version 2 in cf_map_schema_version, without running anything")
		return false
	})
	require.ErrorIs(t, err, engine.ErrDeclined)
	result, err := broker.Baseline(t.Context(), 2, nil)
	require.NoError(t, err)
	assert.Equal(t, engine.Result{To: 2, Changed: true}, result)
	require.ErrorIs(t, db.broker(v1).Check(t.Context()), engine.ErrSchemaTooNew)

	_, err = broker.Baseline(t.Context(), 1, nil)
	require.ErrorContains(t, err, "never goes back")
	_, err = broker.Baseline(t.Context(), 4, nil)
	require.ErrorContains(t, err, "there is no version 4")
	assert.Equal(t, []string{"migrations/003.sql", "schema.sql"}, stepNames(db.start(r)))
}

func TestStatus(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v2)
	const applied, pending = engine.Applied, engine.Pending
	for name, c := range map[string]struct {
		release release
		states  []engine.State
		notes   []string
	}{
		"current": {v2, []engine.State{applied, applied}, nil},
		"behind":  {v3, []engine.State{pending, applied, pending}, nil},
		"edited": {
			v2.with("'two'", "'2'"),
			[]engine.State{pending, applied},
			[]string{"the template differs from the one that last ran"},
		},
		"newer": {
			v1,
			[]engine.State{pending, engine.Unknown},
			[]string{"the database is newer, and its functions are another build's"},
		},
	} {
		status, err := db.broker(c.release).Status(t.Context())
		require.NoError(t, err)
		var states []engine.State
		for _, migration := range status.Migrations {
			states = append(states, migration.State)
		}
		assert.Equal(t, c.states, states, name)
		assert.Equal(t, c.notes, status.Notes, name)
		assert.Equal(t, [2]int64{2, int64(len(c.release))}, [2]int64{status.Version, status.Build}, name)
	}
}
