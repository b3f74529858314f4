package verify

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// confined is a driver for SQLite or MySQL, where one connection can reach other
// files and databases than the scratch one. It leaves out the statements that would.
type confined struct {
	driver.Driver
	leaveOut func(...sqltext.Statement)
}

func (d confined) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := d.Driver.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c := &confinedConn{Conn: conn, fence: fence{d.Backend().Dialect, map[string]bool{}}, leaveOut: d.leaveOut}
	if err := c.findOthers(ctx); err != nil {
		return nil, errors.Join(err, conn.Close(ctx))
	}
	return c, nil
}

type confinedConn struct {
	driver.Conn
	driver.Querier
	fence    fence
	leaveOut func(...sqltext.Statement)
}

// ListTables finds none on a driver that cannot list them: a scratch database has no history to protect.
func (c *confinedConn) ListTables(ctx context.Context, search driver.TableSearch) ([]driver.ListedTable, error) {
	if lister, ok := c.Conn.(driver.TableLister); ok {
		return lister.ListTables(ctx, search)
	}
	return nil, nil
}

func (c *confinedConn) findOthers(ctx context.Context) error {
	var ok bool
	if c.Querier, ok = c.Conn.(driver.Querier); !ok {
		return fmt.Errorf("verify needs a driver that answers queries (a driver.Querier): %w", errors.ErrUnsupported)
	}
	query := "SELECT name FROM pragma_database_list WHERE name NOT IN ('main', 'temp')"
	if c.fence.dialect == sqltext.MySQL {
		query = "SELECT schema_name FROM information_schema.schemata WHERE schema_name NOT IN (DATABASE(), 'information_schema', 'performance_schema')"
	}
	answers, err := c.Query(ctx, query)
	if err != nil {
		return fmt.Errorf("list the other databases: %w", err)
	}
	for _, row := range answers[0] {
		c.fence.others[strings.ToLower(row[0])] = true
	}
	return nil
}

// Read and Lock drop the application's schema, which is another database too.
func (c *confinedConn) Read(ctx context.Context, ledger driver.Ledger) (driver.State, error) {
	ledger.Schema = ""
	return c.Conn.Read(ctx, ledger)
}

func (c *confinedConn) Lock(ctx context.Context, ledger driver.Ledger, request driver.LockRequest) (driver.State, error) {
	ledger.Schema = ""
	return c.Conn.Lock(ctx, ledger, request)
}

func (c *confinedConn) Apply(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (int, error) {
	units = slices.Clone(units)
	for i := range units {
		steps := slices.Clone(units[i].Steps)
		for s := range steps {
			if steps[s].Func == nil {
				steps[s].Statements = c.within(steps[s].Statements)
			}
		}
		units[i].Steps = steps
	}
	return c.Conn.Apply(ctx, units, attempt)
}

func (c *confinedConn) within(statements iter.Seq2[sqltext.Statement, error]) iter.Seq2[sqltext.Statement, error] {
	return func(yield func(sqltext.Statement, error) bool) {
		for statement, err := range statements {
			if err == nil && c.fence.crossedBy(statement) {
				c.leaveOut(statement)
			} else if !yield(statement, err) {
				return
			}
		}
	}
}
