// Package pqdriver is the PostgreSQL driver for programs that use lib/pq.
package pqdriver

import (
	"database/sql"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/postgres/internal/pqwire"
)

// New returns a driver that borrows one connection at a time from db, and never
// closes it. Migrations written in Go get a *sql.Tx. If db is wrapped, for
// tracing say, statements go through the wrapper one at a time.
func New(db *sql.DB) driver.Driver {
	return postgres.New(pqwire.Client(db))
}
