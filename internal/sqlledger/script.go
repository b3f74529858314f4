package sqlledger

import (
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlscript"
)

// Moved is what a script says as it stops.
const Moved = "the database has moved since this script was written: run pawl plan again"

// Unfinished is what a script says as it stops, if it might get ahead of background work.
const Unfinished = "the database has unfinished background work: run pawl work first"

// Scribe writes the parts of a script that keep the version tables.
type Scribe struct {
	*sqlscript.Writer
	Tables []Table

	// expected is nil for a script that makes no check of the versions.
	expected *Expected
	checked  bool
}

// NewScribe returns the scribe for a script that has just been opened.
func (f *Flavor) NewScribe(script *sqlscript.Writer, schema string) *Scribe {
	s := &Scribe{Writer: script, Tables: f.Tables(schema, script.Ledger)}
	if script.From != nil {
		s.expected = Expect(s.Tables, script.From)
	}
	marks := func(unit driver.Unit) bool {
		return slices.ContainsFunc(unit.Steps, func(step driver.Step) bool { return step.Marked })
	}
	if slices.ContainsFunc(script.Units, marks) {
		s.Comment("The statements that are marked for the background run in place here, each on its whole " +
			"table at once. On a big table, use pawl up.")
	}
	return s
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
