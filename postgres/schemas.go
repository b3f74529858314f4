package postgres

import (
	"context"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// ListSchemas implements [driver.SchemaLister].
func (c *conn) ListSchemas(ctx context.Context) (map[string]string, error) {
	const query = `SELECT nspname::text, oid FROM pg_catalog.pg_namespace
WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' AND oid NOT IN (
  SELECT objid FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_namespace'::regclass AND deptype = 'e')`
	ids := map[string]string{}
	return ids, c.look(ctx, nil, []string{query}, func(_ int, row [][]byte) { ids[string(row[0])] = string(row[1]) })
}

// SchemaName implements [driver.SchemaLister].
func (c *conn) SchemaName(ctx context.Context, id string) (string, error) {
	names, err := c.firstColumn(ctx, "SELECT nspname::text FROM pg_catalog.pg_namespace WHERE oid = "+quoteText(id))
	return strings.Join(names, ""), err
}

// OpenIn implements [driver.TransactionTracker]. It leaves out autovacuum, which gives way.
func (c *conn) OpenIn(ctx context.Context, schema string) ([]driver.Session, error) {
	open, _, err := c.sessions(ctx, "NULL", `a.usesysid IS NOT NULL AND a.datname = current_database() AND (
  SELECT nspname FROM pg_catalog.pg_class c, pg_catalog.pg_namespace n
  WHERE c.oid = l.relation AND n.oid = relnamespace) = `+quoteText(schema))
	return open, err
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
