package mapbroker

import "github.com/pawlmigrate/pawl/sqltext"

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

// replacement is a change after which a name means something else: a table or
// column is set aside, or a column gets another type.
type replacement struct {
	table, column string
	aside         bool
}

// replacementsIn finds them anywhere in the tokens, so also within a DO block.
func replacementsIn(c sqltext.Cursor) []replacement {
	var found []replacement
	for _, e := range effectsIn(c) {
		if e.kind == kindTable && e.removed {
			found = append(found, replacement{table: e.name.name, aside: true})
		}
	}
	var table string
	for len(c) > 0 {
		switch renames := c.At("rename"); {
		case c.At("alter", "table"):
			c.Accept("alter")
			table = readObject(&c).name.name
		case c.AcceptAny("alter", "rename"):
			c.Accept("column")
			if column := c.Identifier(); renames && c.At("to") || c.At("type") || c.At("set", "data", "type") {
				found = append(found, replacement{table, column, renames})
			}
		default:
			c = c[1:]
		}
	}
	return found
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
