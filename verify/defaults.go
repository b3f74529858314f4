package verify

import (
	"context"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// demand is what a constraint asks of a table.
type demand struct{ table, text string }

// unmetByDefaults tries each constraint on new columns with the values that they
// get from a writer who does not know of them. One that cannot be tried so is
// left for its text to decide.
func unmetByDefaults(ctx context.Context, db *rehearsal.Database, upgrades []rehearsal.Upgrade) map[demand]bool {
	unmet := map[demand]bool{}
	for _, upgrade := range upgrades {
		for _, change := range upgrade.Changes {
			constraint := change.After
			if gone := change.Before; gone != nil && constraint == nil && strings.HasPrefix(gone.Demand, "FOREIGN KEY") {
				// The rows that met it may have gone with it.
				delete(unmet, demand{gone.Parent, gone.Demand})
			}
			if constraint == nil || constraint.Kind != schema.Constraint || upgrade.Before.Relation(constraint.Parent) == nil {
				continue
			}
			if query := refusalOfDefaults(upgrade, constraint); query != "" {
				results, err := db.Conn().PgConn().Exec(ctx, query).ReadAll()
				unmet[demand{constraint.Parent, constraint.Demand}] = err == nil && len(results[0].Rows) > 0
			}
		}
	}
	return unmet
}

// refusalOfDefaults returns a query that gives a row if the constraint would
// refuse its columns' defaults, or "" unless all those columns are new.
func refusalOfDefaults(upgrade rehearsal.Upgrade, constraint *schema.Object) string {
	var values []string
	for _, column := range upgrade.After {
		if column.Kind != schema.Column || column.Parent != constraint.Parent || !slices.Contains(constraint.Columns, column.Local) {
			continue
		}
		if upgrade.Before[column.Key()] != nil {
			return ""
		}
		value := "NULL"
		if column.Default != "" {
			value = "(" + column.Default + ")"
		}
		values = append(values, value+"::"+column.Type+" AS "+sqltext.Postgres.QuoteName(column.Local))
	}
	row := "SELECT FROM (SELECT " + strings.Join(values, ", ") + ") defaults WHERE "

	c := sqltext.Cursor(slices.Collect(sqltext.Postgres.Tokens(constraint.Demand)))
	switch {
	case c.Accept("check"):
		return row + takeBracket(&c, constraint.Demand) + " IS FALSE"
	case c.Accept("foreign", "key"):
		key := takeBracket(&c, constraint.Demand)
		c.Accept("references")
		start := c[0].Offset
		c.QualifiedName()
		parent := constraint.Demand[start:c[0].Offset]
		return row + "ROW" + key + " IS NOT NULL AND ROW" + key + " NOT IN (SELECT " + strings.Trim(takeBracket(&c, constraint.Demand), "()") +
			" FROM " + parent + ") IS NOT FALSE"
	}
	return ""
}

// takeBracket returns the text of the bracket that comes next, and moves past it.
func takeBracket(c *sqltext.Cursor, text string) string {
	start := c.Next().Offset
	for _, item := range c.List() {
		*c = (*c)[len(item):]
		if end := c.Next(); end.Is(")") {
			return text[start : end.Offset+1]
		}
	}
	return ""
}
