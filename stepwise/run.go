package stepwise

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// The SQLSTATEs for which this policy has a better next step than the driver.
const (
	invalidTransactionTermination = "2D000"
	unsafeNewEnumValue            = "55P04"
)

// run carries out a verb. That is one run of the engine, unless it has to pause
// for an adopted tool's sake.
func (m *Migrator) run(ctx context.Context, confirm engine.Confirm, plan verb) (engine.Result, error) {
	total, paused, err := m.runToPause(ctx, confirm, plan)
	for paused && err == nil {
		var more engine.Result
		more, paused, err = m.runToPause(ctx, nil, plan)
		total.Steps, total.Retries = append(total.Steps, more.Steps...), total.Retries+more.Retries
		if err == nil || more.Changed {
			total.To = more.To
		}
		if failed, ok := errors.AsType[*engine.RunError](err); ok {
			failed.Unchanged = false
		}
	}
	return total, err
}

func (m *Migrator) runToPause(ctx context.Context, confirm engine.Confirm, plan verb) (result engine.Result, paused bool, err error) {
	var inParts map[string]bool
	err = m.persist(ctx, func(e *engine.Engine, policy *policy) error {
		result, err = e.Run(ctx, func(ctx context.Context, view engine.View) (engine.Work, error) {
			p := policy.planner(view)
			p.canPause, inParts = true, p.inParts
			err := plan(p, ctx)
			if paused = p.pause > 0 && p.pause < len(p.work.Units); paused {
				p.work.Units = p.work.Units[:p.pause]
			}
			return p.work, err
		}, confirm)
		return err
	})
	switch refused, ok := errors.AsType[*driver.StatementError](err); {
	case !ok:
	case refused.Code == invalidTransactionTermination:
		refused.Advice = "a DO or CALL that commits must be outside any transaction: add -- pawl:no-transaction to the file, and keep it out of BEGIN … COMMIT"
	case refused.Code == unsafeNewEnumValue:
		refused.Advice = "an enum value cannot be used until it is committed: add it in a migration of its own, and use it in the next"
	case inParts[refused.Statement.File] && refused.Advice == "":
		refused.Advice = "correct this statement or its cause, but leave the parts of the file that have committed as they are: the next run goes on from this one"
	}
	return result, paused, err
}

// persist repeats a call that turns out to need another tool's lock, or that has
// to let an interrupted statement finish.
func (m *Migrator) persist(ctx context.Context, call func(*engine.Engine, *policy) error) error {
	for e, p := m.engine, m.policy; ; {
		err := call(e, p)
		switch need, needsLocks := errors.AsType[*needLocks](err); {
		case needsLocks:
			p = &policy{directory: p.directory, settings: p.settings, backend: p.backend, otherLocks: need.keys}
			e = engine.New(m.driver, p, m.config)
		case errors.Is(err, errUnderWay):
			select {
			case <-time.After(100 * time.Millisecond):
			case <-ctx.Done():
				return fmt.Errorf("%w: %w", err, ctx.Err())
			}
		default:
			return err
		}
	}
}
