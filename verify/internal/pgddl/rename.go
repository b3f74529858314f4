package pgddl

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// renamable has the kinds that can be renamed, in the order of the statements. A column
// comes before its table, so that each statement can use the names of the old schema.
var renamable = []schema.Kind{
	schema.Column, schema.EnumValue, schema.Function, schema.Sequence, schema.View, schema.MaterializedView,
	schema.Table, schema.Domain, schema.Type, schema.Schema,
}

// Rename returns the statements that rename objects. renames maps old names to new ones.
// Only the server knows what a rename does to views and constraints, so run the
// statements on a scratch database, read its schema again, and give that to [Plan].
//
// You can rename a table, column, view, sequence, type, enum value, function or schema. A
// name needs only enough parts to be unambiguous: jobs, audit.jobs, jobs.title, title. A
// table can move to another schema, if that schema exists or is in the new snapshot.
func Rename(from, to schema.Snapshot, renames map[string]string, options Options) ([]Change, error) {
	old, wanted := newSide(from), newSide(to)
	var pairs []schema.Difference
	for _, name := range slices.Sorted(maps.Keys(renames)) {
		pair, err := findPair(old, wanted, name, renames)
		if err != nil {
			return nil, fmt.Errorf("rename %s to %s: %w", name, renames[name], err)
		}
		if slices.ContainsFunc(pairs, func(d schema.Difference) bool {
			return d.Left == pair.Left || d.Right == pair.Right
		}) {
			return nil, fmt.Errorf("rename %s to %s: another rename has one of the two already", name, renames[name])
		}
		pairs = append(pairs, pair)
	}
	slices.SortStableFunc(pairs, func(a, b schema.Difference) int {
		return cmp.Compare(slices.Index(renamable, a.Left.Kind), slices.Index(renamable, b.Left.Kind))
	})
	// renamed returns what an object of the old schema is in the new one.
	renamed := func(o *schema.Object) *schema.Object {
		if i := slices.IndexFunc(pairs, func(d schema.Difference) bool { return d.Left == o }); i >= 0 {
			return pairs[i].Right
		}
		return o
	}

	var changes []Change
	names, created := newLocalNames(options.Schema, from, to), map[string]bool{}
	ordered, err := freeingOrder(old, pairs)
	if err != nil {
		return nil, err
	}
	for _, pair := range ordered {
		before, after := pair.Left, pair.Right
		add := func(action Action, sql string) {
			changes = append(changes, Change{SQL: names.shorten(sql), Action: action, Before: before, After: after})
		}
		parent := old.parents[before]
		if parent != nil && renamed(parent).Local != wanted.parents[after].Local {
			return nil, fmt.Errorf("rename %s to %s: they are in different tables or types", before.Name, after.Name)
		}
		name := newName(after)
		if before.Local != after.Local {
			add(Renames, renameSQL(before, parent, name))
		}
		if home := old.schemas[before.Schema]; parent == nil && home != nil && home != before &&
			renamed(home).Local != after.Schema {
			destination := wanted.schemas[after.Schema]
			if destination != nil && old.schemas[after.Schema] == nil && !created[after.Schema] {
				created[after.Schema] = true
				changes = append(changes, Change{SQL: createSQL(destination), Action: Creates, After: destination})
			}
			names.add(before.Schema, after.Local)
			moved := *before
			moved.Name = qualifier(before) + name + strings.TrimPrefix(localName(before), newName(before))
			add(Renames, join("ALTER", target(&moved), "SET SCHEMA", strings.TrimSuffix(qualifier(after), ".")))
		}
	}
	return changes, nil
}

// newName returns an object's own name as RENAME TO takes it.
func newName(o *schema.Object) string {
	switch {
	case o.Kind == schema.EnumValue:
		return literal(o.Local)
	case o.Kind == schema.Schema:
		return o.Name
	case o.Function != nil:
		return strings.TrimSuffix(localName(o), "("+strings.Join(o.Function.Arguments, ", ")+")")
	}
	return localName(o)
}

// freeingOrder puts each rename after the one that frees its new name.
func freeingOrder(old *side, pairs []schema.Difference) (ordered []schema.Difference, _ error) {
	freed := map[*schema.Object]bool{}
	holder := func(pair schema.Difference) *schema.Object {
		name := pair.Right.Name
		if pair.Left.Parent != "" {
			name = pair.Left.Parent + strings.TrimPrefix(pair.Right.Name, pair.Right.Parent)
		}
		return old.find(pair.Left.Kind, name)
	}
	for waiting := slices.Clone(pairs); len(waiting) > 0; {
		i := slices.IndexFunc(waiting, func(d schema.Difference) bool { return holder(d) == nil || freed[holder(d)] })
		if i < 0 {
			return nil, fmt.Errorf("rename %s to %s: %v has that name: rename or drop it in an earlier migration",
				waiting[0].Left.Name, waiting[0].Right.Name, holder(waiting[0]))
		}
		ordered, freed[waiting[i].Left] = append(ordered, waiting[i]), true
		waiting = slices.Delete(waiting, i, i+1)
	}
	return ordered, nil
}

