package sqlledger

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Moved is what a script says as it stops.
const Moved = "the database has moved since this script was written: run pawl plan again"

// Unfinished is what a script says as it stops, if it might get ahead of background work.
const Unfinished = "the database has unfinished background work: run pawl work first"

// Comment returns text as line comments.
func Comment(text string) string {
	return "-- " + strings.NewReplacer("\r\n", "\n-- ", "\r", "\n-- ", "\n", "\n-- ").Replace(text) + "\n"
}

// NotSQL refuses a statement that the shell would take for a command of its own.
func NotSQL(statement sqltext.Statement) error {
	return fmt.Errorf("%s:%d: this is a command of the database's shell, not SQL: take it out of the migration",
		statement.File, statement.Line)
}

// Scriptable refuses work that no script can hold.
func Scriptable(script driver.Script) error {
	for _, unit := range script.Units {
		for _, step := range unit.Steps {
			if step.Func != nil || step.Batches != nil {
				return fmt.Errorf("%s is written in Go, and cannot go into a script: apply it with the program itself: %w",
					step.Name, errors.ErrUnsupported)
			}
		}
	}
	return nil
}

// Scribe writes the parts of a script that keep the version tables.
type Scribe struct {
	*bufio.Writer
	Script driver.Script
	Tables []Table

	// expected is nil for a script that makes no check of the versions.
	expected *Expected
	checked  bool
}

// NewScribe opens a script with its notes. The caller flushes it.
func (f *Flavor) NewScribe(w io.Writer, schema string, script driver.Script) *Scribe {
	s := &Scribe{Writer: bufio.NewWriter(w), Script: script, Tables: f.Tables(schema, script.Ledger)}
	if script.From != nil {
		s.expected = Expect(s.Tables, script.From)
	}
	for _, note := range script.Notes {
		fmt.Fprint(s, Comment(note))
	}
	marks := func(unit driver.Unit) bool {
		return slices.ContainsFunc(unit.Steps, func(step driver.Step) bool { return step.Marked })
	}
	if slices.ContainsFunc(script.Units, marks) {
		fmt.Fprint(s, Comment("The statements that are marked for the background run in place here, each on its whole "+
			"table at once. On a big table, use pawl up."))
	}
	return s
}

// Send writes statements.
func (s *Scribe) Send(statements ...string) {
	for _, statement := range statements {
		fmt.Fprint(s, statement+";\n")
	}
}

// CheckUnmoved is called each time that the script has taken the lock. The first call creates the version
// tables. It calls require with the conditions that hold unless the database has moved.
func (s *Scribe) CheckUnmoved(require func(condition string)) {
	for i, table := range s.Tables {
		if !s.checked {
			s.Send(table.Create())
		} else if s.expected != nil {
			require(s.expected.AsMany(i))
		}
	}
	if !s.checked && s.expected != nil {
		require(s.expected.Exactly())
	}
	s.checked = true
}

// Record returns the statements that make a unit's changes, which later checks then expect.
func (s *Scribe) Record(changes []driver.Change) []string {
	if s.expected != nil {
		s.expected.Advance(changes)
	}
	return Writes(s.Tables, changes)
}
