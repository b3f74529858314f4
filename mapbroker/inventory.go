package mapbroker

import (
	"fmt"
	"slices"
	"strings"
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
		for _, e := range s.effects {
			if e.removed && e.kind.isRelation() {
				delete(created, e.name)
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

func (t *template) addOverload(s *statement) {
	f := t.byName[s.object.name]
	if f == nil {
		f = &function{name: s.object.name}
		t.byName[f.name], t.functions = f, append(t.functions, f)
	}
	f.overloads = append(f.overloads, s)
}

// postponeDrops finds each DROP that only makes room for a later definition of the
// same view, trigger or function. It is not one if a statement in between runs as
// written, since that may count on the object being gone.
func (t *template) postponeDrops() {
	ahead := map[object]bool{}
	for _, s := range slices.Backward(t.statements) {
		drops := len(s.effects) == 1 && s.effects[0].removed &&
			(s.action == dropFunction || s.action == runAsWritten && s.object.kind != kindFunction)
		switch {
		case s.action == define, s.action == createFunction && s == t.byName[s.object.name].overloads[0]:
			ahead[s.object] = true
		case drops && ahead[s.object] && !t.shortens(s):
			s.action = dropToDefine
		case s.action == runAsWritten || s.destroys:
			clear(ahead)
		}
	}

	// Nothing depends on a trigger, and a function is retired rather than dropped.
	// A view may need all that the template has dropped so far out of its way.
	var outstanding []*statement
	for _, s := range t.statements {
		switch s.action {
		case dropToDefine:
			outstanding = append(outstanding, s)
		case define, createFunction:
			own := func(drop *statement) bool { return drop.object == s.object }
			switch i := slices.IndexFunc(outstanding, own); {
			case i >= 0 && s.object.kind == kindView:
				s.drops = slices.Clone(outstanding)
			case i >= 0 && s.object.kind == kindTrigger:
				s.drops = []*statement{outstanding[i]}
			}
			outstanding = slices.DeleteFunc(outstanding, own)
		}
	}
}

// shortens reports whether a DROP names a function with more parameters than the
// template gives it. That one is meant to go, though it might serve two builds.
func (t *template) shortens(drop *statement) bool {
	return drop.object.kind == kindFunction &&
		!slices.ContainsFunc(t.byName[drop.object.name].overloads, func(o *statement) bool { return o.inputs >= drop.inputs })
}

// checkCollisions refuses prefixes under which two different names become one, as
// app_ + bin_log and app_bin_ + log do. The variants would share that object.
func (t *template) checkCollisions(variants []Variant) error {
	type identity struct {
		slot
		schema string
	}
	latest := map[identity]*statement{}
	for _, s := range t.statements {
		if !s.createsRelation() && s.action != createFunction {
			continue
		}
		id := identity{s.object.slot(), s.object.schema}
		switch other := latest[id]; {
		case other == nil:
			latest[id] = s
		case other.variant == s.variant:
		case other.Line == s.Line || strings.Contains(t.text, id.name):
			// A name with no prefix, which the variants are meant to share.
			latest[id] = s
		default:
			return faultAt(s.Statement, fmt.Sprintf("under the prefix %s, %v is also what line %d creates under %s: rename one, or change a prefix",
				variants[s.variant].Prefix, s.object, other.Line, variants[other.variant].Prefix))
		}
	}
	return nil
}
