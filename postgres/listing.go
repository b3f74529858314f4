package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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

// The server refuses to update or delete a published row unless its table has a
// replica identity. tern's version table has no key to serve as one.
const listUnidentified = `SELECT t.schemaname, t.tablename FROM pg_catalog.pg_publication_tables t
JOIN pg_catalog.pg_publication p USING (pubname)
JOIN pg_catalog.pg_namespace n ON n.nspname = t.schemaname
JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
WHERE (p.pubupdate OR p.pubdelete) AND c.relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_catalog.pg_index
  WHERE indrelid = c.oid AND (indisreplident OR indisprimary AND c.relreplident = 'd'))`

// ListTables implements [driver.TableLister].
func (c *conn) ListTables(ctx context.Context, search driver.TableSearch) ([]driver.ListedTable, error) {
	columns := make([]string, len(search.Columns))
	for i, column := range search.Columns {
		columns[i] = dialect.QuoteText(column)
	}
	schema := dialect.QuoteText(cmp.Or(search.Schema, c.tables.schema))
	answers, err := c.Query(ctx, fmt.Sprintf(listTables, schema, strings.Join(columns, ", "), search.Neighbours), listUnidentified)
	if err != nil {
		return nil, err
	}
	tables := search.Filter(answers[0])
	for i, table := range tables {
		if slices.ContainsFunc(answers[1], func(row []string) bool { return row[0] == table.Schema && row[1] == table.Name }) {
			tables[i].PrepareSQL = "ALTER TABLE " + qualified(table.Schema, table.Name) + " REPLICA IDENTITY FULL"
		}
	}
	return tables, nil
}
