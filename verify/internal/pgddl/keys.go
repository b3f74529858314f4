package pgddl

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

var deferral = regexp.MustCompile(` DEFERRABLE( INITIALLY DEFERRED)?$`)

// canAlterKey is [planner.canAlter] for a constraint or an index.
func (p *planner) canAlterKey(old, now *schema.Object) bool {
	if original := p.from.original(old); original != nil && p.to.counterpart(original) != p.to.original(now) ||
		original != nil && p.to.original(now) == nil {
		return false // it goes with what it is a copy of
	}
	if was, is := old.Index, now.Index; was != nil {
		return was.Unique == is.Unique && sameSQL(was.Clause, is.Clause) && (!was.Invalid || is.Invalid)
	}
	was, is := old.Constraint, now.Constraint
	if is.NotValid && !was.NotValid {
		return false
	}
	return sameSQL(was.Clause, is.Clause) ||
		was.Is(schema.ForeignKey) && deferral.ReplaceAllString(was.Clause, "") == deferral.ReplaceAllString(is.Clause,
			"")
}

// canSwap reports whether the new primary key can be made from an index that is built in advance.
func (p *planner) canSwap(old *schema.Object) bool {
	table := p.from.parents[old]
	now := p.to.primaryKey(p.to.counterpart(table))
	return now != nil && !isPartitioned(table) && !old.Derived && !now.Derived && !isTemporal(now)
}

func isTemporal(o *schema.Object) bool {
	return strings.Contains(o.Constraint.Clause, " WITHOUT OVERLAPS)")
}

// usualName returns the name that the server generates for a constraint that is created
// without one.
func usualName(constraint, table *schema.Object) string {
	c := constraint.Constraint
	columns := strings.Join(c.Columns, "_")
	switch {
	case c.Is(schema.PrimaryKey):
		return chosenName(table.Local, "", "pkey")
	case c.Is(schema.Unique) && !strings.Contains(c.Clause, " INCLUDE ("):
		return chosenName(table.Local, columns, "key")
	case c.Is(schema.ForeignKey):
		return chosenName(table.Local, columns, "fkey")
	case c.Is(schema.Check):
		return chosenName(table.Local, when(len(c.Columns) == 1, columns), "check")
	}
	return ""
}

// hasOwnName reports whether a partition's copy of an index, a key or a NOT NULL has a
// name other than the one that the server would generate, or that it might give to a twin.
func (p *planner) hasOwnName(now *schema.Object) bool {
	switch {
	case !now.Derived || isConstraintsIndex(now):
		return false
	case len(p.twins(now)) > 1:
		return true
	case now.Index != nil:
		return !now.Index.Unnamed
	case now.Column != nil:
		original := p.to.original(now)
		return original != nil && original.Column.NotNull && original.Column.NotNullName != now.Column.NotNullName
	}
	return hasIndex(now) && now.Local != usualName(now, p.to.parents[now])
}

// constraintName returns CONSTRAINT and the name, or "" if the server would generate the same name.
func (p *planner) constraintName(now *schema.Object) string {
	// The server avoids any name that is in use in the schema, and the old objects may still exist.
	if now.Local == usualName(now, p.to.parents[now]) && len(p.from.named[now.Local]) == 0 &&
		!slices.ContainsFunc(p.to.named[now.Local], func(other *schema.Object) bool {
			return other != now && other.Schema == now.Schema && (!other.Derived || hasIndex(other))
		}) {
		return ""
	}
	return "CONSTRAINT " + localName(now)
}

func constraintClause(o *schema.Object) string {
	clause := o.Constraint.Clause
	if key := o.Constraint.References; key != nil {
		return strings.Replace(clause, "REFERENCES "+key.Table+"(", "REFERENCES "+key.Table+" (", 1)
	}
	return tidy(clause, asClause)
}

