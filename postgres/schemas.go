package postgres

import (
	"context"
	"strings"
)

// ListSchemas implements [driver.SchemaLister].
func (c *conn) ListSchemas(ctx context.Context) ([]string, error) {
	return c.firstColumn(ctx, `SELECT nspname::text FROM pg_catalog.pg_namespace
WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' AND oid NOT IN (
  SELECT objid FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_namespace'::regclass AND deptype = 'e')`)
}

// HasSchema implements [driver.SchemaLister].
func (c *conn) HasSchema(ctx context.Context, name string) (bool, error) {
	found, err := c.firstColumn(ctx, "SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = "+quoteText(name))
	return len(found) > 0, err
}

// QuerySchemas implements [driver.SchemaLister].
func (c *conn) QuerySchemas(ctx context.Context, query string) ([]string, error) {
	return c.firstColumn(ctx, "SELECT name::text FROM (\n"+strings.TrimRight(query, "; \t\r\n")+"\n) schemas (name)")
}

func (c *conn) firstColumn(ctx context.Context, query string) (column []string, err error) {
	err = c.look(ctx, nil, []string{query}, func(_ int, values [][]byte) { column = append(column, string(values[0])) })
	return column, err
}

// KeepAbsent implements [driver.SchemaLister].
func (c *conn) KeepAbsent() { c.keepsAbsent = true }
