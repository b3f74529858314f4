package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise"
)

const (
	marker      = "-- pawl:no-transaction\n"
	logCounters = "INSERT INTO log VALUES (last_insert_rowid() || '/' || changes());"
	entries     = "SELECT group_concat(entry) FROM log"
	createOnce  = "CREATE TABLE once (id INTEGER PRIMARY KEY);"
	insertTwo   = "INSERT INTO once VALUES (7), (77);"
)

func TestCountersAreTheFilesOwn(t *testing.T) {
	for text, want := range map[string]string{
		"BEGIN;" + insertTwo + "COMMIT;" + logCounters:                    "77/2",
		insertTwo + "DELETE FROM once WHERE 0; VACUUM;" + logCounters:     "77/0",
		marker + insertTwo + "CREATE INDEX i ON once (id);" + logCounters: "77/2",
		"VACUUM;" + logCounters:                                           "0/0",
	} {
		db := single(t)
		require.NoError(t, up(t.Context(), db, files(createLog+createOnce, text)))
		require.Equal(t, want, value(t, db, entries), text)
	}
	for policy, migrate := range policies {
		db := single(t)
		require.NoError(t, migrate(t.Context(), db, files(createLog+createOnce+insertTwo, logCounters)))
		require.Equal(t, "0/0", value(t, db, entries), policy)
	}
	err := up(t.Context(), single(t), files(createLog, "INSERT INTO log VALUES (Total_Changes ())"))
	require.ErrorContains(t, err, "use changes()")
}

func TestAPartThatIsTriedAgainStartsFromTheSameSession(t *testing.T) {
	address := dsn(newPath(t))
	db, release := open(t, address), func() {}
	text := insertTwo + `PRAGMA case_sensitive_like = ON; CREATE TEMP TABLE kept AS SELECT 'kept' AS entry; COMMIT;` +
		logCounters + `INSERT INTO log SELECT 'a' LIKE 'A' UNION ALL SELECT * FROM pragma_recursive_triggers
		UNION ALL SELECT * FROM kept; PRAGMA case_sensitive_like = OFF; PRAGMA recursive_triggers = ON;`
	require.NoError(t, up(t.Context(), db, files(createLog+createOnce)))

	// A reader arrives once the first part has committed, so that the second cannot.
	retries := 0
	src := files(createLog+createOnce, text)
	require.NoError(t, up(t.Context(), db, src, engine.WithEvents(func(event engine.Event) {
		switch event.(type) {
		case engine.Retrying:
			retries++
			release()
		case engine.Finished:
			if retries == 0 {
				release = hold(t, open(t, address), "BEGIN; SELECT * FROM log")
			}
		}
	})))
	require.Equal(t, 1, retries)
	require.Equal(t, "77/2,0,0,kept", value(t, db, entries))
}

func TestNothingOfAFileReachesTheNext(t *testing.T) {
	const leave = `CREATE TABLE temp.log (entry);
		CREATE TEMP TRIGGER spy AFTER INSERT ON main.log BEGIN SELECT RAISE(ABORT, 'spy'); END;
		CREATE TEMP TABLE kid (id REFERENCES elder); CREATE TEMP TABLE elder (id PRIMARY KEY);
		INSERT INTO elder VALUES (1); INSERT INTO kid VALUES (1); CREATE VIRTUAL TABLE temp.words USING fts5 (word);
		PRAGMA defer_foreign_keys = ON; PRAGMA locking_mode = EXCLUSIVE;
		PRAGMA page_size = 8192; PRAGMA query_only = ON;`
	for policy, migrate := range policies {
		t.Run(policy, func(t *testing.T) {
			address := dsn(newPath(t), "foreign_keys(1)")
			db := open(t, address)
			db.SetMaxOpenConns(1)
			require.NoError(t, migrate(t.Context(), db,
				files(createLog, leave, "INSERT INTO log SELECT * FROM pragma_defer_foreign_keys")))
			require.Equal(t, "0", value(t, open(t, address), entries))
			require.Equal(t, "0", value(t, db, "SELECT count(*) FROM sqlite_temp_master"))
			run(t, db, "VACUUM")
			require.Equal(t, "4096", value(t, db, "PRAGMA page_size"))
		})
	}
}

func TestAFailedFileKeepsNoLock(t *testing.T) {
	address := dsn(newPath(t))
	err := up(t.Context(), open(t, address),
		files(createLog, "PRAGMA locking_mode = EXCLUSIVE; DELETE FROM log; VACUUM; OOPS"))
	require.ErrorContains(t, err, "OOPS")
	run(t, open(t, address), "INSERT INTO log VALUES (1)")
}

