package mysql

import (
	"context"
	"database/sql"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// spare is a second connection to the same server, for one call to Apply. It
// watches statements, records progress while a file has tables locked, and
// becomes the next file's session.
type spare struct {
	sql *sql.Conn

	// lacking is set if the pool has none to give.
	lacking bool
}

// borrowSpare returns the spare connection, or nil if the pool has none to give. It is called
// before a statement is sent, because once that statement waits, the program's own queries pile up
// and exhaust the pool.
func (c *conn) borrowSpare(ctx context.Context, patience time.Duration) *sql.Conn {
	stats := c.pool.Stats()
	if c.spare.sql != nil || c.spare.lacking || stats.MaxOpenConnections == 1 {
		return c.spare.sql
	}
	if stats.MaxOpenConnections == 0 || stats.InUse < stats.MaxOpenConnections {
		patience = askFor
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if c.spare.sql, _ = c.pool.Conn(limited); c.spare.sql != nil {
		if same, err := c.spare.ask(ctx, "SELECT "+c.lock.isOwnSession()); err != nil || same[0][0] != "1" {
			c.spare.release()
		}
	}
	c.spare.lacking = c.spare.sql == nil
	return c.spare.sql
}

// askFor bounds a query on the spare connection.
const askFor = 5 * time.Second

func (s *spare) ask(ctx context.Context, query string) (driver.Rows, error) {
	// Cancelling a query would cost the pool its connection.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askFor)
	defer cancel()
	return sqlledger.Query(ctx, s.sql, query)
}

func (s *spare) release() {
	if s.sql != nil {
		s.sql.Close()
	}
	*s = spare{}
}
