package pgddl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// fate says how an object of the old schema is removed to make way for the new schema. An
// object with a fate is recreated if the new schema has it. An object with no fate is
// altered in place if the new schema has it, and is otherwise dropped at the end.
type fate uint8

const (
	// swapped is for an object that must not be missing while background work runs: a
	// primary key, a foreign key, or an object that depends on a key. It is dropped just
	// before its replacement is created.
	swapped fate = iota + 1

	// setAside is for an object that holds data or serves queries. It is renamed to a spare
	// name, and dropped at the end.
	setAside

	// droppedFirst is for every other object. It is dropped before anything is created.
	droppedFirst
)

var errNeedsTwo = errors.New("make the change in two migrations")

// goes reports whether an object of the old schema is dropped, whether or not it is then recreated.
func (p *planner) goes(old *schema.Object) bool {
	return old != nil && (p.to.counterpart(old) == nil || p.fates[old.Key()] != 0 || p.goes(p.from.parents[old]))
}

func (p *planner) goesFirst(old *schema.Object) bool {
	return old != nil && (p.fates[old.Key()] == droppedFirst || p.goesFirst(p.from.parents[old]))
}

// old returns the old schema's version of an object of the new schema, or nil if the
// object is new or recreated.
func (p *planner) old(now *schema.Object) *schema.Object {
	if now == nil {
		return nil
	}
	if old := p.from.counterpart(now); old != nil && !p.goes(old) {
		return old
	}
	return nil
}

func (p *planner) decideFates() {
	for _, old := range p.from.objects {
		now := p.to.counterpart(old)
		switch {
		case now == nil && p.isInTheWay(old), now != nil && !p.canAlter(old, now):
			p.replace(old)
		case now != nil && old.Column != nil && p.from.parents[old].View == nil &&
			(old.Type != now.Type || old.Column.Collation != now.Column.Collation):
			p.retype(old)
		}
	}
	p.findOutdated()
	p.replaceOutdated()
	// A partition that is added would get a copy of each index that is still to be dropped.
	for _, now := range p.to.objects {
		if old := p.old(now); !isPartition(now) || old != nil && isPartition(old) {
			continue
		}
		for _, part := range p.from.parts[p.old(p.to.Relation(now.Inherits()[0]))] {
			if takesRelationName(part) && !isConstraintsIndex(part) && p.goes(part) {
				p.remove(part)
			}
		}
	}
	// An unchanged definition can still come to depend on another object, as a foreign key
	// does when the index that it depends on is dropped.
	for _, old := range p.from.objects {
		if !p.goes(old) {
			continue
		}
		for _, user := range p.from.users[old] {
			if !p.goes(user) && !p.letsGo(user, p.to.counterpart(user)) {
				p.displace(user, old)
			}
		}
		for _, column := range p.from.defaulters[old] {
			if !p.goes(column) && column.Column.Default == p.to.counterpart(column).Column.Default {
				p.undefaulted[column.Key()] = true
			}
		}
	}
}

// letsGo reports whether altering an object in place ends its old dependencies, so that
// it needs only what it needs in the new schema.
func (p *planner) letsGo(old, now *schema.Object) bool {
	switch {
	case old.Column != nil && p.from.parents[old].View != nil:
		return true
	case old.View != nil:
		return old.View.Query != now.View.Query
	case old.Trigger != nil:
		return old.Trigger.SQL != now.Trigger.SQL
	}
	return old.Constraint == nil && old.Index == nil && !old.SameDefinition(now)
}

// isInTheWay reports whether an object that the new schema lacks must be removed early,
// and not at the end.
func (p *planner) isInTheWay(old *schema.Object) bool {
	switch {
	case takesRelationName(old) && p.to.holders[[2]string{old.Schema, old.Local}] != nil:
		return true
	case old.Sequence != nil && old.Sequence.Identity:
		// Setting it aside locks it, so nobody draws a number after its successor has taken its position.
		column := p.to.counterpart(p.from.owner(old))
		return column != nil && strings.Contains(defaultOf(column), "nextval(")
	case old.Function != nil: // a call could fit both it and a new overload
		return slices.ContainsFunc(p.to.named[old.Local], func(now *schema.Object) bool {
			return now.Function != nil && now.Schema == old.Schema && p.from.counterpart(now) == nil
		})
	case (old.Trigger != nil || old.Constraint != nil) && p.movesInFamily(old):
		return true
	case old.Constraint.Is(schema.PrimaryKey):
		return p.to.primaryKey(p.to.counterpart(p.from.parents[old])) != nil
	case old.Published != nil: // a publication cannot list some columns of a table, and a schema too
		return p.to.find(schema.Publication, old.Published.Publication) != nil
	}
	return old.EventTrigger != nil || old.Other != nil && old.Other.Undo != ""
}

