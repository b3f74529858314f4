package mapbroker

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// shape is what one command says of a table's columns.
type shape struct {
	table name

	// columns have a name and a type each, and no constraints, which would lock other tables.
	columns []sqlparse.Cursor

	// query is what follows the name in a CREATE TABLE AS.
	query string
}

// columnChecks returns statements that compare the columns of the existing tables with those in the
// template. The first command to give a column counts, since IF NOT EXISTS skips the later ones.
func (r *run) columnChecks() (statements []sqltext.Statement) {
	reshaped, lastRemoved, given := map[string][]string{}, map[name]int{}, map[name][]string{}
	for _, s := range r.template.statements {
		for _, table := range s.served {
			reshaped[table] = append(reshaped[table], s.reshaped...)
		}
		for _, o := range s.removed {
			if o.kind == kindTable {
				lastRemoved[o.name] = s.place
			}
		}
	}
	for _, s := range r.template.statements {
		for _, shape := range shapesIn(s.Statement) {
			table := shape.table
			if !r.runs(s) || s.place < lastRemoved[table] {
				continue
			}
			var columns []string
			for _, column := range shape.columns {
				name := stored(column[0].Name())
				if column.At("like") || !slices.Contains(reshaped[table.name], name) && !slices.Contains(given[table], name) {
					columns, given[table] = append(columns, spell(column)), append(given[table], name)
				}
			}
			if len(columns) > 0 || shape.query != "" {
				statements = append(statements, s.onBehalf(r.call("expect_columns", text(table.schema), text(table.name),
					textArray(columns), text(shape.query), textArray(reshaped[table.name]))))
			}
		}
	}
	return statements
}

// shapesIn reads each CREATE TABLE in a statement, and its ADD COLUMN IF NOT EXISTS. A DO block is
// read twice, since a string in it may be a column's default, or a command for EXECUTE.
func shapesIn(s sqltext.Statement) (shapes []shape) {
	isBlock, creations := s.HasPrefix(dialect, "do"), map[name]int{}
	for depth := 1; depth == 1 || isBlock && depth <= bodyAndItsStrings; depth++ {
		for c := range clausesAt(s, depth) {
			whole, verb := len(c) < maxClause, c.Identifier()
			o := readObject(&c)
			if !whole || o.kind != kindTable {
				continue
			}
			found, rest := shape{table: o.name}, c
			if rest.Accept("(") {
				for _, item := range rest.List() {
					rest = rest[min(len(item)+1, len(rest)):]
				}
			}
			hasQuery := rest.Has("as") && !rest.At("partition")
			switch {
			case verb == "create" && hasQuery && depth == 1:
				found.query = spell(c)
			case verb == "create" && !hasQuery && c.Accept("("):
				for _, item := range c.List() {
					found.add(item)
				}
			case verb == "alter" && !isBlock:
				for _, item := range c.List() {
					if item.Accept("add", "column", "if", "not", "exists") || item.Accept("add", "if", "not", "exists") {
						found.add(item)
					}
				}
			}
			if verb == "create" && depth == bodyAndItsStrings {
				creations[o.name]++
			}
			shapes = append(shapes, found)
		}
	}
	// If a DO block creates a table in several branches, pawl cannot tell which one ran, so it checks none.
	return slices.DeleteFunc(shapes, func(s shape) bool { return creations[s.table] > 1 })
}

func (s *shape) add(item sqlparse.Cursor) {
	if len(item) < 2 || startsConstraint(item[0]) || item.At("exclude", "using") || item.At("exclude", "(") {
		return
	}
	end := 2
	for end < len(item) && !startsConstraint(item[end]) && !slices.ContainsFunc(columnOptions, item[end].Is) {
		end++
	}
	s.columns = append(s.columns, slices.Clone(item[:end]))
}

// spell writes tokens out, with a space wherever there was anything between them.
func spell(c sqlparse.Cursor) string {
	var sql strings.Builder
	for i, token := range c {
		if i > 0 && token.Offset != c[i-1].Offset+len(c[i-1].Text) {
			sql.WriteByte(' ')
		}
		sql.WriteString(token.Text)
	}
	return sql.String()
}

var columnOptions = []string{"generated", "compression", "storage", "options", "including", "excluding"}

func startsConstraint(token sqltext.Token) bool {
	return slices.ContainsFunc([]string{
		"constraint", "not", "null", "default", "check", "unique", "primary", "foreign", "references", "collate",
	}, token.Is)
}
