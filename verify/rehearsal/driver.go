package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// patience replaces the lock budget and the idle timeout. Nobody else uses a
// scratch database, and a second attempt would be observed twice.
const patience = 10 * time.Minute

type watchedDriver struct {
	driver.Driver
	db *Database
}

func (d watchedDriver) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := d.Driver.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn, conn.(driver.Querier), conn.(driver.TableLister), d.db}, nil
}

type watchedConn struct {
	driver.Conn
	driver.Querier
	driver.TableLister
	db *Database
}

func (c watchedConn) Read(ctx context.Context, ledger driver.Ledger) (driver.State, error) {
	c.db.ledger = ledger
	return c.Conn.Read(ctx, ledger)
}

func (c watchedConn) Lock(ctx context.Context, ledger driver.Ledger, request driver.LockRequest) (driver.State, error) {
	request.IdleTimeout = patience
	return c.Conn.Lock(ctx, ledger, request)
}

func (c watchedConn) Apply(ctx context.Context, units []driver.Unit, _ driver.Attempt) (int, error) {
	parts, err := c.db.parts(units)
	if err != nil {
		return 0, &driver.StatementError{Message: err.Error(), Err: err}
	}
	if c.db.watching {
		parts = c.db.recorder.instrument(parts)
	} else {
		c.db.recorder = nil
	}
	sent := make([]driver.Unit, len(parts))
	for i, p := range parts {
		sent[i] = c.db.shared.guarded(p).unit()
	}
	committed, err := c.Conn.Apply(ctx, sent, driver.Attempt{LockWait: patience})
	if refused, ok := errors.AsType[*driver.StatementError](err); ok {
		// Waiting longer is no remedy here, and the engine would try again.
		refused.Contended = false
		if refused.Code == sharedRoleCode {
			c.db.stopped = fmt.Errorf("%s: %w", parts[committed].files(), ErrSharedRole)
		}
	}
	if committed < len(parts) {
		return parts[committed].origin, err
	}
	return len(units), err
}

// part is a unit whose statements have been read, or a piece of one.
type part struct {
	// origin is the index of the policy's unit.
	origin  int
	steps   []step
	changes []driver.Change
	bare    bool
}

type step struct {
	driver.Step
	statements []sqltext.Statement
}

func (p part) runsCode() bool {
	return slices.ContainsFunc(p.steps, func(s step) bool {
		return slices.ContainsFunc(s.statements, func(statement sqltext.Statement) bool { return WordsOf(statement).runsCode() })
	})
}

// files names the part's migrations, or the first and last of many.
func (p part) files() string {
	var names []string
	for _, s := range p.steps {
		if s.Func != nil {
			names = append(names, s.Name)
		}
		for _, statement := range s.statements {
			if statement.Line > 0 {
				names = append(names, statement.File)
			}
		}
	}
	if names = slices.Compact(names); len(names) > 1 {
		return names[0] + " to " + names[len(names)-1]
	}
	return strings.Join(names, "")
}

func (p part) unit() driver.Unit {
	unit := driver.Unit{Changes: p.changes, Bare: p.bare}
	for _, s := range p.steps {
		if s.Func == nil {
			s.Statements = driver.Statements(s.statements...)
		}
		unit.Steps = append(unit.Steps, s.Step)
	}
	return unit
}

func (db *Database) parts(units []driver.Unit) ([]part, error) {
	parts := make([]part, len(units))
	for i, unit := range units {
		parts[i] = part{origin: i, changes: unit.Changes, bare: unit.Bare}
		for _, original := range unit.Steps {
			s := step{Step: original}
			if s.Func == nil {
				for statement, err := range s.Statements {
					if err != nil {
						return nil, err
					}
					if db.admit(statement) {
						s.statements = append(s.statements, statement)
					}
				}
			}
			parts[i].steps = append(parts[i].steps, s)
		}
	}
	return parts, nil
}

// apart gives each migration a transaction of its own.
func apart(parts []part) []part {
	var pieces []part
	for _, p := range parts {
		for {
			end := 1 + slices.IndexFunc(p.steps, func(s step) bool { return s.Name != "" && !s.Continued })
			if end == 0 || end == len(p.steps) {
				break
			}
			pieces = append(pieces, part{origin: p.origin, steps: p.steps[:end:end], bare: p.bare})
			p.steps = p.steps[end:]
		}
		pieces = append(pieces, p)
	}
	return pieces
}
