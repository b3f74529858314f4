// Package gate tells the gate's answers from its failures.
package gate

import (
	"errors"

	"github.com/pawlmigrate/pawl/engine"
)

// IsVerdict reports whether an error from a check says that the schema is not ready. Any other
// error means that the check could not find out.
func IsVerdict(err error) bool {
	return errors.Is(err, engine.ErrSchemaMissing) || errors.Is(err, engine.ErrSchemaBehind) ||
		errors.Is(err, engine.ErrSchemaTooNew)
}
