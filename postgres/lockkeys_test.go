package postgres_test

import (
	"context"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

// stepwiseKey is what the first release locks for pawl_migrations, in every schema.
const stepwiseKey = "-4722448270863288161"

func TestLockKeysArePinned(t *testing.T) {
	for schema, want := range map[string]string{
		"":       "(107148586410865)",
		"public": "(3181836051083174822) _shared(107148586410865)",
		`t "1`:   "(-1101604107961700630) _shared(107148586410865)",
	} {
		m, err := sqlqueue.New(postgres.Offline(), numbered("SELECT 1"), engine.WithSchema(schema))
		require.NoError(t, err)
		var script strings.Builder
		require.NoError(t, m.PlanFrom(t.Context(), &script, 0))
		var locks []string
		lockCall := regexp.MustCompile(`pg_try_advisory_lock(\w*\(-?\d+\))`)
		for _, call := range lockCall.FindAllStringSubmatch(script.String(), -1) {
			locks = append(locks, call[1])
		}
		assert.Equal(t, want, strings.Join(locks, " "))
	}
}

// whileLocked calls look while a run holds the migration lock.
func (db database) whileLocked(look func()) {
	require.NoError(db, db.migrator("SELECT 1").Exclusive(db.Context(), func(context.Context, pgx.Tx) error {
		look()
		return nil
	}))
}

func TestEachSchemaHasItsOwnLock(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	install := func(in database) {
		_, err := in.migrator("CREATE TABLE a ()").Migrate(t.Context())
		require.NoError(t, err)
	}
	holders := func(in database) int {
		status, err := in.migrator("CREATE TABLE a ()").Status(t.Context())
		require.NoError(t, err)
		return len(status.LockHolders)
	}
	const earlierRun = "SELECT pg_try_advisory_xact_lock(" + stepwiseKey + ")"
	const earlierGate = "SELECT pg_try_advisory_xact_lock_shared(" + stepwiseKey + ")"

	install(db)
	db.whileLocked(func() { assert.Equal(t, "f", db.text(earlierGate), "with no tenants, an earlier gate waits") })

	db.exec("CREATE SCHEMA two")
	one, two, twoByPath := db.with(engine.WithSchema("one")), db.with(engine.WithSchema("two")), db
	twoByPath.driver = db.client.Open(t, db.url+"&search_path=two")
	one.whileLocked(func() {
		install(twoByPath)
		assert.Equal(t, []int{1, 0, 0}, []int{holders(one), holders(two), holders(db)})
		assert.Equal(t, "f", db.text(earlierRun))
	})
	twoByPath.whileLocked(func() { assert.Equal(t, 1, holders(two)) })
	db.whileLocked(func() {
		install(one)
		assert.Equal(t, 1, holders(db.with(engine.WithSchema("public"))))
		assert.Equal(t, "f", db.text(earlierRun))
	})
	assert.Equal(t, "t", db.text(earlierRun))
}

func TestSchemasThatChangeOneSharedObjectAllSucceed(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	var runs sync.WaitGroup
	for _, schema := range []string{"a", "b", "c", "d"} {
		m := db.with(engine.WithSchema(schema)).migrator(
			"CREATE SCHEMA IF NOT EXISTS shared; CREATE TABLE IF NOT EXISTS shared.plans (); SELECT pg_sleep(0.03)",
			"CREATE OR REPLACE FUNCTION shared.f() RETURNS int LANGUAGE sql AS 'SELECT 1'; SELECT pg_sleep(0.03)",
			"GRANT USAGE ON SCHEMA shared TO PUBLIC; SELECT pg_sleep(0.03)")
		runs.Go(func() {
			_, err := m.Migrate(t.Context())
			assert.NoError(t, err)
		})
	}
	runs.Wait()

	_, err := db.with(engine.WithSchema("e")).migrator("CREATE TYPE twice AS ENUM ('a', 'a')").Migrate(t.Context())
	require.ErrorContains(t, err, "0001_m.sql", "a duplicate of the file's own making is not tried for ever")
}

func TestATenantsDeferredChecksRunAsEachFileEnds(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	db.exec(`CREATE SCHEMA shared; ` +
		`CREATE TABLE shared.nodes (id int PRIMARY KEY, up int REFERENCES shared.nodes INITIALLY DEFERRED)`)
	for _, table := range []string{"nodes", "shared.nodes"} {
		_, err := sqlqueue.Open(t.Context(), db.driver, numbered(
			"CREATE TABLE nodes (id int PRIMARY KEY, up int REFERENCES nodes INITIALLY DEFERRED)",
			"INSERT INTO "+table+" VALUES (1, 2); INSERT INTO "+table+" VALUES (2, 1)",
			"ALTER TABLE "+table+" ADD n int; INSERT INTO "+table+" VALUES (3, 4)",
			"INSERT INTO "+table+" VALUES (4, 3)",
		), engine.WithSchema("tenant"), sqlqueue.WithMigrate())
		require.ErrorContains(t, err, "0003_m.sql")
		require.ErrorContains(t, err, "23503")
	}
}
