package author

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// writeForTemplate writes the migration that an upgrade needs in addition to running the
// template again. It starts with the steps that no template can do, tries the upgrade,
// and adds steps for whatever still differs.
func (d *diffing) writeForTemplate(ctx context.Context) error {
	broker, err := d.Policy.broker(d.Source)
	if err != nil {
		return err
	}
	wanted, freshRows, err := d.installTemplate(ctx)
	if err != nil {
		return err
	}
	d.sql.Owners = true
	d.Renames, d.Values = forEachVariant(d.Renames, broker.Variants()), forEachVariant(d.Values, broker.Variants())
	if err := d.attempts(func() error { return d.upgradeTo(ctx, broker, wanted) }); err != nil {
		return err
	}
	if err := d.compareRows(ctx, wanted, freshRows); err != nil {
		return err
	}

	if broker, err = d.Policy.broker(d.result.source()); err != nil {
		return err
	}
	var generated strings.Builder
	err = broker.Generate(&generated)
	d.result = d.result.with(files{mapbroker.GeneratedFile: generated.String()})
	if err != nil || len(d.migrations) == 0 {
		return err
	}
	if err := d.verify(ctx, nil); err != nil {
		return err
	}
	for _, finding := range d.verified.Findings {
		if finding.Rule == "idempotent" && finding.File == d.Source.Path(d.migrations[0].upFile()) {
			return fmt.Errorf("%w, so nothing was written: the migration would not be idempotent: %s",
				ErrNotProved, finding.Message)
		}
	}
	return nil
}

func (d *diffing) installTemplate(ctx context.Context) (wanted schema.Snapshot, rows scratch.Rows, err error) {
	err = d.useBench(ctx, func(b *bench) (err error) {
		if err := b.migrate(ctx, d.Source); err != nil {
			return fmt.Errorf("the template does not install on a scratch database: %w", err)
		}
		if wanted, err = d.snapshot(ctx, b); err != nil {
			return err
		}
		if d.wantedExtras, err = b.Extras(ctx, b.home); err == nil {
			rows, err = b.Rows(ctx, wanted)
		}
		return err
	})
	return wanted, rows, err
}

// compareRows writes no statement, since an operator may have changed a row that the template inserts.
func (d *diffing) compareRows(ctx context.Context, wanted schema.Snapshot, fresh scratch.Rows) error {
	differences, err := scratch.CompareRows(wanted, fresh, d.upgradedRows, func() (scratch.Rows, error) {
		_, rows, err := d.installTemplate(ctx)
		return rows, err
	})
	for _, difference := range differences {
		table := shorten(difference.Table.Name, d.sql.Schema)
		d.otherRows = append(d.otherRows, table)
		d.notes = append(d.notes, fmt.Sprintf("An upgrade leaves other rows in %s than a fresh install: %s.\n"+
			"Unless existing databases should keep theirs, write INSERT ... ON CONFLICT DO UPDATE or DELETE in a migration.",
			table, difference.Example()))
	}
	return err
}

func (d *diffing) upgradeTo(ctx context.Context, broker *mapbroker.Broker, wanted schema.Snapshot) error {
	var p *plan
	err := d.fromRelease(ctx, func(b *bench) error {
		old, err := d.withUnreleased(ctx, b)
		if err == nil {
			p, err = d.plan(ctx, b, old, wanted)
		}
		return err
	})
	if err != nil {
		return err
	}
	needed := map[schema.Key]bool{}
	isLeftToTemplate := func(s step) bool {
		return !needed[s.key()] && !isBeyondTemplate(s, wanted) && !takesOver(s, p.steps)
	}
	for {
		// The template would replace a function only after the migration has used it.
		for _, s := range p.steps {
			for _, key := range s.ComputesWith {
				if !isLeftToTemplate(s) {
					needed[key] = true
				}
			}
		}
		steps := slices.DeleteFunc(slices.Clone(p.steps), isLeftToTemplate)
		if err := d.arrangeIdempotent(idempotent(steps, d.sql.Schema, wanted), broker); err != nil {
			return err
		}
		var got schema.Snapshot
		err := d.fromRelease(ctx, func(b *bench) error {
			if err := b.migrate(ctx, d.resultSource()); err != nil {
				return d.failed(err)
			}
			if got, err = d.snapshot(ctx, b); err != nil {
				return err
			}
			if d.builtExtras, err = b.Extras(ctx, b.home); err == nil {
				d.upgradedRows, err = b.Rows(ctx, got)
			}
			return err
		})
		if err != nil {
			return err
		}
		before := len(needed)
		for _, difference := range pgddl.Unmet(got, wanted, d.sql) {
			o := difference.Object()
			needed[o.Key()] = true
			// GRANT and REVOKE are among the steps of the object that they are on.
			for _, s := range p.steps {
				if o.Grant != nil && s.key().Name == o.Parent {
					needed[s.key()] = true
				}
			}
		}
		if len(needed) == before {
			return cmp.Or(d.compare(got, wanted), d.checkColumnOrder(got, wanted, broker.Variants()))
		}
	}
}

func (d *diffing) fromRelease(ctx context.Context, work func(*bench) error) error {
	return d.useBench(ctx, func(b *bench) error {
		release := *b
		if d.Against.Policy != nil {
			release.policy = *d.Against.Policy
		}
		if err := release.migrate(ctx, d.Against.Source); err != nil {
			return fmt.Errorf("%s does not install on a scratch database: %w", d.Against.Name, err)
		}
		return work(b)
	})
}

