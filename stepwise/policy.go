package stepwise

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/numbered"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

type policy struct {
	*directory
	settings
}

func newPolicy(src source.Source, backend driver.Backend, options []engine.Option) (*policy, error) {
	set, err := configure(options)
	if err != nil {
		return nil, err
	}
	d, err := listDirectory(src, backend, set.common)
	if err != nil {
		return nil, err
	}
	for _, functions := range set.functions {
		if err := d.register(functions); err != nil {
			return nil, fmt.Errorf("the Go migration %d_%s: %w", functions.version, functions.name, err)
		}
	}
	if len(d.numbered)+len(d.repeatable) == 0 {
		return nil, fmt.Errorf("the directory %s has %w: %w", src.Path("."), engine.ErrNoMigrations,
			advice.Of("add 0001_name.sql, or name the directory that holds it"))
	}
	return &policy{directory: d, settings: set}, nil
}

func (p *policy) Ledger() driver.Ledger {
	return driver.Ledger{
		Tables:  []driver.Table{{Name: p.table, Layout: driver.History64}},
		LockKey: engine.LockKey("pawl:" + p.table),
	}
}

func (p *policy) Version(state driver.State) int64 { return historyOf(state).version() }

// Admit requires each of this build's migrations to be applied. Versions may have gaps, so the
// highest one does not prove that those below it have run.
func (p *policy) Admit(state driver.State) error {
	h := historyOf(state)
	if minBuild := engine.MinBuild(state); minBuild > p.build() {
		return engine.Admit(h.highest(), p.build(), minBuild)
	}
	due := p.pending(h, p.build())
	if len(due) == 0 {
		var err error
		if due, err = p.dueRepeatables(h, true); err != nil || len(due) == 0 {
			return err
		}
	}
	if err := p.refuseHalfSquash(h, p.pending(h, p.build())); err != nil {
		return err
	}
	sentinel, lacks := engine.ErrSchemaBehind, "has not been applied"
	switch record := h.find(due[0].Version); {
	case !state.Tables[0].Exists:
		sentinel = engine.ErrSchemaMissing
	case record != nil && due[0].Kind != layout.Repeatable:
		lacks = "is unfinished"
	}
	return fmt.Errorf("%w: it is at version %d, this build is version %d, and %s %s: "+
		"start a build that migrates, or run pawl up, first",
		sentinel, h.version(), p.build(), due[0].Path(), lacks)
}

// pending returns the numbered migrations up to a version that are not finished.
func (p *policy) pending(h history, version int64) (due []*migration) {
	for _, m := range p.upTo(version) {
		if record := h.find(m.Version); record == nil || record.Note != "" {
			due = append(due, m)
		}
	}
	return due
}

func (p *policy) Preload(ctx context.Context) {
	numbered.Preload(ctx, slices.Concat(p.numbered, p.repeatable))
}

func (p *policy) Decide(ctx context.Context, view engine.View) (engine.Work, error) {
	return p.decision(upToVersion(p.build()), false)(ctx, view)
}

// Assume returns the state of a database at a version. It leaves out the repeatable files, whose
// texts at that version are not known.
func (p *policy) Assume(version int64) (driver.State, error) {
	if err := p.checkVersion(version); err != nil || version == 0 {
		return driver.State{Tables: make([]driver.TableState, 1)}, err
	}
	return numbered.AssumeApplied(p.upTo(version)), nil
}
