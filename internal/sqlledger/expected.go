package sqlledger

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
)

// Expected follows the versions that should be recorded as work proceeds.
type Expected struct {
	tables []Table

	// versions holds, for each table, the last change to each recorded version.
	versions []map[int64]driver.Change
}

// Expect starts from a state.
func Expect(tables []Table, from *driver.State) *Expected {
	e := &Expected{tables: tables, versions: make([]map[int64]driver.Change, len(tables))}
	for i := range tables {
		e.versions[i] = map[int64]driver.Change{}
		for _, record := range from.Tables[i].Records {
			e.versions[i][record.Version] = driver.Change{Table: i, Record: record}
		}
	}
	return e
}

// Advance takes account of a unit's changes.
func (e *Expected) Advance(changes []driver.Change) {
	for _, change := range changes {
		versions, single := e.versions[change.Table], e.tables[change.Table].layout == driver.SingleRow
		_, recorded := versions[change.Record.Version]
		switch {
		case change.Action == driver.Delete:
			delete(versions, change.Record.Version)
		case single:
			clear(versions)
			fallthrough
		case change.Action == driver.Insert || recorded:
			versions[change.Record.Version] = change
		}
	}
}

// None reports whether a table is expected to hold no version.
func (e *Expected) None(table int) bool { return len(e.versions[table]) == 0 }

// Exactly returns an SQL condition that holds if just the expected versions are recorded.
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

// AsMany returns a cheap SQL condition on one table, which fails once somebody else has applied or
// reverted a migration.
func (e *Expected) AsMany(i int) string {
	table, versions := e.tables[i], e.versions[i]
	rows := table.Name
	if table.layout == driver.SingleRow {
		rows += " WHERE id = 1"
		if only := slices.Collect(maps.Keys(versions)); len(only) == 1 {
			rows += fmt.Sprintf(" AND schema_version = %d", only[0])
		}
	}
	return fmt.Sprintf("(SELECT count(*) FROM %s) = %d", rows, len(versions))
}

// Undo returns the changes that put back the rows that the given changes would write.
func (e *Expected) Undo(changes []driver.Change) (undo []driver.Change) {
	for _, change := range changes {
		versions := e.versions[change.Table]
		earlier, found := versions[change.Record.Version]
		if e.tables[change.Table].layout == driver.SingleRow {
			for _, only := range versions {
				earlier, found = only, true
			}
		}
		if earlier.Action = driver.Update; !found {
			earlier = driver.Change{Table: change.Table, Action: driver.Delete, Record: change.Record}
		}
		undo = append(undo, earlier)
	}
	return slices.Compact(undo)
}
