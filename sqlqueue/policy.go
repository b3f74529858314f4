package sqlqueue

import (
	"context"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

type policy struct {
	table      string
	migrations []*engine.Migration
}

func (p *policy) build() int64 { return int64(len(p.migrations)) }

func (p *policy) Ledger() driver.Ledger {
	key := int64(defaultLockKey)
	if p.table != DefaultTable {
		key = engine.LockKey("pawl:" + p.table)
	}
	return driver.Ledger{Tables: []driver.Table{{Name: p.table, Layout: driver.History}}, LockKey: key}
}

func (p *policy) Version(state driver.State) int64 {
	records := state.Tables[0].Records
	if len(records) == 0 {
		return 0
	}
	return max(0, records[len(records)-1].Version)
}

func (p *policy) Admit(state driver.State) error {
	return engine.Admit(p.Version(state), p.build(), engine.MinBuild(state))
}

// Preload leaves any error for Decide to meet again.
func (p *policy) Preload(ctx context.Context) {
	for _, migration := range p.migrations {
		if _, err := migration.Checksum(); err != nil || ctx.Err() != nil {
			return
		}
	}
}

func (p *policy) Decide(_ context.Context, view engine.View) (engine.Work, error) {
	if engine.MinBuild(view.State) > p.build() {
		return engine.Work{}, p.Admit(view.State)
	}
	if skipped := p.skipped(view.State); len(skipped) > 0 {
		return engine.Work{}, fmt.Errorf("%s is not recorded in %s, though later migrations are: find out whether it ran, run it by hand if not, and insert its row",
			skipped[0].Path(), p.table)
	}
	edits, err := p.edits(view.State)
	if err != nil {
		return engine.Work{}, err
	}
	if len(edits) > 0 {
		paths := make([]string, len(edits))
		for i, edit := range edits {
			paths[i] = p.migrations[edit.Record.Version-1].Path()
		}
		return engine.Work{}, engine.ChecksumMismatch(paths)
	}
	return p.advance(p.Version(view.State), p.build())
}

// advance runs and records the migrations after one version up to another, in
// one transaction.
func (p *policy) advance(from, to int64) (engine.Work, error) {
	var work engine.Work
	if from >= to {
		return work, nil
	}
	unit := engine.Unit{Version: to}
	for _, migration := range p.migrations[from:to] {
		prepared, err := migration.Prepare()
		if err != nil {
			return engine.Work{}, err
		}
		unit.Steps = append(unit.Steps, prepared.Step)
		unit.Changes = append(unit.Changes, driver.Change{Record: prepared.Record})
		if minBuild := prepared.Record.MinBuild; minBuild > 0 && from > 0 {
			work.Notes = append(work.Notes, engine.MinBuildNote(migration.File, minBuild))
		}
	}
	work.Units = []engine.Unit{unit}
	return work, nil
}

// skipped returns the migrations that are missing between two records. A history
// may start late, where it was begun by hand.
func (p *policy) skipped(state driver.State) (skipped []*engine.Migration) {
	records := state.Tables[0].Records
	for i := 1; i < len(records); i++ {
		from, to := max(records[i-1].Version, 0), min(records[i].Version-1, p.build())
		if from < to {
			skipped = append(skipped, p.migrations[from:to]...)
		}
	}
	return skipped
}

// edits returns, for each applied file that has changed, what would accept it.
func (p *policy) edits(state driver.State) ([]driver.Change, error) {
	var changes []driver.Change
	for _, record := range state.Tables[0].Records {
		if record.Version < 1 || record.Version > p.build() || record.Checksum == "" {
			continue
		}
		checksum, err := p.migrations[record.Version-1].Checksum()
		if err != nil {
			return nil, err
		}
		if !engine.Accepts(record, checksum) {
			changes = append(changes, engine.Accept(record, checksum))
		}
	}
	return changes, nil
}

func (p *policy) Describe(_ context.Context, view engine.View) (engine.Status, error) {
	status := engine.Status{Build: p.build()}
	version := p.Version(view.State)
	for _, migration := range p.migrations {
		state := engine.Applied
		if migration.Version > version {
			state = engine.Pending
		}
		status.Migrations = append(status.Migrations, engine.MigrationStatus{Version: migration.Version, Name: migration.Name, State: state})
	}
	for _, record := range view.Tables[0].Records {
		if record.Version >= 1 && record.Version <= p.build() {
			status.Migrations[record.Version-1].AppliedAt = record.AppliedAt
			continue
		}
		status.Migrations = append(status.Migrations,
			engine.MigrationStatus{Version: record.Version, Name: record.Name, State: engine.Unknown, AppliedAt: record.AppliedAt})
	}
	for _, migration := range p.skipped(view.State) {
		status.Migrations[migration.Version-1].State = engine.Pending
	}
	edits, err := p.edits(view.State)
	for _, edit := range edits {
		status.Migrations[edit.Record.Version-1].State = engine.Changed
	}
	return status, err
}

func (p *policy) Assume(version int64) (driver.State, error) {
	if version < 0 || version > p.build() {
		return driver.State{}, fmt.Errorf("there is no version %d: this build has 1 to %d, and 0 is an empty database", version, p.build())
	}
	table := driver.TableState{Exists: version > 0}
	for _, migration := range p.migrations[:version] {
		table.Records = append(table.Records, driver.Record{Version: migration.Version})
	}
	return driver.State{Tables: []driver.TableState{table}}, nil
}

func (p *policy) baseline(state driver.State, version int64) (engine.Work, error) {
	from := p.Version(state)
	switch {
	case version < 1 || version > p.build():
		return engine.Work{}, fmt.Errorf("there is no version %d: this build has 1 to %d", version, p.build())
	case from > version:
		return engine.Work{}, fmt.Errorf("the database is already at version %d, and a baseline never goes back", from)
	}
	work, err := p.advance(from, version)
	for i := range work.Units {
		for _, step := range work.Units[i].Steps {
			work.Summary = append(work.Summary, "record "+step.Name+" as applied, without running it")
		}
		work.Units[i].Steps = nil
	}
	return work, err
}

func (p *policy) repair(_ context.Context, view engine.View) (engine.Work, error) {
	edits, err := p.edits(view.State)
	if err != nil || len(edits) == 0 {
		return engine.Work{}, err
	}
	work := engine.Work{Units: []engine.Unit{{Unit: driver.Unit{Changes: edits}, Version: p.Version(view.State)}}}
	for _, edit := range edits {
		work.Summary = append(work.Summary, "accept the edited "+p.migrations[edit.Record.Version-1].File+", without running it")
	}
	return work, nil
}
