package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// action is what a run does on one target. It adds what it learns to the outcome.
type action func(ctx context.Context, target Target, bound engine.Target, outcome *Outcome) error

// task is what a worker is given: the errands of a convoy, or else one errand.
type task struct {
	errands []*errand
	convoy  driver.Convoy

	// begun is set if the errand's shortcut has failed. It is under way, and is finished even if the run stops.
	begun bool
}

// shift is what a worker hands back: the errands that it has visited, and the tasks that are left of a convoy.
type shift struct {
	visited []*errand
	left    []task
}

func (r *run) work(ctx context.Context, t task) shift {
	if t.convoy != nil {
		return r.visitConvoy(ctx, t)
	}
	r.visit(ctx, t.errands[0], engine.Target{Driver: r.host})
	return shift{visited: t.errands}
}

// visitConvoy goes through a convoy's errands up to the first that needs a connection of its own. It leaves that
// one and the rest to any worker, so that a slow target holds up no other.
func (r *run) visitConvoy(ctx context.Context, t task) (s shift) {
	var queued, left []*errand
	var shortcuts []*driver.Shortcut
	var leaver *errand

	rest := t.errands
	for failed := false; len(rest) > 0 && leaver == nil && !failed && r.going.Err() == nil; rest = rest[1:] {
		e := rest[0]
		if state := r.visit(ctx, e, engine.Target{Driver: t.convoy, Convoy: t.convoy}); state != Skipped {
			s.visited, failed = append(s.visited, e), state == Failed
		} else if shortcut := e.postponement.TakeShortcut(); shortcut != nil {
			queued, shortcuts = append(queued, e), append(shortcuts, shortcut)
		} else {
			leaver = e
		}
	}

	t.convoy.Send(r.going, shortcuts)
	for i, e := range queued {
		switch shortcut := shortcuts[i]; {
		case shortcut.Committed == len(shortcut.Units), shortcut.CutOff != nil:
			r.visit(ctx, e, engine.Target{Driver: t.convoy})
			s.visited = append(s.visited, e)
		case shortcut.Failed:
			s.left = []task{{errands: []*errand{e}, begun: true}}
		default:
			left = append(left, e)
		}
	}

	if leaver != nil && len(left) == 0 {
		s.left = append(s.left, task{errands: []*errand{leaver}})
	} else if leaver != nil {
		left = append(left, leaver)
	}
	if left = append(left, rest...); len(left) > 0 {
		s.left = append(s.left, task{errands: left, convoy: t.convoy})
	}
	return s
}

// visit does the run's action on a target, and returns the state of its outcome. That is Skipped if it was postponed.
func (r *run) visit(ctx context.Context, e *errand, bound engine.Target) State {
	target, outcome := r.targets[e.index], &r.report.Targets[e.index]
	bound.Name, bound.Schema, bound.KeepAbsent = target.Name, target.Schema, target.schemaID != ""
	bound.Postponement = &e.postponement
	err := r.openAndDo(ctx, target, bound, outcome)
	if errors.Is(err, engine.ErrPostponed) {
		return Skipped
	}
	// Only a version that has been read shows that the schema is still there.
	mayBeGone := err != nil || outcome.Version == nil || errors.Is(outcome.NotReady, engine.ErrSchemaMissing)
	if mayBeGone && target.schemaID != "" {
		name, askErr := presentName(ctx, bound.Driver, target)
		switch {
		case askErr != nil:
			err = cmp.Or(err, askErr)
		case name == "" && outcome.Canary:
			err = errors.New("this canary was dropped during the run, so it has proved nothing: name another")
		case name == "":
			*outcome = Outcome{Name: outcome.Name, State: Dropped}
			return Dropped
		case name != target.Schema:
			err = fmt.Errorf("the schema was renamed to %q during the run: run again", name)
		}
	}
	if outcome.State, outcome.Err = Done, err; err != nil {
		outcome.State = Failed
	}
	return outcome.State
}

func (r *run) openAndDo(ctx context.Context, target Target, bound engine.Target, outcome *Outcome) error {
	if target.Open != nil {
		drv, closeDriver, err := target.Open(ctx)
		if err != nil {
			return err
		}
		if closeDriver != nil {
			defer closeDriver()
		}
		if bound.Driver = drv; drv == nil {
			return errors.New("the target's Open function gave no driver")
		}
	}
	return r.do(ctx, target, bound, outcome)
}

// presentName returns the name that the target's schema has now, or "" if it has been dropped.
func presentName(ctx context.Context, host driver.Driver, target Target) (name string, err error) {
	err = withLister(ctx, host, func(lister driver.SchemaLister) error {
		name, err = lister.SchemaName(ctx, target.schemaID)
		return err
	})
	return name, err
}
