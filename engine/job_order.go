package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
)

// workFirst ends a turn of a run, so that the lock is free while background work is finished.
type workFirst struct {
	step driver.Step
	jobs []driver.Job
}

func (e *workFirst) Error() string {
	return cmp.Or(e.step.Name, "The run") + " waits for the background work of " + statusOf(e.jobs[0]).Location()
}

// makeWay handles units[0], which was undone because one of its steps needs unfinished background work.
func (s *session) makeWay(
	ctx context.Context, state driver.State, units []Unit, need *driver.UnfinishedError, result *Result,
) error {
	unit, undone := units[0], false
	separable := need.Step <= unit.Separable
	for i, step := range unit.Steps[:need.Step] {
		left := func(job driver.Job) bool {
			return job.Version == step.Version && (job.Scope == step.Scope || step.Declares)
		}
		if !step.Marked || step.InPlace || !slices.ContainsFunc(need.Jobs, left) {
			continue
		}
		if undone = true; !separable {
			unit.Steps[i].InPlace = true
			s.config.emit(ctx, Notice{Text: fmt.Sprintf(
				"The marked statements of %s run in place, since %s needs them "+
					"in the same transaction.", step.Name, unit.Steps[need.Step].Name)})
		}
	}
	switch {
	case undone && !separable:
		return s.apply(ctx, state, Work{Units: units}, result)
	case undone:
		before, _ := unit.cut(need.Step, result.To)
		if err := s.apply(ctx, state, Work{Units: []Unit{before}}, result); err != nil {
			return err
		}
	default:
		s.recordFailure(ctx, unit)
	}
	return &workFirst{step: unit.Steps[need.Step], jobs: need.Jobs}
}

// finishFirst takes the outcome of a turn. If the turn stopped for background work,
// finishFirst does that work and asks for another turn.
func (e *Engine) finishFirst(ctx context.Context, again *Again, err error, result *Result) (*Again, error) {
	first, ok := errors.AsType[*workFirst](err)
	if !ok {
		return again, err
	}
	e.config.emit(ctx, Notice{Text: first.Error() + "."})
	w := e.newWorker(untilNeededDone)
	w.needed = first.jobs
	done, err := w.run(ctx)
	result.Work.Finished = append(result.Work.Finished, done.Finished...)

	stuck := func(job JobStatus) bool {
		return job.Version == first.step.Version && (job.State == driver.JobFailed || job.State == driver.JobPaused)
	}
	// If a job was stuck already, the driver has had its chance to abandon it, and has kept it.
	wasStuck := slices.ContainsFunc(first.jobs, jobs.IsStuck)
	abandons := first.step.Abandons && !wasStuck && slices.ContainsFunc(done.Left, stuck)
	if errors.Is(err, ErrPostponed) {
		return nil, err
	} else if err != nil && !abandons {
		e.config.emit(ctx, Failed{Err: err})
		return nil, &RunError{Version: result.To, Unchanged: !result.Changed, Err: err}
	}
	return &Again{OtherLocks: e.ledger.OtherLocks}, nil
}

// once returns a Confirm that does not ask again about what has been agreed to, since
// a run may take several turns.
func (confirm Confirm) once() Confirm {
	if confirm == nil {
		return nil
	}
	var agreed []string
	return func(summary []string) bool {
		isNew := func(line string) bool { return !slices.Contains(agreed, line) }
		if (agreed == nil || slices.ContainsFunc(summary, isNew)) && !confirm(summary) {
			return false
		}
		agreed = summary
		return true
	}
}

// cut divides a separable unit in two, just before a step. from is the database's
// version before either part runs.
func (u Unit) cut(step int, from int64) (before, rest Unit) {
	last := u.Steps[step-1].Version
	before, rest = Unit{Version: max(last, from), Advise: u.Advise}, u
	before.Steps, rest.Steps, rest.Changes, rest.Separable = u.Steps[:step], u.Steps[step:], nil, u.Separable-step
	for _, change := range u.Changes {
		if change.Record.Version <= last {
			before.Changes = append(before.Changes, change)
		} else {
			rest.Changes = append(rest.Changes, change)
		}
	}
	return before, rest
}

// inScriptOrder arranges units for a script, which cannot go back once it finds that a step needs unfinished
// work. It commits after each step that may leave some, or else runs that step's marked statements in place.
// On an empty database there is no big table, and so no reason to commit early.
func inScriptOrder(units []Unit, from int64) (arranged []Unit) {
	for _, unit := range units {
		for i := 0; i < len(unit.Steps)-1; i++ {
			isMigration := func(step driver.Step) bool { return step.Name != "" && !step.Declares }
			switch step := unit.Steps[i]; {
			case !step.Marked:
			case from > 0 && i < unit.Separable:
				var before Unit
				before, unit = unit.cut(i+1, from)
				arranged, i = append(arranged, before), -1
			case step.Name == "" || slices.ContainsFunc(unit.Steps[i+1:], func(later driver.Step) bool {
				return isMigration(later) && later.Version != step.Version
			}):
				unit.Steps[i].InPlace = true
			}
		}
		arranged = append(arranged, unit)
	}
	return arranged
}
