package verify

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// constraintHazards returns the hazards in a change to a constraint or a unique index.
func (j *judge) constraintHazards(before, after *schema.Object) (hazards []hazard) {
	if before != nil && after != nil && (before.ID == after.ID || before.Demand() == after.Demand() || j.retypes(before)) {
		if j.isKnownByName(before) && before.Local != after.Local {
			message := fmt.Sprintf("%v becomes %s, and the previous release may name it in ON CONFLICT or look for it in errors",
				before, after.Local)
			return []hazard{{message, stopUsing}}
		}
		return nil
	}
	if after == nil && sameKeyAmong(j.partsAfter[before.Parent], before) != nil {
		return nil // If anything is lost, the key that takes its place is the finding.
	} else if after != nil {
		if old := sameKeyAmong(j.partsBefore[after.Parent], after); old != nil && j.isMissed(old) {
			const changes = "%v has %s where it had %s, and the previous release may count on what became of those rows"
			message := fmt.Sprintf(changes, after, actionsOf(after), actionsOf(old))
			return []hazard{{message, "release a build that works with either" + secondPhase}}
		}
	}
	if after != nil && after.Demand() != "" && !j.wasImplied(after) && j.mayRefuseOldWrites(after) &&
		!j.refersToCopy(after) {
		hazards = append(hazards, hazard{
			fmt.Sprintf("%v demands %s, which the previous release's writes, and the rows already there, may not meet",
				after, after.Demand()),
			obeyFirst,
		})
	}
	if before != nil && j.isMissed(before) {
		relied := "ON CONFLICT fails without it"
		if j.dialect == sqltext.MySQL {
			relied = "REPLACE and ON DUPLICATE KEY add rows without it"
		}
		if !before.IsUnique() {
			relied = "rows that it would have changed or deleted stay behind"
		}
		message := fmt.Sprintf("%v is dropped, and the previous release may count on it: %s", before, relied)
		hazards = append(hazards, hazard{message, "release a build that does without it" + secondPhase})
	} else if before != nil && after == nil && j.isKnownByName(before) && !j.losesColumn(before) {
		hazards = append(hazards, hazard{
			fmt.Sprintf("%v is replaced under another name, "+
				"and the previous release may name it in ON CONFLICT or look for it in errors", before),
			"give the new one the old name, with ADD CONSTRAINT … USING INDEX; or " + stopUsing,
		})
	}
	return hazards
}

func (j *judge) mayRefuseOldWrites(constraint *schema.Object) bool {
	unmet, tried := j.unmet[demand{constraint.Parent, constraint.Demand()}]
	if tried && constraint.Index != nil {
		return false // Those rows are not in the index.
	}
	return unmet || !j.bindsOnlyNewColumns(constraint)
}

// isKnownByName reports whether a query can refer to the constraint by name. Only
// PostgreSQL's ON CONFLICT does that.
func (j *judge) isKnownByName(object *schema.Object) bool {
	return j.dialect == sqltext.Postgres && object.Kind == schema.Constraint && object.IsUnique()
}

func (j *judge) columnsOf(object *schema.Object, parts map[string][]*schema.Object) []*schema.Object {
	names := sqlwords.Words(object.Columns())
	if object.IsPartial() {
		names = append(wordsOf(object.Demand()), names...)
	}
	return slices.DeleteFunc(slices.Clone(parts[object.Parent]), func(part *schema.Object) bool {
		return part.Kind != schema.Column || !names.Has(part.Local)
	})
}

func wordsOf(sql string) sqlwords.Words { return sqlwords.Of(sqltext.Statement{SQL: sql}) }

// retypes reports whether a column of the constraint has changed type. The server then
// recreates the constraint, and may word its definition differently.
func (j *judge) retypes(constraint *schema.Object) bool {
	return slices.ContainsFunc(j.columnsOf(constraint, j.partsBefore), func(column *schema.Object) bool {
		now := j.After[column.Key()]
		return now != nil && now.Type != column.Type
	})
}

func (j *judge) losesColumn(constraint *schema.Object) bool {
	return slices.ContainsFunc(j.columnsOf(constraint, j.partsBefore), func(column *schema.Object) bool {
		return j.After[column.Key()] == nil
	})
}

// isMissed reports whether a removed constraint did more than refuse rows, and no other
// constraint has taken over that job.
func (j *judge) isMissed(old *schema.Object) bool {
	acts := old.Constraint.Is(schema.ForeignKey) &&
		(changesRows(old.Constraint.References.OnUpdate) || changesRows(old.Constraint.References.OnDelete))
	if !old.IsUnique() && !acts {
		return false
	}
	if j.losesColumn(old) {
		return false // the column is the finding
	}
	return !slices.ContainsFunc(j.partsAfter[old.Parent], func(now *schema.Object) bool {
		// ON CONFLICT cannot use a deferrable constraint.
		return now.Demand() == old.Demand() || sameKey(old.Constraint, now.Constraint) && keepsActions(old, now) ||
			old.IsUnique() && now.IsUnique() && !old.IsPartial() && !now.IsPartial() && sameSet(old.Columns(), now.Columns()) &&
				(now.Constraint == nil || !now.Constraint.Deferrable)
	})
}

