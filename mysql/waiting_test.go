package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	client "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/replica"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise"
)

const (
	patience = time.Minute
	addExtra = "ALTER TABLE log ADD COLUMN extra TEXT;"
)

func TestLockNames(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	ledger := driver.Ledger{Schema: "App", LockKey: -42, OtherLocks: []int64{4000000000}}
	const own = "'pawl:a172cedcae47474b615c54d510a5d84a:-42'"
	conn := locked(t, db, ledger, driver.LockRequest{})
	require.Equal(t, "1", value(t, db, "SELECT IS_USED_LOCK("+own+") = IS_USED_LOCK('4000000000')"))

	// Another database has a lock of its own, and is left with none if it cannot have all.
	elsewhere := driver.Ledger{LockKey: ledger.LockKey, OtherLocks: ledger.OtherLocks}
	second, err := mysql.New(db).Connect(t.Context())
	require.NoError(t, err)
	defer second.Close(t.Context())
	for _, mode := range []driver.LockMode{driver.Exclusive, driver.Shared} {
		_, err = second.Lock(t.Context(), elsewhere, driver.LockRequest{Mode: mode})
		require.ErrorIs(t, err, driver.ErrBusy)
	}
	locked(t, db, driver.Ledger{LockKey: ledger.LockKey}, driver.LockRequest{})

	require.NoError(t, conn.Unlock(t.Context()))
	require.Equal(t, "1", value(t, db, "SELECT IS_FREE_LOCK("+own+") AND IS_FREE_LOCK('4000000000')"))
}

func TestLockLeavesThePoolsLimitsAlone(t *testing.T) {
	db := open(t, mysqltest.Database(t)+"?autocommit=0&wait_timeout=777&lock_wait_timeout=77")
	db.SetMaxOpenConns(1)
	const session = "SELECT CONCAT_WS(' ', CONNECTION_ID(), @@autocommit, " +
		"@@wait_timeout, @@lock_wait_timeout, @@innodb_lock_wait_timeout)"
	before := value(t, db, session)
	conn := locked(t, db, driver.Ledger{Tables: []driver.Table{{Name: "v"}}}, driver.LockRequest{IdleTimeout: patience})
	_, err := conn.Apply(t.Context(), []driver.Unit{{Changes: []driver.Change{{}}}}, driver.Attempt{LockWait: time.Second})
	require.NoError(t, errors.Join(err, conn.Close(t.Context())))
	require.Equal(t, before, value(t, db, session))
}

func TestFrozenHolderLosesTheLock(t *testing.T) {
	db := open(t, mysqltest.Database(t))
	ledger := driver.Ledger{Tables: []driver.Table{{Name: "v"}}}
	frozen := locked(t, db, ledger, driver.LockRequest{IdleTimeout: time.Second})
	locked(t, db, ledger, driver.LockRequest{Wait: patience})
	_, err := frozen.Apply(t.Context(), []driver.Unit{{Changes: []driver.Change{{}}}}, driver.Attempt{})
	require.Error(t, err)
	require.NotErrorAs(t, err, new(*driver.StatementError))
}

func TestIdleTimeoutDoesNotLimitAFunction(t *testing.T) {
	db := open(t, mysqltest.Database(t)+"?wait_timeout=777")
	var limit string
	require.NoError(t,
		up(t.Context(), db, files(createLog), stepwise.WithGo(2, "slow", func(ctx context.Context, tx *sql.Tx) error {
			return tx.QueryRowContext(ctx, "SELECT @@wait_timeout").Scan(&limit)
		}, nil)))
	require.Equal(t, "777", limit)
}

// longReader opens a transaction that has read the log.
func longReader(t *testing.T, dsn string) (id int64, end func()) {
	t.Helper()
	tx, err := open(t, dsn).BeginTx(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, tx.QueryRow("SELECT CONNECTION_ID() FROM (SELECT count(*) FROM log) AS counted").Scan(&id))
	return id, sync.OnceFunc(func() { require.NoError(t, tx.Commit(), "the reader must not be harmed") })
}

func TestTrafficFlowsWhileAnAlterWaitsBehindALongReader(t *testing.T) {
	for name, text := range map[string]string{
		"after several inserts":       logs("1") + logs("2") + addExtra,
		"plain":                       addExtra,
		"with the file's own timeout": "SET lock_wait_timeout = 100000;" + addExtra,
		"prepared": "SET @sql = '" + addExtra +
			"'; PREPARE change_it FROM @sql; EXECUTE change_it; DEALLOCATE PREPARE change_it;",
	} {
		for _, connections := range []int{0, 1, 2} {
			t.Run(fmt.Sprintf("%s/a pool of %d", name, connections), func(t *testing.T) {
				dsn := mysqltest.Database(t)
				db, traffic := open(t, user(t, dsn, "ALL ON *")), open(t, dsn)
				db.SetMaxOpenConns(connections)
				run(t, db, createLog)
				_, end := longReader(t, dsn)

				retries := 0
				require.NoError(t, up(t.Context(), db, files(logs("'once'")+text), engine.WithEvents(func(event engine.Event) {
					if _, ok := event.(engine.Retrying); ok {
						run(t, traffic, logs("'traffic'"))
						retries++
						end()
					}
				})))
				require.Positive(t, retries)
				require.Equal(t, "1", value(t, db, "SELECT count(*) FROM log WHERE entry = 'once' AND extra IS NULL"))
			})
		}
	}
}