// movesInFamily reports whether the name of a trigger or a constraint moves to another
// table that has parents or children. A copy of the new object could then clash with the
// old one.
func (p *planner) movesInFamily(old *schema.Object) bool {
	return slices.ContainsFunc(p.to.named[old.Local], func(now *schema.Object) bool {
		table := p.to.parents[now]
		return now.Kind == old.Kind && p.from.counterpart(now) == nil && !old.Derived &&
			len(table.Inherits())+len(p.to.children[table.Name])+len(p.from.children[table.Name]) > 0 && !p.isAdopted(old)
	})
}

// canAlter reports whether an object can take its new form in place.
func (p *planner) canAlter(old, now *schema.Object) bool {
	switch {
	case old.Parent != now.Parent:
		return false
	case old.Table != nil:
		return p.canAlterTable(old, now)
	case old.Column != nil:
		return canAlterColumn(old, now)
	case old.View != nil:
		return p.canAlterView(old, now)
	case old.DataType != nil:
		return p.canAlterType(old, now)
	case old.Domain != nil:
		return old.Type == now.Type && old.Domain.Collation == now.Domain.Collation
	case old.Sequence != nil:
		return old.Sequence.Identity == now.Sequence.Identity &&
			(!old.Sequence.Identity || old.Sequence.OwnedBy == now.Sequence.OwnedBy)
	case old.Constraint != nil, old.Index != nil:
		return p.canAlterKey(old, now)
	}
	return canAlterAttachment(old, now)
}

// replace gives an object the least disruptive fate that its kind allows.
func (p *planner) replace(old *schema.Object) {
	table := p.from.parents[old]
	switch {
	case table == nil || p.goes(table):
		p.remove(old)
	case old.Constraint.Is(schema.PrimaryKey) && p.canSwap(old), old.Constraint.Is(schema.ForeignKey):
		p.assign(old, swapped)
	case old.Index != nil, old.Constraint.Is(schema.Unique) && !isPartitioned(table) && !old.Derived:
		p.assign(old, setAside)
	default:
		p.remove(old)
	}
}

// remove gives a fate to an object because something that it depends on is dropped. Only
// an object that holds data is kept until later.
func (p *planner) remove(old *schema.Object) {
	now := p.to.counterpart(old)
	holdsRows := old.Table != nil && now != nil && !isForeign(old) && !isForeign(now)
	if holdsRows || old.Sequence != nil ||
		(old.DataType != nil || old.Domain != nil) && p.from.isStored(old) {
		p.assign(old, setAside)
	} else {
		p.assign(old, droppedFirst)
	}
}

// assign gives an object a fate, and displaces all that depends on it.
func (p *planner) assign(old *schema.Object, f fate) {
	if p.fates[old.Key()] >= f {
		return
	}
	p.fates[old.Key()] = f
	for _, part := range p.from.parts[old] {
		switch {
		case part.Column != nil:
			p.displaceUsers(part)
			for _, sequence := range p.from.sequences[part.Name] {
				if sequence.Sequence.Identity && f == setAside {
					p.remove(sequence)
				}
			}
		case part.Grant == nil && part.Kind != schema.EnumValue && !isConstraintsIndex(part):
			p.assign(part, cmp.Or(when(f == swapped, swapped), droppedFirst))
		}
	}
	p.displaceUsers(old)
	for _, child := range p.from.children[old.Parent] {
		for _, part := range p.from.parts[child] {
			if part.Kind != old.Kind || !part.Derived || isConstraintsIndex(part) || p.from.original(part) != old {
				continue
			}
			if p.assign(part, f); part.Column != nil && part.Column.Redeclared {
				p.refuse(part, "is declared in two tables, and would have to be made anew in both")
			}
		}
	}
	// A partition's index can be dropped only together with the index that it is attached to.
	if original := p.from.original(old); original != nil && f == droppedFirst && !p.goes(p.from.parents[old]) {
		p.remove(original)
	}
}

