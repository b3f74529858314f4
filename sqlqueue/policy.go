package sqlqueue

import (
	"cmp"
	"context"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/minbuild"
	"github.com/pawlmigrate/pawl/internal/numbered"
)

type policy struct {
	table      string
	migrations []*engine.Migration

	// squash is nil unless the first file replaces several.
	squash *engine.Squash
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
	return cmp.Or(p.refuseHalfSquash(state), engine.AdmitState(state, p.Version(state), p.build()))
}

// refuseHalfSquash stops a database that has only some of the migrations that were squashed.
func (p *policy) refuseHalfSquash(state driver.State) error {
	if version := p.Version(state); version > 0 && version < p.squash.Through() {
		return p.squash.Refusal(version + 1)
	}
	return nil
}

func (p *policy) Preload(ctx context.Context) { numbered.Preload(ctx, p.migrations) }

func (p *policy) Decide(_ context.Context, view engine.View) (engine.Work, error) {
	if engine.MinBuild(view.State) > p.build() || p.refuseHalfSquash(view.State) != nil {
		return engine.Work{}, p.Admit(view.State)
	}
	if skipped := p.skipped(view.State); len(skipped) > 0 {
		return engine.Work{}, fmt.Errorf("%s is not recorded in %s, though later migrations are: "+
			"find out whether it ran, run it by hand if not, and insert its row",
			skipped[0].Path(), p.table)
	}
	audit, err := p.audit(view)
	if err == nil {
		err = audit.Refusal(0)
	}
	if err != nil {
		return engine.Work{}, err
	}
	work, err := p.advance(p.Version(view.State), p.build())
	if changes, notes := audit.RaisedMinBuilds(); len(changes) > 0 {
		if len(work.Units) == 0 {
			work.Units = []engine.Unit{{Version: p.Version(view.State)}}
		}
		work.Units[0].Changes, work.Notes = append(changes, work.Units[0].Changes...), append(notes, work.Notes...)
	}
	return work, err
}

// audit compares the files with the records. If the history was begun by hand at a
// later version, it leaves out the migrations before that one.
func (p *policy) audit(view engine.View) (*engine.Audit, error) {
	var before int64
	if records := view.Tables[0].Records; len(records) > 0 {
		before = min(max(records[0].Version-1, 0), p.build())
	}
	return engine.NewAudit(view, p.migrations[before:])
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
		if err = cmp.Or(err, refuseDown(migration, p.migrations[:migration.Version-1])); err != nil {
			return engine.Work{}, err
		}
		if migration.Version >= p.squash.Through() {
			unit.Steps = append(unit.Steps, prepared.Step)
		}
		unit.Changes = append(unit.Changes, driver.Change{Record: prepared.Record})
		if minBuild := prepared.Record.MinBuild; minBuild > 0 && from > 0 {
			work.Notes = append(work.Notes, minbuild.Note(migration.File, minBuild))
		}
	}
	unit.Separable = len(unit.Steps)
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

func (p *policy) Describe(_ context.Context, view engine.View) (engine.Status, error) {
	audit, err := p.audit(view)
	if err != nil {
		return engine.Status{}, err
	}
	states, notes := audit.Findings()
	for _, migration := range append(p.skipped(view.State), p.migrations[min(p.Version(view.State), p.build()):]...) {
		states[migration.Version] = engine.Pending
	}
	list := numbered.ListStates(p.migrations, view.Tables[0].Records, states)
	return engine.Status{Build: p.build(), Migrations: list, Notes: notes}, nil
}

func (p *policy) Assume(version int64) (driver.State, error) {
	if version < 0 || version > p.build() {
		return driver.State{}, fmt.Errorf("there is no version %d: this build has 1 to %d, and 0 is an empty database",
			version, p.build())
	}
	return numbered.AssumeApplied(p.migrations[:version]), nil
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
	audit, err := p.audit(view)
	if err != nil {
		return engine.Work{}, err
	}
	changes, summary, err := audit.Repair()
	if len(changes) == 0 {
		return engine.Work{}, err
	}
	unit := engine.Unit{Unit: driver.Unit{Changes: changes}, Version: p.Version(view.State)}
	return engine.Work{Units: []engine.Unit{unit}, Summary: summary}, nil
}
