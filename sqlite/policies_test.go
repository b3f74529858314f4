package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

func TestSqlqueue(t *testing.T) {
	db, migrate := single(t), policies["sqlqueue"]
	gate := func(texts ...string) error {
		_, err := sqlqueue.Open(t.Context(), sqlite.New(db), files(texts...))
		return err
	}
	texts := logged(2)
	require.ErrorIs(t, gate(texts...), engine.ErrSchemaMissing)
	require.NoError(t, migrate(t.Context(), db, files(texts[0])))

	err := migrate(t.Context(), db, files(texts[0], texts[1], "\nCREATE TABEL t (id INTEGER);"))
	require.ErrorContains(t, err, "0003_step.sql:2:8: ")
	require.ErrorContains(t, err, "unchanged, at version 1")
	require.Equal(t, "0", value(t, db, "SELECT count(*) FROM log"))
	require.ErrorIs(t, gate(texts...), engine.ErrSchemaBehind)

	require.NoError(t, migrate(t.Context(), db, files(texts...)))
	require.NoError(t, gate(texts...))
	require.NoError(t, gate(texts[0]), "an older build")
	require.ErrorIs(t, migrate(t.Context(), db, files("CREATE TABLE edited (id INTEGER)")), engine.ErrChecksumMismatch)
}

func TestStepwiseUpAndDownWithATrigger(t *testing.T) {
	db := single(t)
	m := migrator(t, db, files(createLog, `-- +goose Up
		CREATE TRIGGER doubled AFTER INSERT ON log WHEN new.entry < 10 BEGIN
			INSERT INTO log VALUES (CASE WHEN new.entry > 0 THEN new.entry * 10 END); -- end;
			SELECT 'END;';
		END;
		INSERT INTO log VALUES (2);
		-- +goose Down
		DROP TRIGGER doubled;`))
	_, err := m.Migrate(t.Context())
	require.NoError(t, err)
	_, err = m.Down(t.Context(), nil)
	require.NoError(t, err)
	run(t, db, "INSERT INTO log VALUES (3)")
	require.Equal(t, "2,20,3", value(t, db, "SELECT group_concat(entry) FROM log"))
}

func TestAnErrorThatRollsBackByItself(t *testing.T) {
	const table, clash = "CREATE TABLE once (id INTEGER PRIMARY KEY);", "INSERT OR ROLLBACK INTO once VALUES (1), (1)"
	db := single(t)
	require.ErrorContains(t, up(t.Context(), db, files(table, clash)), "is at version 1")

	err := up(t.Context(), db, files(table), stepwise.WithGo(2, "careless", func(ctx context.Context, tx *sql.Tx) error {
		_, _ = tx.ExecContext(ctx, clash)
		return nil
	}, nil))
	require.ErrorContains(t, err, "the transaction ended inside the function")
	require.Equal(t, "1", value(t, db, "SELECT max(version) FROM pawl_migrations"))
}

func TestAMessageIsNotTakenForALock(t *testing.T) {
	err := up(t.Context(), single(t), files(createLog+
		"CREATE TRIGGER shut BEFORE INSERT ON log BEGIN SELECT RAISE(ABORT, 'database is locked'); "+
		"END; INSERT INTO log VALUES (1)"))
	var refused *driver.StatementError
	require.ErrorAs(t, err, &refused)
	require.False(t, refused.Contended)
}

// fieldError has the shape of mattn/go-sqlite3's errors. That client needs cgo.
type fieldError struct{ ExtendedCode int }

func (fieldError) Error() string { return "database is locked" }

func TestACodeInAFieldTellsAMessageFromALock(t *testing.T) {
	const busy, raisedByTrigger = 5, 1811
	for code, wantCalls := range map[int]int{busy: 2, raisedByTrigger: 1} {
		calls := 0
		err := up(t.Context(), single(t), files(createLog), stepwise.WithGo(2, "go",
			func(context.Context, *sql.Tx) error {
				if calls++; calls > 1 {
					return nil
				}
				return fmt.Errorf("insert: %w", fieldError{code})
			}, nil))
		require.Equal(t, code == busy, err == nil, "%v", err)
		require.Equal(t, wantCalls, calls)
	}
}

