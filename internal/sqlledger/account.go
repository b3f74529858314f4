package sqlledger

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

// Accountant adds a [driver.Account] to the records that one unit writes.
//
// An older build rewrites a row without touching these columns. So an account
// counts only if finished_at is no earlier than the row's applied_at or, in a
// single-row table, if applied_version is the row's version.
type Accountant struct {
	// Role is an SQL expression for the database's role, and Program is the program that makes the run.
	Role    string
	Program driver.Program

	// took has an expression in microseconds for each migration that the unit has run.
	took map[migration]string
}

// migration is the key that matches a step with its record. A migration with no number goes by its name.
type migration struct {
	version int64
	name    string
}

func identify(version int64, name string) migration {
	if version > 0 {
		return migration{version: version}
	}
	return migration{name: name}
}

// Ran notes how long a step took, as an expression in microseconds.
func (a *Accountant) Ran(step driver.Step, microseconds string) {
	if step.Name == "" {
		return
	}
	if a.took == nil {
		a.took = map[migration]string{}
	}
	key := identify(step.Version, step.RecordedAs)
	a.took[key] = strings.TrimPrefix(a.took[key]+" + "+microseconds, " + ")
}

// Timed returns a function that runs a step and notes how long it took.
func (a *Accountant) Timed(run func(driver.Step) error) func(driver.Step) error {
	return func(step driver.Step) error {
		began := time.Now()
		err := run(step)
		a.Ran(step, Microseconds(time.Since(began)))
		return err
	}
}

// Microseconds returns a duration as SQL. It never returns zero, which would mean that the time is
// not known.
func Microseconds(d time.Duration) string { return strconv.FormatInt(max(d.Microseconds(), 1), 10) }

// Writes is the package's [Writes], with accounts. A nil Accountant adds none.
func (a *Accountant) Writes(tables []Table, changes []driver.Change) []string {
	kept := make([]Table, len(tables))
	for i, table := range tables {
		if kept[i] = table; !table.LacksAccount {
			kept[i].accountant = a
		}
	}
	return Writes(kept, changes)
}

// accountColumns returns the names of the account's columns, in the order of [Table.accountValues].
func (t Table) accountColumns() []string {
	columns := []string{"applied_by", "applied_host", "applied_build", "finished_at", "duration_us"}
	if t.layout == driver.SingleRow {
		return append(columns, "applied_version")
	}
	return columns
}

// AccountIsCurrent returns an SQL condition on a row. It is false if an older build has rewritten
// the row since its account was written.
func (t Table) AccountIsCurrent() string {
	if t.layout == driver.SingleRow {
		return "applied_version = schema_version"
	}
	return "finished_at >= applied_at"
}

// took returns an expression for how long the record's migration took, or "" if the unit did not
// run it. In a single-row table, it covers all that the unit ran.
func (t Table) took(record driver.Record) string {
	if t.layout == driver.SingleRow {
		return strings.Join(slices.Sorted(maps.Values(t.accountant.took)), " + ")
	}
	return t.accountant.took[identify(record.Version, record.Name)]
}

func (t Table) accountValues(record driver.Record, duration string) []string {
	text := func(value string) string {
		if value == "" {
			return "NULL"
		}
		return t.flavor.Dialect.QuoteText(value)
	}
	if duration == "" {
		duration = "NULL"
	}
	a := t.accountant
	values := []string{a.Role, text(a.Program.Host), text(a.Program.Build), t.flavor.Clock, duration}
	if t.layout == driver.SingleRow {
		return append(values, strconv.FormatInt(record.Version, 10))
	}
	return values
}

// The next three return what to add to a statement's lists, which is nothing where no account is kept.

func (t Table) moreColumns() string {
	if t.accountant == nil {
		return ""
	}
	return ", " + strings.Join(t.accountColumns(), ", ")
}

func (t Table) moreValues(record driver.Record) string {
	if t.accountant == nil {
		return ""
	}
	return ", " + strings.Join(t.accountValues(record, t.took(record)), ", ")
}

// moreAssignments replaces the account of a row that is written afresh. In a row that is only amended, it adds to
// the time if a further part of the migration has run, and otherwise leaves the account alone.
func (t Table) moreAssignments(record driver.Record, afresh bool) string {
	if t.accountant == nil {
		return ""
	}
	duration := t.took(record)
	if !afresh && duration == "" {
		return ""
	} else if !afresh {
		duration = "COALESCE(duration_us, 0) + " + duration
	}
	var text strings.Builder
	values := t.accountValues(record, duration)
	for i, column := range t.accountColumns() {
		text.WriteString(", " + column + " = " + values[i])
	}
	return text.String()
}

// AddsAccount reports whether one of the statements from [Table.Lacking] adds a column of the
// account. Those statements come last.
func (t Table) AddsAccount(statement string) bool { return slices.Contains(t.widen(added), statement) }
