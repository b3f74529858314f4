package scratch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// identities numbers the objects of SQLite and MySQL, as PostgreSQL does with OIDs.
//
// A number follows a name. So a table is still the same table after it is rebuilt, by
// copying its rows to a new table that then takes its name. A table or column that is
// dropped with its data and created again is a different one.
type identities struct {
	dialect sqltext.Dialect
	numbers map[schema.Key]uint32
	last    uint32

	// roots are as they were last seen.
	roots rootMap

	// copied holds, in lower case, the names that occur in the upgrade's statements that copy rows.
	copied map[string]bool
}

func newIdentities(dialect sqltext.Dialect) *identities {
	return &identities{dialect: dialect, numbers: map[schema.Key]uint32{}, copied: map[string]bool{}}
}

func (ids *identities) beginUpgrade() { clear(ids.copied) }

func (ids *identities) number(key schema.Key) uint32 {
	if ids.numbers[key] == 0 {
		ids.last++
		ids.numbers[key] = ids.last
	}
	return ids.numbers[key]
}

// tableCalled returns the number of the table with a name, or 0. Some servers ignore the
// case of the name and others do not.
func (ids *identities) tableCalled(name string) (root uint32) {
	if name == "" {
		return 0
	}
	for key, objects := range ids.roots {
		if local := objects[0].Local; key.Kind == schema.Table && strings.EqualFold(local, name) {
			if root = objects[0].Root; local == name {
				break
			}
		}
	}
	return root
}

// changes takes the catalog after a statement, or nil if the catalog has not changed. It
// returns the roots that may differ, with nil for those that are gone, and adds the
// renamed tables to renamed.
func (ids *identities) changes(
	by sqltext.Statement, now rootMap, renamed map[schema.Key]schema.Key,
) map[uint32][]*schema.Object {
	if now == nil && !by.StartsWith(ids.dialect, "insert", "replace", "with") {
		return nil
	}
	words := foldedWords(ids.dialect, by)
	if words["select"] && !words["view"] && !words["trigger"] {
		for word := range words {
			ids.copied[word] = true
		}
	}
	if now == nil {
		return nil
	}

	changed := map[uint32][]*schema.Object{}
	renames := words["rename"] || words["change"]
	for key, objects := range ids.roots {
		if now[key] != nil {
			continue
		}
		changed[objects[0].Root] = nil
		if successor, found := ids.successorOf(objects, now); renames && found {
			renamed[key] = successor
		} else if by.SQL != "" && !renames && !ids.copied[strings.ToLower(objects[0].Local)] {
			delete(ids.numbers, key)
		}
	}
	for key, objects := range now {
		if was := ids.roots[key]; !slices.Equal(was, objects) {
			ids.followColumns(was, objects, renames)
			changed[ids.number(key)] = ids.numbered(objects)
		}
	}
	ids.roots = now
	return changed
}

// successorOf returns the new table that has the columns of one that is gone.
func (ids *identities) successorOf(gone []*schema.Object, now rootMap) (_ schema.Key, found bool) {
	sameName := func(a, b *schema.Object) bool { return a.Local == b.Local }
	for key, objects := range now {
		if ids.roots[key] == nil && key.Kind == gone[0].Kind &&
			slices.EqualFunc(columnsOf(gone), columnsOf(objects), sameName) {
			return key, true
		}
	}
	return schema.Key{}, false
}

// followColumns passes the number of a column that is gone to a new column in its place.
// If there is none, it forgets the number.
func (ids *identities) followColumns(was, now []*schema.Object, renames bool) {
	if len(was) == 0 || was[0].Kind != schema.Table {
		return
	}
	has := func(columns []*schema.Object, column *schema.Object) bool {
		return slices.ContainsFunc(columns, func(other *schema.Object) bool { return other.Name == column.Name })
	}
	before, after := columnsOf(was), columnsOf(now)
	for i, column := range before {
		if has(after, column) {
			continue
		}
		if renames && len(before) == len(after) && !has(before, after[i]) {
			ids.numbers[after[i].Key()] = column.ID
		}
		delete(ids.numbers, column.Key())
	}
}

func columnsOf(objects []*schema.Object) []*schema.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o *schema.Object) bool { return o.Kind != schema.Column })
}

// numbered fills in the objects' numbers. A constraint or an index cannot be altered, so
// its number follows its definition.
func (ids *identities) numbered(objects []*schema.Object) []*schema.Object {
	root := ids.number(objects[0].Key())
	for _, object := range objects {
		key := object.Key()
		if object.Kind == schema.Constraint || object.Kind == schema.Index {
			key.Name = object.Parent + " " + ids.withColumnNumbers(object, objects)
		}
		object.Root, object.ID = root, ids.number(key)
	}
	return objects
}

// withColumnNumbers returns a definition with numbers in place of column names, so that
// renaming a column does not change it.
func (ids *identities) withColumnNumbers(object *schema.Object, siblings []*schema.Object) string {
	var text strings.Builder
	for token := range ids.dialect.Tokens(object.Describe()) {
		i := slices.IndexFunc(siblings, func(o *schema.Object) bool {
			return o.Kind == schema.Column && strings.EqualFold(o.Local, token.Value())
		})
		if i >= 0 && token.IsName() {
			fmt.Fprintf(&text, "#%d ", ids.number(siblings[i].Key()))
		} else {
			text.WriteString(token.Text + " ")
		}
	}
	return text.String()
}

// foldedWords returns the keywords and names of a statement in lower case, those inside MySQL's /*! */ too.
func foldedWords(dialect sqltext.Dialect, statement sqltext.Statement) map[string]bool {
	words := map[string]bool{}
	for _, token := range (fence{dialect: dialect}).code(statement.SQL, false) {
		if token.IsName() || token.Kind == sqltext.String && token.Text[0] == '"' {
			words[strings.ToLower(token.Value())] = true
		}
	}
	return words
}
