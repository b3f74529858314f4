package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// SQLite cannot switch foreign keys inside a transaction. With them on, DROP TABLE deletes the children's
// rows. With them off, no key's action runs. So a transaction has one setting, and is rolled back if it comes
// to a statement whose result that setting would change. It is refused if neither setting suits.

// ErrKeysConflict means that one statement of a transaction needs foreign keys on and another needs them off,
// as when a delete must cascade and a parent table is rebuilt. The transaction has changed nothing.
var ErrKeysConflict = errors.New("the transaction needs foreign keys both on and off")

// keyMode is how a transaction treats foreign keys.
type keyMode struct {
	on bool

	// checked is set if some statements may want the other setting. The keys are then checked before the commit.
	checked bool
}

// wrongKeys says why a statement cannot run with the keys as they are.
type wrongKeys string

func (w wrongKeys) Error() string { return string(w) }
func (wrongKeys) Unwrap() error   { return ErrKeysConflict }

// keyModes returns the modes to try for a unit, in order. It works on a copy of the file's state,
// and changes nothing.
func keyModes(unit driver.Unit, f file) ([]keyMode, error) {
	someOn, someOff := f.ownKeys, false
	for _, step := range unit.Steps {
		if step.Func != nil {
			someOn, someOff = someOn || f.wantsKeys, someOff || !f.wantsKeys
		} else if step.Resumes != nil {
			someOff = slices.ContainsFunc(step.Resumes.Done, needsCheck)
		}
		err := sqlledger.EachStatement(step, func(statement sqltext.Statement) error {
			if f.take(statement); !statement.HasPrefix(dialect, "pragma") || needsCheck(statement) {
				someOn, someOff = someOn || f.wantsKeys, someOff || !f.wantsKeys || needsCheck(statement)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		f.leave(step)
	}
	modes := []keyMode{{on: someOn}, {on: false, checked: true}, {on: true, checked: true}}
	if someOn && someOff {
		modes = modes[1:]
	}
	return modes, nil
}

// needsCheck reports whether SQLite's own enforcement of foreign keys is not enough for a
// statement. That is so for DROP TABLE, and for defer_foreign_keys, since ending a deferral makes
// SQLite forget the violations so far.
func needsCheck(statement sqltext.Statement) bool {
	return statement.HasPrefix(dialect, "drop", "table") || parsePragma(statement).sets("defer_foreign_keys")
}

// rebuilds reports whether a step may drop a table. Its renames then run as in SQLite's documented rebuild.
func rebuilds(step driver.Step) bool {
	if step.Statements == nil {
		return true
	}
	for statement := range step.Statements {
		if statement.HasPrefix(dialect, "drop", "table") {
			return true
		}
	}
	return false
}

// withSuitableKeys applies a unit in the first mode that changes no statement's result.
func (c *conn) withSuitableKeys(ctx context.Context, unit driver.Unit, apply func() error) error {
	modes, err := keyModes(unit, c.file)
	if err != nil {
		return err
	}
	var refusals []*driver.StatementError
	for _, c.keys = range modes {
		err := c.undoable(ctx, apply)
		refused, ok := errors.AsType[*driver.StatementError](err)
		if !ok || !errors.Is(err, ErrKeysConflict) || refused.Partial {
			return err
		}
		refusals = append(refusals, refused)
	}
	whenOff, whenOn := refusals[len(refusals)-2], refusals[len(refusals)-1]
	whenOff.Detail = fmt.Sprintf("%s: %s, and SQLite cannot switch them within a transaction",
		whenOn.Location(), whenOn.Message)
	whenOff.Advice = "change the child rows yourself before this statement, or commit the two separately (with " +
		"COMMIT between them, or a run for each file), or apply the output of pawl plan with the sqlite3 shell"
	return whenOff
}

func (c *conn) switchKeys(ctx context.Context, on bool) error {
	return c.change(ctx, c.beforeRun, "foreign_keys", onOff(on))
}

func onOff(on bool) string {
	if on {
		return "ON"
	}
	return "OFF"
}

// arrangeKeys makes sure that the next statement has the same result as it would under its file's
// setting of foreign_keys. If it cannot, it returns a [wrongKeys].
func (c *conn) arrangeKeys(ctx context.Context, step driver.Step, statement sqltext.Statement) error {
	wanted, on, d := c.file.wantsKeys, c.keys.on, parseDefinition(statement)
	switch {
	case !c.inTransaction:
		return c.switchKeys(ctx, wanted && !d.dropsTable())
	case statement.Kind == sqltext.Setting && !needsCheck(statement), statement.StartsWith(dialect, "select"):
		return nil
	case !c.keys.checked && (wanted != on || on && needsCheck(statement)):
		return wrongKeys("this statement needs the foreign keys to be checked")
	case !c.keys.checked:
		return nil
	case writesRows(statement) && wanted != on:
		return c.watchWrite(ctx, statement)
	case d.dropsTable() && on:
		return c.refuseIfReferred(ctx, d.name, "dropping %[2]s needs foreign keys off to keep the rows of %[1]s")
	}
	if err := c.disarmTripwires(ctx); err != nil || d.newName == "" {
		return err
	}
	// With legacy_alter_table, the children's keys follow a renamed table only if keys are on.
	legacy, err := c.setting(ctx, "legacy_alter_table")
	if err != nil || legacy == "0" || on == (wanted && !rebuilds(step)) {
		return err
	}
	return wrongKeys("with legacy_alter_table, this rename needs foreign keys " + onOff(!on))
}
