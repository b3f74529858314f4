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
		if only := slices.Collect(maps.Keys(versions)); len(only) == 1 {
			rows += fmt.Sprintf(" AND schema_version = %d", only[0])
		}
	}
	return fmt.Sprintf("(SELECT count(*) FROM %s) = %d", rows, len(versions))
}

// Handover is one statement for an update of a recorded version and an insert,
// as when one migration ends and the next begins. It is "" for other changes.
func (e *Expected) Handover(changes []driver.Change) string {
	if len(changes) != 2 {
		return ""
	}
	update, insert := changes[0], changes[1]
	t := e.tables[update.Table]
	if update.Action != driver.Update || insert.Action != driver.Insert || update.Table != insert.Table ||
		t.layout == driver.SingleRow || !e.versions[update.Table][update.Record.Version] || e.versions[insert.Table][insert.Record.Version] {
		return ""
	}
	// Assigning the version makes the statement fail if the second row exists after all.
	return fmt.Sprintf("%s, %s %s version = %d, %s", t.insert(update), t.row(insert), t.flavor.OnConflict, update.Record.Version, t.assignments(update))
}
