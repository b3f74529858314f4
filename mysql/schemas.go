package mysql

import (
	"context"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// ListSchemas implements [driver.SchemaLister]. A schema is a database here.
func (c *conn) ListSchemas(ctx context.Context) (map[string]string, error) {
	names, err := c.QuerySchemas(ctx, `SELECT SCHEMA_NAME FROM information_schema.SCHEMATA
		WHERE SCHEMA_NAME NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')`+noLimit)
	ids := make(map[string]string, len(names))
	for _, name := range names {
		ids[name] = name
	}
	return ids, err
}

// SchemaName implements [driver.SchemaLister].
func (c *conn) SchemaName(ctx context.Context, id string) (string, error) {
	found, err := c.QuerySchemas(ctx,
		"SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = "+dialect.QuoteText(id))
	if len(found) == 0 {
		return "", err
	}
	return id, err
}

// QuerySchemas implements [driver.SchemaLister].
func (c *conn) QuerySchemas(ctx context.Context, query string) (names []string, err error) {
	rows, err := sqlledger.Query(ctx, c.sql, query)
	for _, row := range rows {
		names = append(names, row[0])
	}
	if err == nil {
		// With autocommit off, even this query has opened a transaction.
		err = c.exec(ctx, "ROLLBACK")
	}
	return names, err
}

// KeepAbsent implements [driver.SchemaLister].
func (c *conn) KeepAbsent() { c.keepsAbsent = true }