// columnConstraint returns a constraint as it is written after its only column, or "".
func (p *planner) columnConstraint(constraint, column *schema.Object) string {
	c := constraint.Constraint
	if len(c.Columns) != 1 || c.Columns[0] != column.Local || p.constraintName(constraint) != "" {
		return ""
	}
	clause := constraintClause(constraint)
	rest, found := strings.CutPrefix(clause, string(c.Form)+" ("+localName(column)+")")
	switch {
	case c.Is(schema.Check):
		return clause
	case found && c.Is(schema.ForeignKey):
		return strings.TrimSpace(rest)
	case found && !strings.Contains(rest, "("):
		return string(c.Form) + rest
	}
	return ""
}

// comesByItself reports whether a partition or a child table gets a constraint or an
// index from its parent automatically. If it does not, but the object is attached to the
// parent's, then it must be created before the parent's.
func (p *planner) comesByItself(s *step, now *schema.Object) bool {
	source := p.source(now)
	if source == nil {
		return false
	}
	if !p.hasOwnName(now) && !p.isRedeclared(now) && (source.Index == nil || !source.Index.Invalid) {
		s.follow(p.step(made, source))
		return true
	}
	for ; source != nil && p.old(source) == nil; source = p.source(source) {
		if source.Index == nil || !source.Index.Invalid {
			p.step(made, source).follow(s)
		}
	}
	return false
}

// awaitValues makes a constraint or an index wait until its columns are filled. It
// reports whether filling them takes any statements.
func (p *planner) awaitValues(s *step, now *schema.Object) (waits bool) {
	if p.old(p.to.parents[now]) == nil {
		return false
	}
	for _, column := range p.to.needs(now) {
		if fill := p.step(filled, column); column.Parent == now.Parent &&
			slices.ContainsFunc(fill.changes, isBackground) {
			s.follow(fill)
			waits = true
		}
	}
	return waits
}

func isBackground(c *Change) bool { return c.Background }

func (p *planner) makeConstraint(s *step, old, now *schema.Object) {
	table, c := p.to.parents[now], now.Constraint
	if p.comesByItself(s, now) {
		return
	}
	alter, name := "ALTER "+target(table), localName(now)
	hasRows := p.old(table) != nil && table.Table != nil && !isForeign(table)
	validate := func() {
		change := s.add(Alters, alter, "VALIDATE CONSTRAINT", name)
		change.Background, change.Blocks = hasRows, p.checksDomain(table)
	}
	if old != nil {
		if c.Deferrable != old.Constraint.Deferrable || c.Deferred != old.Constraint.Deferred {
			s.add(Alters, alter, "ALTER CONSTRAINT", name,
				cmp.Or(strings.TrimSpace(deferral.FindString(c.Clause)), "NOT DEFERRABLE"))
		}
		if old.Constraint.NotValid && !c.NotValid {
			validate()
		}
		return
	}

	waits := p.awaitValues(s, now)
	if c.Is(schema.ForeignKey) {
		p.awaitReferenced(s, now)
	}
	add := join(alter, "ADD CONSTRAINT", name, constraintClause(now))
	predecessor := p.from.primaryKey(p.old(table))
	switch {
	case c.NotValid:
		s.add(Creates, add, "NOT VALID")
	case !hasRows:
		s.add(Creates, add).Blocks = p.checksDomain(table)
		if p.old(table) == nil && p.fates[table.Key()] != setAside && !p.repeatsKey(now) && s.round != afterRows &&
			!p.wouldRenameNotNull(now) {
			p.offer(s, table, p.to.needs(now))
		}
	case strings.HasSuffix(c.Clause, " NOT ENFORCED"):
		s.add(Creates, add)
	case c.Is(schema.PrimaryKey) && predecessor != nil && p.fates[predecessor.Key()] == swapped:
		p.swapKey(s, predecessor, now)
	case c.Is(schema.Exclusion) || isTemporal(now) || !waits && p.restoresUniqueness(now):
		s.add(Creates, add).Blocks = p.buildsIndex(table)
	case isPartitioned(table) && p.restoresUniqueness(now):
		p.keepPredecessors(s, now)
		s.add(Creates, add).Blocks = p.buildsIndex(table)
	case hasIndex(now) || waits || p.from.counterpart(now) == nil && len(p.predecessors(now)) == 0:
		s.add(Creates, add).Background = true
	case c.Is(schema.ForeignKey) && isPartitioned(table):
		s.add(Creates, add).Blocks = p.scans(table) // Before PostgreSQL 18 it cannot be NOT VALID.
	default:
		// It takes over from the old one at once, so that no write goes unchecked.
		if !slices.ContainsFunc(p.predecessors(now), p.goesFirst) {
			p.keepPredecessors(s, now)
		}
		s.add(Creates, add, "NOT VALID")
		validate()
	}
}

