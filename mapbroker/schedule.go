package mapbroker

import (
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
)

// attempt is one try of a statement in the first pass.
type attempt struct {
	*statement

	// unless are relations and functions that, should they exist, keep it from running.
	unless []string

	// ifUsing, if set, has it run only if its object, as installed, uses one of these.
	ifUsing []replacement
}

// schedule has, for each pending migration, the part of the first pass that comes
// just before it, in the template's order.
func (p *pending) schedule() [][]attempt {
	parts := make([][]attempt, len(p.replaced))
	arrivals := map[moment]bool{}
	for _, s := range p.template.statements {
		runs, unless := p.firstPass(s)
		turn := p.turn(s)
		for i := range parts {
			before := len(parts[i])
			if obstacles := p.obstructedBy(s, i); obstacles != nil {
				parts[i] = append(parts[i], attempt{statement: s, ifUsing: obstacles})
			}
			arrives := func(name string) bool { return arrivals[moment{name, i}] }
			switch {
			case !runs:
			case i == turn, s.Kind == sqltext.Setting:
				parts[i] = append(parts[i], attempt{statement: s, unless: unless})
			case i > turn && slices.ContainsFunc(p.outlines[s].names, arrives):
				// It may have failed for want of what has only now had its turn.
				parts[i] = append(parts[i], attempt{statement: s, unless: unless})
			case i == 0 && s.fires:
				// An earlier migration may name the function, so it has to exist.
				parts[i] = append(parts[i], attempt{statement: s, unless: slices.Concat(unless, []string{s.object.name.name})})
			}
			for _, e := range s.effects {
				if len(parts[i]) > before && !e.removed {
					arrivals[moment{e.name.name, i}] = true
				}
			}
		}
	}
	for i, part := range parts {
		if !slices.ContainsFunc(part, func(a attempt) bool { return a.Kind != sqltext.Setting }) {
			parts[i] = nil
		}
	}
	return parts
}

// firstPass says whether a statement of the template may run before the migrations,
// and which relations, should they exist, keep it from doing so.
func (p *pending) firstPass(s *statement) (runs bool, unless []string) {
	// A migration may still need what the template drops. A rename cannot wait, or
	// the table would be made afresh under its new name.
	if s.destroys && !s.renames() {
		return false, nil
	}
	for _, e := range s.effects {
		sources, placed := p.placed[e.slot()]
		switch {
		case e.kind == kindOther || e.removed:
		case placed && sources == nil, e.kind == kindFunction && p.vacated[e.slot()]:
			return false, nil
		default:
			unless = append(unless, sources...)
		}
	}
	return true, unless
}

// turn is the index of the migration before which a statement first runs.
func (p *pending) turn(s *statement) int {
	if !p.waitsUntilNeeded(s) {
		return p.earliest(s)
	}
	// Where a migration only may need it, it still keeps out of what would surely spoil it.
	o := p.outlines[s]
	unspoilt := p.after(func(r replacement) bool {
		if s.makes(kindView) {
			return o.uses(r) || r.column != "" && r.of.name == "" && (o.words[r.column] || o.takesAllColumns)
		}
		return r.fate == removed && r.of.kind == kindTable && o.uses(r)
	})
	feared := min(p.feared.of(s), p.feared.hiddenFrom, p.needed.hiddenFrom)
	return max(p.earliest(s), min(p.needed.of(s), max(feared, unspoilt)))
}

// waitsUntilNeeded picks out what is best made on the final schema. Made on an older
// one, it would keep that one's shape, or stop a migration from changing it.
func (p *pending) waitsUntilNeeded(s *statement) bool {
	o := p.outlines[s]
	switch {
	case s.renames(), s.makes(kindTable) && o.isPartition():
		// Any row that a migration writes may belong in a partition.
		return false
	case s.makes(kindView):
		return true
	case s.makes(kindTable, kindType), o.words["references"]:
		return slices.ContainsFunc(o.names, func(name string) bool { return !slices.Contains(o.subjects, name) })
	}
	// ON CONFLICT and foreign keys use a unique index without naming it.
	plainIndex := s.makes(kindIndex) && !o.words["unique"]
	return len(o.subjects) > 0 && p.after(func(r replacement) bool {
		return (r.of.kind == kindType || plainIndex && r.fate == retyped) && o.uses(r)
	}) > 0
}

