package scratch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
)

// apply runs a policy's units, together with the statements that verify adds to observe them.
func (db *Database) apply(ctx context.Context, conn tap.Conn, units []driver.Unit) (int, error) {
	parts, err := db.parts(units)
	if err != nil {
		return 0, &driver.StatementError{Message: err.Error(), Err: err}
	}
	if !db.watching {
		db.recorder = nil
	}
	failed, err := db.backend.apply(ctx, conn, parts)
	if refused, ok := errors.AsType[*driver.StatementError](err); ok {
		// Waiting longer is no remedy here, and the engine would try again.
		refused.Contended = false
	}
	if failed >= 0 {
		return failed, err
	}
	return len(units), err
}

func (b postgresBackend) apply(ctx context.Context, conn tap.Conn, parts []part) (int, error) {
	db := b.Database
	if err := db.installing.Wait(); err != nil {
		return 0, err
	}
	if db.watching {
		parts = db.instrument(parts)
	}
	sent := make([]driver.Unit, len(parts))
	for i, p := range parts {
		sent[i] = db.shared.withChecks(p).unit()
	}
	for next := 0; ; {
		committed, err := conn.Apply(ctx, sent[next:], driver.Attempt{LockWait: tap.Patience})
		if next += committed; next == len(parts) {
			return -1, err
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
		if refused.Code == sharedRoleCode {
			db.stopped = fmt.Errorf("%s: %w", failed.files(), ErrSharedObject)
		}
		return failed.origin, err
	}
}

// part is a unit whose statements have been read, or a piece of such a unit.
type part struct {
	// origin is the index of the policy's unit.
	origin  int
	steps   []step
	changes []driver.Change
	bare    bool

	// isolation is the unit's.
	isolation string

	// resumed is set if the part continues a file that an earlier part began.
	resumed bool

	// trial is set if the part is a trial of a down.
	trial *trial
}

type step struct {
	driver.Step
	statements []sqltext.Statement
}

// isCode reports whether the step is a function in Go, and has no statements.
func (s step) isCode() bool { return s.Func != nil || s.Batches != nil }

func (p part) runsCode() bool {
	return slices.ContainsFunc(p.steps, func(s step) bool {
		return slices.ContainsFunc(s.statements, func(statement sqltext.Statement) bool {
			return sqlwords.Of(statement).RunsCode()
		})
	})
}

// files names the part's migrations, or the first and last of many.
func (p part) files() string {
	var names []string
	for _, s := range p.steps {
		if s.isCode() {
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
	unit := driver.Unit{Changes: p.changes, Bare: p.bare, Isolation: p.isolation}
	for _, s := range p.steps {
		if !s.isCode() {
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
		parts[i] = part{origin: i, changes: unit.Changes, bare: unit.Bare, isolation: unit.Isolation, resumed: open}
		if db.pretending {
			parts[i].bare = false
			continue
		}
		for _, original := range unit.Steps {
			open = original.Continued || open && original.Name == ""
			s := step{Step: original}
			// A marked statement can be observed only if it runs in place, however many rows the
			// migrations have seeded.
			s.InPlace = true
			statements, err := sqlledger.Statements(original)
			if err != nil {
				return nil, err
			}
			s.statements = slices.DeleteFunc(statements, func(s sqltext.Statement) bool { return !db.backend.admit(s) })
			parts[i].steps = append(parts[i].steps, s)
		}
	}
	return parts, nil
}

// apart splits parts so that some migrations get a transaction of their own. Before each
// migration but the first, it calls commits to ask whether the steps so far should be
// committed.
func apart(parts []part, commits func(ran, rest []step) bool) []part {
	var pieces []part
	for _, p := range parts {
		for end := 1; end < len(p.steps); end++ {
			if last := p.steps[end-1]; last.Name != "" && !last.Continued && commits(p.steps[:end], p.steps[end:]) {
				pieces = append(pieces, part{origin: p.origin, steps: p.steps[:end:end], bare: p.bare,
					resumed: p.resumed})
				p.steps, p.resumed, end = p.steps[end:], false, 0
			}
		}
		pieces = append(pieces, p)
	}
	return pieces
}

func everyMigration(_, _ []step) bool { return true }

// beforeNeedOfWork reports whether the next migration has to wait for the background work
// of an earlier one. A run commits at that point, since the work cannot begin before the
// commit.
func beforeNeedOfWork(ran, rest []step) bool {
	var tables sqlwords.Words
	for _, s := range ran {
		for _, statement := range s.statements {
			if statement.Mark == 0 {
				continue
			}
			words := sqlwords.Of(statement)
			if len(rest[0].After) > 0 || words.StartsWith("drop", "reindex") {
				return true // These name only an index.
			}
			tables = append(tables, words.After("update", "from", "into", "on", "table", "only", "join",
				"references")...)
		}
	}
	return slices.ContainsFunc(rest[0].statements, func(s sqltext.Statement) bool {
		return len(tables) > 0 && sqlwords.Of(s).Has(tables...)
	})
}
