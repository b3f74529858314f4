package scratch

import (
	"context"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
)

// Extras lists what a PostgreSQL database has beyond its snapshot. Their SQL leaves names in the
// schema home unqualified.
func (db *Database) Extras(ctx context.Context, home string) (pgcatalog.Extras, error) {
	return pgcatalog.ReadExtras(ctx, db.conn, home, VersionTables(db.ledger)...)
}

// VersionTables names a ledger's version tables, and those that record its background work.
func VersionTables(ledger driver.Ledger) []string {
	names := []string{ledger.WorkTable(), jobs.ListTable(ledger)}
	for _, table := range ledger.Tables {
		names = append(names, table.Name)
	}
	return names
}
