package sqlitecatalog

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/reading"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// table gathers a table's objects. SQLite's pragmas give most of them. Checks, collations and
// a few clauses are only in the text of the CREATE statement.
type table struct {
	root    *schema.Object
	objects []*schema.Object

	// keys are the foreign keys, in the order in which they are written. seen counts those
	// that have been met in the text so far.
	keys []*schema.Object
	seen int
}

func readTable(ctx context.Context, conn driver.Querier, e *entry) ([]*schema.Object, error) {
	t := &table{root: e.root, objects: []*schema.Object{e.root}}
	t.root.Table = &schema.TableDef{}
	c := tokensOf(e.sql)
	c.SkipPast("table")
	c.Next()
	if isVirtual(e.sql) {
		t.root.Extra = textOf(c)
		return t.objects, nil
	}

	name := e.root.Local
	answers, err := conn.Query(ctx,
		`SELECT name, type, "notnull", dflt_value, pk, hidden FROM `+pragma("table_xinfo", name),
		`SELECT id, "from", "table", "to", on_update, on_delete FROM `+pragma("foreign_key_list", name)+
			" ORDER BY id DESC, seq",
		"SELECT l.name, l.origin, i.name FROM "+pragma("index_list", name)+
			" l, pragma_index_info(l.name, 'main') i ORDER BY l.name, i.seqno")
	if err != nil {
		return nil, err
	}
	items := reading.Bracket(&c).List()
	t.root.Extra = textOf(c)
	t.addColumns(answers[0], slices.ContainsFunc(answers[2], func(row []string) bool { return row[1] == "pk" }))
	t.addKeys(answers[1])
	t.addIndexes(answers[2], e.indexes)
	for i, item := range items {
		var column *schema.Object
		if i < len(answers[0]) {
			column, item = t.objects[1+i], item[1:]
		}
		t.addClauses(column, item)
	}
	return append(t.objects, triggersOf(e, t.objects)...), nil
}

var constants = []string{"null", "true", "false", "current_date", "current_time", "current_timestamp"}

// textOf is [textOf] for an expression on the table's columns.
func (t *table) textOf(tokens sqlparse.Cursor) string { return textOf(tokens, namesOf(t.objects)...) }

// addColumns adds the columns and the primary key. A primary key with no index is the
// rowid, which SQLite fills in.
func (t *table) addColumns(rows driver.Rows, keyHasIndex bool) {
	generations := map[string]schema.Generation{"2": schema.Virtual, "3": schema.Stored}
	key := make([]string, len(rows))
	for i, row := range rows {
		column := reading.Part(t.root, schema.Column, row[0])
		column.Position, column.Type = float64(i+1), strings.ToUpper(textOf(tokensOf(row[1])))
		column.Column = &schema.ColumnDef{NotNull: row[2] == "1", Generation: generations[row[5]]}
		// A default that looks like a name is a string, whose case counts.
		if value := tokensOf(row[3]); len(value) == 1 && value[0].IsName() && !value[0].IsAny(constants...) {
			column.Column.Default = sqltext.SQLite.QuoteText(value[0].Value())
		} else if len(value) > 1 || !value.At("null") {
			column.Column.Default = textOf(value)
		}
		if place, _ := strconv.Atoi(row[4]); place > 0 {
			if key[place-1] = row[0]; !keyHasIndex {
				column.Column.TypeDefault, column.Column.TypeNotNull = "rowid", true
			}
		}
		t.objects = append(t.objects, column)
	}
	if key = slices.DeleteFunc(key, func(name string) bool { return name == "" }); len(key) > 0 {
		t.addUnique(schema.PrimaryKey, "pkey", key)
	}
}

// addConstraint adds a constraint. Its name is made from what it constrains, since SQLite
// makes no use of the name that it was given.
func (t *table) addConstraint(name string, definition *schema.ConstraintDef) *schema.Object {
	for t.find(schema.Constraint, name) != nil {
		name += "_"
	}
	constraint := reading.Part(t.root, schema.Constraint, name)
	constraint.Constraint, t.objects = definition, append(t.objects, constraint)
	return constraint
}

func (t *table) addUnique(form schema.ConstraintForm, name string, columns []string) {
	clause := string(form) + " " + reading.Names(columns)
	t.addConstraint(name, &schema.ConstraintDef{Form: form, Clause: clause, Columns: columns})
}

func (t *table) find(kind schema.Kind, local string) *schema.Object {
	for _, object := range t.objects[1:] {
		if object.Kind == kind && strings.EqualFold(object.Local, local) {
			return object
		}
	}
	return nil
}

func (t *table) addKeys(rows driver.Rows) {
	for _, group := range grouped(rows) {
		first := group[0]
		to := schema.Reference{
			Table:    reading.Name(lower(first[2])),
			OnUpdate: reading.Action(first[4]), OnDelete: reading.Action(first[5]),
		}
		var columns []string
		for _, row := range group {
			if columns = append(columns, row[1]); row[3] != "" {
				to.Columns = append(to.Columns, lower(row[3]))
			}
		}
		t.keys = append(t.keys, t.addConstraint(strings.Join(columns, "_")+"_fkey", reading.ForeignKey(columns, to)))
	}
}

