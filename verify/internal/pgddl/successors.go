package pgddl

import (
	"slices"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// StandsFor reports whether a constraint or a unique index does much the same job as an older
// one, so that the table must not be left with neither.
func StandsFor(now, old *schema.Object) bool {
	both := func(form schema.ConstraintForm) bool { return old.Constraint.Is(form) && now.Constraint.Is(form) }
	switch {
	case old.Parent != now.Parent || old.Demand() == "":
		return false
	case old.Demand() == now.Demand(), both(schema.PrimaryKey):
		return true
	case !both(schema.ForeignKey) && !both(schema.Check) && (!old.IsUnique() || !now.IsUnique()):
		return false
	}
	// Two partial indexes may be about different rows.
	return old.Local == now.Local || (!old.IsPartial() || !now.IsPartial()) && (covers(now, old) || covers(old, now))
}

// covers reports whether a constraint or an index uses all of another's plain columns, if only in an expression.
func covers(o, other *schema.Object) bool {
	return len(other.Columns()) > 0 && !slices.ContainsFunc(other.Columns(), func(column string) bool {
		return !slices.Contains(o.Columns(), column) && (!o.IsPartial() || !mentions(o.Index.Clause, column))
	})
}

// keepPredecessors delays the drop of what a constraint replaces at once, until all is ready for the new one.
func (p *planner) keepPredecessors(s *step, now *schema.Object) {
	for _, old := range p.predecessors(now) {
		drop := p.step(dropped, old)
		drop.patient, drop.prefers = true, append(drop.prefers, s.follows...)
	}
}

// predecessors returns the constraints and indexes that go, and whose place a new one takes.
func (p *planner) predecessors(now *schema.Object) []*schema.Object {
	return slices.DeleteFunc(slices.Clone(p.from.parts[p.old(p.to.parents[now])]), func(old *schema.Object) bool {
		return isConstraintsIndex(old) || !p.goes(old) || !StandsFor(now, old)
	})
}

// awaitSuccessors delays the drop of an index or a unique constraint until the table's
// new ones, which could take over its work, exist.
func (p *planner) awaitSuccessors(s *step, old *schema.Object) {
	s.patient = true
	for _, now := range p.to.parts[p.to.counterpart(p.from.parents[old])] {
		overlaps := now.Local == old.Local || StandsFor(now, old) ||
			slices.ContainsFunc(now.Columns(), func(name string) bool { return slices.Contains(old.Columns(), name) })
		if !overlaps || now.Index == nil && !hasIndex(now) || isConstraintsIndex(now) ||
			old.Index == nil && !now.IsUnique() {
			continue
		}
		if s.prefer(p.step(made, now)); old.Index != nil && old.Index.ReplicaIdentity {
			s.prefer(p.step(dressed, now))
		}
	}
}
