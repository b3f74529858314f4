package engine

import (
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
)

// settle finds out how far a run got when its connection failed. The database
// may still be working through what it was sent, COMMIT included, so the state
// counts only when read under the lock. It returns nil if all of the work is there.
func (s *session) settle(ctx context.Context, cause error, before driver.State, work Work, done int, result *Result) error {
	s.close(ctx)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpFor)
	defer cancel()

	after, err := s.readSettled(ctx)
	if err != nil {
		return &RunError{Unknown: true, Err: cause}
	}
	reached := committedUnits(before, after, work.Units)
	if reached > done {
		result.add(work.Units[done:reached])
	}
	result.To = s.policy.Version(after)
	if reached == len(work.Units) {
		return nil
	}
	unchanged := !result.Changed && result.To == result.From && !work.Units[reached].Bare
	return &RunError{Version: result.To, Unchanged: unchanged, Err: cause}
}

// readSettled tries twice, since a pool can hand out a connection that died
// along with the first.
func (e *Engine) readSettled(ctx context.Context) (state driver.State, err error) {
	for range 2 {
		var s *session
		if s, err = e.connect(ctx); err != nil {
			return state, err
		}
		state, err = s.lock(ctx, driver.Shared)
		s.close(ctx)
		if err == nil {
			break
		}
	}
	return state, err
}

// committedUnits counts the units up to the last one whose changes show in the
// state. Changes that were there before the run prove nothing.
func committedUnits(before, after driver.State, units []Unit) int {
	for i, unit := range slices.Backward(units) {
		if shows(after, unit.Changes) && !shows(before, unit.Changes) {
			return i + 1
		}
	}
	for i, unit := range slices.Backward(units) {
		if rewroteNote(before, after, unit.Changes) {
			return i + 1
		}
	}
	return 0
}

func shows(state driver.State, changes []driver.Change) bool {
	for _, change := range changes {
		record, found := findRecord(state.Tables[change.Table].Records, change.Record.Version)
		matches := found && record.Checksum == change.Record.Checksum && (change.NoteSQL != "" || record.Note == change.Record.Note)
		if change.Action == driver.Delete {
			matches = !found
		}
		if !matches {
			return false
		}
	}
	return true
}

// rewroteNote recognises a unit whose only trace is a note that the database computed.
func rewroteNote(before, after driver.State, changes []driver.Change) bool {
	return shows(after, changes) && slices.ContainsFunc(changes, func(change driver.Change) bool {
		was, _ := findRecord(before.Tables[change.Table].Records, change.Record.Version)
		is, _ := findRecord(after.Tables[change.Table].Records, change.Record.Version)
		return change.NoteSQL != "" && was.Note != is.Note
	})
}
