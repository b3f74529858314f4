//go:build unix

package oracle

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqlite"
)

func TestSQLite(t *testing.T) {
	t.Parallel()
	shell := findShell(t, "sqlite3")

	tryHistories(t, backend{
		grammar:     sqliteGrammar,
		hasSQLQueue: true,
		newDatabase: newSQLiteDatabase,
		starts:      []string{sqliteStart, sqliteStart + "DROP TRIGGER orphaned; DROP TRIGGER echo;"},
		empty: func(t *testing.T, db database) {
			require.NoError(t, os.RemoveAll(filepath.Dir(db.url)))
			require.NoError(t, os.Mkdir(filepath.Dir(db.url), 0o700))
		},
		runShell: func(t *testing.T, db database, script string) error {
			return runScript(t, script, shell, "-bail", "-init", os.DevNull, "-cmd", "PRAGMA synchronous = OFF", db.url)
		},
		shellScript: sqliteScript,
		chooseRoute: chooseSQLiteRoute,
		newDriver:   sqlite.New,
		tablesSQL:   `SELECT name FROM sqlite_master WHERE type = 'table'`,
		schemaSQL:   `SELECT tbl_name, sql FROM sqlite_master`,
		holds:       [][]string{{"BEGIN IMMEDIATE"}, {"BEGIN", "SELECT count(*) FROM journal"}},
		release:     []string{"ROLLBACK"},
	})
}

func sqliteDSN(path string) string {
	return "file:" + path + "?_pragma=foreign_keys(1)&_pragma=synchronous(off)"
}

func newSQLiteDatabase(t *testing.T) database {
	path := filepath.Join(t.TempDir(), "app.db")
	db := openDatabase(t, "sqlite", sqliteDSN(path), path)
	// A reset replaces the file, so no connection may outlast its use.
	db.SetMaxIdleConns(0)
	return db
}

// keysOffForDrop gives the shell the rebuild that SQLite documents, for which pawl
// needs no pragma. Within a file's own transaction the pragmas do nothing.
var keysOffForDrop = strings.NewReplacer(
	"DROP TABLE parent;", "PRAGMA foreign_keys = OFF; DROP TABLE parent; PRAGMA foreign_keys = ON;")

func rebuilds(f file) bool { return slices.Contains(f.statements, "DROP TABLE parent") }

func sqliteScript(db database, files []file) string {
	var script strings.Builder
	for _, f := range files {
		script.WriteString(".open '" + db.url + "'\nPRAGMA foreign_keys = ON;\nPRAGMA synchronous = OFF;\n")
		script.WriteString(keysOffForDrop.Replace(f.text()))
	}
	return script.String()
}

func chooseSQLiteRoute(t *testing.T, db database, random *rand.Rand) route {
	mode := pick(random, []string{"delete", "wal"})
	db.exec(t, "PRAGMA journal_mode = "+mode)
	return route{
		name: "journal mode " + mode,
		url:  sqliteDSN(db.url),
		open: func(t *testing.T, dsn string) (driver.Driver, func() string) {
			pool := openDatabase(t, "sqlite", dsn, dsn)
			const session = "SELECT " + sqliteSession + ", * FROM pragma_foreign_keys"
			return sqlite.New(pool.DB), func() string { return pool.lines(t, session)[0] }
		},
	}
}
