package stepwise

import (
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// passage is one migration run in one direction.
type passage struct {
	*planner
	migration *migration
	dir       direction
	section   *section

	// before is the migration's record as the passage begins, or nil.
	before *driver.Record

	// closing is committed once the whole section has run, and leaves the
	// database at the version after.
	closing driver.Unit
	after   int64

	// record is what carries the progress, and stored is whether it is in the
	// table by now. A repeatable file has none: it starts again from the top.
	record *driver.Record
	stored bool

	// opening is pawl's own SQL for the first commit of an unfinished migration.
	opening []sqltext.Statement

	held     *held
	at       position
	settings []sqltext.Statement
}

// plan adds the passage's units to the work.
func (g *passage) plan(ctx context.Context) error {
	var from progress
	if g.record != nil {
		var err error
		if from, err = g.resume(ctx, g.section, g.before); err != nil {
			return err
		}
	}
	g.stored, g.at = g.before != nil, from.position
	g.held = g.hold(g.section)
	g.settings = carry(nil, g.section.Statements[:from.Done], g.dialect)
	if !g.section.atomic() && g.record != nil {
		g.inParts[g.section.File] = true
	}
	g.stepOutOfOtherLock(from)
	if from.Index != nil && from.Index.Action != dropIndex {
		// The statement that left it may have been edited or removed since.
		next := slices.IndexFunc(g.section.Statements[from.Done:], func(s sqltext.Statement) bool { return !lastsForFile(s, g.dialect) })
		settings := carry(g.settings, g.section.Statements[from.Done:][:max(next, 0)], g.dialect)
		g.add(driver.Unit{Steps: ownStep(append(settings, from.Index.cleanUp(sqltext.Statement{File: g.section.File}))...)})
	}

	parts := slices.DeleteFunc(slices.Clone(g.section.parts), func(pt part) bool { return pt.end <= from.Done })
	if len(parts) == 0 || parts[len(parts)-1].bare != noStatement && len(g.closing.Steps) > 0 {
		// A bare unit has no room for the closing steps.
		end := len(g.section.Statements)
		parts = append(parts, part{first: end, end: end, bare: noStatement})
	}
	for i, pt := range parts {
		if pt.first = max(pt.first, g.at.Done); pt.bare < pt.first {
			pt.bare = noStatement
		}
		if err := g.planPart(ctx, pt, i == len(parts)-1); err != nil {
			return err
		}
	}
	if g.pause == 0 && g.other != nil && !g.holdsOtherLock() {
		g.pause = len(g.work.Units)
	}
	return nil
}

// stepOutOfOtherLock ends the run before a concurrent statement, if it holds the
// lock of golang-migrate or tern. Those tools queue on their lock, the statement
// would wait for whoever queues, and so each attempt would end in a deadlock.
// Their table is marked as unfinished first, which keeps them out as well. The
// next run does this one migration without their lock, and the one after takes
// it again.
func (g *passage) stepOutOfOtherLock(from progress) {
	if g.canPause && g.pause == 0 && len(g.opening) > 0 && g.dialect == sqltext.Postgres && g.holdsOtherLock() &&
		slices.ContainsFunc(g.section.Statements[from.Done:], isConcurrent) {
		g.add(driver.Unit{Steps: g.open(), Changes: []driver.Change{g.save(from)}})
		g.pause = len(g.work.Units)
	}
}

func (g *passage) planPart(ctx context.Context, pt part, last bool) error {
	statements := g.section.Statements[pt.first:pt.end]
	step := driver.Step{Name: g.section.file, Version: max(g.migration.version, 0), Continued: !last}
	next := g.at
	if !last || pt.bare != noStatement || !g.backend.TransactionalDDL {
		next = g.at.advance(g.section.Statements, pt.end, g.dialect)
	}

	var clean func(sqltext.Statement) bool
	var onFailure, onPartial []driver.Change
	switch {
	case pt.bare != noStatement:
		note, countSQL := g.aboutToRun(pt, next)
		onFailure = g.announce(note, countSQL)
		if note.Index != nil && note.Index.Action != dropIndex {
			// This is within the unit because the engine repeats one after a deadlock.
			clean = func(s sqltext.Statement) bool { return indexWorkOf(s) != nil }
		}
	case g.migration.role == goFile && pt.first < pt.end:
		step.Func = g.migration.functions.up
		if g.dir == down {
			step.Func = g.migration.functions.down
		}
		if !g.backend.TransactionalDDL {
			onFailure = g.announce(progress{Running: &running{position: next}}, "")
		}
	case !g.backend.TransactionalDDL && g.record != nil && pt.first < pt.end:
		// Some of such a backend's tables keep their rows after a rollback.
		kept := &running{position: next, Line: statements[0].Line, LastLine: statements[len(statements)-1].Line}
		onPartial = []driver.Change{g.noting(progress{position: g.at, Running: kept})}
	case g.dialect == sqltext.Postgres && slices.ContainsFunc(statements, skipsExistingIndex):
		if invalid, err := g.hasInvalidIndex(ctx); err != nil {
			return err
		} else if invalid {
			clean = skipsExistingIndex
		}
	}
	if step.Func == nil {
		step.Statements = g.held.statements(g.settings, pt, clean)
	}

	unit := driver.Unit{Steps: []driver.Step{step}, Bare: pt.bare != noStatement}
	if last {
		unit.Steps, unit.Changes = append(unit.Steps, g.closing.Steps...), g.closingChanges()
		g.version = g.after
	} else if g.record != nil {
		unit.Steps, unit.Changes = append(unit.Steps, g.open()...), []driver.Change{g.save(progress{position: next})}
	}
	g.add(unit)
	added := &g.work.Units[len(g.work.Units)-1]
	added.OnFailure, added.OnPartial = onFailure, onPartial

	// Only PostgreSQL's driver ends a file's settings with each part.
	if g.at = next; g.dialect != sqltext.Postgres {
		g.settings = nil
	} else if !last {
		g.settings = carry(g.settings, statements, g.dialect)
	}
	return nil
}

// aboutToRun returns the note for a bare part, and the SQL for its Count if that
// can tell later whether the statement took effect.
func (g *passage) aboutToRun(pt part, next position) (note progress, countSQL string) {
	s := g.section.Statements[pt.bare]
	note.Running = &running{position: next, Line: s.Line, Repeat: canRepeat(s, g.dialect)}
	if g.dialect == sqltext.Postgres {
		note.Index = indexWorkOf(s)
	}
	if note.Index != nil && !note.Running.Repeat &&
		(note.Index.qualified || !movesSearchPath(slices.Concat(g.settings, g.section.Statements[pt.first:pt.bare]))) {
		countSQL = note.Index.countSQL()
	}
	return note, countSQL
}

// announce commits the note that work is about to run which no rollback undoes.
// It returns what to record instead if the database refuses that work.
func (g *passage) announce(note progress, countSQL string) (onFailure []driver.Change) {
	if g.record == nil {
		return nil
	}
	untouched := g.at.Done == 0 && note.Index == nil && !g.other.marksUnfinished()
	note.position = g.at
	change := g.save(note)
	if countSQL != "" {
		change.NoteSQL = "(" + g.dialect.QuoteText(change.Record.Note) + "::jsonb || pg_catalog.jsonb_build_object('count', " + countSQL + "))::text"
	}

	steps := g.open()
	if last := len(g.work.Units) - 1; last < g.pause || len(steps) > 0 || countSQL != "" {
		g.add(driver.Unit{Steps: steps, Changes: []driver.Change{change}})
	} else {
		// Sharing the commit before it halves the writes of a file of DDL.
		previous := &g.work.Units[last]
		if i := len(previous.Changes) - 1; i >= 0 && previous.Changes[i].Record.Version == change.Record.Version {
			change.Action, previous.Changes = previous.Changes[i].Action, previous.Changes[:i]
		}
		previous.Changes = append(previous.Changes, change)
	}

	failed := g.save(note.settled(HadNoEffect))
	if untouched && g.dir == up {
		failed.Action = driver.Delete
	} else if untouched {
		failed.Record.Note = ""
	}
	return []driver.Change{failed}
}

func (g *passage) open() []driver.Step {
	steps := ownStep(g.opening...)
	g.opening = nil
	return steps
}

// save is noting for a change that is sure to commit before any later one.
func (g *passage) save(note progress) driver.Change {
	change := g.noting(note)
	g.stored = true
	return change
}

func (g *passage) noting(note progress) driver.Change {
	note.Down = g.dir == down
	change := driver.Change{Action: driver.Update, Record: *g.record}
	change.Record.Note = writeNote(note)
	if !g.stored {
		change.Action = driver.Insert
	}
	return change
}

// closingChanges allows for the record that the progress has put in the table.
func (g *passage) closingChanges() []driver.Change {
	changes := g.closing.Changes
	if g.stored && changes[0].Action == driver.Insert {
		changes[0].Action = driver.Update
	}
	return changes
}
