package fleet_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/stepwise"
)

func TestBackgroundWorkComesBackToTenantsThatAreHeldUp(t *testing.T) {
	t.Parallel()
	files := []string{
		"CREATE TABLE notes (id int PRIMARY KEY, n int); INSERT INTO notes SELECT generate_series(1, 3000), 0",
		"-- pawl:background\nUPDATE notes SET n = n + 1",
	}
	db := newTenants(t, "t1", "t2", "t3", "t4").policy(engine.WithBackground())
	hasWork := func(o fleet.Outcome) bool { return o.JobsLeft > 0 }
	assert.Len(t, db.migrate(files...).Named(hasWork), 4)

	paused, err := stepwise.New(db.driver, numbered(files...), engine.WithSchema("t1"))
	require.NoError(t, err)
	_, err = paused.Pause(t.Context())
	require.NoError(t, err)
	commit := db.hold("SELECT FROM t2.notes WHERE id = 2000 FOR UPDATE")
	report, err := db.with(fleet.WithParallel(1), whenFinished(2, func() {
		status, err := db.fleet(files...).Status(context.Background())
		assert.NoError(t, err)
		assert.Equal(t, []string{"t1", "t2"}, status.Named(hasWork))
		commit()
		_, err = paused.Resume(t.Context())
		assert.NoError(t, err)
	})).fleet(files...).Work(t.Context(), (*stepwise.Migrator).Work)
	require.NoError(t, err)
	for _, outcome := range report.Targets {
		assert.Equal(t, []int{1, 0}, []int{outcome.JobsDone, outcome.JobsLeft})
		assert.Equal(t, "3000", db.text("SELECT count(*) FROM "+outcome.Name+".notes WHERE n = 1"))
	}
}

func TestMigrateLeavesATenantWhoseWorkWaitsForATable(t *testing.T) {
	t.Parallel()
	files := []string{"CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes SELECT generate_series(1, 3000)"}
	db := newTenants(t, "t1", "t2")
	db.migrate(files...)
	commit := db.hold("TABLE t1.notes")
	report := db.with(fleet.WithParallel(1), whenFinished(1, commit)).
		migrate(append(files, "-- pawl:background\nALTER TABLE notes ADD CHECK (id > 0)")...)
	for _, outcome := range report.Targets {
		assert.Equal(t, []int{1, 0}, []int{outcome.JobsDone, outcome.JobsLeft})
	}
}

func TestPausingAMisspeltSchemaIsAnError(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2")
	m, err := stepwise.New(db.driver, numbered(createNotes), engine.WithSchema("tl"))
	require.NoError(t, err)
	_, err = m.Pause(t.Context())
	require.ErrorIs(t, err, engine.ErrSchemaMissing)
	result, err := m.Work(t.Context())
	require.NoError(t, err, "a replica may call Work before the first migration")
	require.ErrorIs(t, result.Missing, engine.ErrSchemaMissing)

	pause := func(m *stepwise.Migrator, ctx context.Context) (result engine.WorkResult, err error) {
		result.Left, err = m.Pause(ctx)
		return result, err
	}
	_, err = db.fleet(createNotes).Work(t.Context(), pause)
	require.ErrorIs(t, err, engine.ErrSchemaMissing, "no target has a version table")

	m, err = stepwise.New(db.driver, numbered(createNotes), engine.WithSchema("t2"))
	require.NoError(t, err)
	_, err = m.Migrate(t.Context())
	require.NoError(t, err)
	report, err := db.fleet(createNotes).Work(t.Context(), pause)
	require.NoError(t, err, "a new tenant does not keep the others from being paused")
	assert.Equal(t, []string{"t1"}, report.Named(fleet.Outcome.Behind))
}
