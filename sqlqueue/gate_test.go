package sqlqueue_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

func TestTheGateNeedsOnlySelect(t *testing.T) {
	eachClient(t, func(db database) {
		producer, role := db.as()
		db.exec("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO " + role +
			"; ALTER ROLE " + role + " SET default_transaction_read_only = on")
		open := func(texts ...string) error {
			_, err := sqlqueue.Open(db.Context(), producer.open(), numbered(texts...))
			return err
		}
		require.ErrorIs(db, open(createA), engine.ErrSchemaMissing)
		assert.Empty(db, db.tables())

		db.migrate(createA)
		require.NoError(db, open("SELECT 'the gate compares no checksums'"))
		require.ErrorIs(db, open(createA, createB), engine.ErrSchemaBehind)
		assert.False(db, producer.migrate(createA).Changed, "with nothing to do, a processor needs no more")

		db.migrate(createA, createB)
		require.NoError(db, open(createA))
	})
}

func TestMinBuildShutsOutOlderBuilds(t *testing.T) {
	eachClient(t, func(db database) {
		texts := []string{createA, "-- Stops using a.", "-- pawl:min-build 2\nDROP TABLE a"}
		db.migrate(texts...)
		require.ErrorIs(db, db.fail(texts[:1]...), engine.ErrSchemaTooNew)
		require.ErrorIs(db, db.migrator(numbered(texts[:1]...)).Check(db.Context()), engine.ErrSchemaTooNew)
		db.migrate(texts[:2]...)
		require.NoError(db, db.migrator(numbered(texts[:2]...)).Check(db.Context()))
	})
}

// The holder here is a build from before pawl, so this also pins the lock's key.
func TestWaitersSeeWhatTheHolderCommitted(t *testing.T) {
	eachClient(t, func(db database) {
		db.set("default_transaction_isolation = serializable")
		end := db.hold("SELECT pg_advisory_xact_lock(" + lockKey +
			"); CREATE SCHEMA app; SET LOCAL search_path = app;" + legacyTable +
			"INSERT INTO async_schema_migrations VALUES (1, 'm1')")

		// Waiting must outlast these.
		waiter, role := db.as()
		db.exec("GRANT pg_read_all_data TO " + role + "; ALTER ROLE " + role +
			" SET lock_timeout = 10; ALTER ROLE " + role + " SET statement_timeout = 200")
		listen, awaitWaiter := waits(db.T)
		gate := waiter.migrator(numbered(createA), listen, engine.WithSchema("app"))
		replica := waiter.migrator(numbered(createA), listen, engine.WithSchema("app"))
		checked := inBackground(func() error { return gate.Check(db.Context()) })
		migrated := inBackground(func() error { _, err := replica.Migrate(db.Context()); return err })
		awaitWaiter()
		awaitWaiter()

		status, err := db.migrator(numbered(createA), engine.WithSchema("app")).Status(db.Context())
		require.NoError(db, err)
		assert.Len(db, status.LockHolders, 1)

		end("COMMIT")
		require.NoError(db, <-checked)
		require.NoError(db, <-migrated)
		assert.Equal(db, "app.async_schema_migrations", db.tables())
	})
}

func TestAWaiterTakesOverFromAHolderThatFailed(t *testing.T) {
	eachClient(t, func(db database) {
		end := db.hold("SELECT pg_advisory_xact_lock(" + lockKey + ")")
		listen, awaitWaiter := waits(db.T)
		m := db.migrator(numbered(createA), listen)

		ctx, cancel := context.WithCancel(db.Context())
		checked := inBackground(func() error { return db.migrator(numbered(createA), listen).Check(ctx) })
		awaitWaiter()
		cancel()
		err := <-checked
		require.ErrorIs(db, err, context.Canceled)
		require.ErrorIs(db, err, engine.ErrSchemaMissing)

		migrated := inBackground(func() error { _, err := m.Migrate(db.Context()); return err })
		awaitWaiter()
		end("ROLLBACK")
		require.NoError(db, <-migrated)
		assert.Equal(db, "1", db.versions())
	})
}

func TestNoLockWhenCurrent(t *testing.T) {
	eachClient(t, func(db database) {
		db.migrate(createA)
		db.hold("SELECT pg_advisory_xact_lock(" + lockKey + ")")
		assert.False(db, db.migrate(createA).Changed)
		require.NoError(db, db.migrator(numbered(createA)).Check(db.Context()))
	})
}
