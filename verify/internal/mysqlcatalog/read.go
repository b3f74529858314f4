// Package mysqlcatalog reads a schema from the current database of MySQL 8 or MariaDB.
//
// It goes by the server's own SHOW CREATE statements, as mysqldump does. It leaves out definers,
// privileges, and the next number of an AUTO_INCREMENT column.
package mysqlcatalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/reading"
	"github.com/pawlmigrate/pawl/verify/schema"
)

const dialect = sqltext.MySQL

// Read returns as much of the schema as the account can see. [CheckPrivileges] says whether that is all.
func Read(ctx context.Context, conn driver.Querier) (schema.Snapshot, error) {
	roots, err := new(Reader).Roots(ctx, conn, Everything)
	return reading.Snapshot(roots), err
}

// Reader reads one database repeatedly, and rereads only what may have changed. The zero
// value is ready to use.
type Reader struct {
	roots map[schema.Key][]*schema.Object
}

// Stale reports whether a word, in lower case, may have been in a statement that has run since the last read.
type Stale func(word string) bool

// Everything is a [Stale] that is true of every word. Use it after a change that could be anywhere.
func Everything(string) bool { return true }

// noLimit overrides the session's sql_select_limit.
const noLimit = " LIMIT 18446744073709551615"

// Roots returns each table, view, sequence, routine and event, followed by its parts. It
// reads only those that are new or whose names are stale. For the others it returns the
// same slices as the last call did.
func (r *Reader) Roots(ctx context.Context, conn driver.Querier, stale Stale) (map[schema.Key][]*schema.Object, error) {
	roots := map[schema.Key][]*schema.Object{}
	err := r.readRelations(ctx, conn, stale, roots)
	if err == nil {
		err = r.readPrograms(ctx, conn, stale, roots)
	}
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	r.roots = roots
	return roots, nil
}

// Altered is like [Reader.Roots], after a statement that can only have altered relations. It
// does not list the relations again.
func (r *Reader) Altered(
	ctx context.Context, conn driver.Querier, stale Stale,
) (map[schema.Key][]*schema.Object, error) {
	roots := maps.Clone(r.roots)
	for key, objects := range r.roots {
		if key.Kind == schema.Function || key.Kind == schema.Other || !isStale(objects, stale) {
			continue
		}
		var err error
		if roots[key], err = r.readRelation(ctx, conn, reading.Root(key.Kind, objects[0].Local), stale); err != nil {
			return nil, fmt.Errorf("read the catalog: %v: %w", key, err)
		}
	}
	r.roots = roots
	return roots, nil
}

func (r *Reader) readRelations(ctx context.Context, conn driver.Querier, stale Stale, roots rootMap) error {
	answers, err := conn.Query(ctx, "SHOW FULL TABLES")
	if err != nil {
		return err
	}
	kinds := map[string]schema.Kind{"VIEW": schema.View, "SEQUENCE": schema.Sequence}
	for _, row := range answers[0] {
		if strings.HasPrefix(row[1], "TEMPORARY") {
			continue
		}
		root := reading.Root(cmp.Or(kinds[row[1]], schema.Table), row[0])
		key := root.Key()
		if roots[key] = r.roots[key]; roots[key] != nil && !isStale(roots[key], stale) {
			continue
		}
		if roots[key], err = r.readRelation(ctx, conn, root, stale); err != nil {
			return fmt.Errorf("%v: %w", key, err)
		}
	}
	return nil
}

func (r *Reader) readRelation(
	ctx context.Context, conn driver.Querier, root *schema.Object, stale Stale,
) ([]*schema.Object, error) {
	switch root.Kind {
	case schema.View:
		return readView(ctx, conn, root)
	case schema.Sequence:
		return readSequence(ctx, conn, root)
	}
	// Asking for a table's triggers costs several times as much as asking for its definition.
	mayHaveTriggers := stale("trigger") || stale("rename") ||
		slices.ContainsFunc(r.roots[root.Key()], func(o *schema.Object) bool { return o.Kind == schema.Trigger })
	return readTable(ctx, conn, root, mayHaveTriggers)
}

