package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/stepwise"
)

const (
	swallow = "DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;"
	bump    = "UPDATE counter SET n = n + 1;"

	counterCode = createLog + `CREATE TABLE counter (id INTEGER PRIMARY KEY, n INTEGER);
		INSERT INTO counter VALUES (1, 0), (2, 0); CREATE TABLE watched (n INTEGER);
		CREATE FUNCTION bumped() RETURNS INTEGER DETERMINISTIC BEGIN ` + swallow + bump + ` RETURN 1; END;
		CREATE TRIGGER fire AFTER INSERT ON watched FOR EACH ROW BEGIN ` + swallow + bump + ` END;
		CREATE PROCEDURE bump() BEGIN ` + swallow + bump + ` END;
		CREATE PROCEDURE twofold() BEGIN ` + swallow + "INSERT INTO log (entry) VALUES ('once');" + bump + ` END;`

	counts = "SELECT GROUP_CONCAT(n ORDER BY id) FROM counter"
)

// holdRow opens a transaction that has the second counter locked.
func holdRow(t *testing.T, dsn string) (id int64, end func()) {
	t.Helper()
	tx, err := open(t, dsn).BeginTx(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, tx.QueryRow("SELECT CONNECTION_ID() FROM counter WHERE id = 2 FOR UPDATE").Scan(&id))
	return id, sync.OnceFunc(func() { require.NoError(t, tx.Commit()) })
}

func onRetry(react func(engine.Retrying)) engine.Option {
	return engine.WithEvents(func(event engine.Event) {
		if retrying, ok := event.(engine.Retrying); ok {
			react(retrying)
		}
	})
}

func TestNoHandlerSwallowsTheLockBudget(t *testing.T) {
	careless := stepwise.WithGo(2, "careless", func(ctx context.Context, tx *sql.Tx) error {
		_, _ = tx.ExecContext(ctx, "UPDATE counter SET n = n + ?", 1)
		_, _ = tx.ExecContext(ctx, addExtra)
		return nil
	}, nil)
	for name, test := range map[string]struct {
		texts  []string
		option engine.Option
	}{
		"a function":               {texts: []string{"DO bumped();"}},
		"a query, marked":          {texts: []string{marker + "SELECT bumped();"}},
		"IGNORE, marked":           {texts: []string{marker + "INSERT IGNORE INTO watched VALUES (1);"}},
		"a setting, marked":        {texts: []string{marker + "SET @a = bumped();"}},
		"a setting":                {texts: []string{"SET @a = bumped();"}},
		"a trigger":                {texts: []string{"INSERT INTO watched VALUES (1);"}},
		"a trigger, marked":        {texts: []string{marker + "INSERT INTO watched VALUES (1);"}},
		"a later part":             {texts: []string{addExtra + "INSERT INTO watched VALUES (1);"}},
		"a procedure":              {texts: []string{"CALL bump();"}},
		"a call in a transaction":  {texts: []string{"BEGIN; CALL twofold(); COMMIT;"}},
		"Go":                       {option: inGo("DO bumped()")},
		"Go that ignores an error": {option: careless},
	} {
		t.Run(name, func(t *testing.T) {
			dsn := mysqltest.Database(t)
			db := open(t, dsn)
			require.NoError(t, up(t.Context(), db, files(counterCode)))
			holder, end := holdRow(t, dsn)
			var retries []engine.Retrying
			options := []engine.Option{onRetry(func(retrying engine.Retrying) {
				run(t, db, "UPDATE counter SET n = n + 10 WHERE id = 1")
				retries = append(retries, retrying)
				end()
			})}
			if test.texts == nil {
				options = append(options, test.option)
			}
			require.NoError(t, up(t.Context(), db, files(append([]string{counterCode}, test.texts...)...), options...))
			require.Equal(t, "11,1", value(t, db, counts))
			require.Len(t, retries, 1)
			require.Equal(t, "counter", retries[0].Statement.Table)
			// MariaDB's list of transactions may be 100 ms old.
			for _, blocker := range retries[0].Blockers {
				require.Equal(t, holder, blocker.PID)
			}
		})
	}
}

