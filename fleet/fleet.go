// Package fleet runs one policy on many schemas or databases.
//
//	migrator, err := stepwise.New(drv, source.FS(files, "migrations"))
//	tenants := fleet.New(migrator, fleet.Schemas(drv, "tenant_*"), fleet.WithParallel(8))
//	report, err := tenants.Migrate(ctx, (*stepwise.Migrator).Migrate)
//
// The files are read and checked once. A fixed number of workers take the targets in
// order, and each worker uses at most two connections. A worker passes over a target that
// another process is migrating, or whose table is locked, and comes back to it later. So any
// number of processes can run the same fleet at once, and one that is killed leaves nothing to repair.
//
// The policy's events and log lines name their target. Its listeners are called from
// several goroutines at once.
package fleet

import (
	"context"
	"errors"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/gate"
)

// Migrator is the main type of a policy's package, such as *stepwise.Migrator or *mapbroker.Broker.
type Migrator[M any] interface {
	// For returns the same files and options, bound to another target. See [engine.Engine.For].
	For(target engine.Target) M

	Status(ctx context.Context) (engine.Status, error)
	Gate(ctx context.Context) (engine.Versions, error)
}

// Fleet is a policy and the targets that it works on. It is safe for concurrent use.
//
// Each method lists the targets afresh. It returns no report if it could not start.
// Otherwise the report has every target. The error is then an [*Error] if any target
// failed, or the context's error if the context ended.
type Fleet[M Migrator[M]] struct {
	migrator M
	targets  Targets
	settings settings
}

// New returns a fleet, without contacting any database. The migrator's own driver tells what kind
// of database the targets are, and serves only those targets that bring no driver of their own.
func New[M Migrator[M]](migrator M, targets Targets, options ...Option) *Fleet[M] {
	f := &Fleet[M]{migrator: migrator, targets: targets, settings: settings{parallel: 4}}
	for _, option := range options {
		option(&f.settings)
	}
	return f
}

// Migrate calls the policy's method that migrates, such as (*stepwise.Migrator).Migrate
// or (*mapbroker.Broker).EnsureSchema, on each target.
//
// A function that wraps the method must pass on [engine.ErrPostponed], and is then called again for that
// target. That is usual for a schema on PostgreSQL, which waits to share round trips with the next few.
func (f *Fleet[M]) Migrate(
	ctx context.Context, migrate func(M, context.Context) (engine.Result, error),
) (*Report, error) {
	return f.run(ctx, func(ctx context.Context, _ Target, m M, outcome *Outcome) error {
		result, err := migrate(m, ctx)
		outcome.add(result, err)
		return err
	})
}

// Work calls the policy's method that does background work, such as (*stepwise.Migrator).Work, on each
// target, and returns when none has any left. It comes back to work that is paused, that another
// process is doing, or that has to wait for a lock or a replica. The policy's limit on the rate is for each target.
//
// The method may also be one that calls Pause or Resume. A new tenant has no version table and no work, so
// [engine.ErrSchemaMissing] goes to [Outcome].NotReady. It is an error only if no target has a version table.
func (f *Fleet[M]) Work(
	ctx context.Context, work func(M, context.Context) (engine.WorkResult, error),
) (*Report, error) {
	report, err := f.run(ctx, func(ctx context.Context, _ Target, m M, outcome *Outcome) error {
		result, err := work(m, ctx)
		if outcome.addWork(result); errors.Is(err, engine.ErrSchemaMissing) {
			outcome.NotReady, err = err, nil
		}
		return err
	})
	if err != nil || len(report.Named(func(o Outcome) bool { return o.State == Done && o.NotReady == nil })) > 0 {
		return report, err
	}
	return report, report.errorFor("not ready", func(o *Outcome) error { return o.NotReady })
}

// Check is the gate for each target. A target that the gate refuses has not failed:
// the refusal is in [Outcome].NotReady, and the other targets are still checked. If no
// target fails and some are refused, the error is an [*Error] that names those.
func (f *Fleet[M]) Check(ctx context.Context) (*Report, error) {
	report, err := f.run(ctx, func(ctx context.Context, _ Target, m M, outcome *Outcome) error {
		seen, err := m.Gate(ctx)
		if err != nil && (!gate.IsVerdict(err) || ctx.Err() != nil) {
			return err
		}
		outcome.Version, outcome.NotReady = &seen.Database, err
		return nil
	})
	if err != nil {
		return report, err
	}
	return report, report.errorFor("not ready", func(o *Outcome) error { return o.NotReady })
}

// Status finds each target's version, and counts its migrations by state. It takes no lock.
func (f *Fleet[M]) Status(ctx context.Context) (*Report, error) {
	return f.run(ctx, func(ctx context.Context, _ Target, m M, outcome *Outcome) error {
		status, err := m.Status(ctx)
		if err == nil {
			outcome.describe(status)
		}
		return err
	})
}

// Each calls do with the policy bound to each target. If do returns [engine.ErrPostponed], as
// the policy's methods do for a busy target, it is called again later for that target.
func (f *Fleet[M]) Each(ctx context.Context, do func(ctx context.Context, target Target, m M) error) (*Report, error) {
	return f.visit(ctx, false, func(ctx context.Context, target Target, m M, _ *Outcome) error {
		return do(ctx, target, m)
	})
}

// run is for the policy's own methods, whose targets can share round trips.
func (f *Fleet[M]) run(ctx context.Context, do func(context.Context, Target, M, *Outcome) error) (*Report, error) {
	return f.visit(ctx, true, do)
}

func (f *Fleet[M]) visit(
	ctx context.Context, inConvoys bool, do func(context.Context, Target, M, *Outcome) error,
) (*Report, error) {
	r, err := newRun(ctx, f.targets, f.settings)
	if err != nil {
		return nil, err
	}
	r.inConvoys = inConvoys
	r.do = func(ctx context.Context, target Target, bound engine.Target, outcome *Outcome) error {
		return do(ctx, target, f.migrator.For(bound), outcome)
	}
	return r.visitAll(ctx)
}
