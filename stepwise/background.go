package stepwise

import (
	"context"
	"math"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// Work does the background work that migrations have left, and returns when none is
// left. Every replica can call it in a goroutine. See [engine.Engine.Work].
func (m *Migrator) Work(ctx context.Context) (engine.WorkResult, error) { return m.engine.Work(ctx) }

// TryWork is like Work, but returns instead of waiting for another process, a pause or a replica.
func (m *Migrator) TryWork(ctx context.Context) (engine.WorkResult, error) {
	return m.engine.TryWork(ctx)
}

// Pause stops the background work in every process until Resume, and returns what is unfinished.
func (m *Migrator) Pause(ctx context.Context) ([]engine.JobStatus, error) { return m.engine.Pause(ctx) }

// Resume undoes Pause.
func (m *Migrator) Resume(ctx context.Context) ([]engine.JobStatus, error) {
	return m.engine.Resume(ctx)
}

// WithBatches adds a migration that calls a Go function for the rows of a table, a batch at a time, as background
// work. It takes its place among the files by its version. The table is written as in SQL, and needs a key.
//
// Tx is as for [WithGo]. pawl commits the transaction together with the batch's place in the table, so what
// the function writes through it happens once for each row. A batch that was rolled back comes again,
// perhaps cut differently. down may be nil.
func WithBatches[Tx any](
	version int64, name, table string,
	each func(ctx context.Context, tx Tx, batch driver.Batch) error, down func(ctx context.Context, tx Tx) error,
) engine.Option {
	added := newFunctions(version, name, nil, down)
	if each != nil {
		call := func(ctx context.Context, tx any, batch driver.Batch) error { return each(ctx, tx.(Tx), batch) }
		added.batches = &driver.BatchFunc{Table: table, Func: call}
	}
	return engine.PolicyOption(func(s *settings) { s.functions = append(s.functions, added) })
}

// SourceOf implements [engine.JobOwner].
func (p *policy) SourceOf(state driver.State, job driver.Job) *engine.JobSource {
	m, dir := p.find(job.Version), up
	if job.Scope == driver.DownScope {
		dir = down
	}
	reverted := dir == up && historyOf(state).find(job.Version) == nil
	switch {
	case m == nil || job.Statement.SQL == "" && (m.functions == nil || m.functions.batches == nil):
		return nil
	case job.Statement.SQL == "":
		return &engine.JobSource{Reverted: reverted, Batches: m.functions.batches}
	case p.squash != nil && m.Version <= p.squash.Through():
		return &engine.JobSource{Reverted: reverted} // The job can go on, but has no file left to be mended from.
	}
	return &engine.JobSource{Reverted: reverted, Statements: func() ([]sqltext.Statement, error) {
		s, err := p.read(m, dir, false)
		if s == nil {
			return nil, err
		}
		return s.Statements, err
	}}
}

// readBackground sets what a section's directives mean for its steps.
func (s *section) readBackground(m *migration, backend driver.Backend) (err error) {
	if m.Kind == layout.Repeatable {
		s.background, err = engine.BackgroundOf(&s.Script, math.MaxInt64, backend.Marker)
		if s.background.Declares = true; err == nil && s.background.Marked {
			err = source.Errorf(s.File, 0, "a repeatable file cannot have pawl:background: %w",
				advice.Of("move that statement to a numbered migration"))
		}
		return err
	}
	s.background, err = engine.BackgroundOf(&s.Script, m.Version, backend.Marker)
	return err
}

// checkAfter refuses a mistyped pawl:after, which would otherwise wait for nothing.
func (p *planner) checkAfter(s *section) error {
	for _, version := range s.background.After {
		if p.find(version) == nil && p.history.find(version) == nil {
			return source.Errorf(s.File, 0, "there is no migration %d: %w", version,
				advice.Of("give pawl:after the number of the migration whose work this one needs"))
		}
	}
	return nil
}

// awaitOwnWork makes a down wait for its migration's background work. Work that is paused or has
// failed is given up instead, unless the down may change rows: it would then undo a change in rows
// that never had it.
func (p *planner) awaitOwnWork(ctx context.Context, m *migration, s *section) error {
	b := &s.background
	b.Scope, b.After = driver.DownScope, append(b.After, m.Version)
	b.Abandons = !slices.ContainsFunc(sent(s.Statements), func(statement sqltext.Statement) bool {
		return !statement.StartsWith(p.backend.Dialect, "alter", "drop", "create", "comment", "grant", "revoke", "set")
	})
	jobs, err := p.view.Jobs(ctx)
	if slices.ContainsFunc(jobs, func(job driver.Job) bool { return job.Version == m.Version }) {
		if b.Abandons {
			p.summarise("first finish the background work of %s, or give it up if it is paused or has failed",
				m.label())
		} else {
			p.summarise("first finish the background work of %s", m.label())
		}
	}
	return err
}

// complete runs a verb that may leave background work.
func (m *Migrator) complete(ctx context.Context, confirm engine.Confirm, plan verb) (engine.Result, error) {
	return m.engine.Complete(ctx, m.policy.decision(plan, true), confirm)
}
