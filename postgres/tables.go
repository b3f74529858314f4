package postgres

import (
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// versionTables writes the SQL for a ledger.
type versionTables struct {
	ledger  driver.Ledger
	schema  string
	standby bool
	extents []extent

	// comment goes on new tables if a schema that would come before theirs does
	// not exist yet, so that they are still found once it does.
	comment string

	// awaited is set if the schema is left for a migration to create.
	awaited bool

	// alone is set if the run also holds the ledger's own key exclusively. See aloneSQL.
	alone bool

	// scripted is set if the search path is known only when the SQL runs.
	scripted bool
}

// extent is how much of a version table is there.
type extent uint8

const (
	absent      extent = iota
	narrow             // it may lack pawl's nullable columns
	unaccounted        // it lacks only the account's columns, and this role may not add them
	wide
)

// noSuchColumn is the value that is read as the note of a narrow table.
const noSuchColumn = "\x01"

// selectRecords returns the query for a table's records. It can read a narrow table, since
// a column that the table lacks resolves to its stand-in from the outer query. A read that
// may be followed by a write also finds the table's extent. A read of many schemas is
// quicker with no stand-ins, and leaves a narrow table to be read by itself.
func (t *versionTables) selectRecords(i int, mayWrite, oneOfMany bool) string {
	table, layout := flavor.Tables(t.schema, t.ledger)[i], t.ledger.Tables[i].Layout
	columns, filter := "version, checksum, min_build, note", ""
	standIns := `NULL checksum, NULL min_build, E'\1' note`
	if layout == driver.SingleRow {
		columns, filter = "schema_"+columns, " WHERE id = 1"
	}
	if oneOfMany && !t.ledger.Detailed {
		return "SELECT " + columns + " FROM " + table.Name + filter
	}
	if mayWrite || t.ledger.Detailed {
		columns, standIns = columns+", left(applied_build, 1)", standIns+", "+accountStandIns(table.Name)
	}
	if t.ledger.Detailed {
		columns += ", " + detailColumns(table, layout)
	}
	return "SELECT t.* FROM (SELECT " + standIns + ") lacking, " +
		"LATERAL (SELECT " + columns + " FROM " + table.Name + filter + ") t"
}

var flavor = sqlledger.Flavor{
	Dialect: dialect, Version64: "BIGINT", Text: "TEXT", AppliedAt: "TIMESTAMPTZ NOT NULL DEFAULT now()",
	Time: "TIMESTAMPTZ", Now: "now()", Clock: "clock_timestamp()", OnConflict: "ON CONFLICT ($KEY) DO UPDATE SET",
}

// write returns the statements for changes, and brings extents up to date.
func (t *versionTables) write(
	changes []driver.Change, extents []extent, by *sqlledger.Accountant,
) (statements []string) {
	for _, change := range changes {
		statements = append(statements, t.prepare(change.Table, extents)...)
	}
	tables := flavor.Tables(t.schema, t.ledger)
	for i := range tables {
		tables[i].LacksAccount = extents[i] == unaccounted
	}
	return append(statements, by.Writes(tables, changes)...)
}

// createEarly creates a history table before the first migration, which may grant
// rights on it. A table that is new has no readers to block.
func (t *versionTables) createEarly(extents []extent) (statements []string) {
	for i, table := range t.ledger.Tables {
		if extents[i] == absent && table.Layout != driver.SingleRow && !t.awaited {
			statements = append(statements, t.prepare(i, extents)...)
		}
	}
	return statements
}

// prepare runs no DDL on a table that needs none, since even IF NOT EXISTS
// takes a privilege and a lock.
func (t *versionTables) prepare(i int, extents []extent) (statements []string) {
	found := extents[i]
	if found >= unaccounted {
		return nil
	}
	extents[i] = wide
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
			" ADD COLUMN IF NOT EXISTS "+strings.Join(table.NullableDefinitions(), ", ADD COLUMN IF NOT EXISTS "))
	}
	return statements
}

// createSchema looks first, since CREATE SCHEMA IF NOT EXISTS needs the right to create one.
// A run under another lock may be creating it too.
func (t *versionTables) createSchema() string {
	return block("IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = " + quoteText(t.schema) + ") THEN " +
		"CREATE SCHEMA " + quoteName(t.schema) + "; END IF; EXCEPTION WHEN unique_violation OR duplicate_schema THEN NULL;")
}
