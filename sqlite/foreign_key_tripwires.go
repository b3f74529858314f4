package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// tripwires are temporary triggers that notice, while foreign keys are off, that a key's action is due. They
// change no row of the user's. They stand only on the tables that the latest statements could write to, and go
// before anything else runs, since they would get in the way of ALTER TABLE.
type tripwires struct {
	names []string

	// definitions holds the type and the text of each table that has been written to, and of its triggers.
	definitions map[string]driver.Rows

	// armed holds the tables that have their tripwires.
	armed []string

	// recursing is set while recursive_triggers is on for the tripwires' sake.
	recursing bool
}

// reach is what a statement, or a write to a table, may set off. In doubt, it includes too much.
type reach struct {
	tables []string

	// replaces is set if REPLACE may displace a row, and triggers if a trigger of the user's may fire.
	replaces, triggers bool
}

// add takes in the text of a statement or a definition.
func (r *reach) add(sql string) {
	var before, previous sqltext.Token
	for token := range (sqltext.Statement{SQL: sql}).Tokens(dialect) {
		namesTable := previous.IsAny("into", "from", "update", ".") ||
			before.Is("or") && previous.IsAny("rollback", "abort", "replace", "fail", "ignore")
		if namesTable && !slices.Contains(r.tables, token.Value()) {
			r.tables = append(r.tables, token.Value())
		}
		r.replaces = r.replaces || previous.Is("replace") && !token.Is("(")
		before, previous = previous, token
	}
}

// key is a foreign key. The conditions are SQL, in which "old" and "new" are the parent's row.
type key struct {
	schema, child, parent, onDelete, onUpdate string
	refers, refersToOld, changed              string
}

func (k key) hasRow(condition string) string {
	return fmt.Sprintf("EXISTS (SELECT 1 FROM %s.%s AS child WHERE %s)",
		dialect.QuoteName(k.schema), dialect.QuoteName(k.child), condition)
}

// A key that names no columns refers to its parent's primary key. The test of the child's text spares
// reading every table's keys.
const keysToParent = `
SELECT child.db, child.name, k.on_delete, k.on_update,
  group_concat(printf('child."%%w" IS NOT NULL', k."from"), ' AND '),
  group_concat(printf('old."%%w" = child."%%w"', referred.name, k."from"), ' AND '),
  group_concat(printf('old."%%w" IS NOT new."%%w"', referred.name, referred.name), ' OR ')
FROM catalog AS child
CROSS JOIN pragma_foreign_key_list(child.name, child.db) AS k
CROSS JOIN pragma_table_xinfo(k."table", child.db) AS referred
WHERE child.type = 'table' AND lower(child.sql) LIKE lower(%[2]s) AND k."table" = %[1]s COLLATE NOCASE
  AND (referred.name = k."to" COLLATE NOCASE OR k."to" IS NULL AND referred.pk = k.seq + 1)
GROUP BY child.db, child.name, k.id`

func (c *conn) keysTo(ctx context.Context, parent string) (keys []key, err error) {
	pattern := "%" + strings.NewReplacer(`"`, "%", "'", "%", "`", "%").Replace(parent) + "%"
	rows, err := c.fromCatalog(ctx, fmt.Sprintf(keysToParent, dialect.QuoteText(parent), dialect.QuoteText(pattern)))
	for _, row := range rows {
		keys = append(keys, key{row[0], row[1], parent, row[2], row[3], row[4], row[5], row[6]})
	}
	return keys, err
}

// refuseIfReferred returns a [wrongKeys] if any row refers to a table. The format takes the child and the parent.
func (c *conn) refuseIfReferred(ctx context.Context, parent, format string) error {
	keys, err := c.keysTo(ctx, parent)
	for _, k := range keys {
		if referred, err := c.value(ctx, "SELECT "+k.hasRow(k.refers)); err != nil {
			return err
		} else if referred == "1" {
			return wrongKeys(fmt.Sprintf(format, k.child, parent))
		}
	}
	return err
}

const definitionsOf = `SELECT type, sql FROM catalog
	WHERE type IN ('table', 'trigger') AND name NOT GLOB 'pawl_tripwire_*' AND tbl_name COLLATE NOCASE = `

