package author

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// checkRepeatable refuses a history whose result depends on when or where it runs. It
// runs the history a second time: later, in a database with another name and locale, and with
// other settings, such as a time zone where the date is different. In a third run, the server seems to be another one,
// in another year.
func (s *squashing) checkRepeatable(ctx context.Context, original built) error {
	// The file does not hold a generated column's values, so they may follow the server.
	excused := func(table, column string) bool {
		return matches(s.Freeze, table, column) || original.generated(table, column) != nil
	}
	other, settings := s.otherPlace()
	again, err := s.build(ctx, s.history, other)
	if err != nil {
		return fmt.Errorf("%w: the history fails when it is run again with other values for %s: "+
			"pass --freeze and one of those names, to keep what it gives here: %w", ErrNotProved, settings, err)
	}
	frozen := schema.NewPattern(s.Freeze...)
	differences := schema.Diff(again.schema.Without(frozen.Matches), original.schema.Without(frozen.Matches))
	if len(differences) > 0 {
		return fmt.Errorf("the schema depends on the clock or a setting (--freeze NAME keeps an object as it is): %w",
			notProved("a second run", "the first", differences))
	}
	names := original.contents.differences(again.contents, excused)
	directory, w := s.elsewhere()
	if len(w.wrapped) > 0 || other.lastLocale != "" {
		other.locale, other.first = cmp.Or(other.lastLocale, other.locale), other.first+w.views
		if again, err = s.build(ctx, directory, other); err != nil {
			return fmt.Errorf("%w: the history fails with other values for %s: pass --freeze and one of those names, "+
				"or a statement's FILE:LINE, to keep what it gives here: %w", ErrNotProved, w.names(), err)
		}
		w.restoreText(again.contents)
		names = append(names, without(original.contents.differences(again.contents, excused), names)...)
	}
	for _, table := range original.contents.tables {
		if err := s.recompute(table, again.contents, names); err != nil {
			return err
		}
	}
	if names = slices.DeleteFunc(names, func(name string) bool { return s.recomputed[name] }); len(names) == 0 {
		return cmp.Or(s.compareOutlines(w, original, again), s.refuseLocalConstants(original))
	}
	for i, name := range names {
		names[i] = shorten(name, original.home)
	}
	return fmt.Errorf("%w: the rows in %s depend on the clock, on chance or on the environment "+
		"(such as the locale or a setting): "+
		"pass --recompute TABLE.COLUMN to give a column its default on each new database, "+
		"or --freeze TABLE[.COLUMN] to keep the values that they have here", ErrNotProved, strings.Join(names, ", "))
}

// compareOutlines refuses an object that only one of two runs has made.
func (s *squashing) compareOutlines(w *wrapper, original, again built) error {
	isFrozen := schema.NewPattern(s.Freeze...).Matches
	here, there := w.outline(original.schema.Without(isFrozen)), w.outline(again.schema.Without(isFrozen))
	for _, line := range slices.Concat(slices.Sorted(maps.Keys(here)), slices.Sorted(maps.Keys(there))) {
		if here[line] != there[line] {
			// The statement's place, if its words show it, is the more useful error.
			return cmp.Or(s.refuseConditions(original), fmt.Errorf("%w: whether the history makes the %s depends on "+
				"%s: pass --freeze and one of those names, or a statement's FILE:LINE, to keep what it makes here",
				ErrNotProved, line, w.names()))
		}
	}
	return nil
}

// An amount of money, as the server prints it in a definition.
const moneyConstant = "'::money"

