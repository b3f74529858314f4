package sqlqueue_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
)

func TestASquashedDirectory(t *testing.T) {
	t.Parallel()
	history := []string{
		"CREATE TABLE users (id int);", "-- pawl:min-build 1\nALTER TABLE users ADD email text;",
		"CREATE TABLE posts (id int);",
	}
	before := numbered(history...)
	after := source.Memory(map[string]string{
		"0002_squashed.sql": "-- pawl:squashed-after v1.4\n" +
			"-- pawl:replaces 1 163528e3f2fe064f 0 m1\n" +
			"-- pawl:replaces 2 556510fc54f8dc38 1 m2\n" +
			"CREATE TABLE users (id int, email text);",
		"0003_m3.sql": history[2],
	})
	fresh := func() database { return database{t, pgclients.All[0], pgtest.Database(t)} }

	for _, installer := range []source.Source{before, after} {
		db := fresh()
		_, err := db.migrator(installer).Migrate(t.Context())
		require.NoError(t, err)
		for _, build := range []source.Source{after, before} {
			m := db.migrator(build)
			result, err := m.Migrate(t.Context())
			require.NoError(t, err)
			require.False(t, result.Changed)
			status, err := m.Status(t.Context())
			require.NoError(t, err)
			require.Equal(t, []int64{3, 3, 1}, []int64{status.Version, status.Build, status.MinBuild})
			require.Empty(t, status.Notes)
			for _, migration := range status.Migrations {
				require.Equal(t, engine.Applied, migration.State)
			}
		}
	}

	db := fresh()
	db.migrate(history[0])
	_, err := db.migrator(after).Migrate(t.Context())
	for _, err := range []error{err, db.migrator(after).Check(t.Context())} {
		require.ErrorIs(t, err, engine.ErrSchemaBehind)
		require.ErrorContains(t, err, "first migrate it to version 2 with v1.4")
	}
}
