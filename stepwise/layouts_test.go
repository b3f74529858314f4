package stepwise_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise"
)

func named(names ...string) files {
	dir := files{}
	for _, name := range names {
		dir[name] = "SELECT '" + name + "';"
	}
	return dir
}

func TestMigrationsAreInTheirOwnToolsOrder(t *testing.T) {
	for _, want := range [][]string{
		{"20230120000000 2023-01-20.0-2fa.sql", "20230120100000 2023-01-20.1-a.sql",
			"20230120100001 2023-01-20.1-b.sql"},
		{"1 V1__a.sql", "2 more/V2.0__b.sql", "10 V10__rollback.sql", "0 R__a_b.sql", "0 views/R__aB.sql"},
		{"1000000000 V1__a.sql", "1002000000 V1_2__b.sql", "1010000000 V1.10__c.sql", "1010000001 V1.10.0.1__d.sql"},
		{"5 B5__start.sql", "6 V6__b.sql"},
		{
			"0 00000000000000_setup/up.sql", "20170102131034 20170102131034_old/up.sql",
			"20190226002946 2019-02-26-002946_a/up.sql",
			"20250919132648 2025-09-19-132648-0000_b/up.sql", "20250919132649 2025-09-19-132648-0001_c/up.sql",
			"20250920000000 2025-09-20-000000_d/up.sql",
		},
		{
			"0 0_init/migration.sql", "20240101000000 20240101000000_a/migration.sql",
			"20240101000001 20240101000000_b/migration.sql",
			"20240102120000 202401021200_short/migration.sql", "20240103000000 20240103000000123_long/migration.sql",
		},
	} {
		var names, got []string
		for _, entry := range want {
			names = append(names, strings.Fields(entry)[1])
		}
		dir := named(names...)
		if strings.HasSuffix(names[0], "/up.sql") {
			dir["backfill.sql"] = ""
		}
		for _, name := range names {
			if strings.HasPrefix(name, "2023-") {
				dir[name] = "-- +migrate Up"
			}
		}
		loaded, err := migrationsIn(dir.source())
		require.NoError(t, err)
		for _, m := range loaded {
			got = append(got, fmt.Sprint(m.Version, " ", m.Up.File))
		}
		assert.Equal(t, want, got)
	}
}

func TestWhatCannotBeOrderedIsRefusedWithItsLayoutsName(t *testing.T) {
	for want, dir := range map[string]files{
		"db/10_b/migration.sql and db/9_a/migration.sql: Prisma runs these": named("9_a/migration.sql",
			"10_b/migration.sql"),
		"both have version 1: Diesel runs them": named("1_a/up.sql", "1_b/up.sql"),
		"db/init/migration.sql: pawl needs a number for each of Prisma's": named("init/migration.sql",
			"1_b/migration.sql"),
		"db/10_b.sql and db/9_a.sql: Atlas runs these": named("9_a.sql", "10_b.sql", "atlas.sum"),
		"both have version 1: sql-migrate runs them": {"1-a.sql": "-- +migrate Up",
			"1-b.sql": "-- +migrate Up"},
		"both have version 1, which Flyway refuses too":                 named("V1__a.sql", "V1.0__b.sql"),
		"cannot order Flyway's version 1.2024":                          named("V1.2024__a.sql"),
		"does not choose between one of Flyway's baselines":             named("V1__a.sql", "B1__a.sql"),
		"db/afterMigrate.sql: pawl has no place for Flyway's callbacks": named("V1__a.sql", "afterMigrate.sql"),
		"db/old/V1__a.sql: Flyway's files run from a subfolder only":    named("old/V1__a.sql", "2_b.sql"),
		"db/V2__b.java: of Flyway's migrations":                         named("V1__a.sql", "V2__b.java"),
		"checkpoint counts only beside atlas.sum": {"1_a.sql": "-- " +
			"atlas:checkpoint\n\nSELECT 1;"},
		"db/U2__b.sql: there is no SQL file that goes up":               named("V1__a.sql", "U2__b.sql"),
		"db/1_a/rollback.sql: a migration in a subfolder":               named("1_a/up.sql", "1_a/rollback.sql"),
		"db/2_b/up.php: this folder is named like a migration":          named("1_a/up.sql", "2_b/up.php"),
		"db/3_c.up: misnamed":                                           named("1_a.up.sql", "3_c.up"),
		"db/R_a.undo.sql: a repeatable file has no down":                named("R_a.undo.sql"),
		"db/1_a.up.go: nothing has registered":                          named("1_a.up.go", "1_a.down.go"),
		"db/V1__a.sql:2: Flyway's placeholder: the variable who has no": {"V1__a.sql": "\nSELECT '${who}'"},
		"db/1_a.sql:1: Atlas's txtar is not supported": {"1_a.sql": "-- atlas:txtar\n\n-- " +
			"down.sql --\nDROP TABLE a;"},
		"db/1_a.sql:3: this comment reads like the start of a down": {"1_a.sql": "-- Up " +
			"Migration\nSELECT 1;\n-- Down Migration\nSELECT 2;"},
		"db/1_a.sql:2: this comment reads like the start of a down": {"1_a.sql": "SELECT 1;\n-- " +
			"//@UNDO\nSELECT 2;"},
	} {
		_, err := migrationsIn(dir.source())
		assert.ErrorContains(t, err, want)
	}
}

