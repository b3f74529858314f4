package mysql

import (
	"cmp"
	"context"

	"github.com/pawlmigrate/pawl/driver"
)

// ListTables implements [driver.TableLister]. A schema has no neighbours here,
// since each is a database of its own.
func (c *conn) ListTables(ctx context.Context, search driver.TableSearch) ([]driver.ListedTable, error) {
	answers, err := c.Query(ctx, "SELECT '', table_schema, table_name, column_name, data_type "+
		"FROM information_schema.columns WHERE table_schema = "+dialect.QuoteText(cmp.Or(search.Schema, c.schema))+
		" ORDER BY CAST(table_name AS BINARY)")
	if err != nil {
		return nil, err
	}
	return search.Filter(answers[0]), nil
}
