package sqlqueue

import (
	"context"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// Work does the background work that migrations have left, and returns when none is
// left. Every replica can call it in a goroutine. See [engine.Engine.Work].
func (m *Migrator) Work(ctx context.Context) (engine.WorkResult, error) { return m.engine.Work(ctx) }

// TryWork is like Work, but returns where Work would wait for another process, a pause or a replica.
func (m *Migrator) TryWork(ctx context.Context) (engine.WorkResult, error) {
	return m.engine.TryWork(ctx)
}

// Pause stops the background work in every process until Resume, and returns what is unfinished.
func (m *Migrator) Pause(ctx context.Context) ([]engine.JobStatus, error) { return m.engine.Pause(ctx) }

// Resume undoes Pause.
func (m *Migrator) Resume(ctx context.Context) ([]engine.JobStatus, error) {
	return m.engine.Resume(ctx)
}

// SourceOf implements [engine.JobOwner].
func (p *policy) SourceOf(_ driver.State, job driver.Job) *engine.JobSource {
	if job.Version < 1 || job.Version > p.build() {
		return nil
	} else if job.Version <= p.squash.Through() {
		return &engine.JobSource{} // The job can go on, but has no file left to be mended from.
	}
	return &engine.JobSource{Statements: p.migrations[job.Version-1].Statements}
}
