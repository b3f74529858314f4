package mysql_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/stepwise"
)

var createMyISAMLog = strings.TrimSuffix(createLog, ";") + " ENGINE = MyISAM;"

func TestRowsThatARollbackLeavesAreReported(t *testing.T) {
	for name, test := range map[string]struct {
		create, before string
		partial        bool
	}{
		"MyISAM":            {createMyISAMLog, logs("'a'"), true},
		"InnoDB":            {createLog, logs("'a'"), false},
		"a temporary table": {createLog, "CREATE TEMPORARY TABLE kept AS SELECT 1 AS id; DELETE FROM kept;", false},
	} {
		t.Run(name, func(t *testing.T) {
			var refused *driver.StatementError
			require.ErrorAs(t, up(t.Context(), open(t, mysqltest.Database(t)), files(test.create, test.before+logs("absent"))),
				&refused)
			require.Equal(t, test.partial, refused.Partial)
		})
	}
}

func TestDumpOfAMyISAMTableWithGTIDs(t *testing.T) {
	dsn, err := mysqltest.New(t, "--log-bin=binlog", "--server-id=1", "--loose-gtid-mode=ON",
		"--loose-enforce-gtid-consistency=ON").CreateDatabase(t.Context())
	require.NoError(t, err)
	db := open(t, dsn)
	dump := createMyISAMLog + "LOCK TABLES log WRITE; /*!40000 ALTER TABLE log DISABLE KEYS */;" + logs("'a'") +
		"/*!40000 ALTER TABLE nowhere ENABLE KEYS */; UNLOCK TABLES;" + logs("'b'")
	require.ErrorContains(t, up(t.Context(), db, files(dump)), "nowhere")
	require.NoError(t, up(t.Context(), db, files(strings.Replace(dump, "nowhere", "log", 1))))
	require.Equal(t, "a|b", value(t, db, entries))
}

func TestTheSecondConnectionIsLostWhileLockTablesWaits(t *testing.T) {
	dsn := mysqltest.Database(t)
	db, admin := open(t, dsn), open(t, dsn)
	admin.SetMaxOpenConns(1)
	require.NoError(t, up(t.Context(), admin, files(createLog)))
	run(t, admin, "LOCK TABLES log READ")

	dump, outcome := files(createLog, "LOCK TABLES log WRITE;"+logs("'a'")+"UNLOCK TABLES;"), make(chan error, 1)
	go func() {
		outcome <- up(t.Context(), db, dump, engine.WithLockBudget(engine.LockBudget{FirstWait: 2 * time.Second}))
	}()
	eventually(t, admin, isRunning+"'LOCK TABLES%'")
	run(t, admin, "KILL "+value(t, admin, `SELECT MAX(ID) FROM information_schema.PROCESSLIST
		WHERE DB = DATABASE() AND ID <> CONNECTION_ID()`))
	// The watcher first looks after half the budget. Nothing shows that it has, and either order must end well.
	run(t, admin, "DO SLEEP(1.2)", "UNLOCK TABLES")
	if err := <-outcome; err != nil {
		require.ErrorAs(t, err, new(*engine.RunError))
		require.NoError(t, up(t.Context(), db, dump))
	}
	require.Equal(t, "a", value(t, admin, entries))
}

func TestRowsThatARollbackLeavesAreNotInsertedAgain(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	require.ErrorContains(t, up(t.Context(), db, files(createMyISAMLog, logs("'a'")+logs("absent"))), "has kept changes")
	require.ErrorIs(t, up(t.Context(), db, files(createMyISAMLog, logs("'a'")+logs("'b'"))), stepwise.ErrInterrupted)
	require.Equal(t, "a", value(t, db, entries))
}

func TestDumpGoesOnWithTheVariablesOfItsFirstLines(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	dump := "/*M!999999\\- enable the sandbox mode */\n/*!40101 SET @OLD_CLIENT=@@CHARACTER_SET_CLIENT */;\n" +
		createLog + logs("absent") + "/*!40101 SET CHARACTER_SET_CLIENT=@OLD_CLIENT */;"
	require.ErrorContains(t, up(t.Context(), db, files(dump)), "absent")
	require.NoError(t, up(t.Context(), db, files(strings.Replace(dump, "absent", "'a'", 1))))
	require.Equal(t, "a", value(t, db, entries))
}
