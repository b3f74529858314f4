package mysqlcatalog

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/reading"
	"github.com/pawlmigrate/pawl/verify/schema"
)

func readTable(
	ctx context.Context, conn driver.Querier, root *schema.Object, mayHaveTriggers bool,
) ([]*schema.Object, error) {
	answers, err := conn.Query(ctx, "SHOW CREATE TABLE "+dialect.QuoteName(root.Local))
	if err != nil {
		return nil, err
	}
	objects := parseTable(root, answers[0][0][1])
	if !mayHaveTriggers {
		return objects, nil
	}
	answers, err = conn.Query(ctx, `SELECT trigger_name, action_timing, event_manipulation, action_statement, action_order
		FROM information_schema.triggers WHERE event_object_schema = DATABASE() AND event_object_table = `+
		dialect.QuoteText(root.Local)+noLimit)
	if err != nil {
		return nil, err
	}
	for _, row := range answers[0] {
		if row[3], err = wholeBody(ctx, conn, "TRIGGER", row[0], row[3]); err != nil {
			return nil, err
		}
	}
	return append(objects, readTriggers(root, answers[0])...), nil
}

// table gathers a table's objects from the statement that the server writes for it.
type table struct {
	sql     string
	root    *schema.Object
	objects []*schema.Object
}

var nextNumber = regexp.MustCompile(`^([^']*) AUTO_INCREMENT=\d+`)

func parseTable(root *schema.Object, sql string) []*schema.Object {
	t := &table{sql: inBackticks(sql), root: root, objects: []*schema.Object{root}}
	c := tokensOf(t.sql)
	c.SkipPast("table")
	c.Next()
	items := reading.Bracket(&c).List()
	root.Table, root.Extra = &schema.TableDef{}, nextNumber.ReplaceAllString(t.text(c), "$1")
	for _, item := range items {
		switch {
		case len(item) == 0:
		case item[0].Kind == sqltext.QuotedName:
			t.addColumn(item)
		case item.Accept("primary", "key"):
			t.addPrimaryKey(item)
		case item.Accept("constraint"):
			t.addConstraint(item)
		case item.Has("key"):
			t.addIndex(item)
		default:
			root.Extra = strings.TrimSpace(root.Extra + " " + t.text(item))
		}
	}
	return t.objects
}

func (t *table) text(tokens sqlparse.Cursor) string { return tokens.TextIn(t.sql) }

func (t *table) add(kind schema.Kind, local string) *schema.Object {
	part := reading.Part(t.root, kind, local)
	// On MariaDB a column's check has the column's name, which a foreign key may have too.
	for slices.ContainsFunc(t.objects, func(o *schema.Object) bool { return o.Key() == part.Key() }) {
		part.Name += "_"
	}
	t.objects = append(t.objects, part)
	return part
}

// taken returns the text that take moves a cursor past.
func (t *table) taken(c *sqlparse.Cursor, take func()) string {
	start := *c
	take()
	return t.text(start[:len(start)-len(*c)])
}

func (t *table) addColumn(c sqlparse.Cursor) {
	column := t.add(schema.Column, c.Next().Value())
	definition := &schema.ColumnDef{}
	column.Position, column.Column = float64(len(t.objects)), definition
	column.Type = t.taken(&c, func() {
		c.Next()
		reading.Bracket(&c)
		c.Accept("unsigned")
		c.Accept("zerofill")
	})
	if form, _, _ := strings.Cut(column.Type, "("); strings.HasSuffix(form, "char") || strings.HasSuffix(form, "text") {
		definition.Encoding = cmp.Or(encodingIn(c), encodingIn(tokensOf(t.root.Extra)))
	}
	var extras []string
	for len(c) > 0 {
		switch {
		case c.At("character", "set") && len(c) > 3 && c[3].Is("collate"):
			c = c[3:] // The collation implies it, and the server names it only at times.
		case c.Accept("collate"):
			// MySQL names the table's own collation for some columns, depending on how they were made.
			if name := c.Next().Value(); !slices.Contains(strings.Fields(t.root.Extra), "COLLATE="+name) {
				definition.Collation = name
			}
		case c.Accept("not", "null"):
			definition.NotNull = true
		case c.Accept("null"), c.Accept("default", "null"):
		case c.Accept("default"):
			definition.Default = t.taken(&c, func() { takeValue(&c) })
		case c.At("generated", "always", "as", "("):
			c = c[3:]
			definition.Default = t.text(reading.Bracket(&c))
			definition.Generation = schema.Generation(strings.ToUpper(c.Next().Text))
		case c.Accept("comment"):
			column.Comment = c.Next().Value()
		case c.Accept("check"):
			t.addCheck(column.Local, reading.Bracket(&c), "")
		default:
			if c.At("auto_increment") {
				definition.TypeDefault = "AUTO_INCREMENT"
			}
			extras = append(extras, t.taken(&c, func() { takeValue(&c) }))
		}
	}
	column.Extra = strings.Join(extras, " ")
}

