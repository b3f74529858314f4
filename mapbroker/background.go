package mapbroker

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Work does the background work that migrations have left, and returns when none is
// left. Every replica can call it in a goroutine. See [engine.Engine.Work].
func (b *Broker) Work(ctx context.Context) (engine.WorkResult, error) { return b.engine.Work(ctx) }

// TryWork is like Work, but returns where Work would wait for another process, a pause or a replica.
func (b *Broker) TryWork(ctx context.Context) (engine.WorkResult, error) {
	return b.engine.TryWork(ctx)
}

// Pause stops the background work in every process until Resume, and returns what is unfinished.
func (b *Broker) Pause(ctx context.Context) ([]engine.JobStatus, error) { return b.engine.Pause(ctx) }

// Resume undoes Pause.
func (b *Broker) Resume(ctx context.Context) ([]engine.JobStatus, error) { return b.engine.Resume(ctx) }

// SourceOf implements [engine.JobOwner].
func (p *policy) SourceOf(state driver.State, job driver.Job) *engine.JobSource {
	if filepath.Base(job.Statement.File) == TemplateFile {
		return p.sourceOfIndex(state, job)
	}
	variant := slices.IndexFunc(p.variants, func(v Variant) bool { return p.scopeOf(v) == job.Scope })
	if job.Version < 2 || job.Version > p.build() || variant < 0 {
		return nil
	}
	return &engine.JobSource{Statements: func() ([]sqltext.Statement, error) {
		statements, err := p.migrations[job.Version-2].Statements()
		for i := 0; p.templated && i < len(statements) && err == nil; i++ {
			// A placeholder within a variable's value is data.
			s := statements[i].Unbound()
			s.SQL = p.variants[variant].Expand(s.SQL)
			statements[i], err = p.files.Bind(s)
		}
		return statements, err
	}}
}

// sourceOfIndex is SourceOf for one of a template's indexes. Dropping
// its job loses nothing, since a build whose template has the index records it again.
func (p *policy) sourceOfIndex(state driver.State, job driver.Job) *engine.JobSource {
	index := classify(job.Statement).object
	isWanted := slices.ContainsFunc(p.template.relations, func(s *statement) bool { return s.object == index })
	hasFailed, comesFirst := job.State == driver.JobFailed, job.Version == 0
	switch {
	case job.State != driver.JobRunning && (hasFailed || comesFirst || !isWanted) && p.willChange(state, index):
		// The migration would wait for the job, though it may be what mends the rows or drops the index.
		return &engine.JobSource{Reverted: true}
	case isWanted:
		return &engine.JobSource{}
	case hasFailed:
		return &engine.JobSource{Reverted: true}
	}
	return nil
}

// willChange reports whether a pending migration names an index, or does more to its table than add columns.
func (p *policy) willChange(state driver.State, index object) bool {
	rows := records(state)
	for _, migration := range p.migrations {
		for i, variant := range p.variants {
			if rows[i].Version >= migration.Version {
				continue
			}
			m, err := migration.Prepare()
			if err != nil {
				return false // The run reports it.
			}
			for s := range p.expand(m, variant) {
				if names := namesIn(s.SQL); names[index.name.name] || names[index.table] && !onlyAddsColumns(classify(s)) {
					return true
				}
			}
		}
	}
	return false
}

// scopeOf tells apart the work that a templated migration leaves for each variant.
func (p *policy) scopeOf(variant Variant) string {
	if !p.templated {
		return ""
	}
	return variant.Prefix
}
