package engine

import (
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// settle finds out how far a run got when its connection failed. The database
// may still be working through what it was sent, COMMIT included, so the state
// counts only when read under the lock. It returns nil if all of the work is there.
func (s *session) settle(
	ctx context.Context, cause error, before driver.State, work Work, done int, result *Result,
) error {
	s.close(ctx)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpFor)
	defer cancel()

	// Only this call can find out, so it waits even where it could be postponed.
	patient := *s.Engine
	patient.postponement = nil
	after, err := patient.readSettled(ctx, func(now driver.State) bool {
		_, touched := committedUnits(before, now, work.Units)
		return touched
	})
	if err != nil {
		return &RunError{Unknown: true, Err: cause}
	}
	reached, touched := committedUnits(before, after, work.Units)
	reached = max(reached, done)
	s.noteCommitted(ctx, work.Units[done:reached], result)
	result.To = s.policy.Version(after)
	if reached == len(work.Units) {
		return nil
	}
	unchanged := !result.Changed && !touched && result.To == result.From && !work.Units[reached].Bare
	return &RunError{Version: result.To, Unchanged: unchanged, Err: cause}
}

// readSettled tries twice, since a pool can hand out a connection that died
// along with the first. A state that has changed must be on disk before it is reported.
func (e *Engine) readSettled(
	ctx context.Context, hasChanged func(driver.State) bool,
) (state driver.State, err error) {
	for range 2 {
		var s *session
		if s, err = e.connect(ctx); err != nil {
			return state, err
		}
		state, err = s.lock(ctx, driver.Shared)
		if flusher, ok := s.conn.(driver.Flusher); ok && err == nil && hasChanged(state) {
			err = flusher.Flush(ctx)
		}
		s.close(ctx)
		if err == nil {
			break
		}
	}
	if err == nil && state.Standby {
		err = errors.New("a standby may lag behind what the primary has committed")
	}
	return state, err
}

// row names a record of one of the ledger's tables.
type row struct {
	table   int
	version int64
}

// content is what a change can write to a row. The zero value is no row.
type content struct {
	exists         bool
	checksum, note string
	minBuild       int64

	// computed is set if note is only the start of what the database stores.
	computed bool
}

func contentIn(state driver.State, r row) content {
	record, found := findRecord(state.Tables[r.table].Records, r.version)
	return content{exists: found, checksum: record.Checksum, note: record.Note, minBuild: record.MinBuild}
}

// writes returns what a list of changes leaves in each row: its last change counts.
func writes(changes []driver.Change) map[row]content {
	written := make(map[row]content, len(changes))
	for _, change := range changes {
		var c content
		if record := change.Record; change.Action != driver.Delete {
			c = content{true, record.Checksum, record.Note, record.MinBuild, change.NoteSQL != ""}
		}
		written[row{change.Table, change.Record.Version}] = c
	}
	return written
}

func (c content) matches(stored content) bool {
	if c.computed && strings.HasPrefix(stored.note, c.note) {
		c.note, c.computed = stored.note, false
	}
	return c == stored
}

// committedUnits works out how many of the units have committed. It plays their changes forward,
// and returns the last point at which the rows written so far match the database. A unit that
// would leave no trace proves nothing. touched reports whether any of those rows has changed.
func committedUnits(before, after driver.State, units []Unit) (reached int, touched bool) {
	played, differing := map[row]content{}, map[row]bool{}
	for i, unit := range units {
		written, leavesTrace := writes(unit.Changes), false
		for r, c := range written {
			was, is := contentIn(before, r), contentIn(after, r)
			touched = touched || was != is
			if earlier, found := played[r]; found {
				leavesTrace = leavesTrace || c != earlier
			} else {
				leavesTrace = leavesTrace || was != is
			}
			if delete(differing, r); !c.matches(is) {
				differing[r] = true
			}
		}
		maps.Copy(played, written)
		if leavesTrace && touched && len(differing) == 0 {
			reached = i + 1
		}
	}
	return reached, touched
}