// Each of these would go wrong if it were interrupted and run again, or timed out.
func TestWorkThatCannotStartAgainIsNeverInterrupted(t *testing.T) {
	for name, test := range map[string]struct {
		text, want  string
		connections int
	}{
		"a procedure that has committed": {"CALL twofold();", "once", 0},
		"MyISAM rows":                    {"ALTER TABLE log ENGINE = MyISAM;" + logs("'once'") + bump, "once", 0},
		"a variable of an earlier part": {
			"SET @i = 0;" + addExtra + "UPDATE counter SET n = n + 1 + 0 * (@i := @i + 1);" + logs("@i"), "2", 0,
		},
		"DO, which hides errors":     {marker + "DO bumped();" + logs("'after'"), "after", 0},
		"a handler, with no watcher": {logs("bumped()"), "1", 1},
	} {
		for _, how := range []string{"up", "a script"} {
			t.Run(name+"/"+how, func(t *testing.T) {
				t.Parallel()
				dsn := mysqltest.Database(t)
				db, observer := open(t, dsn), open(t, dsn)
				db.SetMaxOpenConns(test.connections)
				require.NoError(t, up(t.Context(), db, files(counterCode)))
				_, end := holdRow(t, dsn)
				outcome := make(chan error, 1)
				m := migrator(t, db, files(counterCode, test.text))
				go func() { outcome <- applyBy(t, how, dsn, m) }()
				eventually(t, observer, isRunning+"'UPDATE counter%' AND TIME >= 2")
				end()
				require.NoError(t, <-outcome)
				require.Equal(t, "1,1", value(t, db, counts))
				require.Equal(t, test.want, value(t, db, entries))
			})
		}
	}
}

func TestARetryFindsTheSessionAsTheFirstAttemptDid(t *testing.T) {
	for name, test := range map[string]struct{ text, want string }{
		"a first part": {
			"SET @n = IFNULL(@n, 0) + 1; CREATE TEMPORARY TABLE kept (n INTEGER);" + logs("@n") + bump, "1",
		},
		"a later part": {
			"INSERT INTO log VALUES (NULL, 'parent');" + addExtra +
				"SET div_precision_increment = @@div_precision_increment + 1;" +
				logs("CONCAT(LAST_INSERT_ID(), ' ', @@div_precision_increment)") + bump, "parent|1 5",
		},
	} {
		for _, privileges := range []string{"ALL ON *.*", "ALL ON *"} {
			t.Run(name+"/"+privileges, func(t *testing.T) {
				dsn := mysqltest.Database(t)
				db, retries := open(t, user(t, dsn, privileges)), 0
				require.NoError(t, up(t.Context(), db, files(counterCode)))
				_, end := holdRow(t, dsn)
				release := onRetry(func(engine.Retrying) { retries++; end() })
				require.NoError(t, up(t.Context(), db, files(counterCode, test.text), release))
				require.Positive(t, retries)
				require.Equal(t, test.want, value(t, db, entries))
			})
		}
	}
}

func TestTrafficFlowsWhileCodeThatAltersATableWaits(t *testing.T) {
	const code = createLog + `CREATE TABLE calls (n INTEGER); CREATE TABLE first (n INTEGER);
		CREATE PROCEDURE widen() BEGIN ` + swallow + "INSERT INTO calls VALUES (1);" + addExtra + ` END;
		CREATE PROCEDURE widen_any(name TEXT) BEGIN INSERT INTO calls VALUES (1);
			SET @s = CONCAT('ALTER TABLE ', name, ' ADD COLUMN extra TEXT'); PREPARE s FROM @s; EXECUTE s; END;`
	const count = "INSERT INTO calls VALUES (1);"
	for name, text := range map[string]string{
		"a procedure":       "CALL widen();",
		"a built statement": "CALL widen_any('log');",
		"a compound":        "BEGIN NOT ATOMIC " + count + addExtra + " END;",
		"many tables":       count + "RENAME TABLE first TO second, log TO moved, moved TO log;" + addExtra,
		"table maintenance": count + "OPTIMIZE TABLE log;" + addExtra,
		"a migration in Go": "",
	} {
		for _, connections := range []int{0, 1} {
			t.Run(fmt.Sprintf("%s/a pool of %d", name, connections), func(t *testing.T) {
				dsn := mysqltest.Database(t)
				db, traffic, retries := open(t, user(t, dsn, "ALL ON *")), open(t, dsn), 0
				if name == "a compound" && !isMariaDB(t, db) {
					t.Skip("only MariaDB has these")
				}
				db.SetMaxOpenConns(connections)
				require.NoError(t, up(t.Context(), db, files(code)))
				_, end := longReader(t, dsn)
				src, options := files(code, text), []engine.Option{onRetry(func(engine.Retrying) {
					run(t, traffic, logs("'traffic'"))
					retries++
					end()
				})}
				if text == "" {
					src, options = files(code), append(options, inGo(addExtra, count))
				}
				require.NoError(t, up(t.Context(), db, src, options...))
				require.Positive(t, retries)
				require.Equal(t, "1", value(t, db, "SELECT count(*) + (SELECT count(extra) FROM log) FROM calls"))
			})
		}
	}
}

