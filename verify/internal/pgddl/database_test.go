package pgddl_test

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

var usual = pgddl.Options{Schema: "public", Owners: true}

type database struct {
	t    testing.TB
	url  string
	conn *pgconn.PgConn
}

func newDatabase(t testing.TB) *database {
	url := pgtest.Database(t)
	conn, err := pgconn.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	return &database{t, url, conn}
}

func (db *database) try(sql string) error { return db.conn.Exec(db.t.Context(), sql).Close() }

func (db *database) exec(sql string) {
	db.t.Helper()
	require.NoErrorf(db.t, db.try(sql), "%.500s", sql)
}

// query returns the rows of each statement, a line each.
func (db *database) query(sql string) string {
	results, err := db.conn.Exec(db.t.Context(), sql).ReadAll()
	require.NoError(db.t, err, sql)
	var text strings.Builder
	for _, result := range results {
		for _, row := range result.Rows {
			fmt.Fprintf(&text, "%s\n", row)
		}
	}
	return text.String()
}

func (db *database) read() schema.Snapshot {
	snapshot, err := pgcatalog.Read(db.t.Context(), db.conn)
	require.NoError(db.t, err)
	return snapshot
}

// after returns the schema that some SQL would leave.
func (db *database) after(sql string) schema.Snapshot {
	db.exec("BEGIN; " + sql)
	defer db.exec("ROLLBACK")
	return db.read()
}

// apply runs the changes as the files of a migration would run.
func (db *database) apply(changes []pgddl.Change) error {
	db.exec("BEGIN")
	defer db.exec("COMMIT; RESET ALL")
	for _, c := range changes {
		if c.NewTransaction {
			db.exec("COMMIT; RESET ALL; BEGIN")
		}
		if err := db.try(c.SQL); err != nil {
			return fmt.Errorf("%s: %w", c.SQL, err)
		}
	}
	return nil
}

// migrate takes the database to the wanted schema, and returns how.
func (db *database) migrate(wanted schema.Snapshot, options pgddl.Options) []pgddl.Change {
	db.t.Helper()
	changes, err := pgddl.Plan(db.read(), wanted, options)
	require.NoError(db.t, err)
	require.NoError(db.t, db.apply(changes), annotated(changes))
	db.requireSchema(wanted, annotated(changes))
	return changes
}

func (db *database) requireSchema(wanted schema.Snapshot, how string) {
	db.t.Helper()
	got := db.read()
	for _, d := range pgddl.Unmet(got, wanted, usual) {
		left, right := d.Sides()
		db.t.Fatalf("%v is %q and not %q, after:\n%s", d.Object(), left, right, how)
	}
	again, err := pgddl.Plan(got, wanted, usual)
	require.NoError(db.t, err)
	require.Empty(db.t, annotated(again), "nothing is left to do after:\n%s", how)
}

var (
	dumpNoise = regexp.MustCompile(`(?m)^(\\(un)?restrict .*|--.*|)\n`)
	tableBody = regexp.MustCompile(`(?ms)^CREATE (UNLOGGED )?TABLE [^\n]*\(\n.*?^\)`)
)

func (db *database) pgDump() string {
	binary, err := pgtest.Binary("pg_dump")
	require.NoError(db.t, err)
	dump, err := exec.CommandContext(db.t.Context(), binary, "--schema-only", db.url).CombinedOutput()
	require.NoError(db.t, err, string(dump))
	return dumpNoise.ReplaceAllString(string(dump), "")
}

// inAnyOrder sorts a dump's statements, and the columns of each table, in whose order
// statistics list theirs.
func inAnyOrder(dump string) string {
	dump = strings.ReplaceAll(dump, " ON b, a FROM ", " ON a, b FROM ")
	dump = tableBody.ReplaceAllStringFunc(dump, func(table string) string {
		lines := strings.Split(strings.ReplaceAll(table, ",\n", "\n"), "\n")
		slices.Sort(lines[1 : len(lines)-1])
		return strings.Join(lines, "\n")
	})
	return strings.Join(slices.Sorted(strings.SplitSeq(dump, ";\n")), ";\n")
}

// annotated returns the statements, each after what is said of it.
func annotated(changes []pgddl.Change) string {
	var text strings.Builder
	note := func(holds bool, what string) {
		if holds {
			text.WriteString("/* " + what + " */\n")
		}
	}
	for _, c := range changes {
		note(c.NewTransaction, "new transaction")
		note(c.Background, "background")
		note(c.Loses != "", "loses "+c.Loses)
		note(c.Blocks != "", c.Blocks)
		note(c.NeedsValue, "needs a value")
		text.WriteString(c.SQL + ";\n")
	}
	return text.String()
}
