// Package plaindriver is an example of a driver written from outside pawl: one
// for PostgreSQL through any database/sql client, with the base methods only.
//
// It is written to be read. The drivers under postgres/ are the ones to use: this
// one takes a round trip per statement, does not work behind a transaction pooler,
// and gives the lock budget to each lock in turn. Its schema is public unless
// engine.WithSchema names another, whatever the search path says.
package plaindriver

import (
	"cmp"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

const dialect = sqltext.Postgres

// New returns a driver that borrows one connection at a time from db.
func New(db *sql.DB) driver.Driver { return pool{db} }

type pool struct{ db *sql.DB }

// Backend leaves out Bare and Tx, so a policy refuses the work that needs them.
func (pool) Backend() driver.Backend {
	return driver.Backend{Dialect: dialect, TransactionalDDL: true}
}

func (p pool) Connect(ctx context.Context) (driver.Conn, error) {
	borrowed, err := p.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{sql: borrowed}, nil
}

type conn struct {
	sql *sql.Conn

	// ledger is the ledger that was passed to Lock. Apply needs it too.
	ledger driver.Ledger

	// used is set once the session may hold a lock or a migration's settings.
	used bool

	// inFile is set between two parts of a file, which share its session.
	inFile bool
}

func (c *conn) Read(ctx context.Context, ledger driver.Ledger) (driver.State, error) {
	state := driver.State{Schema: schemaOf(ledger)}
	if err := c.sql.QueryRowContext(ctx, "SELECT pg_is_in_recovery()").Scan(&state.Standby); err != nil {
		return state, err
	}
	for i := range ledger.Tables {
		table, err := tableOf(ledger, i).read(ctx, c.sql)
		if err != nil {
			return state, err
		}
		state.Tables = append(state.Tables, table)
	}
	return state, nil
}

// Lock takes the session's advisory locks, which outlast each unit's commit.
func (c *conn) Lock(ctx context.Context, ledger driver.Ledger, request driver.LockRequest) (driver.State, error) {
	c.ledger, c.used = ledger, true
	try := "SELECT pg_try_advisory_lock(%d)"
	if request.Mode == driver.Shared {
		try = "SELECT pg_try_advisory_lock_shared(%d)"
	}
	deadline := time.Now().Add(request.Wait)
	for keys := append([]int64{ledger.LockKey}, ledger.OtherLocks...); len(keys) > 0; {
		var granted bool
		switch err := c.sql.QueryRowContext(ctx, fmt.Sprintf(try, keys[0])).Scan(&granted); {
		case err != nil:
			return driver.State{}, err
		case granted:
			keys = keys[1:]
		case time.Now().After(deadline):
			return driver.State{}, cmp.Or(c.Unlock(ctx), driver.ErrBusy)
		default:
			time.Sleep(10 * time.Millisecond)
		}
	}
	state, err := c.Read(ctx, ledger)
	state.Shared = request.Mode == driver.Shared
	return state, err
}

func (c *conn) Unlock(ctx context.Context) error {
	_, err := c.sql.ExecContext(ctx, "SELECT pg_advisory_unlock_all()")
	return err
}

// Close discards a session that was used, which is the simplest way to leave
// nothing on it.
func (c *conn) Close(ctx context.Context) error {
	if !c.used {
		return c.sql.Close()
	}
	err := c.Unlock(ctx)
	_ = c.sql.Raw(func(any) error { return sqldriver.ErrBadConn })
	return err
}

func schemaOf(ledger driver.Ledger) string { return cmp.Or(ledger.Schema, "public") }
