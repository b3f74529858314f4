package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	client "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise"
)

const (
	createLog = "CREATE TABLE log (id INTEGER AUTO_INCREMENT PRIMARY KEY, entry TEXT);"
	entries   = "SELECT GROUP_CONCAT(COALESCE(entry, 'null') ORDER BY id SEPARATOR '|') FROM log"
)

func logs(expression string) string { return "INSERT INTO log (entry) VALUES (" + expression + ");\n" }

func TestSqlqueueRefusesMySQL(t *testing.T) {
	_, err := sqlqueue.New(mysql.New(nil), files(createLog))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "use stepwise")
}

func TestFailedMigrationGoesOnFromTheFailedStatement(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	text := createLog + "\n" + logs("'a'") + "ALTER TABLE log\n  ADD COLUMN extra TEXT 42;\n" + logs("'b'")
	err := up(t.Context(), db, files(text))
	require.ErrorContains(t, err, "0001_step.sql:4:25: error 1064: ")
	require.ErrorContains(t, err, "SQLSTATE 42000")
	var own *client.MySQLError
	require.ErrorAs(t, err, &own)
	require.Error(t, migrator(t, db, files(text)).Check(t.Context()))

	require.NoError(t, up(t.Context(), db, files(strings.Replace(text, " 42", "", 1))))
	require.Equal(t, "a|b", value(t, db, entries))
}

func TestSyntaxErrorInALongStatementIsPlaced(t *testing.T) {
	err := up(t.Context(), open(t, mysqltest.Database(t)),
		files("CREATE TABLE t (\n  é INTEGER 42,\n"+strings.Repeat("  more INTEGER,\n", 20)+"last INTEGER)"))
	require.ErrorContains(t, err, "0001_step.sql:2:13: ")
}

func TestALongRunOfInserts(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	many := strings.Repeat(logs("'"+strings.Repeat("x", 100)+"'"), 2000)
	for failing, want := range map[string]string{"absent": ":2001:1: error 1054", "1 2": ":2001:35: error 1064"} {
		require.ErrorContains(t, up(t.Context(), db, files(createLog, many+logs(failing)+many)), "0002_step.sql"+want)
		require.Equal(t, "0", value(t, db, "SELECT count(*) FROM log"))
	}
	require.NoError(t, up(t.Context(), db, files(createLog, many+"DELETE FROM log;"+logs("'a'")+logs("ROW_COUNT()")+
		logs("'b'")+logs("LAST_INSERT_ID() = (SELECT max(id) FROM log AS earlier)"))))
	require.Equal(t, "a|1|b|1", value(t, db, entries))
}

var routines = createLog + `
# a comment; with a semicolon
CREATE TABLE ` + "`odd;``name`" + ` (id INTEGER) /*!50100 COMMENT 'a;b' */;
DELIMITER //
CREATE PROCEDURE note(what TEXT) BEGIN
  INSERT INTO log (entry) VALUES (what);
  SELECT 1; SELECT 2;
END//
DELIMITER ;
CREATE TRIGGER shout BEFORE INSERT ON log FOR EACH ROW BEGIN
  IF NEW.entry = 'quiet' THEN SET NEW.entry = 'LOUD'; END IF;
END;
CALL note('it\'s; ?');
CALL note("quiet");
`

func TestRoutinesAndTriggers(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	require.NoError(t, up(t.Context(), db, files(routines)))
	require.Equal(t, "it's; ?|LOUD", value(t, db, entries))
}

// meddler changes its session in every way, and observer notes what it finds.
func sessionFiles(elsewhere string) (meddler, observer string) {
	observer = logs("@@sql_mode LIKE '%PIPES%'") + logs("@@foreign_key_checks") + logs("@@time_zone = '+05:00'") +
		logs("@@character_set_client") + logs("YEAR(NOW()) = 2001") + logs("@mine")
	meddler = `SET sql_mode = 'PIPES_AS_CONCAT', foreign_key_checks = 0, timestamp = 1000000000;
		/*!40103 SET TIME_ZONE='+05:00' */; SET NAMES latin1; SET @mine = 'kept';
		CREATE TEMPORARY TABLE scratch (id INTEGER);
		CREATE TABLE IF NOT EXISTS between_commits (id INTEGER);` + observer +
		"USE " + elsewhere + "; CREATE TABLE IF NOT EXISTS over_there (id INTEGER);"
	return meddler, "CREATE TEMPORARY TABLE scratch (id INTEGER);" + observer
}

const sessionEntries = "1|0|1|latin1|1|kept|0|1|0|utf8mb4|0|null"

