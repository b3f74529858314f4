package sqlite

import (
	"context"

	"github.com/pawlmigrate/pawl/driver"
)

// A virtual table has no root page, and its columns cannot be read without its module.
const listColumns = `SELECT '', 'main', t.name, c.name, c.type
FROM main.sqlite_master t JOIN pragma_table_info(t.name, 'main') c
WHERE t.type = 'table' AND t.rootpage > 0 ORDER BY t.name`

// ListTables implements [driver.TableLister].
func (c *conn) ListTables(ctx context.Context, search driver.TableSearch) ([]driver.ListedTable, error) {
	if search.Schema != "" && search.Schema != schema {
		return nil, nil
	}
	answers, err := c.Query(ctx, listColumns)
	if err != nil {
		return nil, err
	}
	return search.Filter(answers[0]), nil
}
