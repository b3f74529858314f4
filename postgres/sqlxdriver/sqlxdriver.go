// Package sqlxdriver is the PostgreSQL driver for programs that use sqlx, over
// either lib/pq or pgx.
package sqlxdriver

import (
	"cmp"
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"reflect"

	"github.com/jmoiron/sqlx"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/postgres/internal/pgxwire"
	"github.com/pawlmigrate/pawl/postgres/internal/pqwire"
	"github.com/pawlmigrate/pawl/postgres/internal/sqlwire"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// New returns a driver that borrows a connection from db, and never closes db. While it
// migrates it uses a second, if it can get one, to watch for lock waits.
// Migrations written in Go get a *sqlx.Tx, with db's name mapping.
func New(db *sqlx.DB) driver.Driver {
	return postgres.New(client{sqlwire.Client{
		DB: db.DB,
		Decode: func(err error) *driver.StatementError {
			return cmp.Or(pqwire.Decode(err), pgxwire.Decode(err))
		},
		Adapt: func(conn *sqlwire.Conn, raw sqldriver.Conn) wire.Conn {
			pqwire.Adapt(conn, raw)
			conn.Lend = func(ctx context.Context, lent *sql.DB, fn func(tx any) error) error {
				return lend(ctx, *db, lent, fn)
			}
			return pgxwire.Adapt(conn, raw)
		},
	}})
}

type client struct{ sqlwire.Client }

func (client) Tx() reflect.Type { return reflect.TypeFor[*sqlx.Tx]() }

// lend takes a copy of the caller's sqlx.DB, for its name mapping.
func lend(ctx context.Context, db sqlx.DB, lent *sql.DB, fn func(tx any) error) error {
	db.DB = lent
	tx, err := db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	return fn(tx)
}
