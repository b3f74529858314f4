package pgddl

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// canAlterView reports whether CREATE OR REPLACE VIEW can make the change. It can only
// add columns at the end.
func (p *planner) canAlterView(old, now *schema.Object) bool {
	was, is := p.from.columns(old), p.to.columns(now)
	return (old.Kind == schema.View || sameSQL(old.View.Query, now.View.Query)) &&
		len(was) <= len(is) && slices.EqualFunc(was, is[:len(was)], func(a, b *schema.Object) bool {
		return a.Local == b.Local && a.Type == b.Type && a.Column.Collation == b.Column.Collation
	})
}

func (p *planner) makeView(s *step, old, now *schema.Object) {
	p.followColumnNeeds(s, now)
	if now.Kind == schema.MaterializedView {
		p.awaitRows(s, now, map[*schema.Object]bool{})
	}
	switch {
	case old == nil:
		s.add(Creates, createSQL(now)).Blocks = when(now.Kind == schema.MaterializedView &&
			p.from.counterpart(now) != nil,
			"fills "+p.names.shorten(now.Name)+" again")
	case !sameSQL(old.View.Query, now.View.Query):
		s.add(Alters, replaceSQL(now))
	default:
		p.alterStorage(s, old, now)
	}
}

// awaitRows makes a materialized view wait until the objects that it reads are filled.
func (p *planner) awaitRows(s *step, view *schema.Object, seen map[*schema.Object]bool) {
	for _, needed := range p.to.needs(view) {
		relation := needed
		if needed.Column != nil {
			relation = p.to.parents[needed]
			if fill := p.step(filled, needed); slices.ContainsFunc(fill.changes, func(c *Change) bool {
				return c.Action == Fills
			}) {
				s.follow(fill)
			}
		}
		if !seen[relation] {
			seen[relation] = true
			if p.awaitFamily(s, relation); relation.Kind == schema.View {
				p.awaitRows(s, relation, seen)
			}
		}
	}
}

// awaitFamily makes a step wait until a table has its rows, and each of its children with theirs.
func (p *planner) awaitFamily(s *step, table *schema.Object) {
	s.prefer(p.step(copied, table))
	for _, child := range p.to.children[table.Name] {
		s.prefer(p.step(linked, child))
		p.awaitFamily(s, child)
	}
}

func (p *planner) makeFunction(s *step, old, now *schema.Object) {
	if old == nil {
		s.add(Creates, createSQL(now))
	} else if !old.SameDefinition(now) {
		c := s.add(Alters, replaceSQL(now))
		if !sameSQL(old.Function.Body, now.Function.Body) || old.Function.Strict != now.Function.Strict {
			c.Outdates = p.computedWith(old)
		}
	}
	if !hasTextBody(now) {
		return
	}
	// The server does not record what such a body uses, so the function comes after every
	// object that its body names.
	words := namesIn(now.Function.Body)
	for _, word := range words {
		for _, named := range p.to.named[word] {
			if named.Parent != "" || named.Kind == schema.Schema {
				continue
			}
			s.prefer(p.step(made, named))
			for _, column := range p.to.columns(named) {
				s.prefer(p.step(made, column))
			}
			// A function that returns a table's rows may select *, and so depend on which columns are left.
			if before := p.old(named); before != nil && now.Function.RowsOf == named.Name && len(s.changes) > 0 {
				for _, column := range p.from.columns(before) {
					if p.goes(column) {
						s.prefer(p.step(dropped, column))
					}
				}
			}
		}
	}
}

// computedWith returns the indexes, constraints, stored columns and partitioned tables that stay, and
// whose contents come from a function, directly or through other functions and operators.
func (p *planner) computedWith(function *schema.Object) (found []*schema.Object) {
	seen := map[*schema.Object]bool{function: true}
	for callers := []*schema.Object{function}; len(callers) > 0; callers = callers[1:] {
		for _, user := range slices.Concat(p.from.users[callers[0]], p.from.namers()[callers[0].Local]) {
			switch {
			case seen[user]:
			case user.Function != nil, user.Other != nil:
				callers = append(callers, user)
			case p.goes(user), user.Derived:
			case user.Index != nil, user.Constraint != nil, isPartitioned(user),
				user.Column != nil && user.Column.Generation == schema.Stored:
				found = append(found, user)
			}
			seen[user] = true
		}
	}
	return found
}

// listNamers maps each name to the functions whose body is text and has that name.
func (s *side) listNamers() map[string][]*schema.Object {
	namers := map[string][]*schema.Object{}
	for _, o := range s.objects {
		if o.Function != nil && hasTextBody(o) {
			for _, name := range namesIn(o.Function.Body) {
				namers[name] = append(namers[name], o)
			}
		}
	}
	return namers
}

func hasTextBody(o *schema.Object) bool {
	f := o.Function
	return !f.Parsed && f.Form != schema.Aggregate && f.Language != "c" && f.Language != "internal"
}

// isCheckedDeeply reports whether the server looks for the objects that a body names.
// In PL/pgSQL it does so only for the types of variables.
func isCheckedDeeply(o *schema.Object) bool {
	return o.Function.Language == "sql" || mentions(o.Function.Body, "declare")
}

// namesIn returns each name in some SQL once. It includes the strings that may name a relation.
func namesIn(sql string) (names []string) {
	for token := range sqltext.Postgres.Tokens(sql) {
		if token.IsName() {
			names = append(names, token.Name())
		} else if token.Kind == sqltext.String {
			value := token.Value()
			names = append(names, strings.Trim(value[strings.LastIndexByte(value, '.')+1:], `"`))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func mentions(sql, name string) bool { return sql != "" && slices.Contains(namesIn(sql), name) }
