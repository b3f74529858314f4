package stepwise

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/stepwise/internal/foreign"
)

// down reverts the records that choose picks from the end of the history,
// highest first. Nothing runs unless every one of them can be reverted.
func (p *planner) down(ctx context.Context, choose func(numbered history) history) error {
	if p.deferred() {
		return nil
	}
	if err := p.followOther(ctx); err != nil {
		return err
	}
	if p.other != nil && p.other.Highest > p.history.highest() {
		return fmt.Errorf("%w: %v is at version %d, which this build does not have: revert it with the build that does",
			ErrIrreversible, p.other, p.other.Highest)
	}
	numbered := p.history.numbered()
	chosen := choose(numbered)
	if len(chosen) == 0 {
		return nil
	} else if _, err := p.audit(chosen[0].Version); err != nil {
		return err
	}
	if record, note, err := p.history.unfinished(); err != nil {
		return err
	} else if record != nil && !note.Down {
		return fmt.Errorf("%w: %s is unfinished, so its down may not fit: finish it with pawl up first",
			ErrIrreversible, p.fileOf(record.Version, up))
	}

	p.makeRepeatablesDue()
	for i, record := range slices.Backward(chosen) {
		remaining := numbered[:len(numbered)-len(chosen)+i]
		if err := p.revert(ctx, record, remaining); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) revert(ctx context.Context, record driver.Record, remaining history) error {
	m := p.find(record.Version)
	if m == nil {
		return fmt.Errorf("%w: the database has version %d, and this build does not: revert it with the build that does",
			ErrIrreversible, record.Version)
	}
	s, err := p.section(m, down)
	switch {
	case err != nil:
		return err
	case s == nil:
		return fmt.Errorf("%w: %s has no down, so nothing was reverted: write one, or stop at version %d",
			ErrIrreversible, m.Path(), m.Version)
	case len(s.Statements) == 0:
		p.summarise("revert %s, whose down has no statements", m.label())
	default:
		p.summarise("revert %s", m.label())
	}
	if err := p.awaitOwnWork(ctx, m, s); err != nil {
		return err
	}
	if s.Blank {
		p.note("The down of %s is empty, so only its record is removed.", m.label())
	}
	left := int64(foreign.NoVersion)
	if len(remaining) > 0 {
		left = remaining.highest()
	}
	return (&fileRun{
		planner: p, migration: m, dir: down, section: s, record: &record,
		opening: p.other.Begin(&m.Migration), closing: p.other.Reverted(&m.Migration, left),
		outcome: driver.Change{Action: driver.Delete, Record: record}, after: remaining.version(),
	}).plan(ctx)
}