func TestSessionEndsWithItsFile(t *testing.T) {
	dsn, other := mysqltest.Database(t), mysqltest.Database(t)
	db := open(t, dsn)
	db.SetMaxOpenConns(1)
	meddler, observer := sessionFiles(parse(t, other).DBName)
	require.NoError(t, up(t.Context(), db, files(createLog, meddler, observer, meddler)))
	require.Equal(t, sessionEntries+"|1|0|1|latin1|1|kept", value(t, db, entries))
	require.Equal(t, "over_there", value(t, open(t, other), "SHOW TABLES"))
	require.Equal(t, "1", value(t, db, "SELECT @@foreign_key_checks AND @mine IS NULL AND @@autocommit"))
}

func TestSettingThatATransactionCannotChangeEndsWithItsFile(t *testing.T) {
	db, observe := open(t, mysqltest.Database(t)), logs("@@sql_log_bin + 0")
	require.NoError(t, up(t.Context(), db, files(createLog, "SET sql_log_bin = 0;"+observe, observe)))
	require.Equal(t, "0|1", value(t, db, entries))
}

func TestSessionEndsWithItsFunction(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	function := func(statement string, args ...any) func(context.Context, *sql.Tx) error {
		return func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, statement, args...)
			return err
		}
	}
	require.NoError(t, up(t.Context(), db, files(createLog),
		stepwise.WithGo(2, "meddles", function("SET foreign_key_checks = 0"), nil),
		stepwise.WithGo(3, "observes", function(logs("CONCAT(?, @@foreign_key_checks + 0)"), "checks "), nil)))
	require.Equal(t, "checks 1", value(t, db, entries))
}

func TestScriptWithRoutinesAndSettings(t *testing.T) {
	dsn := mysqltest.Database(t)
	db := open(t, dsn)
	meddler, observer := sessionFiles(parse(t, mysqltest.Database(t)).DBName)
	m := migrator(t, db, files(routines, meddler, observer))
	var script strings.Builder
	require.NoError(t, m.Plan(t.Context(), &script))

	require.NoError(t, shell(t, dsn, script.String()), script.String())
	require.Equal(t, "it's; ?|LOUD|"+sessionEntries, value(t, db, entries))
	require.NoError(t, m.Check(t.Context()))
	require.ErrorContains(t, shell(t, dsn, script.String()), "the database has moved")
}

func TestScriptRefusesTheShellsOwnCommands(t *testing.T) {
	plan := func(text string) error {
		return migrator(t, nil, files(createLog+"\n"+text)).PlanFrom(t.Context(), io.Discard, 0)
	}
	for _, text := range []string{"source other.sql", `SELECT 1 \G`, `/*!50000 SELECT 1 \G */`} {
		require.ErrorContains(t, plan(text), "0001_step.sql:2: this is a command of the database's shell")
	}
	require.NoError(t, plan(logs(`'a\\b'`)+logs(`\N`)))
}

func TestSchemaIsADatabaseThatIsCreated(t *testing.T) {
	dsn := mysqltest.Database(t)
	db, schema := open(t, dsn), parse(t, dsn).DBName+" `2"
	db.SetMaxOpenConns(1)
	m := migrator(t, db, files(createLog+logs("'a'")), engine.WithSchema(schema))
	require.ErrorIs(t, m.Check(t.Context()), engine.ErrSchemaMissing)
	_, err := m.Migrate(t.Context())
	require.NoError(t, err)
	require.NoError(t, m.Check(t.Context()))
	require.Equal(t, "a", value(t, db, "SELECT entry FROM "+sqltext.MySQL.QuoteName(schema)+".log"))
	require.Equal(t, "0", value(t, db, "SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE()"))
}

func TestNoDatabaseInTheDSN(t *testing.T) {
	config := parse(t, mysqltest.Database(t))
	config.DBName = ""
	require.ErrorContains(t, up(t.Context(), open(t, config.FormatDSN()), files(createLog)), "name one in the DSN")
}

func TestPrivileges(t *testing.T) {
	dsn := mysqltest.Database(t)
	owner := open(t, user(t, dsn, "ALL ON *"))
	require.NoError(t, up(t.Context(), owner, files(createLog)))

	reader := open(t, user(t, dsn, "SELECT ON pawl_migrations"))
	require.NoError(t, up(t.Context(), reader, files(createLog)))
	require.ErrorIs(t, migrator(t, reader, files(createLog, logs("'a'"))).Check(t.Context()), engine.ErrSchemaBehind)

	err := migrator(t, open(t, user(t, dsn, "SELECT ON log")), files(createLog)).Check(t.Context())
	require.ErrorContains(t, err, "denied")
	require.NotErrorIs(t, err, engine.ErrSchemaMissing)
}

