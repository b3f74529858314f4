// Package sqlwire reaches PostgreSQL through database/sql.
package sqlwire

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"net/url"
	"reflect"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// Client lends the connections of a *sql.DB.
type Client struct {
	DB     *sql.DB
	Decode func(err error) *driver.StatementError

	// Adapt may return a more capable connection, once it has seen the driver's connection underneath.
	Adapt func(conn *Conn, raw sqldriver.Conn) wire.Conn
}

// Tx implements [wire.Client].
func (c Client) Tx() reflect.Type { return reflect.TypeFor[*sql.Tx]() }

// Acquire implements [wire.Client].
func (c Client) Acquire(ctx context.Context) (wire.Conn, error) {
	var borrowed *sql.Conn
	connecting := start(ctx, func() (err error) {
		borrowed, err = c.DB.Conn(ctx)
		return err
	})
	if !connecting.wait(ctx) {
		go connecting.then(func() {
			if borrowed != nil {
				_ = borrowed.Close()
			}
		})
		return nil, ctx.Err()
	} else if connecting.err != nil {
		if _, ok := errors.AsType[*url.Error](connecting.err); ok {
			// The error's text quotes the URL, password included. The client parses the URL only now.
			return nil, errors.New("the URL cannot be parsed: percent-encode any @, /, ?, # or % in the password")
		}
		return nil, connecting.err
	}
	var adapted wire.Conn
	err := borrowed.Raw(func(raw any) error {
		driverConn, _ := raw.(sqldriver.Conn)
		_, executes := raw.(sqldriver.ExecerContext)
		adapted = c.Adapt(&Conn{SQL: borrowed, client: c, onlyPrepares: !executes}, driverConn)
		return nil
	})
	return adapted, err
}
