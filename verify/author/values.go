package author

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// planWithValues returns the steps that follow the renames. A first plan shows which values are missing, and
// where the others are used. The second is made with what the server says about those.
func (d *diffing) planWithValues(ctx context.Context, b *bench, p *plan, wanted schema.Snapshot) ([]step, error) {
	if err := d.resolveValues(wanted); err != nil {
		return nil, err
	}
	plan := func(readings map[string]pgddl.Reading) ([]step, error) {
		d.sql.Readings = readings
		changes, err := pgddl.Plan(p.renamed, wanted, d.sql)
		if err != nil {
			return nil, fmt.Errorf("%w, so nothing was written: %w", ErrNotProved, err)
		}
		return d.withCasts(ctx, b, changes), nil
	}
	steps, err := plan(nil)
	if err != nil {
		return nil, err
	} else if d.askValues(steps) {
		return d.planWithValues(ctx, b, p, wanted)
	}
	if err := d.refuseUnusedValues(steps); err != nil {
		return nil, err
	}
	readings, err := b.readValues(ctx, slices.Concat(p.renames, steps))
	if labels, rest := cutLabels(steps); codeOf(err) == unsafeUseOfEnumValue {
		// The trial is one transaction, which can use a new label only if it makes the whole type again.
		if rebuild, ok := d.asRebuild(ctx, b, p, labels); ok {
			readings, err = b.readValues(ctx, slices.Concat(p.renames, rebuild, rest))
		}
	}
	if err != nil {
		return nil, d.failed(err)
	} else if len(readings) == 0 {
		return steps, nil
	}
	return plan(readings)
}

// cutLabels splits off the steps that add labels to existing enums, with which a plan begins.
func cutLabels(steps []step) (labels, rest []step) {
	n := 0
	for n < len(steps) && steps[n].After != nil && steps[n].After.Kind == schema.EnumValue {
		n++
	}
	return steps[:n], steps[n:]
}

// asRebuild returns steps that have the same result as those which add labels, and replace the enums to get it.
func (d *diffing) asRebuild(ctx context.Context, b *bench, p *plan, labels []step) (_ []step, ok bool) {
	labelled, err := d.after(ctx, b, p.renames, labels)
	if err != nil {
		return nil, false
	}
	options := d.sql
	options.RebuildEnums, options.Values = true, nil
	changes, err := pgddl.Plan(p.renamed, labelled, options)
	return stepsOf(changes), err == nil
}

// resolveValues finds the columns that each value is for.
func (d *diffing) resolveValues(wanted schema.Snapshot) error {
	d.sql.Values = map[string]string{}
	for _, name := range sortedKeys(d.Values) {
		pattern, found := schema.NewPattern(name), false
		for _, column := range wanted {
			if column.Kind == schema.Column && pattern.Matches(column) {
				d.sql.Values[column.Name], found = d.Values[name], true
			}
		}
		if !found {
			return fmt.Errorf("there is a value for %s, and the wanted schema has no such column: write TABLE.COLUMN", name)
		}
	}
	return nil
}

// askValues asks for each value that the steps lack, and reports whether it got any.
func (d *diffing) askValues(steps []step) (answered bool) {
	for _, change := range steps {
		if !change.NeedsValue || d.AskValue == nil {
			continue
		}
		if name := shorten(change.After.Name, d.sql.Schema); !d.answers[name] {
			if value := d.AskValue(name); value != "" {
				d.Values[name], answered = value, true
			}
			d.answers[name] = true
		}
	}
	return answered
}

func (d *diffing) refuseUnusedValues(steps []step) error {
	for _, name := range sortedKeys(d.Values) {
		pattern := schema.NewPattern(name)
		isIt := func(use pgddl.Use) bool { return slices.ContainsFunc(use.Lineage, pattern.Matches) }
		if !slices.ContainsFunc(steps, func(s step) bool { return slices.ContainsFunc(s.Uses, isIt) }) {
			return fmt.Errorf("the value for %s would not be used, so nothing was written: a value is for a column that "+
				"is added to an existing table, becomes required or changes its type; write any other UPDATE yourself", name)
		}
	}
	return nil
}

