package pgclients

import (
	"context"
	"database/sql/driver"
)

// traced wraps connections as tracing libraries do: the client's own type is
// hidden, and rows have no further result sets.
func traced(via connector) connector {
	return func(url string) (driver.Connector, error) {
		inner, err := via(url)
		return tracedConnector{inner}, err
	}
}

type tracedConnector struct{ driver.Connector }

func (c tracedConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return tracedConn{conn.(fullConn)}, nil
}

type fullConn interface {
	driver.Conn
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.SessionResetter
}

type tracedConn struct{ fullConn }

func (c tracedConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.fullConn.QueryContext(ctx, query, args)
	return struct{ driver.Rows }{rows}, err
}
