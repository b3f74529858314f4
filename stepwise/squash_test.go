package stepwise_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/stepwise"
)

var beforeSquash = files{
	"10_users.sql":      "CREATE TABLE users (id int);",
	"20_add email.sql":  "-- pawl:min-build 10\nALTER TABLE users ADD email text;",
	"30_name.up.sql":    "ALTER TABLE users ADD name text;",
	"30_name.down.sql":  "ALTER TABLE users DROP name;",
	"40_posts.up.sql":   "CREATE TABLE posts (id int);",
	"40_posts.down.sql": "DROP TABLE posts;",
}

// squashed pins the heading, which is a stored format.
const squashed = `-- pawl:squashed-after v1.4
-- pawl:replaces 10 163528e3f2fe064f 0 users
-- pawl:replaces 20 556510fc54f8dc38 10 add email
-- pawl:replaces 30 7674de9a7eb83a77 0 name
CREATE TABLE users (id int, email text, name text);
`

var afterSquash = files{
	"30_squashed.sql":   squashed,
	"40_posts.up.sql":   beforeSquash["40_posts.up.sql"],
	"40_posts.down.sql": beforeSquash["40_posts.down.sql"],
}

func TestBothBuildsStartOnBothSidesOfASquash(t *testing.T) {
	t.Parallel()
	for _, installer := range []files{beforeSquash, afterSquash} {
		d := onSQLite(t)
		d.migrate(installer)
		require.Equal(t, list("users", "add email", "name", "posts"),
			d.column("SELECT name FROM pawl_migrations ORDER BY version"))
		for _, build := range []files{afterSquash, beforeSquash} {
			result, err := d.migrator(build).Migrate(t.Context())
			require.NoError(t, err)
			require.False(t, result.Changed)
			require.NoError(t, d.migrator(build).Check(t.Context()))
			require.Empty(t, d.status(build).Notes)
			require.Equal(t, []engine.State{engine.Applied, engine.Applied, engine.Applied, engine.Applied}, d.states(build))
			require.EqualValues(t, 10, d.status(build).MinBuild)
		}
	}
}

func TestADatabaseBelowASquashIsToldTheRelease(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	_, err := d.migrator(afterSquash).MigrateTo(t.Context(), 20)
	require.ErrorContains(t, err, "the lowest version to stop at is 30")

	// The database has the squash's own version, and lacks one below it.
	d.migrate(files{"10_users.sql": beforeSquash["10_users.sql"], "30_name.sql": beforeSquash["30_name.up.sql"]})
	for _, err := range []error{
		d.try(afterSquash, stepwise.WithOutOfOrder()), d.migrator(afterSquash).Check(t.Context()),
	} {
		require.ErrorIs(t, err, engine.ErrSchemaBehind)
		require.ErrorContains(t, err, "it lacks migration 20")
		require.ErrorContains(t, err, "first migrate it to version 30 with v1.4")
	}
}

func TestASquashedFileIsGuarded(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	require.ErrorContains(t, d.try(files{"30_base.sql": squashed}), "undo the rename")
	require.ErrorContains(t, d.try(afterSquash.with("10_users.sql", "SELECT 1")), "remove the files that it replaces")
	require.Equal(t, list("30_squashed.sql", "40_posts.up.sql"), d.migrate(afterSquash))
	require.ErrorIs(t, d.try(afterSquash.with("30_squashed.sql", squashed+"SELECT 1;")), engine.ErrChecksumMismatch)
	_, err := d.migrator(afterSquash).DownTo(t.Context(), 10, nil)
	require.ErrorIs(t, err, stepwise.ErrIrreversible)
}
