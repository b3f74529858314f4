package sqlqueue_test

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
)

func TestARenumberedFileIsNeitherRepeatedNorTakenForAnother(t *testing.T) {
	eachClient(t, func(db database) {
		db.migrate(createA, "CREATE TABLE orgs ()")
		m := db.migrator(numbered(createA, "CREATE TABLE teams ()", "CREATE TABLE orgs ()"))
		const want = "db/0003_m3.sql has the name or the SQL of the migration that ran here as version 2"
		_, err := m.Migrate(db.Context())
		require.ErrorContains(db, err, want)
		_, err = m.Repair(db.Context(), nil)
		require.ErrorContains(db, err, want)
	})
}

func TestADownDoesNotRun(t *testing.T) {
	eachClient(t, func(db database) {
		files := fstest.MapFS{"0001_a.sql": {Data: []byte(createA)}, "0002_a_down.sql": {Data: []byte("DROP TABLE a")}}
		_, err := db.migrator(source.FS(files, ".")).Migrate(db.Context())
		require.ErrorContains(db, err, "0002_a_down.sql: this is named as the down of 0001_a.sql")
		require.ErrorContains(db, db.fail("-- +goose Up\nCREATE TABLE a ();\n-- +goose Down\nDROP TABLE a;"),
			"db/0001_m1.sql:3: this policy has no downs")
		assert.Empty(db, db.tables())
	})
}

func TestAMinBuildThatIsAddedLaterCounts(t *testing.T) {
	eachClient(t, func(db database) {
		db.migrate(createA, "DROP TABLE a")
		assert.True(db, db.migrate(createA, "-- pawl:min-build 2\nDROP TABLE a").Changed)
		assert.False(db, db.migrate(createA, "DROP TABLE a").Changed)
		require.ErrorIs(db, db.migrator(numbered(createA)).Check(db.Context()), engine.ErrSchemaTooNew)
	})
}

func TestWhatRefusesTheTransactionGetsAdviceThatWorks(t *testing.T) {
	eachClient(t, func(db database) {
		const parted = "CREATE TABLE p (n int PRIMARY KEY) PARTITION BY LIST (n); CREATE TABLE p1 PARTITION OF p DEFAULT;"
		require.ErrorContains(db, db.fail(parted, "REINDEX TABLE p"), "a REINDEX of each partition")
		require.ErrorContains(db, db.fail(parted, "DO $$ BEGIN COMMIT; END $$"), "remove its COMMIT")
		db.migrate(parted, "REINDEX TABLE p1")
	})
}
