package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqltx"
)

type conn struct {
	sql *sql.Conn

	// busyTimeout is the connection's own, or "" if there is none to put back.
	busyTimeout string

	// What Lock found. The lock file is nil for an in-memory database.
	lockFile *lockFile
	tables   []sqlledger.Table
	wide     []bool
	expected *sqlledger.Expected

	inTransaction bool
	reusesJournal bool
	keys          foreignKeys
	file          fileState

	// What the current unit has put off.
	afterTransaction, afterCommit undoList
}

// takeOverWaiting switches off SQLite's own waiting, which neither a context
// nor the lock budget could cut short.
func (c *conn) takeOverWaiting(ctx context.Context) error {
	timeout, err := c.value(ctx, "PRAGMA busy_timeout")
	if err != nil || timeout == "0" {
		return err
	}
	c.busyTimeout = timeout
	return c.exec(ctx, "PRAGMA busy_timeout = 0")
}

// exec runs a quick statement of pawl's own to its end, so that its outcome is
// never in doubt.
func (c *conn) exec(ctx context.Context, statement string) error {
	_, err := c.sql.ExecContext(context.WithoutCancel(ctx), statement)
	return markBusy(err)
}

func (c *conn) value(ctx context.Context, query string) (value string, err error) {
	err = sqlledger.Poll(ctx, sqlledger.Forever, func() error {
		value, err = sqlledger.Value(context.WithoutCancel(ctx), c.sql, query)
		return markBusy(err)
	})
	return value, err
}

func (c *conn) Query(ctx context.Context, queries ...string) (answers []driver.Rows, err error) {
	err = sqlledger.Poll(ctx, sqlledger.Forever, func() error {
		answers, err = sqlledger.Queries(ctx, c.sql, queries)
		return markBusy(err)
	})
	return answers, err
}

func (c *conn) Read(ctx context.Context, ledger driver.Ledger) (driver.State, error) {
	if err := checkSchema(ledger); err != nil {
		return driver.State{}, err
	}
	c.tables, c.wide = flavor.Tables(schema, ledger), make([]bool, len(ledger.Tables))
	state := driver.State{Schema: schema, Tables: make([]driver.TableState, len(c.tables))}
	for i, table := range c.tables {
		// Another's commit lasts moments, and is not worth the engine's slower poll.
		err := sqlledger.Poll(ctx, briefly, func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			content, err := table.Read(context.WithoutCancel(ctx), c.sql, ledger.Detailed, "")
			state.Tables[i], c.wide[i] = content.TableState, content.Wide
			return markBusy(err)
		})
		if err != nil {
			return driver.State{}, err
		}
	}
	var err error
	state.Probes, err = flavor.Probe(ctx, c, ledger, state.Tables)
	return state, err
}

func checkSchema(ledger driver.Ledger) error {
	if ledger.Schema != "" && ledger.Schema != schema {
		return fmt.Errorf("SQLite has no schema %q: leave the schema out, or open that database itself: %w", ledger.Schema, errors.ErrUnsupported)
	}
	return nil
}

func (c *conn) Close(ctx context.Context) error {
	err := c.Unlock(ctx)
	if c.busyTimeout != "" {
		err = errors.Join(err, c.exec(ctx, "PRAGMA busy_timeout = "+c.busyTimeout))
	}
	if err != nil {
		sqltx.Discard(c.sql)
		return err
	}
	return c.sql.Close()
}
