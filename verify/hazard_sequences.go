package verify

import (
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

const (
	givesAgain  = ", and may give again the numbers that the previous release has taken"
	onlyForward = "only move it forward, with setval and the greater of its own value and the one you want"
)

// sequenceHazards finds a statement that sets an existing sequence to a fixed number.
func (j *judge) sequenceHazards(statement *rehearsal.Statement, words sqlwords.Words) (hazards []hazard) {
	if j.dialect == sqltext.SQLite {
		return nil
	}
	if words.Has("restart") && words.HasPhrase("alter", "sequence") {
		for _, object := range j.partsBefore[""] {
			if object.Kind == schema.Sequence && words.Has(object.Local) {
				hazards = append(hazards, hazard{object.String() + " is restarted" + givesAgain, onlyForward})
			}
		}
	}
	for _, use := range statement.Tables {
		if !words.Has("restart") || !words.HasPhrase("alter", "table") {
			break
		}
		for _, column := range j.partsBefore[use.Table.Name] {
			if column.Kind == schema.Column && column.Column.IsIdentity() && words.HasPhrase(column.Local, "restart") {
				hazards = append(hazards, hazard{"the sequence of " + column.Name + " is restarted" + givesAgain,
					onlyForward})
			}
		}
	}
	if !words.Has("setval") && !words.StartsWith("do", "call", "select") {
		return hazards
	}
	for c := j.codeRunBy(statement.Statement); c.SkipPast("setval", "("); {
		arguments := c.List()
		named := slices.IndexFunc(arguments[0], func(t sqltext.Token) bool { return t.Kind == sqltext.String })
		if named < 0 || len(arguments) < 2 || !isFixedNumber(arguments[1]) {
			continue
		}
		// The strings name the sequence, or its table and column.
		name, names := arguments[0][named].Value(), sqlwords.Words{}
		for _, token := range arguments[0] {
			names = append(names, wordsOf(token.Value())...)
		}
		isNew := func(o *schema.Object) bool {
			if o.Kind != schema.Sequence {
				return false
			}
			column := j.After[schema.Key{Kind: schema.Column, Name: o.Sequence.OwnedBy}]
			return names.Has(o.Local) ||
				column != nil && names.Has(column.Local) && names.Has(j.After.Relation(column.Parent).Local)
		}
		if !j.creates(isNew) {
			hazards = append(hazards, hazard{"the sequence of " + name + " is set to a fixed number" + givesAgain, onlyForward})
		}
	}
	return hazards
}

// codeRunBy returns a statement's tokens, and then those of its block, of the strings that
// the block executes, and of the functions that it names.
func (j *judge) codeRunBy(statement sqltext.Statement) (code sqlparse.Cursor) {
	called := map[string]bool{}
	for texts := []string{statement.SQL}; len(texts) > 0; texts = texts[1:] {
		executes := false
		for token := range (sqltext.Statement{SQL: texts[0]}).Tokens(sqltext.Postgres) {
			code = append(code, token)
			executes = token.IsAny("do", "execute") || executes && !token.Is(";")
			if executes && token.Kind == sqltext.String {
				texts = append(texts, token.Value())
			}
			if name := token.Name(); token.IsName() && !called[name] {
				called[name], texts = true, append(texts, j.bodies[name]...)
			}
		}
	}
	return code
}

// isFixedNumber reports whether an expression is a number, perhaps in quotes or with a cast.
func isFixedNumber(value sqlparse.Cursor) bool {
	return len(value) > 0 && (value[0].Kind == sqltext.Number || value[0].Kind == sqltext.String) &&
		(len(value) == 1 || len(value) == 3 && value[1].Is("::"))
}

// startsOver reports whether a column has switched to a new sequence that has not been
// advanced past the numbers already in use.
func (j *judge) startsOver(before, after *schema.Object) bool {
	draws := func(column *schema.ColumnDef) bool {
		return column.IsIdentity() || wordsOf(column.Default).Has("nextval")
	}
	return before.Column.Default != after.Column.Default && draws(before.Column) && draws(after.Column) &&
		j.creates(func(o *schema.Object) bool {
			return o.Kind == schema.Sequence &&
				(o.Sequence.OwnedBy == after.Name || strings.Contains(after.Column.Default, o.Local))
		}) &&
		!slices.ContainsFunc(j.Statements, func(s *rehearsal.Statement) bool {
			return sqlwords.Of(s.Statement).Has("setval", "restart", "start")
		})
}

func (j *judge) creates(matches func(*schema.Object) bool) bool {
	return slices.ContainsFunc(j.Changes, func(change rehearsal.Change) bool {
		return change.Before == nil && matches(change.After)
	})
}
