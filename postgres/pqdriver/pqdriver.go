// Package pqdriver is the PostgreSQL driver for programs that use lib/pq.
package pqdriver

import (
	"database/sql"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/postgres/internal/pqwire"
)

// New returns a driver that borrows a connection from db, and never closes db.
// While it migrates it borrows a second, if there is one to spare, to watch for
// lock waits. Migrations written in Go get a *sql.Tx.
func New(db *sql.DB) driver.Driver {
	return postgres.New(pqwire.Client(db))
}
