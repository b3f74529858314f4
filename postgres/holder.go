package postgres

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// holder keeps the lock in an open transaction while another connection works.
// It shows signs of life, so that the idle timeout ends it only if this process
// has frozen.
type holder struct {
	conn wire.Conn

	// alive ends when the lock is lost or released.
	alive   context.Context //nolint:containedctx // It is the holder's lifetime.
	end     context.CancelCauseFunc
	stopped chan struct{}
}

func hold(ctx context.Context, conn wire.Conn, idleTimeout time.Duration) *holder {
	ctx = context.WithoutCancel(ctx)
	h := &holder{conn: conn, stopped: make(chan struct{})}
	h.alive, h.end = context.WithCancelCause(ctx)
	go func() {
		defer close(h.stopped)
		for {
			select {
			case <-h.alive.Done():
				return
			case <-time.After(cmp.Or(idleTimeout, time.Minute) / 4):
			}
			if err := h.send(ctx, "SELECT 1"); err != nil {
				h.end(fmt.Errorf("the connection that held the lock was lost: %w", err))
			}
		}
	}()
	return h
}

func (h *holder) send(ctx context.Context, statement string) error {
	ctx, cancel := context.WithTimeout(ctx, cleanUpFor)
	defer cancel()
	return h.conn.Send(ctx, []string{statement}, wire.Sink{})
}

// guard returns a context that also ends if the lock is lost.
func (h *holder) guard(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(h.alive, func() { cancel(context.Cause(h.alive)) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}

func (h *holder) release(ctx context.Context) {
	h.end(nil)
	<-h.stopped
	h.conn.Release(ctx, h.send(ctx, "ROLLBACK") == nil)
}
