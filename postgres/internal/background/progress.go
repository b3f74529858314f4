package background

import (
	"context"
	"sync"
	"time"

	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// follow reports how far an index build has got, which only a second connection can see. It connects
// only once the build has taken a while, and reports nothing if it cannot get a connection.
func (s *stepper) follow(ctx context.Context) (stop func()) {
	const every = 500 * time.Millisecond

	if s.turn.Progress == nil {
		return func() {}
	}
	connect, query, progress := s.Conn.Companion(), s.Table.selectJobs("id = "+number(s.job.ID)), s.turn.Progress
	alive, end := context.WithCancel(ctx)
	var reporting sync.Mutex
	isDue := func() bool {
		select {
		case <-time.After(every):
		case <-alive.Done():
		}
		return alive.Err() == nil
	}
	go func() {
		if !isDue() {
			return
		}
		conn, err := connect(alive)
		if err != nil {
			return
		}
		condition := wire.Clean
		for due := true; due && condition == wire.Clean; due = isDue() {
			// This may stand in a pooler's queue. PgBouncer 1.18 crashes if it is cancelled there.
			rows, err := Worker{Conn: conn}.ask(context.WithoutCancel(alive), query)
			reporting.Lock()
			if err != nil {
				condition = wire.Broken
			} else if len(rows) > 0 && alive.Err() == nil {
				progress(ParseJobs(rows)[0].Fraction)
			}
			reporting.Unlock()
		}
		conn.Release(alive, condition)
	}()
	return func() {
		reporting.Lock()
		defer reporting.Unlock()
		end()
	}
}
