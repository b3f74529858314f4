package verify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// alterInSteps returns a recipe in several steps for an ALTER TABLE, or for any other
// statement that added to a table or changed the type of a column.
func (f *fixer) alterInSteps() (r recipe, ok bool) {
	c := sqlparse.Cursor(slices.Collect(f.written.Tokens(sqltext.Postgres)))
	if !c.Accept("alter", "table") {
		return f.blockInSteps()
	}
	text := func(tokens sqlparse.Cursor) string { return tokens.TextIn(f.written.SQL) }
	c.Accept("if", "exists")
	start := c
	c.Accept("only")
	name := c.QualifiedName()
	table, local := text(start[:len(start)-len(c)]), name[len(name)-1].Name()
	c.Accept("*")

	r.advice = inSteps
	actions := c.List()
	for _, action := range actions {
		alone := "ALTER TABLE " + table + " " + text(action)
		added := f.columnAddedBy(local, action)
		column, dataType, using := retypedBy(action, text)
		switch {
		case f.refusalToMark(alone) == "":
			r.marked, ok = append(r.marked, alone), true
		case added != nil && f.addColumn(&r, table, added, f.partsOn(added, actions)):
			ok = true
		case dataType != "" && (len(actions) == 1 || f.use.Rewritten || !f.addsOrValidates()):
			f.addRetyped(&r, table, column, dataType, using)
			ok = true
		case action.Has("exclude") && action.At("add"), action.AtAny("set") && f.use.Rewritten && !action.Has("("):
			return r, false
		default:
			r.plain = append(r.plain, alone)
		}
	}
	return r, ok
}

// columnAddedBy returns the column that an ALTER TABLE action added to the table, or nil
// if it added none.
func (f *fixer) columnAddedBy(table string, action sqlparse.Cursor) *schema.Object {
	if !action.Accept("add") {
		return nil
	}
	action.Accept("column")
	action.Accept("if", "not", "exists")
	name := action.Identifier()
	for _, e := range f.edits {
		if column := e.after; column != nil && column.Kind == schema.Column && column.Local == name &&
			wordsOf(column.Parent)[2] == table && (e.before == nil || e.before.ID != column.ID) {
			return column
		}
	}
	return nil
}

// retypedBy returns the parts of an action that changes a column's type, as they are written.
func retypedBy(action sqlparse.Cursor, text func(sqlparse.Cursor) string) (column, dataType, using string) {
	if !action.Accept("alter") {
		return "", "", ""
	}
	action.Accept("column")
	column = action.Next().Text
	if !action.Accept("type") && !action.Accept("set", "data", "type") {
		return "", "", ""
	}
	if rest := action; rest.SkipPast("using") {
		return column, text(action[:len(action)-len(rest)-1]), text(rest)
	}
	return column, text(action), ""
}

// addsOrValidates reports whether the statement may scan its table for a reason other
// than a change of type.
func (f *fixer) addsOrValidates() bool {
	return f.words.Has("add", "validate") || f.words.HasPhrase("set", "not", "null")
}

// partsOn returns the new constraints that were declared in a column's own definition.
func (f *fixer) partsOn(column *schema.Object, actions []sqlparse.Cursor) (parts []edit) {
	isOwnAction := func(constraint *schema.Object) bool {
		return slices.ContainsFunc(actions, func(action sqlparse.Cursor) bool {
			if !action.Accept("add") {
				return false
			} else if action.Accept("constraint") {
				return action.Identifier() == constraint.Local
			}
			return action.At(strings.Fields(strings.ToLower(string(constraint.Constraint.Form)))...) &&
				slices.ContainsFunc(action, func(t sqltext.Token) bool { return t.Name() == column.Local })
		})
	}
	for _, e := range f.edits {
		if part := e.made(); part != nil && part.Kind == schema.Constraint && part.Parent == column.Parent &&
			f.lastColumnOf(part) == column.Local && !isOwnAction(part) {
			parts = append(parts, e)
		}
	}
	return parts
}

// lastColumnOf returns the newest of a constraint's columns.
func (f *fixer) lastColumnOf(constraint *schema.Object) (name string) {
	var position float64
	for _, e := range f.edits {
		if c := e.after; c != nil && c.Kind == schema.Column && c.Parent == constraint.Parent &&
			c.Position > position && slices.Contains(constraint.Columns(), c.Local) {
			name, position = c.Local, c.Position
		}
	}
	return name
}

