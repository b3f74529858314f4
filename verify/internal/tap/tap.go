// Package tap wraps a driver, so that verify can see and change what a policy asks of it.
package tap

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

// Driver passes everything on to the driver that it embeds, except where a field says otherwise.
type Driver struct {
	driver.Driver

	// Tx is the transaction type that Backend reports.
	Tx reflect.Type

	// OwnSchema keeps the policy in the connection's schema, even if the policy names another.
	OwnSchema bool

	// OnRead is called each time the version tables are read.
	OnRead func(driver.Ledger, driver.State)

	// Apply is called in place of the connection's own Apply.
	Apply func(ctx context.Context, conn Conn, units []driver.Unit) (committed int, err error)
}

// Conn is a connection of the wrapped driver.
type Conn interface {
	driver.Conn
	driver.Querier
}

// Backend implements [driver.Driver].
func (d Driver) Backend() driver.Backend {
	backend := d.Driver.Backend()
	if d.Tx != nil {
		backend.Tx = d.Tx
	}
	return backend
}

// Connect returns an unwrapped connection of the driver. It fails if that connection
// cannot do all that verify needs.
func Connect(ctx context.Context, drv driver.Driver) (Conn, error) {
	plain, err := drv.Connect(ctx)
	if err != nil {
		return nil, err
	}
	capable, ok := plain.(Conn)
	if !ok {
		err := fmt.Errorf("verify needs a driver that answers queries (a driver.Querier): %w", errors.ErrUnsupported)
		return nil, errors.Join(err, plain.Close(ctx))
	}
	return capable, nil
}

// Connect implements [driver.Driver].
func (d Driver) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := Connect(ctx, d.Driver)
	if err != nil {
		return nil, err
	}
	if worker, ok := inner.(driver.Worker); ok {
		return workingConn{conn{inner, d}, worker}, nil
	}
	return conn{inner, d}, nil
}

type workingConn struct {
	conn
	driver.Worker
}

type conn struct {
	Conn
	tap Driver
}

func (c conn) ledger(asked driver.Ledger) driver.Ledger {
	if c.tap.OwnSchema {
		asked.Schema = ""
	}
	return asked
}

func (c conn) Read(ctx context.Context, ledger driver.Ledger) (driver.State, error) {
	state, err := c.Conn.Read(ctx, c.ledger(ledger))
	if c.tap.OnRead != nil {
		c.tap.OnRead(ledger, state)
	}
	return state, err
}

// Lock lengthens the idle timeout, since verify may take its time between two statements.
func (c conn) Lock(ctx context.Context, ledger driver.Ledger, request driver.LockRequest) (driver.State, error) {
	request.IdleTimeout = Patience
	return c.Conn.Lock(ctx, c.ledger(ledger), request)
}

// ListTables returns no tables if the driver cannot list them. That is safe, since a
// scratch database has no history to protect.
func (c conn) ListTables(ctx context.Context, search driver.TableSearch) ([]driver.ListedTable, error) {
	if lister, ok := c.Conn.(driver.TableLister); ok {
		return lister.ListTables(ctx, search)
	}
	return nil, nil
}

func (c conn) Apply(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (int, error) {
	if c.tap.Apply == nil {
		return c.Conn.Apply(ctx, units, attempt)
	}
	return c.tap.Apply(ctx, c.Conn, units)
}

// Patience is the time limit that replaces the lock budget and the idle timeout. It is
// long because nobody else uses a scratch database, and because a statement that was
// retried would be observed twice.
const Patience = 10 * time.Minute
