package stepwise_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/stepwise"
)

func TestSQLiteRebuildsATableAndKeepsItsChildren(t *testing.T) {
	const rebuild = "CREATE TABLE new (id int PRIMARY KEY, more int); " +
		"INSERT INTO new SELECT id, 0 FROM parent; DROP TABLE parent; ALTER TABLE new RENAME TO parent;"
	for name, text := range map[string]string{
		"as it is":   rebuild,
		"own commit": "PRAGMA foreign_keys=off; BEGIN TRANSACTION;" + rebuild + "COMMIT; PRAGMA foreign_keys=on;",
		"no transaction": "-- +goose NO TRANSACTION\n-- +goose Up\nPRAGMA foreign_keys=off;" +
			rebuild + "PRAGMA foreign_keys=on; VACUUM;",
	} {
		t.Run(name, func(t *testing.T) {
			d := onSQLite(t)
			d.db.SetMaxOpenConns(1)
			d.migrate(files{
				"1_tables.sql": "CREATE TABLE parent (id int PRIMARY KEY); " +
					"CREATE TABLE log (n int REFERENCES parent ON DELETE CASCADE);" +
					"INSERT INTO parent VALUES (1); INSERT INTO log VALUES (1);",
				"2_rebuild.sql": text,
			})
			assert.Equal(t, list("1"), d.log())
			assert.Equal(t, list("1"), d.column("PRAGMA foreign_keys"))
		})
	}
}

func TestMySQLGoesOnFromTheFailedStatementWithItsSettings(t *testing.T) {
	t.Parallel()
	d := onMySQL(t)
	const text = "--migrate:up\nBEGIN;\nSET @n = 7;\n/*!40014 SET FOREIGN_KEY_CHECKS=0 */;\n" +
		"CREATE TABLE log (n int);\nINSERT INTO log VALUES (1);\n" +
		"CREATE TABLE child (n int, FOREIGN KEY (n) REFERENCES later (n)) %s;\nCOMMIT;\n" +
		"LOCK TABLES log WRITE;\nINSERT INTO log VALUES (@n);\nUNLOCK TABLES;\n" +
		"PREPARE s FROM 'ALTER TABLE log ADD m int';\nEXECUTE s;\nDEALLOCATE PREPARE s;"
	require.ErrorContains(t, d.try(files{"1_all.sql": fmt.Sprintf(text, "TYPO")}), "db/1_all.sql:7")
	d.migrate(files{"1_all.sql": fmt.Sprintf(text, "")})
	assert.Equal(t, list("1", "7"), d.column("SELECT n FROM log WHERE m IS NULL ORDER BY n"))
}

func TestMySQLDoesNotGoOnWithAVariableThatItHasLost(t *testing.T) {
	t.Parallel()
	d := onMySQL(t)
	for _, assignment := range []string{
		"SET @id = LAST_INSERT_ID()", "SELECT max(n) INTO @id FROM log", "SET @a = 1, @id = (SELECT max(n) FROM log)",
	} {
		d.exec("DROP TABLE IF EXISTS log, other, pawl_migrations")
		start := "CREATE TABLE log (n int AUTO_INCREMENT PRIMARY KEY);\nINSERT INTO log VALUES (NULL);\n" +
			assignment + ";\nCREATE TABLE other (n int);\n"
		require.Error(t, d.try(files{"1_a.sql": start + "INSERT INTO typo VALUES (@id + 1)"}))
		require.ErrorContains(t, d.try(files{"1_a.sql": start + "INSERT INTO log VALUES (@id + 1)"}),
			"db/1_a.sql:5:1: @id was set on line 3")
		d.migrate(files{"1_a.sql": start + "SELECT max(n) INTO @id FROM log; INSERT INTO log VALUES (@id + 1)"})
		assert.Equal(t, list("1", "2"), d.log())
	}
}