func TestResuming(t *testing.T) {
	attach := fmt.Sprintf("ATTACH '%s' AS other; CREATE TABLE IF NOT EXISTS other.t AS SELECT 5 AS id;", newPath(t))
	const temporary = "CREATE TEMP TABLE once (id);"
	for name, test := range map[string]struct {
		done, rest string

		// An empty want is a refusal. wantOld is for a note with no session, as the first release wrote it.
		want, wantOld string
	}{
		"pragmas": {
			"PRAGMA case_sensitive_like = ON;" + insertTwo, "INSERT INTO log VALUES ('a' LIKE 'A')", "0", "0",
		},
		"the keys' pragma": {
			"PRAGMA foreign_keys = ON;", deleteFirst + "INSERT INTO log SELECT id FROM child", "20", "20",
		},
		"an attached file": {attach, "INSERT INTO log SELECT id FROM t", "5", "5"},
		"counters":         {insertTwo, logCounters, "77/2", ""},
		"fresh counters":   {insertTwo, "INSERT INTO once VALUES (8);" + logCounters, "8/1", ""},
		"an unused table":  {temporary, "INSERT INTO log VALUES (1)", "1", "1"},

		"a temporary table": {done: temporary, rest: "DELETE FROM once"},
		"a dropped table":   {done: temporary + "DROP TABLE once;", rest: "INSERT INTO log SELECT count(*) FROM once"},
		"a renamed one": {
			done: "CREATE TABLE temp.t (id); ALTER TABLE t RENAME TO Once;", rest: "DELETE FROM once",
		},
		"a drop undone": {
			done: temporary + "SAVEPOINT s; DROP TABLE once; ROLLBACK TO s;", rest: "DELETE FROM once",
		},
		"an attached memory": {done: "ATTACH ':memory:' AS other;", rest: "DELETE FROM once"},
		"a computed file":    {done: "ATTACH (SELECT '') AS other;", rest: "DELETE FROM once"},
		"a temporary trigger": {
			done: "CREATE TEMP TRIGGER spy AFTER INSERT ON once BEGIN DELETE FROM log; END;", rest: insertTwo,
		},
	} {
		for note, want := range map[string]string{"note": test.want, "json_remove(note, '$.session')": test.wantOld} {
			t.Run(name+"/"+note, func(t *testing.T) {
				db, first := single(t), family+createLog+createOnce
				require.ErrorContains(t, up(t.Context(), db, files(first, test.done+"VACUUM; OOPS")), "OOPS")
				run(t, db, "UPDATE pawl_migrations SET note = "+note)
				err := up(t.Context(), db, files(first, test.done+"VACUUM;"+test.rest))
				if want == "" {
					require.ErrorIs(t, err, driver.ErrSessionLost)
				} else {
					require.NoError(t, err)
				}
				require.Equal(t, want, value(t, db, entries))
			})
		}
	}
}

func TestAFailureOutsideATransactionIsAccountedFor(t *testing.T) {
	const first = createLog + createOnce +
		"CREATE TRIGGER noted AFTER INSERT ON once BEGIN INSERT INTO log VALUES (new.id); END;"
	for statement, kept := range map[string]string{
		"INSERT INTO once VALUES (1), (1)":             "",
		"INSERT OR ROLLBACK INTO once VALUES (1), (1)": "",
		"INSERT OR FAIL INTO once VALUES ('text')":     "",
		"INSERT OR FAIL INTO once VALUES (1), (1)":     "1",
		"CREATE TRIGGER stop BEFORE INSERT ON once WHEN new.id = 2 BEGIN SELECT RAISE(FAIL, 'no'); END;" +
			"INSERT INTO once VALUES (1), (2)": "1",
	} {
		t.Run(statement, func(t *testing.T) {
			db, src := single(t), files(first, marker+statement+";"+logCounters)
			var refused *driver.StatementError
			require.ErrorAs(t, up(t.Context(), db, src), &refused)
			require.Equal(t, kept != "", refused.Partial)
			if again := up(t.Context(), db, src); kept == "" {
				require.ErrorAs(t, again, &refused)
			} else {
				require.ErrorIs(t, again, stepwise.ErrInterrupted)
				_, err := migrator(t, db, src).Settle(t.Context(), stepwise.TookEffect, nil)
				require.NoError(t, err)
				require.ErrorIs(t, up(t.Context(), db, src), driver.ErrSessionLost, "the note is out of date")
			}
			require.Equal(t, kept, value(t, db, entries))
		})
	}
}

