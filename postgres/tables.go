package postgres

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// versionTables writes the SQL for a ledger.
type versionTables struct {
	ledger  driver.Ledger
	schema  string
	standby bool
	shapes  []shape

	// comment goes on new tables if a schema that would come before theirs does
	// not exist yet, so that they are still found once it does.
	comment string

	// awaited is set if the schema is left for a migration to create.
	awaited bool

	// scripted is set if the search path is known only when the SQL runs.
	scripted bool
}

// shape is how much of a version table is there.
type shape uint8

const (
	absent shape = iota
	narrow       // it may lack pawl's nullable columns
	wide
)

// noSuchColumn is the note that a narrow table yields.
const noSuchColumn = "\x01"

// selectRecords also reads a narrow table: a column that the table lacks
// resolves to its stand-in from the outer query.
func (t *versionTables) selectRecords(table driver.Table) string {
	columns, filter := "version::int8, checksum, min_build, note", ""
	switch {
	case table.Layout == driver.SingleRow:
		columns, filter = "schema_"+columns, " WHERE id = 1"
	case t.ledger.Detailed:
		columns += ", name, (extract(epoch FROM applied_at) * 1e6)::int8"
	}
	return `SELECT t.* FROM (SELECT NULL checksum, NULL min_build, E'\1' note) lacking, LATERAL (SELECT ` +
		columns + " FROM " + qualified(t.schema, table.Name) + filter + ") t"
}

var addedColumns = []string{"checksum TEXT", "min_build BIGINT", "note TEXT"}

// write returns the statements for changes, and brings shapes up to date.
func (t *versionTables) write(changes []driver.Change, shapes []shape) []string {
	// Many rows to a statement save the server most of its work.
	const rowsPerInsert = 1000

	var statements []string
	for len(changes) > 0 {
		change := changes[0]
		table := t.ledger.Tables[change.Table]
		statements = append(statements, t.prepare(table, shapes[change.Table])...)
		shapes[change.Table] = wide

		n := 1
		for table.Layout != driver.SingleRow && change.Action == driver.Insert && n < min(len(changes), rowsPerInsert) &&
			changes[n].Table == change.Table && changes[n].Action == driver.Insert {
			n++
		}
		statements = append(statements, t.change(table, changes[:n]))
		changes = changes[n:]
	}
	return statements
}

// createEarly makes a history before the first migration, which may grant on it.
// A table that is new has no readers to block.
func (t *versionTables) createEarly(shapes []shape) (statements []string) {
	for i, table := range t.ledger.Tables {
		if shapes[i] == absent && table.Layout != driver.SingleRow && !t.awaited {
			statements, shapes[i] = append(statements, t.prepare(table, absent)...), wide
		}
	}
	return statements
}

// prepare runs no DDL on a table that needs none, since even IF NOT EXISTS
// takes a privilege and a lock.
func (t *versionTables) prepare(table driver.Table, found shape) []string {
	name := qualified(t.schema, table.Name)
	var statements []string
	if found == absent {
		statements = append(statements, "CREATE TABLE IF NOT EXISTS "+name+" ("+columnsOf(table.Layout)+", "+strings.Join(addedColumns, ", ")+")")
		if t.comment != "" {
			statements = append(statements, "COMMENT ON TABLE "+name+" IS "+quoteText(t.comment))
		} else if t.scripted && t.ledger.Schema == "" {
			statements = append(statements, block("IF "+scriptsComment+" <> '' THEN EXECUTE format('COMMENT ON TABLE %s IS %L', "+quoteText(name)+", "+scriptsComment+"); END IF;"))
		}
	}
	// A template may just have created a single-row table in its own way.
	if found == narrow || found == absent && table.Layout == driver.SingleRow {
		statements = append(statements, "ALTER TABLE "+name+" "+each(addedColumns, func(column string) string { return "ADD COLUMN IF NOT EXISTS " + column }))
	}
	return statements
}

func columnsOf(layout driver.Layout) string {
	const rest = " PRIMARY KEY, name TEXT NOT NULL, applied_at TIMESTAMPTZ NOT NULL DEFAULT now()"
	switch layout {
	case driver.SingleRow:
		return "id INTEGER PRIMARY KEY, schema_version INTEGER NOT NULL"
	case driver.History64:
		return "version BIGINT" + rest
	default:
		return "version INTEGER" + rest
	}
}

// change takes one change, or several inserts.
func (t *versionTables) change(table driver.Table, changes []driver.Change) string {
	name, first := qualified(t.schema, table.Name), changes[0]
	switch single := table.Layout == driver.SingleRow; {
	case single && first.Action == driver.Delete:
		return "DELETE FROM " + name + " WHERE id = 1"
	case single:
		return fmt.Sprintf("INSERT INTO %s (id, schema_version, checksum, min_build, note) VALUES (1, %d, %s)\n"+
			"ON CONFLICT (id) DO UPDATE SET (schema_version, checksum, min_build, note) = "+
			"(excluded.schema_version, excluded.checksum, excluded.min_build, excluded.note)", name, first.Record.Version, addedValues(first))
	case first.Action == driver.Delete:
		return fmt.Sprintf("DELETE FROM %s WHERE version = %d", name, first.Record.Version)
	case first.Action == driver.Update:
		return fmt.Sprintf("UPDATE %s SET (checksum, min_build, note) = (%s) WHERE version = %d", name, addedValues(first), first.Record.Version)
	}
	return "INSERT INTO " + name + " (version, name, checksum, min_build, note) VALUES " + each(changes, func(change driver.Change) string {
		return fmt.Sprintf("(%d, %s, %s)", change.Record.Version, quoteText(change.Record.Name), addedValues(change))
	})
}

func addedValues(change driver.Change) string {
	checksum, minBuild, note := "NULL", "NULL", "NULL"
	if change.Record.Checksum != "" {
		checksum = quoteText(change.Record.Checksum)
	}
	if change.Record.MinBuild != 0 {
		minBuild = strconv.FormatInt(change.Record.MinBuild, 10)
	}
	if change.NoteSQL != "" {
		note = "(" + change.NoteSQL + ")"
	} else if change.Record.Note != "" {
		note = quoteText(change.Record.Note)
	}
	return checksum + ", " + minBuild + ", " + note
}

// createSchema looks first, since CREATE SCHEMA IF NOT EXISTS needs the right to create one.
// A run under another lock may be creating it too.
func (t *versionTables) createSchema() string {
	return block("IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = " + quoteText(t.schema) + ") THEN " +
		"CREATE SCHEMA " + quoteName(t.schema) + "; END IF; EXCEPTION WHEN unique_violation OR duplicate_schema THEN NULL;")
}
