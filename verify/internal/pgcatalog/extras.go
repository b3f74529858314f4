package pgcatalog

import (
	"context"
	_ "embed" // for the query
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Extra is something that has been done to a database, and that the schema model does not hold.
type Extra struct {
	// About names it, with no secret. SQL does it, and is empty if that cannot be done afterwards.
	About, SQL string

	// Table is set for a privilege on one of pawl's tables, which GRANT ON ALL TABLES reaches too, and which an
	// application needs to start. Extension is set, to its name and version, for a member of an extension.
	// An Extra with nothing else says that the table or the extension exists.
	Table, Extension string
}

// Extras are those of one database.
type Extras []Extra

//go:embed extras.sql
var extrasSQL string

// ReadExtras lists the extras of a database, with the privileges on the given tables of pawl's own.
// Their SQL leaves names in the schema home unqualified.
func ReadExtras(ctx context.Context, conn *pgx.Conn, home string, ownTables ...string) (Extras, error) {
	rows, _ := conn.Query(ctx, extrasSQL, pgx.QueryExecModeExec, home, ownTables)
	extras, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Extra])
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	return extras, nil
}

// Beyond returns the extras that another database lacks. It passes over those of a table or of an
// extension's version that the other lacks too. The catalog does not say which members of an extension
// were added by ALTER EXTENSION, so only this comparison finds them.
func (all Extras) Beyond(other Extras) Extras {
	has := map[Extra]bool{{}: true}
	for _, e := range other {
		has[e] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(e Extra) bool {
		return has[e] || !has[Extra{Table: e.Table, Extension: e.Extension}]
	})
}
