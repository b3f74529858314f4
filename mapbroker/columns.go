package mapbroker

import (
	"slices"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// shape is what the template says of a table's columns.
type shape struct {
	// by is the last statement that gives any, and creation is the CREATE TABLE.
	by, creation *statement

	// columns have a name and a type each, and no constraints, which would lock other tables.
	columns []sqlparse.Cursor

	// query is what follows the name in a CREATE TABLE AS.
	query string

	// excused are the columns that the template drops, renames or gives another type.
	excused []string

	// mayBeGone is set if a DO block may have dropped or renamed the table. One that is still there is compared.
	mayBeGone bool

	// unsure is set if a DO block creates the table in several branches, since pawl cannot tell which one ran.
	unsure bool
}

// columnChecks returns statements that compare the columns of the existing tables with those in the template.
func (r *run) columnChecks() (checks []sqltext.Statement) {
	var tables []object
	shapes := map[object]*shape{}
	for _, s := range slices.DeleteFunc(slices.Clone(r.statements), r.skips) {
		for _, o := range s.removed {
			if shapes[o] != nil && isBlock(s.Statement) {
				shapes[o].mayBeGone = true
			} else if shapes[o] != nil {
				shapes[o] = &shape{}
			}
		}
		eachCommand(s.SQL, isBlock(s.Statement), func(verb string, c sqlparse.Cursor) {
			if table := readObject(&c); table.kind == kindTable {
				if shapes[table] == nil {
					tables = append(tables, table)
				}
				if shapes[table] == nil || shapes[table].mayBeGone && verb == "create" {
					shapes[table] = &shape{}
				}
				shapes[table].read(s, verb, c)
			}
		})
	}
	for _, table := range tables {
		if shape := shapes[table]; shape.by != nil && !shape.unsure {
			checks = append(checks, shape.by.onBehalf(r.call("expect_columns", text(table.schema), text(table.name.name),
				textArray(shape.compared()), text(shape.query), textArray(shape.excused))))
		}
	}
	return checks
}

// compared spells the columns that are not excused. The type of one that is may be gone.
func (t *shape) compared() (columns []string) {
	for _, column := range t.columns {
		if !slices.Contains(t.excused, stored(column[0].Name())) {
			columns = append(columns, spell(column))
		}
	}
	return columns
}

// read takes in what follows the table's name in one of a statement's commands.
func (t *shape) read(s *statement, verb string, c sqlparse.Cursor) {
	switch {
	case verb == "alter":
		for _, clause := range c.List() {
			if acceptNewColumn(&clause) && !isBlock(s.Statement) {
				t.add(s, clause)
				continue
			}
			change := clause.Identifier()
			clause.Accept("column")
			clause.Accept("if", "exists")
			column := readName(&clause).name
			if change == "drop" || change == "rename" || clause.At("type") || clause.At("set", "data") {
				t.excused = append(t.excused, column)
			}
		}
	case verb != "create" || c.At("partition"):
	case t.creation != nil:
		t.unsure = t.unsure || t.creation == s
	case len(c.Until("as")) < len(c):
		t.by, t.creation, t.query = s, s, spell(c)
	case c.Accept("("):
		t.creation = s
		for _, item := range c.List() {
			t.add(s, item)
		}
	}
}

// add takes in a column's definition, or a LIKE.
func (t *shape) add(s *statement, item sqlparse.Cursor) {
	if len(item) < 2 || item.AtAny(constraintWords...) || item.At("exclude", "using") || item.At("exclude", "(") {
		return
	}
	end := 2 + len(item[2:].Until(slices.Concat(constraintWords, columnOptions)...))
	t.by, t.columns = s, append(t.columns, slices.Clone(item[:end]))
}

var (
	columnOptions = []string{
		"generated", "compression", "storage", "options", "collate", "default", "references", "including", "excluding",
	}
	constraintWords = []string{"constraint", "not", "null", "check", "unique", "primary", "foreign"}
)