func TestAFunctionWritesNothingAfterItsTransactionHasEnded(t *testing.T) {
	for _, ending := range []string{"INSERT OR ROLLBACK INTO once VALUES (1), (1)", "COMMIT"} {
		db := single(t)
		require.Error(t, up(t.Context(), db, files(createLog+createOnce), stepwise.WithGo(2, "careless",
			func(ctx context.Context, tx *sql.Tx) error {
				for _, statement := range []string{logCounters, ending, logCounters} {
					_, _ = tx.ExecContext(ctx, statement)
				}
				return nil
			}, nil)))
		require.Empty(t, value(t, db, entries))
	}
}

func TestAStatementOutsideATransactionRunsOnceBehindAReader(t *testing.T) {
	for _, statement := range []string{
		"INSERT INTO log VALUES (1)", "INSERT OR FAIL INTO log VALUES (1) RETURNING entry",
	} {
		address := dsn(newPath(t))
		db := open(t, address)
		run(t, db, createLog)
		conn, err := sqlite.New(db).Connect(t.Context())
		require.NoError(t, err)
		defer conn.Close(t.Context())
		_, err = conn.Lock(t.Context(), driver.Ledger{Tables: []driver.Table{{Name: "versions"}}}, driver.LockRequest{})
		require.NoError(t, err)
		step := driver.Step{Name: "file", Statements: driver.Statements(sqltext.Statement{SQL: statement})}
		units := []driver.Unit{{Bare: true, Steps: []driver.Step{step}}}

		release := hold(t, open(t, address), "BEGIN; SELECT * FROM log")
		_, err = conn.Apply(t.Context(), units, driver.Attempt{LockWait: 5 * time.Millisecond})
		var refused *driver.StatementError
		require.ErrorAs(t, err, &refused)
		require.True(t, refused.Contended)
		release()
		_, err = conn.Apply(t.Context(), units, driver.Attempt{})
		require.NoError(t, err)
		require.Equal(t, "1", value(t, db, entries))
	}
}

func TestACheckpointDoesNotWaitForItself(t *testing.T) {
	const text = "INSERT INTO log VALUES (1); PRAGMA wal_checkpoint(TRUNCATE);"
	for _, head := range []string{"", marker} {
		require.NoError(t, up(t.Context(), single(t, "journal_mode(wal)"), files(createLog, head+text)))
	}
	err := policies["sqlqueue"](t.Context(), single(t, "journal_mode(wal)"), files(createLog, text))
	require.ErrorContains(t, err, "cannot run inside a transaction")

	err = up(t.Context(), single(t, "journal_mode(wal)"), files(createLog), stepwise.WithGo(2, "go",
		func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, text)
			return err
		}, nil))
	var refused *driver.StatementError
	require.ErrorAs(t, err, &refused)
	require.False(t, refused.Contended)
}

func TestASavepointOpensNoTransactionUnderTheMarker(t *testing.T) {
	const text = "SAVEPOINT s; INSERT INTO log VALUES (1); RELEASE s;"
	db := single(t)
	require.ErrorContains(t, up(t.Context(), db, files(createLog, marker+text)), "put BEGIN before it")
	require.NoError(t, up(t.Context(), db, files(createLog, marker+"BEGIN;"+text+"COMMIT;")))
	require.Equal(t, "1", value(t, db, entries))
}

func TestAFailureWithNoJournalIsNotTakenForARollback(t *testing.T) {
	db, src := single(t), files(createLog, "PRAGMA journal_mode = OFF; INSERT INTO log VALUES (1); OOPS")
	var refused *driver.StatementError
	require.ErrorAs(t, up(t.Context(), db, src), &refused)
	require.True(t, refused.Partial)
	require.Equal(t, "delete", value(t, db, "PRAGMA journal_mode"))
}

func TestLostCountersStayLostThroughALaterNote(t *testing.T) {
	db, first := single(t), createLog+createOnce
	require.ErrorContains(t, up(t.Context(), db, files(first, insertTwo+"VACUUM; OOPS")), "OOPS")
	run(t, db, "UPDATE pawl_migrations SET note = json_remove(note, '$.session')")
	require.ErrorContains(t, up(t.Context(), db, files(first, insertTwo+"VACUUM; VACUUM; OOPS")), "OOPS")
	err := up(t.Context(), db, files(first, insertTwo+"VACUUM; VACUUM;"+logCounters))
	require.ErrorIs(t, err, driver.ErrSessionLost)
}
