package scratch

import (
	"cmp"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// draft is an upgrade in progress.
type draft struct {
	statements []*rehearsal.Statement

	// before has each root that has been looked at, as it was at the start.
	before map[uint32][]*schema.Object
	edits  map[schema.Key][]rehearsal.Edit

	// renamed maps old keys to new ones, for renamed tables that have no OID to identify them.
	renamed map[schema.Key]schema.Key
}

func newDraft() draft {
	return draft{before: map[uint32][]*schema.Object{}, edits: map[schema.Key][]rehearsal.Edit{},
		renamed: map[schema.Key]schema.Key{}}
}

// edit records what a statement did to a root, and reports whether it changed anything.
func (d *draft) edit(root uint32, was, now []*schema.Object, by *rehearsal.Statement) (changed bool) {
	if _, known := d.before[root]; !known {
		d.before[root] = was
	}
	if slices.Equal(was, now) {
		return false
	}
	gone := schema.Snapshot{}
	add(gone, was)
	for _, object := range now {
		key := object.Key()
		if old := gone[key]; old == nil || differ(old, object) {
			d.edits[key], changed = append(d.edits[key], rehearsal.Edit{Statement: by, Object: object}), true
		}
		delete(gone, key)
	}
	for key := range gone {
		d.edits[key], changed = append(d.edits[key], rehearsal.Edit{Statement: by, Object: nil}), true
	}
	return changed
}

func differ(a, b *schema.Object) bool {
	return a != b && (!a.Same(b) || a.Name != b.Name || a.Root != b.Root || a.ID != b.ID ||
		a.View != nil && a.View.Unpopulated != b.View.Unpopulated ||
		a.Column != nil && a.Column.Encoding != b.Column.Encoding ||
		a.Function != nil && !slices.Equal(a.Function.Charsets, b.Function.Charsets))
}

func add(snapshot schema.Snapshot, objects []*schema.Object) {
	for _, object := range objects {
		snapshot[object.Key()] = object
	}
}

// identity identifies an object even after a rename.
type identity struct {
	kind     schema.Kind
	root, id uint32
}

func identityOf(o *schema.Object) identity { return identity{o.Kind, o.Root, o.ID} }

// upgrade returns the finished upgrade. It pairs old and new objects by name, since that
// is how the previous release refers to them, and pairs the rest by identity.
func (d *draft) upgrade(current func(root uint32) []*schema.Object) rehearsal.Upgrade {
	u := rehearsal.Upgrade{Statements: d.statements, Before: schema.Snapshot{}, After: schema.Snapshot{}}
	for root, objects := range d.before {
		add(u.Before, objects)
		add(u.After, current(root))
	}

	renamed := map[identity]*schema.Object{}
	for key, after := range u.After {
		if u.Before[key] == nil && after.ID != 0 {
			renamed[identityOf(after)] = after
		}
	}
	paired := map[*schema.Object]bool{}
	for key, before := range u.Before {
		after := cmp.Or(u.After[key], renamed[identityOf(before)])
		if successor := d.renamed[key]; after == nil && u.Before[successor] == nil {
			after = u.After[successor]
		}
		paired[after] = true
		if after == nil || differ(before, after) {
			u.Changes = append(u.Changes, rehearsal.Change{Before: before, After: after, Edits: d.edits[key]})
		}
	}
	for key, after := range u.After {
		if !paired[after] {
			u.Changes = append(u.Changes, rehearsal.Change{After: after, Edits: d.edits[key]})
		}
	}

	// A change that happened while no statement was watched cannot be blamed on one.
	u.Changes = slices.DeleteFunc(u.Changes, func(c rehearsal.Change) bool { return len(c.Edits) == 0 })
	d.creditCreators(u)
	d.creditRemakers(u)
	order := make(map[*rehearsal.Statement]int, len(d.statements))
	for i, statement := range d.statements {
		order[statement] = i
	}
	slices.SortFunc(u.Changes, func(a, b rehearsal.Change) int {
		return cmp.Or(cmp.Compare(order[a.Edits[0].Statement], order[b.Edits[0].Statement]),
			cmp.Compare(cmp.Or(a.Before, a.After).String(), cmp.Or(b.Before, b.After).String()))
	})
	return u
}

// creditRemakers handles a table, a view or a type that was removed and made again. It
// attributes the changes in its parts to the statement that holds the new definition, even if
// that created the table under another name.
func (d *draft) creditRemakers(u rehearsal.Upgrade) {
	formerly := map[schema.Key]schema.Key{}
	for old, now := range d.renamed {
		formerly[now] = old
	}
	createdAs := map[uint32]schema.Key{}
	for key, edits := range d.edits {
		if made := edits[0].Object; made != nil && made.Parent == "" && d.before[made.Root] == nil {
			createdAs[made.Root] = key
		}
	}
	for i, change := range u.Changes {
		parent := u.After.Relation(cmp.Or(change.Before, change.After).Parent)
		if parent == nil || u.Before[parent.Key()] == nil {
			continue
		}
		// A grant or a trigger is lost by the DROP, whatever the new definition says.
		kind := cmp.Or(change.Before, change.After).Kind
		if u.Before[parent.Key()].Root != parent.Root && kind != schema.Column && kind != schema.EnumValue {
			continue
		}
		edits := d.edits[parent.Key()]
		gone := slices.IndexFunc(edits, func(e rehearsal.Edit) bool { return e.Object == nil })
		if gone < 0 || gone == len(edits)-1 {
			continue
		}
		remaker := edits[gone+1].Statement
		if earlier := d.edits[cmp.Or(formerly[parent.Key()], createdAs[parent.Root])]; len(earlier) > 0 {
			remaker = earlier[0].Statement
		}
		if last := change.Edits[len(change.Edits)-1]; last.Statement == edits[gone].Statement ||
			last.Statement == edits[gone+1].Statement {
			u.Changes[i].Edits = []rehearsal.Edit{{Statement: remaker, Object: last.Object}}
		}
	}
}

// creditCreators attributes each part of a new table or type to the first statement that
// names it. This is needed because new objects are described only when their transaction
// ends.
func (d *draft) creditCreators(u rehearsal.Upgrade) {
	naming, words := map[string][]*rehearsal.Statement{}, map[*rehearsal.Statement]sqlwords.Words{}
	for _, statement := range d.statements {
		if statement.HasPrefix(sqltext.Postgres, "insert") {
			continue
		}
		words[statement] = namesIn(sqlwords.Of(statement.Statement))
		for _, name := range words[statement] {
			naming[name] = append(naming[name], statement)
		}
	}
	roots := map[uint32]string{}
	for _, object := range u.After {
		if object.Parent == "" && d.before[object.Root] == nil {
			roots[object.Root] = object.Local
		}
	}
	for _, change := range u.Changes {
		if change.Before != nil || len(change.Edits) > 1 {
			continue
		}
		edit, candidates := &change.Edits[0], naming[roots[change.After.Root]]
		if len(candidates) == 0 || change.After.Kind == schema.Function && slices.Contains(candidates, edit.Statement) {
			continue
		}
		first := slices.IndexFunc(candidates, func(s *rehearsal.Statement) bool { return words[s].Has(change.After.Local) })
		edit.Statement = candidates[max(0, first)]
	}
}
