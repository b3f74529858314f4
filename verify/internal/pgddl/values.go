package pgddl

import (
	"maps"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// fillsNulls reports whether a column's value is for the rows that have none. One that names the column converts it.
func (p *planner) fillsNulls(old, now *schema.Object) bool {
	return now.Column.NotNull && !old.Column.NotNull && !reads(p.Values[now.Name], now)
}

// inheritValues gives each inherited column the value of its parent's. The parent's statements do not reach
// a child that is made anew or attached again, or that declares the column too.
func (p *planner) inheritValues() {
	inherited := map[string]string{}
	for _, now := range p.to.objects {
		if now.Column == nil {
			continue
		}
		original := p.to.original(now)
		for original != nil && p.Values[original.Name] == "" {
			original = p.to.original(original)
		}
		if original == nil {
			continue
		}
		// A value that only fills gaps must not replace what the child already has.
		old, oldOriginal := p.from.counterpart(now), p.from.counterpart(original)
		if old == nil || oldOriginal != nil && old.Type == oldOriginal.Type &&
			(!p.fillsNulls(oldOriginal, original) || !old.Column.NotNull) {
			inherited[now.Name] = p.Values[original.Name]
		}
	}
	maps.Copy(inherited, p.Values)
	p.Values = inherited
}

// refuseUnsteadyValues refuses a value that reads another column which the plan changes too. It would see
// that column before or after the change, depending on whether the table is altered, copied or swapped.
func (p *planner) refuseUnsteadyValues() {
	for _, name := range slices.Sorted(maps.Keys(p.Values)) {
		column, words := p.to.find(schema.Column, name), namesRead(p.Values[name])
		if column == nil {
			continue
		}
		for _, table := range p.to.objects {
			isNamed := slices.Contains(words, table.Local)
			if table.Table == nil || table.Name != column.Parent && !isNamed {
				continue
			}
			isWhole := isNamed && readsWholeRow(p.Values[name], table.Local)
			for _, other := range p.to.columns(table) {
				if other != column && (isWhole || slices.Contains(words, other.Local)) && p.changesValues(other) {
					p.refuse(column, "has a value that reads "+other.Name+", which changes too")
				}
			}
		}
	}
}

// namesRead returns the names in an expression. It leaves out strings, even one that spells a name.
func namesRead(expression string) (names []string) {
	for token := range sqltext.Postgres.Tokens(expression) {
		if token.IsName() {
			names = append(names, token.Name())
		}
	}
	return names
}

func reads(expression string, column *schema.Object) bool {
	return slices.Contains(namesRead(expression), column.Local)
}

// readsWholeRow reports whether an expression uses a table's name for its row, as in to_jsonb(users).
func readsWholeRow(expression, table string) bool {
	tokens := slices.Collect(sqltext.Postgres.Tokens(expression))
	is := func(i int, words ...string) bool { return i >= 0 && i < len(tokens) && tokens[i].IsAny(words...) }
	for i, token := range tokens {
		if token.IsName() && token.Name() == table && !is(i-1, "from", "join", ".") && (!is(i+1, ".") || is(i+2, "*")) {
			return true
		}
	}
	return false
}

// changesValues reports whether a column may read differently after the plan.
func (p *planner) changesValues(now *schema.Object) bool {
	old, original := p.from.counterpart(now), p.to.original(now)
	switch {
	case old == nil || p.Values[now.Name] != "" || original != nil && p.changesValues(original):
		return true
	case now.Column.IsGenerated():
		return !canAlterColumn(old, now) || slices.ContainsFunc(p.to.needs(now), func(used *schema.Object) bool {
			return used.Column != nil && p.changesValues(used)
		})
	}
	return old.Type != now.Type && (serialTypes[old.Type] == "" || serialTypes[now.Type] == "") ||
		old.Column.Collation != now.Column.Collation
}
