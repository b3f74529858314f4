package verify

import (
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// replacement is a constraint or a unique index of the previous release, whose place another takes.
type replacement struct {
	old       *schema.Object
	droppedBy *rehearsal.Statement
}

// replacementsBy returns those that a statement makes, where the old one has gone by then.
func replacementsBy(upgrade *rehearsal.Upgrade, statement *rehearsal.Statement) (all []replacement) {
	for _, e := range editsBy(upgrade, statement) {
		if e.after == nil || e.after.Derived || e.before != nil && e.before.ID == e.after.ID {
			continue
		}
		for _, change := range upgrade.Changes {
			old := change.Before
			if old == nil || !pgddl.StandsFor(e.after, old) {
				continue
			}
			// The edits follow a name, so a rename looks like a drop, although it leaves the constraint in force.
			drop := slices.IndexFunc(change.Edits, func(step rehearsal.Edit) bool {
				return (step.Object == nil || step.Object.ID != old.ID) && sqlwords.Of(step.Statement.Statement).Has("drop")
			})
			if drop >= 0 && slices.Index(upgrade.Statements, change.Edits[drop].Statement) <=
				slices.Index(upgrade.Statements, statement) {
				all = append(all, replacement{old, change.Edits[drop].Statement})
			}
		}
	}
	return all
}

// gapBefore returns what a statement replaces only after an earlier one has dropped it and committed, or nil.
func (j *judge) gapBefore(statement *rehearsal.Statement) *schema.Object {
	if statement.Mark == 0 && (statement.Transaction == j.Statements[0].Transaction || j.dialect != sqltext.Postgres) {
		return nil
	}
	for _, r := range replacementsBy(&j.Upgrade, statement) {
		isApart := statement.Mark > 0 || r.droppedBy.Transaction != statement.Transaction
		if r.droppedBy != statement && isApart && !j.wentWithColumn(r) && !j.isStillImplied(r.old) {
			return r.old
		}
	}
	return nil
}

func (j *judge) wentWithColumn(r replacement) bool {
	return slices.ContainsFunc(editsBy(&j.Upgrade, r.droppedBy), func(e edit) bool {
		return e.before != nil && e.before.Column != nil && e.before.Parent == r.old.Parent &&
			(e.after == nil || e.after.ID != e.before.ID) && slices.Contains(r.old.Columns(), e.before.Local)
	})
}

// isStillImplied reports whether a key that stays refuses all the rows that a dropped one did.
func (j *judge) isStillImplied(old *schema.Object) bool {
	return old.IsUnique() && !old.Constraint.Is(schema.PrimaryKey) &&
		slices.ContainsFunc(j.partsBefore[old.Parent], func(key *schema.Object) bool {
			now := j.After[key.Key()]
			return key.IsUnique() && !key.IsPartial() && now != nil && now.ID == key.ID &&
				!slices.ContainsFunc(key.Columns(), func(column string) bool { return !slices.Contains(old.Columns(), column) })
		})
}
