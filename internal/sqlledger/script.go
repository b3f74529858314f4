package sqlledger

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// Moved is what a script says as it stops.
const Moved = "the database has moved since this script was written: run pawl plan again"

// Expected follows the versions that should be recorded as work proceeds.
type Expected struct {
	tables   []Table
	versions []map[int64]bool
}

// Expect starts from a state.
func Expect(tables []Table, from *driver.State) *Expected {
	e := &Expected{tables: tables, versions: make([]map[int64]bool, len(tables))}
	for i := range tables {
		e.versions[i] = map[int64]bool{}
		for _, record := range from.Tables[i].Records {
			e.versions[i][record.Version] = true
		}
	}
	return e
}

// Advance takes account of a unit's changes.
func (e *Expected) Advance(changes []driver.Change) {
	for _, change := range changes {
		versions, single := e.versions[change.Table], e.tables[change.Table].layout == driver.SingleRow
		switch {
		case change.Action == driver.Delete:
			delete(versions, change.Record.Version)
		case single:
			clear(versions)
			fallthrough
		case change.Action == driver.Insert:
			versions[change.Record.Version] = true
		}
	}
}

// None reports whether a table is expected to hold no version.
func (e *Expected) None(table int) bool { return len(e.versions[table]) == 0 }

// Exactly is a condition that holds if just the expected versions are recorded.
func (e *Expected) Exactly() string {
	conditions := []string{}
	for i, table := range e.tables {
		conditions = append(conditions, e.AsMany(i))
		var list []string
		for _, version := range slices.Sorted(maps.Keys(e.versions[i])) {
			list = append(list, strconv.FormatInt(version, 10))
		}
		if len(list) > 0 {
			conditions = append(conditions, fmt.Sprintf("NOT EXISTS (SELECT 1 FROM (%s) AS recorded WHERE version NOT IN (%s))",
				table.versions(), strings.Join(list, ", ")))
		}
	}
	return strings.Join(conditions, " AND ")
}

// AsMany is a cheap condition on one table, which fails once somebody else has
// applied or reverted a migration.
func (e *Expected) AsMany(i int) string {
	table, versions := e.tables[i], e.versions[i]
	rows := table.Name
	if table.layout == driver.SingleRow {
		rows += " WHERE id = 1"
		for version := range versions {
			rows += fmt.Sprintf(" AND schema_version = %d", version)
		}
	}
	return fmt.Sprintf("(SELECT count(*) FROM %s) = %d", rows, len(versions))
}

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