func TestAFirstDottedVersionDoesNotRenumberAHistory(t *testing.T) {
	d, dir := onSQLite(t), files{"V1__log.sql": createLog, "V2__two.sql": "INSERT INTO log VALUES (2)"}
	d.migrate(dir)
	require.ErrorContains(t, d.try(dir.with("V2.1__more.sql", "SELECT 1")),
		"db/V2.1__more.sql: Flyway's versions with dots")
	assert.Equal(t, list("2"), d.log())
}

func TestASQLMigrateFileKeepsTheChecksumThatItWasGiven(t *testing.T) {
	d, dir := onSQLite(t), files{"1-log.sql": "-- +migrate Up\n" + createLog + "\n-- +migrate Down\nDROP TABLE log;"}
	d.migrate(dir)
	// This is what a baseline recorded when the down counted as part of the up.
	d.exec("UPDATE pawl_migrations SET checksum = '" + sqltext.SQLite.Checksum(dir["1-log.sql"]) + "'")
	assert.Empty(t, d.migrate(dir))
	require.ErrorIs(t, d.try(files{"1-log.sql": "-- +migrate Up\nSELECT 1;"}), engine.ErrChecksumMismatch)
}

// Atlas's own package wrote this sum.
var atlasDirectory = files{
	"1_log.sql":   createLog + "\n",
	"2_two.sql":   "INSERT INTO log VALUES (2);\n",
	"3_point.sql": "-- atlas:checkpoint\n\n" + createLog + "\nINSERT INTO log VALUES (3);\n",
	"4_four.sql":  "INSERT INTO log VALUES (4);\n",
	"atlas.sum": `h1:GPRi1pVdW+Cb5cL6edwOrlAFyHQ9Gt4L4JQPlH9s1kw=
1_log.sql h1:pyIKgT7FnvqX5hp//pkXiX++ImEO71KRlBuAE4RQ7Hw=
2_two.sql h1:ev2WeO4n4U/5IJ2vpQ3QZ8fuN17ppnUjZe25VuN1rkA=
3_point.sql h1:iOVrl+SRcS8LFrOQ63ywGx/lXMdFrprHDEsW4suZlR4=
4_four.sql h1:Vu0wUiBlHjj6lky+MXDXHZXd/BKW0NJMcj7D699V1RM=
`,
}

func TestAtlasSumIsHonoured(t *testing.T) {
	load := func(dir files) error {
		_, err := migrationsIn(dir.source())
		return err
	}
	require.NoError(t, load(atlasDirectory))
	onWindows := files{}
	for name, text := range atlasDirectory {
		onWindows[name] = "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") + "\r\n"
	}
	require.NoError(t, load(onWindows))

	shorter := maps.Clone(atlasDirectory)
	delete(shorter, "4_four.sql")
	for want, dir := range map[string]files{
		"2_two.sql is new or edited":   atlasDirectory.with("2_two.sql", "SELECT 2;"),
		"5_five.sql is new or edited":  atlasDirectory.with("5_five.sql", "SELECT 5;"),
		"a file that it lists is gone": shorter,
		"as after a merge": atlasDirectory.with("atlas.sum", atlasDirectory["atlas.sum"]+
			"5_five.sql h1:x\n"),
	} {
		require.ErrorContains(t, load(dir), want)
	}
}

func TestOnlyAnEmptyDatabaseRunsACheckpoint(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		assert.Equal(t, list("3_point.sql", "4_four.sql"), d.migrate(atlasDirectory))
		assert.Equal(t, list("1", "2", "3", "4"), d.versions())
		assert.Equal(t, list("3", "4"), d.log())

		d.exec("DROP TABLE log", "DROP TABLE pawl_migrations")
		_, err := d.migrator(atlasDirectory).MigrateTo(t.Context(), 1)
		require.NoError(t, err)
		assert.Equal(t, list("2_two.sql", "4_four.sql"), d.migrate(atlasDirectory))
		assert.Equal(t, list("1", "2", "3", "4"), d.versions())
		assert.Equal(t, list("2", "4"), d.log())
	})
}

