package pgddl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// joins reports whether a table is created with all its columns and keys, and then
// attached to a parent. A new partition is created that way if PARTITION OF would give it
// other names, another order of columns, or another expression for a column.
func (p *planner) joins(table *schema.Object) bool {
	joins, known := p.standalone[table]
	if known || table.Table == nil {
		return joins
	}
	if old := p.old(table); old != nil {
		joins = len(old.Inherits()) < len(table.Inherits())
	} else if isPartition(table) {
		localNames := func(o *schema.Object) string { return list(p.to.columns(o), localName) }
		parent := p.to.Relation(table.Inherits()[0])
		joins = parent == nil || p.old(parent) == nil && localNames(parent) != localNames(table) ||
			slices.ContainsFunc(p.to.parts[table], p.hasOwnName) ||
			slices.ContainsFunc(p.to.columns(table), func(column *schema.Object) bool {
				return !computedAlike(column, cmp.Or(p.to.original(column), column))
			})
	}
	p.standalone[table] = joins
	return joins
}

// source returns the part of a parent table from which a part of the new schema is
// inherited automatically, or nil if that part needs statements of its own.
func (p *planner) source(now *schema.Object) *schema.Object {
	table := p.to.parents[now]
	if p.joins(table) && (isPartition(table) || p.isRedeclared(now)) {
		return nil
	}
	return p.to.original(now)
}

// awaitOldPartitions makes a new partition wait for the old ones to be dropped, since its
// bounds may overlap theirs.
func (p *planner) awaitOldPartitions(s *step, parent string, now *schema.Object) {
	if !isPartition(now) || p.old(p.to.Relation(parent)) == nil {
		return
	}
	for _, sibling := range p.from.children[parent] {
		if p.to.counterpart(sibling) == nil {
			s.prefer(p.step(dropped, sibling))
		}
	}
}

// attach attaches a table to its new parents, once it has every part that they have.
func (p *planner) attach(s *step, old, now *schema.Object) {
	parents := now.Inherits()
	if old != nil {
		parents = parents[len(old.Inherits()):]
	}
	for _, name := range append([]string{now.Name}, parents...) {
		for _, part := range p.to.parts[p.to.Relation(name)] {
			switch {
			case name == now.Name && part.Derived && p.source(part) != nil:
			case part.Column != nil:
				s.follow(p.step(made, part))
				s.follow(p.step(filled, part))
			case part.Constraint.Is(schema.Check), name == now.Name && part.Derived && part.Trigger == nil:
				s.follow(p.step(made, part))
			}
		}
		// The server compares the two tables as they are then, including the parts that are yet
		// to be dropped.
		for _, part := range p.from.parts[p.old(p.to.Relation(name))] {
			if p.goes(part) && (part.Column != nil || part.Constraint.Is(schema.Check) ||
				name == now.Name && takesRelationName(part)) {
				s.follow(p.step(dropped, p.carrier(part)))
			}
		}
	}
	for _, parent := range parents {
		if !isPartition(now) {
			s.add(Alters, alterTable(now), "INHERIT", parent)
			continue
		}
		p.attachPartition(s, parent, old, now)
	}
}

// attachPartition first proves in the background, where it can, that the rows are in
// bounds. The server then need not read them under its lock.
func (p *planner) attachPartition(s *step, parent string, old, now *schema.Object) {
	p.awaitOldPartitions(s, parent, now)
	hasRows, before := old != nil && !isForeign(now), p.old(p.to.Relation(parent))
	// A partition that only changes its bounds, or takes another's place, must not be missing meanwhile.
	proves := hasRows && before != nil && !p.detached[now.Name] &&
		!slices.ContainsFunc(p.from.children[parent], p.goes) &&
		now.Table.Bound != "DEFAULT" && !strings.Contains(now.Table.BoundCheck, "satisfies_hash_partition")
	var proof string
	if proves {
		proof = p.spareName(now, "bounds")
		check := tidy("CHECK ("+now.Table.BoundCheck+")", asClause)
		s.add(Alters, alterTable(now), "ADD CONSTRAINT", proof, check).Background = true
	}
	hasForeignKey := slices.ContainsFunc(p.from.parts[before], func(part *schema.Object) bool {
		return part.Constraint.Is(schema.ForeignKey)
	})
	s.add(Alters, "ALTER TABLE", parent, "ATTACH PARTITION", now.Name, now.Table.Bound).Blocks =
		cmp.Or(when(hasRows && (!proves || hasForeignKey), p.scans(now)), p.scansDefault(now))
	if proves {
		s.add(Alters, alterTable(now), "DROP CONSTRAINT", proof)
	}
}

// reattachAtOnce takes out of the background whatever comes before a detached partition is attached again.
// Its parent would otherwise lack its rows for as long as that work takes.
func (p *planner) reattachAtOnce(changes []*Change) {
	detached := false
	for _, c := range slices.Backward(changes) {
		detached = detached || c.After != nil && isPartition(c.After) && p.detached[c.After.Name] &&
			slices.Contains(p.step(linked, c.After).changes, c)
		if detached && c.Background {
			c.Background = false
			if c.After != nil {
				c.Blocks = "goes through all of " + p.names.shorten(cmp.Or(c.After.Parent, c.After.Name))
			}
		}
	}
}

// scansDefault describes the scan of the default partition that a new partition causes.
// The server checks that none of the rows there belongs in the new one.
func (p *planner) scansDefault(now *schema.Object) string {
	if !isPartition(now) {
		return ""
	}
	for _, sibling := range p.from.children[now.Inherits()[0]] {
		if sibling.Table.Bound == "DEFAULT" && !p.goes(sibling) {
			return p.scans(sibling)
		}
	}
	return ""
}
