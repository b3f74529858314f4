package pgddl

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// When a function gets a new body, the server keeps all that the old one computed. An index then misses
// rows. It is built anew and not reindexed, because a session that has used an index keeps an inlined
// copy of the old body, and a REINDEX in that session uses the copy.

// findOutdated notes the objects whose contents come from a function that may now give other results.
func (p *planner) findOutdated() {
	if len(p.from.objects) == 0 || !slices.ContainsFunc(p.to.objects, p.hasOtherResults) {
		return
	}
	direct := map[*schema.Object][]*schema.Object{}
	for _, now := range p.to.objects {
		if !keepsResults(now) || p.from.counterpart(now) == nil && p.old(p.to.parents[now]) == nil {
			continue
		}
		if code := p.to.codeBehind(now, direct); slices.ContainsFunc(code, p.hasOtherResults) {
			p.outdated[now] = code
		}
	}
}

func keepsResults(o *schema.Object) bool {
	return o.Index != nil || o.Constraint != nil && !o.Constraint.NotValid || isPartitioned(o) ||
		o.Kind == schema.MaterializedView || o.Column != nil && o.Column.Generation == schema.Stored
}

// hasOtherResults is also true of a new function, since it may take over the calls in a body that is text.
func (p *planner) hasOtherResults(now *schema.Object) bool {
	if now.Function == nil {
		return false
	}
	old := p.from.counterpart(now)
	return old == nil || old.Function.SQL != now.Function.SQL && !sameSQL(computation(old), computation(now))
}

// computation returns a function's definition without the hints to the planner. The server prints
// those, with the function's other attributes, on the line after its language.
func computation(o *schema.Object) string {
	head, rest, found := strings.Cut(o.Function.SQL, "\n LANGUAGE "+o.Function.Language+"\n")
	if line, after, _ := strings.Cut(rest, "\n"); strings.HasPrefix(line, " ") && !strings.HasPrefix(line, " SET ") {
		rest = after
	}
	return join(head, when(found, o.Function.Language), when(o.Function.Strict, "STRICT"),
		when(o.Function.SecurityDefiner, "DEFINER"), rest)
}

// codeBehind returns the functions, operators and views that an object reaches, and the types that their
// bodies name. direct remembers what each of them uses.
func (s *side) codeBehind(o *schema.Object, direct map[*schema.Object][]*schema.Object) []*schema.Object {
	reached, seen := []*schema.Object{o}, map[*schema.Object]bool{o: true}
	for i := 0; i < len(reached); i++ {
		user := reached[i]
		if _, known := direct[user]; !known {
			direct[user] = s.codeUsedBy(user)
		}
		for _, used := range direct[user] {
			if !seen[used] {
				reached, seen[used] = append(reached, used), true
			}
		}
	}
	return reached[1:]
}

func (s *side) codeUsedBy(user *schema.Object) (code []*schema.Object) {
	if user.DataType != nil || user.Domain != nil {
		return nil
	}
	needs := s.needs(user)
	if user.Function != nil && hasTextBody(user) {
		// The server does not record what such a body uses.
		for _, word := range namesIn(user.Function.Body) {
			needs = append(needs, slices.DeleteFunc(slices.Clone(s.named[word]), func(o *schema.Object) bool {
				return o.Parent != ""
			})...)
		}
	}
	for _, needed := range needs {
		if needed.Column != nil {
			needed = s.parents[needed]
		}
		if needed.Function != nil || needed.Other != nil || needed.View != nil && needed != s.parents[user] ||
			user.Function != nil && (needed.DataType != nil || needed.Domain != nil) {
			code = append(code, needed)
		}
	}
	return code
}

// replaceOutdated gives a fate to each outdated object that cannot be computed again in place.
func (p *planner) replaceOutdated() {
	for _, now := range p.to.objects {
		old := p.old(now)
		if p.outdated[now] == nil || old == nil || p.isPlainCopy(now) {
			continue
		}
		if now.Index != nil || now.Constraint != nil || now.Column != nil && p.inputToTouch(now) == nil {
			p.replace(old)
		}
	}
}

// isPlainCopy reports whether an object is computed again together with the one that it is inherited from.
func (p *planner) isPlainCopy(now *schema.Object) bool {
	return now.Derived && (now.Column == nil || !p.overridesExpression(now))
}

// inputToTouch returns a column that a background UPDATE can assign to itself, so that the server computes
// a stored column again, or nil. SET column = DEFAULT would leave the old value.
func (p *planner) inputToTouch(now *schema.Object) *schema.Object {
	table := p.to.parents[now]
	if !p.canBackfill(table) || !p.updatesPlainly(table) {
		return nil
	}
	key := p.from.primaryKey(p.old(table)).Columns()
	return first(p.to.needs(now), func(o *schema.Object) bool {
		return o.Column != nil && !o.Column.RefusesValues() && !slices.Contains(key, o.Local) &&
			!slices.Contains(key, now.Local)
	})
}

// recompute brings the outdated objects up to date, each after the code that it uses.
func (p *planner) recompute() {
	for _, now := range p.to.objects {
		code := p.outdated[now]
		if code == nil {
			continue
		}
		s := p.step(made, now)
		switch {
		case p.old(now) == nil:
		case isPartitioned(now):
			for _, c := range p.step(made, first(code, p.hasOtherResults)).changes {
				c.Outdates = append(c.Outdates, now)
			}
			continue
		case now.Column != nil && !p.isPlainCopy(now):
			s = p.step(filled, now)
			p.recomputeColumn(s, now)
		case now.View != nil && !p.old(now).View.Unpopulated:
			p.refresh(s, now)
		}
		var uses []schema.Key
		for _, used := range code {
			s.prefer(p.step(made, used))
			if uses = append(uses, used.Key()); p.hasOtherResults(used) {
				s.follow(p.step(made, used))
			}
		}
		old := p.from.counterpart(now)
		isAsItWas := old != nil && old.SameDefinition(now)
		for _, c := range s.changes {
			c.ComputesWith, c.Recomputes = uses, isAsItWas
		}
		if isAsItWas && p.goes(old) {
			for _, c := range p.step(dropped, old).changes {
				c.Recomputes = true
			}
		}
	}
}

func (p *planner) recomputeColumn(s *step, now *schema.Object) {
	input := p.inputToTouch(now)
	if input == nil {
		p.refuse(now, "has to be computed again while its table's key changes")
		return
	}
	// Not every type has an equality, and some hold values equal that differ.
	differs := join(localName(now)+"::text", when(now.Column.Collation != "", `COLLATE "C"`), "IS DISTINCT FROM",
		tidy("("+now.Column.Default+")", inBrackets)+when(now.Type != "text", "::"+typeSQL(now)+"::text"))
	s.add(Fills, "UPDATE", now.Parent, "SET", localName(input), "=", localName(input), "WHERE", differs).Background = true
	for _, user := range p.to.users[now] {
		if (user.Index != nil || user.Constraint != nil) && p.old(user) == nil {
			p.step(made, user).follow(s)
		}
	}
}

func (p *planner) refresh(s *step, view *schema.Object) {
	hasKey := slices.ContainsFunc(p.to.parts[view], func(o *schema.Object) bool {
		return o.Index != nil && o.Index.Unique && !o.Index.Partial && !o.Index.Invalid && p.old(o) != nil
	})
	p.awaitRows(s, view, map[*schema.Object]bool{})
	s.add(Fills, "REFRESH MATERIALIZED VIEW", when(hasKey, "CONCURRENTLY"), view.Name).Blocks =
		when(!hasKey, "fills "+p.names.shorten(view.Name)+" again")
}
