package sqlwork

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Column is one column of a table's key. In each of its expressions, $column stands for the column.
type Column struct {
	Name string

	// Aliases are other names by which a statement can assign to it.
	Aliases []string

	// Literal gives the column's value as SQL that reads back exactly, in any session.
	Literal string

	// Compared is what that SQL is to be compared with, if not the column itself.
	Compared string

	// Near is set if no index can serve a comparison with Compared. It is a wider condition that an
	// index can serve, as a format. The format takes the operator, the literal, and - or + for the
	// direction in which to widen.
	Near string

	// Moves is set if an UPDATE can change it without naming it.
	Moves bool
}

func (c Column) isCalled(name string) bool {
	return strings.EqualFold(c.Name, name) || slices.ContainsFunc(c.Aliases, equalTo(name))
}

// bound has a literal for each column of a key. It is nil for no bound.
type bound []string

// keyed writes the SQL for ranges of a table's key.
type keyed struct {
	*Flavor
	key []Column

	// source is the table as it stands after FROM, and qualifier is what stands before its columns.
	source, qualifier string
}

func (k keyed) expand(expression string, column Column) string {
	return strings.ReplaceAll(cmp.Or(expression, "$column"), "$column", k.qualifier+k.Dialect.QuoteName(column.Name))
}

func (k keyed) list(expression func(Column) string) string {
	parts := make([]string, len(k.key))
	for i, column := range k.key {
		parts[i] = k.expand(expression(column), column)
	}
	return strings.Join(parts, ", ")
}

func asLiteral(c Column) string { return c.Literal }
func asItIs(Column) string      { return "" }

// query selects an expression of each column, in the key's order or the reverse.
func (k keyed) query(expression func(Column) string, condition, direction, limit string) string {
	order := k.list(func(Column) string { return "$column " + direction })
	return fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT %s",
		k.list(expression), k.source, condition, order, limit)
}

// between returns an SQL condition for the keys after one bound, up to and including another.
func (k keyed) between(after, until bound) string {
	if after == nil {
		return k.compare("<", "<=", until)
	}
	return k.compare(">", ">", after) + " AND " + k.compare("<", "<=", until)
}

// compare returns an SQL comparison of the key with a bound. strict is the operator for the leading
// columns, and last is the one for the last column.
func (k keyed) compare(strict, last string, values bound) string {
	if k.ComparesRows {
		return fmt.Sprintf("(%s) %s (%s)", k.list(asItIs), last, strings.Join(values, ", "))
	}
	end := len(k.key) - 1
	condition := k.expand(k.key[end].Compared, k.key[end]) + " " + last + " " + values[end]
	for i := end - 1; i >= 0; i-- {
		condition = fmt.Sprintf("(%s %s %s OR %[1]s = %[3]s AND %[4]s)",
			k.expand(k.key[i].Compared, k.key[i]), strict, values[i], condition)
	}
	if first := k.key[0]; first.Near != "" {
		slack := map[string]string{"<": "+", ">": "-"}[strict]
		condition += " AND " + k.expand(fmt.Sprintf(first.Near, strict, values[0], slack), first)
	}
	return condition
}