// blockInSteps returns a recipe for a statement that runs code. The text of code says
// little, so the recipe is written from the changes that were observed in the table.
func (f *fixer) blockInSteps() (r recipe, ok bool) {
	table := f.use.Table
	for len(table.Inherits()) == 1 && slices.ContainsFunc(f.edits, func(e edit) bool {
		return e.after != nil && e.after.Parent == table.Inherits()[0]
	}) {
		table = f.upgrade.After.Relation(table.Inherits()[0])
	}
	name := f.sql(table.Name)
	for _, e := range f.edits {
		switch column := e.after; {
		case column == nil || column.Parent != table.Name || column.Derived:
		case column.Kind != schema.Column:
			f.addPart(&r, name, e)
		case e.before == nil:
			if !f.addColumn(&r, name, column, nil) {
				r.plain = append(r.plain, f.addition(name, column, column.Describe()))
			}
		case e.before.Type != column.Type && f.use.Rewritten:
			f.addRetyped(&r, name, localName(column), f.sql(column.Type), "")
		case column.Column.NotNull && !e.before.Column.NotNull:
			r.marked = append(r.marked, "ALTER TABLE "+name+" ALTER "+localName(column)+" SET NOT NULL")
		}
	}
	r.advice = "take these changes out of the code, and run the slow ones in the background"
	return r, len(r.marked) > 0
}

// addPart adds an index or a constraint, or validates one.
func (f *fixer) addPart(r *recipe, table string, e edit) {
	switch part := e.after; {
	case part.Index != nil && !part.Index.OfConstraint && e.before == nil:
		create := "CREATE INDEX "
		if part.Index.Unique {
			create = "CREATE UNIQUE INDEX "
		}
		create += f.guard("IF NOT EXISTS ") + localName(part)
		r.marked = append(r.marked, create+" ON "+table+" "+f.sql(part.Index.Clause))
	case part.Constraint == nil || part.Constraint.NotValid || part.Constraint.Is(schema.Exclusion):
	case e.before != nil && e.before.ID == part.ID:
		r.marked = append(r.marked, "ALTER TABLE "+table+" VALIDATE CONSTRAINT "+localName(part))
	default:
		if e.before != nil && f.guard("IF EXISTS ") == "" {
			r.plain = append(r.plain, "ALTER TABLE "+table+" DROP CONSTRAINT "+localName(part))
		}
		f.addConstraint(r, table, localName(part), f.sql(part.Constraint.Clause))
	}
}

func (f *fixer) addConstraint(r *recipe, table, name, clause string) {
	if guard := f.guard("IF EXISTS "); guard != "" {
		r.plain = append(r.plain, "ALTER TABLE "+table+" DROP CONSTRAINT "+guard+name)
	}
	r.marked = append(r.marked, "ALTER TABLE "+table+" ADD CONSTRAINT "+name+" "+clause)
}

func (f *fixer) addition(table string, column *schema.Object, definition string) string {
	return "ALTER TABLE " + table + " ADD " + f.guard("IF NOT EXISTS ") + localName(column) + " " + f.sql(definition)
}

// addColumn adds a column in two stages: first whatever the server can do at once, and
// then the rest in the background. If nothing is left for the background, it adds nothing
// and reports false.
func (f *fixer) addColumn(r *recipe, table string, column *schema.Object, constraints []edit) bool {
	was, name := *column.Column, localName(column)
	quick := *column
	quick.Column = new(was)
	checks := f.baseTypeOf(&quick)
	isSlow := was.Volatile || was.IsIdentity() || was.Generation == schema.Stored
	lacksValue := was.NotNull && !was.IsFilled()
	if !isSlow && !lacksValue && len(constraints)+len(checks) == 0 {
		return false
	}
	if isSlow || lacksValue {
		quick.Column.Default, quick.Column.Generation, quick.Column.NotNull = "", "", false
	}
	r.plain = append(r.plain, f.addition(table, column, quick.Describe()))

	alter := "ALTER TABLE " + table + " ALTER " + name
	switch {
	case was.Generation == schema.Stored:
		r.advice = "add a plain column, keep it up to date with a trigger, and fill it in the background"
		f.addKeptInStep(r, table, name, f.sql(was.Default))
	case lacksValue:
		r.advice = "give it a constant default; or add it as it is here, with a marked UPDATE that fills it before " +
			"the last step"
	case isSlow:
		value := f.addSequence(r, table, column)
		r.plain = append(r.plain, alter+" SET DEFAULT "+value)
		r.marked = append(r.marked, "UPDATE "+table+" SET "+name+" = "+value+" WHERE "+name+" IS NULL")
	}
	if isSlow && len(f.use.Key) == 0 {
		r.advice = "give the table a primary key, by which it can be filled in batches; then " + r.advice
	}
	if (isSlow || lacksValue) && was.NotNull {
		r.marked = append(r.marked, alter+" SET NOT NULL")
	}
	for _, check := range checks {
		f.addConstraint(r, table, nameOfCheck(column, check), f.checkOn(name, check.Constraint))
	}
	for _, e := range constraints {
		f.addPart(r, table, e)
	}
	return true
}

