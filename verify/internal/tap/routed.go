package tap

import (
	"context"
	"errors"

	"github.com/pawlmigrate/pawl/driver"
)

// Routed is a driver that connects to whichever database the context names. So a policy can
// read its files once, and then run on any number of scratch databases.
type Routed struct {
	// Like describes those databases.
	Like driver.Backend

	// Scripter serves a policy that writes a script, which needs no database.
	driver.Scripter
}

type routeKey struct{}

// Route returns a context in which a [Routed] driver connects through drv.
func Route(ctx context.Context, drv driver.Driver) context.Context {
	return context.WithValue(ctx, routeKey{}, drv)
}

// Backend implements [driver.Driver].
func (r Routed) Backend() driver.Backend { return r.Like }

// Connect implements [driver.Driver].
func (r Routed) Connect(ctx context.Context) (driver.Conn, error) {
	drv, ok := ctx.Value(routeKey{}).(driver.Driver)
	if !ok {
		return nil, errors.New("verify: a migrator must connect with the context that it was given")
	}
	return drv.Connect(ctx)
}
