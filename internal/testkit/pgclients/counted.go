package pgclients

import (
	"context"
	"sync/atomic"

	"github.com/pawlmigrate/pawl/driver"
)

// Counted is a driver that counts the connections that are borrowed from it.
type Counted struct {
	driver.Driver
	Connections atomic.Int64
}

// Connect implements [driver.Driver].
func (c *Counted) Connect(ctx context.Context) (driver.Conn, error) {
	c.Connections.Add(1)
	return c.Driver.Connect(ctx)
}
