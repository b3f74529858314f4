package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
)

func (c *Call) fleetUp(ctx context.Context, to *version) (Report, error) {
	f, err := c.openFleet(ctx, Create)
	if err != nil {
		return nil, err
	}
	if to.given && !has[targeter](f.sample.policy) {
		return nil, usagef("the policy %s has no up --to: %w", f.sample.policy.name, errors.ErrUnsupported)
	}
	result, err := f.Migrate(ctx, func(m member, ctx context.Context) (engine.Result, error) {
		if to.given {
			return m.gated.(targeter).MigrateTo(ctx, to.number)
		}
		return m.policy.up(ctx, m.gated)
	})
	if result == nil {
		return nil, err
	}
	return fleetUpReport{c.newFleetReport(f, result)}, err
}

func (c *Call) fleetWork(ctx context.Context, pause, resume bool) (Report, error) {
	f, err := c.openFleet(ctx, Write)
	if err != nil {
		return nil, err
	}
	if !has[worker](f.sample.policy) {
		return nil, usagef("the policy %s has no work: %w", f.sample.policy.name, errors.ErrUnsupported)
	}
	result, err := f.Work(ctx, func(m member, ctx context.Context) (engine.WorkResult, error) {
		return doWork(ctx, m.gated.(worker), pause, resume)
	})
	if result == nil {
		return nil, err
	}
	left := result.Named(func(o fleet.Outcome) bool { return o.JobsLeft > 0 })
	if err == nil && !pause && !resume && len(left) > 0 {
		err = refusal{fmt.Errorf("background work is left on %s, since this build does not have its migration: "+
			"do it with the build that does", screen.Count(len(left), "target"))}
	}
	return fleetWorkReport{c.newFleetReport(f, result)}, err
}

func (c *Call) fleetStatus(ctx context.Context, all, exitCode bool) (Report, error) {
	f, err := c.openFleet(ctx, Read)
	if err != nil {
		return nil, err
	}
	result, err := f.Status(ctx)
	if result == nil {
		return nil, err
	}
	report := newFleetStatusReport(c.newFleetReport(f, result), all)
	if err == nil && exitCode && !report.Current {
		err = ErrNo
	}
	return report, err
}

// fleetCheck checks every target again for as long as waiting may help.
func (c *Call) fleetCheck(ctx context.Context, wait time.Duration) (Report, error) {
	f, err := c.openFleet(ctx, Read)
	if err != nil {
		return nil, err
	}
	waiting := ctx
	if wait > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
	}
	result, answer := f.Check(waiting)
	mayChange := func() bool { return answer != nil && !errors.Is(answer, engine.ErrSchemaTooNew) }
	for said := false; wait > 0 && waiting.Err() == nil && mayChange(); said = true {
		if !said {
			c.Say(fmt.Sprintf("waiting up to %v: %s", wait, describe(answer, c.name()).Message))
		}
		select {
		case <-time.After(pollEvery):
		case <-waiting.Done():
		}
		// A try that the deadline cut short says less than the one before it.
		if again, err := f.Check(waiting); err == nil || waiting.Err() == nil && !pastDeadline(waiting) {
			result, answer = again, err
		}
	}

	if answer != nil && ctx.Err() != nil {
		answer = ctx.Err()
	}
	if result == nil {
		return nil, answer
	}
	if answer != nil && ctx.Err() == nil && result.Count(fleet.Failed)+result.Count(fleet.Skipped) == 0 {
		answer = refusal{answer}
	}
	return fleetCheckReport{Ready: answer == nil, fleetReport: c.newFleetReport(f, result)}, answer
}
