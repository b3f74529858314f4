package stepwise_test

import (
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/stepwise"
)

// The tests with the tools themselves are in bench/adoption.

var createGoose = map[string]string{
	"postgres": "CREATE TABLE goose_db_version (id serial PRIMARY KEY, " +
		"version_id bigint NOT NULL, is_applied boolean NOT NULL, tstamp timestamp)",
	"mysql": "CREATE TABLE goose_db_version (id serial PRIMARY KEY, " +
		"version_id bigint NOT NULL, is_applied boolean NOT NULL, tstamp datetime)",
	"sqlite": "CREATE TABLE goose_db_version (id INTEGER PRIMARY KEY, " +
		"version_id INTEGER NOT NULL, is_applied INTEGER NOT NULL, tstamp TIMESTAMP)",
}

const (
	createGolangMigrate = "CREATE TABLE schema_migrations (version bigint PRIMARY KEY, dirty boolean NOT NULL)"
	gooseRows           = "INSERT INTO goose_db_version (version_id, is_applied) VALUES "
)

var padded = files{
	"01_log.sql":   "-- migrate:up\n" + createLog + "\n-- migrate:down\nDROP TABLE log;",
	"02_two.sql":   "-- migrate:up\nINSERT INTO log VALUES (2);\n-- migrate:down\nDELETE FROM log WHERE n = 2;",
	"03_three.sql": "-- migrate:up\nINSERT INTO log VALUES (3);\n-- migrate:down\nDELETE FROM log WHERE n = 3;",
}

func TestAdoptionKeepsTheOtherTableTrue(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		for _, tool := range []struct {
			name, table, read    string
			setUp                []string
			atThree, atOne, none []string
		}{
			{
				"goose", "goose_db_version",
				"SELECT DISTINCT version_id FROM goose_db_version WHERE id <> 4 AND is_applied ORDER BY 1",
				list(createGoose[path.Base(t.Name())],
					gooseRows+"(0, true), (1, true), (2, true), (3, true), (3, false), (2, true)"),
				list("0", "1", "2", "3"), list("0", "1"), list("0"),
			},
			{
				"golang-migrate", "schema_migrations", "SELECT version FROM schema_migrations WHERE NOT dirty",
				list(createGolangMigrate, "INSERT INTO schema_migrations VALUES (2, false)"), list("3"), list("1"), nil,
			},
			{
				"dbmate", "schema_migrations", "SELECT version FROM schema_migrations ORDER BY 1",
				list("CREATE TABLE schema_migrations (version varchar(128) PRIMARY KEY)",
					"INSERT INTO schema_migrations VALUES ('01'), ('02')"),
				list("01", "02", "03"), list("01"), nil,
			},
			{
				"tern", "schema_version", "SELECT version FROM schema_version",
				list("CREATE TABLE schema_version (version int4 NOT NULL)", "INSERT INTO schema_version VALUES (2)"),
				list("3"), list("1"), list("0"),
			},
		} {
			ctx, m := t.Context(), d.migrator(padded)
			d.exec(append(tool.setUp, createLog, "INSERT INTO log VALUES (2)")...)
			err := d.try(padded)
			require.ErrorIs(t, err, stepwise.ErrOtherHistory)
			require.ErrorContains(t, err, tool.name+"'s table "+tool.table+" is at version 2")
			assert.Contains(t, d.status(padded).Notes[0], "pawl adopt")

			var shown []string
			result, err := m.Adopt(ctx, agree(&shown))
			require.NoError(t, err)
			assert.Equal(t, engine.Result{To: 2, Changed: true}, result)
			assert.Equal(t, "record 02_two.sql as applied by "+tool.name, shown[2])
			result, err = m.Adopt(ctx, nil)
			require.NoError(t, err)
			assert.False(t, result.Changed)

			assert.Equal(t, list("03_three.sql"), d.migrate(padded))
			assert.Equal(t, list("2", "3"), d.log())
			assert.Equal(t, tool.atThree, d.column(tool.read), tool.name)
			_, err = m.DownTo(ctx, 1, nil)
			require.NoError(t, err)
			assert.Equal(t, tool.atOne, d.column(tool.read), tool.name)
			_, err = m.DownTo(ctx, 0, nil)
			require.NoError(t, err)
			assert.Equal(t, tool.none, d.column(tool.read), tool.name)

			d.exec("DROP TABLE " + tool.table)
			assert.Len(t, d.migrate(padded), 3, "pawl goes on alone")
			d.exec("DROP TABLE log", "DROP TABLE pawl_migrations")
		}
	})
}

