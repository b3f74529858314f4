package scratch

import (
	"errors"

	"github.com/pawlmigrate/pawl/engine"
)

// WithoutOutcome removes from a run's error the words on where the database stands.
// They are about a scratch database, and a user would take them for news of their own.
func WithoutOutcome(err error) error {
	if run, ok := errors.AsType[*engine.RunError](err); ok {
		return run.Err
	}
	return err
}
