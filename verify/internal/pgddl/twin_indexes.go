package pgddl

import (
	"cmp"
	"math"
	"slices"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// The server gives a parent's index the oldest index of each partition that matches it and is free. Where
// several match, only the order in which they are made decides which becomes the copy of which.

// twins returns the indexes and keys of a partition or a partitioned table that the server may take for
// this one. They include it.
func (p *planner) twins(now *schema.Object) []*schema.Object {
	table := p.to.parents[now]
	isIndexed := func(o *schema.Object) bool { return o.Index != nil && !o.Index.OfConstraint || hasIndex(o) }
	if !isIndexed(now) || !isPartition(table) && !isPartitioned(table) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.to.parts[table]), func(o *schema.Object) bool {
		return !isIndexed(o) || o.IsUnique() != now.IsUnique() || o.IsPartial() != now.IsPartial() ||
			!slices.Equal(o.Columns(), now.Columns()) || o.IsPartial() && o.Index.Clause != now.Index.Clause
	})
}

// followOlderTwins makes each table get such indexes in the same order.
func (p *planner) followOlderTwins(s *step, now *schema.Object) {
	for _, twin := range p.twins(now) {
		if p.old(now) == nil && p.compareTwins(twin, now) < 0 {
			s.follow(p.step(made, twin))
		}
	}
}

// compareTwins puts copies first, in the order of their originals, since a parent's index is made first.
func (p *planner) compareTwins(a, b *schema.Object) int {
	switch originalA, originalB := p.to.original(a), p.to.original(b); {
	case originalA != nil && originalB != nil:
		return p.compareTwins(originalA, originalB)
	case originalA != nil:
		return -1
	case originalB != nil:
		return 1
	}
	age := func(o *schema.Object) uint32 {
		if old := p.old(o); old != nil {
			return old.ID
		}
		return math.MaxUint32
	}
	parts := p.to.parts[p.to.parents[a]]
	return cmp.Or(cmp.Compare(age(a), age(b)), slices.Index(parts, a)-slices.Index(parts, b))
}
