package sqlparse

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// A RowChange is an UPDATE, a DELETE or an INSERT … SELECT whose text allows it to
// run in batches, each limited to some of the rows of one table. A backend must still
// check that the table has a key, that the statement leaves that key alone, and that
// no subquery reads the table that it writes.
type RowChange struct {
	// Verb is "update", "delete" or "insert".
	Verb string

	// Table is the table whose rows the statement goes through, and Target is the one that
	// it writes. They differ only in an INSERT. Each has the parts of a qualified name.
	Table, Target []sqltext.Token

	// Only is set if the statement leaves out the tables that inherit from Table.
	Only bool

	// Qualifier is what to write before a dot and a column of Table: its alias, or its name.
	Qualifier string

	// Assigned lists the names on the left of an UPDATE's assignments.
	Assigned []string

	// Joined lists the names that are compared with another name for equality: by =, or by being what
	// an IN (SELECT …) selects.
	Joined []string

	// Subqueries holds the text of each SELECT that stands in brackets, without the brackets.
	Subqueries []string

	// Values is set for an UPDATE with a FROM on SQLite, which lets the assignments have aggregates.
	// It is a query that evaluates them on no rows, and so gives a row only if they do.
	Values string

	sql string

	// selection is the offset at which an INSERT's SELECT starts. The statement's own condition lies
	// between the offsets where and end. If it has no condition, where is 0, and one could be added at
	// end.
	selection, where, end int
}

// RowChangeOf reads an UPDATE, a DELETE or an INSERT. It returns nil for any other statement,
// and an [*sqltext.Error] with the reason for one that would mean something else in batches.
func RowChangeOf(s sqltext.Statement, d sqltext.Dialect) (*RowChange, error) {
	if !s.StartsWith(d, "update", "delete", "insert", "with") {
		return nil, nil
	}
	r := &RowChange{sql: s.SQL}
	tokens := slices.Collect(s.Tokens(d))
	if reason := r.read(tokens, d); reason != "" {
		return nil, s.RefuseMark(reason)
	}
	r.Joined, r.Subqueries = joinedNames(tokens), subqueries(s.SQL, tokens)
	return r, nil
}

// Within returns the statement with a further condition on its rows.
func (r *RowChange) Within(condition string) string {
	return r.upToEnd(condition) + r.sql[r.end:]
}

// SelectionWithin returns the SELECT of an INSERT, limited in the same way. If that gives a
// row under a condition that is always false, it has an aggregate, and cannot run in batches.
func (r *RowChange) SelectionWithin(condition string) string {
	return r.upToEnd(condition)[r.selection:]
}

func (r *RowChange) upToEnd(condition string) string {
	if r.where == 0 {
		return r.sql[:r.end] + " WHERE " + condition
	}
	return r.sql[:r.where] + " (" + condition + ") AND (" + r.sql[r.where:r.end] + ")"
}

const (
	oneTable = "it must go through the rows of one table, with no join, subquery or function in that table's place"
	windowed = "its window function would see only the rows of one batch"
)

// read fills in r from the tokens. It returns the reason if the statement must be refused, or else "".
func (r *RowChange) read(c Cursor, d sqltext.Dialect) string {
	r.Verb = c.Next().Name()
	if r.Verb == "with" {
		return "a WITH query would be evaluated again for each batch: " +
			"write it as a subquery, or fill a table with it first"
	}
	for d == sqltext.MySQL && c.AtAny("low_priority", "high_priority", "quick", "ignore") {
		c.Next()
	}
	if d == sqltext.SQLite && c.Accept("or") {
		c.Next()
	}
	followers := []string{"where", "returning", "order", "limit"}
	switch r.Verb {
	case "update":
		followers = []string{"set"}
	case "delete":
		if !c.Accept("from") {
			return oneTable
		}
		if d == sqltext.Postgres {
			followers = append(followers, "using")
		}
	case "insert":
		if reason := r.readUpToSource(&c); reason != "" {
			return reason
		}
		followers = append(followers,
			"on", "group", "having", "window", "union", "intersect", "except", "offset", "fetch")
	}
	fromTable := c
	if !r.readTable(&c, d, followers) {
		return oneTable
	}
	if r.Verb != "insert" {
		r.Target = r.Table
	}
	table := fromTable[:len(fromTable)-len(c)]
	if c.Accept("set") && r.Verb == "update" {
		assignments := c[:c.outermost("from", "where", "returning")]
		values := r.readAssignments(assignments, d)
		if joined := c[len(assignments):]; d == sqltext.SQLite && joined.Accept("from") {
			if assignments.SkipPast(")", "over") {
				return windowed
			}
			r.Values = "SELECT " + strings.Join(values, ", ") + " FROM " + table.TextIn(r.sql) + ", " +
				joined.Until("where", "returning", "order", "limit").TextIn(r.sql) + " WHERE 1 = 0"
		}
	}
	return r.readClauses(c, d)
}

