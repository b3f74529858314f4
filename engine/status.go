package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/minbuild"
)

// Status compares a database with this build.
type Status struct {
	// Schema is where the version table is, or will be.
	Schema string `json:"schema,omitempty"`

	// Version is the version that the database records, or 0 if it records none.
	Version int64 `json:"version"`

	// Build is the version of this build.
	Build int64 `json:"build"`

	// MinBuild is the oldest build that the database admits, or 0 for any.
	MinBuild int64 `json:"min_build,omitempty"`

	// Gate is what Check would answer if it did not wait.
	Gate error `json:"-"`

	Migrations []MigrationStatus `json:"migrations"`

	// Work is the background work that is unfinished. Its migrations count as applied.
	Work []JobStatus `json:"work,omitempty"`

	// Notes are any further remarks from the policy.
	Notes []string `json:"notes,omitempty"`

	// LockHolders are the sessions that are migrating the database now. A fleet does not look for them.
	LockHolders []driver.Session `json:"lock_holders,omitempty"`
}

// MigrationStatus is one migration, as the build or the database knows it.
type MigrationStatus struct {
	Version   int64     `json:"version"`
	Name      string    `json:"name"`
	State     State     `json:"state"`
	AppliedAt time.Time `json:"applied_at,omitzero"`

	// Account is nil if the record has none, as when an older build made it.
	Account *driver.Account `json:"account,omitempty"`

	// Repeatable is set for a file that has no number. Its Version is 0.
	Repeatable bool `json:"repeatable,omitempty"`
}

// State is where a migration stands.
type State string

// The states of a migration.
const (
	Applied     State = "applied"     // recorded, and the file still matches
	Pending     State = "pending"     // in this build, and yet to run
	Changed     State = "changed"     // recorded, but the file has been edited since
	Unknown     State = "unknown"     // recorded by another build
	Interrupted State = "interrupted" // begun outside a transaction, and not finished
)

// Status reports on the database without locking or writing anything.
func (e *Engine) Status(ctx context.Context) (Status, error) {
	detailed := *e
	detailed.ledger.Detailed = true
	if view, found := detailed.peek(ctx); found {
		if status, err := e.describe(ctx, view.View); err == nil && !view.asked {
			return status, nil
		}
	}
	s, err := detailed.connect(ctx)
	if err != nil {
		return Status{}, err
	}
	defer s.close(ctx)

	state, err := s.read(ctx, s.ledger)
	if err != nil {
		return Status{}, err
	}
	status, err := e.describe(ctx, s.view(state, false))
	if err != nil || e.postponement != nil {
		return status, err // Reading the lock table for each target would double the time that a fleet takes.
	}
	if status.LockHolders, err = s.lockHolders(ctx); err != nil {
		return Status{}, fmt.Errorf("look for the lock's holder: %w", err)
	}
	return status, nil
}

func (e *Engine) describe(ctx context.Context, view View) (Status, error) {
	status, err := e.policy.Describe(ctx, view)
	if err != nil {
		return Status{}, withCause(ctx, err)
	}
	status.Schema, status.Version, status.MinBuild = view.Schema, e.policy.Version(view.State), MinBuild(view.State)
	status.Gate = e.policy.Admit(view.State)
	jobs, err := view.Jobs(ctx)
	if err != nil {
		return Status{}, err
	}
	status.Work = statusesOf(jobs)
	e.allowEdits(&status, view.State, jobs)
	return status, nil
}

// Plan writes a script that does what Migrate would do now, lock and
// bookkeeping included. The script stops if the database has moved since. Plan
// itself changes nothing.
func (e *Engine) Plan(ctx context.Context, w io.Writer) error {
	return e.inTurns(ctx, func(turn *Engine) (*Again, error) {
		s, err := turn.connect(ctx)
		if err != nil {
			return nil, err
		}
		defer s.close(ctx)

		state, err := s.read(ctx, turn.ledger)
		if err != nil {
			return nil, err
		}
		return turn.plan(ctx, w, s.view(state, false))
	})
}

// PlanFrom is like Plan, for a database at a given version, where 0 is an empty
// database. It needs no connection.
func (e *Engine) PlanFrom(ctx context.Context, w io.Writer, version int64) error {
	assumer, ok := e.policy.(Assumer)
	if !ok {
		return fmt.Errorf("this policy cannot plan without a database: %w", errors.ErrUnsupported)
	}
	state, err := assumer.Assume(version)
	if err != nil {
		return err
	}
	state.Schema = e.ledger.Schema
	return e.inTurns(ctx, func(turn *Engine) (*Again, error) {
		return turn.plan(ctx, w, View{State: state, OtherLocks: turn.ledger.OtherLocks, assumed: true})
	})
}

func (e *Engine) plan(ctx context.Context, w io.Writer, view View) (*Again, error) {
	work, err := e.planned(ctx, view)
	switch {
	case err != nil:
		return nil, err
	case work.Again != nil && len(work.Units) > 0:
		return nil, fmt.Errorf("a script cannot stop for the policy to decide again: %w", errors.ErrUnsupported)
	case work.Again != nil:
		return work.Again, nil
	}
	from := e.policy.Version(view.State)
	heading := fmt.Sprintf("Nothing to do: the database is at version %d.", from)
	if len(work.Units) > 0 {
		heading = fmt.Sprintf("Written by pawl: takes the database from version %d to version %d.",
			from, work.Units[len(work.Units)-1].Version)
	}
	if work.Units = inScriptOrder(work.Units, from); view.HasWork {
		work.Notes = append(work.Notes, "Earlier migrations have unfinished background work: run pawl work first.")
	}
	// A run on an empty database gives no note about min-build, but a script does, since a person reads it first.
	if minBuild := work.minBuild(); from == 0 && minBuild > 0 {
		work.Notes = append(work.Notes, minbuild.Note("This script", minBuild))
	}
	return nil, e.writeScript(w, work, driver.Script{From: &view.State, Notes: []string{heading}})
}

// WriteSQL writes work as plain SQL, lock and bookkeeping included, for a script
// that a policy ships. Unlike a plan, it makes no check of the version: that is
// left to the work.
func (e *Engine) WriteSQL(w io.Writer, work Work) error {
	return e.writeScript(w, work, driver.Script{PlainSQL: true})
}

func (e *Engine) writeScript(w io.Writer, work Work, script driver.Script) error {
	scripter, ok := e.driver.(driver.Scripter)
	if !ok {
		return fmt.Errorf("this %v driver cannot write a script: %w", e.driver.Backend().Dialect, errors.ErrUnsupported)
	}
	script.Ledger, script.Units, script.LockWait = e.ledger, work.driverUnits(), e.config.budget.MaxWait
	script.Notes = append(append([]string(nil), work.Notes...), script.Notes...)
	return scripter.WriteScript(w, script)
}
