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
		s.add(Alters, replaceSQL(now))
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
