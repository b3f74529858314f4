package sqlqueue_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

func (db database) states(texts ...string) (states []engine.State) {
	db.Helper()
	status, err := db.migrator(numbered(texts...)).Status(db.Context())
	require.NoError(db, err)
	for _, migration := range status.Migrations {
		states = append(states, migration.State)
		if migration.State != engine.Pending {
			assert.WithinDuration(db, time.Now(), migration.AppliedAt, time.Hour)
		}
	}
	return states
}

func TestAnEditIsNoticedUntilItIsRepaired(t *testing.T) {
	const edited = "CREATE TABLE a (n bigint)"
	eachClient(t, func(db database) {
		db.migrate(createA, createB)
		assert.False(db, db.migrate("\uFEFF-- why\r\nCREATE TABLE a (\r\n\tn int\r\n);\r\n", createB).Changed)

		err := db.fail(edited, createB, "CREATE TABLE c ()")
		require.ErrorIs(db, err, engine.ErrChecksumMismatch)
		assert.ErrorContains(db, err, "db/0001_m1.sql")
		assert.Equal(db, []engine.State{engine.Changed, engine.Applied, engine.Pending},
			db.states(edited, createB, "SELECT 1"))
		assert.Equal(db, []engine.State{engine.Applied, engine.Unknown}, db.states(createA))

		m := db.migrator(numbered(edited, createB))
		_, err = m.Repair(db.Context(), func(summary []string) bool {
			assert.Equal(db, []string{"accept the edited 0001_m1.sql, without running it"}, summary)
			return false
		})
		require.ErrorIs(db, err, engine.ErrDeclined)
		require.ErrorIs(db, db.fail(edited, createB), engine.ErrChecksumMismatch)

		_, err = m.Repair(db.Context(), nil)
		require.NoError(db, err)
		assert.Regexp(db, `^[0-9a-f]{16} [0-9a-f]{16}$`,
			db.text("SELECT checksum FROM async_schema_migrations WHERE version = 1"))
		db.migrate(edited, createB)
		db.migrate(createA, createB)
	})
}

func TestBaseline(t *testing.T) {
	eachClient(t, func(db database) {
		m := db.migrator(numbered(createA, createB, "CREATE TABLE c ()"))
		_, err := m.Baseline(db.Context(), 4, nil)
		require.ErrorContains(db, err, "no version 4")

		_, err = m.Baseline(db.Context(), 2, func([]string) bool { return db.migrate(createA).Changed })
		require.ErrorContains(db, err, "no longer what was confirmed")

		result, err := m.Baseline(db.Context(), 2, nil)
		require.NoError(db, err)
		assert.Equal(db, engine.Result{From: 1, To: 2, Changed: true}, result)
		_, err = m.Baseline(db.Context(), 1, nil)
		require.ErrorContains(db, err, "never goes back")
		_, err = m.Migrate(db.Context())
		require.NoError(db, err)
		assert.Equal(db, "public.a public.async_schema_migrations public.c", db.tables())
	})
}

func (db database) psql(script string) (string, error) {
	path, err := pgtest.Binary("psql")
	require.NoError(db, err)
	psql := exec.CommandContext(db.Context(), path, "-X", "-d", db.url)
	psql.Stdin = strings.NewReader(script)
	output, err := psql.CombinedOutput()
	return string(output), err
}

func TestPlan(t *testing.T) {
	db := database{t, pgclients.Pgx, pgtest.Database(t)}
	texts := []string{createA + "; SET search_path = ''", createB, "-- pawl:min-build 2\nDROP TABLE a"}
	plan := func(texts ...string) string {
		var script strings.Builder
		require.NoError(t, db.migrator(numbered(texts...)).Plan(t.Context(), &script))
		return script.String()
	}

	_, err := db.psql(plan(createA, "SELECT 1/0"))
	require.Error(t, err)
	assert.Empty(t, db.tables())

	assert.Regexp(t, "^-- This script shuts out builds older than version 2", plan(texts...))
	fresh := plan(texts[:2]...)
	output, err := db.psql(fresh)
	require.NoError(t, err, output)
	assert.False(t, db.migrate(texts[:2]...).Changed)
	output, err = db.psql(fresh)
	require.Error(t, err)
	assert.Contains(t, output, "has moved")

	offline, err := sqlqueue.New(postgres.Offline(), numbered(texts...))
	require.NoError(t, err)
	var upgrade strings.Builder
	require.NoError(t, offline.PlanFrom(t.Context(), &upgrade, 2))
	assert.Regexp(t, "^-- 0003_m3.sql shuts out builds older than version 2", upgrade.String())
	output, err = db.psql(upgrade.String())
	require.NoError(t, err, output)
	assert.False(t, db.migrate(texts...).Changed)
	assert.Equal(t, "-- Nothing to do: the database is at version 3.\n", plan(texts...))
}

func (db database) runPlan(texts ...string) {
	db.Helper()
	var script strings.Builder
	require.NoError(db, db.migrator(numbered(texts...)).Plan(db.Context(), &script))
	output, err := db.psql(script.String())
	require.NoError(db, err, output)
}

func TestAMissingRecordIsNeverSkipped(t *testing.T) {
	db := database{t, pgclients.Pgx, pgtest.Database(t)}
	db.exec(legacyTable + "INSERT INTO async_schema_migrations VALUES (2, 'm2'), (4, 'm4')")
	texts := []string{"SELECT 1", "SELECT 2", "SELECT 3", "SELECT 4"}
	assert.ErrorContains(t, db.fail(texts...), "0003_m3.sql is not recorded")
	status, err := db.migrator(numbered(texts...)).Status(t.Context())
	require.NoError(t, err)
	assert.Equal(t, engine.Pending, status.Migrations[2].State)
}
