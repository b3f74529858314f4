// Package sqlite is the driver for SQLite. It imports no client: open the
// database with modernc.org/sqlite or github.com/mattn/go-sqlite3, and pass it
// to [New].
//
// The lock is a file beside the database, named after it with "-pawl" added,
// which is there only while a run is in progress. The system releases it if the
// process dies. Reading and the gate write nothing, and work on a read-only file.
//
// The driver waits for SQLite's own locks, whatever the connection's
// busy_timeout, and stops waiting when the context ends.
//
// # Foreign keys
//
// Where they are on, dropping a table would delete its children's rows, which
// ruins the usual rebuild (create, copy, drop, rename). So a transaction that
// drops a table runs with them off, and they are checked before it commits.
// If one of its statements turns out to need a key's action, such as ON DELETE
// CASCADE, the transaction runs again with them on, or is refused if the drop
// would then touch a child's rows.
//
// # In-memory databases
//
// Each connection to ":memory:" is a database of its own, so call
// SetMaxOpenConns(1) on the pool. The driver never discards a connection that
// it can clean.
package sqlite

import (
	"context"
	"database/sql"
	"reflect"
	"sync/atomic"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

const (
	dialect = sqltext.SQLite
	schema  = "main"
	now     = "strftime('%Y-%m-%d %H:%M:%f', 'now')"
)

var flavor = sqlledger.Flavor{
	Dialect:    dialect,
	Version64:  "INTEGER",
	Text:       "TEXT",
	AppliedAt:  "TEXT NOT NULL DEFAULT (" + now + ")",
	Time:       "TEXT",
	Now:        now,
	Clock:      now,
	OnConflict: "ON CONFLICT DO UPDATE SET",
	NoTable:    func(err error) bool { return says(err, "no such table: ") },
	NoColumn:   func(err error) bool { return says(err, "no such column: ") },
}

// New returns a driver that borrows a connection from db for each call. A
// migration written in Go gets a *sql.Tx. The driver is also a
// [driver.Scripter], for the sqlite3 shell.
func New(db *sql.DB) driver.Driver { return &database{db: db} }

type database struct {
	db *sql.DB

	// own holds the pragmas of the latest connection, for writing a script.
	own atomic.Pointer[settings]
}

func (*database) Backend() driver.Backend {
	return driver.Backend{
		Dialect: dialect, TransactionalDDL: true, Bare: true, Tx: reflect.TypeFor[*sql.Tx](),
		Classifier: classifier{}, SessionSQL: sessionSQL, Marker: &workFlavor,
	}
}

func (d *database) Connect(ctx context.Context) (driver.Conn, error) {
	c := &conn{own: settings{}, beforeLoan: settings{}, beforeRun: settings{}, beforeFile: settings{}}
	// A client runs its DSN's pragmas as it connects, and they can meet a lock.
	err := sqlledger.Poll(ctx, sqlledger.Forever, func() (err error) {
		c.sql, err = d.db.Conn(ctx)
		return wrapIfBusy(err)
	})
	if err != nil {
		return nil, err
	}
	// Neither a context nor the lock budget could cut SQLite's own waiting short.
	if err = c.change(ctx, c.beforeLoan, "busy_timeout", "0"); err == nil {
		err = c.save(ctx, c.own, "foreign_keys", "recursive_triggers", "case_sensitive_like")
	}
	if err != nil {
		_ = c.Close(ctx)
		return nil, err
	}
	d.own.Store(new(c.own))
	return c, nil
}