func TestADirtyTableIsRefused(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		d.exec(createGolangMigrate, "INSERT INTO schema_migrations VALUES (2, true)")
		_, err := d.migrator(three).Adopt(t.Context(), nil)
		require.ErrorIs(t, err, stepwise.ErrOtherHistory)
		require.ErrorContains(t, err, "is dirty at version 2")
		require.ErrorContains(t, d.try(three, stepwise.WithAdoption()), "is dirty at version 2")
	})
}

func TestAnUnfinishedMigrationIsDirtyToGolangMigrate(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		d.exec(createGolangMigrate)
		dirty := "SELECT version FROM schema_migrations WHERE dirty"
		require.Error(t, d.try(files{"1_a.sql": createLog + "COMMIT; TYPO;"}, stepwise.WithAdoption()))
		assert.Equal(t, list("1"), d.column(dirty))
		d.migrate(files{"1_a.sql": createLog + "COMMIT; CREATE INDEX a ON log (n);"})
		assert.Empty(t, d.column(dirty))
	})
}

func TestAnEmptyVersionTableIsNoHistoryAndAFileMayAlterIt(t *testing.T) {
	for _, options := range [][]engine.Option{nil, {stepwise.WithAdoption()}} {
		d := onPostgres(t)
		d.exec(createGolangMigrate)
		dir := files{"1_1.7.0_schema.up.sql": "ALTER TABLE schema_migrations ADD data_version int"}
		assert.Len(t, d.migrate(dir, options...), 1)
		assert.Len(t, d.migrate(dir.with("2_b.up.sql", "SELECT 1"), options...), 1)
		assert.Len(t, d.column("SELECT version FROM schema_migrations WHERE version = 2"), len(options))
	}
}

func TestWhatTheOtherToolDoesAfterAdoption(t *testing.T) {
	d := onSQLite(t)
	d.exec(createGolangMigrate, createLog, "INSERT INTO schema_migrations VALUES (1, false)")
	_, err := d.migrator(three).Adopt(t.Context(), nil)
	require.NoError(t, err)

	d.exec("UPDATE schema_migrations SET version = 2")
	assert.Equal(t, list("10_ten.up.sql"), d.migrate(three), "what it applies is not run again")

	late := three.with("5_late.sql", "INSERT INTO log VALUES (5)")
	require.ErrorIs(t, d.try(late), stepwise.ErrOutOfOrder, "its version does not vouch for a file that came later")

	d.exec("UPDATE schema_migrations SET version = 2", "DELETE FROM log")
	require.ErrorContains(t, d.try(three.with("11_a.sql", "SELECT 1")), "if golang-migrate reverted it, run pawl adopt")
	var shown []string
	_, err = d.migrator(three).Adopt(t.Context(), agree(&shown))
	require.NoError(t, err)
	assert.Equal(t, list("forget 10_ten.up.sql, which golang-migrate has reverted"), shown)
	assert.Equal(t, list("10_ten.up.sql"), d.migrate(three))
}

func TestAnOlderBuildAdoptsANewerDatabase(t *testing.T) {
	d := onSQLite(t)
	d.exec(createGolangMigrate, "INSERT INTO schema_migrations VALUES (12, false)")
	assert.Empty(t, d.migrate(three, stepwise.WithAdoption()))
	_, err := d.migrator(three).Down(t.Context(), nil)
	require.ErrorIs(t, err, stepwise.ErrIrreversible)
	assert.Equal(t, list("13_c.sql"),
		d.migrate(three.with("11_a.sql", "TYPO").with("12_b.sql", "TYPO").with("13_c.sql", "SELECT 1")))
}

func TestAVersionOfGoosesThatHasNoFileIsKept(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		d.exec(createGoose[path.Base(t.Name())], gooseRows+"(1, true), (10, true)", createLog)
		assert.Empty(t, d.migrate(logOnly, stepwise.WithAdoption()))
		require.ErrorIs(t, d.try(three), stepwise.ErrOutOfOrder, "goose passed over version 2")
		assert.Equal(t, list("2_two.up.sql"), d.migrate(three, stepwise.WithOutOfOrder()))
	})
}