// baseTypeOf replaces a column's domain with the domain's base type, and returns the
// domain's checks. It does so only if the table was rewritten: the server rewrites a
// table to test those checks, even on nulls.
func (f *fixer) baseTypeOf(column *schema.Object) (checks []*schema.Object) {
	domain := f.upgrade.After[schema.Key{Kind: schema.Domain, Name: column.Type}]
	if domain == nil || !f.use.Rewritten {
		return nil
	}
	for _, part := range f.upgrade.After.Parts()[domain.Name] {
		if part.Kind == schema.Constraint {
			checks = append(checks, part)
		}
	}
	column.Type = domain.Type
	column.Column.Default = cmp.Or(column.Column.Default, domain.Domain.Default)
	column.Column.NotNull = column.Column.NotNull || domain.Domain.NotNull
	return checks
}

// addSequence creates the sequence of a serial or identity column, and returns the
// expression that fills the column.
func (f *fixer) addSequence(r *recipe, table string, column *schema.Object) (value string) {
	var owned *schema.Object
	for _, object := range f.upgrade.After {
		if object.Sequence != nil && object.Sequence.OwnedBy == column.Name {
			owned = object
		}
	}
	if owned == nil {
		return f.sql(column.Column.Default)
	}
	name, sequence := localName(column), f.sql(owned.Name)
	if column.Column.IsIdentity() {
		sequence = quoteName(owned.Local + "_fill")
	}
	options := fmt.Sprintf("START %d INCREMENT %d", owned.Sequence.Start, owned.Sequence.Increment)
	r.plain = append(r.plain, fmt.Sprintf("CREATE SEQUENCE %s%s AS %s %s OWNED BY %s.%s",
		f.guard("IF NOT EXISTS "), sequence, owned.Type, options, strings.TrimPrefix(table, "ONLY "), name))
	value = "nextval(" + sqltext.Postgres.QuoteText(sequence) + ")"
	if column.Column.IsIdentity() {
		alter := "ALTER TABLE " + table + " ALTER " + name
		r.later = append(r.later, alter+" DROP DEFAULT",
			fmt.Sprintf("%s ADD GENERATED %s AS IDENTITY (%s)", alter, column.Column.Generation, options),
			fmt.Sprintf("SELECT setval(%s, %s)", sqltext.Postgres.QuoteText(f.sql(owned.Name)), value),
			"DROP SEQUENCE "+sequence)
	}
	return value
}

// addRetyped adds a column of the new type beside the old one.
func (f *fixer) addRetyped(r *recipe, table, column, dataType, using string) {
	r.advice = "add a column of the new type, fill it in the background, and move the application over to it " +
		"(pawl diff writes the whole change, with the swap of the two)"
	if len(f.use.Key) == 0 {
		r.advice = "give the table a primary key, by which it can be filled in batches; then " + r.advice
	}
	name := quoteName(wordsOf(column)[0] + "_new")
	r.plain = append(r.plain, "ALTER TABLE "+table+" ADD "+f.guard("IF NOT EXISTS ")+name+" "+dataType)
	f.addKeptInStep(r, table, name, cmp.Or(using, column))
}

// addKeptInStep fills a column from the other columns: by a trigger in new rows, and by
// background work in existing rows.
func (f *fixer) addKeptInStep(r *recipe, table, column, value string) {
	tokens := slices.Collect(sqltext.Postgres.Tokens(table))
	alias := tokens[len(tokens)-1]
	trigger, replace := quoteName(alias.Name()+"_fill_"+wordsOf(column)[0]), f.guard("OR REPLACE ")
	body := fmt.Sprintf("\nBEGIN\n  SELECT %s INTO NEW.%s FROM (SELECT NEW.*) %s;\n  RETURN NEW;\nEND ",
		value, column, alias.Text)
	r.plain = append(r.plain,
		fmt.Sprintf("CREATE %sFUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %s",
			replace, trigger, pgddl.QuoteBody(body)),
		fmt.Sprintf("CREATE %sTRIGGER %s BEFORE INSERT OR UPDATE ON %s FOR EACH ROW EXECUTE FUNCTION %[2]s()",
			replace, trigger, strings.TrimPrefix(table, "ONLY ")))
	r.marked = append(r.marked, "UPDATE "+table+" SET "+column+" = "+value)
}
