package sqlwork

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// CanMark implements [driver.Marker].
func (f *Flavor) CanMark(statement sqltext.Statement) error {
	if m, err := f.read(statement); m.change == nil {
		return err
	}
	tokens := sqlparse.Cursor(slices.Collect(statement.Tokens(f.Dialect)))
	for previous := (sqltext.Token{}); len(tokens) > 0; previous = tokens.Next() {
		switch token := tokens[0]; {
		case token.Kind == sqltext.CodeComment && !strings.HasPrefix(token.Text, "/*+"):
			return statement.RefuseMark("part of it is inside a /*! */ comment: write it out")
		case token.Is("@") && !previous.Is("@"), token.IsAny(f.SessionWords...) && tokens[1:].At("("):
			return statement.RefuseMark("it uses " + token.Text + ", which belongs to a session, " +
				"and each batch may run in another: write the value into the statement")
		}
	}
	return nil
}

// marked is a statement that [Flavor.CanMark] has let through, or a Go function for batches.
type marked struct {
	sqltext.Statement
	DDL

	// change is nil unless it is SQL that changes rows.
	change *sqlparse.RowChange
	isFunc bool
}

func (f *Flavor) read(statement sqltext.Statement) (m marked, err error) {
	m.Statement = statement
	if m.change, err = sqlparse.RowChangeOf(statement, f.Dialect); m.change != nil {
		m.Table = m.change.Table
	} else if err == nil {
		m.DDL, err = f.ReadDDL(statement)
	}
	return m, err
}

func (f *Flavor) readFunc(name string, batches *driver.BatchFunc) (marked, error) {
	tokens := sqlparse.Cursor(slices.Collect(f.Dialect.Tokens(batches.Table)))
	m := marked{Statement: sqltext.Statement{File: name}, DDL: DDL{Table: tokens.QualifiedName()}, isFunc: true}
	if len(m.Table) == 0 || len(tokens) > 0 {
		return m, refused(m.Statement, f.Dialect.QuoteText(batches.Table)+" is not the name of a table")
	}
	return m, nil
}

func (m marked) goesThroughRows() bool { return m.change != nil || m.isFunc }

// namesOf returns the job's Tables: its own table, and then every other object that it uses.
// It also reports whether there may be more.
func (s Site) namesOf(c *Catalog, m marked) (names []string, opaque bool) {
	text := m.SQL
	if m.isFunc {
		text = sqlparse.JoinName(m.Table)
	}
	reached := s.reachOf(c, text, m.goesThroughRows())
	used := reached.names
	maps.DeleteFunc(used, func(name string, _ bool) bool { return !c.exists[name] })
	if m.Index != "" {
		used[strings.ToLower(m.Index)] = true
	}
	first := c.tableOf[strings.ToLower(m.Index)]
	if m.Table != nil {
		first = nameOf(m.Table)
	}
	if delete(used, first); first != "" {
		names = []string{first}
	}
	return append(names, slices.Sorted(maps.Keys(used))...), reached.unseen || m.isFunc
}

// checkRows refuses a change of rows that would not reach each row once, or would mean something else in batches.
func (s Site) checkRows(ctx context.Context, c *Catalog, m marked) error {
	k, err := s.keyedFor(ctx, m)
	if err != nil {
		return err
	}
	if s.Dialect == sqltext.SQLite {
		// SQLite's primary keys may hold nulls, which no range of keys includes.
		isNull := strings.ReplaceAll(k.list(func(Column) string { return "$column IS NULL" }), " IS NULL, ", " IS NULL OR ")
		if rows, err := s.rows(ctx, "SELECT 1 FROM "+k.source+" WHERE "+isNull+" LIMIT 1"); err != nil {
			return err
		} else if len(rows) > 0 {
			return refused(m.Statement, "the key of "+k.source+" is null in some rows: give those a value first")
		}
	}
	if m.change == nil {
		return refuseLasting(m, c, nameOf(m.Table))
	}
	change, target := m.change, nameOf(m.change.Target)
	written := s.reachOf(c, sqlparse.JoinName(change.Target), true).names
	if err := refuseLasting(m, c, slices.Sorted(maps.Keys(written))...); err != nil {
		return err
	}
	behind := s.reachOf(c, m.SQL, false).texts[1:]
	reads := func(table string) bool {
		return s.readsTable(m.SQL, table, slices.Concat(change.Table, change.Target)...) ||
			slices.ContainsFunc(behind, func(text string) bool { return s.readsTable(text, table) })
	}
	if change.Verb == "insert" && nameOf(change.Table) == target || reads(target) {
		return refused(m.Statement, "it reads "+target+", which it also writes, so each batch would see what the "+
			"earlier ones have done: fill another table with what it needs first")
	}
	if err := s.checkTriggers(c, m, k.key, reads); err != nil {
		return err
	}
	if s.drawsOnce(ctx, change) {
		return refused(m.Statement, "a subquery draws at random, once for the whole statement, "+
			"and would do so again for each batch: fill a table with its result first")
	}
	switch change.Verb {
	case "update":
		if err := checkUpdateCascades(c, m, reads); err != nil || change.Values == "" {
			return err
		}
		return s.refuseAggregate(ctx, m, change.Values)
	case "delete":
		return s.checkCascades(c, m, reads)
	}
	if slices.ContainsFunc(c.CheckedAtEnd, func(row []string) bool {
		return strings.EqualFold(row[0], target) && strings.EqualFold(row[1], target)
	}) {
		return refuseRelated(m, target)
	}
	return s.refuseAggregate(ctx, m, change.SelectionWithin("1 = 0"))
}