func TestStartWhenCurrentIsOneQuery(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	db.SetMaxOpenConns(1)
	src := files(createLog, logs("'a'"))
	require.NoError(t, up(t.Context(), db, src))
	questions := func() (count int) {
		require.NoError(t, db.QueryRow("SHOW SESSION STATUS LIKE 'Questions'").Scan(new(string), &count))
		return count
	}
	before := questions()
	require.NoError(t, up(t.Context(), db, src))
	require.NoError(t, migrator(t, db, src).Check(t.Context()))
	require.Equal(t, 3, questions()-before, "one each, and the count's own")
}

func TestOnePendingMigrationCostsSevenQueriesAndTwoForEachStatement(t *testing.T) {
	dsn, err := mysqltest.New(t, "--log-output=TABLE").CreateDatabase(t.Context())
	require.NoError(t, err)
	db := open(t, dsn)
	require.NoError(t, up(t.Context(), db, files(createLog)))
	run(t, db, "SET GLOBAL general_log = ON")
	require.NoError(t, up(t.Context(), db, files(createLog, "CREATE TABLE t (id INTEGER); CREATE INDEX by_id ON t (id);")))
	require.Equal(t, "11", value(t, db, `SELECT count(*) FROM mysql.general_log WHERE command_type = 'Query'
		AND thread_id IN (SELECT thread_id FROM mysql.general_log WHERE argument LIKE 'CREATE INDEX%')`))
}

func TestReadOnlyServerIsAStandby(t *testing.T) {
	dsn, err := mysqltest.New(t, "--read-only").CreateDatabase(t.Context())
	require.NoError(t, err)
	require.ErrorContains(t, up(t.Context(), open(t, dsn), files(createLog)), "read-only standby")
}

// locked returns a connection that holds the ledger's lock.
func locked(t *testing.T, db *sql.DB, ledger driver.Ledger, request driver.LockRequest) driver.Conn {
	t.Helper()
	conn, err := mysql.New(db).Connect(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	_, err = conn.Lock(t.Context(), ledger, request)
	require.NoError(t, err)
	return conn
}

func TestProgressIsRecordedWhileAFileHasTablesLocked(t *testing.T) {
	dsn := mysqltest.Database(t)
	db := open(t, dsn)
	run(t, db, createLog)
	conn := locked(t, db, driver.Ledger{Tables: []driver.Table{{Name: "v"}}}, driver.LockRequest{})
	for i, text := range []string{
		"LOCK TABLES log WRITE", logs("'a'"), "ALTER TABLE log ADD COLUMN extra TEXT", "UNLOCK TABLES",
	} {
		record := driver.Record{Version: int64(i)}
		_, err := conn.Apply(t.Context(), []driver.Unit{{
			Steps: []driver.Step{
				{Name: "dump.sql", Continued: i < 3, Statements: driver.Statements(sqltext.Statement{SQL: text})},
			},
			Changes: []driver.Change{{Record: record}, {Action: driver.Update, Record: record}},
			Bare:    i != 1,
		}}, driver.Attempt{LockWait: patience})
		require.NoError(t, err)
		inUse := "SHOW OPEN TABLES WHERE `Table` = 'log' AND In_use > 0 AND `Database` = DATABASE()"
		require.Equal(t, i == 3,
			errors.Is(db.QueryRow(inUse).Scan(new(any), new(any), new(any), new(any)), sql.ErrNoRows), text)
	}
	require.Equal(t, "4", value(t, db, "SELECT count(*) FROM v"))
}

func TestStoredTables(t *testing.T) {
	const added = "checksum mediumtext YES, min_build bigint YES, note mediumtext YES, applied_by mediumtext YES, " +
		"applied_host mediumtext YES, applied_build mediumtext YES, finished_at datetime YES, duration_us bigint YES"
	history := "version %s NO PRI, name text NO, applied_at datetime NO, " + added
	for layout, want := range map[driver.Layout]string{
		driver.History: fmt.Sprintf(history, "int"), driver.History64: fmt.Sprintf(history, "bigint"),
		driver.SingleRow: "id int NO PRI, schema_version int NO, " + added + ", applied_version bigint YES",
	} {
		db := open(t, mysqltest.Database(t))
		conn := locked(t, db, driver.Ledger{Tables: []driver.Table{{Name: "v", Layout: layout}}}, driver.LockRequest{})
		_, err := conn.Apply(t.Context(), []driver.Unit{{Changes: []driver.Change{{}}}}, driver.Attempt{LockWait: patience})
		require.NoError(t, err)
		require.Equal(t, want,
			value(t, db, `SELECT GROUP_CONCAT(TRIM(CONCAT_WS(' ', column_name, data_type, is_nullable, column_key))
			ORDER BY ordinal_position SEPARATOR ', ') FROM information_schema.columns WHERE table_schema = DATABASE()`))
	}
}