func (t *table) addIndexes(rows driver.Rows, statements [][2]string) {
	columnsOf := map[string][]string{}
	for _, group := range grouped(rows) {
		name := group[0][0]
		for _, row := range group {
			columnsOf[name] = append(columnsOf[name], row[2])
		}
		if group[0][1] == "u" {
			t.addUnique(schema.Unique, strings.Join(columnsOf[name], "_")+"_key", columnsOf[name])
		}
	}
	for _, stored := range statements {
		c, columns := tokensOf(stored[1]), columnsOf[stored[0]]
		index := reading.Part(t.root, schema.Index, stored[0])
		index.Index = &schema.IndexDef{Unique: c.At("create", "unique")}
		c.SkipPast("on")
		c.Next()
		// An expression is a column with no name.
		index.Index.Clause, index.Index.Partial = t.textOf(c), c.Has("where") || slices.Contains(columns, "")
		index.Index.Columns = slices.DeleteFunc(columns, func(name string) bool { return name == "" })
		t.objects = append(t.objects, index)
	}
}

// grouped splits rows wherever their first value changes.
func grouped(rows driver.Rows) (groups []driver.Rows) {
	for i, row := range rows {
		if i == 0 || row[0] != rows[i-1][0] {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], row)
	}
	return groups
}

// addClauses reads the clauses that the pragmas leave out: those of a column, or if
// column is nil, those of the table's own constraints.
func (t *table) addClauses(column *schema.Object, c sqlparse.Cursor) {
	// subject is what an ON CONFLICT would belong to.
	subject := t.root
	for len(c) > 0 {
		switch {
		case c.Accept("constraint"):
			c.Next()
		case c.Accept("check"):
			t.addCheck(reading.Bracket(&c))
		case c.Accept("primary", "key"):
			subject = t.find(schema.Constraint, "pkey")
			if t.noteOrder(subject, reading.Bracket(&c)); column != nil && c.Accept("desc") {
				addExtra(subject, "BY ("+reading.Name(lower(column.Local))+" DESC)")
			}
		case c.Accept("unique"):
			subject = t.uniqueOn(column, reading.Bracket(&c))
		case c.Accept("autoincrement"):
			addExtra(subject, "AUTOINCREMENT")
		case c.Accept("on", "conflict"):
			addExtra(subject, "ON CONFLICT "+strings.ToUpper(c.Next().Text))
		case c.Accept("references"):
			t.seen++
		case c.Accept("not", "deferrable"):
		case c.Accept("deferrable", "initially", "deferred") && t.seen > 0:
			key := t.keys[t.seen-1].Constraint
			key.Clause, key.Deferrable, key.Deferred = key.Clause+" DEFERRABLE INITIALLY DEFERRED", true, true
		case column != nil && c.Accept("not", "null"):
			subject = column
		case column != nil && c.Accept("collate"):
			if collation := strings.ToUpper(c.Next().Value()); collation != "BINARY" {
				column.Column.Collation = collation
			}
		case column != nil && c.Accept("as"):
			column.Column.Default = t.textOf(reading.Bracket(&c))
		case c.At("("):
			reading.Bracket(&c)
		default:
			c.Next()
		}
	}
}

func (t *table) addCheck(expression sqlparse.Cursor) {
	text, columns := t.textOf(expression), reading.ColumnsIn(expression, t.objects)
	digest := sha256.Sum256([]byte(text))
	t.addConstraint("check_"+hex.EncodeToString(digest[:3]),
		&schema.ConstraintDef{Form: schema.Check, Clause: "CHECK (" + text + ")", Expression: text, Columns: columns})
}

// uniqueOn returns the unique constraint on a column, or on a list of columns. SQLite
// creates none that repeats the primary key, so in that case it returns the primary key.
func (t *table) uniqueOn(column *schema.Object, list sqlparse.Cursor) *schema.Object {
	var names []string
	if column != nil {
		names = []string{column.Local}
	} else {
		for _, item := range list.List() {
			names = append(names, item.Next().Value())
		}
	}
	constraint := t.find(schema.Constraint, strings.Join(names, "_")+"_key")
	if constraint == nil {
		return t.root
	}
	t.noteOrder(constraint, list)
	return constraint
}

// noteOrder keeps the text of a list of columns if it holds more than their names.
func (t *table) noteOrder(constraint *schema.Object, list sqlparse.Cursor) {
	if list.Has("autoincrement") {
		addExtra(constraint, "AUTOINCREMENT")
	}
	if list.Has("collate") || list.Has("desc") {
		addExtra(constraint, "BY ("+t.textOf(list)+")")
	}
}

func addExtra(object *schema.Object, clause string) {
	object.Extra = strings.TrimSpace(object.Extra + " " + clause)
}