// encodingIn returns the encoding that a column's attributes or a table's options name, or the zero value.
func encodingIn(c sqlparse.Cursor) (e schema.Encoding) {
	for len(c) > 0 {
		switch {
		case c.Accept("character", "set"), c.Accept("charset", "="):
			e.Charset = c.Next().Value()
		case c.Accept("collate", "="), c.Accept("collate"):
			e.Collation = c.Next().Value()
			e.Charset, _, _ = strings.Cut(e.Collation, "_")
		case reading.Bracket(&c) == nil: // An expression may name others.
			c.Next()
		}
	}
	return e
}

// takeValue moves past the tokens that have no space between them, and whatever is in brackets among them.
func takeValue(c *sqlparse.Cursor) {
	for start := *c; len(*c) > 0; {
		if reading.Bracket(c) == nil {
			c.Next()
		}
		if last := start[len(start)-len(*c)-1]; len(*c) > 0 && (*c)[0].Offset > last.Offset+len(last.Text) {
			return
		}
	}
}

// keyColumns returns the columns that a key covers in full. partial is set if it also has
// an expression, or a prefix of a column.
func keyColumns(list sqlparse.Cursor) (columns []string, partial bool) {
	for _, item := range list.List() {
		if len(item) > 0 && item[0].IsName() {
			columns = append(columns, item[0].Value())
		}
		partial = partial || item.Has("(")
	}
	return columns, partial
}

func (t *table) addPrimaryKey(c sqlparse.Cursor) {
	clause := "PRIMARY KEY " + t.text(c)
	columns, _ := keyColumns(reading.Bracket(&c))
	key := &schema.ConstraintDef{Form: schema.PrimaryKey, Clause: clause, Columns: columns}
	t.add(schema.Constraint, "PRIMARY").Constraint = key
}

func (t *table) addIndex(c sqlparse.Cursor) {
	definition := &schema.IndexDef{Unique: c.Accept("unique")}
	if !c.At("key") {
		definition.Clause = c.Next().Text + " "
	}
	c.Next()
	index := t.add(schema.Index, c.Next().Value())
	definition.Clause += t.text(c)
	definition.Columns, definition.Partial = keyColumns(reading.Bracket(&c))
	index.Index = definition
}

func (t *table) addConstraint(c sqlparse.Cursor) {
	name := c.Next().Value()
	if c.Accept("check") {
		expression := reading.Bracket(&c)
		t.addCheck(name, expression, t.text(c))
		return
	}
	c.Accept("foreign", "key")
	columns, _ := keyColumns(reading.Bracket(&c))
	c.Accept("references")
	var to schema.Reference
	var names []string
	for _, part := range c.QualifiedName() {
		names = append(names, reading.Name(part.Value()))
	}
	to.Table = strings.Join(names, ".")
	to.Columns, _ = keyColumns(reading.Bracket(&c))
	for c.Accept("on") {
		action := &to.OnUpdate
		if c.Next().Is("delete") {
			action = &to.OnDelete
		}
		// InnoDB treats RESTRICT as the default, and the server does not always print it.
		text := t.taken(&c, func() { c.AcceptAny("set", "no"); c.Next() })
		*action = strings.TrimSuffix(reading.Action(text), "RESTRICT")
	}
	t.add(schema.Constraint, name).Constraint = reading.ForeignKey(columns, to)
}

func (t *table) addCheck(name string, expression sqlparse.Cursor, extra string) {
	check := t.add(schema.Constraint, name)
	check.Extra, check.Constraint = extra, &schema.ConstraintDef{
		Form: schema.Check, Clause: "CHECK (" + t.text(expression) + ")", Expression: t.text(expression),
		Columns: reading.ColumnsIn(expression, t.objects),
	}
}