func TestConnectionIsHandedBackAsItWas(t *testing.T) {
	settings := []string{
		"busy_timeout", "cache_size", "foreign_keys", "ignore_check_constraints",
		"legacy_alter_table", "journal_mode", "recursive_triggers",
	}
	for name, ending := range map[string]string{"success": "", "failure": "SELECT * FROM absent;"} {
		t.Run(name, func(t *testing.T) {
			db := single(t)
			run(t, db, "PRAGMA busy_timeout = 1234; PRAGMA foreign_keys = ON; CREATE TEMP TABLE mine (id INTEGER)")
			snapshot := func() (values []string) {
				for _, setting := range settings {
					values = append(values, value(t, db, "PRAGMA "+setting))
				}
				return append(values, value(t, db, "SELECT 'a' LIKE 'A'"),
					value(t, db, "SELECT group_concat(name) FROM pragma_database_list"),
					value(t, db, "SELECT group_concat(name) FROM sqlite_temp_master"))
			}
			before := snapshot()
			text := fmt.Sprintf(`PRAGMA journal_mode = memory; ATTACH '%s' AS other; PRAGMA user_version = 7;
				PRAGMA busy_timeout = 5; PRAGMA cache_size = -99; PRAGMA foreign_keys = 0; PRAGMA ignore_check_constraints = 1;
				PRAGMA legacy_alter_table = ON; PRAGMA case_sensitive_like = true; PRAGMA "recursive_triggers"(1);
				CREATE TEMP TABLE scratch (id INTEGER); CREATE TABLE IF NOT EXISTS other.t (id INTEGER);`, newPath(t))
			err := up(t.Context(), db, files(text, text+ending))
			require.Equal(t, ending != "", err != nil, "%v", err)
			require.Equal(t, before, snapshot())
			require.Equal(t, "7", value(t, db, "PRAGMA user_version"), "it belongs to the database")
		})
	}
}

func TestNothingIsLeftBesideTheDatabase(t *testing.T) {
	path := newPath(t)
	require.NoError(t, up(t.Context(), open(t, dsn(path)), files(logged(3)...)))
	found, err := filepath.Glob(path + "*")
	require.NoError(t, err)
	require.Equal(t, []string{path}, found)
}

func TestWriteAheadLoggingLasts(t *testing.T) {
	db := single(t)
	require.NoError(t, up(t.Context(), db, files("PRAGMA journal_mode = WAL;", createLog)))
	require.Equal(t, "wal", value(t, db, "PRAGMA journal_mode"))
}

func TestScriptRefusesTheShellsOwnCommands(t *testing.T) {
	err := migrator(t, nil, files(createLog+"\n.read other.sql")).PlanFrom(t.Context(), io.Discard, 0)
	require.ErrorContains(t, err, "0001_step.sql:2: this is a command of the database's shell")
}

func TestBadInput(t *testing.T) {
	require.ErrorIs(t, up(t.Context(), single(t), files(createLog), engine.WithSchema("app")), errors.ErrUnsupported)

	path, text := newPath(t), strings.Repeat("This is no database.\n", 100)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	require.ErrorContains(t, up(t.Context(), open(t, "file:"+path), files(createLog)), "not a database")
	kept, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, text, string(kept))
}

func TestStoredTables(t *testing.T) {
	const (
		added = "checksum TEXT, min_build BIGINT, note TEXT, " +
			"applied_by TEXT, applied_host TEXT, applied_build TEXT, finished_at TEXT, duration_us BIGINT"
		history = `CREATE TABLE "v" (version INTEGER PRIMARY KEY, name TEXT NOT NULL, ` +
			"applied_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')), " + added + ")"
	)
	for layout, want := range map[driver.Layout]string{
		driver.History: history, driver.History64: history,
		driver.SingleRow: `CREATE TABLE "v" (id INTEGER PRIMARY KEY, schema_version INTEGER NOT NULL, ` + added +
			", applied_version BIGINT)",
	} {
		db := single(t)
		conn, err := sqlite.New(db).Connect(t.Context())
		require.NoError(t, err)
		_, err = conn.Lock(t.Context(),
			driver.Ledger{Tables: []driver.Table{{Name: "v", Layout: layout}}}, driver.LockRequest{})
		require.NoError(t, err)
		_, err = conn.Apply(t.Context(), []driver.Unit{{Changes: []driver.Change{{}}}}, driver.Attempt{})
		require.NoError(t, errors.Join(err, conn.Close(t.Context())))
		require.Equal(t, want, value(t, db, "SELECT sql FROM sqlite_master"))
	}
}