const (
	createGorp  = "CREATE TABLE gorp_migrations (id varchar(255) PRIMARY KEY, applied_at timestamp NULL)"
	createAtlas = `CREATE TABLE atlas_schema_revisions (version varchar(255) PRIMARY KEY,
    description varchar(255) NOT NULL,
  type bigint NOT NULL DEFAULT 2, applied bigint NOT NULL DEFAULT 0, total bigint NOT NULL DEFAULT 0,
    executed_at timestamp NOT NULL,
  execution_time bigint NOT NULL, error text, error_stmt text, hash varchar(255) NOT NULL, partial_hashes json,
  operator_version varchar(255) NOT NULL)`
)

func atlasRow(version string, kind, applied, total int, failure string) string {
	return fmt.Sprintf("INSERT INTO atlas_schema_revisions VALUES ('%s', '', %d, %d, %d, CURRENT_TIMESTAMP, 0, "+
		"'%s', '', '', NULL, '')",
		version, kind, applied, total, failure)
}

func TestSQLMigratesHistoryIsFollowed(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		dir := files{"01-log.sql": "-- +migrate Up\n" + createLog}
		add := func(name string, n int) files {
			return dir.with(name, fmt.Sprintf("-- +migrate Up\nINSERT INTO log VALUES (%d);\n-- +migrate "+
				"Down\nDELETE FROM log WHERE n = %[1]d;", n))
		}
		d.exec(createGorp, "INSERT INTO gorp_migrations VALUES ('01-log.sql', NULL)", createLog)
		require.ErrorIs(t, d.try(dir), stepwise.ErrOtherHistory)
		dir = add("02-it's.sql", 2)
		assert.Equal(t, list("02-it's.sql"), d.migrate(dir, stepwise.WithAdoption()))

		d.exec("INSERT INTO gorp_migrations VALUES ('03-three.sql', NULL)")
		require.ErrorContains(t, d.try(add("03-other.sql", 3)),
			`has "03-three.sql", and the directory has 03-other.sql`)
		dir = add("03-three.sql", 3)
		dir = add("04-four.sql", 4)
		assert.Equal(t, list("04-four.sql"), d.migrate(dir))
		_, err := d.migrator(dir).Down(t.Context(), nil)
		require.NoError(t, err)
		assert.Equal(t, list("01-log.sql", "02-it's.sql", "03-three.sql"),
			d.column("SELECT id FROM gorp_migrations ORDER BY id"))

		d.exec("INSERT INTO gorp_migrations VALUES ('03-twin.sql', NULL)")
		require.ErrorContains(t, d.try(dir), "pawl needs a number for each")
	})
}

func TestAtlassHistoryIsFollowed(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		d.exec(createAtlas, createLog, atlasRow(".atlas_cloud_identifier", 0, 0, 0, ""), atlasRow("2", 1, 0, 0, ""),
			atlasRow("4", 2, 1, 2, "no"))
		require.ErrorContains(t, d.try(atlasDirectory, stepwise.WithAdoption()), "atlas migrate set")

		d.exec("UPDATE atlas_schema_revisions SET applied = 0")
		assert.Equal(t, list("4_four.sql"), d.migrate(atlasDirectory, stepwise.WithAdoption()))
		assert.Equal(t, list("4"), d.log())
		hash := d.column("SELECT hash FROM atlas_schema_revisions WHERE version = '4' AND applied = total")
		assert.Contains(t, atlasDirectory["atlas.sum"], "4_four.sql h1:"+hash[0]+"\n")

		d.exec("DROP TABLE pawl_migrations", "DELETE FROM atlas_schema_revisions WHERE version = '3'")
		assert.Empty(t, d.migrate(atlasDirectory, stepwise.WithAdoption()),
			"Atlas keeps no row for a checkpoint that it passes over")
	})
}

func TestAtlassOwnSchemaNeedsNoNaming(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.exec(createAtlas, createLog, atlasRow("1", 2, 1, 1, ""),
		"CREATE SCHEMA atlas_schema_revisions", "ALTER TABLE atlas_schema_revisions SET SCHEMA atlas_schema_revisions")
	assert.Equal(t, list("2_two.sql", "4_four.sql"), d.migrate(atlasDirectory, stepwise.WithAdoption()))
}

