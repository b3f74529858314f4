package stepwise

import (
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
)

// startingCheckpoint returns the index of the Atlas checkpoint that is to run, or -1. An empty
// database starts at the last checkpoint, and no other database runs one.
func (p *planner) startingCheckpoint(due []*migration) int {
	begun := p.history.numbered()
	for i, m := range slices.Backward(due) {
		isFirst := len(begun) == 0 || len(begun) == 1 && begun[0].Version == m.Version
		if isFirst && m.isCheckpoint() {
			return i
		}
	}
	return -1
}

// applyAll applies the migrations from the starting checkpoint on, or all if start is -1.
func (p *planner) applyAll(ctx context.Context, due []*migration, start int) error {
	for i := max(start, 0); i < len(due); i++ {
		m, recorded := due[i], due[:0]
		if i != start && m.isCheckpoint() {
			p.version, recorded = max(p.version, m.Version), due[i:i+1]
			p.add(driver.Unit{Steps: p.other.Applied(&m.Migration)})
		} else if err := p.apply(ctx, m); err != nil {
			return err
		} else if i == start {
			recorded = due[:start]
		}
		for _, m := range recorded {
			change, err := p.recordAsApplied(m)
			if err != nil {
				return err
			}
			p.addToLastCommit([]driver.Change{change})
		}
	}
	return nil
}
