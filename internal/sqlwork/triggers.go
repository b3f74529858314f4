package sqlwork

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// checkTriggers refuses a statement whose triggers, at any depth, change what its later batches would find.
func (s Site) checkTriggers(c *Catalog, m marked, key []Column, reads func(table string) bool) error {
	source := nameOf(m.change.Table)
	isKey := func(name string) bool {
		return slices.ContainsFunc(key, func(c Column) bool { return c.isCalled(name) })
	}
	var bodies []sqlparse.Cursor
	fired := map[string]bool{}
	fire := func(table, verb string, assigned []string) {
		for _, text := range c.triggers[table] {
			if body := bodyIfFired(slices.Collect(s.Tokens(text)), verb, assigned); body != nil && !fired[table+text] {
				bodies, fired[table+text] = append(bodies, body), true
			}
		}
	}
	fire(nameOf(m.change.Target), m.change.Verb, m.change.Assigned)
	for i, own := 0, len(bodies); i < len(bodies); i++ {
		body := bodies[i]
		for previous := (sqltext.Token{}); len(body) > 0; previous = body.Next() {
			verb, table, rest := s.writeAt(body)
			var assigned []string
			if ahead := body; i < own && m.change.Verb == "update" && previous.IsAny("set", ",") &&
				ahead.Accept("new", ".") {
				if name := ahead.Identifier(); ahead.AtAny("=", ":", ":=") {
					assigned = []string{name}
				}
			} else if verb == "update" && rest.Accept("set") {
				assigned = assignedIn(rest)
			}
			switch fire(table, verb, assigned); {
			case (table == source || verb == "") && slices.ContainsFunc(assigned, isKey):
				return refused(m.Statement, "a trigger changes the key that the batches go by, "+
					"so a row could be reached twice or not at all")
			case table == "":
			case table == source && verb == "update" && i < own && nameOf(m.change.Target) == source &&
				keepsToItsRow(rest, isKey):
			case reads(table), table == source && (verb != "delete" || m.change.Verb != "delete"):
				return refused(m.Statement, "it reads "+table+", which earlier batches would have changed through a "+
					"trigger: fill another table with what it needs first")
			}
		}
	}
	return nil
}

// keepsToItsRow reports whether the rest of a trigger's UPDATE says WHERE key = NEW.key, or the same with OLD.
func keepsToItsRow(c sqlparse.Cursor, isKey func(string) bool) bool {
	for ; len(c) > 0 && !c.At(";"); c.Next() {
		ahead := c
		if !ahead.Accept("where") {
			continue
		}
		left := ahead.QualifiedName()
		if len(left) == 0 || !ahead.Accept("=", "new", ".") && !ahead.Accept("=", "old", ".") {
			continue
		}
		name := ahead.Identifier()
		if equalTo(name)(nameOf(left)) && (isKey(name) || equalTo(name)("rowid")) && ahead.AtAny(";", "and") {
			return true
		}
	}
	return false
}

// bodyIfFired returns what follows a trigger's event, or nil if the statement does not set it off.
func bodyIfFired(c sqlparse.Cursor, verb string, assigned []string) sqlparse.Cursor {
	for len(c) > 0 && !c.AtAny("insert", "update", "delete") {
		c.Next()
	}
	if !c.Accept(verb) {
		return nil
	}
	fires := !c.Accept("of")
	for len(c) > 0 && !c.At("on") {
		fires = slices.ContainsFunc(assigned, equalTo(c.Next().Value())) || fires
	}
	if !fires {
		return nil
	}
	return c
}

// writeAt reads the start of an INSERT, an UPDATE or a DELETE. The table is empty unless it is one in this schema.
func (s Site) writeAt(c sqlparse.Cursor) (verb, table string, rest sqlparse.Cursor) {
	switch {
	case c.Accept("into"):
		verb = "insert"
	case c.Accept("delete", "from"):
		verb = "delete"
	case c.Accept("update"):
		if verb = "update"; c.Accept("or") {
			c.Next()
		}
	default:
		return "", "", nil
	}
	if name := c.QualifiedName(); len(name) == 1 || len(name) == 2 && strings.EqualFold(name[0].Value(), s.Schema) {
		table = nameOf(name)
	}
	return verb, table, c
}

// assignedIn returns the columns of a SET clause.
func assignedIn(c sqlparse.Cursor) (names []string) {
	end := slices.IndexFunc(c, func(t sqltext.Token) bool { return t.Is(";") })
	if end >= 0 {
		c = c[:end]
	}
	for _, assignment := range c.List() {
		names = append(names, assignment.Next().Value())
	}
	return names
}