// withUnreleased runs the migrations that have been added since the release, and returns
// the schema. It skips a statement that needs an object from the new template: the trial
// upgrade shows later what that statement does.
func (d *diffing) withUnreleased(ctx context.Context, b *bench) (schema.Snapshot, error) {
	released, err := d.versionOf(d.Against.Source)
	if err == nil {
		err = b.enterHome(ctx)
	}
	if err != nil {
		return nil, err
	} else if released > d.version {
		return nil, fmt.Errorf("%s has version %d, and the directory only %d: name an earlier release",
			d.Against.Name, released, d.version)
	}
	for _, m := range d.directory.Migrations[released-1:] {
		for i := range m.Up.Statements {
			_ = b.Prepare(ctx, m.Up.Statements[i:i+1])
		}
	}
	return d.snapshot(ctx, b)
}

func (s step) key() schema.Key {
	if o := cmp.Or(s.After, s.Before); o != nil {
		return o.Key()
	}
	return schema.Key{}
}

// isBeyondTemplate reports whether a step must be in a migration, because running the
// template cannot do its work or cannot begin without it.
func isBeyondTemplate(s step, wanted schema.Snapshot) bool {
	o := cmp.Or(s.After, s.Before)
	switch {
	case o == nil:
		return false
	case s.Action == pgddl.Renames || s.Action == pgddl.Fills || s.Recomputes || s.Outdates != nil:
		return true
	case o.Kind == schema.Column:
		return wanted.Relation(o.Parent) == nil || wanted.Relation(o.Parent).View == nil
	case o.Function != nil && s.Action == pgddl.Drops:
		serves := func(f *schema.Object) bool { return servesCallsOf(f, o) }
		return !slices.ContainsFunc(slices.Collect(maps.Values(wanted)), serves)
	}
	return s.Action == pgddl.Drops && wanted[o.Key()] == nil
}

// takesOver reports whether a step is about an index of a table from which an index is
// dropped. The template would build the replacement only after the old index has gone.
func takesOver(s step, steps []step) bool {
	o := cmp.Or(s.After, s.Before)
	return o != nil && o.Index != nil && slices.ContainsFunc(steps, func(other step) bool {
		return other.Action == pgddl.Drops && other.Before != nil && other.Before.Index != nil &&
			other.Before.Parent == o.Parent
	})
}

// servesCallsOf reports whether the new function accepts the old one's calls: it is the
// same, except perhaps for added parameters that have defaults.
func servesCallsOf(now, old *schema.Object) bool {
	if now.Function == nil || now.Schema != old.Schema || now.Local != old.Local || now.Type != old.Type {
		return false
	}
	arguments, kept := now.Function.Arguments, len(old.Function.Arguments)
	return len(arguments) >= kept && len(arguments)-kept <= now.Function.Optional &&
		slices.Equal(arguments[:kept], old.Function.Arguments)
}

func (d *diffing) arrangeIdempotent(guarded []step, broker *mapbroker.Broker) (err error) {
	if broker.TemplatedMigrations() {
		if guarded, err = withPlaceholders(guarded, broker.Variants()); err != nil {
			return err
		}
	}
	// The run is one transaction, so a second file would gain nothing. Any step that comes
	// before a plain statement must run in place.
	inPlace := false
	for i, s := range slices.Backward(guarded) {
		if inPlace && s.Background && s.Action != pgddl.Drops {
			guarded[i].comment = "This blocks the application while it reads the table, for the sake of what follows."
		}
		inPlace = inPlace || !s.Background
		guarded[i].NewTransaction, guarded[i].Background = false, !inPlace
	}
	return d.arrange(guarded)
}

// checkColumnOrder compares the order of columns in an upgraded database and a fresh one.
// If they differ, only the template can be changed to match.
func (d *diffing) checkColumnOrder(got, wanted schema.Snapshot, variants []mapbroker.Variant) error {
	var moves []string
	for _, difference := range schema.Diff(got, wanted) {
		upgraded, fresh := difference.LeftOrder, slices.Clone(difference.RightOrder)
		if upgraded == nil || difference.Left.Table == nil {
			continue
		}
		table := shorten(difference.Left.Name, d.sql.Schema)
		for _, variant := range variants {
			if rest, found := strings.CutPrefix(table, strings.ToLower(variant.Prefix)); found && variant.Prefix != "" {
				table = "__PREFIX__" + rest
			}
		}
		// New columns are added last, so comparing from the end blames them and not their neighbours.
		var moved []string
		for i, column := range slices.Backward(upgraded) {
			if at := slices.Index(fresh, column); at != i {
				fresh = slices.Insert(slices.Delete(fresh, at, at+1), i, column)
				moved = append(moved, fmt.Sprintf("in %s, move the column %s to after %s", table, column, upgraded[i-1]))
			}
		}
		for _, move := range slices.Backward(moved) {
			if !slices.Contains(moves, move) {
				moves = append(moves, move)
			}
		}
	}
	if len(moves) == 0 {
		return nil
	}
	return fmt.Errorf("%w, so nothing was written: an upgrade puts a new column last, "+
		"and a fresh install must have the same order. In %s:\n  %s",
		ErrNotProved, d.Source.Path(mapbroker.TemplateFile), strings.Join(moves, "\n  "))
}