func TestAHistoryThatPrismaHasSquashedNeedsItsLastFolder(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.exec("CREATE TABLE _prisma_migrations (id text, checksum text, finished_at text, migration_name text, "+
		"logs text, rolled_back_at text, started_at text, applied_steps_count int)",
		"INSERT INTO _prisma_migrations (migration_name, finished_at) VALUES "+
			"('20240101000000_a', 'x'), ('20240102000000_b', 'x'), ('000000000000_squashed_migrations', 'x')")
	dir := named("000000000000_squashed_migrations/migration.sql")
	require.ErrorContains(t, d.try(dir, stepwise.WithAdoption()), "has version 20240102000000_b, which is later")
	assert.Empty(t, d.migrate(dir.with("20240102000000_b/migration.sql", ""), stepwise.WithAdoption()))
}

func TestSomeHistoriesAreReadOnce(t *testing.T) {
	eachBackend(t, func(t *testing.T, d *database) {
		const flywayRow = "INSERT INTO flyway_schema_history (installed_rank, version, type, success) VALUES "
		for table, c := range map[string]struct {
			columns, rows, failure string
			names                  []string
		}{
			"flyway_schema_history": {
				"installed_rank int, version text, description text, type text, script text, checksum int, " +
					"installed_by text, installed_on text, execution_time int, success boolean",
				flywayRow + "(1, '1', 'BASELINE', true), (2, '1.1', 'SQL', true), (3, NULL, 'SQL', true), (4, " +
					"'2', 'SQL', true), (5, '2', 'UNDO_SQL', true)",
				flywayRow + "(6, '2', 'SQL', false)",
				list("V0.9__a.sql", "V1_1__b.sql", "V2__c.sql"),
			},
			"_prisma_migrations": {
				"id text, checksum text, finished_at text, migration_name text, logs text, rolled_back_at text, " +
					"started_at text, applied_steps_count int",
				"INSERT INTO _prisma_migrations (migration_name, finished_at, rolled_back_at) VALUES " +
					"('20240101000000_a', 'x', NULL), ('20240101000000_b', NULL, 'x'), ('20240101000000_b', " +
					"'x', NULL), ('20240102000000_c', NULL, 'x')",
				"INSERT INTO _prisma_migrations (migration_name) VALUES ('20240102000000_c')",
				list("20240101000000_a/migration.sql", "20240101000000_b/migration.sql",
					"20240102000000_c/migration.sql"),
			},
			"__diesel_schema_migrations": {
				"version text, run_on text", "INSERT INTO __diesel_schema_migrations (version) VALUES " +
					"('00000000000000'), ('202509191326480000')", "",
				list("00000000000000_a/up.sql", "2025-09-19-132648-0000_b/up.sql", "2025-09-19-132648-0001_c/up.sql"),
			},
		} {
			dir := named(c.names...)
			create := func(rows ...string) {
				d.exec("DROP TABLE IF EXISTS "+table, "CREATE TABLE "+table+" ("+c.columns+")")
				d.exec(rows...)
			}
			if c.failure != "" {
				create(c.rows, c.failure)
				require.ErrorContains(t, d.try(dir, stepwise.WithAdoption()), "is dirty")
			}
			create(c.rows)
			before := d.column("SELECT count(*) FROM " + table)
			require.ErrorIs(t, d.try(dir), stepwise.ErrOtherHistory)
			require.ErrorIs(t, d.try(named(c.names[0]), stepwise.WithAdoption()), stepwise.ErrOtherHistory,
				"the files are older than the database")
			assert.Equal(t, c.names[2:], d.migrate(dir, stepwise.WithAdoption()))
			versions := d.versions()
			_, err := d.migrator(dir).Adopt(t.Context(), nil)
			require.NoError(t, err)
			assert.Equal(t, versions, d.versions(), "a second adoption forgets nothing")
			assert.Equal(t, before, d.column("SELECT count(*) FROM "+table))
			d.exec("DROP TABLE "+table, "DROP TABLE pawl_migrations")
		}
	})
}

func TestFlywaysDeletedAndOldBaselineRowsCountAsInFlyway(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	d.exec("CREATE TABLE flyway_schema_history (installed_rank int, version text, description text, type text, "+
		"script text, checksum int, installed_by text, installed_on text, execution_time int, success boolean)",
		"INSERT INTO flyway_schema_history (installed_rank, version, type, success) VALUES (0, NULL, 'SCHEMA', true), "+
			"(1, '2', 'SQL_STATE_SCRIPT', true), (2, '3', 'SQL', true), (3, '3', 'DELETE', true)")
	dir := named("V1__a.sql", "V2__b.sql", "V3__written_again.sql")
	assert.Equal(t, list("V3__written_again.sql"), d.migrate(dir, stepwise.WithAdoption()))
}

