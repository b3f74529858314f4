package postgres

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// fleetShare is what the runs in many schemas of one database share.
type fleetShare struct {
	schemas []string

	// companions has a slot for each run that can be under way. A slot holds an idle
	// connection for a watcher, or nil. Connecting for each run would cost more than a small migration.
	companions chan wire.Conn

	// alive ends when the runs have ended.
	alive context.Context //nolint:containedctx // It is the lifetime of what is shared.

	// stored is what the routines of every schema could do, as the first run that asked found them.
	stored atomic.Pointer[code]

	// probed is set once a run has found that no stored expression changes the session.
	probed atomic.Bool

	// outside is an array of the schemas that are not the fleet's, once a run has asked.
	outside atomic.Pointer[string]

	// onPath has those of the fleet's schemas that are on the caller's search path, once a run has asked.
	onPath atomic.Pointer[[]string]

	// used is how long the runs that may have run code have had their connections, in all.
	used atomic.Int64

	// precedents maps the digest of a history to its *precedent.
	precedents sync.Map
}

// Share implements [driver.Sharer].
func (b backend) Share(schemas []string, atOnce int) (driver.SharedDriver, func()) {
	alive, end := context.WithCancel(context.Background())
	b.fleetShare = &fleetShare{schemas: schemas, companions: make(chan wire.Conn, atOnce), alive: alive}
	for range atOnce {
		b.fleetShare.companions <- nil
	}
	return b, func() {
		end()
		b.fleetShare.closeIdle()
	}
}

// schemasOutsideFleet returns an SQL literal: the array of the OIDs of the schemas that are no tenant's.
func (c *conn) schemasOutsideFleet(ctx context.Context) (string, error) {
	if known := c.fleetShare.outside.Load(); known != nil {
		return *known, nil
	}
	answers, err := c.rows(ctx, "SELECT ARRAY(SELECT oid FROM pg_catalog.pg_namespace WHERE nspname !~ '^pg_' "+
		"AND nspname NOT IN (SELECT unnest("+array(c.fleetShare.schemas)+")))::text")
	if err != nil {
		return "", err
	}
	outside := quoteText(answers[0][0][0]) + "::oid[]"
	c.fleetShare.outside.Store(&outside)
	return outside, nil
}

// isTenantsNeighbour reports whether the run is for a target that the others have on their search path.
func (c *conn) isTenantsNeighbour(ctx context.Context) (bool, error) {
	if c.fleetShare == nil {
		return false, nil
	}
	if c.fleetShare.onPath.Load() == nil {
		path, err := c.firstColumn(ctx, "SELECT unnest(current_schemas(false))::text")
		if err != nil {
			return false, err
		}
		path = slices.DeleteFunc(path, func(schema string) bool { return !slices.Contains(c.fleetShare.schemas, schema) })
		c.fleetShare.onPath.Store(&path)
	}
	return slices.Contains(*c.fleetShare.onPath.Load(), c.tables.schema), nil
}

// companion returns the function that gets a watcher its connection.
func (c *conn) companion() func(context.Context) (wire.Conn, error) {
	b, connect := c.fleetShare, c.wire.Companion()
	if _, connectsOutsidePool := c.wire.(wire.Pipeliner); b == nil || !connectsOutsidePool {
		return connect
	}
	return func(ctx context.Context) (kept wire.Conn, err error) {
		select {
		case kept = <-b.companions:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		// The server may have closed a connection while it was idle.
		if kept != nil && kept.Query(context.WithoutCancel(ctx), []string{""}, nil) != nil {
			kept.Release(ctx, wire.Broken)
			kept = nil
		}
		if kept == nil {
			// The connection is worth having even if this run ends first.
			if kept, err = connect(b.alive); err != nil {
				b.companions <- nil
				return nil, err
			}
		}
		return keptConn{kept, b}, nil
	}
}

// keptConn goes back to its slot when it is released.
type keptConn struct {
	wire.Conn
	fleetShare *fleetShare
}

func (k keptConn) Release(ctx context.Context, condition wire.Condition) {
	if condition == wire.Clean {
		k.fleetShare.companions <- k.Conn
	} else {
		k.Conn.Release(ctx, condition)
		k.fleetShare.companions <- nil
	}
	if k.fleetShare.alive.Err() != nil {
		k.fleetShare.closeIdle()
	}
}

func (b *fleetShare) closeIdle() {
	for {
		select {
		case idle := <-b.companions:
			if idle != nil {
				idle.Release(b.alive, wire.Clean)
			}
		default:
			return
		}
	}
}
