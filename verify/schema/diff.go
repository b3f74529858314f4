package schema

import (
	"cmp"
	"slices"
	"strings"
)

// Difference is an object that differs between two snapshots.
type Difference struct {
	// Left or Right is nil if that snapshot lacks the object.
	Left, Right *Object

	// LeftOrder and RightOrder are set if the difference is in the order of the columns, or
	// the enum values, that both sides have.
	LeftOrder, RightOrder []string
}

// Object returns Left, or Right if Left is nil.
func (d Difference) Object() *Object { return cmp.Or(d.Left, d.Right) }

// Sides describes the object in each snapshot, as text. The text is empty for a snapshot
// that lacks the object.
func (d Difference) Sides() (left, right string) {
	if d.LeftOrder != nil {
		return "in the order " + strings.Join(d.LeftOrder, ", "), "in the order " + strings.Join(d.RightOrder, ", ")
	}
	if d.Left != nil {
		left = d.Left.text()
	}
	if d.Right != nil {
		right = d.Right.text()
	}
	return left, right
}

// Diff lists the differences in a stable order. The parts of an object that one
// side lacks are not listed.
func Diff(left, right Snapshot) []Difference {
	var differences []Difference
	leftParts, rightParts := left.Parts(), right.Parts()
	var descend func(parent string)
	descend = func(parent string) {
		for _, l := range leftParts[parent] {
			r := right[l.Key()]
			if r == nil || !l.Same(r) || l.Parent != r.Parent {
				differences = append(differences, Difference{Left: l, Right: r})
			}
			if r == nil || !l.HasParts() {
				continue
			}
			leftOrder, rightOrder := sharedOrder(leftParts[l.Name], right), sharedOrder(rightParts[l.Name], left)
			if !slices.Equal(leftOrder, rightOrder) {
				differences = append(differences, Difference{l, r, leftOrder, rightOrder})
			}
			descend(l.Name)
		}
		for _, r := range rightParts[parent] {
			if left[r.Key()] == nil {
				differences = append(differences, Difference{Right: r})
			}
		}
	}
	descend("")
	return differences
}

func sharedOrder(parts []*Object, other Snapshot) []string {
	var names []string
	for _, part := range parts {
		if (part.Kind == Column || part.Kind == EnumValue) && other[part.Key()] != nil {
			names = append(names, part.Local)
		}
	}
	return names
}

// HasParts reports whether the objects whose Parent is this object's name are its parts.
// The name alone does not tell: a constraint may share a column's name, and an extension
// may share a schema's.
func (o *Object) HasParts() bool {
	return o.Kind == Column || o.Parent == "" && o.Kind != Extension && o.Kind != Publication && o.Kind != EventTrigger
}

var kindOrder = []Kind{
	Schema, Extension, Type, Domain, Sequence, Table, View, MaterializedView, Function, Other,
	DefaultPrivileges, Publication, Published, EventTrigger,
	Column, EnumValue, Constraint, Index, Trigger, RowPolicy, RewriteRule, Statistics, Grant,
}

func compare(a, b *Object) int {
	return cmp.Or(compareKinds(a.Kind, b.Kind), cmp.Compare(a.Position, b.Position), strings.Compare(a.Name, b.Name))
}

func compareKinds(a, b Kind) int {
	if a == b {
		return 0
	}
	return cmp.Compare(slices.Index(kindOrder, a), slices.Index(kindOrder, b))
}
