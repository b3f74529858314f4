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
func (p *policy) SourceOf(_ driver.State, job driver.Job) *engine.JobSource {
	if filepath.Base(job.Statement.File) == TemplateFile {
		index := classify(job.Statement).object
		switch {
		case slices.ContainsFunc(p.template.relations, func(s *statement) bool { return s.object == index }):
			return &engine.JobSource{}
		case job.State == driver.JobFailed:
			// A build whose template has the index records it again.
			return &engine.JobSource{Reverted: true}
		}
		return nil
	}
	variant := slices.IndexFunc(p.variants, func(v Variant) bool { return p.scopeOf(v) == job.Scope })
	if job.Version < 2 || job.Version > p.build() || variant < 0 {
		return nil
	}
	return &engine.JobSource{Statements: func() ([]sqltext.Statement, error) {
		statements, err := p.migrations[job.Version-2].Statements()
		for i := 0; p.templated && i < len(statements); i++ {
			statements[i].SQL = p.variants[variant].Expand(statements[i].SQL)
		}
		return statements, err
	}}
}

// scopeOf tells apart the work that a templated migration leaves for each variant.
func (p *policy) scopeOf(variant Variant) string {
	if !p.templated {
		return ""
	}
	return variant.Prefix
}
