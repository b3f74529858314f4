package pgddl

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/pawlmigrate/pawl/verify/schema"
)

var serialTypes = map[string]string{"smallint": "smallserial", "integer": "serial", "bigint": "bigserial"}

func highest(dataType string) int64 {
	return map[string]int64{"smallint": math.MaxInt16, "integer": math.MaxInt32, "bigint": math.MaxInt64}[dataType]
}

// sequenceOptions returns the clauses that change a sequence's options from has to those
// of now. has is nil for a new sequence.
func sequenceOptions(has *schema.SequenceDef, now *schema.Object) string {
	is := now.Sequence
	if has == nil {
		has = &schema.SequenceDef{Increment: 1, Cache: 1, Min: 1, Max: highest(now.Type), Start: is.Min}
		if is.Increment < 0 {
			has.Min, has.Max, has.Start = -highest(now.Type)-1, -1, is.Max
		}
	}
	option := func(word string, was, is int64) string { return when(was != is, word+" "+strconv.FormatInt(is, 10)) }
	return join(option("INCREMENT BY", has.Increment, is.Increment), option("MINVALUE", has.Min, is.Min),
		option("MAXVALUE", has.Max, is.Max), option("START WITH", has.Start, is.Start),
		option("CACHE", has.Cache, is.Cache),
		when(has.Cycle != is.Cycle, join(when(!is.Cycle, "NO"), "CYCLE")))
}

// hasUsualName reports whether the server would give a column's sequence the name that it has.
func (p *planner) hasUsualName(sequence, column *schema.Object) bool {
	holder := p.from.holders[[2]string{sequence.Schema, sequence.Local}]
	return sequence.Local == chosenName(p.to.parents[column].Local, column.Local, "seq") &&
		(holder == nil || p.fates[holder.Key()] != 0)
}

// serialOf returns the sequence of a column in a new table, if the type serial describes
// both the column and the sequence in full.
func (p *planner) serialOf(column *schema.Object) *schema.Object {
	owned, table := p.to.sequences[column.Name], p.to.parents[column]
	if len(owned) != 1 || p.old(table) != nil || table.Table == nil || p.source(column) != nil {
		return nil
	}
	sequence, c := owned[0], column.Column
	if c.Default != "nextval("+literal(sequence.Name)+"::regclass)" || !c.NotNull || c.NotNullInvalid ||
		sequence.Type != column.Type || sequenceOptions(nil, sequence) != "" || p.from.counterpart(sequence) != nil ||
		!p.hasUsualName(sequence, column) || sequence.Sequence.Unlogged != table.Table.Unlogged {
		return nil
	}
	return sequence
}

func (p *planner) identitySQL(column *schema.Object) string {
	var options string
	if sequence := p.to.identitySequence(column); sequence != nil {
		options = join(when(!p.hasUsualName(sequence, column), "SEQUENCE NAME "+sequence.Name),
			when(sequence.Type == column.Type, sequenceOptions(nil, sequence)))
	} else if column.Derived {
		return "" // a partition draws on its parent's
	}
	return join("GENERATED", string(column.Column.Generation), "AS IDENTITY", bracketed("", options))
}

func (p *planner) makeSequence(s *step, old, now *schema.Object) {
	column := p.to.owner(now)
	comesWithColumn := column != nil && (now.Sequence.Identity || p.serialOf(column) == now)
	if old != nil && now.Sequence.Identity && highest(now.Type) < highest(old.Type) && now.Type == column.Type {
		p.step(made, column).follow(s) // its bounds have to fit the narrower type
	} else if comesWithColumn {
		s.follow(p.step(made, column))
	}
	switch {
	case old != nil:
		p.alterSequence(s, old, now)
	case comesWithColumn && (p.old(column) != nil || p.source(column) != nil && !column.Column.Redeclared):
		s.follow(p.step(filled, column))
		s.follow(p.step(defaulted, p.source(column)))
		before := p.old(column)
		if defaultOf(before) != "" && !p.undefaulted[before.Key()] || defaultOf(p.source(column)) != "" {
			s.add(Alters, alterColumn(p.to, column), "DROP DEFAULT")
		}
		if before != nil {
			s.follow(p.step(dropped, p.from.identitySequence(before)))
		}
		s.add(Creates, alterColumn(p.to, column), "ADD", p.identitySQL(column))
	case !comesWithColumn && !now.Sequence.Identity:
		s.add(Creates, "CREATE", when(now.Sequence.Unlogged, "UNLOGGED"), "SEQUENCE", now.Name,
			when(now.Type != "bigint", "AS "+now.Type), sequenceOptions(nil, now))
	}
	if old == nil && now.Sequence.Identity && column != nil && now.Type != column.Type {
		// An identity's options cannot give its sequence another type than the column has.
		usual := schema.SequenceDef{Increment: 1, Cache: 1, Min: 1, Max: highest(now.Type), Start: 1}
		s.add(Alters, "ALTER SEQUENCE", now.Name, "AS", now.Type, sequenceOptions(&usual, now),
			when(now.Sequence.Start != 1, "RESTART"))
	}
	if old == nil && column != nil {
		p.carryOn(s, now, column)
	} else if users := p.to.defaulters[now]; old == nil && len(users) == 1 && p.losesItsSequence(users[0]) {
		p.carryOn(s, now, users[0])
	}
	if !comesWithColumn {
		p.linkSequence(old, now, column)
	}
}