func TestAFunctionThatHasCommittedStepsAsideByItself(t *testing.T) {
	dsn := mysqltest.Database(t)
	db := open(t, dsn)
	require.NoError(t, up(t.Context(), db, files(createLog)))
	_, end := longReader(t, dsn)
	outcome := make(chan error, 1)
	go func() { outcome <- up(t.Context(), db, files(createLog), inGo(logs("'once'"), addExtra)) }()
	eventually(t, db, isRunning+"'%log%' AND STATE LIKE 'Waiting for table%'")
	run(t, db, logs("'traffic'"))
	end()
	require.NoError(t, <-outcome)
	require.Equal(t, "once|traffic", value(t, db, entries+" WHERE extra IS NULL"))
}

func TestTheReportNamesTheTableBehindATrigger(t *testing.T) {
	const instrument = "--performance-schema-instrument=wait/lock/metadata/sql/mdl=ON"
	dsn, err := mysqltest.New(t, "--performance-schema=ON", instrument).CreateDatabase(t.Context())
	require.NoError(t, err)
	db := open(t, dsn)
	require.NoError(t, up(t.Context(), db, files(counterCode)))
	holder, err := db.Conn(t.Context())
	require.NoError(t, err)
	defer holder.Close()
	var id int64
	require.NoError(t, holder.QueryRowContext(t.Context(), "SELECT CONNECTION_ID()").Scan(&id))
	_, err = holder.ExecContext(t.Context(), "LOCK TABLES counter READ")
	require.NoError(t, err)

	var report engine.Retrying
	src := files(counterCode, "INSERT INTO watched VALUES (1)")
	require.NoError(t, up(t.Context(), db, src, onRetry(func(r engine.Retrying) {
		report = r
		_, err := holder.ExecContext(t.Context(), "UNLOCK TABLES")
		require.NoError(t, err)
	})))
	require.Equal(t, "counter", report.Statement.Table)
	require.Len(t, report.Blockers, 1)
	require.Equal(t, id, report.Blockers[0].PID)
	require.Equal(t, "1,1", value(t, db, counts))
}

func TestAFunctionThatIgnoresADeadlockIsNotRecorded(t *testing.T) {
	dsn := mysqltest.Database(t)
	db := open(t, dsn)
	require.NoError(t, up(t.Context(), db, files(counterCode)))
	// InnoDB undoes the smaller transaction.
	rival, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = rival.Exec("INSERT INTO log (entry) VALUES (1)" + strings.Repeat(", (1)", 100))
	require.NoError(t, err)
	_, err = rival.Exec("UPDATE counter SET n = 5 WHERE id = 2")
	require.NoError(t, err)

	rivalDone := make(chan error, 1)
	err = up(t.Context(), db, files(counterCode), engine.WithLockBudget(engine.LockBudget{FirstWait: patience}),
		stepwise.WithGo(2, "careless", func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "UPDATE counter SET n = 1 WHERE id = 1")
			go func() {
				_, err := rival.Exec("UPDATE counter SET n = 5 WHERE id = 1")
				rivalDone <- errors.Join(err, rival.Rollback())
			}()
			_, _ = tx.ExecContext(ctx, "UPDATE counter SET n = 1 WHERE id = 2")
			return err
		}, nil))
	require.ErrorContains(t, err, "the server undid the transaction halfway")
	require.NoError(t, <-rivalDone)
}
