package pgddl

import (
	"slices"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// A child may compute a column otherwise than its parent, or only one of them may compute it. Which of those
// CREATE TABLE accepts depends on the server's version, but every version lets the child have the column first.
// So the parent is created without that column and gets it later, with those that follow it, which keeps
// the columns in their order.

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

// leads returns the parents' columns that have to come after an inheritance child's. Those are the ones
// that are computed otherwise. If the child adds the column late, they all have to.
func (p *planner) leads(now *schema.Object, isAddedLate bool) []*schema.Object {
	return slices.DeleteFunc(p.to.namesakes(now), func(o *schema.Object) bool {
		return isPartition(p.to.parents[now]) || computedAlike(o, now) && !isAddedLate
	})
}

// isOverridden reports whether a table that inherits a column, at any depth, has to have it first.
func (p *planner) isOverridden(now *schema.Object) bool {
	return slices.ContainsFunc(p.to.children[now.Parent], func(child *schema.Object) bool {
		inherited := p.to.column(child, now.Local)
		return inherited != nil && (slices.Contains(p.leads(inherited, false), now) || p.isOverridden(inherited))
	})
}

// precedeParents makes a new table's column come before those that it leads, and all that they inherit from.
func (p *planner) precedeParents(now *schema.Object) {
	var precede func(others []*schema.Object)
	precede = func(others []*schema.Object) {
		for _, other := range others {
			if p.old(p.to.parents[p.root(other)]) == nil {
				p.step(made, other).follow(p.step(made, now))
				if !p.isLate(other) { // It comes with its table, which the child needs, so the plan finds no order.
					p.step(made, p.to.parents[other]).follow(p.step(made, now))
				}
				precede(p.to.namesakes(other))
			}
		}
	}
	precede(p.leads(now, now.Column.Redeclared && p.isLate(now)))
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
