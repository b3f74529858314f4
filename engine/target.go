package engine

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/pawlmigrate/pawl/driver"
)

// Target is another place for a policy to work on: a schema, a database, or a schema
// of another database. Package fleet works on many at once.
type Target struct {
	// Name is what events and log lines call the target.
	Name string

	// Driver and Schema, if they are set, replace those that the policy was made with. The
	// driver must have the same dialect and the same type of transaction as the policy's own.
	Driver driver.Driver
	Schema string

	// KeepAbsent makes a run fail if the schema does not exist. Otherwise the run would create it.
	KeepAbsent bool

	// Postponement, if it is set, makes a call return [ErrPostponed] where it would otherwise
	// wait. Give the same Postponement to each call that comes back to the target.
	Postponement *Postponement

	// Convoy, which needs a Postponement, makes a call do only what the convoy's round trips can do for it.
	// For anything more the call returns [ErrPostponed]. See [Postponement.TakeShortcut] for what to do then.
	Convoy driver.Convoy
}

// For returns an engine for a target. It shares the policy, and so the files that have been read.
func (e *Engine) For(target Target) *Engine {
	bound := *e
	bound.config.target, bound.postponement, bound.keepAbsent = target.Name, target.Postponement, target.KeepAbsent
	bound.ledger.Schema = cmp.Or(target.Schema, e.ledger.Schema)
	if bound.convoy = nil; target.Convoy != nil {
		bound.convoy = &seat{Convoy: target.Convoy}
	}
	if target.Driver != nil {
		bound.driver = target.Driver
		bound.unsuited = checkSameKind(e.driver.Backend(), target.Driver.Backend())
	}
	return &bound
}

// checkSameKind refuses a driver that would read the files differently, or could not call their Go functions.
func checkSameKind(own, other driver.Backend) error {
	switch {
	case own.Dialect != other.Dialect:
		return fmt.Errorf("the target is on %v, and the files were read for %v: %w",
			other.Dialect, own.Dialect, errors.ErrUnsupported)
	case own.Tx != nil && own.Tx != other.Tx:
		return fmt.Errorf("the target's driver has transactions of type %v, and the policy was made for %v: %w",
			other.Tx, own.Tx, errors.ErrUnsupported)
	}
	return nil
}

// withTarget returns a copy of an event whose field Target is set. Every kind of event has that field.
func withTarget(event Event, target string) Event {
	named := reflect.New(reflect.TypeOf(event)).Elem()
	named.Set(reflect.ValueOf(event))
	named.FieldByName("Target").SetString(target)
	return named.Interface().(Event)
}

// about starts an event's line with its target, if it has one.
func about(target, line string) string {
	if target == "" {
		return line
	}
	return target + ": " + line
}
