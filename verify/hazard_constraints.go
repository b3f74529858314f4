package verify

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// constraintHazards is for constraints and unique indexes.
func (j *judge) constraintHazards(before, after *schema.Object) (hazards []hazard) {
	if before != nil && after != nil && (before.ID == after.ID || before.Demand == after.Demand || j.retypes(before)) {
		if before.Kind == schema.Constraint && before.Unique && before.Local != after.Local {
			return []hazard{{fmt.Sprintf("%v becomes %s, and the previous release may name it in ON CONFLICT or look for it in errors", before, after.Local), stopUsing}}
		}
		return nil
	}
	if after != nil && after.Demand != "" && !j.wasImplied(after) && (!j.bindsOnlyNewColumns(after) || j.unmet[demand{after.Parent, after.Demand}]) {
		hazards = append(hazards, hazard{
			fmt.Sprintf("%v demands %s, which the previous release's writes, and the rows already there, may not meet", after, after.Demand), obeyFirst,
		})
	}
	if before != nil && j.isMissed(before) {
		relied := "ON CONFLICT fails without it"
		if !before.Unique {
			relied = "rows that it would have changed or deleted stay behind"
		}
		hazards = append(hazards, hazard{fmt.Sprintf("%v is dropped, and the previous release may count on it: %s", before, relied), "release a build that does without it" + secondPhase})
	} else if before != nil && after == nil && before.Kind == schema.Constraint && before.Unique && !j.losesColumn(before) {
		hazards = append(hazards, hazard{
			fmt.Sprintf("%v is replaced under another name, and the previous release may name it in ON CONFLICT or look for it in errors", before),
			"give the new one the old name, with ADD CONSTRAINT … USING INDEX; or " + stopUsing,
		})
	}
	return hazards
}

func (j *judge) columnsOf(object *schema.Object, parts map[string][]*schema.Object) []*schema.Object {
	names := rehearsal.Words(object.Columns)
	if object.Partial {
		names = append(wordsOf(object.Demand), names...)
	}
	return slices.DeleteFunc(slices.Clone(parts[object.Parent]), func(part *schema.Object) bool { return part.Kind != schema.Column || !names.Has(part.Local) })
}

func wordsOf(sql string) rehearsal.Words { return rehearsal.WordsOf(sqltext.Statement{SQL: sql}) }

// retypes reports whether a column of the constraint has another type, for which
// the server makes the constraint anew, in other words.
func (j *judge) retypes(constraint *schema.Object) bool {
	return slices.ContainsFunc(j.columnsOf(constraint, j.partsBefore), func(column *schema.Object) bool {
		now := j.After[column.Key()]
		return now != nil && now.Type != column.Type
	})
}

func (j *judge) losesColumn(constraint *schema.Object) bool {
	return slices.ContainsFunc(j.columnsOf(constraint, j.partsBefore), func(column *schema.Object) bool { return j.After[column.Key()] == nil })
}

// isMissed reports whether a removed constraint did more than refuse rows, and
// nothing else does that now.
func (j *judge) isMissed(old *schema.Object) bool {
	acts := strings.HasPrefix(old.Demand, "FOREIGN KEY") && (strings.Contains(old.Demand, " CASCADE") || strings.Contains(old.Demand, " SET "))
	if !old.Unique && !acts {
		return false
	}
	if j.losesColumn(old) {
		return false // the column is the finding
	}
	return !slices.ContainsFunc(j.partsAfter[old.Parent], func(now *schema.Object) bool {
		// ON CONFLICT can use no constraint that is deferrable.
		return now.Demand == old.Demand ||
			old.Unique && now.Unique && !old.Partial && !now.Partial && slices.Equal(old.Columns, now.Columns) && !strings.Contains(now.Demand, "DEFERRABLE")
	})
}

// wasImplied reports whether the rows already had to meet a constraint.
func (j *judge) wasImplied(now *schema.Object) bool {
	return slices.ContainsFunc(j.partsBefore[now.Parent], func(old *schema.Object) bool {
		if old.Unique && now.Unique && !old.Partial && !strings.Contains(now.Demand, "NULLS NOT DISTINCT") {
			return !slices.ContainsFunc(old.Columns, func(column string) bool { return !slices.Contains(now.Columns, column) })
		}
		return old.Demand == now.Demand || sameKey(old.Demand, now.Demand) || loosens(old.Demand, now.Demand)
	})
}

// sameKey reports whether two foreign keys differ at most in being deferrable, or
// in that the second acts where the first refused.
func sameKey(old, now string) bool {
	return strings.HasPrefix(old, "FOREIGN KEY") && strings.HasPrefix(now, old+" ") && !strings.Contains(now[len(old):], "MATCH")
}

// bindsOnlyNewColumns reports whether a row passes because its writer does not
// know of a new column.
func (j *judge) bindsOnlyNewColumns(constraint *schema.Object) bool {
	columns := j.columnsOf(constraint, j.partsAfter)
	added := slices.DeleteFunc(slices.Clone(columns), func(column *schema.Object) bool { return j.Before[column.Key()] != nil })
	leftNull := slices.ContainsFunc(added, func(column *schema.Object) bool { return column.Default == "" })
	words := wordsOf(constraint.Demand)
	switch {
	case len(added) == 0:
		return false
	case words.StartsWith("check"):
		demandsValue := words.HasPhrase("not", "null") || words.Has("coalesce", "num_nonnulls", "num_nulls")
		excused := slices.ContainsFunc(added, func(column *schema.Object) bool {
			return column.Default == "" && words.HasPhrase(column.Local, "is", "null", ")", "or")
		})
		return excused || (!leftNull || !demandsValue) && (len(added) == len(columns) || leftNull && !words.Has("and"))
	case words.StartsWith("foreign"):
		return leftNull || len(added) == len(columns)
	}
	return leftNull && !words.HasPhrase("not", "distinct") && !words.HasPhrase("is", "null") && !words.Has("coalesce") ||
		slices.ContainsFunc(added, func(column *schema.Object) bool {
			return wordsOf(column.Default).Has("identity", "nextval", "gen_random_uuid", "uuid_generate_v4", "uuidv4", "uuidv7")
		})
}
