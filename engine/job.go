package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
)

const defaultMaxLag = 2 * time.Second

// errLagging ends a call that may not wait for replicas.
var errLagging = errors.New("a replica is behind")

// jobRun is one worker's run of one job, from claiming it to letting it go.
type jobRun struct {
	*worker
	job   driver.Job
	batch *driver.BatchFunc
	pace  pace
	tries retries

	// inBatches is set unless the job is DDL.
	inBatches bool

	// turnAt is when the last turn that succeeded began, and lagAt is when the replicas were last looked at.
	turnAt, lagAt time.Time
}

// do claims a job, and goes on with it until it is done, has failed, or is no longer this worker's.
func (w *worker) do(ctx context.Context, job driver.Job) (over bool, err error) {
	r := &jobRun{worker: w, job: job, pace: newPace(w.config.limits.RowsPerSecond), turnAt: time.Now()}
	r.batch = w.sourceOf(w.state, job).Batches
	r.inBatches = jobs.InBatches(job, w.driver.Backend().Dialect)
	if p := w.postponement; p != nil {
		if !r.inBatches {
			err = w.withSession(ctx, func(s *session) error { return s.awaitUsers(ctx, w.state.Schema) })
		}
		if err != nil {
			return false, err
		}
		r.tries, p.jobTries = p.jobTries, retries{}
	}
	if err := r.claim(ctx); err != nil {
		return false, cmp.Or(sleep(ctx, lookEvery/4), err)
	}
	w.retry[job.ID] = false
	for err == nil && r.job.State != driver.JobDone {
		r.show(ctx, WorkProgress{JobStatus: statusOf(r.job)})
		if err = r.awaitReplicas(ctx); err == nil {
			err = r.turn(ctx)
		}
	}
	if err == nil {
		r.show(ctx, WorkProgress{JobStatus: statusOf(r.job)})
		w.result.Finished = append(w.result.Finished, statusOf(r.job))
		return false, nil
	}

	if refused, ok := errors.AsType[*driver.StatementError](err); ok && !refused.Contended && ctx.Err() == nil {
		return false, r.fail(ctx, refused)
	}
	// The lease would end by itself, so this only lets another worker take over sooner.
	cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpFor)
	defer cancel()
	_ = r.release(cleanUp)
	if errors.Is(err, errLagging) {
		r.job.State = driver.JobWaiting
		i := slices.IndexFunc(w.result.Left, func(left JobStatus) bool { return left.ID == job.ID })
		w.result.Left[i] = statusOf(r.job)
		return true, nil
	}
	return errors.Is(err, ErrLockTimeout), err
}

func (r *jobRun) claim(ctx context.Context) error {
	return r.ask(ctx, func(conn driver.Worker, ledger driver.Ledger) error {
		job, err := conn.Claim(ctx, ledger, r.job, r.lease)
		if err == nil {
			r.job = job
		}
		return err
	})
}

func (r *jobRun) release(ctx context.Context) error {
	return r.ask(ctx, func(conn driver.Worker, ledger driver.Ledger) error {
		return conn.Release(ctx, ledger, r.job, r.tries.wait(r.config.budget))
	})
}

// fail records a failure. Removing what is half done can need a lock that the application has.
func (r *jobRun) fail(ctx context.Context, refused *driver.StatementError) error {
	for r.failures[r.job.ID] = refused; ; {
		r.job.State, r.job.Failure = driver.JobFailed, refused.Error()
		err := r.release(ctx)
		if contended, ok := errors.AsType[*driver.StatementError](err); ok && contended.Contended {
			if err = r.giveWay(ctx, contended, r.tries.wait(r.config.budget)); err == nil {
				continue
			}
		} else if err == nil {
			r.show(ctx, WorkProgress{JobStatus: statusOf(r.job)})
		}
		return err
	}
}

