package verify

import (
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// replacement is a constraint or a unique index of the previous release, and the one that takes its place.
type replacement struct {
	old, now  *schema.Object
	droppedBy *rehearsal.Statement
}

// replacementsBy returns those that a statement makes, where the old one has gone by then.
func replacementsBy(upgrade *rehearsal.Upgrade, statement *rehearsal.Statement) (all []replacement) {
	for _, e := range editsBy(upgrade, statement) {
		if e.after == nil || e.after.Demand() == "" || e.after.Derived || e.before != nil && e.before.ID == e.after.ID {
			continue
		}
		for _, change := range upgrade.Changes {
			old := change.Before
			if old == nil || !standsFor(e.after, old) {
				continue
			}
			// The edits follow a name, so a rename looks like a drop, although it leaves the constraint in force.
			drop := slices.IndexFunc(change.Edits, func(step rehearsal.Edit) bool {
				return (step.Object == nil || step.Object.ID != old.ID) && sqlwords.Of(step.Statement.Statement).Has("drop")
			})
			if drop >= 0 && slices.Index(upgrade.Statements, change.Edits[drop].Statement) <=
				slices.Index(upgrade.Statements, statement) {
				all = append(all, replacement{old, e.after, change.Edits[drop].Statement})
			}
		}
	}
	return all
}

// standsFor reports whether a constraint or a unique index does much the same job as an older one.
func standsFor(now, old *schema.Object) bool {
	within := func(a, b []string) bool {
		return len(a) > 0 && !slices.ContainsFunc(a, func(column string) bool { return !slices.Contains(b, column) })
	}
	switch {
	case old.Parent != now.Parent || old.Demand() == "":
		return false
	case old.IsUnique() && now.IsUnique():
		return within(old.Columns(), now.Columns()) || within(now.Columns(), old.Columns()) || old.Demand() == now.Demand()
	case old.Constraint.Is(schema.ForeignKey) && now.Constraint.Is(schema.ForeignKey):
		return sameSet(old.Columns(), now.Columns())
	}
	return old.Constraint.Is(schema.Check) && now.Constraint.Is(schema.Check) &&
		(old.Local == now.Local || old.Demand() == now.Demand())
}

// gapHazards returns the hazard of background work that replaces what an earlier statement has dropped.
func (j *judge) gapHazards(statement *rehearsal.Statement) []hazard {
	if statement.Mark == 0 {
		return nil
	}
	for _, r := range replacementsBy(&j.Upgrade, statement) {
		if r.droppedBy == statement {
			continue
		}
		fix := "add it NOT VALID with no mark, and then mark a VALIDATE CONSTRAINT"
		if r.now.IsUnique() {
			fix = "build it under another name, and drop the old one in the next migration"
		}
		return []hazard{{fmt.Sprintf("%v is dropped before this has been done in the background, "+
			"so for that long the table takes rows that both would refuse", r.old), fix}}
	}
	return nil
}
