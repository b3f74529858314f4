package fleet_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/stepwise"
)

// onceListed runs statements between the listing of the targets and the first visit.
func (db tenants) onceListed(statements string) fleet.Option {
	return fleet.WithProgress(func(p fleet.Progress) {
		if p.Finished == 0 && p.Postponed == 0 {
			db.exec(statements)
		}
	})
}

func TestARenamedTenantHasFailed(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2")
	report, err := db.with(db.onceListed("ALTER SCHEMA t2 RENAME TO t3")).try(createNotes)
	require.ErrorContains(t, err, `t2: the schema was renamed to "t3"`)
	assert.Empty(t, inState(report, fleet.Dropped))

	_, err = db.with(db.onceListed("ALTER SCHEMA t1 RENAME TO t4")).fleet(createNotes).
		Work(t.Context(), (*stepwise.Migrator).Work)
	require.ErrorContains(t, err, `t1: the schema was renamed to "t4"`)
}

func TestATenantThatIsRenamedDuringItsWorkHasFailed(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1")
	renamed := false
	_, err := db.policy(engine.WithEvents(func(event engine.Event) {
		if _, ok := event.(engine.WorkProgress); ok && !renamed {
			renamed = true
			db.exec("ALTER SCHEMA t1 RENAME TO t2")
		}
	})).try("CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes SELECT generate_series(1, 2001)",
		"-- pawl:background\nDELETE FROM notes")
	require.ErrorContains(t, err, `renamed to "t2"`)
}

func TestADroppedCanaryStopsTheRun(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2")
	report, err := db.with(fleet.WithCanary("t2"), fleet.WithKeepGoing(), db.onceListed("DROP SCHEMA t2")).
		try(createNotes)
	require.ErrorContains(t, err, "this canary was dropped")
	assert.Equal(t, []string{"t1"}, inState(report, fleet.Skipped))
}
