// Package sqlledger is what the drivers share: the SQL of a version table, and
// for SQLite and MySQL the reading of it through database/sql.
package sqlledger

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Flavor is how a backend's version tables differ from the others'.
type Flavor struct {
	Dialect sqltext.Dialect

	// Version64, Text, AppliedAt and Time are column types, and Options follows the
	// columns in CREATE TABLE.
	Version64, Text, AppliedAt, Time, Options string

	// Now is the current time in UTC. It may stand still during a transaction, and Clock does not.
	Now, Clock string

	// OnConflict, between an INSERT and a list of assignments, makes an upsert.
	// Any $KEY in it stands for the table's key.
	OnConflict string

	// NoTable and NoColumn recognise the client's errors.
	NoTable, NoColumn func(error) bool
}

// Table is a version table in one database.
type Table struct {
	flavor *Flavor
	layout driver.Layout

	// Name is quoted, and qualified if there is a schema.
	Name string

	// LacksAccount is set for a table that has no columns for a [driver.Account], and cannot be given them.
	LacksAccount bool

	// accountant is nil unless the writes are to have accounts.
	accountant *Accountant
}

// Tables returns the ledger's version tables. With no schema, they are in the connection's current one.
func (f *Flavor) Tables(schema string, ledger driver.Ledger) []Table {
	if schema != "" {
		schema = f.Dialect.QuoteName(schema) + "."
	}
	tables := make([]Table, len(ledger.Tables))
	for i, table := range ledger.Tables {
		tables[i] = Table{flavor: f, layout: table.Layout, Name: schema + f.Dialect.QuoteName(table.Name)}
	}
	return tables
}

// added are the nullable columns that a table from before pawl lacks.
var added = []string{"checksum", "min_build", "note"}

// nullable are all the columns that a table may lack.
func (t Table) nullable() []string { return slices.Concat(added, t.accountColumns()) }

func (t Table) definition(column string) string {
	switch column {
	case "min_build", "duration_us", "applied_version":
		return column + " BIGINT"
	case "finished_at":
		return column + " " + t.flavor.Time
	}
	return column + " " + t.flavor.Text
}

// NullableDefinitions returns the name and type of each column that a table may lack.
func (t Table) NullableDefinitions() (definitions []string) {
	for _, column := range t.nullable() {
		definitions = append(definitions, t.definition(column))
	}
	return definitions
}

// Create returns the statement that creates the table unless it exists.
func (t Table) Create() string {
	var columns []string
	switch t.layout {
	case driver.SingleRow:
		columns = []string{"id INTEGER PRIMARY KEY", "schema_version INTEGER NOT NULL"}
	default:
		version := "INTEGER"
		if t.layout == driver.History64 {
			version = t.flavor.Version64
		}
		columns = []string{"version " + version + " PRIMARY KEY", "name TEXT NOT NULL", "applied_at " + t.flavor.AppliedAt}
	}
	columns = append(columns, t.NullableDefinitions()...)
	return "CREATE TABLE IF NOT EXISTS " + t.Name + " (" + strings.Join(columns, ", ") + ")" + t.flavor.Options
}

func (t Table) widen(present []string) (statements []string) {
	for _, column := range t.nullable() {
		if !slices.Contains(present, column) {
			statements = append(statements, "ALTER TABLE "+t.Name+" ADD COLUMN "+t.definition(column))
		}
	}
	return statements
}

// versions is a query for the recorded versions, in a column named version.
func (t Table) versions() string {
	if t.layout == driver.SingleRow {
		return "SELECT schema_version AS version FROM " + t.Name + " WHERE id = 1"
	}
	return "SELECT version FROM " + t.Name
}

// Writes returns the statements that make the changes. Consecutive inserts share one statement, and
// so do a delete and an insert of the same version.
func Writes(tables []Table, changes []driver.Change) []string {
	const mostBytes = 64 << 10

	var statements []string
	for len(changes) > 0 {
		first, table := changes[0], tables[changes[0].Table]
		changes = changes[1:]
		if len(changes) > 0 && table.layout != driver.SingleRow && replaces(first, changes[0]) {
			statements, changes = append(statements, table.upsert(changes[0])), changes[1:]
			continue
		}
		if first.Action != driver.Insert || table.layout == driver.SingleRow {
			statements = append(statements, table.write(first))
			continue
		}
		rows, size := [][]string{table.row(first)}, 0
		joinsFirst := func(c driver.Change) bool { return c.Table == first.Table && c.Action == driver.Insert }
		for ; len(changes) > 0 && joinsFirst(changes[0]) && size < mostBytes; changes = changes[1:] {
			row := table.row(changes[0])
			rows, size = append(rows, row), size+len(strings.Join(row, ", "))
		}
		statements = append(statements, table.insert(rows...))
	}
	return statements
}

