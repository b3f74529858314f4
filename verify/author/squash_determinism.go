package author

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// checkRepeatable refuses a history whose result depends on when or where it runs. It
// runs the history a second time: later, in a database with another name, and in a time
// zone where the date is different.
func (s *squashing) checkRepeatable(ctx context.Context, original built) error {
	excused := func(table, column string) bool { return matches(s.Freeze, table, column) }
	again, err := s.build(ctx, s.history, original.zoneOnAnotherDay)
	if err != nil {
		return fmt.Errorf("%w: the history fails when it is run again: %w", ErrNotProved, err)
	}
	frozen := schema.NewPattern(s.Freeze...)
	differences := schema.Diff(again.schema.Without(frozen.Matches), original.schema.Without(frozen.Matches))
	if len(differences) > 0 {
		return fmt.Errorf("the schema depends on the clock or the time zone (--freeze NAME keeps an object as it is): %w",
			notProved("a second run", "the first", differences))
	}
	names := original.contents.differences(again.contents, excused)
	for _, table := range original.contents.tables {
		if table.copied && !excused(table.name, "") {
			names = append(names, s.suspects(table, original.schema, names)...)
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

// These functions can give the same answer in both runs, and a different one in
// production. The clock's functions do so if their value is rounded.
var (
	clock = []string{
		"now", "current_timestamp", "current_date", "localtimestamp", "clock_timestamp", "statement_timestamp",
		"transaction_timestamp",
	}
	surroundings = []string{
		"current_user", "session_user", "current_role", "current_setting", "current_schema",
		"inet_server_addr", "inet_server_port", "inet_client_addr", "pg_read_file",
	}
)

func wordsOf(sql string) sqlwords.Words { return sqlwords.Of(sqltext.Statement{SQL: sql}) }

func asksSurroundings(words sqlwords.Words) bool {
	return words.Has(surroundings...) || words.HasPhrase("version", "(")
}

// suspects names what may vary even though the two runs agree. That is any column whose
// default reads the clock or the environment. It is the whole table if a statement that
// writes to it reads those, and no column's default accounts for that.
func (s *squashing) suspects(table *tableRows, snapshot schema.Snapshot, known []string) (names []string) {
	if slices.Contains(known, table.name) {
		return nil
	}
	var clockExplained, surroundingsExplained bool
	for i, column := range table.columns {
		name, words, isTime := table.name+"."+column.Name, wordsOf(column.Default), column.Category == "D"
		filled := slices.ContainsFunc(table.rows, func(row []*string) bool { return row[i] != nil })
		switch {
		case matches(s.Freeze, table.name, column.Name):
			clockExplained, surroundingsExplained = true, surroundingsExplained || !isTime
		case slices.Contains(known, name):
			clockExplained = true
		case filled && (asksSurroundings(words) || !isTime && words.Has(clock...)):
			names = append(names, name)
		}
	}
	statements, functions := s.writersOf(table.name, snapshot)
	asksClock := func(words sqlwords.Words) bool { return words.Has(clock...) }
	if !clockExplained && slices.ContainsFunc(statements, asksClock) ||
		!surroundingsExplained && slices.ContainsFunc(slices.Concat(statements, functions), asksSurroundings) {
		return append(names, table.name)
	}
	return names
}

// writersOf returns the words of the statements and functions that may have written a table's rows.
func (s *squashing) writersOf(table string, snapshot schema.Snapshot) (statements, functions []sqlwords.Words) {
	writes := func(words sqlwords.Words) bool {
		return words.Has(localName(table)) && words.Has("insert", "update", "merge")
	}
	for _, m := range s.replaced {
		for _, statement := range m.Up.Statements {
			if !statement.StartsWith(dialect, "insert", "update", "merge", "with", "do") {
				continue
			} else if words := sqlwords.Of(statement); writes(words) {
				statements = append(statements, words)
			}
		}
	}
	for _, o := range snapshot {
		if o.Function != nil && writes(wordsOf(o.Function.Body)) {
			functions = append(functions, wordsOf(o.Function.Body))
		}
		for _, key := range o.Needs {
			if called := snapshot[key]; o.Trigger != nil && o.Parent == table && called != nil && called.Function != nil {
				functions = append(functions, wordsOf(called.Function.Body))
			}
		}
	}
	return statements, functions
}

// recompute replaces values by the column's default, in the unsteady columns that
// Recompute matches. It replaces each value that the second run did not repeat. If the
// second run repeated them all, they are taken to be what the default gives in this
// environment, and all are replaced.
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
