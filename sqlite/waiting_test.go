package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/replica"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

const createLog = "CREATE TABLE log (entry INTEGER);"

// hold runs statements that open a transaction, and returns what ends it.
func hold(t *testing.T, db *sql.DB, statements string) (release func()) {
	t.Helper()
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	_, err = conn.ExecContext(t.Context(), statements)
	require.NoError(t, err)
	release = sync.OnceFunc(func() {
		_, _ = conn.ExecContext(context.Background(), "ROLLBACK")
		conn.Close()
	})
	t.Cleanup(release)
	return release
}

func on[E engine.Event](react func()) engine.Option {
	return engine.WithEvents(func(event engine.Event) {
		if _, ok := event.(E); ok {
			react()
		}
	})
}

func TestWaitsForOtherConnections(t *testing.T) {
	for _, mode := range journalModes {
		for name, statements := range map[string]string{
			"a reader": "BEGIN; SELECT * FROM log", "a writer": "BEGIN IMMEDIATE", "an exclusive writer": "BEGIN EXCLUSIVE",
		} {
			t.Run(mode+"/"+name, func(t *testing.T) {
				address := dsn(newPath(t), "journal_mode("+mode+")")
				db := open(t, address)
				require.NoError(t, up(t.Context(), db, files(createLog)))
				release := hold(t, open(t, address), statements)
				require.NoError(t, up(t.Context(), db, files(createLog, "INSERT INTO log VALUES (1)"),
					on[engine.Waiting](release), on[engine.Retrying](release)))
				release()
				require.Equal(t, "1", value(t, db, "SELECT count(*) FROM log"))
			})
		}
	}
}

func TestWaitEndsWithTheContextWhateverTheBusyTimeout(t *testing.T) {
	for _, statement := range []string{"BEGIN IMMEDIATE", "BEGIN EXCLUSIVE"} {
		path := newPath(t)
		db := open(t, dsn(path, "busy_timeout(3600000)"))
		db.SetMaxOpenConns(1)
		run(t, db, createLog)
		hold(t, open(t, dsn(path)), statement)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		require.ErrorIs(t, up(ctx, db, files("INSERT INTO log VALUES (1)")), context.DeadlineExceeded)
		cancel()
		require.Equal(t, "3600000", value(t, db, "PRAGMA busy_timeout"))
	}
}

func TestReadersGetInWhileACommitWaitsBehindALongOne(t *testing.T) {
	address := dsn(newPath(t))
	db, traffic := open(t, address), open(t, address)
	run(t, db, createLog)
	hold(t, open(t, address), "BEGIN; SELECT * FROM log")

	reads := 0
	err := up(t.Context(), db, files("ALTER TABLE log ADD COLUMN extra TEXT"),
		engine.WithLockBudget(engine.LockBudget{FirstWait: 5 * time.Millisecond, GiveUpAfter: time.Second}),
		on[engine.Retrying](func() {
			require.Equal(t, "0", value(t, traffic, "SELECT count(*) FROM log"))
			reads++
		}))
	require.ErrorIs(t, err, engine.ErrLockTimeout)
	require.ErrorContains(t, err, "0001_step.sql")
	require.Positive(t, reads)
}

func TestGateWaitsBetweenCommitsOnAReadOnlyConnection(t *testing.T) {
	for _, mode := range journalModes {
		t.Run(mode, func(t *testing.T) {
			path := newPath(t)
			src := files(createLog, "VACUUM", "INSERT INTO log VALUES (1)")
			waiting, verdict := make(chan struct{}), make(chan error, 1)
			gate := migrator(t, open(t, "file:"+path+"?mode=ro"), src,
				on[engine.Waiting](sync.OnceFunc(func() { close(waiting) })))

			// No transaction is open as the bare statement starts.
			require.NoError(t,
				up(t.Context(), open(t, dsn(path, "journal_mode("+mode+")")), src, engine.WithEvents(func(event engine.Event) {
					if started, ok := event.(engine.Started); ok && started.Version == 2 {
						go func() { verdict <- gate.Check(t.Context()) }()
						select {
						case <-waiting:
						case err := <-verdict:
							verdict <- fmt.Errorf("the gate did not wait: %w", err)
						}
					}
				})))
			require.NoError(t, <-verdict)
		})
	}
}

func TestNoticesAWriterThatTakesNoLock(t *testing.T) {
	db := open(t, dsn(newPath(t)))
	ledger := driver.Ledger{Tables: []driver.Table{{Name: "versions"}}}
	conn, err := sqlite.New(db).Connect(t.Context())
	require.NoError(t, err)
	defer conn.Close(t.Context())
	record := func(version int64) error {
		_, err := conn.Apply(t.Context(),
			[]driver.Unit{{Changes: []driver.Change{{Record: driver.Record{Version: version}}}}}, driver.Attempt{})
		return err
	}
	_, err = conn.Lock(t.Context(), ledger, driver.LockRequest{})
	require.NoError(t, err)
	require.NoError(t, record(1))
	run(t, db, createLog)
	require.NoError(t, record(2), "the application's own writes are no cause to start over")
	run(t, db, "INSERT INTO versions (version, name) VALUES (3, 'by hand')")
	require.ErrorIs(t, record(3), driver.ErrMoved)

	// The engine locks again without unlocking.
	state, err := conn.Lock(t.Context(), ledger, driver.LockRequest{})
	require.NoError(t, err)
	require.Len(t, state.Tables[0].Records, 3)
	require.NoError(t, record(4))
}