func TestWhatPawlCannotRunMayAlreadyBeApplied(t *testing.T) {
	d := onSQLite(t)
	d.exec(createGoose["sqlite"], gooseRows+"(1, true), (2, true)")
	dir := files{
		"1_code.go":  "",
		"2_env.sql":  "-- +goose Up\n-- +goose ENVSUB ON\nSELECT '${HOME}';",
		"3_next.sql": "-- +goose Up\nSELECT 1;",
	}
	assert.Equal(t, list("3_next.sql"), d.migrate(dir, stepwise.WithAdoption()))
}

func TestAHistoryThatMayBeAnothersIsNeverGuessedAt(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		_, err := d.migrator(three).Adopt(t.Context(), nil)
		require.ErrorContains(t, err, "there is no version table")

		d.exec(strings.Replace(createGolangMigrate, "schema_migrations", "billing_versions", 1),
			"INSERT INTO billing_versions VALUES (5, false)",
			"CREATE TABLE documents (version int, dirty boolean, body text)", "INSERT INTO documents VALUES (1, false, '')")
		for _, option := range []engine.Option{stepwise.WithAdoption(), stepwise.WithAdoptedTable("typo")} {
			require.ErrorContains(t, d.try(three, option), "there is a history in billing_versions (golang-migrate): if one")
		}
		named := []engine.Option{stepwise.WithAdoption(), stepwise.WithAdoptedTable("billing_versions")}
		require.ErrorContains(t, d.try(three, named...), "has no such migration")
		assert.Empty(t, d.migrate(files{"5_billing.sql": "TYPO"}, append(named, stepwise.WithTable("billing_history"))...))

		_, err = d.migrator(three).Baseline(t.Context(), 0, nil)
		require.NoError(t, err)
		assert.Len(t, d.migrate(three), 3)
		assert.Equal(t, list("5"), d.column("SELECT version FROM billing_versions"))
	})
}

func TestAHistoryInPublicCountsOnlyForASchemaWithTables(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.exec("CREATE TABLE schema_version (version int4 NOT NULL)",
		"INSERT INTO schema_version VALUES (2)", "CREATE SCHEMA app", "CREATE TABLE app.log (n int)")
	assert.Len(t, d.migrate(padded, engine.WithSchema("tenant"), stepwise.WithAdoption()), 3)

	require.ErrorContains(t, d.try(padded, engine.WithSchema("app"), stepwise.WithAdoption()),
		"public.schema_version (tern)")
	assert.Equal(t, list("03_three.sql"), d.migrate(padded, engine.WithSchema("app"),
		stepwise.WithAdoption(), stepwise.WithAdoptedTable("public.schema_version")))
	assert.Equal(t, list("3"), d.column("SELECT version FROM schema_version"))
}

func TestAMigrationThatGooseAppliesMeanwhileIsRolledBack(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.exec(createGoose["postgres"], gooseRows+"(1, true)", createLog)
	release := d.hold("SELECT pg_advisory_xact_lock(7)")
	dir := logOnly.with("2_slow.sql", "SELECT pg_advisory_xact_lock(7); INSERT INTO log VALUES (2);")
	wait := migrating(t.Context(),
		d.migrator(dir, stepwise.WithAdoption(), engine.WithLockBudget(engine.LockBudget{FirstWait: 1 << 40})))
	d.await("SELECT pid FROM pg_locks WHERE objid = 7 AND NOT granted " +
		"AND database = (SELECT oid FROM pg_database WHERE datname = current_database())")
	d.exec("INSERT INTO log VALUES (2)", gooseRows+"(2, true)")
	release()
	require.ErrorContains(t, wait(), "if goose has just applied it, run again")
	assert.Empty(t, d.migrate(dir))
	assert.Equal(t, list("2"), d.log())
}

func TestAPlanAdoptsToo(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.exec(createGoose["postgres"], gooseRows+"(1, true)", createLog)
	var script strings.Builder
	require.NoError(t, d.migrator(three, stepwise.WithAdoption()).Plan(t.Context(), &script))
	assert.Contains(t, script.String(), "4097083626")
	require.NoError(t, d.psql(script.String()))
	assert.Empty(t, d.migrate(three))
	assert.Equal(t, list("1", "2", "10"), d.column("SELECT version_id FROM goose_db_version ORDER BY 1"))
}

