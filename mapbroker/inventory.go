package mapbroker

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// takeInventory works out what exists once the template has run.
func (t *template) takeInventory() {
	created := map[name]*statement{}
	for _, s := range t.statements {
		switch {
		case s.action == createFunction:
			t.addOverload(s)
		case s.destroys && s.object.kind == kindFunction && t.byName[s.object.name] != nil:
			for _, o := range t.byName[s.object.name].overloads {
				o.transient = o.transient || s.inputs == anyInputs || s.inputs == o.inputs
			}
		}
		for _, o := range s.overloads {
			t.addOverload(o)
		}
		for _, o := range s.removed {
			if o.kind.isRelation() {
				delete(created, o.name)
			}
		}
		if s.createsRelation() {
			created[s.object.name] = s
		}
	}
	for _, s := range t.statements {
		// The index of a table that is not the template's may lie in another schema.
		onOwnTable := s.object.kind != kindIndex || created[name{s.object.schema, s.object.table}] != nil
		if created[s.object.name] == s && onOwnTable {
			t.relations = append(t.relations, s)
		}
	}
}

func (s *statement) createsRelation() bool {
	return s.object.kind.isRelation() && (s.action == createRelation || s.action == define)
}

// addOverload records one signature of a function. A function that only DO blocks
// create is left out of t.functions.
func (t *template) addOverload(overload *statement) {
	f := t.byName[overload.object.name]
	if f == nil {
		f = &function{name: overload.object.name}
		t.byName[f.name] = f
	}
	if overload.place > 0 && !slices.ContainsFunc(f.overloads, func(o *statement) bool { return o.place > 0 }) {
		t.functions = append(t.functions, f)
	}
	f.overloads = append(f.overloads, overload)
}

// postponeDrops finds each DROP that only makes room for a later definition of the same view,
// trigger or function. A DROP does not qualify if it removes more than that object, or if a
// statement in between runs as written, since that statement may count on the object being gone.
func (t *template) postponeDrops() {
	ahead, later := map[object]bool{}, map[object]*statement{}
	for _, s := range slices.Backward(t.statements) {
		for _, o := range s.removed {
			if later[o] != nil && s.HasPrefix(dialect, "drop") {
				later[o].dropped = true
			}
		}
		switch {
		case s.action == define:
			ahead[s.object], later[s.object] = true, s
		case s.action == createFunction && s == t.byName[s.object.name].overloads[0]:
			ahead[s.object] = true
		case len(s.removed) == 1 && ahead[s.object] && s.HasPrefix(dialect, "drop") && !t.dropsMore(s):
			s.action = dropToDefine
		case s.action == runAsWritten || s.destroys:
			clear(ahead)
		}
	}
}

// dropsMore reports whether a DROP cascades, or names a function with a number of
// parameters that the template does not give it. Such an overload is meant to be removed.
func (t *template) dropsMore(drop *statement) bool {
	for c := range clauses(drop.Statement) {
		if c.Has("cascade") && drop.object.kind != kindTrigger || c.At("drop", "materialized") {
			return true
		}
	}
	return drop.object.kind == kindFunction &&
		!slices.ContainsFunc(t.byName[drop.object.name].overloads, func(o *statement) bool {
			return drop.inputs == anyInputs || o.inputs == drop.inputs
		})
}

// table finds a table that a variant's template creates, by its name after the prefix.
// If there is none, it returns what the name would be.
func (t *template) table(variant Variant, suffix string) (table name, found bool) {
	table.name = stored(folded(variant.Prefix + suffix))
	for _, s := range t.statements {
		for _, o := range s.made {
			if o.kind == kindTable && folded(o.name.name) == folded(table.name) {
				table, found = o.name, true
			}
		}
	}
	return table, found
}

// shares reports whether the template has a statement that is not about its own prefix's
// objects, such as CREATE EXTENSION. Other installs may be changing the same thing.
func (t *template) shares(variants []Variant) bool {
	return slices.ContainsFunc(t.statements, func(s *statement) bool {
		about := s.SQL
		if s.object.kind != kindOther {
			// The prefix may have lost its last underscore, to be a table's name by itself.
			about = s.object.name.name + "_ " + s.object.table + "_"
		}
		return s.Kind != sqltext.Setting && !strings.Contains(folded(about), stored(folded(variants[s.variant].Prefix)))
	})
}

// checkCollisions refuses prefixes under which two different names become one, as
// app_ + bin_log and app_bin_ + log do. The variants would share that object.
func (t *template) checkCollisions(variants []Variant) error {
	type identity struct {
		name
		isRelation bool
	}
	latest := map[identity]*statement{}
	for _, s := range t.statements {
		if !s.createsRelation() && s.action != createFunction {
			continue
		}
		id := identity{s.object.name, s.createsRelation()}
		switch other := latest[id]; {
		case other == nil:
			latest[id] = s
		case other.variant == s.variant:
		case other.Line == s.Line || strings.Contains(t.text, id.name.name):
			// A name with no prefix, which the variants are meant to share.
			latest[id] = s
		default:
			return s.Refuse(fmt.Sprintf("under the prefix %s, %v is also what line %d creates under %s: "+
				"rename one, or change a prefix",
				variants[s.variant].Prefix, s.object, other.Line, variants[other.variant].Prefix))
		}
	}
	return nil
}
