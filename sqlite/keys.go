package sqlite

import (
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// SQLite cannot switch foreign keys inside a transaction, and with them on DROP
// TABLE deletes the children's rows. So each transaction is given one of three
// treatments: keys off, keys on, or keys off with pawl standing in for them.

type foreignKeys struct {
	// own is the connection's setting, and current is what it has now. Both are
	// unknown until known is set.
	known, own, current bool

	// standIn is set while pawl carries out the keys' actions and checks them.
	standIn bool

	// actions are the triggers that do so at the moment, or nil.
	actions []string

	// before holds the violations that are not the current file's doing.
	before violations

	// renamed holds the names that the current file has given to tables.
	renamed []string
}

// wantsKeys is what the current file expects of its next statement.
func (c *conn) wantsKeys() bool {
	if c.file.keys != nil {
		return *c.file.keys
	}
	return c.keys.own
}

func (c *conn) learnKeys(ctx context.Context) error {
	if c.keys.known {
		return nil
	}
	setting, err := c.value(ctx, "PRAGMA foreign_keys")
	c.keys = foreignKeys{known: err == nil, own: setting == "1", current: setting == "1"}
	return err
}

func (c *conn) switchKeys(ctx context.Context, on bool) error {
	if on == c.keys.current {
		return nil
	}
	c.keys.current = on
	return c.exec(ctx, keysPragma(on))
}

func keysPragma(on bool) string {
	if on {
		return "PRAGMA foreign_keys = ON"
	}
	return "PRAGMA foreign_keys = OFF"
}

func (c *conn) restoreKeys(ctx context.Context) error {
	err := c.switchKeys(ctx, c.keys.own)
	c.keys = foreignKeys{}
	return err
}

// chooseKeys settles a unit's treatment before its transaction begins.
func (c *conn) chooseKeys(ctx context.Context, unit driver.Unit) error {
	if err := c.learnKeys(ctx); err != nil {
		return err
	}
	if !c.file.open {
		c.keys.before, c.keys.renamed = nil, nil
	}
	need, err := keysNeeded(unit, c.keys.own, c.wantsKeys())
	if err != nil {
		return err
	}
	c.keys.standIn = need.standIn() || c.keys.before != nil
	return c.switchKeys(ctx, need.enforced && !c.keys.standIn)
}

// keyNeeds is what a unit asks of foreign keys.
type keyNeeds struct {
	// enforced is set if the connection or a file has them on.
	enforced bool

	// suspended is set if some statement must run without them.
	suspended bool

	// next is what the last file wants as the unit ends.
	next bool
}

func (n keyNeeds) standIn() bool { return n.enforced && n.suspended }

func keysNeeded(unit driver.Unit, own, wanted bool) (keyNeeds, error) {
	need := keyNeeds{enforced: own, next: wanted}
	for _, step := range unit.Steps {
		if step.Func != nil {
			need.enforced, need.suspended = need.enforced || need.next, true
		}
		err := sqlledger.EachStatement(step, func(statement sqltext.Statement) error {
			p, isPragma := parsePragma(statement)
			switch {
			case isPragma && p.switchesKeys():
				need.next = p.isOn()
			case isPragma:
				// Switching this off again makes SQLite forget the violations so far.
				need.suspended = need.suspended || p.name == "defer_foreign_keys"
			default:
				need.enforced = need.enforced || need.next
				need.suspended = need.suspended || !need.next || dropsTable(statement)
			}
			return nil
		})
		if err != nil {
			return keyNeeds{}, err
		}
		if !step.Continued && step.Name != "" {
			need.next = own
		}
	}
	return need, nil
}

func dropsTable(statement sqltext.Statement) bool {
	return statement.HasPrefix(dialect, "drop", "table")
}

// reshapes reports a statement that can add, remove or rename a key, or what
// one refers to.
func reshapes(statement sqltext.Statement) bool {
	return dropsTable(statement) || statement.HasPrefix(dialect, "alter") || statement.HasPrefix(dialect, "create", "table")
}

func reshapesAny(statements []sqltext.Statement) bool {
	return slices.ContainsFunc(statements, reshapes)
}

// arrangeKeys has the keys act, or not, as the next statement expects.
func (c *conn) arrangeKeys(ctx context.Context, statement sqltext.Statement) error {
	switch {
	case !c.inTransaction:
		if err := c.learnKeys(ctx); err != nil {
			return err
		}
		return c.switchKeys(ctx, c.wantsKeys() && !dropsTable(statement))
	case !c.keys.standIn:
		return nil
	case !c.wantsKeys() || reshapes(statement):
		if r, ok := parseRename(statement); ok {
			c.keys.renamed = append(c.keys.renamed, r.to)
		}
		return c.dropActions(ctx)
	case sqlledger.IsAny(sqlledger.Head(dialect, statement, 1)[0], "delete", "update", "insert", "replace", "with"):
		return c.createActions(ctx)
	}
	return nil
}
