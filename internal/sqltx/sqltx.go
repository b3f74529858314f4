// Package sqltx does two things to a borrowed *sql.Conn that database/sql has no
// call for.
package sqltx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// ErrNotYours is what Commit and Rollback return on a lent transaction.
var ErrNotYours = errors.New("pawl ends this transaction: return nil to commit, or an error to roll back")

// Discard closes the connection, so that it does not go back into the pool.
func Discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}

// Watcher is told of a statement that is about to be run or prepared.
type Watcher func(ctx context.Context, query string) error

// LendWatched passes fn a *sql.Tx for the transaction that is already open on conn.
// Its Commit and Rollback do not reach the database. Meanwhile *conn is a stand-in,
// on which the watcher can run statements of its own.
func LendWatched(ctx context.Context, conn **sql.Conn, before Watcher, fn func(*sql.Tx) error) error {
	return withStandIn(ctx, conn, func(client driver.Conn) error { return withPool(client, before, joining(ctx, fn)) })
}

// withStandIn passes fn the client's own connection. Using *conn would block until fn returns, so
// *conn is replaced meanwhile.
func withStandIn(ctx context.Context, conn **sql.Conn, fn func(driver.Conn) error) error {
	original := *conn
	defer func() { *conn = original }()
	return original.Raw(func(raw any) error {
		return withPool(raw, nil, func(standIn *sql.DB) (err error) {
			if *conn, err = standIn.Conn(ctx); err != nil {
				return err
			}
			defer (*conn).Close()
			client, _ := raw.(driver.Conn)
			return fn(client)
		})
	})
}

// LendDB passes fn a pool that holds only conn, on which beginning a
// transaction joins the open one. before may be nil.
func LendDB(conn *sql.Conn, before Watcher, fn func(*sql.DB) error) error {
	return conn.Raw(func(raw any) error { return withPool(raw, before, fn) })
}

func joining(ctx context.Context, fn func(*sql.Tx) error) func(*sql.DB) error {
	return func(db *sql.DB) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		return fn(tx)
	}
}

func withPool(raw any, before Watcher, fn func(*sql.DB) error) error {
	driverConn, _ := raw.(driver.Conn)
	closed := make(chan struct{}, 1)
	db := sql.OpenDB(connector{lent{driverConn, closed, before}})
	db.SetMaxOpenConns(1)
	defer func() {
		// After a cancellation, database/sql releases the connection in the background. It must not have
		// two users at once.
		opened := db.Stats().OpenConnections > 0
		_ = db.Close()
		if opened {
			<-closed
		}
	}()
	return fn(db)
}

type connector struct{ conn lent }

func (c connector) Connect(context.Context) (driver.Conn, error) { return c.conn, nil }
func (c connector) Driver() driver.Driver                        { return nil }

// lent is both the connection and its transaction.
type lent struct {
	driver.Conn
	closed chan struct{}
	before Watcher
}

func (l lent) announce(ctx context.Context, query string) error {
	if l.before == nil {
		return nil
	}
	return l.before(ctx, query)
}

func (l lent) Begin() (driver.Tx, error) { return l, nil }
func (l lent) Commit() error             { return ErrNotYours }
func (l lent) Rollback() error           { return ErrNotYours }

func (l lent) Close() error {
	select {
	case l.closed <- struct{}{}:
	default:
	}
	return nil
}

func (l lent) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if err := l.announce(ctx, query); err != nil {
		return nil, err
	}
	if preparer, ok := l.Conn.(driver.ConnPrepareContext); ok {
		return preparer.PrepareContext(ctx, query)
	}
	return l.Prepare(query)
}

func (l lent) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if err := l.announce(ctx, query); err != nil {
		return nil, err
	}
	if execer, ok := l.Conn.(driver.ExecerContext); ok {
		return execer.ExecContext(ctx, query, args)
	}
	return nil, driver.ErrSkip
}

func (l lent) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := l.announce(ctx, query); err != nil {
		return nil, err
	}
	if queryer, ok := l.Conn.(driver.QueryerContext); ok {
		return queryer.QueryContext(ctx, query, args)
	}
	return nil, driver.ErrSkip
}

func (l lent) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := l.Conn.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}