// findPair finds the object of each schema that a rename is about.
func findPair(old, wanted *side, oldName string, renames map[string]string) (schema.Difference, error) {
	newName := renames[oldName]
	befores, afters := old.matching(oldName), wanted.matching(newName)
	if len(befores) == 0 {
		return schema.Difference{}, fmt.Errorf("the migrations build nothing named %s", oldName)
	}
	var pairs []schema.Difference
	for _, before := range befores {
		for _, after := range afters {
			if before.Kind == after.Kind && before.Name != after.Name && (before.Column == nil || !before.Derived) &&
				(before.Function == nil || slices.Equal(before.Function.Arguments, after.Function.Arguments)) {
				pairs = append(pairs, schema.Difference{Left: before, Right: after})
			}
		}
	}
	// A short name means the pair that fits best.
	for _, fits := range []func(d schema.Difference) bool{
		func(d schema.Difference) bool { return d.Left.Parent == d.Right.Parent },
		func(d schema.Difference) bool {
			return slices.ContainsFunc(slices.Collect(maps.Keys(renames)), func(name string) bool {
				return slices.Contains(old.matching(name), old.parents[d.Left]) &&
					slices.Contains(wanted.matching(renames[name]), wanted.parents[d.Right])
			})
		},
		func(d schema.Difference) bool { return wanted.counterpart(d.Left) == nil },
		func(d schema.Difference) bool { return old.counterpart(d.Right) == nil },
		func(d schema.Difference) bool { return d.Left.Parent == "" || wanted.Relation(d.Left.Parent) == nil },
		func(d schema.Difference) bool { return d.Left.Schema == d.Right.Schema },
	} {
		if slices.ContainsFunc(pairs, fits) {
			pairs = slices.DeleteFunc(pairs, func(d schema.Difference) bool { return !fits(d) })
		}
	}
	switch len(pairs) {
	case 0:
		return schema.Difference{}, fmt.Errorf("the wanted schema has no other %s named %s", befores[0].Kind, newName)
	case 1:
		return pairs[0], nil
	}
	return schema.Difference{}, fmt.Errorf("it could mean %s: give the full names",
		list(pairs, func(d schema.Difference) string { return d.Left.Name + "=" + d.Right.Name }))
}

// matching returns the objects that can be renamed and whose names end in the given one.
func (s *side) matching(name string) (objects []*schema.Object) {
	withoutQuotes := strings.NewReplacer(`"`, "", "'", "").Replace
	suffix := "." + withoutQuotes(name)
	for _, o := range s.Snapshot {
		isViewColumn := o.Column != nil && s.parents[o] != nil && s.parents[o].View != nil
		if slices.Contains(renamable, o.Kind) && !isViewColumn && (strings.HasSuffix("."+withoutQuotes(o.Name), suffix) ||
			o.Function != nil && strings.HasSuffix("."+o.Schema+"."+o.Local, suffix)) {
			objects = append(objects, o)
		}
	}
	slices.SortFunc(objects, func(a, b *schema.Object) int { return strings.Compare(a.String(), b.String()) })
	return objects
}

// LikelyRenames guesses which tables and columns were renamed. It pairs one that only the
// old schema has with a similar one in the new schema: a table that has most of the same
// columns, or a column of the same type in the same table. In each pair, Left is the old
// object and Right is the new one.
func LikelyRenames(from, to schema.Snapshot) (pairs []schema.Difference) {
	old, wanted := newSide(from), newSide(to)
	var newTables []*schema.Object
	for _, o := range wanted.objects {
		if o.Table != nil && old.counterpart(o) == nil && !isPartition(o) {
			newTables = append(newTables, o)
		}
	}
	taken := map[*schema.Object]bool{}
	for _, before := range old.objects {
		var candidates []*schema.Object
		var likeness func(after *schema.Object) int
		switch table := old.parents[before]; {
		case wanted.counterpart(before) != nil:
		case before.Table != nil && !isPartition(before):
			columns := old.columns(before)
			candidates, likeness = newTables, func(after *schema.Object) int {
				shared := 0
				for _, column := range columns {
					if other := wanted.column(after, column.Local); other != nil && other.Type == column.Type {
						shared++
					}
				}
				return when(2*shared > max(len(columns), len(wanted.columns(after))), shared)
			}
		case before.Column != nil && !before.Derived && table.Table != nil:
			candidates, likeness = wanted.columns(wanted.counterpart(table)), func(after *schema.Object) int {
				return when(old.counterpart(after) == nil && after.Type == before.Type,
					1+when(before.SameDefinition(after), 1)+when(before.Position == after.Position, 1))
			}
		}
		var best *schema.Object
		most := 0
		for _, after := range candidates {
			if n := likeness(after); n > most && !taken[after] {
				best, most = after, n
			}
		}
		if best != nil {
			pairs, taken[best] = append(pairs, schema.Difference{Left: before, Right: best}), true
		}
	}
	return pairs
}
