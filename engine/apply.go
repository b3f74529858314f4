package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// blindPauses sets the pause after an attempt whose blockers are not known: the run
// stays out of the lock queue for this many times as long as the attempt waited.
const blindPauses = 4

// apply is the third step of a run. It repeats a unit that gave up on a table
// lock, for as long as the lock budget allows.
func (s *session) apply(ctx context.Context, state driver.State, work Work, result *Result) (err error) {
	units := work.driverUnits()
	if err := supports(s.driver.Backend(), units); err != nil {
		return err
	}
	s.announce(ctx, work)
	var events *progress
	if s.config.observed() {
		events = newProgress(units, func(event Event) { s.config.emit(ctx, event) })
		defer func(before int) { events.end(err, len(result.Steps)-before) }(len(result.Steps))
	}
	program := s.program()

	tries := new(retries)
	if s.postponement != nil {
		tries = &s.postponement.tries
	}
	for done := 0; ; {
		attempt := driver.Attempt{LockWait: tries.wait(s.config.budget), Program: program}
		if events != nil {
			events.watch(&attempt, units, done)
		}
		began := time.Now()
		committed, err := s.conn.Apply(ctx, units[done:], attempt)
		refused, _ := errors.AsType[*driver.StatementError](err)
		if refused != nil {
			refused.Statement = refused.Statement.Concealing(s.config.vars)
		}
		if err != nil && refused == nil && !errors.Is(err, driver.ErrMoved) {
			return s.settle(ctx, withCause(ctx, err), state, work, done, result)
		}
		s.noteCommitted(ctx, work.Units[done:done+committed], result)
		if done += committed; refused == nil {
			return err
		}
		if need, ok := errors.AsType[*driver.UnfinishedError](err); ok {
			return s.makeWay(ctx, state, work.Units[done:], need, result)
		}
		if refused.Contended {
			if committed > 0 {
				*tries = retries{}
			}
			if err = s.stepAside(ctx, refused, min(time.Since(began), attempt.LockWait), tries, units[:done]); err == nil {
				result.Retries++
				continue
			}
		}
		failed := work.Units[done]
		failed.advise(refused)
		if refused.Partial {
			failed.OnFailure = failed.OnPartial
		}
		if s.recordFailure(ctx, failed); errors.Is(err, ErrPostponed) {
			result.Retries++
			return err
		}
		return &RunError{
			Version:   result.To,
			Unchanged: !result.Changed && !failed.Bare && !refused.Partial,
			Err:       withCause(ctx, err),
		}
	}
}

func supports(backend driver.Backend, units []driver.Unit) error {
	for _, unit := range units {
		for _, step := range unit.Steps {
			switch {
			case unit.Bare && !backend.Bare:
				return fmt.Errorf("%s must run outside a transaction, which this %v driver cannot do: %w",
					step.Name, backend.Dialect, errors.ErrUnsupported)
			case step.Func != nil && backend.Tx == nil, step.Batches != nil && backend.Marker == nil:
				return fmt.Errorf("%s is written in Go, which this %v driver cannot run: %w",
					step.Name, backend.Dialect, errors.ErrUnsupported)
			case backend.Dialect == sqltext.Postgres && !backend.CopiesRows && hasRows(step):
				return fmt.Errorf("%s has the data of a COPY, which this driver cannot send: %w", step.Name, errors.ErrUnsupported)
			}
		}
	}
	return nil
}

func hasRows(step driver.Step) bool {
	if step.Statements == nil {
		return false
	}
	for statement := range step.Statements {
		if statement.Rows != nil {
			return true
		}
	}
	return false
}

func (e *Engine) announce(ctx context.Context, work Work) {
	for _, note := range work.Notes {
		e.config.emit(ctx, Notice{Text: note})
	}
}

func (r *Result) add(committed []Unit) {
	for _, unit := range committed {
		r.Changed, r.To = true, unit.Version
		for _, step := range unit.Steps {
			if step.Name != "" && !step.Continued {
				r.Steps = append(r.Steps, stepOf(step))
			}
		}
	}
}

// retries tracks how much of the lock budget one unit has used.
type retries struct {
	failed int
	since  time.Time

	// tables are those that have been in the way. The wait doubles only when one
	// is in the way again, since stepping aside has then not been enough.
	tables    []string
	doublings int
}

func (r *retries) note(table string) {
	if slices.Contains(r.tables, table) {
		r.doublings++
	} else {
		r.tables = append(r.tables, table)
	}
}

func (r *retries) wait(budget LockBudget) time.Duration {
	wait := budget.FirstWait
	for i := 0; i < r.doublings && wait < budget.MaxWait; i++ {
		wait *= 2
	}
	return min(wait, budget.MaxWait)
}

// stepAside stays out of the lock queue until the transactions that blocked an
// attempt have ended. The migration lock is held all the while, unless the run can be postponed.
func (s *session) stepAside(
	ctx context.Context, contended *driver.StatementError, waited time.Duration, tries *retries, committed []driver.Unit,
) error {
	budget := s.config.budget
	if tries.failed++; tries.failed == 1 {
		tries.since = time.Now().Add(-waited)
	}
	blockers, err := s.blockers(ctx, contended)
	if err != nil {
		return err
	}
	tries.note(contended.Table)
	timeout := &LockTimeoutError{Statement: contended, Blockers: blockers, Attempts: tries.failed}
	if time.Since(tries.since) < budget.GiveUpAfter {
		s.config.emit(ctx, Retrying{
			Statement: contended,
			Blockers:  blockers,
			Attempt:   tries.failed,
			NextWait:  tries.wait(budget),
		})
	}

	resume := time.Now()
	if len(blockers) == 0 {
		resume = resume.Add(blindPauses * waited)
	}
	if time.Since(tries.since) < budget.GiveUpAfter && s.mayPostpone(committed, blockers) {
		s.postponement.timeout, s.postponement.resume = timeout, time.Now().Add(blindPauses*waited)
		return ErrPostponed
	}
	awaited := slices.DeleteFunc(slices.Clone(blockers), func(b driver.Session) bool { return b.Yields })
	polled := *contended // A listener may have kept the original.
	var pause backoff
	for {
		if timeout.Waited = time.Since(tries.since); timeout.Waited >= budget.GiveUpAfter {
			return timeout
		}
		if len(awaited) == 0 && !time.Now().Before(resume) {
			return nil
		}
		if err := pause.sleep(ctx); err != nil {
			return err
		}
		// Asking also shows the database that this process has not frozen.
		present, err := s.blockers(ctx, &polled)
		if err != nil {
			return err
		}
		awaited = slices.DeleteFunc(present, func(now driver.Session) bool {
			return !slices.ContainsFunc(awaited, func(b driver.Session) bool { return b.Transaction == now.Transaction })
		})
		if len(awaited) > 0 {
			timeout.Blockers = awaited
		}
	}
}

func (s *session) blockers(ctx context.Context, contended *driver.StatementError) ([]driver.Session, error) {
	if contender, ok := s.conn.(driver.Contender); ok {
		return contender.Blockers(ctx, contended)
	}
	return nil, nil
}

// recordFailure records the unit's OnFailure changes. It ignores errors: without the
// record the unit counts as interrupted, which is the safer assumption.
func (s *session) recordFailure(ctx context.Context, failed Unit) {
	if len(failed.OnFailure) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpFor)
	defer cancel()
	_, _ = s.conn.Apply(ctx, []driver.Unit{{Changes: failed.OnFailure}}, driver.Attempt{LockWait: s.config.budget.MaxWait})
}
