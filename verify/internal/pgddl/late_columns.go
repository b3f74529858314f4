package pgddl

import (
	"slices"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// Before PostgreSQL 16, a child cannot be created with its own expression for a generated column that it
// inherits. It has to have the column before its parent does. So the parent is created without that
// column and gets it later, with those that follow it, which keeps the columns in their order.

// overridesExpression reports whether a generated column is computed otherwise than the one that it inherits.
func (p *planner) overridesExpression(now *schema.Object) bool {
	source := p.source(now)
	return now.Column.IsGenerated() && source != nil && !sameSQL(source.Column.Default, now.Column.Default)
}

// isOverridden reports whether a table that inherits a generated column, at any depth, computes it otherwise.
func (p *planner) isOverridden(now *schema.Object) bool {
	return now.Column.IsGenerated() && slices.ContainsFunc(p.to.children[now.Parent], func(child *schema.Object) bool {
		inherited := p.to.column(child, now.Local)
		return !isPartition(child) && inherited != nil && (p.overridesExpression(inherited) || p.isOverridden(inherited))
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
