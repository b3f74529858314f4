package pgddl

import (
	"cmp"
	"slices"
	"strings"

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

// joins reports whether a table is created with all its columns and keys, and then
// attached to a parent. A new partition is created that way if PARTITION OF would give it
// other names, another order of columns, or another expression for a column.
func (p *planner) joins(table *schema.Object) bool {
	joins, known := p.standalone[table]
	if known || table.Table == nil {
		return joins
	}
	if old := p.old(table); old != nil {
		joins = len(old.Inherits()) < len(table.Inherits())
	} else if isPartition(table) {
		localNames := func(o *schema.Object) string { return list(p.to.columns(o), localName) }
		parent := p.to.Relation(table.Inherits()[0])
		joins = parent == nil || p.old(parent) == nil && localNames(parent) != localNames(table) ||
			slices.ContainsFunc(p.to.parts[table], p.hasOwnName) ||
			slices.ContainsFunc(p.to.columns(table), func(column *schema.Object) bool {
				return !computedAlike(column, cmp.Or(p.to.original(column), column))
			})
	}
	p.standalone[table] = joins
	return joins
}

// source returns the part of a parent table from which a part of the new schema is
// inherited automatically, or nil if that part needs statements of its own.
func (p *planner) source(now *schema.Object) *schema.Object {
	table := p.to.parents[now]
	if p.joins(table) && (isPartition(table) || p.isRedeclared(now)) {
		return nil
	}
	return p.to.original(now)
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

// awaitOldPartitions makes a new partition wait for the old ones to be dropped, since its
// bounds may overlap theirs.
func (p *planner) awaitOldPartitions(s *step, parent string, now *schema.Object) {
	if !isPartition(now) || p.old(p.to.Relation(parent)) == nil {
		return
	}
	for _, sibling := range p.from.children[parent] {
		if p.to.counterpart(sibling) == nil {
			s.prefer(p.step(dropped, sibling))
		}
	}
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

// attach attaches a table to its new parents, once it has every part that they have.
func (p *planner) attach(s *step, old, now *schema.Object) {
	parents := now.Inherits()
	if old != nil {
		parents = parents[len(old.Inherits()):]
	}
	for _, name := range append([]string{now.Name}, parents...) {
		for _, part := range p.to.parts[p.to.Relation(name)] {
			switch {
			case name == now.Name && part.Derived && p.source(part) != nil:
			case part.Column != nil:
				s.follow(p.step(made, part))
				s.follow(p.step(filled, part))
			case part.Constraint.Is(schema.Check), name == now.Name && part.Derived && part.Trigger == nil:
				s.follow(p.step(made, part))
			}
		}
		// The server compares the two tables as they are then, including the parts that are yet
		// to be dropped.
		for _, part := range p.from.parts[p.old(p.to.Relation(name))] {
			if p.goes(part) && (part.Column != nil || part.Constraint.Is(schema.Check) ||
				name == now.Name && takesRelationName(part)) {
				s.follow(p.step(dropped, p.carrier(part)))
			}
		}
	}
	for _, parent := range parents {
		if !isPartition(now) {
			s.add(Alters, alterTable(now), "INHERIT", parent)
			continue
		}
		p.attachPartition(s, parent, old, now)
	}
}

// attachPartition first proves in the background, where it can, that the rows are in
// bounds. The server then need not read them under its lock.
func (p *planner) attachPartition(s *step, parent string, old, now *schema.Object) {
	p.awaitOldPartitions(s, parent, now)
	hasRows, before := old != nil && !isForeign(now), p.old(p.to.Relation(parent))
	// A partition that only changes its bounds, or takes another's place, must not be missing meanwhile.
	proves := hasRows && before != nil && !p.detached[now.Name] &&
		!slices.ContainsFunc(p.from.children[parent], p.goes) &&
		now.Table.Bound != "DEFAULT" && !strings.Contains(now.Table.BoundCheck, "satisfies_hash_partition")
	var proof string
	if proves {
		proof = p.spareName(now, "bounds")
		check := tidy("CHECK ("+now.Table.BoundCheck+")", asClause)
		s.add(Alters, alterTable(now), "ADD CONSTRAINT", proof, check).Background = true
	}
	hasForeignKey := slices.ContainsFunc(p.from.parts[before], func(part *schema.Object) bool {
		return part.Constraint.Is(schema.ForeignKey)
	})
	s.add(Alters, "ALTER TABLE", parent, "ATTACH PARTITION", now.Name, now.Table.Bound).Blocks =
		cmp.Or(when(hasRows && (!proves || hasForeignKey), p.scans(now)), p.scansDefault(now))
	if proves {
		s.add(Alters, alterTable(now), "DROP CONSTRAINT", proof)
	}
}

// reattachAtOnce takes out of the background whatever comes before a detached partition is attached again.
// Its parent would otherwise lack its rows for as long as that work takes.
func (p *planner) reattachAtOnce(changes []*Change) {
	detached := false
	for _, c := range slices.Backward(changes) {
		detached = detached || c.After != nil && isPartition(c.After) && p.detached[c.After.Name] &&
			slices.Contains(p.step(linked, c.After).changes, c)
		if detached && c.Background {
			c.Background = false
			if c.After != nil {
				c.Blocks = "goes through all of " + p.names.shorten(cmp.Or(c.After.Parent, c.After.Name))
			}
		}
	}
}

// scansDefault describes the scan of the default partition that a new partition causes.
// The server checks that none of the rows there belongs in the new one.
func (p *planner) scansDefault(now *schema.Object) string {
	if !isPartition(now) {
		return ""
	}
	for _, sibling := range p.from.children[now.Inherits()[0]] {
		if sibling.Table.Bound == "DEFAULT" && !p.goes(sibling) {
			return p.scans(sibling)
		}
	}
	return ""
}

// copiedWith returns the table whose copy includes a partition's rows, or nil.
func (p *planner) copiedWith(old *schema.Object) *schema.Object {
	if !isPartition(old) {
		return nil
	}
	parent := p.from.Relation(old.Inherits()[0])
	if parent == nil || p.fates[parent.Key()] == setAside {
		return parent
	}
	return p.copiedWith(parent)
}

// copyRows fills a recreated table from the old one.
func (p *planner) copyRows(old, now *schema.Object) {
	s := p.do(copied, now)
	p.step(dropped, old).follow(s)
	if whole := p.copiedWith(old); whole != nil {
		s.follow(p.step(copied, p.to.counterpart(whole)))
		return
	}
	var awaitPartitions func(table *schema.Object)
	awaitPartitions = func(table *schema.Object) {
		for _, child := range p.to.children[table.Name] {
			if isPartition(child) {
				s.follow(p.step(linked, child))
				awaitPartitions(child)
			}
		}
	}
	awaitPartitions(now)
	var holdOldPartitions func(table *schema.Object)
	holdOldPartitions = func(table *schema.Object) {
		for _, child := range p.from.children[table.Name] {
			p.step(dropped, child).follow(s)
			holdOldPartitions(child)
		}
	}
	holdOldPartitions(old)

	var names, values []string
	var loses string
	var uses []Use
	overrides, needsValue := false, false
	for _, column := range p.to.columns(now) {
		s.follow(p.step(defaulted, column))
		value, before := p.Values[column.Name], p.from.counterpart(column)
		if column.Column.IsGenerated() {
			continue
		} else if before == nil || p.converts(before, column) || p.fillsNulls(before, column) {
			uses = append(uses, p.use(column, p.present(old))...)
		}
		if before != nil {
			value, loses = p.copiedValue(before, column), cmp.Or(loses, p.lossOfConversion(before, column))
		}
		if value != "" {
			names, values = append(names, localName(column)), append(values, value)
			overrides = overrides || column.Column.RefusesValues()
		}
		needsValue = needsValue || value == "" && column.Column.RefusesNull() && !column.Column.IsFilled()
	}
	c := s.add(Fills, "INSERT INTO", now.Name, bracketed("", names...), when(overrides, "OVERRIDING SYSTEM VALUE"))
	c.SQL += "\n" + join("SELECT", strings.Join(values, ", "), "FROM",
		when(!isPartitioned(old) && len(p.from.children[old.Name]) > 0, "ONLY"), p.present(old).Name)
	c.Before, c.Blocks, c.Loses, c.NeedsValue = old, "copies all of "+p.names.shorten(now.Name), loses, needsValue
	c.Uses = uses
}

// copiedValue returns what a column of a recreated table gets from the old one.
func (p *planner) copiedValue(old, now *schema.Object) string {
	value, filler := cmp.Or(p.conversion(old, now).Using, localName(now)), p.Values[now.Name]
	if filler == "" || !p.fillsNulls(old, now) {
		return value
	}
	// Both sides get the new type, or the server would convert the existing values to the filler's.
	is := p.to.dataType(now.Type)
	cast := "::" + unlimited(is.name) + when(is.isArray, "[]")
	if old.Type != now.Type {
		value = "(" + value + ")" + cast
	}
	return "coalesce(" + value + ", (" + filler + ")" + cast + ")"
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
