package stepwise_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
)

func replaceView(name, from string) string {
	return fmt.Sprintf("DROP VIEW IF EXISTS %s CASCADE; CREATE VIEW %[1]s AS SELECT n FROM %s;", name, from)
}

func TestWhatALaterRepeatableFileTakesComesBack(t *testing.T) {
	t.Parallel()
	const views = "SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class WHERE relkind IN ('v', " +
		"'m') AND relnamespace = 'public'::regnamespace"
	base := logOnly.with("2_views.sql", "CREATE VIEW z AS TABLE log; CREATE VIEW y AS TABLE z;").with("R_z.sql",
		replaceView("z", "log"))
	for name, c := range map[string]struct {
		dir        files
		ran, views string
	}{
		"nothing of a file's": {base.with("R_a.sql", "SELECT 1"), "a z", "z"},
		"a chain": {base.with("R_a.sql", replaceView("a", "y")).with("R_y.sql", replaceView("y", "z")),
			"a y z y a", "a y z"},
		"and what follows": {base.with("R_a.sql", replaceView("a", "z")).with("R_b.sql", replaceView("b", "a")),
			"a b z a b", "a b z"},
		"a file in parts": {base.with("R_0.sql", "SELECT 1").with("R_a.sql", replaceView("a", "z")+"VACUUM log;"),
			"0 a z a", "a z"},
		"IF NOT EXISTS": {
			base.with("R_0.sql", "SELECT 1").with("R_a.sql",
				"CREATE MATERIALIZED VIEW IF NOT EXISTS totals AS TABLE z"), "0 a z a", "totals z",
		},
		"computed names": {
			base.with("R_0.sql", "SELECT 1").with("R_a.sql",
				"DO $$ BEGIN EXECUTE 'CREATE OR REPLACE VIEW q' || 'q AS TABLE z'; END $$"), "0 a z a", "qq z",
		},
		"dropped on purpose": {base.with("R_a.sql", "CREATE VIEW helper AS TABLE log").with("R_z.sql",
			"DROP VIEW helper"), "a z", "y z"},
	} {
		t.Run(name, func(t *testing.T) {
			d := onPostgres(t)
			for _, dir := range []files{c.dir, c.dir.with("3_more.sql", "SELECT 1")} {
				ran := strings.NewReplacer("R_", "", ".sql", "").Replace(strings.Join(d.migrate(dir), " "))
				assert.Regexp(t, "_[a-z]+ "+c.ran+"$", ran)
				assert.Equal(t, list(c.views), d.column(views))
				require.NoError(t, d.migrator(dir).Check(t.Context()))
				assert.Empty(t, d.migrate(dir))
			}
		})
	}
}

func TestAScriptThatTakesFromAnEarlierFileLeavesItDue(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	const touch = "DROP FUNCTION IF EXISTS touch CASCADE; CREATE FUNCTION touch() RETURNS trigger LANGUAGE " +
		"plpgsql AS 'BEGIN RETURN NEW; END';"
	dir := logOnly.with("2_touch.sql", touch).with("R_touch.sql", touch).
		with("R_log.sql", "CREATE OR REPLACE TRIGGER touched BEFORE INSERT ON log FOR EACH ROW EXECUTE "+
			"FUNCTION touch()")
	var script strings.Builder
	require.NoError(t, d.migrator(dir).PlanFrom(t.Context(), &script, 0))
	require.NoError(t, d.psql(script.String()))
	require.ErrorIs(t, d.migrator(dir).Check(t.Context()), engine.ErrSchemaBehind)
	assert.Equal(t, list("R_log.sql"), d.migrate(dir))
	assert.Equal(t, list("touched"), d.column("SELECT tgname FROM pg_trigger"))
}

func TestRepeatableFilesThatTakeFromEachOtherAreRefused(t *testing.T) {
	t.Parallel()
	dir := logOnly.with("2_b.sql", "CREATE VIEW b1 AS TABLE log").
		with("R_a.sql", replaceView("a1", "log")+replaceView("a2", "b1")).with("R_b.sql",
		replaceView("b1", "log")+replaceView("b2", "a1"))
	require.ErrorContains(t, onPostgres(t).try(dir), "put the objects that depend on each other in one file")
}

func TestTheGateStaysShutUntilTheLastRepeatableFileHasRun(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		old := logOnly.with("R_a.sql", "SELECT 1").with("R_b.sql", "INSERT INTO log SELECT n FROM fragile")
		d.exec("CREATE TABLE fragile (n int)")
		d.migrate(old)
		d.exec("DROP TABLE fragile")
		changed := old.with("R_a.sql", "SELECT 2")
		require.ErrorContains(t, d.try(changed), "R_b.sql")
		require.ErrorIs(t, d.migrator(changed).Check(t.Context()), engine.ErrSchemaBehind)
		require.NoError(t, d.migrator(old).Check(t.Context()))
	})
}
