package verify

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// replaceInSteps returns a recipe for a statement that adds a constraint or a unique index in
// the place of another. Just marking it would leave the table with neither until the work is done.
func (f *fixer) replaceInSteps() (_ recipe, ok bool) {
	all := replacementsBy(f.upgrade, f.statement)
	if len(all) == 0 || f.use.Rewritten || !f.words.Has("add", "create") {
		return recipe{}, false
	}
	table := f.upgrade.Before.Relation(all[0].old.Parent)
	r, works := f.takeOver(f.sql(table.Name))
	works = works && table.Table != nil && table.Table.PartitionBy == ""
	if r.advice = "add it at once, and validate it in the background"; len(r.later) > 0 {
		r.advice, works = "build its index in the background, and keep the old one until then", works && f.guard("IF") == ""
		var places []string
		for _, replaced := range all {
			works = works && !f.freesNameForAnother(replaced.droppedBy)
			if drop := replaced.droppedBy; drop != f.statement {
				places, works = append(places, fmt.Sprintf("%s:%d", drop.File, drop.Line)), works && f.canPostpone(drop, table)
			}
		}
		if places = slices.Compact(slices.Sorted(slices.Values(places))); len(places) > 0 {
			r.advice += " (move what is at " + strings.Join(places, " and ") + " to the start of the last part)"
		}
	}
	if !works {
		return f.waive(fmt.Sprintf("it replaces %v, which must stay until the new one is built: "+
			"pawl diff writes the steps, where the server allows any; or, %s", all[0].old, ifIsSmall)), true
	}
	return r, true
}

// canPostpone reports whether an earlier statement only drops constraints and indexes, and those
// after it only do the same to the table or add columns. Nothing then depends on its place.
func (f *fixer) canPostpone(drop *rehearsal.Statement, table *schema.Object) bool {
	all := f.upgrade.Statements
	return !slices.ContainsFunc(all[slices.Index(all, drop):slices.Index(all, f.statement)],
		func(s *rehearsal.Statement) bool {
			isDDL := sqlwords.Of(s.Statement).StartsWith("create", "alter", "drop", "comment")
			return !isDDL && s.File != "" || slices.ContainsFunc(editsBy(f.upgrade, s), func(e edit) bool {
				part := cmp.Or(e.after, e.before)
				dropsPart := e.after == nil && (part.Constraint != nil || part.Index != nil)
				addsOther := s != drop && e.before == nil && !part.IsUnique()
				return (s == drop || part.Parent == table.Name) && !dropsPart && !addsOther
			})
		})
}

// freesNameForAnother reports whether a third statement goes on to use a name that a drop has freed.
func (f *fixer) freesNameForAnother(drop *rehearsal.Statement) bool {
	return slices.ContainsFunc(f.upgrade.Changes, func(change rehearsal.Change) bool {
		at := slices.IndexFunc(change.Edits, func(e rehearsal.Edit) bool { return e.Statement == drop })
		return at >= 0 &&
			slices.ContainsFunc(change.Edits[at+1:], func(e rehearsal.Edit) bool { return e.Statement != f.statement })
	})
}

// keyClause splits a key's definition into its treatment of nulls, its columns and its deferral.
var keyClause = regexp.MustCompile(
	`^(?:PRIMARY KEY|UNIQUE)( NULLS NOT DISTINCT)?( \(.*\))( DEFERRABLE(?: INITIALLY DEFERRED)?)?$`)

// unusualAddition matches an action with more to it than a constraint's definition shows.
var unusualAddition = regexp.MustCompile(`(?i)\b(?:with\s*\(|using\b|not\s+null\s+[\w"]+\s*$)`)

// takeOver rewrites a CREATE UNIQUE INDEX, or an ALTER TABLE that only drops things and adds constraints.
func (f *fixer) takeOver(table string) (r recipe, ok bool) {
	c := sqlparse.Cursor(slices.Collect(f.written.Tokens(sqltext.Postgres)))
	var actions, validations []string
	if c.Accept("alter", "table") {
		c.Accept("if", "exists")
		if c.Accept("only") {
			return r, false
		}
		name := c.QualifiedName()
		for _, action := range c.List() {
			if action.At("drop") {
				actions = append(actions, action.TextIn(f.written.SQL))
			} else if !action.At("add") || unusualAddition.MatchString(action.TextIn(f.written.SQL)) ||
				f.columnAddedBy(name[len(name)-1].Name(), action) != nil {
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
