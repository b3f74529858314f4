package mapbroker_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/mapbroker"
)

const componentKey = "9053003406240277482"

// stall starts an upgrade of the prefix a_ that stays in its migration until finish is called.
func (db database) stall() (finish func()) {
	db.start(v1, prefixed("a_"))
	open, done := db.hold("SELECT pg_advisory_xact_lock(1)"), make(chan error, 1)
	broker := db.broker(v1.then(`DO $$ BEGIN
		WHILE NOT pg_try_advisory_xact_lock(1) LOOP PERFORM pg_advisory_xact_lock(2), pg_sleep(0.01); END LOOP; END $$;`),
		prefixed("a_"))
	go func() { done <- ensure(db.t)(broker) }()
	db.awaitLock("locktype = 'advisory' AND objid = 2")
	return func() {
		open()
		require.NoError(db.t, <-done)
	}
}

// waits starts a call, and returns once that is waiting for the migration lock.
func (db database) waits(call func(*mapbroker.Broker) error, r release, options ...engine.Option) <-chan error {
	done, waiting := make(chan error, 1), make(chan struct{})
	announce := sync.OnceFunc(func() { close(waiting) })
	broker := db.broker(r, append(options, engine.WithEvents(func(event engine.Event) {
		if _, ok := event.(engine.Waiting); ok {
			announce()
		}
	}))...)
	go func() { done <- call(broker) }()
	select {
	case <-waiting:
	case err := <-done:
		db.t.Fatal("the call did not wait, and returned", err)
	}
	return done
}

func TestOnlyRelatedRunsTakeTurns(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	finish := db.stall()
	db.start(v1, prefixed("z_"))
	db.start(templatedV2, prefixed("z_"), templated)
	assert.Equal(t, "f", db.text("SELECT pg_try_advisory_xact_lock("+componentKey+")"), "a build from before pawl waits")

	overlapping := db.waits(ensure(t), v1, prefixed("b_", "a_"))
	sharing := db.waits(ensure(t), v1.plus("CREATE SCHEMA IF NOT EXISTS shared;"), prefixed("y_"))
	finish()
	require.NoError(t, errors.Join(<-overlapping, <-sharing))
}

func TestRunAndGateWaitForABuildFromBeforePawl(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	free := db.hold("SELECT pg_advisory_xact_lock(" + componentKey + ")")
	run := db.waits(ensure(t), v1, prefixed("a_"))
	gate := db.waits(func(broker *mapbroker.Broker) error { return broker.Check(t.Context()) }, v1, prefixed("b_"))
	db.start(v1, prefixed("other_"), mapbroker.WithLockName("another component"))
	free()
	require.NoError(t, <-run)
	require.ErrorIs(t, <-gate, engine.ErrSchemaMissing)
}

func TestPrefixesInstallTogetherIntoANewSchema(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	var installs sync.WaitGroup
	for _, prefix := range []string{"a_", "b_", "c_", "d_"} {
		broker := db.broker(v1, prefixed(prefix), engine.WithSchema("fresh"))
		installs.Go(func() { assert.NoError(t, ensure(t)(broker)) })
	}
	installs.Wait()
}

func TestExclusiveWorkTakesTurns(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	r := release{"CREATE TABLE IF NOT EXISTS __PREFIX__log (day INTEGER) PARTITION BY LIST (day);"}
	var replicas sync.WaitGroup
	for range 12 {
		broker := db.broker(r)
		replicas.Go(func() {
			assert.NoError(t, ensure(t)(broker))
			assert.NoError(t, broker.Exclusive(t.Context(), func(ctx context.Context, tx pgx.Tx) error {
				_, err := tx.Exec(ctx, "CREATE TABLE IF NOT EXISTS today PARTITION OF cf_map_log FOR VALUES IN (1)")
				return err
			}))
		})
	}
	replicas.Wait()

	defer db.hold("SELECT FROM cf_map_log")()
	require.ErrorIs(t, db.broker(r, impatient).Exclusive(t.Context(), func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "CREATE TABLE tomorrow PARTITION OF cf_map_log FOR VALUES IN (2)")
		return err
	}), engine.ErrLockTimeout)
}

func TestInstallThatLosesToABuildFromBeforePawlAdoptsItsTables(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	other := pgclients.Connect(t, db.url)
	_, err := other.Exec(t.Context(), "BEGIN;"+both(template1))
	require.NoError(t, err)
	broker, done := db.broker(v2), make(chan error, 1)
	go func() { done <- ensure(t)(broker) }()
	require.Eventually(t, func() bool {
		return db.text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "+
			"AND wait_event = 'transactionid'") != "0"
	}, time.Minute, 10*time.Millisecond)
	_, err = other.Exec(t.Context(), "COMMIT")
	require.NoError(t, err)
	require.NoError(t, <-done)
	db.requireLikeFresh(v2)
}