func replaces(first, second driver.Change) bool {
	return first.Action == driver.Delete && second.Action == driver.Insert &&
		first.Table == second.Table && first.Record.Version == second.Record.Version
}

func (t Table) onConflict() string {
	if t.layout == driver.SingleRow {
		return strings.Replace(t.flavor.OnConflict, "$KEY", "id", 1)
	}
	return strings.Replace(t.flavor.OnConflict, "$KEY", "version", 1)
}

func (t Table) upsert(change driver.Change) string {
	return fmt.Sprintf("%s %s name = %s, applied_at = %s, %s%s", t.insert(t.row(change)), t.onConflict(),
		t.flavor.Dialect.QuoteText(change.Record.Name), t.flavor.Now, t.assignments(change),
		t.moreAssignments(change.Record, true))
}

// Shows returns an SQL condition that holds once an insert or an update has been made.
func (t Table) Shows(change driver.Change) string {
	column := "version"
	if t.layout == driver.SingleRow {
		column = "schema_version"
	}
	checksum, _, note := t.values(change)
	return fmt.Sprintf("EXISTS (SELECT 1 FROM %s WHERE %s = %d AND %s AND %s)", t.Name, column, change.Record.Version,
		"COALESCE(REPLACE(checksum, '"+WorkSign+"', ''), '') = COALESCE("+checksum+", '')",
		"COALESCE(note, '') = COALESCE("+note+", '')")
}

func (t Table) insert(rows ...[]string) string {
	// PostgreSQL takes longer to analyze the values of a squashed history's rows than to insert them.
	const many = 100

	into := "INSERT INTO " + t.Name + " (version, name, applied_at, checksum, min_build, note" + t.moreColumns() + ") "
	if len(rows) < many || t.flavor.Dialect != sqltext.Postgres {
		return into + valuesOf(rows)
	}
	selected, varying := slices.Clone(rows[0]), make([][]string, len(rows))
	for column, first := range rows[0] {
		if slices.ContainsFunc(rows, func(row []string) bool { return row[column] != first }) {
			for i, row := range rows {
				varying[i] = append(varying[i], row[column])
			}
			selected[column] = fmt.Sprint("column", len(varying[0]))
		}
	}
	return into + "SELECT " + strings.Join(selected, ", ") + " FROM (" + valuesOf(varying) + ") varying_values"
}

func valuesOf(rows [][]string) string {
	texts := make([]string, len(rows))
	for i, row := range rows {
		texts[i] = "(" + strings.Join(row, ", ") + ")"
	}
	return "VALUES " + strings.Join(texts, ", ")
}

func (t Table) assignments(change driver.Change) string {
	checksum, minBuild, note := t.values(change)
	return fmt.Sprintf("checksum = %s, min_build = %s, note = %s", checksum, minBuild, note)
}

func (t Table) row(change driver.Change) []string {
	checksum, minBuild, note := t.values(change)
	record := change.Record
	version, name := strconv.FormatInt(record.Version, 10), t.flavor.Dialect.QuoteText(record.Name)
	row := []string{version, name, t.flavor.Now, checksum, minBuild, note}
	if t.accountant == nil {
		return row
	}
	return append(row, t.accountValues(record, t.took(record))...)
}

func (t Table) write(change driver.Change) string {
	version := change.Record.Version
	checksum, minBuild, note := t.values(change)
	single := t.layout == driver.SingleRow
	assignments := t.assignments(change) + t.moreAssignments(change.Record, single)
	switch {
	case change.Action == driver.Delete && single:
		return fmt.Sprintf("DELETE FROM %s WHERE id = 1 AND schema_version = %d", t.Name, version)
	case change.Action == driver.Delete:
		return fmt.Sprintf("DELETE FROM %s WHERE version = %d", t.Name, version)
	case single:
		return fmt.Sprintf("INSERT INTO %s (id, schema_version, checksum, min_build, note%s) VALUES (1, %d, %s, %s, %s%s) "+
			"%s schema_version = %[3]d, %[9]s", t.Name, t.moreColumns(), version, checksum, minBuild, note,
			t.moreValues(change.Record), t.onConflict(), assignments)
	}
	return fmt.Sprintf("UPDATE %s SET %s WHERE version = %d", t.Name, assignments, version)
}

func (t Table) values(change driver.Change) (checksum, minBuild, note string) {
	checksum, minBuild, note = "NULL", "NULL", "NULL"
	record := change.Record
	if record.Checksum != "" {
		checksum = t.flavor.Dialect.QuoteText(record.Checksum)
	}
	if record.MinBuild != 0 {
		minBuild = strconv.FormatInt(record.MinBuild, 10)
	}
	if change.NoteSQL != "" {
		note = "(" + change.NoteSQL + ")"
	} else if record.Note != "" {
		note = t.flavor.Dialect.QuoteText(record.Note)
	}
	return checksum, minBuild, note
}
