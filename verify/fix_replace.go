package verify

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// replaceInSteps returns a recipe for a statement that adds a constraint or a unique index in
// the place of another. Just marking it would leave the table with neither until the work is done.
func (f *fixer) replaceInSteps() (_ recipe, ok bool) {
	all := replacementsBy(f.upgrade, f.statement)
	if len(all) == 0 || f.use.Rewritten || !f.words.Has("add", "create") {
		return recipe{}, false
	}
	first := all[0]
	table := f.upgrade.Before.Relation(first.old.Parent)
	r, written := f.takeOver(f.sql(table.Name))
	if !written || table.Table == nil || table.Table.PartitionBy != "" || len(r.later) > 0 && f.guard("IF") != "" {
		return f.waive(fmt.Sprintf("it replaces %v, which must stay until the new one is built: "+
			"pawl diff writes the steps; or, %s", first.old, ifIsSmall)), true
	}
	if r.advice = "add it at once, and validate it in the background"; len(r.later) > 0 {
		r.advice = "build its index in the background, and keep the old one until then"
		if drop := first.droppedBy; drop != f.statement {
			r.advice += fmt.Sprintf(" (move the statement at %s:%d to the start of the last part)", drop.File, drop.Line)
		}
	}
	return r, true
}

// keyClause splits a key's definition into its treatment of nulls, its columns and its deferral.
var keyClause = regexp.MustCompile(
	`^(?:PRIMARY KEY|UNIQUE)( NULLS NOT DISTINCT)?( \(.*\))( DEFERRABLE(?: INITIALLY DEFERRED)?)?$`)

// takeOver rewrites a CREATE UNIQUE INDEX, or an ALTER TABLE that only drops things and adds constraints.
func (f *fixer) takeOver(table string) (r recipe, ok bool) {
	c := sqlparse.Cursor(slices.Collect(f.written.Tokens(sqltext.Postgres)))
	var actions, validations []string
	if c.Accept("alter", "table") {
		c.Accept("if", "exists")
		c.Accept("only")
		name := c.QualifiedName()
		for _, action := range c.List() {
			if action.At("drop") {
				actions = append(actions, action.TextIn(f.written.SQL))
			} else if !action.At("add") || f.columnAddedBy(name[len(name)-1].Name(), action) != nil {
				return r, false
			}
		}
	} else if !c.At("create", "unique") {
		return r, false
	}

	for _, e := range f.edits {
		part := e.after
		if part == nil || part.Derived || f.sql(part.Parent) != table {
			continue
		}
		name, spare := localName(part), quoteName("new_"+part.Local)
		switch isNew := e.before == nil || e.before.ID != part.ID; {
		case part.Column != nil && part.Column.NotNull && !isNew && !e.before.Column.NotNull:
			r.marked = append(r.marked, "ALTER TABLE "+table+" ALTER "+name+" SET NOT NULL")
		case !isNew:
		case part.Constraint.Is(schema.Check), part.Constraint.Is(schema.ForeignKey):
			actions = append(actions, "ADD CONSTRAINT "+name+" "+f.sql(part.Constraint.Clause)+" NOT VALID")
			if !part.Constraint.NotValid {
				validations = append(validations, "ALTER TABLE "+table+" VALIDATE CONSTRAINT "+name)
			}
		case part.Constraint != nil && part.IsUnique() && keyClause.MatchString(part.Constraint.Clause) &&
			!strings.Contains(part.Constraint.Clause, "WITHOUT OVERLAPS"):
			key := keyClause.FindStringSubmatch(part.Constraint.Clause)
			r.marked = append(r.marked, "CREATE UNIQUE INDEX "+spare+" ON "+table+key[2]+key[1])
			actions = append(actions,
				fmt.Sprintf("ADD CONSTRAINT %s %s USING INDEX %s%s", name, part.Constraint.Form, spare, key[3]))
		case part.Index != nil && !part.Index.OfConstraint:
			r.marked = append(r.marked, "CREATE UNIQUE INDEX "+spare+" ON "+table+" "+f.sql(part.Index.Clause))
			r.later = append(r.later, "ALTER INDEX "+f.sql(quoteName(part.Schema)+"."+spare)+" RENAME TO "+name)
		case part.Constraint != nil, part.Index != nil:
			return r, false
		}
	}
	if len(actions) == 0 {
		return r, true
	}
	alter := "ALTER TABLE " + table + " " + strings.Join(actions, ", ")
	if len(r.marked) == 0 {
		return recipe{plain: []string{alter}, marked: validations}, true
	}
	r.later = append(r.later, alter)
	for _, validation := range validations {
		r.later = append(r.later, "-- pawl:background\n"+validation)
	}
	return r, true
}