// refuseLocalConstants looks at the result for what no other run can vary. The server turns 'today' into a date
// as it reads it, however the word was put together, and a history may set its own time zone. So a date
// near the server's own is taken to come from the clock, unless a migration spells it out.
func (s *squashing) refuseLocalConstants(original built) error {
	isFrozen := func(name string) bool { return slices.Contains(s.Freeze, name) }
	sql := strings.Join(slices.Collect(maps.Values(s.history)), "\n")
	marks := map[string]string{}
	for _, day := range original.days {
		if !strings.Contains(sql, day) && !slices.ContainsFunc([]string{"now", "today", "tomorrow", "yesterday"}, isFrozen) {
			marks[day] = "today"
		}
	}
	if !isFrozen("money") {
		marks[moneyConstant] = "money"
	}
	var found []string
	look := func(text, where string) {
		for mark, name := range marks {
			if strings.Contains(text, mark) {
				found = append(found, fmt.Sprintf("%s (or --freeze %s)", shorten(where, original.home), name))
			}
		}
	}
	for key, o := range original.schema.Without(schema.NewPattern(s.Freeze...).Matches) {
		// The server has not read the text of a function's body, and the setup's objects stay out of the file.
		if before := original.before[key]; (o.Function == nil || o.Function.Parsed) && (before == nil || !before.Same(o)) {
			look(o.Describe(), o.Name)
		}
	}
	delete(marks, moneyConstant)
	for _, table := range original.contents.tables {
		for i, column := range table.columns {
			name := table.name + "." + column.Name
			if table.copied && !column.Generated && !s.recomputed[name] && !matches(s.Freeze, table.name, column.Name) {
				look(strings.Join(table.sorted(i), ""), name)
			}
		}
	}
	if len(found) == 0 {
		return nil
	}
	slices.Sort(found)
	return fmt.Errorf("%w: the history leaves a date that may come from the clock, "+
		"or an amount of money as this locale reads it, in %s: pass --freeze and each name, to keep what it has here",
		ErrNotProved, strings.Join(slices.Compact(found), ", "))
}

// recompute replaces values by the column's default, in the unsteady columns that
// Recompute matches. It replaces each value that the other run did not repeat.
func (s *squashing) recompute(table *tableRows, again contents, unsteady []string) error {
	for i, column := range table.columns {
		name := table.name + "." + column.Name
		if !table.copied || !slices.Contains(unsteady, name) || !matches(s.Recompute, table.name, column.Name) {
			continue
		} else if column.Default == "" {
			return fmt.Errorf("%s has no default to recompute: freeze it, or first give it one in a migration", name)
		}
		repeated := map[string]bool{}
		for _, other := range again.tables {
			if other.name == table.name && len(other.columns) == len(table.columns) {
				for _, line := range other.sorted(i) {
					repeated[line] = true
				}
			}
		}
		for _, row := range table.rows {
			if !repeated[table.values(row, []int{i})] {
				row[i] = byDefault
			}
		}
		s.recomputed[name] = true
	}
	return nil
}

// matches reports whether a pattern selects a table, or that column of it if one is given.
func matches(patterns []string, table, column string) bool {
	pattern, inSchema := schema.NewPattern(patterns...), nameParts(table)[0]
	return pattern.Matches(&schema.Object{Name: table, Schema: inSchema}) ||
		column != "" && pattern.Matches(&schema.Object{Name: table + "." + column, Schema: inSchema})
}

// refuseVariables returns an error for a statement in which a variable or a template has
// been filled in. The squashed file would hold this environment's value, which may be a
// secret.
func (s *squashing) refuseVariables(m verify.Migration) error {
	if s.FreezeVars || len(m.Files) == 0 {
		return nil
	}
	rest := strings.ReplaceAll(s.files[m.Files[0]], "\r\n", "\n")
	for _, statement := range m.Up.Statements {
		written := strings.ReplaceAll(statement.Unbound().SQL, "\r\n", "\n")
		_, after, isAsWritten := strings.Cut(rest, written)
		_, hasVariable := dialect.Bind(sqltext.Statement{SQL: written}, nil)
		if rest = after; !isAsWritten || hasVariable != nil && !strings.Contains(s.Prologue, written) {
			return fmt.Errorf("%w: %s:%d depends on a variable or a template, and the squashed file would hold the value "+
				"that it has here: squash through an earlier version, copy the statement into a --prologue, or pass --freeze-vars",
				ErrNotProved, statement.File, statement.Line)
		}
	}
	return nil
}