func TestWaitIsCutShortOfTheServersWholeSeconds(t *testing.T) {
	dsn := mysqltest.Database(t)
	db := open(t, dsn)
	run(t, db, createLog)
	longReader(t, dsn)
	conn := locked(t, db, driver.Ledger{}, driver.LockRequest{})
	unit := driver.Unit{
		Bare:  true,
		Steps: []driver.Step{{Statements: driver.Statements(sqltext.Statement{SQL: addExtra})}},
	}

	// On a busy machine the server's own limit can come first, now and then.
	const queryInterrupted = 1317
	for range 10 {
		_, err := conn.Apply(t.Context(), []driver.Unit{unit}, driver.Attempt{LockWait: 20 * time.Millisecond})
		var refused *driver.StatementError
		require.ErrorAs(t, err, &refused)
		require.True(t, refused.Contended)
		if errors.Is(err, &client.MySQLError{Number: queryInterrupted}) {
			return
		}
	}
	t.Fatal("the statement was never interrupted")
}

func TestBudgetRunsOutAndNamesTheBlocker(t *testing.T) {
	dsn := mysqltest.Database(t)
	db := open(t, dsn)
	run(t, db, createLog)
	reader, end := longReader(t, dsn)
	src := files("\n" + addExtra)
	err := up(t.Context(), db, src,
		engine.WithLockBudget(engine.LockBudget{FirstWait: 200 * time.Millisecond, GiveUpAfter: time.Second}))
	var timeout *engine.LockTimeoutError
	require.ErrorAs(t, err, &timeout)
	require.ErrorContains(t, err, "0001_step.sql:2:1")
	require.Len(t, timeout.Blockers, 1)
	require.Equal(t, reader, timeout.Blockers[0].PID)

	end()
	require.NoError(t, up(t.Context(), db, src), "the migration does not count as interrupted")
}

func TestGateWaitsForAMigrationInProgress(t *testing.T) {
	dsn := mysqltest.Database(t)
	src := files(createLog, addExtra)
	waiting, verdict := make(chan []driver.Session, 1), make(chan error, 1)
	gate := migrator(t, open(t, user(t, dsn, "SELECT ON *")), src, engine.WithEvents(func(event engine.Event) {
		if wait, ok := event.(engine.Waiting); ok {
			waiting <- wait.Holders
		}
	}))
	require.NoError(t, up(t.Context(), open(t, dsn), src, engine.WithEvents(func(event engine.Event) {
		if started, ok := event.(engine.Started); ok && started.Version == 2 {
			go func() { verdict <- gate.Check(t.Context()) }()
			select {
			case holders := <-waiting:
				require.Len(t, holders, 1)
			case err := <-verdict:
				t.Fatalf("the gate did not wait: %v", err)
			}
		}
	})))
	require.NoError(t, <-verdict)
}

// logged is n migrations after the one that makes the log, none of which can
// run twice unnoticed.
func logged(n int) []string {
	texts := []string{createLog}
	for version := 2; version <= n+1; version++ {
		entry := logs(strconv.Itoa(version))
		texts = append(texts, entry+fmt.Sprintf("CREATE TABLE t%d (id INTEGER);", version)+entry)
	}
	return texts
}

func requireEachOnce(t *testing.T, db *sql.DB, n int) {
	t.Helper()
	require.Equal(t, fmt.Sprint(n, 2, 2),
		value(t, db,
			"SELECT CONCAT_WS(' ', count(*), min(n), max(n)) FROM (SELECT count(*) AS n FROM log GROUP BY entry) AS counted"))
}

func TestThirtyTwoProcessesStartAtOnce(t *testing.T) {
	dsn := mysqltest.Database(t)
	for _, n := range []int{5, 10} {
		for _, process := range replica.Start(t, 32, dsn, replica.Dir(t, logged(n)...)) {
			require.NoError(t, process.Wait())
		}
		requireEachOnce(t, open(t, dsn), n)
	}
}

func TestKilledProcessIsFinishedOrSettled(t *testing.T) {
	const n = 60
	dsn, texts := mysqltest.Database(t), logged(n)
	db, dir, random := open(t, dsn), replica.Dir(t, texts...), rand.New(rand.NewPCG(1, 0))
	require.NoError(t, up(t.Context(), db, files(texts[0])))
	m := migrator(t, db, files(texts...))

	kills := 0
	for ; kills < 20 && replica.Start(t, 1, dsn, dir)[0].KillMidway(random); kills++ {
		// The gate waits until the server has finished with the dead process.
		_ = m.Check(t.Context())
		running := value(t, db, `SELECT max(version) FROM pawl_migrations WHERE note LIKE '%"running"%'`)
		if running == "" {
			continue
		}
		_, err := m.Migrate(t.Context())
		require.ErrorIs(t, err, stepwise.ErrInterrupted)
		outcome := stepwise.HadNoEffect
		if _, err := db.Exec("SELECT 1 FROM t" + running); err == nil {
			outcome = stepwise.TookEffect
		}
		_, err = m.Settle(t.Context(), outcome, nil)
		require.NoError(t, err)
	}
	require.Positive(t, kills)
	_, err := m.Migrate(t.Context())
	require.NoError(t, err)
	requireEachOnce(t, db, n)
}
