package plaindriver

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

// table writes the SQL for one version table.
type table struct {
	name   string
	layout driver.Layout
}

func tableOf(ledger driver.Ledger, index int) table {
	described := ledger.Tables[index]
	return table{dialect.QuoteName(schemaOf(ledger)) + "." + dialect.QuoteName(described.Name), described.Layout}
}

// read takes each row as JSON, since a table may lack the nullable columns.
func (t table) read(ctx context.Context, conn *sql.Conn) (driver.TableState, error) {
	query := "SELECT version, to_jsonb(t) FROM " + t.name + " t ORDER BY version"
	if t.layout == driver.SingleRow {
		query = "SELECT schema_version, to_jsonb(t) FROM " + t.name + " t WHERE id = 1"
	}
	rows, err := conn.QueryContext(ctx, query)
	if sqlState(err) == undefinedTable {
		return driver.TableState{}, nil
	} else if err != nil {
		return driver.TableState{}, err
	}
	defer rows.Close()

	state := driver.TableState{Exists: true}
	for rows.Next() {
		var version int64
		var text []byte
		var row struct {
			Name, Checksum, Note string
			AppliedAt            time.Time `json:"applied_at"`
			MinBuild             int64     `json:"min_build"`
		}
		if err := rows.Scan(&version, &text); err != nil {
			return state, err
		}
		if err := json.Unmarshal(text, &row); err != nil {
			return state, err
		}
		state.Records = append(state.Records, driver.Record{
			Version: version, Name: row.Name, AppliedAt: row.AppliedAt, Checksum: row.Checksum,
			MinBuild: row.MinBuild, Note: row.Note,
		})
	}
	return state, rows.Err()
}

var columns = map[driver.Layout]string{
	driver.History:   "version INTEGER PRIMARY KEY, name TEXT NOT NULL, applied_at TIMESTAMPTZ NOT NULL DEFAULT now()",
	driver.History64: "version BIGINT PRIMARY KEY, name TEXT NOT NULL, applied_at TIMESTAMPTZ NOT NULL DEFAULT now()",
	driver.SingleRow: "id INTEGER PRIMARY KEY, schema_version INTEGER NOT NULL",
}

// create returns the SQL that creates the table, or adds the columns that it lacks.
func (t table) create() string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %[1]s (%[2]s); ALTER TABLE %[1]s
		ADD IF NOT EXISTS checksum TEXT, ADD IF NOT EXISTS min_build BIGINT, ADD IF NOT EXISTS note TEXT`,
		t.name, columns[t.layout])
}

func (t table) write(change driver.Change) string {
	r := change.Record
	const extras = "checksum, min_build, note"
	values := fmt.Sprintf("nullif(%s, ''), nullif(%d, 0), nullif(%s, '')",
		dialect.QuoteText(r.Checksum), r.MinBuild, dialect.QuoteText(r.Note))
	switch {
	case t.layout == driver.SingleRow && change.Action == driver.Delete:
		return fmt.Sprintf("DELETE FROM %s WHERE id = 1", t.name)
	case t.layout == driver.SingleRow:
		return fmt.Sprintf(`INSERT INTO %[1]s (id, schema_version, %[2]s) VALUES (1, %[3]d, %[4]s)
			ON CONFLICT (id) DO UPDATE SET (schema_version, %[2]s) = (%[3]d, %[4]s)`, t.name, extras, r.Version, values)
	case change.Action == driver.Delete:
		return fmt.Sprintf("DELETE FROM %s WHERE version = %d", t.name, r.Version)
	case change.Action == driver.Update:
		return fmt.Sprintf("UPDATE %s SET (%s) = (%s) WHERE version = %d", t.name, extras, values, r.Version)
	}
	return fmt.Sprintf("INSERT INTO %s (version, name, %s) VALUES (%d, %s, %s)",
		t.name, extras, r.Version, dialect.QuoteText(r.Name), values)
}
