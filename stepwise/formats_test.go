package stepwise_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/stepwise"
)

// Databases hold these values, so no release may change them.
func TestStoredFormats(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.exec(createGoose["postgres"])
	dir := files{"1_log.sql": "-- +goose Up\n-- pawl:min-build 1\n" + createLog + "\n-- +goose Down\nDROP TABLE log;"}
	d.migrate(dir.with("R_view.sql", "SELECT 1"), stepwise.WithAdoption())
	d.migrate(dir.with("R_view.sql", "SELECT 2"))
	d.interrupt("CONCURRENTLY", func() error {
		return d.try(dir.with("2_index.sql", "SELECT 1;\nCREATE INDEX CONCURRENTLY a ON log (n)"))
	})

	assert.Equal(t, list(
		`-5206337642046379009|R_view|due f9f61053cebf1f00 fb8f73c74be0404e|{"build":1}`,
		`-1|origin|{"tool":"goose","table":"goose_db_version"}`,
		`1|log|9a350b1df4c36ea3|1`,
		`2|index|{"done":1,"sum":"d55c802250290660","running":{"done":2,"sum":"b0d2bea8a3168d01","line":2},"session":"none",`+
			`"index":{"name": "a", "count": 0, "action": "create", "target": "public.log"}}`,
	), d.column("SELECT concat_ws('|', version, name, checksum, min_build, note) FROM pawl_migrations ORDER BY version"))
}

func TestLockKey(t *testing.T) {
	m, err := stepwise.New(postgres.Offline(), logOnly.source())
	require.NoError(t, err)
	var script strings.Builder
	require.NoError(t, m.PlanFrom(t.Context(), &script, 0))
	assert.Contains(t, script.String(), "lock(-4722448270863288161)")
}
