// Package background is PostgreSQL's part of background work: it records a marked
// statement as a job, and does that job in steps that block nobody.
package background

import (
	"slices"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

const dialect = sqltext.Postgres

// kind is how a job is done. The SQL files know these by their text.
type kind string

const (
	changeRows  kind = "rows"
	callFunc    kind = "function"
	createIndex kind = "create index"
	dropIndex   kind = "drop index"
	reindex     kind = "reindex"
	addKey      kind = "add key" // a unique or a primary key
	addCheck    kind = "add check"
	addForeign  kind = "add foreign key"
	setNotNull  kind = "set not null"

	// asWritten is for a statement that runs unchanged, since it blocks nobody, or only for a moment.
	asWritten kind = "as written"
)

// marked is what the text of a marked statement says. As JSON it is the argument of the SQL files.
type marked struct {
	Kind kind   `json:"kind"`
	SQL  string `json:"sql"`

	// Relation is the table or index that the statement names, as written. Only leaves out its children.
	Relation string `json:"relation"`
	Only     bool   `json:"only"`

	// Name is that of the new index or constraint, or of the column that is to be NOT NULL.
	Name string `json:"name,omitempty"`

	// Optional is set by IF EXISTS and IF NOT EXISTS.
	Optional bool `json:"optional"`

	// Before and After are the text on each side of the table's name. They serve to write
	// the statement for another table, with no name for what it adds.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`

	// WholeRow is set if an expression in After has the table's name, which may stand for its row.
	WholeRow bool `json:"whole_row,omitempty"`

	// Other is the table that a foreign key refers to or that an INSERT fills, or the index of a USING INDEX.
	Other string `json:"other,omitempty"`

	// These describe an UPDATE, DELETE or INSERT. See [sqlparse.RowChange].
	Verb       string   `json:"verb,omitempty"`
	Assigned   []string `json:"assigned,omitempty"`
	Joined     []string `json:"joined,omitempty"`
	Subqueries []string `json:"subqueries,omitempty"`

	// Ordered is an INSERT's SELECT, with an ORDER BY that the server refuses if the SELECT has an aggregate.
	Ordered string `json:"ordered,omitempty"`

	rows *sqlparse.RowChange
}

// Marker implements driver.Marker.
type Marker struct{}

// CanMark implements driver.Marker.
func (Marker) CanMark(statement sqltext.Statement) error {
	_, err := parse(statement)
	return err
}

func parse(s sqltext.Statement) (marked, error) {
	m := marked{SQL: s.SQL}
	tokens := slices.Collect(s.Tokens(dialect))
	if word := sessionWord(tokens); word != "" {
		return m, s.RefuseMark("it uses " + word + ", which belongs to a session, and the work runs in others: " +
			"write the value into the statement, or use an object that is not temporary")
	}
	rows, err := sqlparse.RowChangeOf(s, dialect)
	if err != nil {
		return m, err
	} else if rows != nil {
		m.Kind, m.rows, m.Verb, m.Assigned = changeRows, rows, rows.Verb, rows.Assigned
		m.Joined, m.Subqueries = rows.Joined, rows.Subqueries
		if m.Relation, m.Only = sqlparse.JoinName(rows.Table), rows.Only; rows.Verb == "insert" {
			m.Other = sqlparse.JoinName(rows.Target)
			m.Ordered = rows.SelectionWithin("false") + " ORDER BY " + rows.Qualifier + ".tableoid"
		}
		return m, nil
	}

	c, reason := sqlparse.Cursor(tokens), onlyThese
	switch {
	case s.Kind == sqltext.NonTransactional && c.Has("concurrently"):
		reason = "leave out CONCURRENTLY, which pawl adds where the table is big enough to need it"
	case c.Accept("create", "index"):
		reason = m.readCreateIndex(c, "CREATE INDEX ON ")
	case c.Accept("create", "unique", "index"):
		reason = m.readCreateIndex(c, "CREATE UNIQUE INDEX ON ")
	case c.Accept("drop", "index"):
		reason = m.readDropIndex(c)
	case c.Accept("reindex"):
		reason = m.readReindex(c)
	case c.Accept("alter", "table"):
		reason = m.readAlterTable(c)
	}
	if reason == "" && m.Relation == "" {
		reason = "it names no table or index"
	}
	if reason != "" {
		return m, s.RefuseMark(reason)
	}
	return m, nil
}

// sessionWord returns a name whose meaning depends on what the file's session has done, if the statement has one.
func sessionWord(c sqlparse.Cursor) string {
	drawsItsOwn := c.Has("nextval")
	for ; len(c) > 0; c.Next() {
		if c.At("pg_temp", ".") || !drawsItsOwn && (c.At("currval", "(") || c.At("lastval", "(")) {
			return c[0].Text
		}
	}
	return ""
}

const onlyThese = "only UPDATE, DELETE, INSERT … SELECT, CREATE INDEX, DROP INDEX, REINDEX, " +
	"and an ALTER TABLE that adds a check, foreign key, unique or primary key, " +
	"validates a constraint or sets NOT NULL can: remove the mark"

// rest returns the statement's text from the cursor on.
func (m *marked) rest(c sqlparse.Cursor) string {
	if len(c) == 0 {
		return ""
	}
	return " " + m.SQL[c[0].Offset:]
}

// definition is like rest, for an index or a check. It removes the table's name from
// before each column, so that the text fits any table.
func (m *marked) definition(c sqlparse.Cursor) string {
	text, table := m.rest(c), lastName(m.Relation)
	start := len(m.SQL) - len(text)
	for i := len(c) - 1; i > 0; i-- {
		ahead := c[i:]
		parts := ahead.QualifiedName()
		isColumn := len(parts) > 1 && !ahead.At("(") && !c[i-1].IsAny(".", ":", "::", "as", "collate")
		if isColumn && parts[len(parts)-2].Name() == table {
			text = text[:c[i].Offset-start] + text[parts[len(parts)-1].Offset-start:]
		} else if c[i].IsName() && c[i].Name() == table {
			m.WholeRow = true
			if c[i+1:].At(".", "*") {
				text = text[:c[i+1].Offset-start] + text[c[i+2].Offset+1-start:]
			}
		}
	}
	return text
}

func (m *marked) readRelation(c *sqlparse.Cursor) {
	m.Only = c.Accept("only")
	m.Relation = sqlparse.JoinName(c.QualifiedName())
	c.Accept("*")
}

func (m *marked) readCreateIndex(c sqlparse.Cursor, before string) string {
	if m.Kind, m.Optional = createIndex, c.Accept("if", "not", "exists"); !c.At("on") {
		m.Name = c.Identifier()
	}
	if c.Accept("on") {
		m.readRelation(&c)
	}
	m.Before, m.After = before, m.definition(c)
	return ""
}

func (m *marked) readDropIndex(c sqlparse.Cursor) string {
	m.Kind, m.Optional, m.Before = dropIndex, c.Accept("if", "exists"), "DROP INDEX CONCURRENTLY IF EXISTS "
	m.readRelation(&c)
	if c.Accept("restrict"); len(c) > 0 {
		return "only one index can be dropped at a time, and with no CASCADE: write a marked statement for each"
	}
	return ""
}

func (m *marked) readReindex(c sqlparse.Cursor) string {
	if c.Accept("(") {
		c.SkipPast(")")
	}
	if !c.AtAny("index", "table") {
		return "only one index or one table can be rebuilt at a time: write a marked statement for each"
	}
	word := c.Next()
	m.Kind, m.Before = reindex, m.SQL[:word.Offset]+word.Text+" CONCURRENTLY "
	m.readRelation(&c)
	return ""
}

func (m *marked) readAlterTable(c sqlparse.Cursor) string {
	m.Optional = c.Accept("if", "exists")
	if m.readRelation(&c); len(c.List()) > 1 {
		return "it makes several changes: write an ALTER TABLE for each"
	}
	switch m.Before, m.After = "ALTER TABLE ", m.rest(c); {
	case c.Accept("validate", "constraint"):
		m.Kind = asWritten
	case c.Accept("alter"):
		c.Accept("column")
		if m.Kind, m.Name = setNotNull, c.Identifier(); !c.Accept("set", "not", "null") {
			return onlyThese
		}
	case c.Accept("add"):
		return m.readConstraint(c)
	default:
		return onlyThese
	}
	return ""
}

func (m *marked) readConstraint(c sqlparse.Cursor) string {
	if c.Accept("constraint") {
		m.Name = c.Identifier()
	}
	switch m.After = m.rest(c); {
	case c.At("check"):
		m.Kind, m.After = addCheck, m.definition(c)
	case c.Accept("foreign", "key"):
		c.SkipPast("references")
		m.Kind, m.Other = addForeign, sqlparse.JoinName(c.QualifiedName())
	case c.Accept("unique", "using", "index"):
		m.Kind = asWritten
	case c.Accept("primary", "key", "using", "index"):
		m.Kind, m.Other = addKey, sqlparse.JoinName(c.QualifiedName())
	case c.Accept("unique"), c.Accept("primary", "key"):
		if m.Kind = addKey; c.SkipPast("without", "overlaps") {
			return "the server cannot build the index of a WITHOUT OVERLAPS key concurrently: remove the mark"
		}
	default:
		return onlyThese
	}
	// Neither phrase can end an expression, which is in brackets.
	if tail := c[max(0, len(c)-8):]; slices.ContainsFunc([]string{"valid", "enforced"}, func(word string) bool {
		ahead := tail
		return ahead.SkipPast("not", word) && !ahead.Has(")")
	}) {
		m.Kind = asWritten
	}
	return ""
}
