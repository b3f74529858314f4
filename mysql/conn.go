package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqltx"
)

type conn struct {
	pool *sql.DB
	sql  *sql.Conn

	// What Read found. The schema is the database that holds the version tables.
	schema        string
	tables        []sqlledger.Table
	wide, missing []bool

	// ledger is the one that was last read. mayHaveWork is set if its table of jobs existed then, or
	// has been created since.
	ledger      driver.Ledger
	mayHaveWork bool

	// elsewhere is set while the schema is not the connection's current database.
	elsewhere bool

	// keepsAbsent is set if a run must not create the schema.
	keepsAbsent bool

	// manualCommit is set if the connection came with autocommit off, so that
	// even a read opens a transaction.
	manualCommit bool

	lock     *heldLock
	expected *sqlledger.Expected
	file     fileState
	spare    spare
	blocked  blockage

	// catalog is nil until a statement needs it, and again after a change of schema.
	catalog *catalog

	// seesRowWaits is set once the catalog has shown that the role may ask who waits for a row.
	seesRowWaits bool

	// used is set once a file has ended that may have left something in the
	// session, so that the next file needs another.
	used bool

	// spent is set once the session may hold anything that pawl cannot undo.
	spent bool
}

func (c *conn) exec(ctx context.Context, statements ...string) error {
	return execOn(ctx, c.sql, statements...)
}

// execOn stops at the first statement that fails.
func execOn(ctx context.Context, on *sql.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := on.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// noLimit ends a query that a file's sql_select_limit must not cut short.
const noLimit = " LIMIT 18446744073709551615"

// sessionFacts is what a read needs to know of the session, as one value.
const sessionFacts = "CONCAT_WS(' ', @@read_only, @@autocommit, IFNULL(DATABASE(), ''))"

// isOff reports whether a system variable is off. It does not test for on, for which MariaDB has
// several words.
func isOff(setting string) bool { return setting == "0" || setting == "OFF" }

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
	var (
		state      = driver.State{Tables: make([]driver.TableState, len(ledger.Tables))}
		facts, ask = "", "CONCAT(" + workTableExists(ledger, cmp.Or(ledger.Schema, c.schema)) + ", ' ', " + sessionFacts + ")"
		err        error
	)
	c.wide, c.missing = make([]bool, len(ledger.Tables)), make([]bool, len(ledger.Tables))
	for i, table := range flavor.Tables(cmp.Or(ledger.Schema, c.schema), ledger) {
		content, err := table.Read(ctx, c.sql, sqlledger.Request{Detailed: ledger.Detailed, Width: c.lock != nil, Fact: ask})
		if err != nil {
			return driver.State{}, err
		}
		state.Tables[i], c.wide[i], c.missing[i] = content.TableState, content.Wide, !content.Exists
		facts = cmp.Or(facts, content.Fact)
	}
	if facts == "" {
		if facts, err = sqlledger.Value(ctx, c.sql, "SELECT "+ask); err != nil {
			return driver.State{}, err
		}
	}
	hasWork, facts, _ := strings.Cut(facts, " ")
	state.HasWork, c.mayHaveWork, c.ledger = hasWork == "1", hasWork == "1", ledger
	readOnly, facts, _ := strings.Cut(facts, " ")
	autocommit, current, _ := strings.Cut(facts, " ")
	c.schema = cmp.Or(ledger.Schema, c.schema, current)
	c.tables, c.elsewhere = flavor.Tables(c.schema, ledger), c.schema != current
	c.manualCommit = c.manualCommit || isOff(autocommit)
	state.Schema, state.Standby = c.schema, !isOff(readOnly)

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
	if c.lock != nil && !c.lock.applied {
		c.lock.asked = append(c.lock.asked, queries...)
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
	c.spare.release()
	unlock := c.Unlock
	if c.spent && lock != nil {
		unlock = c.releaseNames // closing the connection does the rest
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
