package sqlledger

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// Moved is what a script says as it stops.
const Moved = "the database has moved since this script was written: run pawl plan again"

// Comment returns text as line comments.
func Comment(text string) string {
	return "-- " + strings.NewReplacer("\r\n", "\n-- ", "\r", "\n-- ", "\n", "\n-- ").Replace(text) + "\n"
}

// Scriptable refuses work that no script can hold.
func Scriptable(script driver.Script) error {
	for _, unit := range script.Units {
		for _, step := range unit.Steps {
			if step.Func != nil {
				return fmt.Errorf("%s is written in Go, and cannot go into a script: apply it with the program itself: %w", step.Name, errors.ErrUnsupported)
			}
		}
	}
	return nil
}
