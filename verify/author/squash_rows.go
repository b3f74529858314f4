package author

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// contents is what a database holds apart from its schema.
type contents struct {
	// tables are those that have rows, materialized views and extensions' tables included, in order of name.
	tables []*tableRows

	// sequences has a call of setval for each sequence that has moved.
	sequences []sequenceState
}

type tableRows struct {
	// name is qualified, and quoted where SQL needs it, as are the names of columns.
	name string

	// copied is false if the rows come from elsewhere: a view's query, or an extension's script.
	copied  bool
	columns []rowColumn

	// rows holds the values as text, in the order in which the rows are stored. NULL is nil.
	rows [][]*string
}

// byDefault marks a value in a row that is left to the column's default. It is recognized
// by its address.
var byDefault = new("DEFAULT")

type rowColumn struct {
	Name string

	// Category is PostgreSQL's category for the type, such as N for a number.
	Category string

	Generated, AlwaysIdentity bool
	Default                   string
}

type sequenceState struct {
	Name   string
	Value  int64
	Called bool
}

// exactText makes each value's text read back as the same value, whatever a session has set.
const exactText = `SET LOCAL search_path = ''; SET LOCAL row_security = off; SET LOCAL TimeZone = 'UTC';
	SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'iso_8601'; SET LOCAL extra_float_digits = 3;
	SET LOCAL bytea_output = 'hex'; SET LOCAL lc_monetary = 'C'; SET LOCAL synchronize_seqscans = off`

const listRelations = `SELECT c.oid::regclass::text, c.relkind::text,
	EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e')),
	(SELECT json_agg(json_build_object('Name', quote_ident(attname), 'Category', typcategory,
			'Generated', attgenerated <> '', 'AlwaysIdentity', attidentity = 'a',
			'Default', coalesce(pg_get_expr(adbin, adrelid), typdefault)) ORDER BY attnum)
		FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
		LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
		WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
FROM pg_class c
WHERE c.oid >= 16384 AND c.relkind IN ('r', 'm', 'S') AND c.relpersistence <> 't' AND c.relispopulated
	AND pg_relation_size(c.oid) > 0
ORDER BY c.oid::regclass::text COLLATE "C"`

// readContents reads the rows and sequences of the relations for which keep is true, and
// of those that belong to an extension.
func readContents(ctx context.Context, conn *pgx.Conn, keep func(name string) bool) (c contents, err error) {
	type relation struct {
		Name, Kind  string
		OfExtension bool
		Columns     []rowColumn
	}
	err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, exactText); err != nil {
			return err
		}
		listed, _ := tx.Query(ctx, listRelations)
		relations, err := pgx.CollectRows(listed, pgx.RowToStructByPos[relation])
		if err != nil {
			return err
		}
		for _, r := range relations {
			switch {
			case r.Kind == "S" && keep(r.Name):
				err = c.readSequence(ctx, tx, r.Name)
			case r.Kind != "S" && (keep(r.Name) || r.OfExtension):
				err = c.readTable(ctx, tx, &tableRows{name: r.Name, copied: r.Kind == "r" && !r.OfExtension, columns: r.Columns})
			}
			if err != nil {
				return fmt.Errorf("read %s: %w", r.Name, err)
			}
		}
		return nil
	})
	return c, err
}

func (c *contents) readSequence(ctx context.Context, tx pgx.Tx, name string) error {
	state, moved := sequenceState{Name: name}, false
	query := "SELECT last_value, is_called, is_called OR last_value <> seqstart FROM " + name +
		" s JOIN pg_sequence ON seqrelid = s.tableoid"
	err := tx.QueryRow(ctx, query, pgx.QueryExecModeExec).Scan(&state.Value, &state.Called, &moved)
	if moved {
		c.sequences = append(c.sequences, state)
	}
	return err
}

func (c *contents) readTable(ctx context.Context, tx pgx.Tx, table *tableRows) error {
	// With no formats given, the server sends each value as its type's own text.
	result := tx.Conn().PgConn().ExecParams(ctx, "SELECT * FROM ONLY "+table.name, nil, nil, nil, nil)
	for result.NextRow() {
		row := make([]*string, len(table.columns))
		for i, value := range result.Values() {
			if value != nil {
				row[i] = new(string(value))
			}
		}
		table.rows = append(table.rows, row)
	}
	if len(table.rows) > 0 {
		c.tables = append(c.tables, table)
	}
	_, err := result.Close()
	return err
}