// readValues tries the steps as far as the last value that is not a constant, and asks the server about
// each value at the moment when it would be computed.
func (b *bench) readValues(ctx context.Context, steps []step) (map[string]pgddl.Reading, error) {
	for len(steps) > 0 && !slices.ContainsFunc(steps[len(steps)-1].Uses, pgddl.Use.IsComputed) {
		steps = steps[:len(steps)-1]
	}
	if len(steps) == 0 {
		return map[string]pgddl.Reading{}, nil
	}
	readings := map[string]pgddl.Reading{}
	// The steps share a transaction here, and a deferred trigger that is pending would block an ALTER TABLE.
	return readings, b.trying(ctx, []step{statement("SET CONSTRAINTS ALL IMMEDIATE")}, func() (err error) {
		for i, s := range steps {
			for _, use := range s.Uses {
				if !use.IsComputed() {
					continue
				} else if readings[use.Column.Name], err = b.readValue(ctx, use); err != nil {
					return fmt.Errorf("the value for %s: %w", shorten(use.Column.Name, b.home), err)
				}
			}
			if i < len(steps)-1 {
				if err := b.run(ctx, s); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// describeValue reads a [pgddl.Reading] from a view that selects the value. $1 is the table that supplies the
// row, and $2 is its name in the wanted schema. The server records no dependency for a whole row, but shows
// it as column 0 in the view's tree. What a function reads is unknown, unless it is immutable or an extension's.
const describeValue = `WITH rule AS (SELECT * FROM pg_rewrite WHERE ev_class = 'pg_temp.pawl_value'::regclass),
used AS (SELECT refclassid, refobjid, refobjsubid FROM pg_depend JOIN rule ON (classid, objid) = (
	'pg_rewrite'::regclass, rule.oid) WHERE refobjid <> ev_class),
relations AS (SELECT c.oid, relkind, attname, c.oid = $1::text::regclass AS is_source
	FROM used JOIN pg_class c ON (c.tableoid, c.oid) = (refclassid, refobjid)
	LEFT JOIN pg_attribute ON (attrelid, attnum) = (c.oid, refobjsubid))
SELECT (SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = ev_class AND attnum = 1),
	ARRAY(SELECT CASE WHEN is_source THEN $2 ELSE oid::regclass::text END || '.' || quote_ident(attname)
		FROM relations WHERE attname IS NOT NULL ORDER BY 1),
	ARRAY(SELECT DISTINCT oid::regclass::text FROM relations WHERE NOT is_source ORDER BY 1),
	strpos(ev_action::text, ' :varattno 0 ') > 0,
	coalesce((SELECT min(oid::regclass::text) FROM relations WHERE relkind IN ('v', 'm')),
		(SELECT min(f.oid::regprocedure::text) FROM used
			LEFT JOIN pg_operator o ON (o.tableoid, o.oid) = (refclassid, refobjid)
			JOIN pg_proc f ON (f.tableoid, f.oid) = (refclassid, refobjid) OR f.oid = o.oprcode
			WHERE provolatile <> 'i' AND f.oid >= 16384 AND NOT EXISTS (
				SELECT FROM pg_depend WHERE (classid, objid, deptype) = (f.tableoid, f.oid, 'e'))), '')
FROM rule`

func (b *bench) readValue(ctx context.Context, use pgddl.Use) (r pgddl.Reading, err error) {
	err = b.exec(ctx, "SAVEPOINT value; CREATE TEMP VIEW pawl_value AS SELECT ("+use.Value+") AS value FROM "+use.From+
		"; SET LOCAL search_path = ''")
	if err != nil {
		return r, err
	}
	err = b.Conn().QueryRow(ctx, describeValue, use.From, use.Column.Parent).
		Scan(&r.Type, &r.Columns, &r.Tables, &r.WholeRow, &r.Opaque)
	return r, errors.Join(err, b.exec(ctx, "ROLLBACK TO value"))
}
