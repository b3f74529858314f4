package postgres

import (
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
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
	columns, filter := "version, checksum, min_build, note", ""
	switch {
	case table.Layout == driver.SingleRow:
		columns, filter = "schema_"+columns, " WHERE id = 1"
	case t.ledger.Detailed:
		columns += ", name, (extract(epoch FROM applied_at) * 1e6)::int8"
	}
	return `SELECT t.* FROM (SELECT NULL checksum, NULL min_build, E'\1' note) lacking, LATERAL (SELECT ` +
		columns + " FROM " + qualified(t.schema, table.Name) + filter + ") t"
}

var flavor = sqlledger.Flavor{
	Dialect: dialect, Version64: "BIGINT", Text: "TEXT", AppliedAt: "TIMESTAMPTZ NOT NULL DEFAULT now()",
	Now: "now()", OnConflict: "ON CONFLICT ($KEY) DO UPDATE SET",
}

// write returns the statements for changes, and brings shapes up to date.
func (t *versionTables) write(changes []driver.Change, shapes []shape) (statements []string) {
	for _, change := range changes {
		statements = append(statements, t.prepare(change.Table, shapes)...)
	}
	return append(statements, sqlledger.Writes(flavor.Tables(t.schema, t.ledger), changes)...)
}

// createEarly makes a history before the first migration, which may grant on it.
// A table that is new has no readers to block.
func (t *versionTables) createEarly(shapes []shape) (statements []string) {
	for i, table := range t.ledger.Tables {
		if shapes[i] == absent && table.Layout != driver.SingleRow && !t.awaited {
			statements = append(statements, t.prepare(i, shapes)...)
		}
	}
	return statements
}

// prepare runs no DDL on a table that needs none, since even IF NOT EXISTS
// takes a privilege and a lock.
func (t *versionTables) prepare(i int, shapes []shape) (statements []string) {
	found := shapes[i]
	if shapes[i] = wide; found == wide {
		return nil
	}
	table := flavor.Tables(t.schema, t.ledger)[i]
	if found == absent {
		statements = append(statements, table.Create())
		if t.comment != "" {
			statements = append(statements, "COMMENT ON TABLE "+table.Name+" IS "+quoteText(t.comment))
		} else if t.scripted && t.ledger.Schema == "" {
			statements = append(statements, commentInScript(table.Name))
		}
	}
	// A template may just have created a single-row table in its own way.
	if found == narrow || t.ledger.Tables[i].Layout == driver.SingleRow {
		statements = append(statements, "ALTER TABLE "+table.Name+
			" ADD COLUMN IF NOT EXISTS checksum TEXT, ADD COLUMN IF NOT EXISTS min_build BIGINT, ADD COLUMN IF NOT EXISTS note TEXT")
	}
	return statements
}

// createSchema looks first, since CREATE SCHEMA IF NOT EXISTS needs the right to create one.
// A run under another lock may be creating it too.
func (t *versionTables) createSchema() string {
	return block("IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = " + quoteText(t.schema) + ") THEN " +
		"CREATE SCHEMA " + quoteName(t.schema) + "; END IF; EXCEPTION WHEN unique_violation OR duplicate_schema THEN NULL;")
}