// differences names the columns whose values differ, and the tables and sequences that
// differ in any other way.
func (c contents) differences(other contents, excused func(table, column string) bool) (names []string) {
	tables := map[string]*tableRows{}
	for _, table := range other.tables {
		tables[table.name] = table
	}
	for _, table := range c.tables {
		names = append(names, table.differences(tables[table.name], excused)...)
		delete(tables, table.name)
	}
	for name := range tables {
		if !excused(name, "") {
			names = append(names, name)
		}
	}
	for _, state := range slices.Concat(c.sequences, other.sequences) {
		inBoth := slices.Contains(c.sequences, state) && slices.Contains(other.sequences, state)
		if !inBoth && !excused(state.Name, "") {
			names = append(names, state.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (t *tableRows) differences(other *tableRows, excused func(table, column string) bool) (names []string) {
	switch {
	case excused(t.name, ""):
		return nil
	case other == nil || len(other.rows) != len(t.rows) || len(other.columns) != len(t.columns):
		return []string{t.name}
	}
	var compared []int
	for i, column := range t.columns {
		if excused(t.name, column.Name) {
			continue
		}
		if compared = append(compared, i); !slices.Equal(t.sorted(i), other.sorted(i)) {
			names = append(names, t.name+"."+column.Name)
		}
	}
	if len(names) == 0 && !slices.Equal(t.sorted(compared...), other.sorted(compared...)) {
		return []string{t.name}
	}
	return names
}

// sorted returns a line for each row, with the values of some columns.
func (t *tableRows) sorted(columns ...int) []string {
	lines := make([]string, len(t.rows))
	for i, row := range t.rows {
		lines[i] = t.values(row, columns)
	}
	slices.Sort(lines)
	return lines
}

var plainNumber = regexp.MustCompile(`^(0|-?[1-9]\d*(\.\d+)?|0\.\d+|-0\.\d*[1-9]\d*)$`)

// withoutCurrency turns money into a number, which every locale reads alike.
var withoutCurrency = strings.NewReplacer("$", "", ",", "")

func (t *tableRows) values(row []*string, columns []int) string {
	literals := make([]string, len(columns))
	for i, column := range columns {
		switch value, category := row[column], t.columns[column].Category; {
		case value == nil:
			literals[i] = "NULL"
		case value == byDefault:
			literals[i] = *value
		case category == "B":
			literals[i] = fmt.Sprint(*value == "t")
		case category == "N" && plainNumber.MatchString(withoutCurrency.Replace(*value)):
			literals[i] = withoutCurrency.Replace(*value)
		default:
			literals[i] = quoteValue(*value)
		}
	}
	return "(" + strings.Join(literals, ", ") + ")"
}

var escapes = strings.NewReplacer(`\`, `\\`, `'`, `''`, "\r", `\r`, "\n", `\n`, "{{", `{\173`)

// quoteValue quotes a value so that it stays on one line. A checkout's line endings then
// cannot change it, and no part of it can be read as another tool's annotation or
// template.
func quoteValue(value string) string {
	if strings.ContainsAny(value, "\r\n") || strings.Contains(value, "{{") {
		return "E'" + escapes.Replace(value) + "'"
	}
	return "'" + strings.ReplaceAll(value, "'", "''") + "'"
}

// inserts returns the statements that put the rows in the table of that name.
func (t *tableRows) inserts(name string) (statements []string) {
	const rowsPerStatement = 1000
	var columns []int
	var names []string
	overriding := ""
	for i, column := range t.columns {
		if column.Generated || !slices.ContainsFunc(t.rows, func(row []*string) bool { return row[i] != byDefault }) {
			continue
		}
		if columns, names = append(columns, i), append(names, column.Name); column.AlwaysIdentity {
			overriding = " OVERRIDING SYSTEM VALUE"
		}
	}
	if len(columns) == 0 {
		return []string{fmt.Sprintf("INSERT INTO %s SELECT FROM generate_series(1, %d)", name, len(t.rows))}
	}
	for rows := range slices.Chunk(t.rows, rowsPerStatement) {
		lines := make([]string, len(rows))
		for i, row := range rows {
			lines[i] = "    " + t.values(row, columns)
		}
		statements = append(statements, fmt.Sprintf("INSERT INTO %s (%s)%s VALUES\n%s",
			name, strings.Join(names, ", "), overriding, strings.Join(lines, ",\n")))
	}
	return statements
}
