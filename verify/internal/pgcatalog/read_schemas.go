package pgcatalog

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// chosenSchemas is the OIDs of the schemas that a setting names.
const chosenSchemas = "ARRAY(SELECT oid FROM pg_namespace " +
	"WHERE nspname = ANY (current_setting('pawl.schemas')::name[]))"

// someSchemasSQL finds a schema's objects through pg_depend, since their own catalogs have no index for that.
var someSchemasSQL = sync.OnceValue(func() string {
	in := func(catalog, which string) string {
		return fmt.Sprintf(`ARRAY(SELECT oid FROM %[1]s WHERE oid = ANY (ARRAY(SELECT objid FROM pg_depend
			WHERE refclassid = 'pg_namespace'::regclass AND refobjid = ANY (%[2]s)
			AND classid = '%[1]s'::regclass))%[3]s)`,
			catalog, chosenSchemas, which)
	}
	q := NewQueries(in("pg_class", ""), in("pg_proc", ""), in("pg_type", " AND typrelid = 0 AND typarray <> 0"))
	q.Rest = strings.Replace(q.Rest, "FROM pg_namespace n CROSS",
		"FROM (SELECT * FROM pg_namespace WHERE oid = ANY ("+chosenSchemas+")) n CROSS", 1)
	return q.script()
})

// ReadSchemas is like [ReadAs], but reads only the tables, routines and types of some
// schemas. Thousands of other schemas do not slow it down. It does not fill in the
// objects' dependencies.
func ReadSchemas(ctx context.Context, conn *pgconn.PgConn, role string, schemas []string) (schema.Snapshot, error) {
	quoted := make([]string, len(schemas))
	for i, name := range schemas {
		quoted[i] = sqltext.Postgres.QuoteText(name)
	}
	choose := "DO " + sqltext.DollarQuote(" BEGIN PERFORM set_config('pawl.schemas', ARRAY["+
		strings.Join(quoted, ", ")+"]::text[]::text, true); END ")
	return read(ctx, conn, role, choose+"; "+someSchemasSQL())
}
