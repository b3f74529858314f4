package author

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// syncNames returns the names of a table's trigger and of its function. Triggers fire in
// order of name, and this one must see the row after the others have changed it.
func (s *swap) syncNames(column step) (trigger, function string) {
	table := s.from.Relation(column.Before.Parent)
	last := "zz_" + table.Local
	for _, o := range s.from {
		if o.Kind == schema.Trigger && s.isWithin(o.Parent, table.Name) {
			last = max(last, o.Local)
		}
	}
	inSchema := strings.TrimSuffix(s.table(column), quotedLike(table))
	return derived(last, "_sync"), inSchema + derived(table.Local, "_sync_new_columns")
}

func (s *swap) expand(ctx context.Context, plain []step) ([]step, error) {
	steps, background := s.newTypes(plain), []step(nil)
	for _, columns := range s.tables() {
		table := s.table(columns[0])
		var assignments, fills []string
		for _, column := range columns {
			definition := s.short(column.After.Type)
			if collation := column.After.Column.Collation; collation != "" {
				definition += " COLLATE " + collation
			}
			steps = append(steps, statement("ALTER TABLE %s ADD COLUMN %s %s", table, s.newName(column), definition).
				explained("This will take the place of %s, in the next migration.", oldName(column)))
			inTrigger, inUpdate := s.conversion(column)
			assignments, fills = append(assignments, inTrigger), append(fills, s.newName(column)+" = "+inUpdate)
		}
		trigger, function := s.syncNames(columns[0])
		body := "\nBEGIN\n    " + strings.Join(assignments, ";\n    ") + ";\n    RETURN NEW;\nEND\n"
		steps = append(steps,
			statement("CREATE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql%s AS %s",
				function, s.settingsOf(columns), pgddl.QuoteBody(body)),
			statement("CREATE TRIGGER %s BEFORE INSERT OR UPDATE ON %s\n    FOR EACH ROW EXECUTE FUNCTION %s()",
				trigger, table, function).
				explained("Triggers fire in order of name, and this one has to be the last."),
			statement("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", table, trigger))
		quiet, err := s.quietTriggers(columns[0].Before.Parent)
		if err != nil {
			return nil, err
		}
		steps = append(steps, quiet...)
		background = append(background, statement("UPDATE %s SET %s", table, strings.Join(fills, ", ")).inBackground())
	}
	for _, column := range s.columns {
		if column.Before.Column.NotNull && column.After.Column.NotNull {
			background = append(background,
				statement("ALTER TABLE %s ALTER COLUMN %s SET NOT NULL", s.table(column), s.newName(column)).inBackground())
		}
	}
	steps = append(steps, background...)

	// An index or constraint that also needs a column or a function from the next migration
	// is built in that migration.
	fits := s.carried[:0:0]
	err := s.bench.trying(ctx, slices.Concat(s.base, steps), func() error {
		for _, o := range s.carried {
			build := s.build(o)
			if s.bench.exec(ctx, "SAVEPOINT build; "+build.SQL) == nil {
				fits, steps = append(fits, o), append(steps, build)
			} else if err := s.bench.exec(ctx, "ROLLBACK TO build"); err != nil {
				return err
			}
		}
		return nil
	})
	s.carried = fits
	return steps, err
}

// newTypes returns the plain steps that create what the new columns' types need.
func (s *swap) newTypes(plain []step) (steps []step) {
	needed := map[string]bool{}
	var need func(keys []schema.Key)
	need = func(keys []schema.Key) {
		for _, key := range keys {
			if o := s.wanted[key]; o != nil && s.from[key] == nil && !needed[key.Name] {
				needed[key.Name] = true
				need(o.Needs)
			}
		}
	}
	for _, column := range s.columns {
		// An object that only the column's default needs can wait for the swap.
		need(slices.DeleteFunc(slices.Clone(column.After.Needs), func(key schema.Key) bool {
			return key.Kind == schema.Function || key.Kind == schema.Sequence
		}))
	}
	for _, change := range plain {
		if o := change.After; change.Action == pgddl.Creates && o != nil && (needed[o.Name] || needed[o.Parent]) {
			steps = append(steps, change)
		}
	}
	return steps
}

