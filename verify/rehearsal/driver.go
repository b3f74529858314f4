package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
)

// apply runs a policy's units, with all that verify adds to them.
func (db *Database) apply(ctx context.Context, conn tap.Conn, units []driver.Unit) (int, error) {
	parts, err := db.parts(units)
	if err != nil {
		return 0, &driver.StatementError{Message: err.Error(), Err: err}
	}
	if db.watching {
		parts = db.instrument(parts)
	} else {
		db.recorder = nil
	}
	sent := make([]driver.Unit, len(parts))
	for i, p := range parts {
		sent[i] = db.shared.guarded(p).unit()
	}
	for next := 0; ; {
		committed, err := conn.Apply(ctx, sent[next:], driver.Attempt{LockWait: tap.Patience})
		if next += committed; next == len(parts) {
			return len(units), err
		}
		failed := parts[next]
		refused, isRefusal := errors.AsType[*driver.StatementError](err)
		if !isRefusal {
			return failed.origin, err
		}
		if failed.trial != nil && ctx.Err() == nil {
			db.recorder.noteFailure(failed.trial, err)
			parts[next] = db.afterFailedTrial(failed)
			sent[next] = parts[next].unit()
			continue
		}
		// Waiting longer is no remedy here, and the engine would try again.
		refused.Contended = false
		if refused.Code == sharedRoleCode {
			db.stopped = fmt.Errorf("%s: %w", failed.files(), ErrSharedRole)
		}
		return failed.origin, err
	}
}

// part is a unit whose statements have been read, or a piece of one.
type part struct {
	// origin is the index of the policy's unit.
	origin  int
	steps   []step
	changes []driver.Change
	bare    bool

	// resumed is set if an earlier part has begun its file.
	resumed bool

	// trial is set if the part is one.
	trial *trial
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
	open := false
	for i, unit := range units {
		parts[i] = part{origin: i, changes: unit.Changes, bare: unit.Bare, resumed: open}
		for _, original := range unit.Steps {
			open = original.Continued || open && original.Name == ""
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
