package pgddl

import (
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// opening holds the first statements of a plan. They detach tables, rename the objects
// that differ only in name, and free the names of NOT NULLs that go to another column. The
// rest is planned from the schema that they leave.
type opening struct {
	from, to *side
	result   schema.Snapshot
	renamed  map[schema.Key]schema.Key
	changes  []*Change
}

func (p *planner) open() []*Change {
	o := &opening{from: p.from, to: p.to, result: maps.Clone(p.from.Snapshot), renamed: map[schema.Key]schema.Key{}}
	for _, old := range p.from.objects {
		if now := p.to.counterpart(old); now != nil && old.Table != nil {
			o.detach(old, now)
			p.detached[old.Name] = o.result[old.Key()] != old
		}
	}
	if len(o.changes) > 0 {
		o.from = newSide(maps.Clone(o.result))
	}
	for _, old := range o.from.objects {
		if now := o.renamedTo(old); now != nil {
			o.rename(old, now)
		} else if p.losesNotNullName(old) {
			name := p.freeNotNullName(old)
			o.add(Renames, old, p.to.counterpart(old), alterTable(o.from.parents[old]),
				"RENAME CONSTRAINT", quoteIfNeeded(old.Column.NotNullName), "TO", quoteIfNeeded(name))
			o.edit(old).Column.NotNullName = name
		}
	}
	if len(o.renamed) > 0 {
		o.followRenames()
	}
	if len(o.changes) > 0 {
		p.from = newSide(o.result)
	}
	return o.changes
}

// losesNotNullName reports whether another column of the same table is to have the name of a column's
// NOT NULL. That happens when a column has been renamed, since the name of its NOT NULL stays.
func (p *planner) losesNotNullName(old *schema.Object) bool {
	if old.Column == nil || !old.Column.NotNullOwn || old.Derived {
		return false
	}
	heir := notNullNamed(p.to, old.Parent, old.Column.NotNullName)
	return heir != nil && heir.Name != old.Name
}

// freeNotNullName returns the name that a column's NOT NULL is to have if that is free, or else a spare one.
func (p *planner) freeNotNullName(old *schema.Object) string {
	if now := p.to.counterpart(old); now != nil && now.Column.NotNullName != "" &&
		notNullNamed(p.from, old.Parent, now.Column.NotNullName) == nil {
		return now.Column.NotNullName
	}
	return chosenName(old.Column.NotNullName, "", "old")
}

func notNullNamed(on *side, table, name string) *schema.Object {
	return first(on.parts[on.Relation(table)], func(part *schema.Object) bool {
		return part.Column != nil && part.Column.NotNullName == name
	})
}

// edit replaces an object in the result by a copy, and returns the copy for the caller to change.
func (o *opening) edit(object *schema.Object) *schema.Object {
	clone := o.result[object.Key()].Rewrite(func(text string) string { return text })
	o.result[object.Key()] = clone
	return clone
}

func (o *opening) add(action Action, old, now *schema.Object, words ...string) {
	o.changes = append(o.changes, &Change{SQL: join(words...), Action: action, Before: old, After: now})
}

// detach detaches a table from the parents that it no longer has, and a partition that
// must be recreated from its parent. What the table inherited becomes its own.
func (o *opening) detach(old, now *schema.Object) {
	var kept, left []string
	for _, parent := range old.Inherits() {
		if wanted := now.Inherits(); len(kept) < len(wanted) && wanted[len(kept)] == parent &&
			old.Table.Bound == now.Table.Bound && (!isPartition(old) || sameSort(old.Table, now.Table)) {
			kept = append(kept, parent)
		} else {
			left = append(left, parent)
		}
	}
	if len(left) == 0 {
		return
	}
	table := o.edit(old)
	table.Table.Inherits, table.Table.Bound = kept, ""
	table.Needs = slices.DeleteFunc(table.Needs, func(key schema.Key) bool { return slices.Contains(left, key.Name) })
	for _, parent := range left {
		if isPartition(old) {
			o.add(Alters, old, now, "ALTER TABLE", parent, "DETACH PARTITION", old.Name)
		} else {
			o.add(Alters, old, now, alterTable(old), "NO INHERIT", parent)
		}
	}

	for _, part := range o.from.parts[old] {
		if !part.Derived || slices.ContainsFunc(kept, func(parent string) bool {
			return o.from.find(part.Kind, parent+"."+localName(part)) != nil
		}) {
			continue
		}
		own := o.edit(part)
		own.Derived = isConstraintsIndex(own)
		own.Needs = slices.DeleteFunc(own.Needs, func(key schema.Key) bool { return key.Kind == own.Kind })
		switch {
		case own.Column != nil:
			own.Column.Redeclared = false
		case own.Constraint != nil:
			own.Constraint.Redeclared = false
		case own.Index != nil:
			own.Index.PartitionOf = ""
		default:
			delete(o.result, own.Key())
		}
	}
	// A partition's copies of foreign keys are not in the model until they are its own.
	for ancestor := old; ancestor != nil && isPartition(ancestor); {
		ancestor = o.from.Relation(ancestor.Inherits()[0])
		for _, key := range o.from.parts[ancestor] {
			if key.Constraint.Is(schema.ForeignKey) {
				own := key.Rewrite(func(text string) string {
					if name, found := strings.CutPrefix(text, ancestor.Name+"."); found {
						return old.Name + "." + name
					}
					return text
				})
				for _, c := range key.Constraint.Copies {
					if strings.HasPrefix(c.Name, old.Name+".") {
						own.Name, own.Local = c.Name, c.Local
					}
				}
				own.Parent, own.Schema, own.Comment = old.Name, old.Schema, ""
				o.result[own.Key()] = own
			}
		}
	}
}

// renamedTo returns the new object that is the old one under a name which is not in use, or nil.
func (o *opening) renamedTo(old *schema.Object) *schema.Object {
	if o.to.counterpart(old) != nil {
		return nil
	}
	var candidates []*schema.Object
	switch {
	case old.Sequence != nil:
		candidates = o.to.sequences[old.Sequence.OwnedBy]
	case old.Index != nil, old.Constraint != nil:
		candidates = o.to.parts[o.to.counterpart(o.from.parents[old])]
	}
	return first(candidates, func(now *schema.Object) bool {
		if now.Kind != old.Kind || now.Schema != old.Schema || o.result[now.Key()] != nil ||
			o.from.counterpart(now) != nil ||
			isConstraintsIndex(now) || takesRelationName(now) &&
			o.from.holders[[2]string{now.Schema, now.Local}] != nil {
			return false
		}
		if old.Sequence != nil {
			return old.Sequence.Identity == now.Sequence.Identity
		}
		return old.SameDefinition(now) && (old.Derived == now.Derived || takesRelationName(old))
	})
}

func (o *opening) rename(old, now *schema.Object) {
	move := func(object *schema.Object, name string) {
		clone := o.edit(object)
		delete(o.result, object.Key())
		clone.Name, clone.Local = name, now.Local
		o.result[clone.Key()], o.renamed[object.Key()] = clone, clone.Key()
	}
	move(old, now.Name)
	if index := o.from.indexOf(old); index != nil && old.Constraint != nil {
		move(index, qualifier(index)+localName(now))
	}
	for _, grant := range o.from.parts[old] {
		clone := o.edit(grant)
		delete(o.result, grant.Key())
		clone.Name, clone.Parent = now.Name+" to "+grant.Local, now.Name
		o.result[clone.Key()] = clone
	}
	for _, column := range o.from.defaulters[old] {
		c := o.edit(column).Column
		c.Default = strings.ReplaceAll(c.Default, literal(old.Name)+"::regclass", literal(now.Name)+"::regclass")
	}
	// An inherited check is renamed with its original.
	if !old.Derived || takesRelationName(old) {
		o.add(Renames, old, now, renameSQL(old, o.from.parents[old], localName(now)))
	}
}

// followRenames updates the objects that refer to a renamed object, so that they use its new name.
func (o *opening) followRenames() {
	isRenamed := func(key schema.Key) bool { return o.renamed[key].Name != "" }
	follow := func(keys []schema.Key) {
		for i, key := range keys {
			if isRenamed(key) {
				keys[i] = o.renamed[key]
			}
		}
	}
	for _, object := range o.result {
		if slices.ContainsFunc(object.Needs, isRenamed) {
			clone := o.edit(object)
			if follow(clone.Needs); clone.Index != nil {
				if key := (schema.Key{Kind: schema.Index, Name: clone.Index.PartitionOf}); isRenamed(key) {
					clone.Index.PartitionOf = o.renamed[key].Name
				}
			}
		}
		if object.Column != nil && slices.ContainsFunc(object.Column.DefaultNeeds, isRenamed) {
			follow(o.edit(object).Column.DefaultNeeds)
		}
	}
}
