// Package mysql is the driver for MySQL and MariaDB, on
// github.com/go-sql-driver/mysql. The DSN needs no flags.
//
// DDL commits by itself on these servers, so a failed migration cannot be rolled
// back. Use the stepwise policy, which records its progress statement by
// statement; the others refuse this driver.
//
// The lock is GET_LOCK, under a name that is particular to the database. It is
// held by the connection that runs the statements, so it lasts for as long as
// one of them does, even if the process has died.
//
// The server cannot wait less than a second for a metadata lock. To keep to the
// lock budget, the driver watches its statement from a second connection of the
// pool, and interrupts it when it has waited long enough. A pool of one works,
// with longer waits.
//
// A connection that has run a migration is closed rather than handed back, and
// the next file gets another, so nothing that a file did to its session reaches
// the next file or the pool.
package mysql

import (
	"context"
	"database/sql"
	"reflect"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

const dialect = sqltext.MySQL

var flavor = sqlledger.Flavor{
	Dialect:    dialect,
	Version64:  "BIGINT",
	Text:       "MEDIUMTEXT",
	AppliedAt:  "DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6)",
	Options:    " ENGINE = InnoDB DEFAULT CHARSET = utf8mb4",
	Time:       "DATETIME(6)",
	Now:        "UTC_TIMESTAMP(6)",
	Clock:      "UTC_TIMESTAMP(6)",
	OnConflict: "ON DUPLICATE KEY UPDATE",
	NoTable:    func(err error) bool { return number(err) == noSuchTable || number(err) == unknownDatabase },
	NoColumn:   func(err error) bool { return number(err) == unknownColumn },
}

// New returns a driver that borrows a connection from db for each call. A
// migration written in Go gets a *sql.Tx. The driver is also a
// [driver.Scripter], for the mysql and mariadb shells.
func New(db *sql.DB) driver.Driver { return database{db} }

type database struct{ db *sql.DB }

func (database) Backend() driver.Backend {
	return driver.Backend{
		Dialect: dialect, Bare: true, Tx: reflect.TypeFor[*sql.Tx](), Classifier: classifier{}, SessionSQL: sessionSQL,
		Marker: &workFlavor,
	}
}

func (d database) Connect(ctx context.Context) (driver.Conn, error) {
	borrowed, err := d.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{pool: d.db, sql: borrowed}, nil
}
