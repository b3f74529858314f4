package fleet_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/stepwise"
)

// whenFinished calls do once the run has finished some targets, and has come back to the others a few times.
func whenFinished(targets int, do func()) fleet.Option {
	visits := 0
	return fleet.WithProgress(func(p fleet.Progress) {
		if p.Finished == targets {
			if visits++; visits == 5 {
				do()
			}
		}
	})
}

func TestATenantThatWaitsForATableKeepsNoWorker(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2", "t3", "t4")
	db.migrate(createNotes)
	commit := db.hold("TABLE t1.notes; TABLE t2.notes")
	var retries atomic.Int64
	report := db.with(fleet.WithParallel(1), whenFinished(2, commit)).policy(engine.WithEvents(func(event engine.Event) {
		switch event := event.(type) {
		case engine.Retrying:
			retries.Add(int64(len(event.Blockers)))
		case engine.Failed:
			t.Error(event)
		}
	})).migrate(createNotes, "CREATE TABLE more ()", addBody)
	assert.EqualValues(t, 2, retries.Load(), "each stays out of the queue until its blocker has ended")
	for _, outcome := range report.Targets {
		assert.Equal(t, []int64{1, 3}, []int64{*outcome.From, *outcome.Version})
	}
}

func TestAFileThatIsHalfDoneKeepsItsSession(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1")
	db.migrate(createNotes)
	commit := db.hold("TABLE t1.notes")
	db.policy(engine.WithEvents(func(event engine.Event) {
		if _, ok := event.(engine.Retrying); ok {
			commit()
		}
	})).migrate(createNotes,
		"BEGIN; CREATE TEMP TABLE kept AS SELECT 7 id; COMMIT; BEGIN;"+addBody+"; INSERT INTO notes TABLE kept; COMMIT;")
	assert.Equal(t, "7", db.text("SELECT id FROM t1.notes"))
}

func TestTheLockBudgetRunsOutAcrossVisits(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2")
	db.migrate(createNotes)
	db.hold("TABLE t1.notes")
	report, err := db.with(fleet.WithKeepGoing()).
		policy(engine.WithLockBudget(engine.LockBudget{GiveUpAfter: 300 * time.Millisecond})).
		try(createNotes, addBody)
	require.ErrorIs(t, err, engine.ErrLockTimeout)
	require.ErrorContains(t, err, "behind pid")
	assert.Equal(t, []string{"t1"}, inState(report, fleet.Failed))
}

func TestARunPassesOverATenantThatAnotherHolds(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2", "t3")
	other, err := stepwise.New(db.driver, numbered(createNotes), engine.WithSchema("t1"))
	require.NoError(t, err)
	holding, release, released := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		released <- other.Exclusive(t.Context(), func(context.Context, pgx.Tx) error {
			close(holding)
			<-release
			return nil
		})
	}()
	<-holding

	ctx, cancel := context.WithCancel(t.Context())
	report, err := db.with(fleet.WithParallel(1), whenFinished(2, cancel)).
		fleet(createNotes).Migrate(ctx, (*stepwise.Migrator).Migrate)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, []string{"t2", "t3"}, changed(report))

	report = db.with(fleet.WithParallel(1), whenFinished(2, func() { close(release) })).migrate(createNotes)
	assert.Equal(t, []string{"t1"}, changed(report))
	require.NoError(t, <-released)
}

func TestConnectionsAreBoundedByTheWorkers(t *testing.T) {
	t.Parallel()
	db := newTenants(t, numberedNames(20)...)
	db.exec("CREATE TABLE seen (pid int)")
	// The handler makes each run wait for its watcher.
	db.with(fleet.WithParallel(2)).migrate(`DO $$ BEGIN
		INSERT INTO public.seen SELECT pid FROM pg_stat_activity
			WHERE datname = current_database() AND application_name = 'pawl watcher';
		EXCEPTION WHEN OTHERS THEN RAISE; END $$`)
	assert.Contains(t, []string{"1", "2"}, db.text("SELECT count(DISTINCT pid) FROM seen"))
	require.Eventually(t, func() bool {
		return db.text("SELECT count(*) FROM pg_stat_activity JOIN seen USING (pid)") == "0"
	}, time.Minute, 10*time.Millisecond, "the watchers' connections are closed")
}

func TestMoreWorkersThanAPoolerHasConnections(t *testing.T) {
	t.Parallel()
	db := newTenants(t, numberedNames(6)...)
	db.driver = pgclients.Pgx.Open(t, pgbouncer.Start(t, db.url, 2))
	// The handler makes each run ask for a watcher, which may have to queue in the pooler.
	report := db.migrate(createNotes, "DO $$ BEGIN "+addBody+"; EXCEPTION WHEN OTHERS THEN RAISE; END $$")
	assert.Len(t, changed(report), 6)
}

func TestWorkThatCannotBeLeftComesAfterTheTenantsThatAreFree(t *testing.T) {
	for name, text := range map[string]string{
		"index":      "CREATE INDEX CONCURRENTLY ON notes (id)",
		"parts":      "BEGIN; CREATE TABLE more (); COMMIT; BEGIN;" + addBody + "; COMMIT;",
		"background": "-- pawl:background\nCREATE INDEX ON notes (id)",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const fill = createNotes + "; INSERT INTO notes SELECT generate_series(1, 2001)"
			db := newTenants(t, "t1", "t2")
			db.migrate(fill)
			commit := db.hold("LOCK t1.notes IN ROW EXCLUSIVE MODE")
			report := db.with(fleet.WithParallel(1), fleet.WithProgress(func(p fleet.Progress) {
				if p.Finished == 1 {
					commit()
				}
			})).migrate(fill, text)
			assert.Len(t, changed(report), 2)
		})
	}
}
