package pgddl

import (
	"cmp"
	"slices"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// side is the old or the new schema, with indexes for the planner.
type side struct {
	schema.Snapshot

	// objects has each object after its parent, in the order in which a person would
	// make them. Grants, enum values and the indexes of constraints are left out, since
	// they are written along with their parents.
	objects []*schema.Object

	parts   map[*schema.Object][]*schema.Object
	parents map[*schema.Object]*schema.Object

	// users maps each object to the objects that need it. defaulters maps it to the columns
	// whose defaults need it.
	users, defaulters map[*schema.Object][]*schema.Object

	// children maps each table's name to its partitions and the tables that inherit from it.
	children map[string][]*schema.Object

	// sequences has the sequences that each column owns, by its name.
	sequences map[string][]*schema.Object

	// named has all objects by their unquoted names, whatever their schema or parent.
	named map[string][]*schema.Object

	// holders maps a schema and a name to the relation or type that has that name. Relations
	// and types share one set of names.
	holders map[[2]string]*schema.Object

	schemas map[string]*schema.Object

	// notNulls counts the columns whose NOT NULL has a name, by schema and that name.
	notNulls map[[2]string]int
}

var writingOrder = []schema.Kind{
	schema.Schema, schema.Extension, schema.Type, schema.Domain, schema.Other, schema.Sequence, schema.Table,
	schema.Function, schema.View, schema.MaterializedView, schema.Publication, schema.Published,
	schema.DefaultPrivileges, schema.EventTrigger,
}

func newSide(snapshot schema.Snapshot) *side {
	s := &side{
		Snapshot: snapshot, parts: map[*schema.Object][]*schema.Object{}, parents: map[*schema.Object]*schema.Object{},
		users: map[*schema.Object][]*schema.Object{}, defaulters: map[*schema.Object][]*schema.Object{},
		children: map[string][]*schema.Object{}, sequences: map[string][]*schema.Object{},
		notNulls: map[[2]string]int{},
		named:    map[string][]*schema.Object{}, holders: map[[2]string]*schema.Object{},
		schemas: map[string]*schema.Object{},
	}
	byParent := snapshot.Parts()
	var add func(object *schema.Object)
	add = func(object *schema.Object) {
		if object.Kind != schema.Grant && object.Kind != schema.EnumValue && !isConstraintsIndex(object) {
			s.index(object)
		}
		if !object.HasParts() {
			return
		}
		s.parts[object] = byParent[object.Name]
		for _, part := range s.parts[object] {
			s.parents[part] = object
			add(part)
		}
	}
	roots := byParent[""]
	rank := func(o *schema.Object) int {
		if o.Sequence != nil && o.Sequence.OwnedBy != "" {
			return slices.Index(writingOrder, schema.Function) // after the table that it belongs to
		}
		return slices.Index(writingOrder, o.Kind)
	}
	slices.SortStableFunc(roots, func(a, b *schema.Object) int { return cmp.Compare(rank(a), rank(b)) })
	for _, root := range roots {
		add(root)
	}
	for _, object := range s.objects {
		for _, needed := range s.needs(object) {
			s.users[needed] = append(s.users[needed], object)
		}
		for _, needed := range s.defaultNeeds(object) {
			s.defaulters[needed] = append(s.defaulters[needed], object)
		}
	}
	return s
}

func (s *side) index(object *schema.Object) {
	s.objects = append(s.objects, object)
	s.named[object.Local] = append(s.named[object.Local], object)
	if takesRelationName(object) {
		s.holders[[2]string{object.Schema, object.Local}] = object
	}
	for _, parent := range object.Inherits() {
		s.children[parent] = append(s.children[parent], object)
	}
	if object.Sequence != nil && object.Sequence.OwnedBy != "" {
		s.sequences[object.Sequence.OwnedBy] = append(s.sequences[object.Sequence.OwnedBy], object)
	}
	if object.Column != nil && object.Column.NotNullOwn {
		s.notNulls[[2]string{object.Schema, object.Column.NotNullName}]++
	}
	if object.Kind == schema.Schema {
		s.schemas[object.Local] = object
	}
}

func isConstraintsIndex(o *schema.Object) bool { return o.Index != nil && o.Index.OfConstraint }

func hasIndex(o *schema.Object) bool {
	return o.Constraint != nil && o.IsUnique() || o.Constraint.Is(schema.Exclusion)
}

func takesRelationName(o *schema.Object) bool {
	return o.Table != nil || o.View != nil || o.Sequence != nil || o.DataType != nil || o.Domain != nil ||
		o.Index != nil || hasIndex(o)
}

func (s *side) find(kind schema.Kind, name string) *schema.Object {
	return s.Snapshot[schema.Key{Kind: kind, Name: name}]
}

// counterpart returns the object on this side that has the same key, or nil.
func (s *side) counterpart(o *schema.Object) *schema.Object {
	other := s.Snapshot[o.Key()]
	return when(other != nil && isConstraintsIndex(other) == isConstraintsIndex(o), other)
}

func (s *side) resolve(keys []schema.Key) (objects []*schema.Object) {
	for _, key := range keys {
		if object := s.Snapshot[key]; object != nil {
			objects = append(objects, object)
		}
	}
	return objects
}

// needs returns the objects that must exist for as long as this one does, apart from its
// parent and the objects that a column's default uses.
func (s *side) needs(o *schema.Object) []*schema.Object {
	needed := s.resolve(o.Needs)
	if o.Derived && o.Parent != "" {
		// A partition's index may be made before the one that it is attached to.
		needed = slices.DeleteFunc(needed, func(n *schema.Object) bool {
			return n.Parent != o.Parent && n.Kind == o.Kind
		})
	}
	if home := s.schemas[o.Schema]; home != nil && home != o && o.Parent == "" {
		needed = append(needed, home)
	}
	return needed
}

func (s *side) defaultNeeds(o *schema.Object) []*schema.Object {
	if o.Column == nil {
		return nil
	}
	return s.resolve(o.Column.DefaultNeeds)
}

func (s *side) partsOf(o *schema.Object, kind schema.Kind) (parts []*schema.Object) {
	for _, part := range s.parts[o] {
		if part.Kind == kind {
			parts = append(parts, part)
		}
	}
	return parts
}

func (s *side) columns(o *schema.Object) []*schema.Object { return s.partsOf(o, schema.Column) }

// column returns a relation's column by its unquoted name, or nil.
func (s *side) column(relation *schema.Object, name string) *schema.Object {
	if relation == nil {
		return nil
	}
	return cmp.Or(s.find(schema.Column, relation.Name+"."+name), s.find(schema.Column, relation.Name+"."+quoted(name)))
}

func (s *side) primaryKey(table *schema.Object) *schema.Object {
	return first(s.parts[table], func(part *schema.Object) bool { return part.Constraint.Is(schema.PrimaryKey) })
}

// indexOf returns a constraint's index, if the index has a setting that the constraint
// does not show.
func (s *side) indexOf(constraint *schema.Object) *schema.Object {
	return first(s.parts[s.parents[constraint]], func(part *schema.Object) bool {
		return isConstraintsIndex(part) && part.Local == constraint.Local
	})
}

// original returns the object that an inherited column, constraint, index or trigger is a
// copy of, or nil. For a column of a typed table, that is the type's column.
func (s *side) original(o *schema.Object) *schema.Object {
	table := s.parents[o]
	switch {
	case table == nil || table.Table == nil:
		return nil
	case o.Column != nil && table.Table.OfType != "":
		return s.column(s.Relation(table.Table.OfType), o.Local)
	case !o.Derived:
		return nil
	case o.Index != nil:
		return s.find(schema.Index, o.Index.PartitionOf)
	case o.Column != nil:
		namesakes := s.namesakes(o)
		return cmp.Or(first(namesakes, func(other *schema.Object) bool { return computedAlike(other, o) }),
			cmp.Or(namesakes...))
	}
	for _, name := range table.Inherits() {
		found := s.find(o.Kind, name+"."+localName(o))
		if hasIndex(o) {
			isAlike := func(part *schema.Object) bool {
				return part.Constraint != nil && part.Constraint.Clause == o.Constraint.Clause
			}
			// A parent may have two keys that are alike. A copy that a plan renames is known only by its clause.
			found = cmp.Or(first(s.parts[s.Relation(name)], func(part *schema.Object) bool {
				return isAlike(part) &&
					slices.Contains(part.Constraint.Copies, schema.Copy{Name: o.Name, Local: o.Local})
			}), first(s.parts[s.Relation(name)], isAlike))
		}
		if found != nil {
			return found
		}
	}
	return nil
}

// isStored reports whether any table holds values of a type, either directly or within other types.
func (s *side) isStored(dataType *schema.Object) bool {
	return slices.ContainsFunc(s.users[dataType], func(user *schema.Object) bool {
		if user.Column != nil {
			user = s.parents[user]
		}
		return user.Table != nil || (user.DataType != nil || user.Domain != nil) && s.isStored(user)
	})
}

// owner returns the column that owns a sequence, or nil.
func (s *side) owner(sequence *schema.Object) *schema.Object {
	return s.find(schema.Column, sequence.Sequence.OwnedBy)
}

func (s *side) identitySequence(column *schema.Object) *schema.Object {
	return first(s.sequences[column.Name], func(o *schema.Object) bool { return o.Sequence.Identity })
}

func first(objects []*schema.Object, matches func(*schema.Object) bool) *schema.Object {
	if i := slices.IndexFunc(objects, matches); i >= 0 {
		return objects[i]
	}
	return nil
}

func isPartition(o *schema.Object) bool   { return o.Table != nil && o.Table.Bound != "" }
func isPartitioned(o *schema.Object) bool { return o.Table != nil && o.Table.PartitionBy != "" }
func isForeign(o *schema.Object) bool     { return o.Table != nil && o.Table.Server != "" }
func isComposite(o *schema.Object) bool {
	return o.DataType != nil && o.DataType.Form == schema.Composite
}
