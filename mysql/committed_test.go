package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/stepwise"
)

const marker = "-- pawl:no-transaction\n"

func isMariaDB(t *testing.T, db *sql.DB) bool {
	return strings.Contains(value(t, db, "SELECT VERSION()"), "MariaDB")
}

// inGo is migration 2, which sends the statements until one fails.
func inGo(statements ...string) engine.Option {
	return stepwise.WithGo(2, "in_go", func(ctx context.Context, tx *sql.Tx) error {
		for _, statement := range statements {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	}, nil)
}

// eventually waits for a query to give 1.
func eventually(t *testing.T, db *sql.DB, query string) {
	t.Helper()
	require.Eventually(t, func() bool { return value(t, db, query) == "1" }, patience, 5*time.Millisecond, query)
}

const isRunning = "SELECT count(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND INFO LIKE "

// Each text logs 'a', and then fails on the column absent.
func TestWorkThatStayedAfterAFailureIsNotRepeated(t *testing.T) {
	const twofold = `CREATE PROCEDURE twofold() BEGIN
		INSERT INTO log (entry) VALUES ('a'); UPDATE log SET absent = 1; END;`
	for name, test := range map[string]struct{ setUp, text string }{
		"autocommit": {
			createLog, "SET autocommit = 0;" + logs("'a'") + "SET autocommit = 1;" + logs("absent"),
		},
		"a procedure": {createLog + twofold, "CALL twofold();"},
		"a prepared call": {
			createLog + twofold, "SET @s = REVERSE(')(dlofowt LLAC'); PREPARE s FROM @s; EXECUTE s;",
		},
		"a prepared commit": {
			createLog, "PREPARE s FROM 'COMMIT'; BEGIN;" + logs("'a'") + "EXECUTE s;" + logs("absent") + "COMMIT;",
		},
		"MyISAM":                   {createMyISAMLog, logs("'a'") + logs("absent")},
		"MyISAM under the marker":  {createMyISAMLog, marker + "INSERT INTO log VALUES (1, 'a'), (1, 'absent');"},
		"MyISAM through a trigger": {createMyISAMLog + spill, "INSERT INTO source VALUES (1);" + logs("absent")},
	} {
		for _, how := range []string{"up", "a script"} {
			t.Run(name+"/"+how, func(t *testing.T) {
				dsn := mysqltest.Database(t)
				db, src := open(t, dsn), files(test.setUp, test.text)
				require.Error(t, applyBy(t, how, dsn, migrator(t, db, src)))
				require.ErrorIs(t, up(t.Context(), db, src), stepwise.ErrInterrupted)
				require.Equal(t, "a", value(t, db, entries))
			})
		}
	}
}

const spill = `CREATE TABLE source (n INTEGER);
	CREATE TRIGGER spill AFTER INSERT ON source FOR EACH ROW INSERT INTO log (entry) VALUES ('a');`

func applyBy(t *testing.T, how, dsn string, m *stepwise.Migrator) error {
	if how == "up" {
		_, err := m.Migrate(t.Context())
		return err
	}
	var script strings.Builder
	if err := m.Plan(t.Context(), &script); err != nil {
		return err
	}
	return shell(t, dsn, script.String())
}

func TestAFailureThatLeftNothingNeedsNoRepair(t *testing.T) {
	const (
		unrelated = "CREATE TABLE unrelated (n INTEGER) ENGINE = MyISAM;"
		note      = "CREATE PROCEDURE note(what TEXT) INSERT INTO log (entry) VALUES (what);"
	)
	for name, test := range map[string]struct{ setUp, text string }{
		"InnoDB":                  {"", logs("'a'") + logs("absent")},
		"a SET that commits none": {"", logs("'a'") + "SET autocommit = 1;" + logs("absent")},
		"beside a MyISAM table":   {unrelated, logs("'a'") + logs("absent")},
		"in a later part":         {unrelated, addExtra + logs("'a'") + logs("absent")},
		"under the marker":        {unrelated, marker + logs("'a'") + logs("absent")},
		"a call's argument":       {note, "CALL note('a'); CALL note(absent);"},
		"a call in a transaction": {note, "BEGIN; CALL note('a');" + logs("absent") + "COMMIT;"},
		"a temporary table": {
			"", "CREATE TEMPORARY TABLE m ENGINE = MEMORY SELECT 1 AS n;" + logs("'a'") + logs("absent"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			db := open(t, mysqltest.Database(t))
			require.ErrorContains(t, up(t.Context(), db, files(createLog+test.setUp, test.text)), "absent")
			fixed := strings.Replace(test.text, "absent", "'b'", 1)
			require.NoError(t, up(t.Context(), db, files(createLog+test.setUp, fixed)))
			require.Equal(t, "a|b", value(t, db, entries))
		})
	}
}

func TestAScriptThatFailsInInnoDBNeedsNoRepair(t *testing.T) {
	dsn := mysqltest.Database(t)
	db := open(t, dsn)
	m := migrator(t, db, files(createLog, logs("'a'")+logs("absent")))
	require.ErrorContains(t, applyBy(t, "a script", dsn, m), "absent")
	require.NoError(t, up(t.Context(), db, files(createLog, logs("'a'")+logs("'b'"))))
	require.Equal(t, "a|b", value(t, db, entries))
}

func TestAFunctionThatFailsAfterItsCommitIsNotRunAgain(t *testing.T) {
	for name, test := range map[string]struct {
		statements []string
		partial    bool
	}{
		"rows":                 {[]string{logs("1"), logs("absent")}, false},
		"one statement":        {[]string{"SELECT 1", "ALTER TABLE log DROP absent"}, false},
		"rows before DDL":      {[]string{logs("1"), "ALTER TABLE log DROP absent"}, true},
		"DDL before rows":      {[]string{addExtra, logs("absent")}, true},
		"DDL after a ROLLBACK": {[]string{"ROLLBACK", logs("1"), addExtra, logs("absent")}, true},
		"its own COMMIT":       {[]string{logs("1"), "COMMIT", logs("absent")}, true},
		"autocommit set on":    {[]string{logs("1"), "SET autocommit = 1", logs("absent")}, true},
	} {
		t.Run(name, func(t *testing.T) {
			db := open(t, mysqltest.Database(t))
			var refused *driver.StatementError
			require.ErrorAs(t, up(t.Context(), db, files(createLog), inGo(test.statements...)), &refused)
			require.Equal(t, test.partial, refused.Partial)
			err := up(t.Context(), db, files(createLog), inGo())
			require.Equal(t, test.partial, errors.Is(err, stepwise.ErrInterrupted), err)
		})
	}
}

func TestAPartThatIsStoppedGoesOnOnlyIfNothingCanHaveStayed(t *testing.T) {
	other := mysqltest.Database(t)
	run(t, open(t, other), "CREATE TABLE far (n INTEGER) ENGINE = MyISAM")
	far := "INSERT INTO " + parse(t, other).DBName + ".far VALUES (1);"
	for name, test := range map[string]struct {
		setUp, text string
		asks        bool
	}{
		"InnoDB":                     {createLog, "", false},
		"with tables locked":         {createLog, "LOCK TABLES log WRITE;", false},
		"MyISAM":                     {createMyISAMLog, "", true},
		"MyISAM in another database": {createLog, far, true},
		"a trigger to that database": {
			createLog + "CREATE TRIGGER away AFTER INSERT ON log FOR EACH ROW " + far, "", true,
		},
		"after an implicit commit":     {createLog, "SET autocommit = 0;" + logs("1") + "SET autocommit = 1;", true},
		"after a procedure's ROLLBACK": {createLog + "CREATE PROCEDURE back() ROLLBACK;", "BEGIN; CALL back();", true},
	} {
		t.Run(name, func(t *testing.T) {
			dsn := mysqltest.Database(t)
			db := open(t, dsn)
			ending := func(last string) []string { return []string{test.setUp, test.text + logs("'a'") + last} }
			ctx, cancel := context.WithCancel(t.Context())
			outcome := make(chan error, 1)
			go func() { outcome <- up(ctx, db, files(ending("DO SLEEP(600);")...)) }()
			eventually(t, db, isRunning+"'DO SLEEP%'")
			cancel()
			require.ErrorIs(t, <-outcome, context.Canceled)

			if err := up(t.Context(), db, files(ending("")...)); test.asks {
				require.ErrorIs(t, err, stepwise.ErrInterrupted)
			} else {
				require.NoError(t, err)
				require.Equal(t, "a", value(t, db, entries))
			}
		})
	}
}

func TestAProcedureSharesTheFilesTransaction(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	require.NoError(t, up(t.Context(), db, files(createLog+"CREATE PROCEDURE back() ROLLBACK;",
		logs("'kept'")+"CALL back(); BEGIN;"+logs("'undone'")+"CALL back();"+logs("'after'")+"COMMIT;")))
	require.Equal(t, "kept|after", value(t, db, entries))
}