func TestLockFollowsALinkToTheDatabase(t *testing.T) {
	path, link := newPath(t), newPath(t)
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Symlink(path, link))
	var errs []error
	for _, name := range []string{path, link} {
		conn, err := sqlite.New(open(t, dsn(name))).Connect(t.Context())
		require.NoError(t, err)
		defer conn.Close(t.Context())
		_, err = conn.Lock(t.Context(), driver.Ledger{}, driver.LockRequest{})
		errs = append(errs, err)
	}
	require.Equal(t, []error{nil, driver.ErrBusy}, errs)
	require.FileExists(t, path+"-pawl")
}

func TestLockRefusesADatabaseThatWasReplacedMeanwhile(t *testing.T) {
	path := newPath(t)
	conn, err := sqlite.New(open(t, dsn(path))).Connect(t.Context())
	require.NoError(t, err)
	defer conn.Close(t.Context())
	_, err = conn.Lock(t.Context(), driver.Ledger{}, driver.LockRequest{})
	require.NoError(t, errors.Join(err, os.Remove(path), os.WriteFile(path, nil, 0o600)))
	_, err = conn.Lock(t.Context(), driver.Ledger{}, driver.LockRequest{})
	require.ErrorContains(t, err, "removed or replaced")
}

// logged is n migrations after the one that makes the log. Each writes its own
// version twice, so that one that is torn or repeated shows.
func logged(n int) []string {
	texts := []string{createLog}
	for version := 2; version <= n+1; version++ {
		texts = append(texts, fmt.Sprintf(
			"INSERT INTO log VALUES (%d); CREATE TABLE t%[1]d (id INTEGER); INSERT INTO log VALUES (%[1]d);", version,
		))
	}
	return texts
}

func requireWhole(t *testing.T, db *sql.DB) {
	t.Helper()
	require.Equal(t,
		value(t, db, "SELECT group_concat(version || 'x2') FROM pawl_migrations WHERE version > 1"),
		value(t, db, "SELECT group_concat(entry || 'x' || n) FROM (SELECT entry, count(*) AS n FROM log GROUP BY entry)"))
}

func TestThirtyTwoProcessesStartAtOnce(t *testing.T) {
	for _, mode := range journalModes {
		t.Run(mode, func(t *testing.T) {
			path := newPath(t)
			address := dsn(path, "journal_mode("+mode+")")
			for _, texts := range [][]string{logged(9), append(logged(18), "VACUUM;"+logged(19)[19])} {
				for _, process := range replica.Start(t, 32, address, replica.Dir(t, texts...)) {
					require.NoError(t, process.Wait())
				}
			}
			db := open(t, address)
			require.Equal(t, "20", value(t, db, "SELECT count(*) FROM pawl_migrations WHERE note IS NULL"))
			requireWhole(t, db)
			require.NoFileExists(t, path+"-pawl")
		})
	}
}

func TestKilledProcessLeavesWholeMigrations(t *testing.T) {
	for seed, mode := range journalModes {
		t.Run(mode, func(t *testing.T) {
			address, texts := dsn(newPath(t), "journal_mode("+mode+")"), logged(150)
			db, dir, random := open(t, address), replica.Dir(t, texts...), rand.New(rand.NewPCG(uint64(seed), 0))
			require.NoError(t, up(t.Context(), db, files(texts[0])))
			kills := 0
			for ; kills < 20 && replica.Start(t, 1, address, dir)[0].KillMidway(random); kills++ {
				requireWhole(t, db)
			}
			require.Positive(t, kills)
			require.NoError(t, up(t.Context(), db, files(texts...)))
			require.Equal(t, "300", value(t, db, "SELECT count(*) FROM log"))
			requireWhole(t, db)
		})
	}
}

func TestReadingVerbsWriteNothing(t *testing.T) {
	path := newPath(t)
	src := files(createLog, "INSERT INTO log VALUES (1)")
	require.Error(t, migrator(t, open(t, "file:"+path+"?mode=rw"), src).Check(t.Context()))
	require.NoFileExists(t, path)

	require.NoError(t, up(t.Context(), open(t, dsn(path)), files(createLog)))
	before, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, mode := range []string{"ro", "rwc"} {
		m := migrator(t, open(t, "file:"+path+"?mode="+mode), src)
		require.ErrorIs(t, m.Check(t.Context()), engine.ErrSchemaBehind)
		status, err := m.Status(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 1, status.Version)
	}
	err = up(t.Context(), open(t, "file:"+path+"?mode=ro"), src)
	require.ErrorContains(t, err, "open the database for writing")

	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, before, after)
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func TestInMemory(t *testing.T) {
	for address, connections := range map[string]int{
		":memory:":                             1,
		"file:shared?mode=memory&cache=shared": 8,
		"file:/named?vfs=memdb":                8,
	} {
		t.Run(address, func(t *testing.T) {
			db := open(t, address)
			db.SetMaxOpenConns(connections)
			db.SetMaxIdleConns(connections)
			outcomes := make(chan error)
			for range 8 {
				go func() { outcomes <- up(t.Context(), db, files(logged(10)...)) }()
			}
			var err error
			for range 8 {
				err = errors.Join(err, <-outcomes)
			}
			require.NoError(t, err)

			// A cancelled run must not cost the connection that is the database.
			ctx, cancel := context.WithCancel(t.Context())
			require.ErrorIs(t,
				up(ctx, db, files(logged(10)...), stepwise.WithGo(12, "cancelled", func(ctx context.Context, tx *sql.Tx) error {
					_, err := tx.ExecContext(ctx, "DELETE FROM log")
					cancel()
					return errors.Join(err, ctx.Err())
				}, nil)), context.Canceled)
			require.Equal(t, "20", value(t, db, "SELECT count(*) FROM log"))
			requireWhole(t, db)
		})
	}
}