func (r *RowChange) readUpToSource(c *Cursor) string {
	c.Accept("into")
	r.Target = c.QualifiedName()
	start := c.outermost("select", "values", "with", "set", "table")
	if *c = (*c)[start:]; !c.At("select") || len(r.Target) == 0 {
		return "only an INSERT … SELECT from one table can run in batches, written with no brackets round the SELECT"
	}
	r.selection = c.Next().Offset
	list := (*c)[:c.outermost("from")]
	if list.AtAny("distinct", "distinctrow") {
		return "its DISTINCT would apply to each batch apart: " +
			"leave it out, and write ON CONFLICT DO NOTHING or the like"
	}
	if ahead := list; ahead.SkipPast(")", "over") {
		return windowed
	}
	if *c = (*c)[len(list):]; !c.Accept("from") {
		return oneTable
	}
	return ""
}

// readTable reads a name and any alias, and reports whether one of the followers, or the end, comes next.
func (r *RowChange) readTable(c *Cursor, d sqltext.Dialect, followers []string) bool {
	r.Only = d == sqltext.Postgres && c.Accept("only")
	if r.Table = c.QualifiedName(); len(r.Table) == 0 {
		return false
	}
	c.Accept("*")
	r.Qualifier = JoinName(r.Table)
	if c.Accept("as") || len(*c) > 0 && (*c)[0].IsName() && !c.AtAny(followers...) {
		r.Qualifier = c.Next().Text
	}
	return len(*c) == 0 && r.Verb != "update" || c.AtAny(followers...)
}

// readAssignments returns an expression for each value. A value is compared with itself, since it may be a list.
func (r *RowChange) readAssignments(c Cursor, d sqltext.Dialect) (values []string) {
	for _, assignment := range c.List() {
		subscripts := 0
		for i, t := range assignment {
			if t.Is("[") {
				subscripts++
			} else if t.Is("]") {
				subscripts--
			}
			if subscripts > 0 {
				continue
			} else if t.Kind == sqltext.Symbol && strings.HasPrefix(t.Text, "=") {
				value := "(" + assignment[i:].TextIn(r.sql)[len("="):] + ")"
				values = append(values, value+" IS "+value)
				break
			}
			if t.IsName() || t.Kind == sqltext.String && d == sqltext.SQLite {
				r.Assigned = append(r.Assigned, t.Name())
			}
		}
	}
	return values
}

func (r *RowChange) readClauses(c Cursor, d sqltext.Dialect) string {
	r.end = len(r.sql)
	for i := range c.eachOutermost {
		t, rest := c[i], c[i:]
		switch {
		case r.end < len(r.sql) && !t.Is("returning"):
		case t.Is("where") && r.where == 0:
			r.where = t.Offset + len(t.Text)
		case t.Is("returning"):
			return "nobody would read what it returns: leave out RETURNING"
		case r.Verb == "insert" && (rest.At("on", "conflict") || rest.At("on", "duplicate")):
			r.sql, r.end = r.sql[:t.Offset]+" "+r.sql[t.Offset:], t.Offset
		case t.IsAny("order", "group", "having", "limit", "union", "intersect", "except"),
			d == sqltext.Postgres && t.IsAny("offset", "fetch", "window"):
			return "its " + strings.ToUpper(t.Text) + " clause would apply to each batch apart"
		}
	}
	return ""
}

func joinedNames(c Cursor) (names []string) {
	for len(c) > 0 {
		left := c.QualifiedName()
		if len(left) == 0 {
			c.Next()
			continue
		}
		ahead, last := c, left[len(left)-1]
		selects := last.Is("in") && ahead.Accept("(", "select")
		if !selects && !ahead.Accept("=") {
			continue
		}
		ahead.Accept("distinct")
		right := ahead.QualifiedName()
		switch {
		case len(right) == 0 || ahead.At("("):
		case !selects:
			names = append(names, last.Name(), right[len(right)-1].Name())
		case ahead.At("from"):
			names = append(names, right[len(right)-1].Name())
		}
	}
	return names
}

func subqueries(sql string, c Cursor) (queries []string) {
	var open []int
	for i, t := range c {
		if t.Is("(") {
			open = append(open, i)
		} else if t.Is(")") && len(open) > 0 {
			first := c[open[len(open)-1]+1]
			if open = open[:len(open)-1]; first.IsAny("select", "with", "values") {
				queries = append(queries, sql[first.Offset:t.Offset])
			}
		}
	}
	return queries
}