// reachOf follows a statement through the definitions of its tables and of their triggers.
func (c *conn) reachOf(ctx context.Context, statement sqltext.Statement) (all reach, err error) {
	if c.tripwires.definitions == nil {
		c.tripwires.definitions = map[string]driver.Rows{}
	}
	all.add(statement.SQL)
	for i := 0; i < len(all.tables); i++ {
		table := all.tables[i]
		if _, known := c.tripwires.definitions[table]; !known {
			c.tripwires.definitions[table], err = c.fromCatalog(ctx, definitionsOf+dialect.QuoteText(table))
			if err != nil {
				return all, err
			}
		}
		for _, definition := range c.tripwires.definitions[table] {
			all.add(definition[1])
			all.triggers = all.triggers || definition[0] == "trigger"
		}
	}
	return all, nil
}

// watchWrite is called before a statement that writes rows, if foreign keys are not set as its file
// wants them. If the statement only adds rows, no key's action can be due. Otherwise every table
// that it can write to needs tripwires.
func (c *conn) watchWrite(ctx context.Context, statement sqltext.Statement) error {
	all, err := c.reachOf(ctx, statement)
	if err != nil || !all.replaces && !all.triggers && !mentions(statement, "update", "delete") {
		return err
	} else if c.keys.on {
		return wrongKeys("this statement is meant to run with foreign keys off")
	}
	for _, table := range all.tables {
		if err := c.armTable(ctx, table); err != nil {
			return err
		}
	}
	if !all.replaces || len(c.tripwires.names) == 0 {
		return nil
	}

	// REPLACE fires a DELETE trigger only if triggers are recursive, and that would change what the
	// user's triggers do.
	if recursive, err := c.setting(ctx, "recursive_triggers"); err != nil || recursive == "1" {
		return err
	}
	if !all.triggers {
		c.tripwires.recursing = true
		return c.change(ctx, c.beforeFile, "recursive_triggers", "ON")
	}
	for _, table := range all.tables {
		const reason = "this statement needs foreign keys on, since it may replace a row of %[2]s that %[1]s refers to"
		if err := c.refuseIfReferred(ctx, table, reason); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) armTable(ctx context.Context, table string) error {
	if len(c.tripwires.definitions[table]) == 0 || slices.Contains(c.tripwires.armed, table) {
		return nil
	}
	c.tripwires.armed = append(c.tripwires.armed, table)
	keys, err := c.keysTo(ctx, table)
	for _, k := range keys {
		err = errors.Join(err,
			c.armKey(ctx, k, "DELETE", k.onDelete, "1"), c.armKey(ctx, k, "UPDATE", k.onUpdate, k.changed))
	}
	return err
}

// armKey creates the tripwire for one action of a key. The trigger leaves a note instead of raising
// an error, which a Go function could overlook.
func (c *conn) armKey(ctx context.Context, k key, event, action, when string) error {
	if action == "NO ACTION" {
		return nil
	}
	name := fmt.Sprint("pawl_tripwire_", len(c.tripwires.names))
	c.tripwires.names = append(c.tripwires.names, name)
	parent := dialect.QuoteName(k.schema) + "." + dialect.QuoteName(k.parent)
	note := fmt.Sprintf("this statement needs foreign keys on, for the ON %s %s from %s to %s",
		event, action, k.child, k.parent)
	return c.insist(ctx, fmt.Sprintf(`CREATE TEMP TRIGGER %s AFTER %s ON %s
		WHEN (%s) AND (SELECT due IS NULL FROM pawl_session) AND %s
		BEGIN UPDATE pawl_session SET due = %s; END`, name, event, parent,
		when, k.hasRow(k.refersToOld), dialect.QuoteText(note)))
}

// checkTripwires is called after a statement. It returns a [wrongKeys] if a key's action was due.
func (c *conn) checkTripwires(ctx context.Context) error {
	if len(c.tripwires.names) == 0 {
		return nil
	}
	if c.tripwires.recursing {
		c.tripwires.recursing = false
		if err := c.insist(ctx, "PRAGMA recursive_triggers = OFF"); err != nil {
			return err
		}
	}
	note, err := c.value(ctx, "SELECT due FROM temp.pawl_session")
	if err != nil || note == "" {
		return err
	}
	return wrongKeys(note)
}

func (c *conn) disarmTripwires(ctx context.Context) error {
	for _, name := range c.tripwires.names {
		if err := c.insist(ctx, "DROP TRIGGER temp."+name); err != nil {
			return err
		}
	}
	c.tripwires = tripwires{}
	return nil
}
