package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqltx"
)

type conn struct {
	pool *sql.DB
	sql  *sql.Conn

	// What Read found. The schema is the database that holds the version tables.
	schema string
	tables []sqlledger.Table
	wide   []bool

	// elsewhere is set while the schema is not the connection's current database.
	elsewhere bool

	// manualCommit is set if the connection came with autocommit off, so that
	// even a read opens a transaction.
	manualCommit bool

	lock     *heldLock
	expected *sqlledger.Expected
	file     fileState
	suspects suspects

	// batched counts the statements that were sent in blocks.
	batched int

	// postponed restore variables once the transaction has ended.
	postponed []string

	// spent is set once the session may hold anything that pawl cannot undo.
	spent bool
}

func (c *conn) exec(ctx context.Context, statement string) error {
	_, err := c.sql.ExecContext(ctx, statement)
	return err
}

var errNoDatabase = errors.New("no database is selected: name one in the DSN, after the slash")

func (c *conn) Read(ctx context.Context, ledger driver.Ledger) (driver.State, error) {
	state, err := c.read(ctx, ledger)
	// Otherwise the next read would see the same snapshot.
	if c.manualCommit && c.lock == nil {
		err = cmp.Or(err, c.exec(ctx, "ROLLBACK"))
	}
	switch {
	case gaveUpOnLock(err):
		return driver.State{}, driver.ErrBusy
	case number(err) == noDatabaseSelected:
		return driver.State{}, fmt.Errorf("%w: %w", errNoDatabase, err)
	}
	return state, err
}

func (c *conn) read(ctx context.Context, ledger driver.Ledger) (driver.State, error) {
	// MariaDB has several words for read-only, and one for the opposite.
	const database, readOnly, autocommit = "DATABASE()", "CONCAT(@@read_only) NOT IN ('0', 'OFF')", "@@autocommit"

	var (
		state = driver.State{Tables: make([]driver.TableState, len(ledger.Tables))}
		facts []string
	)
	c.wide = make([]bool, len(ledger.Tables))
	for i, table := range flavor.Tables(cmp.Or(ledger.Schema, c.schema), ledger) {
		content, err := table.Read(ctx, c.sql, ledger.Detailed, database, readOnly, autocommit)
		if err != nil {
			return driver.State{}, err
		}
		if state.Tables[i], c.wide[i] = content.TableState, content.Wide; content.Exists {
			facts = content.Facts
		}
	}
	if facts == nil {
		rows, err := sqlledger.Query(ctx, c.sql, "SELECT "+database+", "+readOnly+", "+autocommit)
		if err != nil {
			return driver.State{}, err
		}
		facts = rows[0]
	}
	c.schema = cmp.Or(ledger.Schema, c.schema, facts[0])
	c.tables, c.elsewhere = flavor.Tables(c.schema, ledger), c.schema != facts[0]
	c.manualCommit = c.manualCommit || facts[2] == "0"
	state.Schema, state.Standby = c.schema, facts[1] == "1"

	var err error
	state.Probes, err = flavor.Probe(ctx, c, ledger, state.Tables)
	return state, err
}

func (c *conn) Query(ctx context.Context, queries ...string) ([]driver.Rows, error) {
	// In a database that is yet to be created, a query finds nothing.
	if err := c.enterSchema(ctx); number(err) == unknownDatabase {
		c.spent = true
		if err = c.exec(ctx, "USE information_schema"); err != nil {
			return nil, err
		}
	} else if err != nil {
		return nil, err
	}
	return sqlledger.Queries(ctx, c.sql, queries)
}

func (c *conn) enterSchema(ctx context.Context) error {
	if !c.elsewhere {
		return nil
	}
	c.spent = true
	err := c.exec(ctx, "USE "+dialect.QuoteName(c.schema))
	c.elsewhere = err != nil
	return err
}

func (c *conn) Close(ctx context.Context) error {
	lock := c.lock
	unlock := c.Unlock
	if c.spent && lock != nil {
		unlock = c.releaseNames // closing sees to the rest
	}
	err := unlock(ctx)
	if err == nil && c.manualCommit && !c.spent {
		err = c.exec(ctx, "ROLLBACK")
	}
	if err == nil && !c.spent {
		return c.sql.Close()
	}
	sqltx.Discard(c.sql)
	if err != nil && lock != nil {
		// The client only hangs up, and the server would carry on with the statement.
		return lock.endOwnSession(ctx, c.pool)
	}
	return nil
}