// refuseAggregate runs a query on no rows, which still gives one if it has an aggregate.
func (s Site) refuseAggregate(ctx context.Context, m marked, query string) error {
	rows, err := s.rows(ctx, query)
	if len(rows) > 0 {
		return refused(m.Statement, "its aggregate would see only the rows of one batch")
	}
	return err
}

// drawsOnce reports whether there is a random subquery that uses nothing of the statement's row,
// and so can be run by itself.
func (s Site) drawsOnce(ctx context.Context, change *sqlparse.RowChange) bool {
	return slices.ContainsFunc(change.Subqueries, func(query string) bool {
		for c := sqlparse.Cursor(slices.Collect(s.Tokens(query))); len(c) > 0; {
			if c.Next().IsAny("rand", "random", "randomblob") && c.At("(") {
				_, err := s.rows(ctx, "EXPLAIN "+query)
				return err == nil
			}
		}
		return false
	})
}

// checkCascades refuses a DELETE that reads what its foreign keys change. It may
// join a table by such a key, since each row then reads only what is its own.
func (s Site) checkCascades(c *Catalog, m marked, reads func(table string) bool) error {
	target := nameOf(m.change.Target)
	names := s.reachOf(c, m.SQL, false).names
	parents := []string{target}
	for i := 0; i < len(parents); i++ {
		for _, row := range c.OnDelete {
			child, column, deletes := strings.ToLower(row[1]), strings.ToLower(row[2]), row[3] == "CASCADE"
			switch {
			case !strings.EqualFold(row[0], parents[i]):
			case child == target && !deletes && names[column],
				reads(child) && (deletes || names[column]) && !slices.ContainsFunc(m.change.Joined, equalTo(column)):
				return refuseCascade(m, child, column)
			case deletes && !slices.Contains(parents, child):
				parents = append(parents, child)
			}
		}
	}
	for _, row := range c.CheckedAtEnd {
		if slices.ContainsFunc(parents, equalTo(row[0])) && strings.EqualFold(row[1], target) &&
			(row[2] == "NO ACTION" || row[2] == "RESTRICT") {
			return refuseRelated(m, target)
		}
	}
	return nil
}

// checkUpdateCascades does the same for an UPDATE of columns that foreign keys refer to.
func checkUpdateCascades(c *Catalog, m marked, reads func(table string) bool) error {
	var changed [][2]string
	for _, column := range m.change.Assigned {
		changed = append(changed, [2]string{nameOf(m.change.Target), strings.ToLower(column)})
	}
	for i := 0; i < len(changed); i++ {
		for _, row := range c.OnUpdate {
			child, column := strings.ToLower(row[1]), strings.ToLower(row[2])
			switch {
			case changed[i] != [2]string{strings.ToLower(row[0]), strings.ToLower(row[3])}:
			case child == nameOf(m.change.Target),
				reads(child) && !slices.ContainsFunc(m.change.Joined, equalTo(column)):
				return refuseCascade(m, child, column)
			case !slices.Contains(changed, [2]string{child, column}):
				changed = append(changed, [2]string{child, column})
			}
		}
	}
	return nil
}

func refuseCascade(m marked, child, column string) error {
	return refused(m.Statement, "it reads "+child+", which earlier batches would have changed "+
		"through the foreign key on "+column+": fill another table with what it needs first")
}

func refuseRelated(m marked, table string) error {
	return refused(m.Statement, "rows of "+table+" refer to each other, and may fall into different batches: "+
		"remove the mark")
}

func refuseLasting(m marked, c *Catalog, tables ...string) error {
	for _, table := range tables {
		if c.lasting[table] {
			return refused(m.Statement, table+" has no transactions, so a batch could be done twice: convert it to InnoDB")
		}
	}
	return nil
}

// keyFor returns the key by which the batches go, which must stay as it is.
func (s Site) keyFor(ctx context.Context, m marked) ([]Column, error) {
	key, err := s.DB.Key(ctx, m.Table)
	if err != nil {
		return nil, err
	}
	if len(key) == 0 {
		return nil, refused(m.Statement, sqlparse.JoinName(m.Table)+" has no key to go through it by: "+
			"add a primary key, or a unique index on columns that are NOT NULL, in an earlier migration")
	}
	for _, column := range key {
		if m.change != nil && m.change.Verb == "update" &&
			(column.Moves || slices.ContainsFunc(m.change.Assigned, column.isCalled)) {
			return nil, refused(m.Statement, "it changes "+column.Name+", which is part of the key that the batches "+
				"go by, so a row could be reached twice or not at all")
		}
	}
	return key, nil
}

func equalTo(name string) func(string) bool {
	return func(other string) bool { return strings.EqualFold(name, other) }
}
