package pgddl

import (
	"cmp"
	"slices"

	"github.com/pawlmigrate/pawl/verify/schema"
)

func (p *planner) canAlterTable(old, now *schema.Object) bool {
	was, is := old.Table, now.Table
	if !sameSort(was, is) || is.OfType != was.OfType && is.OfType != "" {
		return false
	}
	if isPartition(now) {
		return true
	}
	// No statement changes whether a column is a child's own or only inherited.
	onlyInherited := func(column *schema.Object) bool { return column.Derived && !column.Column.Redeclared }
	return !slices.ContainsFunc(p.to.columns(now), func(column *schema.Object) bool {
		before := p.from.counterpart(column)
		if before == nil {
			return onlyInherited(column) && len(old.Inherits()) < len(now.Inherits())
		}
		return onlyInherited(before) != onlyInherited(column)
	})
}

func sameSort(a, b *schema.TableDef) bool {
	return a.PartitionBy == b.PartitionBy && a.Server == b.Server
}

func (p *planner) makeTable(s *step, old, now *schema.Object) {
	if old == nil {
		p.createTable(s, now)
	} else {
		p.alterStorage(s, old, now)
	}
	link := p.do(linked, now)
	if p.joins(now) {
		p.attach(link, old, now)
	}
	if predecessor := p.from.counterpart(now); predecessor != nil && p.fates[now.Key()] == setAside {
		p.copyRows(predecessor, now)
	}
}

func (p *planner) createTable(s *step, now *schema.Object) {
	p.followColumnNeeds(s, now)
	for _, column := range p.to.columns(now) {
		p.precedeParents(column)
		switch source := p.source(column); {
		case source == nil:
		case p.precedes(now, source):
			for ; source != nil && p.isLate(source); source = p.source(source) {
				p.step(made, source).follow(s)
			}
		case column.Column.Redeclared && p.overridesExpression(column) && p.old(source) == nil &&
			p.old(p.to.parents[source]) != nil:
			p.step(made, source).follow(s) // Before PostgreSQL 16, the child has to have such a column first.
		default:
			s.follow(p.step(made, source))
			s.follow(p.step(dressed, source))
		}
	}
	for _, parent := range now.Inherits() {
		p.awaitOldPartitions(s, parent, now)
		for _, column := range p.from.columns(p.old(p.to.Relation(parent))) {
			own := p.to.column(now, column.Local)
			if own != nil && !own.Derived && (own.Type != column.Type || slices.ContainsFunc(p.from.needs(column), p.goes)) {
				s.follow(p.step(dropped, column))
				p.step(dropped, column).follow(p.step(copied, when(p.fates[now.Key()] == setAside, now)))
			}
		}
	}
	s.add(Creates).Blocks = when(!p.joins(now), p.scansDefault(now))
	s.write = func() string { return p.createTableSQL(now) }
}

func (p *planner) createTableSQL(now *schema.Object) string {
	t := now.Table
	isInline := func(part *schema.Object) bool { return part.Constraint != nil && p.step(made, part).absorbed }
	constraints := slices.DeleteFunc(slices.Clone(p.to.parts[now]), func(o *schema.Object) bool { return !isInline(o) })
	slices.SortStableFunc(constraints, func(a, b *schema.Object) int {
		return cmp.Compare(slices.Index(constraintOrder, a.Constraint.Form),
			slices.Index(constraintOrder, b.Constraint.Form))
	})

	var lines []string
	for _, column := range slices.DeleteFunc(p.to.columns(now), p.isLate) {
		if p.source(column) != nil && !column.Column.Redeclared {
			if c := column.Column; c.NotNullOwn && !c.NotNullInvalid {
				lines = append(lines, join("CONSTRAINT", quoteIfNeeded(c.NotNullName), "NOT NULL", localName(column)))
			}
			continue
		}
		var own []string
		isKey := false
		constraints = slices.DeleteFunc(constraints, func(constraint *schema.Object) bool {
			clause := p.columnConstraint(constraint, column)
			if clause != "" {
				own, isKey = append(own, clause), isKey || constraint.Constraint.Is(schema.PrimaryKey)
			}
			return clause != ""
		})
		lines = append(lines, join(p.columnSQL(column, p.step(defaulted, column).absorbed, isKey), join(own...)))
	}
	for _, constraint := range constraints {
		lines = append(lines, join(p.constraintName(constraint), constraintClause(constraint)))
	}

	head, body := join("CREATE", when(t.Unlogged, "UNLOGGED"), target(now)), block(lines)
	switch {
	case t.OfType != "":
		body = join("OF", t.OfType, when(len(lines) > 0, body))
	case isPartition(now) && !p.joins(now):
		body = join("PARTITION OF", t.Inherits[0], when(len(lines) > 0, body), t.Bound)
	case !isPartition(now):
		body = join(body, bracketed("INHERITS", t.Inherits...))
	}
	return join(head, body, with("PARTITION BY", t.PartitionBy), storageSQL(t.Storage), with("SERVER", t.Server),
		bracketed("OPTIONS", serverOptions(nil, t.ServerOptions)...))
}

