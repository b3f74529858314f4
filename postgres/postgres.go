// Package postgres is the PostgreSQL backend, for versions 14 and later. A
// program gets its driver from the package for its client: pgxdriver, pqdriver
// or sqlxdriver.
//
// Each statement of a file reaches the server as it was written, in a message of
// its own, and each file has a session of its own. The lock is an advisory lock.
// It and every setting end before the connection next falls idle, so a pooler in
// transaction mode needs no configuration.
package postgres

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/background"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

const dialect = sqltext.Postgres

// New returns a driver for a client library. It is for pgxdriver, pqdriver and
// sqlxdriver, which are what a program should call.
func New(client wire.Client) driver.Driver { return backend{client: client} }

// Offline returns a driver with no database, for writing scripts.
func Offline() driver.Driver { return backend{client: offline{}} }

type backend struct {
	client     wire.Client
	fleetShare *fleetShare
}

func (b backend) Backend() driver.Backend {
	return driver.Backend{
		Dialect: dialect, TransactionalDDL: true, Bare: true, CopiesRows: true, Tx: b.client.Tx(),
		Marker: background.Marker{}, Classifier: classifier{}, Inventory: inventory{},
		SessionSQL: "coalesce(" + currentValue(summarySetting) + ", '')",
	}
}

func (b backend) Connect(ctx context.Context) (driver.Conn, error) {
	borrowed, err := b.client.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{
		client: b.client, wire: borrowed, borrowedAt: time.Now(), fleetShare: b.fleetShare, lostRaces: lostRaces{},
	}, nil
}

type offline struct{}

func (offline) Acquire(context.Context) (wire.Conn, error) {
	return nil, errors.New("this driver is offline, and can only write scripts")
}

func (offline) Tx() reflect.Type { return nil }
