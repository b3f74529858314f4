package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

const (
	// queueFor is how long a waiter queues on the lock before it starts to poll.
	// Queueing wakes it at once after a short run. During a long one it would
	// tie up a pooler's server connection, and deadlock a concurrent index build.
	queueFor = 250 * time.Millisecond

	// cleanUpFor bounds what must still be done once the caller's context has ended.
	cleanUpFor = 10 * time.Second
)

// session is one call's use of one connection.
type session struct {
	*Engine
	conn driver.Conn
}

func (e *Engine) connect(ctx context.Context) (*session, error) {
	if e.unsuited != nil {
		return nil, e.unsuited
	} else if e.convoy != nil {
		return nil, ErrPostponed
	}
	conn, err := e.driver.Connect(ctx)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, context.Canceled) {
		// The server may well be running: the error says what is wrong.
		return nil, fmt.Errorf("%w to %v: %w", ErrNoConnection, e.driver.Backend().Dialect, err)
	} else if err != nil {
		return nil, fmt.Errorf("%w to %v (is it running, and are the address and login right?): %w",
			ErrNoConnection, e.driver.Backend().Dialect, withCause(ctx, err))
	}
	s := &session{Engine: e, conn: conn}
	if lister, ok := conn.(driver.SchemaLister); ok && e.keepAbsent {
		lister.KeepAbsent()
	}
	if _, ok := conn.(driver.Querier); !ok && len(e.ledger.Probes) > 0 {
		s.close(ctx)
		return nil, fmt.Errorf("this policy needs a driver that answers queries (a driver.Querier): %w",
			errors.ErrUnsupported)
	}
	return s, nil
}

// close ignores errors: a driver discards a connection that it cannot clean,
// and the outcome of the call stands either way.
func (s *session) close(ctx context.Context) {
	if s.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpFor)
	defer cancel()
	_ = s.conn.Close(ctx)
	s.conn = nil
}

func (s *session) view(state driver.State, provisional bool) View {
	view := View{State: state, OtherLocks: s.ledger.OtherLocks, Provisional: provisional, named: s.ledger.Detailed}
	if worker, ok := s.conn.(driver.Worker); ok {
		view.worker = concealing{worker, s.config.vars}
	}
	view.ledger = s.ledger
	view.ledger.Schema = state.Schema
	view.Querier, _ = s.conn.(driver.Querier)
	view.Inspector, _ = s.conn.(driver.Inspector)
	view.TableLister, _ = s.conn.(driver.TableLister)
	return view
}

func (s *session) read(ctx context.Context, ledger driver.Ledger) (driver.State, error) {
	return s.whileBusy(ctx, "read the version", func(bool) (driver.State, error) {
		return s.conn.Read(ctx, ledger)
	})
}

func (s *session) lock(ctx context.Context, mode driver.LockMode) (driver.State, error) {
	return s.whileBusy(ctx, "wait for the migration lock", func(first bool) (driver.State, error) {
		request := driver.LockRequest{Mode: mode, IdleTimeout: s.config.idleTimeout}
		if s.postponement != nil {
			request.Wait = postponedQueueFor
		} else if first {
			request.Wait = queueFor
		}
		return s.conn.Lock(ctx, s.ledger, request)
	})
}

// lockAndDecide returns with the lock held exclusively if there is work.
func (s *session) lockAndDecide(ctx context.Context, decide Decision) (driver.State, Work, error) {
	for mode := driver.PreferExclusive; ; mode = driver.Exclusive {
		state, err := s.lock(ctx, mode)
		if err != nil {
			return state, Work{}, err
		}
		work, err := decide(ctx, s.view(state, state.Shared))
		if err != nil || len(work.Units) == 0 || !state.Shared {
			return state, work, err
		}
		if err := s.conn.Unlock(ctx); err != nil {
			return state, Work{}, fmt.Errorf("wait for the migration lock: %w", withCause(ctx, err))
		}
	}
}

func (s *session) whileBusy(
	ctx context.Context, doing string, try func(first bool) (driver.State, error),
) (driver.State, error) {
	var pause backoff
	for first := true; ; first = false {
		state, err := try(first)
		if err == nil {
			return state, nil
		}
		if errors.Is(err, driver.ErrBusy) && s.postponement != nil {
			return state, s.passOver(ctx)
		} else if errors.Is(err, driver.ErrBusy) {
			if first {
				s.announceWait(ctx)
			}
			err = pause.sleep(ctx)
		}
		if err != nil {
			return state, fmt.Errorf("%s: %w", doing, withCause(ctx, err))
		}
	}
}

func (s *session) announceWait(ctx context.Context) {
	if s.config.observed() {
		// The holder's name is a courtesy, and not worth failing for.
		holders, _ := s.lockHolders(ctx)
		s.config.emit(ctx, Waiting{Holders: holders})
	}
}

func (s *session) lockHolders(ctx context.Context) ([]driver.Session, error) {
	if inspector, ok := s.conn.(driver.LockInspector); ok {
		return inspector.LockHolders(ctx, s.ledger)
	}
	return nil, nil
}

// withCause adds the context's error, since some clients report a cancellation
// only in the server's words.
func withCause(ctx context.Context, err error) error {
	if cause := ctx.Err(); cause != nil && !errors.Is(err, cause) {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return err
}

// backoff paces a poll. Its jitter keeps replicas that started together apart.
type backoff struct {
	last time.Duration
}

func (b *backoff) sleep(ctx context.Context) error {
	b.last = min(max(2*b.last, 10*time.Millisecond), 100*time.Millisecond)
	return sleep(ctx, b.last/2+rand.N(b.last/2))
}