func TestFlywaysBaselineCountsWithoutAFile(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	d.exec("CREATE TABLE flyway_schema_history (installed_rank int, version text, description text, type text, "+
		"script text, checksum int, installed_by text, installed_on text, execution_time int, success boolean)",
		"INSERT INTO flyway_schema_history (installed_rank, version, type, success) VALUES (1, '5', 'BASELINE', true)")
	require.ErrorContains(t, d.try(named("R__view.sql"), stepwise.WithAdoption()), "has version 5, which is later",
		"the repeatable file would never run")
	assert.Empty(t, d.migrate(named("V1__a.sql"), stepwise.WithAdoption()))
	require.ErrorIs(t, d.try(named("V1__a.sql", "V3__b.sql", "V6__d.sql")), stepwise.ErrOutOfOrder)
	assert.Equal(t, list("V6__d.sql"), d.migrate(named("V1__a.sql", "V5__c.sql", "V6__d.sql")))
}

func TestFlywaysRowMustDescribeTheFile(t *testing.T) {
	t.Parallel()
	d := onSQLite(t)
	d.exec("CREATE TABLE flyway_schema_history (installed_rank int, version text, description text, type text, "+
		"script text, checksum int, installed_by text, installed_on text, execution_time int, success boolean)",
		"INSERT INTO flyway_schema_history (installed_rank, version, description, type, success) VALUES "+
			"(1, '1', 'a long...', 'SQL', true), (2, '2', 'other branch', 'SQL', true)")
	require.ErrorContains(t, d.try(named("V1__a_long_name.sql", "V2__b.sql"), stepwise.WithAdoption()),
		`has "other branch", and the directory has V2__b.sql`)
	assert.Empty(t, d.migrate(named("V1__a_long_name.sql", "V2__other_branch.sql"), stepwise.WithAdoption()))
}

func TestAPublishedTableWithNoKeyIsKeptUpToDate(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	d.exec("CREATE TABLE schema_version (version int NOT NULL)", "INSERT INTO schema_version VALUES (1)", createLog,
		"CREATE PUBLICATION everything FOR ALL TABLES")
	var shown []string
	_, err := d.migrator(logOnly).Adopt(t.Context(), agree(&shown))
	require.NoError(t, err)
	assert.Contains(t, strings.Join(shown, "\n"), "REPLICA IDENTITY FULL")
	d.migrate(logOnly.with("2_two.sql", "SELECT 2"))

	d.exec("ALTER TABLE schema_version REPLICA IDENTITY DEFAULT")
	d.migrate(logOnly.with("2_two.sql", "SELECT 2").with("3_three.sql", "SELECT 3"))
	assert.Equal(t, list("3"), d.column("SELECT version FROM schema_version"),
		"a publication may come after the adoption")
}

func TestDatesAreRefusedUnlessTheyAreInSQLMigratesOrder(t *testing.T) {
	for _, order := range [][2]string{
		{"2023-01-20-2-more.sql", "2023-01-20-users.sql"},
		{"2023-01-20-users.sql", "2023-2-5-more.sql"},
		{"2023-01-20-users.sql", "2024-more.sql"},
		{"2023-02-05-more.sql", "20230120-users.sql"},
	} {
		dir := files{order[0]: "-- +migrate Up", order[1]: "-- +migrate Up"}
		_, err := migrationsIn(dir.source())
		assert.ErrorContains(t, err, "db/"+order[0]+" and db/"+order[1]+": sql-migrate runs these in this order")
	}
}

func TestNothingThatIsMeantForFlywayIsPassedOver(t *testing.T) {
	for name, want := range map[string]string{
		"callbacks/afterMigrate__grants.sql": "pawl has no place for Flyway's callbacks",
		"beforeMigrate.sh":                   "pawl has no place for Flyway's callbacks",
		"more/V2_b.sql":                      "misnamed: one of Flyway's",
		"more/v2__b.sql":                     "misnamed",
		"V2__b.pgsql":                        "misnamed",
		"more/V2__b.pgsql":                   "misnamed",
		"R__b.java":                          "of Flyway's migrations, pawl runs only",
		"more/R__b.sh":                       "of Flyway's migrations, pawl runs only",
	} {
		_, err := migrationsIn(named("V1__a.sql", name).source())
		assert.ErrorContains(t, err, "db/"+name+": "+want)
	}

	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "more"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "more", "V1__a.sql"), []byte("SELECT 1;"), 0o600))
	require.NoError(t, os.Symlink(t.TempDir(), filepath.Join(dir, "more", "shared")))
	_, err := migrationsIn(source.Dir(dir))
	assert.ErrorContains(t, err, "Flyway would search this link")
}
