package stepwise

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
)

// Migrator is a directory of migrations bound to a database. It is safe for
// concurrent use.
type Migrator struct {
	policy *policy
	engine *engine.Engine
}

// New returns a Migrator for the files in src. It checks their names, and does not contact the database.
func New(drv driver.Driver, src source.Source, options ...engine.Option) (*Migrator, error) {
	backend := drv.Backend()
	p, err := newPolicy(src, backend, options)
	if err != nil {
		return nil, err
	}
	for _, f := range p.functions {
		if backend.Tx == nil {
			return nil, fmt.Errorf("the Go migration %d_%s cannot run on this driver: %w",
				f.version, f.name, errors.ErrUnsupported)
		}
		if !backend.Tx.AssignableTo(f.tx) {
			return nil, fmt.Errorf("the Go migration %d_%s takes a %v, and this driver's transaction is a %v: "+
				"change its parameter, or the driver", f.version, f.name, f.tx, backend.Tx)
		}
	}
	return &Migrator{policy: p, engine: engine.New(drv, p, p.common)}, nil
}

// For returns a Migrator with the same files and options, bound to another schema or database. It
// reads nothing.
func (m *Migrator) For(target engine.Target) *Migrator {
	bound := *m
	bound.engine = m.engine.For(target)
	return &bound
}

// Version returns this build's version, which is the highest version among its migrations.
func (m *Migrator) Version() int64 { return m.policy.build() }

// Migrate applies every pending migration, and then the repeatable files. If nothing is pending or
// changed it makes one round trip and takes no lock. After an error the result holds the migrations
// that did commit.
func (m *Migrator) Migrate(ctx context.Context) (engine.Result, error) {
	return m.MigrateTo(ctx, m.Version())
}

// MigrateTo is like Migrate, but stops after a version. It never reverts anything, and does not run
// the repeatable files until the last migration has run.
func (m *Migrator) MigrateTo(ctx context.Context, version int64) (engine.Result, error) {
	if err := m.policy.checkVersion(version); err != nil {
		return engine.Result{}, err
	}
	return m.complete(ctx, nil, upToVersion(version))
}

// Down reverts the migration with the highest version.
func (m *Migrator) Down(ctx context.Context, confirm engine.Confirm) (engine.Result, error) {
	// A run can be decided more than once, and must not move on to the next migration.
	var version *int64
	last := func(h history) history {
		if version == nil {
			version = new(h.highest())
		}
		if h.highest() != *version {
			return nil
		}
		return h[h.search(*version):]
	}
	return m.complete(ctx, confirm, func(p *planner, ctx context.Context) error { return p.down(ctx, last) })
}

// DownTo reverts every migration above a version, highest first. If any of them
// has no down, it returns [ErrIrreversible] before it has reverted one.
func (m *Migrator) DownTo(ctx context.Context, version int64, confirm engine.Confirm) (engine.Result, error) {
	if err := m.policy.checkVersion(version); err != nil {
		return engine.Result{}, err
	}
	return m.complete(ctx, confirm, func(p *planner, ctx context.Context) error {
		return p.down(ctx, func(h history) history { return h.above(version) })
	})
}

// Check is the gate: it returns nil if every migration of this build has been
// applied in full. It needs only SELECT on the version table, waits for a
// migration in progress, and is cheap enough for a readiness probe.
func (m *Migrator) Check(ctx context.Context) error { return m.engine.Check(ctx) }

// Gate is like Check, and also returns the versions that it saw.
func (m *Migrator) Gate(ctx context.Context) (engine.Versions, error) {
	return m.engine.Gate(ctx, m.Version())
}

// Exclusive calls a function in a transaction, under the migration lock. See [engine.Engine.Exclusive].
func (m *Migrator) Exclusive(ctx context.Context, work any) error {
	return m.engine.Exclusive(ctx, work)
}

// Status lists what is applied, pending, changed, interrupted or unknown.
// Repeatable files come last, with version 0.
func (m *Migrator) Status(ctx context.Context) (engine.Status, error) { return m.engine.Status(ctx) }

// Plan writes a script that does what Migrate would do now. A pending Go
// migration is an error.
func (m *Migrator) Plan(ctx context.Context, w io.Writer) error { return m.engine.Plan(ctx, w) }

// PlanFrom is like Plan for a database at a given version, and needs no connection. It cannot know
// of a table that was adopted from another tool, so use Plan while there is one.
func (m *Migrator) PlanFrom(ctx context.Context, w io.Writer, version int64) error {
	return m.engine.PlanFrom(ctx, w, version)
}

// Adopt takes the history from another tool's version table, and runs no migration. If that tool
// has been used again since, a further Adopt takes over what it has applied and reverted.
func (m *Migrator) Adopt(ctx context.Context, confirm engine.Confirm) (engine.Result, error) {
	return m.run(ctx, confirm, (*planner).adopt)
}

// Baseline records the migrations up to a version as applied, without running
// them, for a schema that already exists. Version 0 records none, and only tells
// Migrate that the other tools' tables in the schema are not about these files.
func (m *Migrator) Baseline(ctx context.Context, version int64, confirm engine.Confirm) (engine.Result, error) {
	return m.run(ctx, confirm, func(p *planner, ctx context.Context) error { return p.baseline(ctx, version) })
}

// Repair accepts the files that have been edited since they ran, and runs none of them. If
// [driver.ErrSessionLost] has stopped a file, Repair also allows the next run to go on with it.
func (m *Migrator) Repair(ctx context.Context, confirm engine.Confirm) (engine.Result, error) {
	return m.run(ctx, confirm, (*planner).repair)
}

// Settle records what became of the statement that [ErrInterrupted] names, so
// that the next run can go on. It does nothing if there is none.
func (m *Migrator) Settle(ctx context.Context, outcome Outcome, confirm engine.Confirm) (engine.Result, error) {
	return m.run(ctx, confirm, func(p *planner, _ context.Context) error { return p.settle(outcome) })
}

func (m *Migrator) run(ctx context.Context, confirm engine.Confirm, plan verb) (engine.Result, error) {
	return m.engine.Run(ctx, m.policy.decision(plan, true), confirm)
}
