package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/driver/drivertest"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/replica"
	"github.com/pawlmigrate/pawl/internal/testkit/testfiles"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

var journalModes = []string{"delete", "wal"}

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "app.db") }

// dsn spares the disk, and sets pragmas such as "foreign_keys(1)".
func dsn(path string, pragmas ...string) string {
	return "file:" + path + "?_pragma=" + strings.Join(append([]string{"synchronous(0)"}, pragmas...), "&_pragma=")
}

func open(t testing.TB, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func run(t testing.TB, db *sql.DB, statements string) {
	t.Helper()
	_, err := db.Exec(statements)
	require.NoError(t, err)
}

func value(t testing.TB, db *sql.DB, query string) string {
	t.Helper()
	var text sql.NullString
	require.NoError(t, db.QueryRow(query).Scan(&text))
	return text.String
}

func files(texts ...string) source.Source { return testfiles.Numbered("step", texts...) }

func shell(t *testing.T, path, script string) error {
	t.Helper()
	if _, err := exec.LookPath("sqlite3"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("this test needs the sqlite3 shell")
	}
	cmd := exec.Command("sqlite3", "-init", os.DevNull, path)
	cmd.Stdin = strings.NewReader(script)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

func TestDriver(t *testing.T) {
	for name, pragmas := range map[string][]string{
		"rollback journal":           nil,
		"write-ahead log, with keys": {"journal_mode(wal)", "foreign_keys(1)", "busy_timeout(600000)"},
	} {
		t.Run(name, func(t *testing.T) {
			drivertest.Run(t, func(t *testing.T) drivertest.Database {
				path := newPath(t)
				return drivertest.Database{
					Open: func(t *testing.T, connections int) driver.Driver {
						db := open(t, dsn(path, pragmas...))
						db.SetMaxOpenConns(connections)
						return sqlite.New(db)
					},
					SQL:       open(t, dsn(path, pragmas...)),
					RunScript: func(t *testing.T, script string) error { return shell(t, path, script) },
				}
			})
		})
	}
}

func TestMain(m *testing.M) { replica.Main(m, "sqlite", sqlite.New) }

// policies migrate with a transaction for all files, and with one for each.
var policies = map[string]func(context.Context, *sql.DB, source.Source, ...engine.Option) error{
	"sqlqueue": func(ctx context.Context, db *sql.DB, src source.Source, options ...engine.Option) error {
		_, err := sqlqueue.Open(ctx, sqlite.New(db), src, append(options, sqlqueue.WithMigrate())...)
		return err
	},
	"stepwise": up,
}

func up(ctx context.Context, db *sql.DB, src source.Source, options ...engine.Option) error {
	migrator, err := stepwise.New(sqlite.New(db), src, options...)
	if err == nil {
		_, err = migrator.Migrate(ctx)
	}
	return err
}

func migrator(t testing.TB, db *sql.DB, src source.Source, options ...engine.Option) *stepwise.Migrator {
	t.Helper()
	m, err := stepwise.New(sqlite.New(db), src, options...)
	require.NoError(t, err)
	return m
}

// single is a pool of one, so that a test sees the connection that pawl used.
func single(t testing.TB, pragmas ...string) *sql.DB {
	db := open(t, dsn(newPath(t), pragmas...))
	db.SetMaxOpenConns(1)
	return db
}
