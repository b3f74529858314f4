package verify

import (
	"cmp"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// A column can get another type with no long lock: a trigger copies it to a stand-in, which later takes
// its name. No release uses the stand-in or the trigger, so their coming and going breaks none.

// swaps holds what an upgrade shows of such changes.
type swaps struct {
	// copies maps the name of each function that only copies columns to its stand-ins and their sources.
	copies map[string]map[string]string

	// renames has the table, old name and new name of each column that the upgrade renames.
	renames map[[3]string]bool
}

func swapsIn(upgrade rehearsal.Upgrade) swaps {
	s := swaps{map[string]map[string]string{}, map[[3]string]bool{}}
	for _, statement := range upgrade.Statements {
		if statement.HasPrefix(sqltext.Postgres, "alter", "table") {
			words := sqlwords.Of(statement.Statement)
			if i := words.Index("rename", "column"); i > 0 && len(words) > i+4 {
				s.renames[[3]string{words[i-1], words[i+2], words[i+4]}] = true
			}
		} else if statement.HasPrefix(sqltext.Postgres, "create", "function") {
			name := sqlwords.Of(statement.Statement).After("function")[0]
			for token := range sqltext.Postgres.Tokens(statement.SQL) {
				if token.Kind == sqltext.String {
					s.copies[name] = copiesIn(token.Value())
				}
			}
		}
	}
	for _, o := range upgrade.Before {
		if o.Function != nil && o.Type == "trigger" && s.copies[o.Local] == nil {
			s.copies[o.Local] = copiesIn(o.Function.Body)
		}
	}
	return s
}

// copiesIn returns the columns that a trigger function assigns, with the column that each gets, if that is
// all that the function does.
func copiesIn(body string) map[string]string {
	words := sqlwords.Of(sqltext.Statement{SQL: body})
	if !words.StartsWith("begin") {
		return nil
	}
	copies := map[string]string{}
	for _, line := range words[1:].Split(";") {
		value := line[min(len(line), 1):]
		switch source := value.Index("new", "."); {
		case len(line) == 0, slices.Equal(line, []string{"return", "new"}), slices.Equal(line, []string{"end"}):
		case line.Index("new", ".") == 0 && source > 0 && source+2 < len(value) && !line.Has("("):
			copies[line[2]] = value[source+2]
		default:
			return nil
		}
	}
	return copies
}

func (s swaps) copiesBy(trigger *schema.Object) map[string]string {
	words := sqlwords.Of(sqltext.Statement{SQL: trigger.Trigger.SQL})
	if called := words.After("function"); len(called) > 0 && trigger.Trigger.Fires() && !words.Has("when") &&
		words.HasPhrase("before", "insert", "or", "update", "on") {
		return s.copies[called[len(called)-1]]
	}
	return nil
}

// isSwapped reports whether a column is a stand-in that takes its source's name, or is that source.
func (j *judge) isSwapped(column *schema.Object) bool {
	for _, copies := range j.swaps.copies {
		for standIn, source := range copies {
			if (column.Local == standIn || column.Local == source) && j.swapsIn(column.Parent, standIn, source) {
				return true
			}
		}
	}
	return false
}

// isWidenedBySwap reports whether a swap has made an integer wider, in its table or in a view. The
// previous release's values all still fit.
func (j *judge) isWidenedBySwap(before, after *schema.Object) bool {
	integers := []string{"smallint", "integer", "bigint"}
	was, now := slices.Index(integers, before.Type), slices.Index(integers, after.Type)
	isInView := j.Before.Relation(before.Parent).View != nil
	return 0 <= was && was < now && (j.isSwapped(before) || isInView && len(j.swaps.renames) > 0)
}

func (j *judge) swapsIn(table, standIn, source string) bool {
	return j.swaps.renames[[3]string{j.Before.Relation(table).Local, standIn, source}]
}

// servedOnlySwaps reports whether all that a trigger did was to fill stand-ins that are now swapped in.
func (j *judge) servedOnlySwaps(trigger *schema.Object) bool {
	copies := j.swaps.copiesBy(trigger)
	for standIn, source := range copies {
		if !j.swapsIn(trigger.Parent, standIn, source) {
			return false
		}
	}
	return len(copies) > 0
}

// isFilledByCopy reports whether a new column may be NULL at first, and is a trigger's copy of a required one.
func (j *judge) isFilledByCopy(column *schema.Object) bool {
	parts := j.partsAfter[column.Parent]
	isCopied := slices.ContainsFunc(parts, func(trigger *schema.Object) bool {
		return trigger.Kind == schema.Trigger && slices.ContainsFunc(parts, func(source *schema.Object) bool {
			return source.Column != nil && source.Column.NotNull && j.swaps.copiesBy(trigger)[column.Local] == source.Local
		})
	})
	return isCopied && slices.ContainsFunc(j.Changes, func(change rehearsal.Change) bool {
		first := change.Edits[0].Object
		return first != nil && first.Key() == column.Key() && !first.Column.RefusesNull()
	})
}

// refersToCopy reports whether a new foreign key is an old one's twin that refers to stand-ins.
func (j *judge) refersToCopy(key *schema.Object) bool {
	if !key.Constraint.Is(schema.ForeignKey) {
		return false
	}
	demand := wordsOf(key.Demand())
	for _, part := range j.partsAfter[key.Constraint.References.Table] {
		if part.Kind == schema.Trigger {
			copies := j.swaps.copiesBy(part)
			for i := max(demand.Index("references"), 0); i < len(demand); i++ {
				demand[i] = cmp.Or(copies[demand[i]], demand[i])
			}
		}
	}
	return slices.ContainsFunc(j.partsBefore[key.Parent], func(old *schema.Object) bool {
		return slices.Equal(wordsOf(old.Demand()), demand)
	})
}
