package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// The server's own objects have OIDs below 16384. A new tenant has no neighbours, and so reads nobody else's tables.
const listTables = `WITH own (tables) AS (
  SELECT ARRAY(SELECT oid FROM pg_catalog.pg_class WHERE oid = ANY (%[4]s) AND relkind = 'r'))
SELECT pg_catalog.current_database(), (SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = c.relnamespace),
  c.relname, a.attname, pg_catalog.format_type(a.atttypid, NULL)
FROM pg_catalog.pg_class c, LATERAL (
  SELECT attname, atttypid FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
  AND EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attname IN (%[2]s)) OFFSET 0) a
WHERE c.oid = ANY (CASE WHEN %[3]t AND (%[1]s = 'public' OR (TABLE own) <> '{}')
  THEN (TABLE own) || ARRAY(SELECT oid FROM pg_catalog.pg_class
    WHERE %[5]s AND relkind = 'r' AND relpersistence <> 't' AND oid >= 16384
    AND pg_catalog.has_schema_privilege(relnamespace, 'USAGE') AND pg_catalog.has_table_privilege(oid, 'SELECT'))
  ELSE (TABLE own) END)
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
	schema := cmp.Or(search.Schema, c.tables.schema)
	isNeighbour := "true"
	if c.fleetShare != nil && search.Neighbours {
		// What another tenant has is its own.
		others, err := c.schemasOutsideFleet(ctx)
		if err != nil {
			return nil, err
		}
		isNeighbour = "oid = ANY (" + membersOf(others, "pg_class") + ")"
	}
	answers, err := c.Query(ctx, fmt.Sprintf(listTables, quoteText(schema), strings.Join(columns, ", "),
		search.Neighbours, membersOf(schemaNamed(schema), "pg_class"), isNeighbour))
	if err != nil {
		return nil, err
	}
	tables := search.Filter(answers[0])
	if len(tables) == 0 {
		return nil, nil
	}
	if answers, err = c.Query(ctx, listUnidentified); err != nil {
		return nil, err
	}
	for i, table := range tables {
		isTable := func(row []string) bool { return row[0] == table.Schema && row[1] == table.Name }
		if slices.ContainsFunc(answers[0], isTable) {
			tables[i].PrepareSQL = "ALTER TABLE " + qualified(table.Schema, table.Name) + " REPLICA IDENTITY FULL"
		}
	}
	return tables, nil
}
