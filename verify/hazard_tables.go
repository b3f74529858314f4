package verify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// objectHazards returns the hazards in a change to a table, a view, a type or any other
// object that queries refer to by name.
func (j *judge) objectHazards(before, after *schema.Object) (hazards []hazard) {
	if before == nil {
		return nil
	}
	standIn := j.After.Relation(before.Name)
	if standIn != nil && standIn.Kind != before.Kind && before.Kind != schema.Type {
		return nil // as when a view keeps a table's old name; the columns are still compared
	}
	if gone := vanished(before, after); gone != nil {
		return gone
	}
	add := func(holds bool, what, fix string) {
		if holds {
			hazards = append(hazards, hazard{before.String() + " " + what, fix})
		}
	}
	add(before.Schema != after.Schema,
		"moves to "+after.Schema+", where the previous release does not look for what it brings", stopUsing)
	add(replaced(before, after),
		"is replaced by another of that name, and the previous release still reads the old one's rows", stopUsing)
	if was, now := before.Domain, after.Domain; was != nil && now != nil {
		add(now.NotNull && !was.NotNull, "becomes NOT NULL, and the previous release may still write NULL", obeyFirst)
	}
	if was, now := before.Table, after.Table; was != nil && now != nil {
		add(now.RowSecurity && (!was.RowSecurity || now.ForceRowSecurity && !was.ForceRowSecurity),
			"gets row security, which hides rows from the previous release unless it meets the policies", obeyFirst)
		add(now.ReplicaIdentity == "NOTHING" && was.ReplicaIdentity != "NOTHING",
			"loses its replica identity, so that where it is published the previous release can neither update nor delete",
			"keep a replica identity")
	}
	if was, now := before.View, after.View; was != nil && now != nil {
		checks := func(view *schema.ViewDef) bool { return view.Options.Get("check_option") != "" }
		invokes := func(view *schema.ViewDef) bool { return view.Options.IsOn("security_invoker") }
		add(now.Unpopulated && !was.Unpopulated, "is left with no data, so every read of it fails until it is refreshed",
			"create it WITH DATA, or refresh it in the same migration")
		add(checks(now) && !checks(was),
			"gets a check option, which refuses writes that the previous release may still make", obeyFirst)
		add(invokes(now) && !invokes(was),
			"now needs its caller to have privileges on its tables, which the previous release may lack", obeyFirst)
	}
	for _, parent := range before.Inherits() {
		add(!slices.Contains(after.Inherits(), parent) && j.After[schema.Key{Kind: schema.Table, Name: parent}] != nil,
			"leaves "+parent+", where the previous release still reads and writes its rows", stopUsing)
	}
	return hazards
}

// dataHazards returns the hazards of a statement that destroys data without changing the schema.
func (j *judge) dataHazards(statement *rehearsal.Statement) (hazards []hazard) {
	words := sqlwords.Of(statement.Statement)
	for _, use := range statement.Tables {
		if truncates(words, use) {
			hazards = append(hazards, hazard{
				use.Table.Name + " is emptied, and the previous release still reads its rows", stopUsing,
			})
		}
	}
	return append(hazards, j.sequenceHazards(statement, words)...)
}

func (j *judge) columnHazards(before, after *schema.Object) (hazards []hazard) {
	if before == nil {
		return j.newColumnHazards(after)
	} else if (after == nil || after.Name != before.Name) && j.isSwapped(before) {
		return nil
	}
	if gone := vanished(before, after); gone != nil {
		return gone
	}
	add := func(holds bool, what, fix string) {
		if holds {
			hazards = append(hazards, hazard{before.String() + " " + what, fix})
		}
	}
	retyped := j.changesType(before, after) && !j.isWidenedBySwap(before, after)
	add(retyped, "changes from "+before.Type+" to "+after.Type+
		", and the previous release still reads and writes the old type", addBeside)
	if !retyped {
		hazards = j.encodingHazards(before, after)
	}
	if before.Root != after.Root || j.After.Relation(after.Parent).Kind != schema.Table {
		return hazards
	}
	was, now := before.Column, after.Column
	add(before.ID != after.ID && !retyped && !j.isSwapped(before),
		"is dropped and added again, and the previous release still reads the values that it had", stopUsing)
	add(now.RefusesNull() && !was.RefusesNull() && !j.wasCheckedNotNull(before),
		"becomes NOT NULL, and the previous release may still write NULL", obeyFirst)
	add(was.RefusesNull() && !now.RefusesNull(), "may now be NULL, which the previous release does not expect to read",
		"to stop writing it, give it a default instead; or release a build that can read NULL"+secondPhase)
	add(was.IsFilled() && !now.IsFilled(), "is no longer filled in, and the previous release may still leave it out",
		"release a build that always writes it"+secondPhase)
	add(j.startsOver(before, after), "draws on a new sequence, which starts over"+givesAgain,
		"in the same migration, use setval to move it past the column's highest value")
	add(
		now.RefusesValues() && !was.RefusesValues(),
		"now refuses a written value, and the previous release may still write one",
		"release a build that no longer writes it"+secondPhase,
	)
	return hazards
}

