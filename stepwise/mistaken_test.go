package stepwise_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/minbuild"
	"github.com/pawlmigrate/pawl/stepwise"
)

func TestARenumberedFileIsNeitherRepeatedNorTakenForAnother(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		const orgs, teams = "INSERT INTO log VALUES (2)", "INSERT INTO log VALUES (3)"
		const moved = "has the name or the SQL of the migration that ran here as version 2"
		d.migrate(logOnly.with("2_orgs.sql", orgs))
		for want, dir := range map[string]files{
			"db/3_orgs.sql " + moved:   logOnly.with("2_teams.sql", teams).with("3_orgs.sql", orgs),
			"db/4_orgs.sql " + moved:   logOnly.with("4_orgs.sql", orgs),
			"db/5_orgs.sql " + moved:   logOnly.with("5_orgs.sql", orgs+", (4)"),
			"db/6_groups.sql " + moved: logOnly.with("6_groups.sql", orgs),
			"db/7_orgs.sql " + moved:   logOnly.with("2_orgs.sql", teams).with("7_orgs.sql", orgs),

			`db/2_teams.sql has neither the name nor the SQL of "orgs"`: logOnly.with("2_teams.sql", teams),
		} {
			err := d.try(dir, stepwise.WithOutOfOrder())
			require.ErrorIs(t, err, engine.ErrChecksumMismatch)
			require.ErrorContains(t, err, want)
			_, err = d.migrator(dir).Repair(t.Context(), nil)
			require.ErrorContains(t, err, want)
			assert.Contains(t, d.status(dir).Notes[0], want)
		}
		assert.Equal(t, list("2"), d.log())
		assert.Equal(t, list("3_teams.sql"),
			d.migrate(logOnly.with("2_groups.sql", orgs).with("3_teams.sql", teams)), "a new name is no edit")
		assert.Equal(t, list("4_more.sql"), d.migrate(files{"4_more.sql": "SELECT 4"}), "old files may be deleted")
	})
}

func TestARenumberedGoMigrationIsNotRepeated(t *testing.T) {
	d := onSQLite(t)
	nothing := func(context.Context, *sql.Tx) error { return nil }
	d.migrate(logOnly, stepwise.WithGo(2, "orgs", nothing, nil))
	err := d.try(logOnly.with("2_teams.sql", "SELECT 1"), stepwise.WithGo(3, "orgs", nothing, nil))
	require.ErrorContains(t, err, "3_orgs (Go) has the name or the SQL")
}

func TestAMisnamedDownDoesNotRun(t *testing.T) {
	d := onSQLite(t)
	d.migrate(three)
	for _, name := range []string{
		"11_b_down.sql", "11_b-DOWN.sql", "11_down.sql", "11_b.dwon.sql", "11_b.undo.sql", "11_b.down.sql.sql",
		"11_b.down copy.sql", "11_b_rollback.sql", "11_b_undo.sql", "11_undo_b.sql",
		"11_b-revert.sql", "11_usersRollback.sql", "11_b_down_v2.sql",
	} {
		require.ErrorContains(t, d.try(three.with(name, "DELETE FROM log")), "db/"+name+": this is named like a down")
	}
	_, err := stepwise.New(d.driver, three.with("10_ten_rollback.sql", "").source())
	require.ErrorContains(t, err, "db/10_ten_rollback.sql: this is named like a down", "renumbering it would not do")
	_, err = stepwise.New(d.driver, three.with("11_b.up.sql", "").with("11_two.down.sql", "").source())
	require.ErrorContains(t, err, "db/11_two.down.sql: this has the version of 11_b.up.sql, and the name of another")
	assert.Len(t, d.migrate(three.with("11_scale_down.up.sql", "SELECT 1").with("12_markdown.sql", "SELECT 2").
		with("13_drill_down.sql", "-- +goose Up\nSELECT 3")), 3)
}

func TestAMinBuildThatIsAddedLaterCounts(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		before := logOnly.with("2_drop.sql", "DROP TABLE log")
		after := logOnly.with("2_drop.sql", "-- pawl:MIN-BUILD 2\nDROP TABLE log")
		d.migrate(before)
		var notices []string
		assert.Empty(t, d.migrate(after, collectNotices(&notices)))
		assert.Equal(t, list(minbuild.Note("2_drop.sql", 2)), notices)
		d.migrate(before)
		require.ErrorIs(t, d.migrator(logOnly).Check(t.Context()), engine.ErrSchemaTooNew, "only a repair lowers it")
		require.ErrorContains(t, d.try(logOnly.with("2_drop.sql", "-- pawl:min-build 3\nDROP TABLE log")),
			"it can be 2 at most")

		var shown []string
		_, err := d.migrator(before).Repair(t.Context(), agree(&shown))
		require.NoError(t, err)
		assert.Equal(t, list("change the min-build of 2_drop.sql from 2 to 0"), shown)
		require.NoError(t, d.migrator(logOnly).Check(t.Context()))
	})
}

func TestACarriageReturnIsDataUnlessEveryLineEndsInOne(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		const insert = "-- +goose Up\r\nINSERT INTO log VALUES (length('a\r\nb'));"
		d.migrate(logOnly.with("2_checkout.sql", insert+"\r\n").with("3_mixed.sql",
			insert+"\n-- +goose Down\r\nDROP TABLE log;"))
		assert.Equal(t, list("3", "4"), d.log())
	})
}
