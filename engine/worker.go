package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

const (
	// lookEvery is how often a worker that waits reads the jobs, or shows that it is alive.
	lookEvery = 200 * time.Millisecond

	// outlivesClient is how long a server may go on with a statement whose client has died.
	outlivesClient = 600 * time.Millisecond
)

// patience says when a worker returns, if not all of the work is done.
type patience uint8

const (
	onlyLook        patience = iota // At once.
	whileFree                       // As soon as it would have to wait.
	unlessTaken                     // Once the work is paused, or another worker has shown that it is alive.
	untilNeededDone                 // When the jobs that a migration needs are done, or cannot be.
	untilNoneIsLeft                 // When all that is left has failed, or is another build's.
)

// worker does background work for one call. It borrows a connection for one batch
// at a time, so that the application can share a pool of one with it.
type worker struct {
	*Engine
	patience patience
	lease    driver.Lease

	// needed are the jobs that a migration waits for.
	needed []driver.Job

	// state is the state that the worker first read. retry marks the jobs that had already
	// failed at that time, each of which the worker tries once more.
	state driver.State
	retry map[int64]bool

	// failures are the errors that this worker has met, by job.
	failures map[int64]error

	// watched is another worker's job as this one first saw it, at watchedAt.
	watched   driver.Job
	watchedAt time.Time

	// hasMore is set if the last round found a job that waiting would bring to an end.
	hasMore bool

	// answeredAt is when the database last answered a request.
	answeredAt time.Time

	shown   WorkProgress
	shownAt time.Time
	result  WorkResult
}

func (e *Engine) newWorker(patience patience) *worker {
	lease := driver.Lease{Worker: rand.Text(), For: e.config.idleTimeout}
	return &worker{Engine: e, patience: patience, lease: lease, failures: map[int64]error{}}
}

// ask borrows a connection for one call.
func (w *worker) ask(ctx context.Context, call func(driver.Worker, driver.Ledger) error) error {
	return w.withSession(ctx, func(s *session) error {
		view := s.view(w.state, false)
		if view.worker == nil {
			return fmt.Errorf("this driver does no background work: %w", errors.ErrUnsupported)
		}
		return call(view.worker, view.ledger)
	})
}

func (w *worker) run(ctx context.Context) (WorkResult, error) {
	err := w.withSession(ctx, func(s *session) (err error) {
		w.state, err = s.read(ctx, w.ledger)
		return err
	})
	if err != nil || !w.state.HasWork {
		return w.result, err
	} else if w.state.Standby {
		return w.result, errors.New("there is background work, but the database is a read-only standby: " +
			"connect to the primary")
	}
	w.answeredAt = time.Now()
	for {
		over, err := w.round(ctx)
		switch {
		case ctx.Err() != nil && !over:
			return w.result, fmt.Errorf("the background work was stopped, and will go on from there: %w", ctx.Err())
		case over:
			return w.result, err
		case err == nil, errors.Is(err, driver.ErrJobLost):
		case w.isFinal(err):
			return w.result, fmt.Errorf("do the background work: %w", err)
		default:
			// The record says what became of a batch whose answer was lost.
			_ = sleep(ctx, lookEvery)
		}
	}
}

// isFinal reports whether the worker should return an error. If not, the connection or
// the server may only have gone away for a while, and the worker waits for it.
func (w *worker) isFinal(err error) bool {
	_, refused := errors.AsType[*driver.StatementError](err)
	return refused || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, ErrPostponed) ||
		w.patience <= whileFree || time.Since(w.answeredAt) > w.config.budget.GiveUpAfter
}

