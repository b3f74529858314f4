// Package reading holds what the readers of SQLite's and MySQL's catalogs share.
package reading

import (
	"regexp"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

var plainName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// Name quotes a name only if it needs that, and in the same way for every backend.
func Name(local string) string {
	if plainName.MatchString(local) {
		return local
	}
	return sqltext.Postgres.QuoteName(local)
}

// Names returns a list of names in brackets.
func Names(locals []string) string {
	quoted := make([]string, len(locals))
	for i, local := range locals {
		quoted[i] = Name(local)
	}
	return "(" + strings.Join(quoted, ", ") + ")"
}

// Root returns an object that is part of no other.
func Root(kind schema.Kind, local string) *schema.Object {
	return &schema.Object{Kind: kind, Name: Name(local), Local: local}
}

// Part returns a part of a table or a view.
func Part(parent *schema.Object, kind schema.Kind, local string) *schema.Object {
	return &schema.Object{Kind: kind, Name: parent.Name + "." + Name(local), Parent: parent.Name, Local: local}
}

// Snapshot joins objects that are grouped by their roots.
func Snapshot(roots map[schema.Key][]*schema.Object) schema.Snapshot {
	snapshot := schema.Snapshot{}
	for _, objects := range roots {
		for _, object := range objects {
			snapshot[object.Key()] = object
		}
	}
	return snapshot
}

// Bracket consumes the pair of brackets that comes next, and returns what is inside. If
// no bracket comes next, it consumes nothing.
func Bracket(c *sqlparse.Cursor) sqlparse.Cursor {
	if !c.At("(") {
		return nil
	}
	depth := 0
	for i, token := range *c {
		if token.Is("(") {
			depth++
		} else if token.Is(")") {
			depth--
		}
		if depth == 0 {
			inside := (*c)[1:i]
			*c = (*c)[i+1:]
			return inside
		}
	}
	inside := (*c)[1:]
	*c = nil
	return inside
}

// Action returns a foreign key's action as the model has it.
func Action(action string) string {
	if action = strings.ToUpper(action); action != "NO ACTION" {
		return action
	}
	return ""
}

// ForeignKey returns the definition of a foreign key.
func ForeignKey(columns []string, to schema.Reference) *schema.ConstraintDef {
	clause := "FOREIGN KEY " + Names(columns) + " REFERENCES " + to.Table
	if len(to.Columns) > 0 {
		clause += " " + Names(to.Columns)
	}
	if to.OnUpdate != "" {
		clause += " ON UPDATE " + to.OnUpdate
	}
	if to.OnDelete != "" {
		clause += " ON DELETE " + to.OnDelete
	}
	return &schema.ConstraintDef{Form: schema.ForeignKey, Clause: clause, Columns: columns, References: &to}
}

// ColumnsIn returns the names of the columns, among objects, that an expression mentions.
func ColumnsIn(expression sqlparse.Cursor, objects []*schema.Object) (columns []string) {
	named := map[string]bool{}
	for _, token := range expression {
		named[strings.ToLower(token.Value())] = named[strings.ToLower(token.Value())] || token.IsName()
	}
	for _, object := range objects {
		if object.Kind == schema.Column && named[strings.ToLower(object.Local)] {
			columns = append(columns, object.Local)
		}
	}
	return columns
}
