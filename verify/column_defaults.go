package verify

import (
	"cmp"
	"context"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// demand is a condition that a constraint puts on a table's rows.
type demand struct{ table, text string }

// unmetByDefaults tests each constraint on new columns against the values that those
// columns get when an older build leaves them out. The result is true for a constraint
// that refuses those values. A constraint that cannot be tested this way is judged from
// its text instead.
func unmetByDefaults(ctx context.Context, db *scratch.Database, upgrades []rehearsal.Upgrade) map[demand]bool {
	unmet := map[demand]bool{}
	if db.Conn() == nil {
		return unmet
	}
	for _, upgrade := range upgrades {
		for _, change := range upgrade.Changes {
			constraint := change.After
			if gone := change.Before; gone != nil && constraint == nil && gone.Constraint.Is(schema.ForeignKey) {
				// The rows that satisfied the foreign key may have been removed along with it.
				delete(unmet, demand{gone.Parent, gone.Demand()})
			}
			if constraint == nil || constraint.Demand() == "" || upgrade.Before.Relation(constraint.Parent) == nil {
				continue
			}
			if query := refusalOfDefaults(upgrade, constraint); query != "" {
				results, err := db.Conn().PgConn().Exec(ctx, query).ReadAll()
				refuses := err == nil && len(results[0].Rows) > 0
				if constraint.Index == nil || err == nil && !refuses {
					unmet[demand{constraint.Parent, constraint.Demand()}] = refuses
				}
			}
		}
	}
	return unmet
}

// refusalOfDefaults returns a query that gives a row if the constraint would refuse its
// columns' defaults. For a partial index, the query gives a row if the defaults meet the
// index's condition. It returns "" unless all of the columns are new.
func refusalOfDefaults(upgrade rehearsal.Upgrade, constraint *schema.Object) string {
	var values []string
	columns, condition := sqlwords.Words(constraint.Columns()), ""
	if constraint.Index != nil {
		if _, condition, _ = strings.Cut(constraint.Index.Clause, " WHERE "); condition == "" {
			return ""
		}
		columns = wordsOf(condition)
	}
	for _, column := range upgrade.After {
		if column.Kind != schema.Column || column.Parent != constraint.Parent || !columns.Has(column.Local) {
			continue
		}
		if upgrade.Before[column.Key()] != nil {
			return ""
		}
		value := "NULL"
		if filler := cmp.Or(column.Column.Default, column.Column.TypeDefault); filler != "" {
			value = "(" + filler + ")"
		} else if column.Column.IsIdentity() {
			return ""
		}
		values = append(values, value+"::"+column.Type+" AS "+sqltext.Postgres.QuoteName(column.Local))
	}
	row := "SELECT FROM (SELECT " + strings.Join(values, ", ") + ") defaults WHERE "

	if constraint.Index != nil {
		return row + condition
	}
	switch c := constraint.Constraint; c.Form {
	case schema.Check:
		return row + "(" + c.Expression + ") IS FALSE"
	case schema.ForeignKey:
		key := "ROW(" + quotedList(c.Columns) + ")"
		return row + key + " IS NOT NULL AND " + key +
			" NOT IN (SELECT " + quotedList(c.References.Columns) + " FROM " + c.References.Table + ") IS NOT FALSE"
	}
	return ""
}

func quotedList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = sqltext.Postgres.QuoteName(name)
	}
	return strings.Join(quoted, ", ")
}
