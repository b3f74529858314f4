package postgres

import (
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// No reset gives a custom setting back its NULL, or finds what replaces a default that has been removed. Only
// a new session does. pawl changes session only if the connection is its own, and so holds nothing of a caller's.

// stopForNewSession makes the unit that has just been written the last, if the next file needs a new session.
// The policy will then decide again, so the unit must end a numbered migration's up.
func (a *application) stopForNewSession() error {
	c, s, end := a.conn, &a.conn.session, a.origin.unit+1
	isUp := func(step driver.Step) bool { return step.Version > 0 && step.Scope != driver.DownScope }
	if end == len(a.units) || a.writer.file.open || !c.wire.IsPrivate() || s.pooled ||
		!slices.ContainsFunc(a.units[end-1].Steps, isUp) {
		return nil
	}
	needed := a.writer.removedDefaults
	if !needed && (len(s.code.written) > 0 || s.code.has(computesNames)) {
		emptied, err := a.ask(recording,
			"SELECT 1 FROM unnest("+array(s.asked)+") name WHERE current_setting(name, true) = ''")
		if err != nil {
			return err
		}
		needed = len(emptied) > 0
	}
	if needed {
		a.units = a.units[:end]
	}
	return nil
}

// reconnect replaces the connection, and asks the engine to take the lock again.
func (c *conn) reconnect(ctx context.Context) (err error) {
	if err = c.Unlock(ctx); err != nil {
		return err
	}
	c.wire.Release(ctx, wire.Reset)
	if c.wire, err = c.client.Acquire(ctx); err != nil {
		return err
	}
	return driver.ErrMoved
}