func (p *planner) displaceUsers(old *schema.Object) {
	for _, user := range p.from.users[old] {
		p.displace(user, old)
	}
	for _, column := range p.from.defaulters[old] {
		// A default still refers to a sequence after the sequence is renamed, so it can be
		// replaced later.
		if old.Sequence == nil {
			p.undefaulted[column.Key()] = true
		}
	}
}

// displace decides what happens to an object that depends on one that is dropped.
func (p *planner) displace(user, needed *schema.Object) {
	parent := p.from.parents[user]
	switch {
	case user.Domain != nil && (needed.Function != nil || needed.Sequence != nil):
		p.undefaulted[user.Key()] = true
	case isPartition(user) && p.to.counterpart(user) == nil && p.fates[needed.Key()] == setAside:
		// Its rows are still to be copied.
	case user.Column == nil && user.Table == nil && !user.Derived && !p.goesFirst(needed) &&
		(needed.IsUnique() || p.fates[p.carrier(needed).Key()] == swapped):
		p.assign(user, swapped)
	case user.Column == nil:
		p.remove(user)
	case user.Parent == needed.Parent && p.goes(parent):
	case parent.Table == nil:
		p.remove(parent)
	case user.Column.Redeclared && p.to.counterpart(parent) == nil:
		p.remove(parent) // An inherited column cannot be dropped without its table.
	case user.Column.IsGenerated(), p.to.counterpart(user) == nil && p.goesFirst(needed):
		if now := p.to.counterpart(user); now != nil && !now.Column.IsGenerated() {
			p.refuse(user, "has to stop being generated before "+needed.String()+" can change")
		} else {
			p.remove(user)
		}
	case p.goesFirst(needed):
		p.refuse(user, "keeps its values in terms of "+needed.String()+", which would have to be dropped and made anew")
	case p.to.counterpart(user) != nil:
		p.undefaulted[user.Key()] = true
		p.retype(user)
	}
}

func (p *planner) refuse(object *schema.Object, why string) {
	err := fmt.Errorf("%v %s: %w", object, why, errNeedsTwo)
	if !slices.ContainsFunc(p.errs, func(other error) bool { return other.Error() == err.Error() }) {
		p.errs = append(p.errs, err)
	}
}

// retype records that a column changes its type, and removes the objects that would
// prevent the change.
func (p *planner) retype(old *schema.Object) {
	table, now := p.from.parents[old], p.to.counterpart(old)
	p.retyped[old.Key()] = true
	if table.Table != nil && mentions(table.Table.PartitionBy, old.Local) {
		p.remove(p.partitionRoot(table))
	}
	conversion := p.conversion(old, now)
	if conversion.Using != "" {
		p.undefaulted[old.Key()] = true
	}
	for _, user := range p.from.users[old] {
		// The server rebuilds these objects by itself, so those that do not change are left to
		// it. The exception is an IN on a varchar, which the server would word differently.
		successor := p.to.counterpart(user)
		stays := successor != nil && user.SameDefinition(successor) && !strings.Contains(user.Describe(), "])::text[]")
		switch {
		case user.Constraint.Is(schema.ForeignKey) && conversion.Using != "":
		case user.Constraint.Is(schema.ForeignKey) && isText(old.Type) != isText(now.Type):
		case user.Constraint.Is(schema.Check) && !conversion.Rewrites:
			// The server would check every row under its lock.
		case stays && (user.Constraint != nil || user.Index != nil):
			continue
		}
		p.displace(user, old)
	}
}

func (p *planner) partitionRoot(table *schema.Object) *schema.Object {
	if isPartition(table) {
		if parent := p.from.Relation(table.Inherits()[0]); parent != nil {
			return p.partitionRoot(parent)
		}
	}
	return table
}