// restoresUniqueness reports whether a key replaces one that had to be dropped first.
// Such a key cannot be built in the background, since duplicates could be written
// meanwhile.
func (p *planner) restoresUniqueness(now *schema.Object) bool {
	old := p.from.counterpart(now)
	if now.Constraint.Is(schema.PrimaryKey) {
		old = p.from.primaryKey(p.old(p.to.parents[now]))
	}
	return now.IsUnique() && old != nil && old.IsUnique() && old.Parent == now.Parent && p.goesFirst(old)
}

func (p *planner) buildsIndex(table *schema.Object) string {
	return "builds an index on " + p.names.shorten(table.Name)
}

// repeatsKey reports whether an earlier key of the table is on the same columns. CREATE
// TABLE would make only one of the two.
func (p *planner) repeatsKey(now *schema.Object) bool {
	return hasIndex(now) && !now.Constraint.Is(schema.PrimaryKey) &&
		slices.ContainsFunc(p.to.parts[p.to.parents[now]], func(other *schema.Object) bool {
			return other != now && hasIndex(other) && slices.Equal(other.Columns(), now.Columns()) &&
				(other.Constraint.Is(schema.PrimaryKey) || other.Name < now.Name)
		})
}

func (p *planner) checksDomain(o *schema.Object) string {
	old := p.old(o)
	return when(o.Domain != nil && old != nil && p.from.isStored(old),
		"reads every table that uses "+p.names.shorten(o.Name))
}

// awaitReferenced makes a new foreign key wait for the partitions of both its tables. It
// also waits for the old keys to be dropped, since it might otherwise come to depend on
// one of them.
func (p *planner) awaitReferenced(s *step, now *schema.Object) {
	key := now.Constraint.References
	sorted := func(names []string) []string { return slices.Sorted(slices.Values(names)) }
	for _, part := range p.from.parts[p.old(p.to.Relation(key.Table))] {
		if part.IsUnique() && !isConstraintsIndex(part) && p.goes(part) &&
			slices.Equal(sorted(part.Columns()), sorted(key.Columns)) {
			s.follow(p.step(dropped, p.carrier(part)))
		}
	}
	// Rows can be checked only once the referenced ones are all in place.
	if p.old(p.to.parents[now]) != nil {
		for _, child := range p.to.children[key.Table] {
			s.prefer(p.step(linked, child))
		}
	}
}

func (p *planner) swapKey(s *step, old, now *schema.Object) {
	table, c := p.to.parents[now], now.Constraint
	index := p.spareName(now, "new")
	build := p.do(prepared, now)
	build.follows = slices.Clone(s.follows)
	columns := deferral.ReplaceAllString(strings.TrimPrefix(c.Clause, string(schema.PrimaryKey)+" "), "")
	build.add(Creates, "CREATE UNIQUE INDEX", index, "ON", table.Name, columns).Background = true

	p.step(dropped, old).follow(build)
	s.follow(p.step(dropped, old))
	s.add(Creates, alterTable(table), "ADD CONSTRAINT", localName(now), "PRIMARY KEY USING INDEX",
		index+deferral.FindString(c.Clause))
}