// turn does one batch or step. It then rests, to keep to the rate limit or to make way
// for whatever blocked it.
func (r *jobRun) turn(ctx context.Context) error {
	before, began := r.job, time.Now()
	turn := driver.Turn{
		Lease: r.lease, Rows: r.pace.rows, Limit: r.pace.limit, LockWait: r.tries.wait(r.config.budget),
		Elapsed: began.Sub(r.turnAt), Func: r.batch,
	}
	if r.config.observed() {
		turn.Progress = func(fraction float64) {
			now := before
			now.Busy, now.Fraction, now.Elapsed = true, fraction, before.Elapsed+time.Since(began)
			r.show(ctx, WorkProgress{JobStatus: statusOf(now)})
		}
	}
	var took time.Duration
	err := r.ask(ctx, func(conn driver.Worker, ledger driver.Ledger) error {
		sent := time.Now()
		job, err := conn.Advance(ctx, ledger, r.job, turn)
		if took = time.Since(sent); err == nil {
			r.job = job
		}
		return err
	})
	switch refused, _ := errors.AsType[*driver.StatementError](err); {
	case err == nil:
	case refused == nil || ctx.Err() != nil:
		return err
	case refused.Contended:
		return r.giveWay(ctx, refused, min(took, turn.LockWait))
	case r.inBatches && r.batch == nil && r.pace.rows > 1 && jobs.IsAboutRows(refused.Code):
		// Smaller and smaller batches close in on the row, so that the error can name it.
		r.pace.shrink()
		return nil
	default:
		return err
	}
	r.answeredAt, r.turnAt, r.tries = time.Now(), began, retries{}
	if r.job.State == driver.JobDone {
		return nil
	}
	return r.rest(ctx, r.pace.note(r.job.Rows-before.Rows, took)-time.Since(began))
}

// giveWay stays out of the application's way, and makes the next batch smaller. A
// worker gives up only if somebody is waiting for it to finish.
func (r *jobRun) giveWay(ctx context.Context, contended *driver.StatementError, waited time.Duration) error {
	const quietTries, triesInVisit = 8, 3

	budget := r.config.budget
	if r.answeredAt = time.Now(); r.tries.failed == 0 {
		r.tries.since = time.Now()
	}
	r.tries.failed++
	// In a fleet the worker goes to another target meanwhile, and Work comes back for as long as it takes.
	postpones := r.postponement != nil && r.job.State != driver.JobFailed
	neverGivesUp := r.patience == untilNoneIsLeft || postpones && r.patience == whileFree
	if stuckFor := time.Since(r.tries.since); stuckFor > budget.GiveUpAfter && !neverGivesUp {
		return &LockTimeoutError{Statement: contended, Attempts: r.tries.failed, Waited: stuckFor}
	}
	// A longer wait holds more clients up, so the wait doubles only when the number of failures has doubled.
	if n := r.tries.failed; n >= quietTries && n&(n-1) == 0 {
		r.tries.doublings++
		r.config.emit(ctx, Retrying{Statement: contended, Attempt: n, NextWait: r.tries.wait(budget)})
	}
	if r.pace.shrink(); postpones && r.tries.failed%triesInVisit == 0 {
		r.postponement.jobTries = r.tries
		return ErrPostponed
	}
	return r.rest(ctx, blindPauses*waited)
}

// rest sleeps, and renews the lease meanwhile, which is also how a pause is noticed.
func (r *jobRun) rest(ctx context.Context, d time.Duration) error {
	for every := min(lookEvery, r.lease.For/4); d > 0; d -= every {
		if err := sleep(ctx, min(d, every)); err != nil || d < every {
			return err
		}
		if err := r.claim(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *jobRun) awaitReplicas(ctx context.Context) error {
	limit := cmp.Or(r.config.limits.MaxLag, defaultMaxLag)
	for limit > 0 && time.Since(r.lagAt) >= lookEvery {
		var lag time.Duration
		err := r.ask(ctx, func(conn driver.Worker, _ driver.Ledger) (err error) {
			lag, err = conn.ReplicaLag(ctx)
			return err
		})
		if err != nil || lag <= limit {
			r.lagAt = time.Now()
			return err
		}
		r.answeredAt = time.Now()
		if r.show(ctx, WorkProgress{JobStatus: statusOf(r.job), Lag: lag}); r.patience == whileFree {
			return errLagging
		}
		if err := r.rest(ctx, lookEvery); err != nil {
			return err
		}
	}
	return nil
}