var constraintOrder = []schema.ConstraintForm{
	schema.PrimaryKey, schema.Unique, schema.ForeignKey, schema.Check, schema.Exclusion,
}

func storageSQL(s schema.Storage) string {
	return join(with("USING", s.Method), bracketed("WITH", optionsSQL(s.Options)...), with("TABLESPACE", s.Tablespace))
}

// alterStorage changes how a table or a materialized view is stored.
func (p *planner) alterStorage(s *step, old, now *schema.Object) {
	alter := "ALTER " + target(now)
	rewrite := func(words ...string) {
		s.add(Alters, alter, join(words...)).Blocks = when(!isPartitioned(now), p.rewrites(now))
	}
	var was, is schema.Storage
	if now.View != nil {
		was, is = old.View.Storage, now.View.Storage
	} else {
		was, is = old.Table.Storage, now.Table.Storage
		if old.Table.OfType != now.Table.OfType {
			s.add(Alters, alter, "NOT OF")
		}
		if old.Table.Unlogged != now.Table.Unlogged {
			rewrite("SET", cmp.Or(when(now.Table.Unlogged, "UNLOGGED"), "LOGGED"))
			p.orderPersistence(s, now)
		}
		if options := serverOptions(old.Table.ServerOptions, now.Table.ServerOptions); len(options) > 0 {
			s.add(Alters, alter, bracketed("OPTIONS", options...))
		}
	}
	if was.Method != is.Method {
		rewrite("SET ACCESS METHOD", cmp.Or(is.Method, "heap"))
	}
	if was.Tablespace != is.Tablespace {
		rewrite("SET TABLESPACE", cmp.Or(is.Tablespace, "pg_default"))
	}
	changeOptions(s, alter, was.Options, is.Options)
}

// orderPersistence keeps a logged table from ever referring to an unlogged one.
func (p *planner) orderPersistence(s *step, now *schema.Object) {
	for _, key := range p.to.parts[now] {
		if !key.Constraint.Is(schema.ForeignKey) {
			continue
		}
		if referenced := p.step(made, p.to.Relation(key.Constraint.References.Table)); referenced != nil {
			if now.Table.Unlogged {
				referenced.prefer(s)
			} else {
				s.prefer(referenced)
			}
		}
	}
}

func (p *planner) rewrites(table *schema.Object) string {
	return "rewrites " + p.names.shorten(table.Name)
}
func (p *planner) scans(table *schema.Object) string {
	return "reads all of " + p.names.shorten(table.Name)
}

func (p *planner) dressTable(s *step, old, now *schema.Object) {
	was, is := &schema.TableDef{}, now.Table
	if old != nil {
		was = old.Table
	}
	s.follow(p.step(copied, now))
	// The index says that it is the replica identity.
	if was.ReplicaIdentity != is.ReplicaIdentity && is.ReplicaIdentity != "USING INDEX" {
		s.add(Alters, alterTable(now), "REPLICA IDENTITY", cmp.Or(is.ReplicaIdentity, "DEFAULT"))
	}
	if was.RowSecurity != is.RowSecurity {
		s.add(Alters, alterTable(now), cmp.Or(when(is.RowSecurity, "ENABLE"), "DISABLE"), "ROW LEVEL SECURITY")
	}
	if was.ForceRowSecurity != is.ForceRowSecurity {
		s.add(Alters, alterTable(now), when(!is.ForceRowSecurity, "NO"), "FORCE ROW LEVEL SECURITY")
	}
	if p.leavesRoomForRows && is.ForceRowSecurity {
		s.round = afterRows
	}
}