// wasImplied reports whether an earlier constraint already required everything that this one does.
func (j *judge) wasImplied(now *schema.Object) bool {
	return slices.ContainsFunc(j.partsBefore[now.Parent], func(old *schema.Object) bool {
		if old.Index != nil && now.Index != nil && old.IsUnique() && now.IsUnique() && widensKey(old.Index, now.Index) {
			return true
		}
		if old.IsUnique() && now.IsUnique() && !old.IsPartial() && !nullsNotDistinct(now) {
			isLeftOut := func(column string) bool { return !slices.Contains(now.Columns(), column) }
			return !slices.ContainsFunc(old.Columns(), isLeftOut)
		}
		return old.Demand() == now.Demand() || sameKey(old.Constraint, now.Constraint) || loosens(old.Demand(), now.Demand())
	})
}

// widensKey reports whether the new index has all of the old one's columns and
// expressions, on the same terms.
func widensKey(old, now *schema.IndexDef) bool {
	split := func(index *schema.IndexDef) (items []sqlwords.Words, terms sqlwords.Words) {
		tokens := sqlwords.Words(tokenTexts(index.Clause))
		tokens = tokens[tokens.Index("(")+1:]
		items = tokens.Split(",")
		return items, tokens[min(len(tokens), len(slices.Concat(items...))+len(items)):]
	}
	oldItems, oldTerms := split(old)
	newItems, newTerms := split(now)
	return slices.Equal(oldTerms, newTerms) && !slices.ContainsFunc(oldItems, func(item sqlwords.Words) bool {
		return !slices.ContainsFunc(newItems, func(other sqlwords.Words) bool { return slices.Equal(item, other) })
	})
}

// sameKey reports whether two foreign keys accept the same rows. They may differ in their
// actions, and the new one may be checked later than the old one.
func sameKey(old, now *schema.ConstraintDef) bool {
	if !old.Is(schema.ForeignKey) || !now.Is(schema.ForeignKey) {
		return false
	}
	a, b := old.References, now.References
	return a.Table == b.Table && slices.Equal(old.Columns, now.Columns) && slices.Equal(a.Columns, b.Columns) &&
		a.MatchFull == b.MatchFull && (!old.Deferrable || now.Deferrable) && (!old.Deferred || now.Deferred)
}

// sameKeyAmong returns the foreign key in parts that differs from key at most in its name
// and actions, or nil.
func sameKeyAmong(parts []*schema.Object, key *schema.Object) *schema.Object {
	for _, part := range parts {
		if sameKey(part.Constraint, key.Constraint) && sameKey(key.Constraint, part.Constraint) {
			return part
		}
	}
	return nil
}

func changesRows(action string) bool { return action != "" && action != "RESTRICT" }

// keepsActions reports whether the new foreign key changes or deletes rows in every case
// where the old one did.
func keepsActions(old, now *schema.Object) bool {
	a, b := old.Constraint.References, now.Constraint.References
	return (!changesRows(a.OnUpdate) || a.OnUpdate == b.OnUpdate) &&
		(!changesRows(a.OnDelete) || a.OnDelete == b.OnDelete)
}

func actionsOf(key *schema.Object) string {
	references := key.Constraint.References
	actions := "ON DELETE " + cmp.Or(references.OnDelete, "NO ACTION")
	if references.OnUpdate != "" {
		actions += " ON UPDATE " + references.OnUpdate
	}
	return actions
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func nullsNotDistinct(key *schema.Object) bool {
	return key.Constraint != nil && key.Constraint.NullsNotDistinct || key.Index != nil && key.Index.NullsNotDistinct
}

// bindsOnlyNewColumns reports whether rows from an older build, which leaves the new
// columns out, are sure to satisfy the constraint.
func (j *judge) bindsOnlyNewColumns(constraint *schema.Object) bool {
	columns := j.columnsOf(constraint, j.partsAfter)
	added := slices.DeleteFunc(slices.Clone(columns), func(column *schema.Object) bool {
		return j.Before[column.Key()] != nil
	})
	leftNull := slices.ContainsFunc(added, func(column *schema.Object) bool { return !column.Column.IsFilled() })
	words := wordsOf(constraint.Demand())
	switch {
	case len(added) == 0:
		return false
	case constraint.Constraint.Is(schema.Check):
		demandsValue := words.HasPhrase("not", "null") || words.Has("coalesce", "num_nonnulls", "num_nulls")
		excused := slices.ContainsFunc(added, func(column *schema.Object) bool {
			return !column.Column.IsFilled() && words.HasPhrase(column.Local, "is", "null", ")", "or")
		})
		return excused || (!leftNull || !demandsValue) && (len(added) == len(columns) || leftNull && !words.Has("and"))
	case constraint.Constraint.Is(schema.ForeignKey):
		return leftNull || len(added) == len(columns)
	}
	return leftNull && !words.HasPhrase("not", "distinct") && !words.HasPhrase("is", "null") && !words.Has("coalesce") ||
		slices.ContainsFunc(added, func(column *schema.Object) bool {
			return column.Column.IsIdentity() || wordsOf(cmp.Or(column.Column.Default, column.Column.TypeDefault)).
				Has("nextval", "gen_random_uuid", "uuid_generate_v4", "uuidv4", "uuidv7")
		})
}