type rootMap = map[schema.Key][]*schema.Object

// isStale reports whether a root must be read again. Its own name is not enough: a
// trigger is dropped without naming its table, and a foreign key changes when what it
// refers to is renamed.
func isStale(objects []*schema.Object, stale Stale) bool {
	return slices.ContainsFunc(objects, func(o *schema.Object) bool {
		if o.Constraint.Is(schema.ForeignKey) && (stale("rename") || stale("change")) {
			return stale(strings.ToLower(strings.Trim(o.Constraint.References.Table, `"`)))
		}
		return (o.Parent == "" || o.Kind == schema.Trigger) && stale(strings.ToLower(o.Local))
	})
}

func readView(ctx context.Context, conn driver.Querier, view *schema.Object) ([]*schema.Object, error) {
	answers, err := conn.Query(ctx, "SHOW CREATE VIEW "+dialect.QuoteName(view.Local), "SELECT DATABASE()",
		"SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = "+
			dialect.QuoteText(view.Local)+" ORDER BY ordinal_position"+noLimit)
	if err != nil {
		return nil, err
	}
	// The server names the database in a view whose tables are gone.
	sql := strings.ReplaceAll(inBackticks(answers[0][0][1]), dialect.QuoteName(answers[1][0][0])+".", "")
	c := tokensOf(sql)
	view.View = &schema.ViewDef{}
	for len(c) > 0 && !c.Accept("view") {
		switch {
		case c.Accept("algorithm", "=") && !c.At("undefined"):
			view.View.Options = append(view.View.Options, "algorithm="+c.Next().Name())
		case c.Accept("security", "invoker"):
			view.View.Options = append(view.View.Options, "security_invoker=true")
		default:
			c.Next()
		}
	}
	c.SkipPast("as")
	view.View.Query = c.TextIn(sql)
	if option := checkOption.FindStringSubmatch(view.View.Query); option != nil {
		view.View.Query = strings.TrimSuffix(view.View.Query, option[0])
		view.View.Options = append(view.View.Options, "check_option="+strings.ToLower(option[1]))
	}
	slices.Sort(view.View.Options)

	objects := []*schema.Object{view}
	for i, row := range answers[2] {
		column := reading.Part(view, schema.Column, row[0])
		column.Position, column.Column = float64(i+1), &schema.ColumnDef{}
		objects = append(objects, column)
	}
	return objects, nil
}

var checkOption = regexp.MustCompile(` WITH (CASCADED|LOCAL) CHECK OPTION$`)

func readSequence(ctx context.Context, conn driver.Querier, sequence *schema.Object) ([]*schema.Object, error) {
	answers, err := conn.Query(ctx,
		"SELECT start_value, increment, minimum_value, maximum_value, cache_size, cycle_option FROM "+
			dialect.QuoteName(sequence.Local))
	if err != nil {
		return nil, err
	}
	number := func(i int) int64 {
		n, _ := strconv.ParseInt(answers[0][0][i], 10, 64) // One that is too large counts as the largest.
		return n
	}
	sequence.Type = "bigint"
	sequence.Sequence = &schema.SequenceDef{
		Start: number(0), Increment: number(1), Min: number(2), Max: number(3), Cache: number(4), Cycle: number(5) != 0,
	}
	return []*schema.Object{sequence}, nil
}

func tokensOf(sql string) sqlparse.Cursor {
	return slices.Collect(sqltext.Statement{SQL: sql}.Tokens(dialect))
}

// inBackticks replaces the double quotes of ANSI_QUOTES mode by backticks. That is safe,
// since the server puts only names in double quotes.
func inBackticks(sql string) string {
	var text strings.Builder
	done := 0
	for token := range dialect.Tokens(sql) {
		if token.Kind == sqltext.String && token.Text[0] == '"' {
			text.WriteString(sql[done:token.Offset] + dialect.QuoteName(token.Value()))
			done = token.Offset + len(token.Text)
		}
	}
	return text.String() + sql[done:]
}
