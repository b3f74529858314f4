package background

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// qualifier is what stands before the name of a key's column, in the statement and in pawl's own queries.
func (b *batch) qualifier() string {
	if rows := b.marked.rows; rows != nil {
		return rows.Qualifier + "."
	}
	return ""
}

// source is the batches' table, as it stands after FROM. It is named as in the
// statement, so that the same conditions fit.
func (b *batch) source() string {
	rows, only := b.marked.rows, ""
	if rows == nil {
		return b.job.Tables[0]
	} else if b.marked.Only {
		only = "ONLY "
	}
	if rows.Qualifier != b.marked.Relation {
		return only + b.marked.Relation + " AS " + rows.Qualifier
	}
	return only + b.marked.Relation
}

// oid is that of the batches' table, and members is a query for it and those of its partitions and children.
func (b *batch) oid() string     { return number(integer(b.OIDs[0])) + "::oid" }
func (b *batch) members() string { return family("ARRAY[" + b.oid() + "]") }

func (b *batch) names(qualifier string) []string {
	names := make([]string, len(b.Key))
	for i, column := range b.Key {
		names[i] = qualifier + dialect.QuoteName(column.Name)
	}
	return names
}

// lostKey starts the error for a key that does not survive as text. A query can raise an error only
// through a failure, so the server puts words of its own before this.
const lostKey = "a key would read back as another value"

// exactTypes need no check of their text. A cast from text would refuse a regclass whose table has gone.
var exactTypes = []string{"integer", "bigint", "uuid", "regclass"}

// texts returns an expression for each of the key's columns that gives it as text, or fails if that text would
// come back from the client as another value. Rows would then be missed, or changed twice. That happens with
// some characters of EUC_JP, which share one in UTF-8, and with a type whose text is not exact, such as tsquery.
func (b *batch) texts() []string {
	texts := b.names("")
	for i, name := range texts {
		kind := b.Key[i].Type
		if texts[i] = "format('%s', " + name + ")"; !slices.Contains(exactTypes, kind) {
			texts[i] = fmt.Sprintf(`CASE WHEN (convert_from(convert_to(%[1]s, 'UTF8'), 'UTF8') COLLATE "default")::%s = %s
    THEN %[1]s ELSE ('%[4]s: ' || %[1]s)::bool::text END`, texts[i], kind, name, lostKey)
		}
	}
	return texts
}

// selectKeys returns a query for keys in order, as text. Only the rows that it returns are turned into text.
func (b *batch) selectKeys(condition, direction, limit string) string {
	names := b.names("")
	order := strings.Join(names, " "+direction+", ") + " " + direction
	return fmt.Sprintf("SELECT %s FROM (SELECT %s FROM %s WHERE %s ORDER BY %s %s) keys ORDER BY keys.%s",
		strings.Join(b.texts(), ", "), strings.Join(names, ", "), b.source(), condition, order, limit,
		strings.Join(names, " "+direction+", keys.")+" "+direction)
}

// condition holds for the batch's rows.
//
// The server can neither estimate a comparison of whole keys nor always end an index
// scan by one. So the leading columns on which both ends agree are compared one by
// one, and the next column gets bounds of its own.
func (b *batch) condition(qualifier string) string {
	names, terms, shared := b.names(qualifier), []string{}, 0
	if b.listed != "" {
		return "(" + strings.Join(names, ", ") + ") IN (" + b.listed + ")"
	}
	value := func(k key, i int) string { return quoteText(k[i]) + "::" + b.Key[i].Type }
	for ; b.from != nil && shared < len(names)-1 && b.from[shared] == b.to[shared]; shared++ {
		terms = append(terms, names[shared]+" = "+value(b.to, shared))
	}
	for _, bound := range []struct {
		key            key
		whole, leading string
	}{{b.from, ">", ">="}, {b.to, "<=", "<="}} {
		if bound.key == nil {
			continue
		}
		var values []string
		for i := shared; i < len(names); i++ {
			values = append(values, value(bound.key, i))
		}
		if len(values) > 1 {
			terms = append(terms, names[shared]+" "+bound.leading+" "+values[0])
		}
		terms = append(terms,
			"("+strings.Join(names[shared:], ", ")+") "+bound.whole+" ("+strings.Join(values, ", ")+")")
	}
	if b.filter != "" {
		terms = append(terms, b.filter)
	}
	return cmp.Or(strings.Join(terms, " AND "), "true")
}

// statement is the job's statement, limited to the batch's rows.
func (b *batch) statement() string {
	condition := b.condition(b.qualifier())
	statement := b.marked.rows.Within(condition)
	if b.marked.Verb != "update" || !b.mayMoveRows {
		return statement
	}
	return doBlock(fmt.Sprintf("DECLARE statement text := %s; condition text := %s; BEGIN\n%sEND;",
		quoteText(statement), quoteText(condition), expand("keep_keys.sql", "", nil)))
}

func (b *batch) selectTriggerBeforeUpdate() string {
	const beforeEachUpdatedRow = 19
	return fmt.Sprintf("SELECT 1 FROM pg_catalog.pg_trigger WHERE tgtype & %d = %[1]d AND tgrelid IN (%s) LIMIT 1",
		beforeEachUpdatedRow, b.members())
}
