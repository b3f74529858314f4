package pgddl

import (
	"slices"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// Before PostgreSQL 16, a child cannot be created with its own expression for a generated column that it
// inherits. In no version can it be created with no expression, or under two parents that disagree. It has to
// have the column before the parent does. So the parent is created without that column and gets it later,
// with those that follow it, which keeps the columns in their order.

// computedAlike reports whether two columns have the same expression, or neither is generated.
func computedAlike(a, b *schema.Object) bool {
	if !a.Column.IsGenerated() && !b.Column.IsGenerated() {
		return true
	}
	return a.Column.Generation == b.Column.Generation && sameSQL(a.Column.Default, b.Column.Default)
}

// namesakes returns the columns of a table's parents that have the name of one of its own.
func (s *side) namesakes(column *schema.Object) (namesakes []*schema.Object) {
	for _, parent := range s.parents[column].Inherits() {
		if namesake := s.column(s.Relation(parent), column.Local); namesake != nil {
			namesakes = append(namesakes, namesake)
		}
	}
	return namesakes
}

// overridesExpression reports whether a column is computed otherwise than the one that it inherits.
func (p *planner) overridesExpression(now *schema.Object) bool {
	source := p.source(now)
	return source != nil && !computedAlike(source, now)
}

// overridden returns the parents' columns that a child cannot be created under. Those are the ones that
// are computed otherwise, unless no parent generates the column.
func (p *planner) overridden(now *schema.Object) []*schema.Object {
	namesakes := p.to.namesakes(now)
	isGenerated := func(o *schema.Object) bool { return o.Column.IsGenerated() }
	if isPartition(p.to.parents[now]) || !slices.ContainsFunc(namesakes, isGenerated) {
		return nil
	}
	return slices.DeleteFunc(namesakes, func(o *schema.Object) bool { return computedAlike(o, now) })
}

// isOverridden reports whether a table that inherits a column, at any depth, has to have it first.
func (p *planner) isOverridden(now *schema.Object) bool {
	return slices.ContainsFunc(p.to.children[now.Parent], func(child *schema.Object) bool {
		inherited := p.to.column(child, now.Local)
		return inherited != nil && (slices.Contains(p.overridden(inherited), now) || p.isOverridden(inherited))
	})
}

// isLate reports whether a column of a new table is left out of its CREATE TABLE, and added afterwards.
func (p *planner) isLate(now *schema.Object) bool {
	table := p.to.parents[now]
	if table == nil || table.Table == nil || p.old(table) != nil ||
		len(table.Inherits())+len(p.to.children[table.Name]) == 0 {
		return false
	}
	if source := p.source(now); source != nil && !p.precedes(table, source) {
		return false
	}
	return slices.ContainsFunc(p.to.columns(table), func(column *schema.Object) bool {
		if column.Position > now.Position {
			return false
		} else if source := p.source(column); source != nil && !column.Column.Redeclared {
			return p.precedes(table, source)
		}
		return p.isOverridden(column)
	})
}

// precedes reports whether a new table is created before its parent has a certain column.
func (p *planner) precedes(table, source *schema.Object) bool {
	return !isPartition(table) && slices.ContainsFunc(p.to.columns(table), func(column *schema.Object) bool {
		return p.source(column) != nil && (p.overridesExpression(column) || p.isOverridden(column))
	}) && p.isLate(source)
}
