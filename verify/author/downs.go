package author

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// addDowns writes a down for each new migration, and tests the downs. If they do not
// restore the old schema, they are left unwritten.
func (d *diffing) addDowns(ctx context.Context, b *bench, p *plan, current, wanted schema.Snapshot) error {
	err := d.planDowns(ctx, b, p, wanted)
	if err == nil {
		err = d.tryDowns(ctx, b, p, current)
	}
	if lost := b.Lost(ctx); lost != nil {
		return lost
	} else if err != nil {
		d.notes = append(d.notes, fmt.Sprintf("The down is left for you to write, as pawl's own does not lead back: %v", err))
		return nil
	}
	for _, m := range d.migrations {
		d.result = d.result.with(m.files())
	}
	return nil
}

// planDowns plans each down, from the schema after its migration to the schema before it.
func (d *diffing) planDowns(ctx context.Context, b *bench, p *plan, wanted schema.Snapshot) (err error) {
	options := d.sql
	options.RebuildEnums, options.Values = true, nil
	var done []step
	before, then := p.renamed, p.renamesBack
	for i, m := range d.migrations {
		after := wanted
		if done = append(done, m.up...); i < len(d.migrations)-1 {
			if after, err = d.after(ctx, b, done); err != nil {
				return err
			}
		}
		if m.swaps() {
			// The old column must not come back empty. So this down goes back to before the swap
			// began, and then adds and fills the new column again.
			if before, then = p.renamed, p.expansion; len(p.labels) > 0 {
				if before, err = d.after(ctx, b, p.renames, p.labels); err != nil {
					return err
				}
			}
		}
		changes, err := pgddl.Plan(after, before, options)
		if err != nil {
			return err
		}
		m.down = append([]step{}, slices.Concat(stepsOf(changes), then)...)
		for j, s := range m.down {
			m.down[j].Background, m.down[j].comment = false, ""
			if s.NeedsValue {
				m.down[j].comment = "The values that it had are gone, so this needs a default if the table has rows."
			}
		}
		before, then = after, nil
	}
	return nil
}

func (d *diffing) tryDowns(ctx context.Context, b *bench, p *plan, current schema.Snapshot) error {
	steps := slices.Clone(p.steps)
	for _, m := range slices.Backward(d.migrations) {
		steps = append(steps, m.down...)
	}
	reverted, err := d.after(ctx, b, steps)
	if codeOf(err) == unsafeUseOfEnumValue {
		return nil // One transaction cannot try these, which leaves them to verify's rule reversible.
	} else if err != nil {
		return err
	}
	if differences := pgddl.Unmet(reverted, current, d.sql); len(differences) > 0 {
		return fmt.Errorf("%v differs", differences[0].Object())
	}
	return nil
}
