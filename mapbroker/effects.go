package mapbroker

import (
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
)

// effect is a name that a statement brings into being or takes away.
type effect struct {
	object

	// from is what the object was called, if it is renamed or moved into place.
	from name

	removed bool
}

// effectsIn finds them anywhere in the tokens, so also within a DO block.
func effectsIn(c sqltext.Cursor) []effect {
	var found []effect
	for len(c) > 0 {
		if !c.At("create") && !c.At("alter") && !c.At("drop") {
			c = c[1:]
			continue
		}
		clause := c
		c.SkipPast(";")
		clause = clause[:len(clause)-len(c)]
		switch {
		case clause.Accept("create"):
			found = append(found, effect{object: readObject(&clause)})
		case clause.Accept("drop"):
			for _, o := range droppedIn(clause) {
				found = append(found, effect{object: o, removed: true})
			}
		case clause.Accept("alter"):
			found = append(found, alterationsIn(clause)...)
		}
	}
	return found
}

// alterationsIn reads what follows ALTER.
func alterationsIn(c sqltext.Cursor) []effect {
	altered := readObject(&c)
	var found []effect
	for len(c) > 0 {
		moved := altered
		switch {
		case c.Accept("rename", "to"):
			moved.name.name = c.Identifier()
		case c.Accept("set", "schema"):
			moved.schema = c.Identifier()
		case c.Accept("rename"):
			c.SkipPast("to")
			moved = column(c.Identifier())
		case c.Accept("add"):
			c.Accept("column")
			c.Accept("if", "not", "exists")
			moved = column(c.Identifier())
		default:
			c = c[1:]
			continue
		}
		if moved.kind == kindColumn {
			found = append(found, effect{object: moved})
		} else {
			found = append(found, effect{object: altered, removed: true}, effect{object: moved, from: altered.name})
		}
	}
	return found
}

// fate is what a migration does to an object or a column.
type fate uint8

const (
	removed fate = iota // an object is dropped or renamed away, or a column is renamed
	retyped
	columnDropped
)

// replacement is a change after which a name means something else, or nothing.
type replacement struct {
	fate fate

	// of is the object, or the column's table. It has no name if dynamic SQL computes that.
	of     slot
	column string
}

// replacementsIn finds them anywhere in the tokens, so also within a DO block.
func replacementsIn(c sqltext.Cursor) []replacement {
	var found []replacement
	for _, e := range effectsIn(c) {
		if e.removed && slices.Contains([]kind{kindTable, kindView, kindSequence, kindFunction, kindType}, e.kind) {
			found = append(found, replacement{fate: removed, of: slot{e.kind, e.name.name}})
		}
	}
	table, altering := slot{kind: kindTable}, false
	for len(c) > 0 {
		switch renames := c.At("rename"); {
		case c.At("alter", "table"):
			c.Accept("alter")
			table.name, altering = readObject(&c).name.name, true
		case c.Accept(";"):
			altering = false
		case c.AcceptAny("alter", "rename"):
			c.Accept("column")
			if column := c.Identifier(); renames && c.At("to") {
				found = append(found, replacement{removed, table, column})
			} else if c.At("type") || c.At("set", "data", "type") {
				found = append(found, replacement{retyped, table, column})
			}
		case c.Accept("drop", "column"), altering && c.Accept("drop") && !c.AcceptAny("constraint", "default", "not", "expression", "identity"):
			c.Accept("if", "exists")
			found = append(found, replacement{columnDropped, table, c.Identifier()})
		case len(c) > 0:
			c = c[1:]
		}
	}
	return found
}

// subjectsIn names what the tokens create or alter, columns aside.
func subjectsIn(c sqltext.Cursor) []string {
	var names []string
	for len(c) > 0 {
		creates := c.At("create")
		if !c.AcceptAny("create", "alter") {
			c = c[1:]
		} else if o := readObject(&c); o.name.name != "" && (creates || o.kind != kindOther) {
			names = append(names, o.name.name)
		}
	}
	return names
}

// column leaves the table out, since a migration may call that by an earlier name.
func column(identifier string) object { return object{kind: kindColumn, name: name{name: identifier}} }

// slot is a name's place in the catalog. Tables, indexes, views and sequences
// share theirs. The schema is left out, as one file may spell it and another not.
type slot struct {
	kind kind
	name string
}

func (o object) slot() slot {
	if o.kind.isRelation() {
		return slot{kindTable, o.name.name}
	}
	return slot{o.kind, o.name.name}
}
