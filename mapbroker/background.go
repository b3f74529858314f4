package mapbroker

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Work does the background work that migrations have left, and returns when none is
// left. Every replica can call it in a goroutine. See [engine.Engine.Work].
func (b *Broker) Work(ctx context.Context) (engine.WorkResult, error) { return b.engine.Work(ctx) }

// TryWork is Work that returns where that would wait for another process, a pause or a replica.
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

// newIndexes are those of the template's that a run may have to build on a table that is in use.
type newIndexes struct {
	// later are built after the commit, if their tables are big.
	later map[*statement]bool

	// first are unique, and are built before the run, since its functions may need them. Any
	// other unique one depends on what a pending migration does to its table, and is built in place.
	first []*statement
}

// findNewIndexes takes the statements of the pending migrations.
func (r *run) findNewIndexes(found *findings, pending []sqltext.Statement) {
	var removed, marked []object
	changed := map[string]bool{}
	for _, written := range pending {
		s := classify(written)
		if removed = append(removed, s.removed...); s.Mark > 0 {
			marked = append(marked, s.object)
		}
		words := sqltext.Cursor(slices.Collect(s.Tokens(dialect)))
		onlyAdds := words.At("alter", "table") && words.Has("add") && !words.Has("drop") && !words.Has("type")
		if !onlyAdds {
			maps.Copy(changed, namesIn(s.SQL))
		}
	}
	r.indexes.later = map[*statement]bool{}
	for _, s := range r.template.relations {
		isNew := found == nil || slices.Contains(found.missing, s) || slices.Contains(removed, s.object)
		isItsTable := func(t *statement) bool {
			return t.object.kind == kindTable && t.object.name.name == s.object.table
		}
		switch {
		case found != nil && slices.ContainsFunc(found.missing, isItsTable) && !changed[s.object.table]:
		case s.object.kind != kindIndex || s.action != createRelation || !isNew || r.isNewer(s.variant):
		case !s.unique || slices.Contains(marked, s.object):
			r.indexes.later[s] = true
		case !slices.ContainsFunc(s.served, func(table string) bool { return changed[table] }):
			r.indexes.first = append(r.indexes.first, s)
		}
	}
}

// buildFirst puts a step before a unit's own, which records a job for each such index whose table is big. The
// unit's first step waits for those jobs, so the engine commits them alone, does them, and decides again.
func (n newIndexes) buildFirst(unit *engine.Unit) {
	if len(n.first) == 0 {
		return
	}
	var statements []sqltext.Statement
	for _, s := range n.first {
		// On a small table this does nothing, and the template builds the index in its turn.
		statement := s.onBehalf("DO $$ BEGIN END $$")
		statement.Mark = 1
		statements = append(statements, statement)
	}
	step := ownStep(statements)
	step.Marked, step.Declares = true, true
	unit.Steps[0].After = []int64{step.Version}
	unit.Steps, unit.Separable = slices.Insert(unit.Steps, 0, step), 1
}

// isBeingBuilt reports whether a missing object is an index that this very template has left to the background.
func (p *policy) isBeingBuilt(state driver.State, s *statement) bool {
	return state.HasWork && s.object.kind == kindIndex && records(state)[s.variant].Checksum == p.template.fingerprint
}
