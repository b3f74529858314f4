package verify

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
)

// confined returns a driver for SQLite or MySQL, where one connection can reach other
// files and databases than the scratch one. It leaves out the statements that would.
func confined(drv driver.Driver, leaveOut func(...sqltext.Statement)) driver.Driver {
	apply := func(ctx context.Context, conn tap.Conn, units []driver.Unit) (int, error) {
		f, err := newFence(ctx, conn, drv.Backend().Dialect)
		if err != nil {
			return 0, err
		}
		units = slices.Clone(units)
		for i := range units {
			steps := slices.Clone(units[i].Steps)
			for s := range steps {
				if steps[s].Func == nil {
					steps[s].Statements = f.within(steps[s].Statements, leaveOut)
				}
			}
			units[i].Steps = steps
		}
		return conn.Apply(ctx, units, driver.Attempt{LockWait: tap.Patience})
	}
	return tap.Driver{Driver: drv, OwnSchema: true, Apply: apply}
}

func newFence(ctx context.Context, conn driver.Querier, dialect sqltext.Dialect) (fence, error) {
	f := fence{dialect, map[string]bool{}}
	query := "SELECT name FROM pragma_database_list WHERE name NOT IN ('main', 'temp')"
	if dialect == sqltext.MySQL {
		query = "SELECT schema_name FROM information_schema.schemata WHERE schema_name NOT IN (DATABASE(), 'information_schema', 'performance_schema')"
	}
	answers, err := conn.Query(ctx, query)
	if err != nil {
		return f, fmt.Errorf("list the other databases: %w", err)
	}
	for _, row := range answers[0] {
		f.others[strings.ToLower(row[0])] = true
	}
	return f, nil
}

func (f fence) within(statements iter.Seq2[sqltext.Statement, error], leaveOut func(...sqltext.Statement)) iter.Seq2[sqltext.Statement, error] {
	return func(yield func(sqltext.Statement, error) bool) {
		for statement, err := range statements {
			if err == nil && f.crossedBy(statement) {
				leaveOut(statement)
			} else if !yield(statement, err) {
				return
			}
		}
	}
}