func TestARenamedTableOfOneColumnStopsTheFirstRunUnlessItIsEmpty(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		for _, c := range []struct{ column, rows, tool string }{
			{"varchar(128)", "('01'), ('02')", "dbmate"},
			{"varchar(128)", "('v1.2')", "dbmate"},
			{"int", "(7)", "tern"},
			{"int", "(1), (2)", "tern"},
			{"int", "(0)", ""},
		} {
			d.exec("CREATE TABLE renamed (version "+c.column+")", "INSERT INTO renamed VALUES "+c.rows)
			if err := d.try(three); c.tool == "" {
				require.NoError(t, err, c)
			} else {
				require.ErrorContains(t, err, "there is a history in renamed ("+c.tool+")")
			}
			d.exec("DROP TABLE renamed")
		}
	})
}

func TestANeighboursHistoryStopsTheFirstRunOnlyIfItMayBeOurs(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	role, url := pgtest.Role(t, d.url)
	d.exec("CREATE SCHEMA billing", "CREATE TABLE billing.invoices ()", "GRANT ALL ON SCHEMA public TO "+role,
		strings.Replace(createGolangMigrate, "schema_", "billing.schema_", 1),
		"INSERT INTO billing.schema_migrations VALUES (2, false)")
	require.ErrorContains(t, d.try(three), "there is a history in billing.schema_migrations (golang-migrate)")
	assert.Len(t, d.through(t, pgclients.Pgx, url, 1).migrate(three), 3, "this role cannot read it")

	d.exec("DROP TABLE pawl_migrations", createGolangMigrate, "INSERT INTO schema_migrations VALUES (2, false)")
	assert.Equal(t, list("10_ten.up.sql"), d.migrate(three, stepwise.WithAdoption()), "its own schema's comes first")
}

func TestBaselineSaysThatItLeavesAHistoryBehind(t *testing.T) {
	d := onSQLite(t)
	d.exec(createGolangMigrate, "INSERT INTO schema_migrations VALUES (1, false)")
	var shown []string
	_, err := d.migrator(three).Baseline(t.Context(), 1, agree(&shown))
	require.NoError(t, err)
	assert.Equal(t, list(
		"leave behind the history in golang-migrate's table schema_migrations, "+
			"which pawl adopt would take over and keep up to date",
		"record 1_log.up.sql as applied, without running it"), shown)
}

func TestAHistoryInASchemaOfItsOwnIsNoticed(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.exec("CREATE SCHEMA apart", "CREATE TABLE apart.schema_migrations (version varchar PRIMARY KEY)",
		"INSERT INTO apart.schema_migrations VALUES ('01')", createLog)
	require.ErrorContains(t, d.try(padded), "there is a history in apart.schema_migrations (dbmate)")
	assert.Len(t, d.migrate(padded, engine.WithSchema("tenant")), 3)
	assert.Len(t, d.migrate(padded, engine.WithSchema("public"), stepwise.WithAdoption(),
		stepwise.WithAdoptedTable("apart.schema_migrations")), 2)
}

func TestAMigrationZeroThatTheOtherToolRevertedRunsAgain(t *testing.T) {
	d := onSQLite(t)
	dir := files{"0_log.up.sql": createLog, "1_one.up.sql": "INSERT INTO log VALUES (1)"}
	d.exec(createGolangMigrate)
	d.migrate(dir, stepwise.WithAdoption())
	d.exec("DROP TABLE log", "DELETE FROM schema_migrations")
	_, err := d.migrator(dir).Adopt(t.Context(), nil)
	require.NoError(t, err)
	assert.Equal(t, list("0_log.up.sql", "1_one.up.sql"), d.migrate(dir))
}

func TestABaselineOfZeroSaysThatMigrationZeroWillRun(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		var shown []string
		_, err := d.migrator(files{"0_init.sql": "SELECT 1"}).Baseline(t.Context(), 0, agree(&shown))
		require.NoError(t, err)
		assert.Contains(t, shown, "leave 0_init.sql pending, so that pawl up will run it")
	})
}