// round reads the jobs, and then does one, or waits a moment, or says that the call is over.
func (w *worker) round(ctx context.Context) (over bool, err error) {
	var jobs []driver.Job
	err = w.ask(ctx, func(conn driver.Worker, ledger driver.Ledger) (err error) {
		if jobs, err = conn.Jobs(ctx, ledger); err == nil && len(jobs) == 0 {
			err = conn.Tidy(ctx, ledger)
		}
		return err
	})
	if err != nil {
		return false, err
	}
	if w.result.Left = statusesOf(jobs); w.patience == onlyLook {
		return true, nil
	}
	ready, failure := w.ready(jobs)
	if w.hasMore = len(ready) > 0; !w.hasMore {
		if failure == nil && len(jobs) > 0 && w.patience != untilNeededDone {
			w.config.emit(ctx, Notice{Text: "The background work of " + statusOf(jobs[0]).Location() +
				" is left to a build that has that migration."})
		}
		return true, failure
	}

	taken := slices.IndexFunc(jobs, func(job driver.Job) bool {
		// Only one process works at a time. The exception is a migration that is waiting for a
		// job other than the one that the other process is doing.
		return job.State == driver.JobRunning && (job.Worker != w.lease.Worker || job.Busy) &&
			(w.patience != untilNeededDone || job.ID == ready[0].ID)
	})
	job := ready[0]
	switch {
	case taken >= 0:
		job = jobs[taken]
		if w.postponement != nil && w.patience == untilNeededDone {
			return true, ErrPostponed
		}
		over = w.patience == whileFree || w.patience == unlessTaken && job.Worker != w.lease.Worker && w.showsLife(job)
	case job.State == driver.JobPaused && w.patience == untilNeededDone:
		return true, fmt.Errorf("%w, and a migration needs it (%s): resume it with pawl work --resume",
			ErrWorkPaused, statusOf(job).Location())
	case job.State == driver.JobPaused:
		over = w.patience < untilNoneIsLeft
	default:
		return w.do(ctx, job)
	}
	w.answeredAt = time.Now()
	w.show(ctx, WorkProgress{JobStatus: statusOf(job), Elsewhere: taken >= 0})
	if over {
		return true, failure
	}
	return false, sleep(ctx, lookEvery)
}

// ready returns the jobs that are this worker's to do and that wait for no other, and the errors of those that failed.
func (w *worker) ready(jobs []driver.Job) (ready []driver.Job, failure error) {
	if w.retry == nil {
		w.retry = map[int64]bool{}
		for _, job := range jobs {
			w.retry[job.ID] = job.State == driver.JobFailed
		}
	}
	for _, job := range w.wanted(jobs) {
		known := !job.Unknown && w.sourceOf(w.state, job) != nil
		switch {
		case slices.ContainsFunc(jobs, job.Follows):
		case !known && w.patience == untilNeededDone:
			return nil, fmt.Errorf("a migration needs the background work of %s, which this build does not have: "+
				"finish it with the build that does", statusOf(job).Location())
		case !known:
		case job.State == driver.JobFailed && !w.retry[job.ID]:
			cause, met := w.failures[job.ID]
			if !met {
				cause = &driver.StatementError{Message: job.Failure}
			}
			failure = errors.Join(failure, &WorkError{Job: statusOf(job), Err: cause})
		default:
			ready = append(ready, job)
		}
	}
	if failure != nil && w.patience == untilNeededDone {
		return nil, failure
	}
	return ready, failure
}

// wanted narrows the jobs to those that a migration needs, and those that they follow.
func (w *worker) wanted(jobs []driver.Job) (wanted []driver.Job) {
	if w.patience != untilNeededDone {
		return jobs
	}
	for _, job := range slices.Backward(jobs) {
		sameStep := func(other driver.Job) bool { return other.Version == job.Version && other.Scope == job.Scope }
		follows := func(later driver.Job) bool { return later.Follows(job) }
		if slices.ContainsFunc(w.needed, sameStep) || slices.ContainsFunc(wanted, follows) {
			wanted = append(wanted, job)
		}
	}
	slices.Reverse(wanted)
	return wanted
}

// showsLife reports whether another worker has been heard from since this one first looked. A lease
// alone does not show that, and a run must not leave the work to a process that has just been killed.
func (w *worker) showsLife(job driver.Job) bool {
	if w.watchedAt.IsZero() {
		w.watched, w.watchedAt = job, time.Now()
	}
	return job.SeenAt.After(w.watched.SeenAt) || job.Busy && time.Since(w.watchedAt) > outlivesClient
}

func (e *Engine) sourceOf(state driver.State, job driver.Job) *JobSource {
	if owner, ok := e.policy.(JobOwner); ok {
		return owner.SourceOf(state, job)
	} else if job.Statement.SQL == "" {
		return nil
	}
	return &JobSource{}
}

// show sends an event at once if something has changed, and otherwise now and then.
func (w *worker) show(ctx context.Context, event WorkProgress) {
	last := w.shown
	event.Changed = event.ID != last.ID || event.State != last.State || event.Elsewhere != last.Elsewhere ||
		(event.Lag > 0) != (last.Lag > 0)
	if event.Changed || time.Since(w.shownAt) >= lookEvery {
		w.shown, w.shownAt = event, time.Now()
		w.config.emit(ctx, event)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
