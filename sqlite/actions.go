package sqlite

import (
	"cmp"
	"context"
	"fmt"
	"strings"
)

// While pawl stands in for foreign keys, temporary triggers carry out their ON
// DELETE and ON UPDATE actions. Unlike the keys, DROP TABLE does not fire them.

const actionPrefix = "pawl_key_action_"

// keyColumns has a row for each column of each key that has an action. A key
// that names no columns refers to its parent's primary key.
const keyColumns = `
SELECT child.name, k.id, parent.name, k.on_delete, k.on_update, k."from", referred.name, referring.dflt_value
FROM main.sqlite_master AS child
JOIN pragma_foreign_key_list(child.name, 'main') AS k
JOIN main.sqlite_master AS parent ON parent.type = 'table' AND parent.name = k."table" COLLATE NOCASE
JOIN pragma_table_xinfo(parent.name, 'main') AS referred
  ON referred.name = k."to" COLLATE NOCASE OR k."to" IS NULL AND referred.pk = k.seq + 1
JOIN pragma_table_xinfo(child.name, 'main') AS referring ON referring.name = k."from" COLLATE NOCASE
WHERE child.type = 'table' AND (k.on_delete <> 'NO ACTION' OR k.on_update <> 'NO ACTION')
ORDER BY child.name, k.id, k.seq`

// key has quoted names.
type key struct {
	child, parent      string
	onDelete, onUpdate string
	from, to, defaults []string
}

func (c *conn) createActions(ctx context.Context) error {
	if c.keys.actions != nil {
		return nil
	}
	answers, err := c.Query(ctx, keyColumns)
	if err != nil {
		return err
	}
	var keys []key
	for i, row := range answers[0] {
		if i == 0 || row[0] != answers[0][i-1][0] || row[1] != answers[0][i-1][1] {
			keys = append(keys, key{child: dialect.QuoteName(row[0]), parent: dialect.QuoteName(row[2]), onDelete: row[3], onUpdate: row[4]})
		}
		k := &keys[len(keys)-1]
		k.from, k.to = append(k.from, dialect.QuoteName(row[5])), append(k.to, dialect.QuoteName(row[6]))
		k.defaults = append(k.defaults, "("+cmp.Or(row[7], "NULL")+")")
	}

	c.keys.actions = []string{}
	for _, k := range keys {
		for _, trigger := range k.triggers() {
			name := fmt.Sprint(actionPrefix, len(c.keys.actions))
			if err := c.exec(ctx, "CREATE TEMP TRIGGER "+name+" "+trigger); err != nil {
				return err
			}
			c.keys.actions = append(c.keys.actions, name)
		}
	}
	return nil
}

func (c *conn) dropActions(ctx context.Context) error {
	for _, name := range c.keys.actions {
		if err := c.exec(ctx, "DROP TRIGGER IF EXISTS temp."+name); err != nil {
			return err
		}
	}
	c.keys.actions = nil
	return nil
}

// triggers returns the definitions that follow a trigger's name.
func (k key) triggers() (definitions []string) {
	if body := k.action(k.onDelete, true); body != "" {
		definitions = append(definitions, fmt.Sprintf("AFTER DELETE ON main.%s BEGIN %s; END", k.parent, body))
	}
	if body := k.action(k.onUpdate, false); body != "" {
		definitions = append(definitions, fmt.Sprintf("AFTER UPDATE ON main.%s WHEN %s IS NOT %s BEGIN %s; END",
			k.parent, row("old.", k.to), row("new.", k.to), body))
	}
	return definitions
}

func (k key) action(action string, deleted bool) string {
	// The parent's column comes first, so that its collation decides.
	children := row("old.", k.to) + " = " + row("", k.from)
	set := func(values string) string {
		return fmt.Sprintf("UPDATE %s SET %s = %s WHERE %s", k.child, row("", k.from), values, children)
	}
	switch {
	case action == "RESTRICT":
		return fmt.Sprintf("SELECT RAISE(ABORT, 'FOREIGN KEY constraint failed') FROM %s WHERE %s", k.child, children)
	case action == "SET NULL":
		return set("(NULL" + strings.Repeat(", NULL", len(k.from)-1) + ")")
	case action == "SET DEFAULT":
		return set(row("", k.defaults))
	case action != "CASCADE":
		return ""
	case !deleted:
		return set(row("new.", k.to))
	case k.child != k.parent:
		return fmt.Sprintf("DELETE FROM %s WHERE %s", k.child, children)
	}
	// A trigger does not fire itself, so it must find all the descendants at once.
	return fmt.Sprintf(`DELETE FROM %[1]s WHERE %[2]s IN (WITH RECURSIVE pawl_gone %[3]s AS (
		SELECT %[4]s UNION SELECT %[5]s FROM pawl_gone JOIN %[1]s AS below ON %[6]s = %[7]s) SELECT * FROM pawl_gone)`,
		k.child, row("", k.from), row("", k.to), list("old.", k.to), list("below.", k.to), row("pawl_gone.", k.to), row("below.", k.from))
}

func list(prefix string, columns []string) string { return prefix + strings.Join(columns, ", "+prefix) }
func row(prefix string, columns []string) string  { return "(" + list(prefix, columns) + ")" }
