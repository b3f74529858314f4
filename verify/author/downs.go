package author

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/verify/schema"
	"github.com/pawlmigrate/pawl/verify/schema/pgddl"
)

// proveWithDowns applies the new migrations one by one, and writes each one's down from the schemas on either side.
func (d *diffing) proveWithDowns(ctx context.Context, b *bench, p *plan, current, wanted schema.Snapshot) error {
	states := []schema.Snapshot{p.renamed}
	for _, m := range d.migrations {
		err := d.goTo(ctx, b, m.version, true)
		if err != nil {
			return d.failed(err)
		}
		state, err := d.snapshot(ctx, b)
		if err != nil {
			return err
		}
		states = append(states, state)
	}
	if err := d.compare(states[len(states)-1], wanted); err != nil {
		return err
	}

	withoutDowns := d.result
	err := d.writeDowns(p, states)
	if err == nil {
		err = d.goTo(ctx, b, d.version, false)
	}
	if err == nil {
		var reverted schema.Snapshot
		if reverted, err = d.snapshot(ctx, b); err == nil && len(d.directory.Others) == 0 {
			err = d.compare(reverted, current)
		}
	}
	if err != nil && ctx.Err() == nil {
		d.result = withoutDowns
		d.notes = append(d.notes, fmt.Sprintf("The down is left for you to write, as pawl's own does not lead back: %v", err))
	}
	return ctx.Err()
}

func (d *diffing) goTo(ctx context.Context, b *bench, version int64, up bool) error {
	migrator, err := b.policy.Open(b.Driver(), d.result.source())
	if err != nil {
		return err
	} else if up {
		_, err = migrator.(stepper).MigrateTo(ctx, version)
	} else {
		_, err = migrator.(stepper).DownTo(ctx, version, nil)
	}
	return err
}

// writeDowns takes the schema before each migration and after the last. The first is as the renames leave it.
func (d *diffing) writeDowns(p *plan, states []schema.Snapshot) error {
	options := d.sql
	options.RebuildEnums, options.Values = true, nil
	for i, m := range d.migrations {
		// A swap goes all the way back, and then adds and fills the new column again.
		before, then := states[i], []step(nil)
		if slices.ContainsFunc(m.up, func(s step) bool { return s.swaps }) {
			before, then = states[0], p.expansion
		}
		changes, err := pgddl.Plan(states[i+1], before, options)
		if err != nil {
			return err
		}
		if i == 0 {
			then = p.renamesBack
		}
		m.down = append([]step{}, slices.Concat(stepsOf(changes), then)...)
		for j, s := range m.down {
			m.down[j].Background, m.down[j].comment = false, ""
			if s.NeedsValue {
				m.down[j].comment = "The values that it had are gone, so this needs a default if the table has rows."
			}
		}
		d.result = d.result.with(m.files())
	}
	return nil
}
