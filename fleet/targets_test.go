package fleet_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/stepwise"
)

func TestTheCallersOwnTargetsAreAllListedBeforeAnyRuns(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1", "t2", "t3")
	migrator, err := stepwise.New(db.driver, numbered(createNotes))
	require.NoError(t, err)
	migrate := func(last error) error {
		targets := fleet.From(func(yield func(fleet.Target, error) bool) {
			_ = yield(fleet.Target{Name: "first", Schema: "t1"}, nil) &&
				yield(fleet.Target{Name: "third", Schema: "t3"}, last)
		})
		_, err := fleet.New(migrator, targets).Migrate(t.Context(), (*stepwise.Migrator).Migrate)
		return err
	}
	const migrated = "SELECT coalesce(string_agg(schemaname, ' ' ORDER BY schemaname), '') " +
		"FROM pg_tables WHERE tablename = 'notes'"

	broken := errors.New("the directory of tenants is down")
	require.ErrorIs(t, migrate(broken), broken)
	assert.Empty(t, db.text(migrated))
	require.NoError(t, migrate(nil))
	assert.Equal(t, "t1 t3", db.text(migrated))
}
