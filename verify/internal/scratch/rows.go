package scratch

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// Rows has the rows of each table that has any, by the table's qualified name. A row maps
// each column's name to its value as JSON.
type Rows map[string][]map[string]json.RawMessage

// Rows reads the tables of a snapshot. It returns nil for a [Lent] database.
func (db *Database) Rows(ctx context.Context, snapshot schema.Snapshot) (Rows, error) {
	if db.conn == nil {
		return nil, nil
	}
	const listTables = `SELECT format('%I.%I', nspname, relname)
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE c.oid >= 16384 AND relkind = 'r' AND relpersistence <> 't' AND pg_relation_size(c.oid) > 0
			AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')`
	listed, _ := db.conn.Query(ctx, listTables)
	tables, err := pgx.CollectRows(listed, pgx.RowTo[string])
	if err != nil {
		return nil, err
	}
	all := Rows{}
	for _, table := range tables {
		if snapshot.Relation(table) == nil {
			continue
		}
		rows, _ := db.conn.Query(ctx, "SELECT to_jsonb(t.*) FROM ONLY "+table+" t")
		if all[table], err = pgx.CollectRows(rows, pgx.RowTo[map[string]json.RawMessage]); err != nil {
			return nil, fmt.Errorf("read %s: %w", table, err)
		}
	}
	return all, nil
}

// RowDifference is a table whose rows differ between a fresh install and an upgraded database.
type RowDifference struct {
	Table *schema.Object

	// OnlyFresh and OnlyUpgraded are the rows that the other database lacks, as text.
	OnlyFresh, OnlyUpgraded []string
}

// Example describes one row from each side that has one.
func (d RowDifference) Example() string {
	var sides []string
	if len(d.OnlyFresh) > 0 {
		sides = append(sides, "only a fresh install has "+d.OnlyFresh[0])
	}
	if len(d.OnlyUpgraded) > 0 {
		sides = append(sides, "only an upgraded database has "+d.OnlyUpgraded[0])
	}
	return strings.Join(sides, ", and ")
}

// CompareRows compares the rows of a fresh install, whose schema is wanted, with those of an upgraded
// database. If they differ it calls again for a second fresh install, and passes over whatever differs
// between those two, such as a time. It also passes over numbers from a sequence, which an upgrade may skip.
func CompareRows(wanted schema.Snapshot, fresh, upgraded Rows, again func() (Rows, error)) ([]RowDifference, error) {
	names := slices.Concat(slices.Collect(maps.Keys(fresh)), slices.Collect(maps.Keys(upgraded)))
	var differences []RowDifference
	var second Rows
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		table := wanted.Relation(name)
		if table == nil {
			continue
		}
		// A column that only one side has is a difference in the schema.
		columns := fresh.columns(name, upgraded)
		if slices.Equal(fresh.lines(name, columns...), upgraded.lines(name, columns...)) {
			continue
		}
		if second == nil {
			var err error
			if second, err = again(); err != nil {
				return nil, err
			}
		}
		columns = slices.DeleteFunc(columns, func(column string) bool {
			return !slices.Equal(fresh.lines(name, column), second.lines(name, column)) ||
				isNumbered(wanted, name, column, map[string]bool{})
		})
		ours, theirs := fresh.lines(name, columns...), upgraded.lines(name, columns...)
		if len(fresh[name]) == len(second[name]) && !slices.Equal(ours, theirs) {
			differences = append(differences, RowDifference{table, surplus(ours, theirs), surplus(theirs, ours)})
		}
	}
	return differences, nil
}

// columns returns those of a table's columns that are in each database where it has rows.
func (r Rows) columns(table string, other Rows) []string {
	rows := slices.Concat(r[table], other[table])
	if len(rows) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(rows[0])), func(column string) bool {
		return rows[len(rows)-1][column] == nil
	})
}

func (r Rows) lines(table string, columns ...string) (lines []string) {
	for _, row := range r[table] {
		values := make([]string, len(columns))
		for i, column := range columns {
			values[i] = column + " = " + string(row[column])
		}
		lines = append(lines, "("+strings.Join(values, ", ")+")")
	}
	slices.Sort(lines)
	return lines
}

func surplus(lines, others []string) (extra []string) {
	counts := map[string]int{}
	for _, line := range others {
		counts[line]++
	}
	for _, line := range lines {
		if counts[line]--; counts[line] < 0 {
			extra = append(extra, line)
		}
	}
	return extra
}

// isNumbered reports whether a column draws on a sequence, or refers to one that does.
func isNumbered(s schema.Snapshot, table, column string, seen map[string]bool) bool {
	if seen[table+"."+column] {
		return false
	}
	seen[table+"."+column] = true
	isSequence := func(key schema.Key) bool { return key.Kind == schema.Sequence }
	for _, o := range s {
		switch {
		case o.Parent != table:
		case o.Column != nil && o.Local == column:
			if o.Column.IsIdentity() || slices.ContainsFunc(o.Column.DefaultNeeds, isSequence) {
				return true
			}
		case o.Constraint.Is(schema.ForeignKey):
			key := o.Constraint.References
			if i := slices.Index(o.Columns(), column); i >= 0 && isNumbered(s, key.Table, key.Columns[i], seen) {
				return true
			}
		}
	}
	return false
}
