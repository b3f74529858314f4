package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqltx"
)

type conn struct {
	sql *sql.Conn

	// What Lock found. The lock file is nil for an in-memory database.
	opened   fs.FileInfo
	lockFile *lockFile
	tables   []sqlledger.Table
	expected *sqlledger.Expected

	// ledger is the one that was last read. mayHaveWork is set if its table of jobs existed then, or
	// has been created since.
	ledger      driver.Ledger
	mayHaveWork bool

	// accountant writes the accounts of the current unit.
	accountant *sqlledger.Accountant

	inTransaction bool
	file          file
	keys          keyMode
	tripwires     tripwires

	// own holds the connection's values of the pragmas that decide what a statement does to rows.
	own settings

	// These hold the earlier values of pragmas that have been changed: by pawl for as long as it has
	// the connection, by pawl for the run, and by the current file.
	beforeLoan, beforeRun, beforeFile settings

	// callersObjects lists the temporary objects and attached databases that the caller made, and no
	// file did. It is nil until a run applies something.
	callersObjects driver.Rows
}

// exec runs quick statements of pawl's own, each to its end, so that the outcome is never in doubt.
// wait is how long each one waits for a busy database.
func (c *conn) exec(ctx context.Context, wait time.Duration, statements ...string) error {
	for _, statement := range statements {
		err := sqlledger.Poll(ctx, wait, func() error {
			_, err := c.sql.ExecContext(context.WithoutCancel(ctx), statement)
			return wrapIfBusy(err)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// insist is exec for statements that wait for as long as the database is busy.
func (c *conn) insist(ctx context.Context, statements ...string) error {
	return c.exec(ctx, sqlledger.Forever, statements...)
}

func (c *conn) rows(ctx context.Context, query string) (rows driver.Rows, err error) {
	err = sqlledger.Poll(ctx, sqlledger.Forever, func() error {
		rows, err = sqlledger.Query(context.WithoutCancel(ctx), c.sql, query)
		return wrapIfBusy(err)
	})
	return rows, err
}

func (c *conn) value(ctx context.Context, query string) (string, error) {
	rows, err := c.rows(ctx, query)
	if err != nil || len(rows) == 0 {
		return "", err
	}
	return rows[0][0], nil
}

// fromCatalog runs a query on "catalog", which is the sqlite_master of every database, with its name as db.
func (c *conn) fromCatalog(ctx context.Context, query string) (driver.Rows, error) {
	catalog, err := c.value(ctx, `SELECT group_concat(printf('SELECT %Q AS db, * FROM "%w".sqlite_master', name, name),
		' UNION ALL ') FROM pragma_database_list`)
	if err != nil {
		return nil, err
	}
	return c.rows(ctx, "WITH catalog AS ("+catalog+") "+query)
}

func (c *conn) Query(ctx context.Context, queries ...string) (answers []driver.Rows, err error) {
	err = sqlledger.Poll(ctx, sqlledger.Forever, func() error {
		answers, err = sqlledger.Queries(ctx, c.sql, queries)
		return wrapIfBusy(err)
	})
	return answers, err
}

func (c *conn) Read(ctx context.Context, ledger driver.Ledger) (driver.State, error) {
	if err := checkSchema(ledger); err != nil {
		return driver.State{}, err
	}
	c.tables = flavor.Tables(schema, ledger)
	state := driver.State{Schema: schema, Tables: make([]driver.TableState, len(c.tables))}
	for i, table := range c.tables {
		// Another connection's commit lasts moments, and is not worth the engine's slower poll.
		err := sqlledger.Poll(ctx, briefly, func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			content, err := table.Read(context.WithoutCancel(ctx), c.sql, sqlledger.Request{Detailed: ledger.Detailed})
			state.Tables[i] = content.TableState
			return wrapIfBusy(err)
		})
		if err != nil {
			return driver.State{}, err
		}
	}
	hasWork, err := c.value(ctx, "SELECT "+workTableExists(ledger))
	if err != nil {
		return driver.State{}, err
	}
	state.HasWork, c.mayHaveWork, c.ledger = hasWork == "1", hasWork == "1", ledger
	state.Probes, err = flavor.Probe(ctx, c, ledger, state.Tables)
	return state, err
}

func checkSchema(ledger driver.Ledger) error {
	if ledger.Schema != "" && ledger.Schema != schema {
		return fmt.Errorf("SQLite has no schema %q: leave the schema out, or open that database itself: %w",
			ledger.Schema, errors.ErrUnsupported)
	}
	return nil
}

func (c *conn) Close(ctx context.Context) error {
	if err := errors.Join(c.Unlock(ctx), c.restore(ctx, c.beforeLoan)); err != nil {
		sqltx.Discard(c.sql)
		return err
	}
	return c.sql.Close()
}