func TestMySQLNeedsAnInterruptedStatementSettled(t *testing.T) {
	t.Parallel()
	d := onMySQL(t)
	d.migrate(logOnly)
	dir := logOnly.with("2_alter.sql", "INSERT INTO log VALUES (1);\nALTER TABLE log ADD m int;")
	release := d.hold("SELECT * FROM log")
	wait := migrating(t.Context(), d.migrator(dir, engine.WithLockBudget(engine.LockBudget{FirstWait: 1 << 40})))
	d.exec("KILL " + d.await(
		"SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE 'Waiting for table metadata%'",
	))
	require.Error(t, wait())
	release()

	err := d.try(dir)
	require.ErrorIs(t, err, stepwise.ErrInterrupted)
	require.ErrorContains(t, err, "db/2_alter.sql:2")
	_, err = d.migrator(dir).Settle(t.Context(), stepwise.HadNoEffect, nil)
	require.NoError(t, err)
	d.migrate(dir)
	assert.Equal(t, list("1"), d.column("SELECT n FROM log WHERE m IS NULL"))
}

func TestMySQLDoesNotRepeatAnInterruptedGoMigration(t *testing.T) {
	t.Parallel()
	d := onMySQL(t)
	calls := 0
	dying := stepwise.WithGo(2, "dying", func(ctx context.Context, tx *sql.Tx) error {
		calls++
		_, err := tx.ExecContext(ctx, "ALTER TABLE log ADD m int")
		require.NoError(t, err)
		_, err = tx.ExecContext(ctx, "KILL CONNECTION_ID()")
		return err
	}, nil)
	require.Error(t, d.try(logOnly, dying))
	require.ErrorIs(t, d.try(logOnly, dying), stepwise.ErrInterrupted)
	_, err := d.migrator(logOnly, dying).Settle(t.Context(), stepwise.TookEffect, nil)
	require.NoError(t, err)
	d.migrate(logOnly, dying)
	assert.Equal(t, 1, calls)
	assert.Equal(t, list("1", "2"), d.versions())
}

func TestMySQLDoesNotRepeatRowsThatARollbackLeft(t *testing.T) {
	t.Parallel()
	const myISAM = "CREATE TABLE log (n int) ENGINE=MyISAM;"
	const rows = "\nINSERT INTO log VALUES (1);\nINSERT INTO %s VALUES (2);"
	for name, dirWith := range map[string]func(table string) files{
		"a whole file": func(table string) files { return files{"1_a.sql": myISAM, "2_b.sql": fmt.Sprintf(rows, table)} },
		"a last part":  func(table string) files { return files{"2_b.sql": myISAM + fmt.Sprintf(rows, table)} },
		"a first part": func(table string) files {
			return files{"1_a.sql": myISAM, "2_b.sql": fmt.Sprintf(rows, table) + "\nALTER TABLE log ADD m int;"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, fixed := onMySQL(t), dirWith("log")
			require.ErrorContains(t, d.try(dirWith("typo")), "db/2_b.sql:3")
			err := d.try(fixed)
			require.ErrorIs(t, err, stepwise.ErrInterrupted)
			require.ErrorContains(t, err, "from db/2_b.sql:2 to the statement on line 3")
			assert.Equal(t, list("1"), d.log())

			d.exec("DELETE FROM log")
			_, err = d.migrator(fixed).Settle(t.Context(), stepwise.HadNoEffect, nil)
			require.NoError(t, err)
			d.migrate(fixed)
			assert.Equal(t, list("1", "2"), d.log())
		})
	}
}

func TestMySQLDoesNotGoOnWithATableThatItHasLost(t *testing.T) {
	t.Parallel()
	d := onMySQL(t)
	const start = "CREATE TABLE log (n int AUTO_INCREMENT PRIMARY KEY);\nINSERT INTO log VALUES ();\n" +
		"CREATE TEMPORARY TABLE IF NOT EXISTS `kept` AS SELECT * FROM log;\nCREATE TABLE other (n int);\n"
	require.Error(t, d.try(files{"1_a.sql": start + "TYPO"}))
	require.ErrorContains(t, d.try(files{"1_a.sql": start + "INSERT INTO other SELECT * FROM kept"}),
		"db/1_a.sql:5:1: the temporary table kept was made on line 3")
	d.migrate(files{"1_a.sql": start + "CREATE TEMPORARY TABLE kept AS SELECT * FROM log; " +
		"INSERT INTO log VALUES (); INSERT INTO other SELECT n + LAST_INSERT_ID() FROM kept"})
	assert.Equal(t, list("3"), d.column("SELECT n FROM other"))
}
