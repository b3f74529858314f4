// Package privateconn labels a pgx connection that only pawl uses. Its session has
// no settings of an application's that pawl would have to keep.
package privateconn

import (
	"context"

	"github.com/jackc/pgx/v5"
)

const key = "pawl.private"

// Label labels a connection as private. It can be used as a pool's AfterConnect.
func Label(_ context.Context, conn *pgx.Conn) error {
	conn.PgConn().CustomData()[key] = true
	return nil
}

// Is reports whether a connection has been labelled.
func Is(conn *pgx.Conn) bool { return conn.PgConn().CustomData()[key] != nil }
