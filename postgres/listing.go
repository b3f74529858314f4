package postgres

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// The server's own objects have OIDs below 16384.
const listTables = `WITH own AS (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = %[1]s)
SELECT pg_catalog.current_database(), n.nspname, c.relname, a.attname, pg_catalog.format_type(a.atttypid, NULL)
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE c.relkind = 'r' AND c.oid >= 16384 AND c.relpersistence <> 't'
AND EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attname IN (%[2]s))
AND (c.relnamespace = (TABLE own) OR %[3]t
  AND (%[1]s = 'public' OR EXISTS (SELECT FROM pg_catalog.pg_class WHERE relkind = 'r' AND relnamespace = (TABLE own)))
  AND pg_catalog.has_schema_privilege(c.relnamespace, 'USAGE') AND pg_catalog.has_table_privilege(c.oid, 'SELECT'))
ORDER BY 2, 3`

// ListTables implements [driver.TableLister].
func (c *conn) ListTables(ctx context.Context, search driver.TableSearch) ([]driver.ListedTable, error) {
	columns := make([]string, len(search.Columns))
	for i, column := range search.Columns {
		columns[i] = dialect.QuoteText(column)
	}
	schema := dialect.QuoteText(cmp.Or(search.Schema, c.tables.schema))
	answers, err := c.Query(ctx, fmt.Sprintf(listTables, schema, strings.Join(columns, ", "), search.Neighbours))
	if err != nil {
		return nil, err
	}
	return search.Filter(answers[0]), nil
}
