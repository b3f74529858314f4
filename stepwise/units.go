package stepwise

import (
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// fileRun turns one direction of one migration into units: a unit for each part,
// which commits with a note of how far the file has got.
type fileRun struct {
	*planner
	migration *migration
	dir       direction
	section   *section

	// record is the migration's record, which carries the notes. stored says whether it is in the table
	// by now. A repeatable file has no notes: it starts again from the top.
	record *driver.Record
	stored bool

	// opening is pawl's own SQL for the first commit of an unfinished migration.
	opening []driver.Step

	// closing is pawl's own SQL for the last commit, and outcome is what that commit does to the
	// record. after is the database's version once it has committed.
	closing []driver.Step
	outcome driver.Change
	after   int64

	sender *sender

	// from is where an earlier run stopped, and at is where the units so far end.
	from progress
	at   position

	// mayShare is set once the last unit is a part of this file, and so ends with a note that [fileRun.announce] can
	// replace. Another file's unit will not do: the lock may lapse, and the note would then pass for an interruption.
	mayShare bool
}

// plan adds the file's units to the work.
func (r *fileRun) plan(ctx context.Context) (err error) {
	before := r.history.find(r.migration.Version)
	if r.stored = before != nil && r.record != nil; r.stored {
		if r.from, err = r.resume(ctx, r.section, *before); err != nil {
			return err
		}
	}
	r.at, r.sender = r.from.position, r.senderOf(r.section)
	parts := r.remainingParts()
	r.stepOutOfOtherLock(parts)
	r.reopenSession()
	for i, pt := range parts {
		r.addPart(pt, i == len(parts)-1)
	}
	if r.pause == 0 && r.other != nil && !r.holdsOtherLock() {
		r.pause = len(r.work.Units)
	}
	return nil
}

// remainingParts returns the parts that are still to run. A part that runs outside a transaction
// cannot hold the closing SQL, so an empty part is added after it if need be.
func (r *fileRun) remainingParts() (parts []part) {
	statements := r.section.Statements
	for _, pt := range r.section.parts {
		pt.first = min(max(pt.first, r.at.Done), pt.end)
		if slices.ContainsFunc(statements[pt.first:pt.end], isSent) {
			parts = append(parts, pt)
		}
	}
	if end := len(statements); len(parts) == 0 || parts[len(parts)-1].bare != nil && len(r.closing) > 0 {
		parts = append(parts, part{first: end, end: end})
	}
	return parts
}

// stepOutOfOtherLock pauses the run before a file with a statement that waits for
// every transaction, if the run holds the lock of golang-migrate or tern. Those
// tools queue on their lock, so each attempt would end in a deadlock. Their table
// is marked as unfinished first, which keeps them out as well. The file then runs
// without their lock, and the run pauses again after it to take the lock back.
func (r *fileRun) stepOutOfOtherLock(parts []part) {
	waitsForAll := func(pt part) bool { return pt.bare != nil && pt.bare.WaitsForAll }
	if r.canPause && r.pause == 0 && len(r.opening) > 0 && r.holdsOtherLock() && slices.ContainsFunc(parts, waitsForAll) {
		r.from.Down = r.dir == down
		r.add(driver.Unit{Steps: r.opening, Changes: r.write(noted(*r.record, r.from))})
		r.opening, r.stored, r.pause = nil, true, len(r.work.Units)
	}
}

// reopenSession has the driver bring back what it can of an earlier run's session.
func (r *fileRun) reopenSession() {
	done, rest := sent(r.section.Statements[:r.at.Done]), r.section.Statements[r.at.Done:]
	if (len(done) == 0 || len(rest) == 0) && r.from.Trace == nil {
		return
	}
	step := r.step(part{}, false)
	step.Resumes = &driver.Resumption{
		Done: done, Rest: sent(rest), Session: r.from.Session, Accepted: r.from.Accepted, Trace: string(r.from.Trace),
		Unnoted: len(sent(r.section.Statements[max(0, r.at.Done-max(0, r.from.Unnoted)):r.at.Done])),
	}
	refused := r.from
	refused.Refused = true
	r.work.Units = append(r.work.Units, engine.Unit{
		Unit: driver.Unit{Steps: []driver.Step{step}}, Version: r.version,
		OnFailure: []driver.Change{noted(*r.record, refused)}, Advise: r.adviser(false),
	})
}

func (r *fileRun) addPart(pt part, last bool) {
	unit := engine.Unit{Advise: r.adviser(pt.bare != nil)}
	unit.Bare, unit.Isolation = pt.bare != nil, pt.isolation

	// The sum means reading every statement again, so it is left out for a last part that a rollback undoes.
	next := position{Done: pt.end}
	if r.record != nil && (!last || unit.Bare || !r.backend.TransactionalDDL) {
		next = r.at.advance(r.section.Statements, pt.end, r.backend.Dialect)
	}
	if r.record != nil && pt.first < pt.end {
		r.preventRepeat(&unit, pt, next)
	} else if unit.Bare && len(r.withFirstCommit) > 0 {
		r.add(driver.Unit{})
	}

	if !last {
		unit.Steps, r.opening = r.opening, nil
	}
	unit.Steps = append(unit.Steps, r.step(pt, last))
	if r.at = next; last {
		unit.Steps, unit.Changes = append(unit.Steps, r.closing...), r.write(r.outcome)
		r.version = r.after
	} else if r.record != nil {
		unit.Changes, r.stored = r.write(r.noteOf(nil, "")), true
	}
	r.addUnit(unit)
	r.mayShare = true
}

// preventRepeat makes sure that committed work never runs twice. If no rollback undoes a part, a note says
// that the part is running. The note is written before the part has any effect, and stays until the
// outcome is recorded.
func (r *fileRun) preventRepeat(unit *engine.Unit, pt part, next position) {
	statements := r.section.Statements[pt.first:pt.end]
	work, traceSQL := running{position: next, Line: statements[slices.IndexFunc(statements, isSent)].Line}, ""
	if pt.bare == nil || len(sent(statements)) > 1 {
		work.LastLine = statements[len(statements)-1].Line
	}
	if pt.bare != nil {
		work.Repeat, traceSQL = pt.bare.Repeatable, pt.bare.TraceSQL
		r.announce(r.noteOf(&work, traceSQL), traceSQL == "")
	} else if !r.backend.TransactionalDDL {
		unit.IfCutShort = r.write(r.noteOf(&work, ""))
	}
	work.Partial, work.Repeat = true, false
	unit.OnPartial = r.write(r.noteOf(&work, traceSQL))
	if !unit.Bare && unit.IfCutShort == nil {
		return
	}

	// A failure that leaves nothing at all leaves no note either.
	failed := r.noteOf(nil, traceSQL)
	otherIsDirty := r.other.HasOneVersion() && (unit.Bare || r.other.Dirty)
	if leavesNothing := r.at.Done == 0 && traceSQL == "" && !otherIsDirty; leavesNothing && r.dir == up {
		failed.Action = driver.Delete
	} else if leavesNothing {
		failed.Record.Note = ""
	}
	unit.OnFailure = r.write(failed)
}

// announce commits the note that a statement is about to run outside a transaction. Where it can,
// it adds the note to the previous commit, which halves the writes for a file of DDL. A note with a
// trace gets its own commit, since the trace must see the session as the statement will, with no
// SET LOCAL in force.
func (r *fileRun) announce(note driver.Change, mayShare bool) {
	if mayShare && r.mayShare {
		changes := r.work.Units[len(r.work.Units)-1].Changes
		note.Action = changes[len(changes)-1].Action
		changes[len(changes)-1] = note
	} else {
		r.add(driver.Unit{Steps: append(r.opening, r.step(part{}, false)), Changes: r.write(note)})
	}
	r.opening, r.stored = nil, true
}

// step returns the step that runs a part. An empty part only keeps the file's session open.
func (r *fileRun) step(pt part, last bool) driver.Step {
	step := driver.Step{Name: r.section.Name, Version: max(r.migration.Version, 0), Continued: !last}
	step.RecordedAs = r.migration.Name
	step.Background = r.section.background
	switch {
	case pt.first == pt.end:
		step.Statements = driver.Statements()
	case r.migration.Kind != layout.Go:
		step.Statements = r.sender.statements(pt)
	case r.dir == up && r.migration.functions.batches != nil:
		step.Batches, step.Statements = r.migration.functions.batches, driver.Statements()
	default:
		step.Func = r.migration.functions.run[r.dir]
	}
	return step
}

// noteOf returns the change that notes where the file stands. Before its first statement a file has
// no session to note, and the open session may belong to another file.
func (r *fileRun) noteOf(work *running, traceSQL string) driver.Change {
	note := progress{Down: r.dir == down, position: r.at, Running: work}
	note.Accepted = r.from.Accepted && r.at == r.from.position
	sessionSQL := r.backend.SessionSQL
	if r.at.Done == 0 && (work == nil || !work.Partial) {
		sessionSQL = ""
	}
	change := driver.Change{Action: driver.Update, Record: *r.record}
	change.Record.Note, change.NoteSQL = note.computed(sessionSQL, traceSQL, r.backend.Dialect)
	return change
}

// write turns an update of the record into changes that suit the table. Until the
// record is known to be stored, an IfCutShort may or may not have inserted it. A
// repeatable file's record is always replaced, which also renews its time.
func (r *fileRun) write(change driver.Change) []driver.Change {
	if r.stored || change.Action == driver.Delete {
		return []driver.Change{change}
	}
	if change.Action = driver.Insert; r.backend.TransactionalDDL && r.record != nil {
		return []driver.Change{change}
	}
	return []driver.Change{{Action: driver.Delete, Record: change.Record}, change}
}
