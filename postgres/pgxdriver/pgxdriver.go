// Package pgxdriver is the PostgreSQL driver for programs that use pgx.
package pgxdriver

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/postgres/internal/pgxwire"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// New returns a driver that borrows one connection at a time from pool, and
// never closes it. While it migrates it may open one more of its own, to watch
// for lock waits. Migrations written in Go get a pgx.Tx.
func New(pool *pgxpool.Pool) driver.Driver {
	return postgres.New(client(func(ctx context.Context) (wire.Conn, error) {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		borrowed := pgxwire.Borrow(conn.Conn(), func(condition wire.Condition) {
			if condition == wire.Reset {
				pgxwire.Close(ctx, conn.Conn())
			}
			conn.Release()
		})
		borrowed.OneOfMany = pool.Stat().MaxConns() > 1
		return borrowed, nil
	}))
}

// FromConn returns a driver that uses a single connection, which must be
// outside any transaction and otherwise unused during a call. Migrations
// written in Go get a pgx.Tx.
//
// If the connection is lost while a run commits, there is no other on which to
// ask what happened, and the error matches engine.ErrOutcomeUnknown.
func FromConn(conn *pgx.Conn) driver.Driver {
	inUse := make(chan struct{}, 1)
	handBack := func(wire.Condition) { <-inUse }
	return postgres.New(client(func(ctx context.Context) (wire.Conn, error) {
		select {
		case inUse <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if !conn.IsClosed() && conn.PgConn().TxStatus() != 'I' {
			handBack(wire.Clean)
			return nil, fmt.Errorf("the connection is in a transaction, which pawl would commit: end it first: %w",
				errors.ErrUnsupported)
		}
		return pgxwire.Borrow(conn, handBack), nil
	}))
}

// FromDB returns a driver for a pool opened with pgx's stdlib package.
// Migrations written in Go get a *sql.Tx. If db is wrapped, for tracing say,
// statements go through the wrapper one at a time.
func FromDB(db *sql.DB) driver.Driver {
	return postgres.New(pgxwire.Client(db))
}

type client func(ctx context.Context) (wire.Conn, error)

func (c client) Acquire(ctx context.Context) (wire.Conn, error) { return c(ctx) }
func (c client) Tx() reflect.Type                               { return reflect.TypeFor[pgx.Tx]() }
