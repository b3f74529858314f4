package mapbroker

// effect is a name that a statement brings into being or takes away.
type effect struct {
	object

	// from is what the object was called, if it is renamed or moved into place.
	from name

	removed bool
}

// effects finds them anywhere in the tokens, so also within a DO block.
func (c cursor) effects() []effect {
	var found []effect
	for len(c) > 0 {
		if !c.at("create") && !c.at("alter") && !c.at("drop") {
			c = c[1:]
			continue
		}
		clause := c
		c.skipPast(";")
		clause = clause[:len(clause)-len(c)]
		switch {
		case clause.accept("create"):
			found = append(found, effect{object: clause.object()})
		case clause.accept("drop"):
			for _, o := range clause.dropped() {
				found = append(found, effect{object: o, removed: true})
			}
		case clause.accept("alter"):
			found = append(found, clause.alterations()...)
		}
	}
	return found
}

// alterations reads what follows ALTER.
func (c cursor) alterations() []effect {
	altered := c.object()
	var found []effect
	for len(c) > 0 {
		moved := altered
		switch {
		case c.accept("rename", "to"):
			moved.name.name = c.identifier()
		case c.accept("set", "schema"):
			moved.schema = c.identifier()
		case c.accept("rename"):
			c.skipPast("to")
			moved = column(c.identifier())
		case c.accept("add"):
			c.accept("column")
			c.accept("if", "not", "exists")
			moved = column(c.identifier())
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

// replacements finds them anywhere in the tokens, so also within a DO block.
func (c cursor) replacements() []replacement {
	var found []replacement
	for _, e := range c.effects() {
		if e.kind == kindTable && e.removed {
			found = append(found, replacement{table: e.name.name, aside: true})
		}
	}
	var table string
	for len(c) > 0 {
		switch renames := c.at("rename"); {
		case c.at("alter", "table"):
			c.accept("alter")
			table = c.object().name.name
		case c.acceptAny("alter", "rename"):
			c.accept("column")
			if column := c.identifier(); renames && c.at("to") || c.at("type") || c.at("set", "data", "type") {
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
