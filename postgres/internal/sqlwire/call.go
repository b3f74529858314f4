package sqlwire

import (
	"context"
	"sync"
	"time"

	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// call is a use of the client library that the caller can abandon. When a context ends, lib/pq only
// asks the server to cancel, and reads on with no deadline. On a dead network it would never return.
type call struct {
	done     chan struct{}
	err      error
	panicked any
}

func start(ctx context.Context, run func() error) *call {
	c := &call{done: make(chan struct{})}
	finish := func() {
		defer close(c.done)
		defer func() { c.panicked = recover() }()
		c.err = run()
	}
	if ctx.Done() == nil {
		finish()
	} else {
		go finish()
	}
	return c
}

// wait waits for the call, but only briefly once ctx has ended. It reports whether the call returned.
func (c *call) wait(ctx context.Context) bool {
	select {
	case <-c.done:
	case <-ctx.Done():
		select {
		case <-c.done:
		case <-time.After(wire.CancelFor):
			return false
		}
	}
	if c.panicked != nil {
		panic(c.panicked)
	}
	return true
}

func (c *call) then(cleanUp func()) {
	<-c.done
	cleanUp()
}

// line passes a call's callbacks on to its caller, until disconnect has returned.
type line struct {
	mu           sync.Mutex
	disconnected bool
}

func (l *line) pass(callback func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.disconnected {
		callback()
	}
}

func (l *line) disconnect() { l.pass(func() { l.disconnected = true }) }
