package author

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// guards has the words to put after each phrase that opens a statement, or an action of ALTER TABLE or ALTER TYPE.
var guards = []struct {
	words   string
	phrases []string
}{
	{"IF NOT EXISTS", []string{
		"add column", "add value", "create table", "create unlogged table", "create index", "create unique index",
		"create sequence", "create schema", "create materialized view", "create statistics",
	}},
	{"IF EXISTS", []string{
		"drop column", "drop constraint", "drop attribute", "drop expression", "drop identity", "drop table", "drop index",
		"drop view", "drop materialized view", "drop sequence", "drop function", "drop procedure", "drop aggregate",
		"drop trigger", "drop rule", "drop policy", "drop type", "drop domain", "drop schema", "drop extension",
		"drop statistics", "drop publication", "drop event trigger",
	}},
}

// idempotent rewrites the steps so that they can run again on a database that has had them.
func idempotent(steps []step, home string, wanted schema.Snapshot) (guarded []step) {
	var first []step
	for _, s := range steps {
		tokens := sqlparse.Cursor(slices.Collect(dialect.Tokens(s.SQL)))
		switch o := s.After; {
		case s.Action == pgddl.Creates && o != nil && o.Constraint != nil && tokens.At("alter", "table") &&
			(o.Constraint.Is(schema.Exclusion) || !tokens.Has("using")):
			// ADD CONSTRAINT has no IF NOT EXISTS, and inside a DO block it could not run in the background.
			drop := statement("ALTER TABLE %s DROP CONSTRAINT IF EXISTS %s", shorten(o.Parent, home), quotedLike(o))
			isDropped := len(guarded) > 0 && guarded[len(guarded)-1].SQL == drop.SQL
			if s.Background && !isDropped {
				first = append(first, drop)
			} else if !isDropped {
				guarded = append(guarded, drop)
			}
		case s.Retype != nil && s.Retype.Using != "" &&
			(s.Before.Type != o.Type || s.Before.Column.Collation != o.Column.Collation):
			s.SQL = whileOfType(s.SQL, s.Before, o, home)
		case s.Action == pgddl.Renames && s.Before != nil && o != nil && o.Name != s.Before.Name &&
			wanted[s.Before.Key()] != nil:
			// Another object takes the old name, and a second run must not rename that one.
			s.SQL = unlessFails(s.SQL, "duplicate_column OR duplicate_table OR duplicate_object OR duplicate_function")
		default:
			s.SQL = withGuard(s, tokens)
		}
		guarded = append(guarded, s)
	}
	marked := slices.IndexFunc(guarded, func(s step) bool { return s.Background })
	if marked < 0 {
		return guarded
	}
	return slices.Insert(guarded, marked, first...)
}

func withGuard(s step, tokens sqlparse.Cursor) string {
	insert := func(token int, words string) string {
		return s.SQL[:tokens[token].Offset] + words + " " + s.SQL[tokens[token].Offset:]
	}
	action := 0
	if tokens.At("alter") {
		action = slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.IsAny("add", "drop") })
	}
	for _, guard := range guards {
		for _, phrase := range guard.phrases {
			words := strings.Fields(phrase)
			if end := action + len(words); action < 0 || !tokens[action:].At(words...) {
				continue
			} else if end == len(tokens) {
				return s.SQL + " " + guard.words
			} else if !tokens[end].Is("if") {
				return insert(end, guard.words)
			}
			return s.SQL
		}
	}
	switch {
	case tokens.At("create", "or"):
		return s.SQL
	case tokens.At("create") && tokens[1].IsAny("view", "function", "procedure", "aggregate", "trigger", "rule"):
		return insert(1, "OR REPLACE")
	case s.Action == pgddl.Renames && s.Before != nil && s.Before.Kind != schema.Column &&
		tokens[1].IsAny("table", "index", "sequence", "view") && !tokens.Has("constraint"):
		return insert(2, "IF EXISTS")
	case s.Action == pgddl.Renames || s.Action == pgddl.Drops:
		return unlessFails(s.SQL, "undefined_table OR undefined_column OR undefined_object OR undefined_function")
	case s.Action == pgddl.Creates && !tokens[0].IsAny("grant", "revoke", "comment"):
		return unlessFails(s.SQL, "duplicate_object OR duplicate_table OR duplicate_column")
	}
	return s.SQL
}

// whileOfType keeps a second run from converting the values again.
func whileOfType(sql string, column, now *schema.Object, home string) string {
	hasType := "format_type(atttypid, atttypmod) = " + quoteValue(column.Type)
	switch collation := column.Column.Collation; {
	case column.Type == now.Type && collation == "":
		hasType = "attcollation = (SELECT typcollation FROM pg_type WHERE oid = atttypid)"
	case column.Type == now.Type:
		hasType = "attcollation = to_regcollation(" + quoteValue(shorten(collation, home)) + ")"
	case strings.Contains(column.Type, "."):
		// How the server prints a type of the user's depends on the search path.
		hasType = "atttypid = to_regtype(" + quoteValue(shorten(column.Type, home)) + ")"
	}
	return "DO " + pgddl.QuoteBody(fmt.Sprintf(` BEGIN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = %s::regclass AND attname = %s
            AND %s) THEN
        %s;
    END IF;
END `, quoteValue(shorten(column.Parent, home)), quoteValue(column.Local), hasType, sql))
}

func unlessFails(sql, conditions string) string {
	body := " BEGIN\n    " + sql + ";\nEXCEPTION WHEN " + conditions + " THEN\n    NULL; -- It has run before.\nEND "
	return "DO " + pgddl.QuoteBody(body)
}
