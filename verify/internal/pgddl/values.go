package pgddl

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Use is a value that a statement computes.
type Use struct {
	// Column is the column that gets the value, in the new schema.
	Column *schema.Object
	Value  string

	// Lineage has that column, and then each one that it inherits the value from.
	Lineage []*schema.Object

	// From is the table whose rows the value is computed from, by the name that it has at that moment.
	// It is empty if the value is a constant.
	From string
}

// IsComputed reports whether the value is more than a constant.
func (u Use) IsComputed() bool { return u.From != "" }

// Reading is what the server makes of a value, just before the statement that computes it.
type Reading struct {
	// Type is the type of the result, with its length or precision.
	Type string

	// Columns has the qualified name of each column that the value reads. Tables has the tables that
	// it reads, apart from the one that supplies the row.
	Columns, Tables []string

	// WholeRow is set if the value takes a row as a whole, as to_jsonb(users) does.
	WholeRow bool

	// Opaque names a function or a view through which the value may read anything, if there is one.
	Opaque string
}

// use returns the use of a column's value on the rows of a table, or nothing if the column has no value.
func (p *planner) use(now, table *schema.Object) []Use {
	value := p.Values[now.Name]
	if value == "" {
		return nil
	}
	use := Use{Column: now, Value: value, From: when(!constant.MatchString(value), table.Name)}
	for o := now; o != nil && p.Values[o.Name] == value; o = p.to.original(o) {
		use.Lineage = append(use.Lineage, o)
	}
	return []Use{use}
}

// readsItself reports whether a column's value uses what the column held. The value's words stand in
// for the server's answer until there is one.
func (p *planner) readsItself(now *schema.Object) bool {
	if reading, known := p.Readings[now.Name]; known {
		return slices.Contains(reading.Columns, now.Name)
	}
	return slices.ContainsFunc(slices.Collect(sqltext.Postgres.Tokens(p.Values[now.Name])),
		func(t sqltext.Token) bool { return t.IsName() && t.Name() == now.Local })
}

// changesType reports whether a column gets another type or collation, or its type is replaced.
func (p *planner) changesType(old, now *schema.Object) bool {
	return p.retyped[old.Key()] || old.Type != now.Type || old.Column.Collation != now.Column.Collation ||
		slices.ContainsFunc(p.from.needs(old), func(o *schema.Object) bool {
			return (o.DataType != nil || o.Domain != nil) && p.goes(o)
		})
}

// fillsNulls reports whether a column's value is only for the rows that have none.
func (p *planner) fillsNulls(old, now *schema.Object) bool {
	return now.Column.NotNull && !old.Column.NotNull && (!p.changesType(old, now) || !p.readsItself(now))
}

// converts reports whether a column has a value that replaces what every row holds.
func (p *planner) converts(old, now *schema.Object) bool {
	return p.Values[now.Name] != "" && p.changesType(old, now) && !p.fillsNulls(old, now)
}

// inheritValues gives each inherited column the value of its parent's. The parent's statements do not reach
// a child that is made anew or attached again, or that declares the column too.
func (p *planner) inheritValues() {
	inherited := map[string]string{}
	for _, now := range p.to.objects {
		if now.Column == nil {
			continue
		}
		original := p.to.original(now)
		for original != nil && p.Values[original.Name] == "" {
			original = p.to.original(original)
		}
		if original == nil {
			continue
		}
		// A value that only fills gaps must not replace what the child already has.
		old, oldOriginal := p.from.counterpart(now), p.from.counterpart(original)
		if old == nil || oldOriginal != nil && old.Type == oldOriginal.Type &&
			(!p.fillsNulls(oldOriginal, original) || !old.Column.NotNull) {
			inherited[now.Name] = p.Values[original.Name]
		}
	}
	maps.Copy(inherited, p.Values)
	p.Values = inherited
}

// refuseUnsteadyValues refuses a value that reads something else which the plan changes. It would see
// that before or after the change, depending on whether the table is altered, copied or swapped.
func (p *planner) refuseUnsteadyValues() {
	for _, name := range slices.Sorted(maps.Keys(p.Readings)) {
		column, reading := p.to.find(schema.Column, name), p.Readings[name]
		if p.Values[name] == "" {
			continue
		} else if reading.WholeRow {
			p.errs = append(p.errs, fmt.Errorf("%v has a value that reads a whole row, "+
				"whose columns change during the migration: name the columns that it needs", column))
		}
		for _, read := range slices.Concat(reading.Columns, reading.Tables) {
			o := cmp.Or(p.to.find(schema.Column, read), p.to.Relation(read))
			if o != nil && o != column && p.changesWithin(o) {
				p.refuse(column, "has a value that reads "+read+", which changes too")
			}
		}
		if reading.Opaque == "" {
			continue
		}
		if other := first(slices.Concat(p.to.objects, p.from.objects), func(o *schema.Object) bool {
			return p.changesRows(o) && p.root(o) != p.root(column)
		}); other != nil {
			p.refuse(column, "has a value that may read "+other.Name+" through "+reading.Opaque+", and that changes too")
		}
	}
}

// root returns the column that another is inherited from, at any depth, or else the object itself.
func (p *planner) root(o *schema.Object) *schema.Object {
	if original := p.to.original(o); original != nil {
		return p.root(original)
	}
	return o
}

// changesWithin is [planner.changesRows] for a query, which reads a table's children too.
func (p *planner) changesWithin(now *schema.Object) bool {
	return p.changesRows(now) || slices.ContainsFunc(p.to.children[cmp.Or(now.Parent, now.Name)],
		func(child *schema.Object) bool {
			if now.Column != nil {
				child = p.to.column(child, now.Local)
			}
			return child != nil && p.changesWithin(child)
		})
}

// changesRows reports whether an existing table is dropped, copied or detached, or a column of one
// may read differently after the plan. The object may be from either schema.
func (p *planner) changesRows(o *schema.Object) bool {
	old, now := p.from.counterpart(o), p.to.counterpart(o)
	switch table := p.from.Relation(cmp.Or(o.Parent, o.Name)); {
	case table == nil || table.Table == nil:
		return false
	case o.Column == nil:
		return old == table && (p.goes(old) || p.detached[old.Name])
	case old == nil || now == nil || p.Values[now.Name] != "" || p.changesType(old, now):
		return true
	}
	if original := p.to.original(now); original != nil && p.changesRows(original) {
		return true
	}
	return now.Column.IsGenerated() && (!canAlterColumn(old, now) ||
		slices.ContainsFunc(p.to.needs(now), func(o *schema.Object) bool { return o.Column != nil && p.changesRows(o) }))
}