// conversion returns the trigger's statement for a column, and the expression that the backfill assigns.
func (s *swap) conversion(column step) (inTrigger, inUpdate string) {
	using := column.Retype.Using
	if using == "" {
		return fmt.Sprintf("NEW.%s := NEW.%s", s.newName(column), oldName(column)), oldName(column)
	} else if strings.HasPrefix(using, oldName(column)+"::") && s.sql.Values[column.After.Name] == "" {
		return fmt.Sprintf("NEW.%s := NEW.%s", s.newName(column), using), using
	}
	return fmt.Sprintf("NEW.%s := (SELECT %s FROM (SELECT NEW.*) AS new_row)", s.newName(column), using), using
}

// settingsOf returns SET clauses that make the trigger convert values as the migration's
// session would, whatever the settings of the session that writes the row.
func (s *swap) settingsOf(columns []step) (clauses string) {
	var settings []string
	if slices.ContainsFunc(columns, func(column step) bool {
		return s.sql.Values[column.After.Name] != "" ||
			!ignoresSettings.MatchString(column.Before.Type) || !ignoresSettings.MatchString(column.After.Type)
	}) {
		settings = []string{"TimeZone", "DateStyle", "IntervalStyle", "extra_float_digits", "bytea_output"}
	}
	if slices.ContainsFunc(columns, func(column step) bool { return column.Retype.Using != "" }) {
		settings = append(settings, "search_path")
	}
	for _, setting := range settings {
		clauses += "\n    SET " + setting + " FROM CURRENT"
	}
	return clauses
}

// ignoresSettings matches the usual types whose values are read and printed alike in every session.
var ignoresSettings = regexp.MustCompile(
	`^(smallint|integer|bigint|numeric|boolean|text|character|character varying|uuid|jsonb?)($|[(\[])`)

// quietTriggers keeps the table's own triggers from firing for the backfill, since they
// might stamp every row as updated. A trigger that lists columns fires only if the UPDATE
// assigns to one of them.
func (s *swap) quietTriggers(table string) (steps []step, err error) {
	parts := s.from.Parts()
	var columns []string
	for _, o := range parts[table] {
		if o.Column != nil {
			columns = append(columns, quotedLike(o))
		}
	}
	for _, o := range slices.SortedFunc(maps.Values(s.from), inOrderOfBuilding) {
		if o.Trigger == nil || !o.Trigger.Fires() || o.Derived || !s.isWithin(o.Parent, table) {
			continue
		}
		sql := pgddl.Create(o, s.sql)
		tokens := slices.Collect(dialect.Tokens(sql))
		event := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is("update") })
		on := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is("on") })
		switch {
		case o.Kind == schema.RewriteRule && event == on+1:
			return nil, fmt.Errorf("%v would apply to the backfill", o)
		case o.Kind == schema.RewriteRule || event < 0 || event > on || tokens[event+1].Is("of"):
			continue
		case slices.ContainsFunc(tokens, func(t sqltext.Token) bool { return t.Is("referencing") }) || o.Trigger.Firing != "":
			return nil, fmt.Errorf("%v would fire for the backfill", o)
		}
		end := tokens[event].Offset + len("update")
		steps = append(steps,
			statement("DROP TRIGGER %s ON %s", quotedLike(o), s.short(o.Parent)).
				explained("Until the swap this trigger names the old columns, so that the backfill does not fire it."),
			statement("%s OF %s%s", sql[:end], strings.Join(columns, ", "), sql[end:]))
	}
	return steps, nil
}

// isWithin reports whether a relation is the table, or a partition of it at any depth.
func (s *swap) isWithin(relation, table string) bool {
	o := s.from.Relation(relation)
	return relation == table || o != nil && len(o.Inherits()) > 0 && s.isWithin(o.Inherits()[0], table)
}

// build returns the statement that creates the copy of an index or a constraint on the new columns.
func (s *swap) build(o *schema.Object) step {
	table, name := s.short(o.Parent), derived(o.Local, s.suffix)
	switch {
	case isPrimaryKey(o):
		// A table can have only one primary key, so the new one is a unique index until the swap.
		return statement("CREATE UNIQUE INDEX %s ON %s %s", name, table,
			strings.TrimPrefix(o.Constraint.Clause, "PRIMARY KEY ")).inBackground()
	case o.Constraint != nil:
		return statement("%s", strings.Replace(pgddl.Create(o, s.sql),
			" CONSTRAINT "+quotedLike(o)+" ", " CONSTRAINT "+name+" ", 1)).inBackground()
	}
	return statement("%s", strings.Replace(pgddl.Create(o, s.sql),
		" INDEX "+quotedLike(o)+" ", " INDEX "+name+" ", 1)).inBackground()
}