func (p *planner) makeIndex(s *step, old, now *schema.Object) {
	if old != nil || p.comesByItself(s, now) {
		return
	}
	table, sql := p.to.parents[now], createSQL(now)
	waits := p.awaitValues(s, now)
	// The index of a partitioned table is invalid until each partition's is attached to it.
	isPartial := now.Index.Invalid && isPartitioned(table)
	if isPartial {
		sql = strings.Replace(sql, " ON "+table.Name, " ON ONLY "+table.Name, 1)
		for _, child := range p.to.children[table.Name] {
			s.follow(p.step(linked, child))
		}
	}
	if c := s.add(Creates, sql); p.old(table) != nil && !isPartial {
		c.Background = waits || !p.restoresUniqueness(now)
		c.Blocks = when(!c.Background, p.buildsIndex(table))
	}
	if source := p.to.original(now); source != nil && source.Index.Invalid {
		link := p.do(linked, now)
		link.follow(p.step(made, source))
		link.add(Alters, "ALTER INDEX", source.Name, "ATTACH PARTITION", now.Name)
	}
}

func (p *planner) dressConstraint(s *step, old, now *schema.Object) {
	plain := func(constraint *schema.Object) *schema.Object {
		name := qualifier(p.to.parents[now]) + localName(constraint)
		return &schema.Object{Kind: schema.Index, Name: name, Schema: now.Schema, Index: &schema.IndexDef{}}
	}
	was, is := plain(now), cmp.Or(p.to.indexOf(now), plain(now))
	if old != nil {
		was = cmp.Or(p.from.indexOf(old), was)
	}
	if !now.Constraint.Is(schema.Exclusion) { // whose clause has them
		changeOptions(s, "ALTER INDEX "+is.Name, was.Index.Options, is.Index.Options)
	}
	p.dressIndex(s, p.to.parents[now], was, is)
	p.changeComment(s, was, is)
}

func (p *planner) dressIndex(s *step, table, old, now *schema.Object) {
	was, is := &schema.IndexDef{}, now.Index
	if old != nil {
		was = old.Index
	}
	if was.Tablespace != is.Tablespace {
		s.add(Alters, "ALTER INDEX", now.Name, "SET TABLESPACE", cmp.Or(is.Tablespace, "pg_default")).Blocks =
			when(p.old(table) != nil, "moves "+p.names.shorten(now.Name))
	}
	for _, option := range slices.Concat(was.Statistics, is.Statistics) {
		if column, target, _ := strings.Cut(option, "="); was.Statistics.Get(column) != is.Statistics.Get(column) &&
			(target == is.Statistics.Get(column) || is.Statistics.Get(column) == "") {
			s.add(Alters, "ALTER INDEX", now.Name, "ALTER COLUMN", column, "SET STATISTICS",
				cmp.Or(is.Statistics.Get(column), "-1"))
		}
	}
	if is.ReplicaIdentity && !was.ReplicaIdentity {
		s.add(Alters, alterTable(table), "REPLICA IDENTITY USING INDEX", localName(now))
		for _, column := range is.Columns {
			s.follow(p.step(filled, p.to.column(table, column)))
		}
	}
	isClustered := func(o *schema.Object) bool { return o.Index != nil && o.Index.Clustered }
	if is.Clustered && !was.Clustered {
		s.add(Alters, alterTable(table), "CLUSTER ON", localName(now))
	} else if was.Clustered && !slices.ContainsFunc(p.to.parts[table], isClustered) {
		s.add(Alters, alterTable(table), "SET WITHOUT CLUSTER")
	}
}

// wouldRenameNotNull reports whether a primary key is on a column that only inherits its NOT NULL. Within
// CREATE TABLE, PostgreSQL 18 would give the column one of its own, under another name.
func (p *planner) wouldRenameNotNull(key *schema.Object) bool {
	return key.Constraint.Is(schema.PrimaryKey) && slices.ContainsFunc(key.Columns(), func(name string) bool {
		column := p.to.column(p.to.parents[key], name)
		return column != nil && column.Column.NotNullName != "" && !column.Column.NotNullOwn && p.source(column) != nil
	})
}