// losesItsSequence reports whether a column has drawn on a sequence of its own, which goes.
func (p *planner) losesItsSequence(column *schema.Object) bool {
	return column.Column != nil && slices.ContainsFunc(p.from.sequences[column.Name], p.goes)
}

// carryOn advances a new sequence past the numbers that its column already holds.
func (p *planner) carryOn(s *step, now, column *schema.Object) {
	before := p.from.counterpart(column)
	if before == nil || !now.Sequence.Identity && !slices.Contains(column.Column.DefaultNeeds, now.Key()) {
		return
	}
	is := now.Sequence
	previous := cmp.Or(p.from.identitySequence(before),
		first(p.from.defaultNeeds(before), func(o *schema.Object) bool { return o.Sequence != nil }))
	// A column has only one identity at a time, so an old identity sequence is gone before
	// the new one is created.
	isGone := previous == nil || p.goesFirst(p.carrier(previous)) ||
		previous.Sequence.Identity && is.Identity && p.old(column) != nil
	if !isGone {
		s.add(Fills, fmt.Sprintf("SELECT setval(%s, last_value, is_called) FROM %s", literal(now.Name),
			p.present(previous).Name),
			when(previous.Sequence.Min < is.Min, fmt.Sprintf("WHERE last_value >= %d", is.Min)))
		if p.goes(previous) {
			p.step(dropped, p.carrier(previous)).follow(s)
		}
		return
	}
	if serialTypes[column.Type] == "" {
		return
	}
	table := p.to.parents[column]
	s.follow(p.step(made, column))
	if p.old(table) == nil && is.Identity {
		s.follow(p.step(copied, table))
	} else if p.old(table) == nil {
		return
	}
	furthest, reaches := "max("+localName(column)+")", ">="
	if is.Increment < 0 {
		furthest, reaches = "min("+localName(column)+")", "<="
	}
	c := s.add(Fills, fmt.Sprintf("SELECT setval(%s, %s) FROM %s HAVING %[2]s %[4]s %[5]d",
		literal(now.Name), furthest, table.Name, reaches, is.Start))
	if !slices.ContainsFunc(p.from.users[before], func(user *schema.Object) bool {
		return (user.Index != nil || hasIndex(user)) && !user.IsPartial() && user.Columns()[0] == before.Local
	}) {
		c.Blocks = p.scans(table)
	}
}

func (p *planner) alterSequence(s *step, old, now *schema.Object) {
	has, is := *old.Sequence, now.Sequence
	// A column that changes its type gives that type to its identity's sequence.
	hasType := old.Type
	if column := p.to.owner(now); is.Identity && p.old(column) != nil && p.retyped[column.Key()] {
		hasType = column.Type
	}
	// Bounds that were those of the old type become those of the new one.
	if has.Max == highest(old.Type) {
		has.Max = highest(now.Type)
	}
	if has.Min == -highest(old.Type)-1 {
		has.Min = -highest(now.Type) - 1
	}
	// The server refuses bounds that exclude the sequence's current value. So the value is
	// moved forward into the bounds. It is moved back only if the old and new bounds have no
	// number in common.
	restart := false
	moveUpTo := func(bound int64, fallsShort string) {
		s.add(Fills, fmt.Sprintf("SELECT setval(%s, %d, false) FROM %s WHERE last_value %s %[2]d",
			literal(now.Name), bound, now.Name, fallsShort))
	}
	switch was := old.Sequence; {
	case is.Min > was.Max || is.Max < was.Min:
		restart = true
	case is.Increment > 0 && is.Min > was.Min:
		moveUpTo(is.Min, "<")
	case is.Increment < 0 && is.Max < was.Max:
		moveUpTo(is.Max, ">")
	}
	options := join(when(hasType != now.Type, "AS "+now.Type), sequenceOptions(&has, now),
		when(restart, "RESTART"))
	if options != "" {
		s.add(Alters, "ALTER SEQUENCE", now.Name, options)
	}
	if has.Unlogged != is.Unlogged {
		s.follow(p.step(made, p.to.parents[p.to.owner(now)]))
		s.add(Alters, "ALTER SEQUENCE", now.Name, "SET", cmp.Or(when(is.Unlogged, "UNLOGGED"), "LOGGED"))
	}
}

// linkSequence makes a column the owner of its sequence, before the column that owned it
// is dropped.
func (p *planner) linkSequence(old, now, column *schema.Object) {
	s := p.do(linked, now)
	var previous *schema.Object
	if old != nil {
		previous = p.from.owner(old)
	}
	if previous == p.old(column) && (previous != nil || column == nil) {
		return
	}
	if previous != nil && (column == nil || p.goesFirst(previous)) {
		release := p.step(defaultDropped, old)
		release.before, release.after = old, now
		release.add(Alters, "ALTER SEQUENCE", now.Name, "OWNED BY NONE")
		p.step(made, now).follow(release)
		p.step(dropped, p.carrier(previous)).follow(release)
		previous = nil
	}
	if column == nil {
		return
	}
	// The two must have the same owner.
	s.follow(p.step(made, column))
	if p.Owners {
		s.follow(p.step(dressed, p.to.parents[column]))
	}
	if previous == nil {
		p.changeOwner(s, old, now)
	}
	s.add(Alters, "ALTER SEQUENCE", now.Name, "OWNED BY", column.Name)
	if p.goes(previous) {
		p.step(dropped, p.carrier(previous)).follow(s)
	}
}
