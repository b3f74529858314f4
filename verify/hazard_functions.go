package verify

import (
	"cmp"
	"fmt"
	"slices"
	"unicode"

	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/schema"
)

const newName = "give the new function another name, and drop the old one in a later release, " +
	"with -- pawl:min-build N, where N is the first build that no longer calls it"

func (j *judge) functionHazards(before, after *schema.Object) []hazard {
	switch {
	case before == nil:
		return j.overloadHazards(after)
	case before.Type == "trigger" || before.Type == "event_trigger":
		return nil // no build calls it
	case after != nil && after.Name == before.Name:
		if broken := brokenCall(before, after); broken != "" {
			return []hazard{{fmt.Sprintf("%v %s", before, broken), newName}}
		}
		return j.encodingHazards(before, after)
	}
	for _, successor := range j.functions[[2]string{before.Schema, before.Local}] {
		if j.Before[successor.Key()] != nil {
			continue
		}
		if brokenCall(before, successor) == "" && !j.losesGrants(before, successor) {
			return nil
		}
		return []hazard{{fmt.Sprintf("%v gives way to %s, which %s", before, successor.Name,
			cmp.Or(brokenCall(before, successor), "lacks its grants, so the previous release may not call it")), newName}}
	}
	return vanished(before, after)
}

func (j *judge) losesGrants(old, successor *schema.Object) bool {
	has := func(grantee string) bool {
		return j.After[schema.Key{Kind: schema.Grant, Name: successor.Name + " to " + grantee}] != nil
	}
	return !has("PUBLIC") && slices.ContainsFunc(j.partsBefore[old.Name], func(grant *schema.Object) bool {
		return !has(grant.Local)
	})
}

// brokenCall says how a call that was written for the old function fails on the new one.
func brokenCall(old, now *schema.Object) string {
	switch {
	case len(now.Function.Arguments) < len(old.Function.Arguments) ||
		!slices.Equal(old.Function.Arguments, now.Function.Arguments[:len(old.Function.Arguments)]):
		return "takes other arguments than the previous release passes"
	case required(now) > required(old):
		return "requires an argument that the previous release may leave out"
	case old.Type != now.Type:
		return "returns " + now.Type + ", and the previous release expects " + old.Type
	case behaviour(old) != behaviour(now):
		return fmt.Sprintf("is %s where it was %s, so the previous release's calls may behave otherwise",
			behaviour(now), behaviour(old))
	}
	for i, name := range old.Function.ArgumentNames {
		if name != "" && (i >= len(now.Function.ArgumentNames) || now.Function.ArgumentNames[i] != name) {
			return "has no parameter " + name + ", which the previous release may pass by name"
		}
	}
	return ""
}

// behaviour names the options of a function that its callers can notice.
func behaviour(function *schema.Object) string {
	switch f := function.Function; {
	case f.Strict && f.SecurityDefiner:
		return "STRICT SECURITY DEFINER"
	case f.Strict:
		return "STRICT"
	case f.SecurityDefiner:
		return "SECURITY DEFINER"
	}
	return "plain"
}

func required(function *schema.Object) int {
	return len(function.Function.Arguments) - function.Function.Optional
}

// overloadHazards finds a new overload that competes for the calls of an existing
// function. Clients send parameters without types, so the server chooses by the number of
// arguments, except that it prefers a text parameter.
func (j *judge) overloadHazards(added *schema.Object) (hazards []hazard) {
	for _, other := range j.functions[[2]string{added.Schema, added.Local}] {
		old := j.Before[other.Key()]
		if old == nil {
			continue
		}
		most := min(len(old.Function.Arguments), len(added.Function.Arguments))
		for count := max(required(old), required(added)); count <= most; count++ {
			if !textWins(old.Function.Arguments[:count], added.Function.Arguments[:count]) {
				hazards = append(hazards, hazard{
					fmt.Sprintf("%v also fits the previous release's calls of %s, "+
						"which then fail as not unique or reach the wrong one", added, old.Name),
					"give it another name; or, if it only adds DEFAULT parameters, drop the old one in the same migration",
				})
				break
			}
		}
	}
	return hazards
}

func textWins(old, added []string) bool {
	for i := range old {
		if old[i] != added[i] && old[i] != "text" {
			return false
		}
	}
	return !slices.Equal(old, added)
}

// returnsTooFew reports whether a function that returns a table's rows lists
// fewer values than the table has columns.
func returnsTooFew(function *schema.Object, tableParts []*schema.Object) bool {
	var columns []string
	for _, part := range tableParts {
		if part.Kind == schema.Column {
			columns = append(columns, part.Local)
		}
	}
	return slices.ContainsFunc(resultQueries(wordsOf(function.Function.Body)), func(query sqlwords.Words) bool {
		pieces := query.Split("returning")
		if len(pieces) == 1 {
			pieces = query.Split("select")
		}
		if len(pieces) == 1 {
			return false
		}
		values := pieces[len(pieces)-1].Split("from", "union", "where")[0].Split(",")
		if len(values) == 1 && !isOneColumn(values[0], columns) {
			return false
		}
		return len(values) < len(columns) && !slices.ContainsFunc(values, func(value sqlwords.Words) bool {
			return len(value) > 0 && value[len(value)-1] == "*"
		})
	})
}

// isOneColumn reports whether a single value fills one column. The alternative is that it
// is a whole row, such as a table's alias, a ROW(…) or a call of another function that
// returns rows.
func isOneColumn(value sqlwords.Words, columns []string) bool {
	if len(value) == 0 || value.StartsWith("row") || value.Has(",") && value.StartsWith("(") {
		return false
	}
	isConstant := value[0] == "'" || value[0] != "" && unicode.IsDigit(rune(value[0][0]))
	return isConstant || value.Has(columns...) || value.StartsWith("count", "generate_series", "unnest")
}

// resultQueries returns each RETURN QUERY of a PL/pgSQL body, or the last statement of a
// body in SQL.
func resultQueries(body sqlwords.Words) (queries []sqlwords.Words) {
	var last sqlwords.Words
	for _, statement := range body.Split(";") {
		if i := statement.Index("return", "query"); i >= 0 {
			queries = append(queries, statement[i:])
		}
		if len(statement) > 0 && !statement.StartsWith("end") {
			last = statement
		}
	}
	if !body.Has("begin") || body.HasPhrase("begin", "atomic") {
		queries = append(queries, last)
	}
	return queries
}
