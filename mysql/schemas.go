package mysql

import (
	"context"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// ListSchemas implements [driver.SchemaLister]. A schema is a database here.
func (c *conn) ListSchemas(ctx context.Context) ([]string, error) {
	return c.QuerySchemas(ctx, `SELECT SCHEMA_NAME FROM information_schema.SCHEMATA
		WHERE SCHEMA_NAME NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')`+noLimit)
}

// HasSchema implements [driver.SchemaLister].
func (c *conn) HasSchema(ctx context.Context, name string) (bool, error) {
	found, err := c.QuerySchemas(ctx,
		"SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = "+dialect.QuoteText(name))
	return len(found) > 0, err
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
