package stepwise_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/stepwise"
)

func TestADownIsNeverTakenForPartOfTheUp(t *testing.T) {
	load := func(up, down string) ([]stepwise.Migration, error) {
		return migrationsIn(files{"1_a.sql": up + "\n" + createLog + "\n" + down + "\nDROP TABLE log;"}.source())
	}
	for _, down := range []string{
		"---- +goose Down", "-- -- +goose Down", "-- +goose Down --", "-- goose down\n-- +goose Down",
	} {
		migrations, err := load("-- +goose Up", down)
		require.NoError(t, err, down)
		assert.Len(t, migrations[0].Up.Statements, 1, down)
		assert.Len(t, migrations[0].Down.Statements, 1, down)
	}
	for up, slips := range map[string][]string{
		"-- +goose Up":  {"-- goose Down", "-- + goose Down", "-- +Goose Down"},
		"-- migrate:up": {"-- migrate: down", "-- Migrate:Down", "--- migrate:down", "-- migrate down transaction:false"},
		"":              {"--- create above / drop below ---", "---- Create above/drop below ----"},
	} {
		for _, slip := range slips {
			_, err := load(up, slip)
			require.ErrorContains(t, err, "db/1_a.sql:3: this is nearly the annotation of a down", slip)
		}
	}
	for up, down := range map[string]string{
		"-- goose Up":     "-- goose Down",
		"-- migrate: up":  "-- migrate: down transaction:false",
		"-- +migrate\tUp": "-- +migrate\tDown",
		"-- +goose Up":    "SELECT 1; -- +goose Down",
	} {
		_, err := load(up, down)
		require.ErrorContains(t, err, "db/1_a.sql:3: this comment reads like the start of a down", down)
	}
	for up, comment := range map[string]string{
		"":             "-- migrate down",
		"-- +goose Up": "-- goose down is not possible here",
	} {
		_, err := load(up, comment)
		require.NoError(t, err, comment)
	}
}

func TestAFileThatAnotherToolRunsIsNotPassedOver(t *testing.T) {
	_, err := migrationsIn(logOnly.with("2_b.up.pgsql", "SELECT 1").source())
	require.ErrorContains(t, err, "db/2_b.up.pgsql: misnamed")
	_, err = migrationsIn(logOnly.with("2_b.up.ddl", "SELECT 1").source())
	require.ErrorContains(t, err, "db/2_b.up.ddl: misnamed")
	_, err = migrationsIn(logOnly.with("2_b.psql", "SELECT 1").source())
	require.ErrorContains(t, err, "db/2_b.psql: misnamed")

	for _, bystander := range []string{"2_b.up.sql~", "2_b.up.sql.orig", "2_b.up.md", "2fa.go"} {
		migrations, err := migrationsIn(logOnly.with(bystander, "").source())
		require.NoError(t, err, bystander)
		assert.Len(t, migrations, 1, bystander)
	}
}
