package sqlledger

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Moved is what a script says as it stops.
const Moved = "the database has moved since this script was written: run pawl plan again"

// Comment returns text as line comments.
func Comment(text string) string {
	return "-- " + strings.NewReplacer("\r\n", "\n-- ", "\r", "\n-- ", "\n", "\n-- ").Replace(text) + "\n"
}

// NotSQL refuses a statement that the shell would take for a command of its own.
func NotSQL(statement sqltext.Statement) error {
	return fmt.Errorf("%s:%d: this is a command of the database's shell, not SQL: take it out of the migration", statement.File, statement.Line)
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
