//go:build unix

package faults

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// run is a call of pawl that goes on in the background.
type run struct {
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	result engine.Result
	err    error

	mu     sync.Mutex
	events []engine.Event
}

func (p policy) start(t *testing.T, drv driver.Driver, migrations []string, options ...engine.Option) *run {
	r := &run{t: t}
	return r.launch(p.build(t, drv, migrations, append(options, engine.WithEvents(r.record))...).migrate)
}

func (p policy) startGate(t *testing.T, drv driver.Driver, migrations []string, options ...engine.Option) *run {
	r := &run{t: t}
	b := p.build(t, drv, migrations, append(options, engine.WithEvents(r.record))...)
	return r.launch(func(ctx context.Context) (engine.Result, error) { return engine.Result{}, b.check(ctx) })
}

func (r *run) launch(call func(context.Context) (engine.Result, error)) *run {
	ctx, cancel := context.WithCancel(r.t.Context())
	r.cancel, r.done = cancel, make(chan struct{})
	go func() {
		defer close(r.done)
		r.result, r.err = call(ctx)
	}()
	r.t.Cleanup(func() { <-r.done })
	return r
}

func (r *run) record(event engine.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (r *run) wait() (engine.Result, error) {
	r.t.Helper()
	eventually(r.t, "the run ends", r.ended)
	return r.result, r.err
}

func (r *run) succeeds() engine.Result {
	r.t.Helper()
	result, err := r.wait()
	require.NoError(r.t, err)
	return result
}

func (r *run) fails() error {
	r.t.Helper()
	_, err := r.wait()
	require.Error(r.t, err)
	return err
}

func (r *run) isStillWaiting() {
	r.t.Helper()
	if r.ended() {
		r.t.Fatalf("the call should still be waiting, and has returned %v", r.err)
	}
}

func eventsOf[E engine.Event](r *run) (events []E) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, event := range r.events {
		if e, ok := event.(E); ok {
			events = append(events, e)
		}
	}
	return events
}

// awaitEvent returns the nth event of a kind, counting from 1.
func awaitEvent[E engine.Event](r *run, nth int) E {
	r.t.Helper()
	eventually(r.t, "the event arrives", func() bool { return r.ended() || len(eventsOf[E](r)) >= nth })
	events := eventsOf[E](r)
	if len(events) < nth {
		r.t.Fatalf("the run ended after %d of %T, with the error %v", len(events), *new(E), r.err)
	}
	return events[nth-1]
}

func as[E error](t *testing.T, err error) (target E) {
	t.Helper()
	require.ErrorAs(t, err, &target)
	return target
}

func pids(sessions []driver.Session) (pids []int64) {
	for _, session := range sessions {
		pids = append(pids, session.PID)
	}
	return pids
}
