package engine

import (
	"context"
	"errors"

	"github.com/pawlmigrate/pawl/driver"
)

// A target in a convoy has no connection. It decides from a state that the convoy has read along with
// others. Any work is left in its Postponement, and the next call finds out what became of that.

// TakeShortcut returns, just once, the work that the last call has left for its convoy. The caller
// gives it to the convoy's Send, and then repeats the call, which reports what was committed.
// If there is none, a call that was postponed in a convoy has to be repeated outside it.
func (p *Postponement) TakeShortcut() *driver.Shortcut {
	if p.queued == nil || p.queued.taken {
		return nil
	}
	p.queued.taken = true
	return &p.queued.Shortcut
}

// queuedWork is a shortcut, with the decision that it carries out.
type queuedWork struct {
	driver.Shortcut
	state driver.State
	work  Work
	taken bool
}

// takeQueued returns, just once, the last call's work if its convoy may have committed any.
func (p *Postponement) takeQueued() (queued *queuedWork) {
	if p == nil || p.queued == nil {
		return nil
	}
	if queued, p.queued = p.queued, nil; queued.Committed == 0 && queued.CutOff == nil {
		return nil
	}
	return queued
}

// isOver reports whether there is nothing left for a usual run to do.
func (q *queuedWork) isOver() bool { return q.CutOff != nil || q.Committed == len(q.Units) }

// seat is a target's place in a convoy.
type seat struct {
	driver.Convoy

	// used is set by the first call. Only that one may queue work, since it is the one to be repeated first.
	used bool
}

// peeked is a view with no connection behind it. A policy that asks it a question gets
// an error, which it may ignore. So whatever the policy says counts only if asked is not set.
type peeked struct {
	View
	asked bool
}

func (p *peeked) refuse() error {
	p.asked = true
	return ErrPostponed
}

func (p *peeked) Query(context.Context, ...string) ([]driver.Rows, error) { return nil, p.refuse() }

func (p *peeked) Inspect(context.Context, string) (driver.Outcome, error) {
	return driver.UnknownOutcome, p.refuse()
}

func (p *peeked) ListTables(context.Context, driver.TableSearch) ([]driver.ListedTable, error) {
	return nil, p.refuse()
}

// peek returns what the target's convoy has read for it, if it is in one.
func (e *Engine) peek(ctx context.Context) (_ *peeked, found bool) {
	if e.convoy == nil || e.unsuited != nil {
		return nil, false
	}
	p := &peeked{}
	e.convoy.used = true
	p.View = View{Querier: p, Inspector: p, TableLister: p, OtherLocks: e.ledger.OtherLocks, named: e.ledger.Detailed}
	p.State, found = e.convoy.Peek(ctx, e.ledger)
	return p, found
}

// runInConvoy is a turn of a run that either finds nothing to do, or is postponed.
func (e *Engine) runInConvoy(ctx context.Context, decide Decision, result *Result) (*Again, error) {
	isFirst := !e.convoy.used
	view, found := e.peek(ctx)
	if !found {
		return nil, ErrPostponed
	}
	result.observe(e.policy.Version(view.State))
	view.Provisional = !isFirst || !e.convoy.HasShortcut(view.Schema)
	work, err := decide(ctx, view.View)
	switch {
	case err != nil || view.asked:
		// An error counts only when a usual run gives it.
	case len(work.Units) == 0:
		e.announce(ctx, work)
		return work.Again, nil
	case !view.Provisional:
		units, attempt := work.driverUnits(), driver.Attempt{LockWait: e.config.budget.FirstWait, Program: e.program()}
		if e.config.observed() {
			newProgress(units, func(event Event) { e.config.emit(ctx, event) }).watch(&attempt, units, 0)
		}
		shortcut := driver.Shortcut{Schema: view.Schema, Units: units, Attempt: attempt}
		e.postponement.queued = &queuedWork{Shortcut: shortcut, state: view.State, work: work}
	}
	return nil, ErrPostponed
}

// collect adds to the result what a convoy has committed since the last call.
func (e *Engine) collect(ctx context.Context, queued *queuedWork, result *Result) error {
	s := &session{Engine: e}
	result.observe(e.policy.Version(queued.state))
	if e.announce(ctx, queued.work); queued.CutOff == nil {
		s.noteCommitted(ctx, queued.work.Units[:queued.Committed], result)
		return nil
	}
	err := s.settle(ctx, withCause(ctx, queued.CutOff), queued.state, queued.work, 0, result)
	if failed, ok := errors.AsType[*RunError](err); ok {
		failed.Unchanged = false // The request may still be on its way, and no lock would show that.
		e.config.emit(ctx, Failed{Err: err})
	}
	return err
}