func (j *judge) newColumnHazards(column *schema.Object) (hazards []hazard) {
	switch parent := j.After.Relation(column.Parent); {
	case parent.Kind == schema.Type:
		message := fmt.Sprintf("%v gains %s, so values that the previous release writes have too few parts",
			parent, column.Local)
		hazards = append(hazards, hazard{message, addBeside})
	case parent.Kind == schema.Table && column.Column.RefusesNull() && !column.Column.IsFilled() &&
		!j.isFilledByCopy(column):
		message := column.String() + " is required and has no default, so the previous release's inserts fail"
		if j.dialect == sqltext.Postgres && j.isRequiredAtOnce(column) {
			message += ", as does this migration if the table has rows"
		}
		hazards = append(hazards, hazard{message, "give it a default, or let it be NULL until every build writes it"})
	}
	for _, function := range j.returning[column.Parent] {
		if returnsTooFew(function, j.partsAfter[column.Parent]) {
			hazards = append(hazards, hazard{
				fmt.Sprintf("%v returns rows of %s and lists their columns, so every call fails once the table has another",
					function, column.Parent),
				"have it select the whole row, or return TABLE (...) with the columns that it lists",
			})
		}
	}
	return hazards
}

// isRequiredAtOnce reports whether a new column was added as required, with nothing to fill it.
// If it became so later, the migration may have filled it meanwhile.
func (j *judge) isRequiredAtOnce(column *schema.Object) bool {
	return slices.ContainsFunc(j.Changes, func(change rehearsal.Change) bool {
		first := change.Edits[0].Object
		return first != nil && first.Key() == column.Key() && first.Column.RefusesNull() && !first.Column.IsFilled()
	})
}

func (j *judge) wasCheckedNotNull(column *schema.Object) bool {
	return slices.ContainsFunc(j.partsBefore[column.Parent], func(part *schema.Object) bool {
		return part.Constraint.Is(schema.Check) &&
			part.Constraint.Expression == "("+strings.TrimPrefix(column.Name, column.Parent+".")+" IS NOT NULL)"
	})
}

// accessHazards returns the hazards in a change to a grant, a row policy or a trigger.
func (j *judge) accessHazards(before, after *schema.Object) []hazard {
	object := cmp.Or(before, after)
	one := func(what, fix string) []hazard { return []hazard{{object.String() + " " + what, fix}} }
	changed := before == nil || after == nil || !before.SameDefinition(after) && !j.renamesWithin(object.Parent)

	switch object.Kind {
	case schema.Grant:
		if lost := lostPrivileges(before, after); len(lost) > 0 {
			message := fmt.Sprintf("%s on %s is taken from %s, and the previous release may still need it",
				strings.Join(lost, ", "), object.Parent, object.Local)
			return []hazard{{message, stopUsing}}
		}
	case schema.Trigger:
		if before != nil && before.Trigger.Fires() && (after == nil || !after.Trigger.Fires()) &&
			!j.servedOnlySwaps(before) {
			return one("no longer fires, and the previous release may count on its work",
				"release a build that does without it"+secondPhase)
		}
	case schema.RowPolicy:
		secured := j.Before.Relation(object.Parent).Table.RowSecurity && j.After.Relation(object.Parent).Table.RowSecurity
		if secured && changed && (before != nil && !before.Policy.Restrictive || after != nil && after.Policy.Restrictive) {
			return one("changes which rows the previous release may see and write",
				"add a permissive policy beside it; or "+obeyFirst)
		}
	}
	return nil
}

// renamesWithin reports whether a column of the table was renamed. A rename changes the
// definition of every object that mentions the column.
func (j *judge) renamesWithin(table string) bool {
	return slices.ContainsFunc(j.partsBefore[table], func(part *schema.Object) bool {
		return part.Kind == schema.Column && j.After[part.Key()] == nil
	})
}

func lostPrivileges(before, after *schema.Object) []string {
	list := func(grant *schema.Object) (names []string) {
		if grant == nil {
			return nil
		}
		for _, privilege := range grant.Grant.Privileges {
			names = append(names, privilege.Name)
		}
		return names
	}
	had, has := list(before), list(after)
	if cmp.Or(before, after).Local == schema.Owner {
		had, has = has, had // the owner's entry lists what it lacks
	}
	return slices.DeleteFunc(had, func(privilege string) bool { return slices.Contains(has, privilege) })
}
