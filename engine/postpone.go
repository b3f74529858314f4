package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

// ErrPostponed means that a [Target] is busy: another process is migrating it, or a table is
// locked. It may also be waiting for its convoy. The call holds nothing, and what it has committed is in its
// result. Call again later. Only a Target that has a [Postponement] gets this error, as those of package fleet do.
var ErrPostponed = errors.New("the target is busy, and was put off until later")

// postponedQueueFor is how long a call that can be postponed queues for the migration lock.
const postponedQueueFor = 5 * time.Millisecond

// Postponement keeps a target's lock budget from one call to the next. Its zero value is
// ready for use, by one call at a time.
type Postponement struct {
	// passes counts the calls that found another process at work.
	passes int

	// tries tracks the lock budget of a migration, and jobTries that of background work.
	tries, jobTries retries

	// timeout describes the last attempt that gave up on a table lock. The next attempt waits
	// until those blockers have ended, or until the time in resume if they cannot be followed.
	timeout *LockTimeoutError
	resume  time.Time

	// users are the transactions that were using the target's tables at usersAt, and have not ended.
	users   []driver.Session
	usersAt time.Time

	// queued is the work that the last call has left for a convoy to send.
	queued *queuedWork

	// changed is set once a call has committed something.
	changed bool
}

// noteRun keeps a run's error from saying that the database is unchanged, if an earlier call has changed it.
func (p *Postponement) noteRun(result Result, err error) {
	if p == nil {
		return
	}
	if failed, ok := errors.AsType[*RunError](err); ok && p.changed {
		failed.Unchanged = false
	}
	p.changed = p.changed || result.Changed
}

// awaitUsers comes before work that cannot be left halfway, such as a concurrent index build. A worker
// would have to stay with such work while it waits, so the target is postponed until the transactions
// that are using its tables have ended. They may not be in the way at all, so that is only for a time.
func (s *session) awaitUsers(ctx context.Context, schema string) (err error) {
	const longest = 3 * time.Second

	p := s.postponement
	tracker, tracks := s.conn.(driver.TransactionTracker)
	switch {
	case p == nil || !tracks:
		return nil
	case p.users == nil:
		p.users, err = tracker.OpenIn(ctx, schema)
		p.usersAt = time.Now()
	default:
		p.users, err = tracker.StillOpen(ctx, p.users)
	}
	if err == nil && len(p.users) > 0 && time.Since(p.usersAt) < min(longest, s.config.budget.GiveUpAfter) {
		return ErrPostponed
	}
	p.users = nil
	return err
}

// cannotBeLeft reports whether a run may have to keep its connection while the work waits for a table.
func (w Work) cannotBeLeft() bool {
	return slices.ContainsFunc(w.Units, func(unit Unit) bool { return unit.Bare }) ||
		w.hasStep(func(step driver.Step) bool { return step.Continued })
}

// passOver postpones a target on which another process is working. It is usual to find a target
// busy once, so only the second time is announced.
func (s *session) passOver(ctx context.Context) error {
	if s.postponement.passes++; s.postponement.passes == 2 {
		s.announceWait(ctx)
	}
	return ErrPostponed
}

// stayOutOfQueue does for a postponed run what stepAside does for one that waits. It returns nil
// when the next attempt is due.
func (s *session) stayOutOfQueue(ctx context.Context, result *Result) error {
	p := s.postponement
	if p == nil || p.timeout == nil {
		return nil
	}
	blocked := time.Now().Before(p.resume)
	if tracker, ok := s.conn.(driver.TransactionTracker); ok && len(p.timeout.Blockers) > 0 {
		open, err := tracker.StillOpen(ctx, p.timeout.Blockers)
		if err != nil {
			return err
		}
		p.timeout.Blockers, blocked = open, len(open) > 0
	}
	switch p.timeout.Waited = time.Since(p.tries.since); {
	case !blocked:
		p.timeout = nil
		return nil
	case p.timeout.Waited >= s.config.budget.GiveUpAfter:
		// An earlier call may have committed some of the work.
		err := &RunError{Version: result.To, Err: p.timeout}
		s.config.emit(ctx, Failed{Err: err})
		return err
	}
	return ErrPostponed
}

// mayPostpone reports whether a run can let go of its connection after the units that it has
// committed. A file that is half done needs its session, and only this connection
// knows how to get past a blocker that yields.
func (s *session) mayPostpone(committed []driver.Unit, blockers []driver.Session) bool {
	if s.postponement == nil || slices.ContainsFunc(blockers, func(b driver.Session) bool { return b.Yields }) {
		return false
	}
	for _, unit := range slices.Backward(committed) {
		for _, step := range slices.Backward(unit.Steps) {
			if step.Name != "" {
				return !step.Continued
			}
		}
	}
	return true
}
