package author

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// checkRepeatable refuses a history whose result depends on when or where it runs. It
// runs the history again: later, under another database's name, and where the date is another.
func (s *squashing) checkRepeatable(ctx context.Context, original built) error {
	excused := func(table, column string) bool { return matches(s.Freeze, table, column) }
	again, err := s.build(ctx, s.history, original.zoneOnAnotherDay)
	if err != nil {
		return fmt.Errorf("%w: the history fails when it is run again: %w", ErrNotProved, err)
	}
	frozen := schema.NewPattern(s.Freeze...)
	differences := schema.Diff(again.schema.Without(frozen.Matches), original.schema.Without(frozen.Matches))
	if len(differences) > 0 {
		return fmt.Errorf("the schema depends on the clock or the time zone, and --freeze NAME keeps an object as it is now: %w",
			notProved("a second run", "the first", differences))
	}
	names := original.contents.differences(again.contents, excused)
	for _, table := range original.contents.tables {
		if table.copied && !excused(table.name, "") {
			names = append(names, s.suspects(table, names, excused)...)
		}
	}
	for _, table := range original.contents.tables {
		if err := s.recompute(table, again.contents, names); err != nil {
			return err
		}
	}
	if names = slices.DeleteFunc(names, func(name string) bool { return s.recomputed[name] }); len(names) == 0 {
		return nil
	}
	for i, name := range names {
		names[i] = shorten(name, original.home)
	}
	return fmt.Errorf("%w: the rows in %s depend on the clock, on chance or on the environment: "+
		"pass --recompute TABLE.COLUMN to give a column its default on each new database, "+
		"or --freeze TABLE[.COLUMN] to keep the values that they have here", ErrNotProved, strings.Join(names, ", "))
}

// surroundings are the functions whose answers can be the same in both runs, and another in production.
var surroundings = []string{
	"now", "current_timestamp", "current_date", "localtimestamp", "clock_timestamp", "statement_timestamp",
	"transaction_timestamp", "current_user", "session_user", "current_role", "current_setting",
	"inet_server_addr", "inet_server_port", "inet_client_addr", "pg_read_file",
}

func asksSurroundings(sql string) bool {
	words := rehearsal.WordsOf(sqltext.Statement{SQL: sql})
	return words.HasPhrase("version", "(") || words.Has(surroundings...)
}

// suspects returns what a second run cannot clear: a column whose default asks about the surroundings,
// or else the table, if a statement that writes to it asks and no column of it is known to be the reason.
func (s *squashing) suspects(table *tableRows, known []string, excused func(table, column string) bool) (names []string) {
	explained := false
	for i, column := range table.columns {
		name := table.name + "." + column.Name
		filled := slices.ContainsFunc(table.rows, func(row []*string) bool { return row[i] != nil })
		if excused(table.name, column.Name) || slices.Contains(known, name) {
			explained = true
		} else if filled && !slices.Contains(known, table.name) && column.Category != "D" && asksSurroundings(column.Default) {
			names, explained = append(names, name), true
		}
	}
	if explained || slices.Contains(known, table.name) {
		return names
	}
	local := localName(table.name)
	for _, m := range s.replaced {
		for _, statement := range m.Up.Statements {
			writes := slices.ContainsFunc([]string{"insert", "update", "merge", "with", "do"}, func(word string) bool {
				return statement.HasPrefix(dialect, word)
			})
			if writes && rehearsal.WordsOf(statement).Has(local) && asksSurroundings(statement.SQL) {
				return []string{table.name}
			}
		}
	}
	return nil
}

// recompute leaves to the default, in the unsteady columns for which that was asked, each value that the
// second run did not repeat. If it repeated them all, they are the default's own answer in these surroundings.
func (s *squashing) recompute(table *tableRows, again contents, unsteady []string) error {
	for i, column := range table.columns {
		name := table.name + "." + column.Name
		if !table.copied || !slices.Contains(unsteady, name) || !matches(s.Recompute, table.name, column.Name) {
			continue
		} else if column.Default == "" {
			return fmt.Errorf("%s has no default to recompute: freeze it, or first give it one in a migration", name)
		}
		repeated := map[string]bool{}
		other := again.tables[slices.IndexFunc(again.tables, func(t *tableRows) bool { return t.name == table.name })]
		for _, line := range other.sorted(i) {
			repeated[line] = true
		}
		varies := func(row []*string) bool { return !repeated[table.values(row, []int{i})] }
		someVary := slices.ContainsFunc(table.rows, varies)
		for _, row := range table.rows {
			if varies(row) || !someVary && row[i] != nil {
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

// refuseVariables finds a statement that is not as its file has it, since a variable or a template has been
// filled in. The squashed file would hold this environment's value, which may be a secret.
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
