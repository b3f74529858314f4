// Package envsub lets stepwise run goose's files that have "-- +goose ENVSUB ON".
// It is a package of its own so that other programs do not link its library.
package envsub

import (
	"errors"
	"fmt"
	"os"

	"github.com/mfridman/interpolate"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// Option fills in $NAME, ${NAME:-default} and goose's other forms with the values
// from [engine.WithVars]. As in goose, a value is pasted in as it is, with no quoting.
//
// A name with no value is an error, unless the file gives it a default. So is a name
// that only the environment has, since goose would have taken it from there.
func Option() engine.Option { return engine.WithExpander(layout.EnvSub, expand) }

func expand(t engine.Template) (string, error) {
	var fault error
	lookUp := func(name string) (string, bool) {
		value, err := t.Vars.Value(name)
		_, isGiven := t.Vars[name]
		if _, inEnvironment := os.LookupEnv(name); inEnvironment && !isGiven {
			fault = fmt.Errorf("goose would take %s from the environment, and pawl takes only what it is given: "+
				"pass --var %[1]s, or use engine.WithVars", name)
		} else if isGiven && err != nil {
			fault = err
		}
		return value, err == nil
	}
	text, err := interpolate.Expand(t.Text, interpolate.LookupFunc(lookUp), interpolate.WithNoUnset())
	if unset, ok := errors.AsType[*interpolate.UnsetVariableError](err); ok {
		// The file's own message may repeat another variable's value.
		if _, err = t.Vars.Value(unset.Name); err == nil {
			err = fmt.Errorf("the variable %s is empty, and the file requires a value", unset.Name)
		}
	}
	if fault != nil {
		return "", fault
	}
	return text, err
}
