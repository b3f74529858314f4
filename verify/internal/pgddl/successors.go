package pgddl

import (
	"slices"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// StandsFor reports whether a constraint or a unique index does much the same job as an older
// one, so that the table must not be left with neither.
func StandsFor(now, old *schema.Object) bool {
	within := func(a, b []string) bool {
		return len(a) > 0 && !slices.ContainsFunc(a, func(column string) bool { return !slices.Contains(b, column) })
	}
	both := func(form schema.ConstraintForm) bool { return old.Constraint.Is(form) && now.Constraint.Is(form) }
	switch {
	case old.Parent != now.Parent || old.Demand() == "":
		return false
	case old.Demand() == now.Demand(), both(schema.PrimaryKey):
		return true
	case both(schema.ForeignKey):
		return within(old.Columns(), now.Columns()) && within(now.Columns(), old.Columns())
	case !old.IsUnique() || !now.IsUnique():
		return both(schema.Check) && old.Local == now.Local
	}
	// Two partial indexes may be about different rows.
	return old.Local == now.Local || (!old.IsPartial() || !now.IsPartial()) &&
		(within(old.Columns(), now.Columns()) || within(now.Columns(), old.Columns()))
}

// predecessors returns the constraints and indexes that go, and whose place a new one takes.
func (p *planner) predecessors(now *schema.Object) []*schema.Object {
	return slices.DeleteFunc(slices.Clone(p.from.parts[p.old(p.to.parents[now])]), func(old *schema.Object) bool {
		return isConstraintsIndex(old) || !p.goes(old) || !StandsFor(now, old)
	})
}
