//go:build unix

package oracle

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

// backend is what differs between PostgreSQL, SQLite and MySQL.
type backend struct {
	grammar
	hasSQLQueue bool

	// newDatabase returns a database that lasts for many histories, since
	// creating one costs more than a history does.
	newDatabase func(t *testing.T) database

	// starts each make the tables and routines that the grammar uses. There are
	// several, since a driver takes other paths where it finds handlers, triggers
	// or MyISAM. empty removes all that a start and a history have made.
	starts []string
	empty  func(t *testing.T, db database)

	// runShell runs a script in the database's own shell. shellScript writes
	// one that gives each file a new session.
	runShell    func(t *testing.T, db database, script string) error
	shellScript func(db database, files []file) string

	// chooseRoute decides how pawl reaches the database throughout a history.
	chooseRoute func(t *testing.T, db database, random *rand.Rand) route

	// newDriver is for reading the status over the test's own connection.
	newDriver func(*sql.DB) driver.Driver

	// tablesSQL lists the tables by their quoted names. schemaSQL describes the
	// schema, an object to a row.
	tablesSQL, schemaSQL string

	// holds are what an application's transaction may be doing during a run.
	// release ends any of them.
	holds   [][]string
	release []string
}

// database has the test's own connection, of which there is never more than one.
type database struct {
	*sql.DB
	url string
}

func openDatabase(t *testing.T, client, dsn, url string) database {
	db, err := sql.Open(client, dsn)
	require.NoError(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { _ = db.Close() })
	return database{db, url}
}

// route is a way from pawl to a database.
type route struct {
	name, url string

	// open returns a driver over a new pool for url or a proxy of it, and a
	// function that tells what a session of that pool holds.
	open func(t *testing.T, url string) (drv driver.Driver, session func() string)

	// messagesPerStatement is a rough figure for aiming a fault within a run. It
	// is 0 where there is no network.
	messagesPerStatement int

	// loneConnection is set if the client cannot replace a connection that it has lost.
	loneConnection bool
	pooled         bool

	// busySQL counts what earlier runs still have going on the server.
	busySQL string
}

func (db database) exec(t *testing.T, statements string) {
	t.Helper()
	_, err := db.Exec(statements)
	require.NoError(t, err)
}

// lines returns a query's rows, each as one line.
func (db database) lines(t *testing.T, query string) []string {
	t.Helper()
	rows, err := db.Query(query)
	require.NoError(t, err, query)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(t, err)

	var lines []string
	for rows.Next() {
		values, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
		for i := range values {
			targets[i] = &values[i]
		}
		require.NoError(t, rows.Scan(targets...))
		texts := make([]string, len(values))
		for i, value := range values {
			if texts[i] = value.String; !value.Valid {
				texts[i] = "NULL"
			}
		}
		lines = append(lines, strings.Join(texts, " | "))
	}
	require.NoError(t, rows.Err())
	return lines
}

// snapshot is a database's schema and rows as sorted lines, without pawl's own tables.
type snapshot []string

func (b backend) snapshot(t *testing.T, db database) snapshot {
	t.Helper()
	isPawls := func(line string) bool {
		return strings.Contains(line, stepwise.DefaultTable) || strings.Contains(line, sqlqueue.DefaultTable)
	}
	lines := slices.DeleteFunc(db.lines(t, b.schemaSQL), isPawls)
	for _, table := range slices.DeleteFunc(db.lines(t, b.tablesSQL), isPawls) {
		for _, row := range db.lines(t, "SELECT * FROM "+table) {
			lines = append(lines, table+": "+row)
		}
	}
	slices.Sort(lines)
	return lines
}

// minus returns the lines that other lacks, or has fewer times.
func (s snapshot) minus(other snapshot) snapshot {
	var rest snapshot
	other = slices.Clone(other)
	for _, line := range s {
		if i := slices.Index(other, line); i >= 0 {
			other = slices.Delete(other, i, i+1)
		} else {
			rest = append(rest, line)
		}
	}
	return rest
}

// differences lists what s has that want lacks, and the reverse.
func (s snapshot) differences(want snapshot) string {
	var text strings.Builder
	for _, line := range s.minus(want) {
		text.WriteString("\n  extra:   " + line)
	}
	for _, line := range want.minus(s) {
		text.WriteString("\n  missing: " + line)
	}
	return text.String()
}

// differencesMidway passes over an index that PostgreSQL has marked invalid.
// Stopped work on an index leaves one, for the next run to clear away.
func (s snapshot) differencesMidway(want snapshot) string {
	var invalid snapshot
	for _, line := range slices.Concat(s, want) {
		if valid, ok := strings.CutPrefix(line, "invalid "); ok {
			invalid = append(invalid, line, valid)
		}
	}
	return s.minus(invalid).differences(want.minus(invalid))
}

func (s snapshot) journal() snapshot {
	return slices.DeleteFunc(slices.Clone(s), func(line string) bool { return !strings.Contains(line, "journal: ") })
}

// findShell skips the test if none of the programs is installed, or fails it in CI.
func findShell(t *testing.T, names ...string) string {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("this test needs %s", names[0])
	}
	t.Skipf("this test needs %s", names[0])
	return ""
}

func runScript(t *testing.T, script, shell string, args ...string) error {
	ctx, stop := context.WithTimeout(t.Context(), patience)
	defer stop()
	cmd := exec.CommandContext(ctx, shell, args...)
	cmd.Stdin = strings.NewReader(script)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
