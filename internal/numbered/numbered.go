// Package numbered has what the built-in policies do alike with a list of numbered migrations.
package numbered

import (
	"cmp"
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// Preload is a helper for a [engine.Preloader]. It reads migrations from the last to the
// first, while [engine.NewAudit] reads them from the first, so that the two share the work.
// It stops at an error, which NewAudit will meet again and report.
func Preload[M engine.Audited](ctx context.Context, migrations []M) {
	for _, m := range slices.Backward(migrations) {
		if _, err := m.Identity(); err != nil || ctx.Err() != nil {
			return
		}
	}
}

// ListStates lists migrations and records in order of version. A version below 0 is shown as 0. Unless
// states says otherwise, a migration is [engine.Applied], and a record with no migration is [engine.Unknown].
func ListStates[M engine.Audited](
	migrations []M, records []driver.Record, states map[int64]engine.State,
) (list []engine.MigrationStatus) {
	recorded := make(map[int64]driver.Record, len(records))
	for _, record := range records {
		recorded[record.Version] = record
	}
	known := make(map[int64]bool, len(migrations))
	add := func(record driver.Record, usual engine.State) {
		known[record.Version] = true
		list = append(list, engine.MigrationStatus{
			Version: max(record.Version, 0), Name: record.Name,
			State: cmp.Or(states[record.Version], usual), AppliedAt: record.AppliedAt, Account: record.Account,
		})
	}
	for _, m := range migrations {
		version, name := m.Numbering()
		record := recorded[version]
		add(driver.Record{Version: version, Name: name, AppliedAt: record.AppliedAt, Account: record.Account}, engine.Applied)
	}
	for _, record := range records {
		if !known[record.Version] {
			add(record, engine.Unknown)
		}
	}
	slices.SortStableFunc(list, func(a, b engine.MigrationStatus) int { return cmp.Compare(a.Version, b.Version) })
	return list
}

// AssumeApplied is a helper for an [engine.Assumer]. It returns a state with one version
// table, which records the migrations.
func AssumeApplied[M engine.Audited](migrations []M) driver.State {
	table := driver.TableState{Exists: len(migrations) > 0}
	for _, m := range migrations {
		version, _ := m.Numbering()
		table.Records = append(table.Records, driver.Record{Version: version})
	}
	return driver.State{Tables: []driver.TableState{table}}
}
