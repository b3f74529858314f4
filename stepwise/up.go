package stepwise

import (
	"cmp"
	"context"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/minbuild"
	"github.com/pawlmigrate/pawl/source"
)

// up applies what is pending up to a version. If that is this build's version, it runs the
// repeatable files too.
func (p *planner) up(ctx context.Context, target int64) error {
	if engine.MinBuild(p.view.State) > p.build() {
		return p.Admit(p.view.State)
	}
	audit, err := p.audit(0)
	if err != nil {
		return err
	}
	changes, notes := audit.RaisedMinBuilds()
	p.work.Notes = notes
	p.commit(nil, changes)

	stale, err := p.dueRepeatables(p.history, false)
	if target < p.build() {
		stale = nil
	}
	if err != nil || len(stale)+len(p.pending(p.history, target)) == 0 || p.deferred() {
		return err
	}

	if len(p.lastCheck(p.history).Checked) > 0 {
		return p.restore(ctx)
	}
	if err := p.followOther(ctx); err != nil {
		return err
	}
	due := p.pending(p.history, target)
	start := p.startingCheckpoint(due)
	if err := cmp.Or(p.refuseHalfSquash(p.history, due), p.checkOrder(due[max(start, 0):])); err != nil {
		return err
	}
	if len(stale)+len(due) == 0 {
		return nil
	}
	p.makeRepeatablesDue()
	if err := p.applyAll(ctx, due, start); err != nil {
		return err
	}
	if target < p.build() || p.history.highest() > p.build() {
		return nil
	}
	return p.repeatAll(ctx)
}

func (p *planner) checkOrder(due []*migration) error {
	for _, m := range due {
		if !p.outOfOrder && m.Version < p.history.highest() && p.history.find(m.Version) == nil {
			return source.About(fmt.Errorf("%w: %s is pending, but the database already has version %d: %w",
				ErrOutOfOrder, m.Path(), p.history.highest(),
				advice.Of("give it a higher number if no database has run it, or switch on out-of-order")), m.Path())
		}
	}
	switch record, note, err := p.history.unfinished(); {
	case record == nil || len(due) == 0 || err != nil:
		return err
	case note.Down:
		return fmt.Errorf("%w: %s is half reverted: finish that with pawl down first",
			engine.ErrSchemaBehind, p.fileOf(record.Version, up))
	case p.find(record.Version) == nil:
		return fmt.Errorf("%w: migration %d is unfinished, and this build does not have it: "+
			"finish it with the build that does, or undo it by hand and tell pawl repair that it had no effect",
			ErrInterrupted, record.Version)
	case due[0].Version != record.Version:
		return fmt.Errorf("%w: %s is unfinished, and %s would run in the middle of it: finish it without that file first",
			ErrOutOfOrder, p.fileOf(record.Version, up), due[0].Path())
	}
	return nil
}

func (p *planner) apply(ctx context.Context, m *migration) error {
	if m.replaced() {
		return nil
	}
	s, err := p.section(m, up)
	if err != nil {
		return err
	}
	if err := p.checkAfter(s); err != nil {
		return err
	}
	record := driver.Record{Version: m.Version, Name: m.Name, MinBuild: s.minBuild}
	finished := record
	finished.Checksum = s.checksum
	if s.Blank {
		p.note("%s is empty, and is recorded as applied.", s.Name)
	}
	if s.minBuild > 0 && len(p.history) > 0 {
		p.work.Notes = append(p.work.Notes, minbuild.Note(s.Name, s.minBuild))
	}
	run := &fileRun{
		planner: p, migration: m, dir: up, section: s, record: &record,
		opening: p.other.Begin(&m.Migration), closing: p.other.Applied(&m.Migration),
		outcome: driver.Change{Action: driver.Update, Record: finished}, after: max(p.version, m.Version),
	}
	if p.squash != nil && m.Version == p.squash.Through() {
		if err := run.applySquash(); err != nil {
			return err
		}
	}
	return run.plan(ctx)
}
