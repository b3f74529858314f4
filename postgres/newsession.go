package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// No reset gives a custom setting back its NULL, finds what replaces a default that has been removed, or has a
// routine look up a column's type again. Only a new session does. pawl changes session only if the connection
// is its own, or its pool can spare it.

// poolCanSpare reports whether the connection is one of many, and the caller has left nothing in its session.
// A program that has taken a role there, for example, expects all of its files to run in that role.
func (c *conn) poolCanSpare() bool {
	s, held := &c.session, c.session.baseline
	if s.pooled || held == nil || !c.wire.IsOneOfMany() {
		return false
	}
	for name, value := range held.Settings {
		isPawls := s.imposed[name] != "" || s.timeouts[name] != ""
		if !isPawls && name != "session_authorization" && (name != "role" || value != "none") {
			return false
		}
	}
	return len(held.Objects)+len(held.Channels) == 0 && len(held.Locks) <= len(c.tables.locks())
}

// stopForNewSession makes the unit that has just been written the last, if the next file needs a new session.
// The policy will then decide again, so the unit must end a numbered migration's up.
func (a *application) stopForNewSession() error {
	c, s, end := a.conn, &a.conn.session, a.origin.unit+1
	isUp := func(step driver.Step) bool { return step.Version > 0 && step.Scope != driver.DownScope }
	// A pool's other connections may be older than a default that a file has changed.
	mayChange := c.wire.IsPrivate() || c.poolCanSpare() && !s.code.has(altersDefaults)
	if end == len(a.units) || a.writer.file.open || !mayChange || s.pooled ||
		!slices.ContainsFunc(a.units[end-1].Steps, isUp) {
		return nil
	}
	needed := a.writer.removedDefaults || s.code.has(copiesTypes)
	if !needed && s.code.writesSettings() {
		emptied, err := a.ask(recording, emptiedSQL(s.asked))
		if err != nil {
			return err
		}
		needed = len(emptied) > 0
	}
	if needed && !c.wire.IsPrivate() {
		// The server lists no custom settings, so the caller's show only when they are asked for by name.
		var later code
		for _, unit := range a.units[end:] {
			for statement := range statementsOf(unit.Steps...) {
				later.read = union(later.read, codeIn(statement.SQL).read...)
			}
		}
		if _, err := a.expect(recording, &later, false); err != nil {
			return err
		}
		needed = c.poolCanSpare()
	}
	if needed {
		a.units = a.units[:end]
	}
	return nil
}

func emptiedSQL(names []string) string {
	return "SELECT 1 FROM unnest(" + array(names) + ") name WHERE current_setting(name, true) = ''"
}

// leavesTrace reports whether the pool should replace the connection, lest its next user read an empty
// string for a setting that only a file has set, or get this schema's types in a shared routine. After a
// rollback, another connection may change the types, and the next file may then come back to this one.
func (c *conn) leavesTrace(ctx context.Context) bool {
	s := &c.session
	switch mayChange := c.wire.IsPrivate() && !s.pooled || c.poolCanSpare(); {
	case !mayChange:
		return false
	case c.tables.ledger.Schema != "" && s.code.has(sharesTypes), c.undone && s.code.has(copiesTypes):
		return true
	case !s.code.writesSettings():
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpFor)
	defer cancel()
	answers, err := c.rows(ctx, emptiedSQL(s.asked))
	return err != nil || len(answers[0]) > 0
}

// countWear adds this run's time to the fleet's, and reports whether the connection is due to be replaced.
// A session keeps its plans for every tenant's routines and foreign keys, even dropped ones, and goes through them
// all at each change of a schema. Going by the time of use keeps both that cost and the cost of connecting to a
// fixed share of the work.
func (c *conn) countWear() (isWorn bool) {
	const lifetime = int64(2 * time.Second)

	if mayHaveRunCode := c.session.baseline != nil; c.fleetShare == nil || !mayHaveRunCode {
		return false
	}
	used := int64(time.Since(c.borrowedAt))
	endsLifetime := c.fleetShare.used.Add(used)%lifetime < used
	return endsLifetime && (c.wire.IsPrivate() || c.poolCanSpare())
}

// reconnect replaces the connection, and asks the engine to take the lock again.
func (c *conn) reconnect(ctx context.Context) (err error) {
	if err = c.Unlock(ctx); err != nil {
		return err
	}
	c.wire.Release(ctx, wire.Reset)
	// The old session counts against a limit on connections until its process has gone.
	for pause := time.Millisecond; ; pause *= 2 {
		c.wire, err = c.client.Acquire(ctx)
		refused, ok := errors.AsType[wire.StateError](err)
		if !ok || refused.SQLState() != tooManyConnections || pause > time.Second {
			return cmp.Or(err, driver.ErrMoved)
		}
		time.Sleep(pause)
	}
}

const tooManyConnections = "53300"
