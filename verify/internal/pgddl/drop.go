package pgddl

import (
	"slices"
	"strconv"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// undo schedules a step for an object of the old schema.
func (p *planner) undo(phase phase, old *schema.Object) *step {
	s := p.step(phase, old)
	s.before = old
	if phase != dropped {
		s.after = p.to.counterpart(old)
	}
	p.scheduled = append(p.scheduled, s)
	return s
}

// makeWay schedules what has to happen to an old object before any new one is created.
func (p *planner) makeWay(old *schema.Object) {
	if p.undefaulted[old.Key()] && defaultOf(old) != "" && !p.goesFirst(old) {
		p.undo(defaultDropped, old).add(Alters, p.alterDefault(p.from, old), "DROP DEFAULT")
	}
	if p.goesFirst(old) {
		p.drop(old)
	} else if p.fates[old.Key()] == setAside && !p.goesFirst(p.carrier(old)) {
		p.setAside(old)
	}
}

func (p *planner) setAside(old *schema.Object) {
	s := p.undo(renamedAside, old)
	if old.Table != nil && old.Table.ForceRowSecurity {
		s.add(Alters, alterTable(old), "NO FORCE ROW LEVEL SECURITY") // or the copy would leave out the hidden rows
	}
	for _, parent := range old.Inherits() {
		// Otherwise the parent's changes would reach it, and the parent would show its rows beside their copies.
		if !isPartition(old) && !p.goes(p.from.Relation(parent)) {
			s.add(Alters, alterTable(old), "NO INHERIT", parent)
		}
	}
	p.spareNames[old.Key()] = p.spareName(old, "old")
	s.add(Renames, renameSQL(old, p.from.parents[old], p.spareNames[old.Key()]))
	if old.DataType != nil && old.DataType.Form == schema.Range {
		p.setRangeAside(s, old)
	}
	// An object that is dropped first still has its name from the old schema.
	for _, object := range append([]*schema.Object{old}, p.from.columns(old)...) {
		for _, user := range slices.Concat(p.from.users[object], p.from.parts[object]) {
			if p.goesFirst(user) {
				s.follow(p.step(dropped, p.carrier(user)))
			}
			if p.undefaulted[user.Key()] {
				s.follow(p.step(defaultDropped, user))
			}
		}
	}
}

// setRangeAside renames the objects that were created along with a range type, since the
// new range type creates its own under the same names.
func (p *planner) setRangeAside(s *step, old *schema.Object) {
	t := old.DataType
	multirange := p.spareName(&schema.Object{Schema: old.Schema, Local: old.Local + "_multi"}, "old")
	s.add(Renames, "ALTER TYPE", t.Multirange, "RENAME TO", multirange)
	s.add(Renames, "ALTER FUNCTION", t.Multirange+"()", "RENAME TO", multirange)
	for _, bounds := range []string{"", "text"} {
		s.add(Renames, "ALTER FUNCTION", old.Name+bracketed("", t.Subtype, t.Subtype, bounds),
			"RENAME TO", p.spareNames[old.Key()])
	}
}

// spareName returns a quoted name, based on the object's, that is not used in the old
// schema or the new.
func (p *planner) spareName(o *schema.Object, suffix string) string {
	for n := 1; ; n++ {
		label := suffix
		if n > 1 {
			label += strconv.Itoa(n)
		}
		name := chosenName(o.Local, "", label)
		if key := [2]string{o.Schema, name}; len(p.from.named[name])+len(p.to.named[name]) == 0 && !p.spareTaken[key] {
			p.spareTaken[key] = true
			p.names.add(o.Schema, name)
			return quoteIfNeeded(name)
		}
	}
}

// present returns an old object under the name that it has once it is set aside.
func (p *planner) present(old *schema.Object) *schema.Object {
	spare := p.spareNames[old.Key()]
	if spare == "" {
		return old
	}
	renamed := *old
	renamed.Name = qualifier(old) + spare
	return &renamed
}

// carrier returns the object whose DROP removes an old object. That is a column's table,
// or a sequence's column, if it is dropped too. Otherwise it is the object itself.
func (p *planner) carrier(old *schema.Object) *schema.Object {
	parent := p.from.parents[old]
	goesWithParent := p.goes(parent) && p.goesFirst(parent) == p.goesFirst(old)
	switch {
	case old.Column != nil && goesWithParent:
		return p.carrier(parent)
	case old.Sequence != nil && p.goes(old) && p.goes(p.from.owner(old)):
		return p.carrier(p.from.owner(old))
	case old.Derived && !p.isRedeclared(old) && p.goes(p.from.original(old)) && !goesWithParent:
		return p.carrier(p.from.original(old))
	}
	return old
}

func (p *planner) isRedeclared(o *schema.Object) bool {
	return o.Column != nil && o.Column.Redeclared || o.Constraint != nil && o.Constraint.Redeclared
}

func (p *planner) drop(old *schema.Object) {
	s, parent := p.undo(dropped, old), p.from.parents[old]
	if old.Column != nil && p.goes(parent) && defaultOf(old) != "" && !p.undefaulted[old.Key()] {
		p.dropDefaultInCycle(old)
	}
	if p.carrier(old) != old || old.DefaultPrivileges != nil {
		return
	}
	if old.Derived && old.Trigger != nil && !p.goes(parent) {
		if original := p.from.original(old); original != nil {
			now := p.to.counterpart(original)
			s.follow(p.step(made, now))
			s.add(Alters, alterTable(parent), firingSQL[now.Trigger.Firing], "TRIGGER", localName(old))
		}
	}
	if old.Derived && parent != nil && (!p.isRedeclared(old) || !p.goes(p.from.original(old))) {
		return // it goes with its table, or with what it is a copy of
	}
	if p.isAdopted(old) {
		return
	}
	if host := p.hostOfDrop(old); host != nil && p.goesFirst(host) == p.goesFirst(old) {
		s.host = p.step(dropped, host)
		s.host.follow(s)
	}
	if p.isRedeclared(old) && !p.goes(parent) {
		s.follow(p.step(dropped, p.from.original(old)))
	}
	if isPartition(old) && s.host == nil && p.fates[old.Key()] != setAside && p.isReferenced(p.partitionRoot(old)) {
		s.add(Alters, "ALTER TABLE", old.Inherits()[0], "DETACH PARTITION", old.Name)
	}

	if s.lingers = p.fates[old.Key()] == swapped; s.lingers && p.to.counterpart(old) != nil {
		p.step(made, p.to.counterpart(old)).follow(s)
	}

	c := s.add(Drops, p.dropSQL(old, parent))
	if s.host == nil || old.Table != nil {
		c.Loses = p.lossOf(old)
	}
	if (old.Index != nil || old.IsUnique() && !s.lingers) && s.host == nil && !p.goesFirst(old) {
		// A foreign key that depends on an index is replaced in the same transaction.
		c.Background = old.Index != nil && !slices.ContainsFunc(p.from.users[old], func(user *schema.Object) bool {
			return user.Constraint != nil && p.to.counterpart(user) != nil
		})
		p.awaitSuccessors(s, old)
	}
	if old.Column != nil {
		// The value of a new column may be computed from this one.
		for _, column := range p.to.columns(p.to.counterpart(parent)) {
			if mentions(p.Values[column.Name], old.Local) && !p.goesFirst(old) {
				s.follow(p.step(made, column))
				s.follow(p.step(filled, column))
			}
		}
	}
}

// isAdopted reports whether a foreign key becomes the copy of one that a partitioned table has.
func (p *planner) isAdopted(old *schema.Object) bool {
	table := p.from.parents[old]
	if !old.Constraint.Is(schema.ForeignKey) || p.goes(table) || p.fates[old.Key()] != 0 {
		return false
	}
	for table = p.to.counterpart(table); table != nil && isPartition(table); {
		table = p.to.Relation(table.Inherits()[0])
		if slices.ContainsFunc(p.to.parts[table], func(part *schema.Object) bool {
			return part.Demand() == old.Demand()
		}) {
			return true
		}
	}
	return false
}

// dropDefaultInCycle drops a default of a table that is itself dropped. That is needed
// only if the default calls a function that in turn needs the table.
func (p *planner) dropDefaultInCycle(old *schema.Object) {
	table := p.from.parents[old]
	if p.fates[table.Key()] == setAside || !slices.ContainsFunc(p.from.defaultNeeds(old), func(o *schema.Object) bool {
		return o.Function != nil && p.goes(o)
	}) {
		return
	}
	s := p.undo(defaultDropped, old)
	s.add(Alters, p.alterDefault(p.from, old), "DROP DEFAULT")
	s.host = p.step(dropped, table)
	s.host.follow(s)
}

func (p *planner) isReferenced(table *schema.Object) bool {
	return slices.ContainsFunc(p.from.parts[table], func(part *schema.Object) bool {
		return slices.ContainsFunc(p.from.users[part], func(user *schema.Object) bool {
			return user.Constraint.Is(schema.ForeignKey) && !p.goesFirst(user)
		})
	})
}

// hostOfDrop returns another object whose DROP would also remove the old one, or nil.
func (p *planner) hostOfDrop(old *schema.Object) *schema.Object {
	var candidates []*schema.Object
	switch parent := p.from.parents[old]; {
	case p.goes(parent):
		return parent
	case p.fates[old.Key()] == swapped:
	case old.Published != nil:
		candidates = append(candidates, p.from.find(schema.Publication, old.Published.Publication),
			p.from.Relation(old.Published.Table))
	case isPartition(old):
		candidates = append(candidates, p.from.Relation(old.Inherits()[0]))
	case old.Index != nil, old.Constraint != nil:
		candidates = slices.DeleteFunc(p.from.needs(old), func(o *schema.Object) bool {
			// A column does not take along a foreign key that only refers to it.
			return o.Column == nil || o.Parent != old.Parent ||
				old.Constraint.Is(schema.ForeignKey) && !slices.Contains(old.Columns(), o.Local)
		})
	}
	if host := first(candidates, p.goes); host != nil {
		return p.carrier(host)
	}
	return nil
}

func (p *planner) lossOf(old *schema.Object) string {
	name, parent := p.names.shorten(old.Name), p.from.parents[old]
	switch {
	case old.Table != nil && !isForeign(old) && p.copiedWith(old) == nil && p.fates[old.Key()] != setAside:
		return "the rows of " + name
	case old.Table != nil:
		lost := slices.DeleteFunc(p.from.columns(old), func(column *schema.Object) bool {
			return p.to.counterpart(old) == nil || !losesValues(column, p.to.counterpart(column))
		})
		if len(lost) > 0 && !isForeign(old) {
			return "the values of " + p.names.shorten(list(lost, func(o *schema.Object) string { return o.Name }))
		}
	case old.Column != nil && losesValues(old, p.to.counterpart(old)) &&
		(parent.Table != nil && !isForeign(parent) || p.from.isStored(parent)):
		return "the values of " + name
	case old.Extension != nil && old.Extension.HoldsRows:
		return "the rows in the tables of the extension " + name
	case old.Sequence != nil && old.Sequence.OwnedBy == "" && p.to.counterpart(old) == nil:
		return "the position of the sequence " + name
	}
	return ""
}

// losesValues reports whether dropping a column loses data. It does not for a generated
// column that is computed again.
func losesValues(old, now *schema.Object) bool {
	return now == nil || now.Column.IsGenerated() && !old.Column.IsGenerated()
}

func (p *planner) dropSQL(old, parent *schema.Object) string {
	old = p.present(old)
	switch {
	case old.Column != nil && isComposite(parent):
		return join("ALTER TYPE", parent.Name, "DROP ATTRIBUTE", localName(old))
	case old.Column != nil:
		return join(alterTable(parent), "DROP COLUMN", localName(old))
	case old.Constraint != nil:
		return join("ALTER", target(parent), "DROP CONSTRAINT", localName(old))
	case old.Sequence != nil && old.Sequence.Identity:
		return join(alterColumn(p.from, p.from.owner(old)), "DROP IDENTITY")
	case old.Published != nil:
		return join("ALTER PUBLICATION", old.Published.Publication, "DROP", publishedTarget(old.Published))
	case old.Other != nil && old.Other.Undo != "":
		return old.Other.Undo
	}
	return "DROP " + target(old)
}

// keepWhatBodyNames keeps the objects that a function's body names until the function is
// dropped. An index that is dropped in the background may call the function until then.
func (p *planner) keepWhatBodyNames(old *schema.Object) {
	for _, word := range namesIn(old.Function.Body) {
		for _, named := range p.from.named[word] {
			if named.Parent == "" && p.goes(named) && !p.goesFirst(named) {
				p.step(dropped, p.carrier(named)).prefer(p.step(dropped, old))
			}
		}
	}
}

// orderDrops makes the drop of each object wait until nothing needs the object.
func (p *planner) orderDrops() {
	wait := func(needed *schema.Object, release *step) {
		if !p.goes(needed) {
			return
		}
		s := p.step(dropped, p.carrier(needed))
		if s.follow(release); release.host != s {
			s.prefer(release.host)
		}
	}
	for _, user := range p.from.objects {
		if user.Function != nil && hasTextBody(user) && p.goes(user) {
			p.keepWhatBodyNames(user)
		}
		now := p.to.counterpart(user)
		release, releaseDefault := p.step(dropped, p.carrier(user)), p.step(defaultDropped, user)
		if !p.goes(user) {
			release = p.step(made, now)
		}
		for _, needed := range p.from.needs(user) {
			if user.Domain != nil && len(releaseDefault.changes) > 0 &&
				(needed.Function != nil || needed.Sequence != nil) {
				wait(needed, releaseDefault)
			} else {
				wait(needed, release)
			}
		}
		switch {
		case len(releaseDefault.changes) > 0:
		case p.goes(user):
			releaseDefault = release
		default:
			releaseDefault = p.step(defaulted, now)
		}
		for _, needed := range p.from.defaultNeeds(user) {
			if p.carrier(needed) != p.carrier(user) {
				wait(needed, releaseDefault)
			}
		}
	}
}
