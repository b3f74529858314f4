package stepwise

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/stepwise/internal/foreign"
)

// Outcome is what became of an interrupted statement.
type Outcome = driver.Outcome

const (
	// TookEffect means that the statement ran to its end. The migration goes on
	// after it.
	TookEffect = driver.TookEffect

	// HadNoEffect means that the statement did nothing, or has been undone by
	// hand. The migration goes on by running it.
	HadNoEffect = driver.HadNoEffect
)

// commit adds a unit that only writes the version table, if there are changes.
func (p *planner) commit(steps []driver.Step, changes []driver.Change) {
	if len(changes) > 0 {
		p.history = p.history.with(changes)
		p.version = p.history.version()
		p.add(driver.Unit{Steps: steps, Changes: changes})
	}
}

func (p *planner) repair(context.Context) error {
	audit, err := engine.NewAudit(p.view, p.numbered)
	if err != nil {
		return err
	}
	changes, summary, err := audit.Repair()
	if err != nil {
		return err
	}
	p.work.Summary = summary
	p.commit(nil, changes)
	return p.repairUnfinished()
}

// repairUnfinished accepts an edit to the part of an unfinished file that has run,
// and lets the file go on without its session if a run has stopped for that reason.
func (p *planner) repairUnfinished() error {
	record, note, err := p.history.unfinished()
	if note.Running != nil {
		p.note("%s If up cannot finish it, say whether it took effect: pawl repair --took-effect or --had-no-effect.",
			p.describeUnfinished(*record))
	}
	if err != nil || note.Done == 0 || p.find(record.Version) == nil {
		return err
	}
	s, err := p.section(p.find(record.Version), note.direction())
	if err != nil || s == nil {
		return err
	}
	next, dialect := "its end", p.backend.Dialect
	if note.Done < len(s.Statements) {
		next = fmt.Sprintf("line %d", s.Statements[note.Done].Line)
	}
	if !note.matches(s, dialect) {
		note.position = position{}.advance(s.Statements, min(note.Done, len(s.Statements)), dialect)
		if note.Running != nil {
			note.Running.position = note.advance(s.Statements, min(note.Running.Done, len(s.Statements)), dialect)
		}
		p.summarise("accept the edited start of %s, without running it, and let the next run go on from %s", s.Name, next)
	} else if !note.Refused {
		return nil
	}
	if note.Refused {
		note.Refused, note.Accepted = false, true
		p.summarise("let %s go on from %s in a new session, without what its start left in the old one", s.Name, next)
	}
	p.commit(nil, []driver.Change{noted(*record, note)})
	return nil
}

func noted(record driver.Record, note progress) driver.Change {
	record.Note = writeNote(note)
	return driver.Change{Action: driver.Update, Record: record}
}

func (p *planner) settle(outcome Outcome) error {
	if outcome != TookEffect && outcome != HadNoEffect {
		return errors.New("the outcome must be TookEffect or HadNoEffect")
	}
	switch record, note, err := p.history.unfinished(); {
	case record == nil || err != nil:
		return err
	case p.find(record.Version) == nil && outcome == HadNoEffect && !note.Down:
		p.summarise("forget the unfinished migration %d, which this build does not have", record.Version)
		p.commit(nil, []driver.Change{{Action: driver.Delete, Record: *record}})
	case note.Running != nil:
		verdict := "had no effect"
		if outcome == TookEffect {
			verdict = "took effect"
		}
		p.summarise("record that %s %s", note.Running.describe(p.fileOf(record.Version, note.direction())), verdict)
		p.commit(nil, []driver.Change{noted(*record, note.settled(outcome))})
	}
	return nil
}

// baseline records the migrations up to a version as applied. It ignores another tool's history
// that pawl has not adopted, since whoever asks for a baseline has said where the database stands.
func (p *planner) baseline(ctx context.Context, version int64) error {
	if err := p.checkVersion(version); err != nil || p.deferred() {
		return err
	}
	if len(p.history) > 0 {
		if err := p.followOther(ctx); err != nil {
			return err
		}
	} else if version == 0 {
		p.summarise("start an empty history, whatever other tools have recorded")
		if first := p.find(0); first != nil {
			p.summarise("leave %s pending, so that pawl up will run it", first.label())
		}
		p.commit(nil, []driver.Change{{Action: driver.Insert, Record: origin{}.record()}})
	} else if other, _ := p.findOther(ctx, false); other != nil && other.Highest != foreign.NoVersion {
		p.summarise("leave behind the history in %v, which pawl adopt would take over and keep up to date", other)
	}
	if p.version > version {
		return fmt.Errorf("the database is already at version %d, and a baseline never goes back", p.version)
	} else if version == 0 {
		return nil
	}

	var steps []driver.Step
	var changes []driver.Change
	for _, m := range p.pending(p.history, version) {
		change, err := p.recordAsApplied(m)
		if err != nil {
			return err
		}
		steps, changes = append(steps, p.other.Applied(&m.Migration)...), append(changes, change)
		p.summarise("record %s as applied, without running it", m.label())
	}
	p.commit(steps, changes)
	return nil
}

// recordAsApplied returns the change that records a migration which ran by other means.
func (p *planner) recordAsApplied(m *migration) (driver.Change, error) {
	identity, err := m.Identity()
	record := driver.Record{Version: m.Version, Name: m.Name, Checksum: identity.Recorded(), MinBuild: identity.MinBuild}
	if p.history.find(m.Version) != nil {
		return driver.Change{Action: driver.Update, Record: record}, err
	}
	return driver.Change{Action: driver.Insert, Record: record}, err
}