// earliest is the first turn at which the statement's names mean what the template
// does. Any earlier, an index or partition would follow a table or column that is set
// aside, a view, trigger, policy or standard body would pin a column's type, and a
// trigger's function would fail on a column that is yet to be added.
func (p *pending) earliest(s *statement) int {
	o := p.outlines[s]
	pins := s.makes(kindView, kindTrigger) || s.hasStandardBody() || s.action == runAsWritten && o.words["policy"]
	follows := s.makes(kindIndex) || s.action == createRelation && o.isPartition()
	turn := p.after(func(r replacement) bool {
		return r.of.kind == kindTable && o.uses(r) &&
			(r.fate == retyped && pins || r.fate == removed && (pins || follows))
	})
	switch {
	case s.action == createFunction && s.fires:
		for token := range dialect.Tokens(s.body) {
			if token.IsName() {
				turn = max(turn, p.added[token.Name()])
			}
		}
	case s.action == define && p.template.byName[s.calls] != nil:
		for _, overload := range p.template.byName[s.calls].overloads {
			turn = max(turn, p.earliest(overload))
		}
	}
	return turn
}

// after is the turn that follows the last migration with such a replacement, or 0.
func (p *pending) after(matters func(replacement) bool) int {
	for i, replacements := range slices.Backward(p.replaced) {
		if slices.ContainsFunc(replacements, matters) {
			return i + 1
		}
	}
	return 0
}

func (o outline) uses(r replacement) bool {
	return o.words[r.of.name] && (r.column == "" || o.words[r.column] || o.takesAllColumns)
}

func (o outline) isPartition() bool { return o.words["partition"] && o.words["of"] }

// obstructedBy lists what a migration takes away that an older definition of the
// statement's view, trigger or function may still use, and this one would let go of.
func (p *pending) obstructedBy(s *statement, migration int) []replacement {
	drops := s.destroys && s.action != dropToDefine && slices.Contains([]kind{kindView, kindTrigger, kindFunction}, s.object.kind)
	if !drops && s.action != define && !s.hasStandardBody() {
		return nil
	}
	if p.handled[moment{s.object.name.name, migration}] {
		// The migration clears its own way.
		return nil
	}
	var obstacles []replacement
	for _, r := range p.replaced[migration] {
		if drops || r.fate == columnDropped || !p.outlines[s].uses(r) {
			obstacles = append(obstacles, r)
		}
	}
	return obstacles
}

// fearReleases notes what the template's definitions are built on, where they may
// have to take the place of older ones before a migration.
func (p *pending) fearReleases(migration int) {
	for _, s := range p.template.statements {
		o := p.outlines[s]
		if slices.ContainsFunc(p.obstructedBy(s, migration), func(r replacement) bool {
			return r.of.kind.isRelation() && (r.column == "" || r.of.name == "" || p.reads(s, r.of.name))
		}) {
			foundations := slices.DeleteFunc(slices.Clone(o.names), func(name string) bool { return slices.Contains(o.subjects, name) })
			p.feared.add(reach{names: foundations}, migration)
		}
	}
}

// reads reports whether a statement names the table, or may read it through a view.
func (p *pending) reads(s *statement, table string) bool {
	isOtherView := func(other *statement) bool { return other != s && other.makes(kindView) }
	return slices.ContainsFunc(p.outlines[s].names, func(name string) bool {
		return name == table || slices.ContainsFunc(p.about[name], isOtherView)
	})
}
