package mapbroker

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// effects is what pending migrations do that bears on the template's indexes.
type effects struct {
	made, removed, marked []object
	hasSettings           bool

	// adding are the statements that only add columns, and named are the names that the others have.
	adding []*statement
	named  map[string]bool
}

// effectsOf reads the migrations. Of their names, which may be millions in a file of data, it keeps the indexes'.
func (p *policy) effectsOf(migrations []pending, indexes ...*statement) (e effects, err error) {
	e.named = map[string]bool{}
	for _, s := range indexes {
		e.named[s.object.name.name], e.named[s.object.table] = false, false
	}
	err = p.classifyAll(migrations, func(s *statement) {
		e.made, e.removed = append(e.made, s.made...), append(e.removed, s.removed...)
		if s.Mark > 0 {
			e.marked = append(e.marked, s.object)
		}
		if e.hasSettings = e.hasSettings || s.Kind == sqltext.Setting; s.onlyAddsColumns() {
			e.adding = append(e.adding, s)
			return
		}
		for token := range sqlparse.Code(dialect, s.SQL, bodyAndItsStrings) {
			if _, kept := e.named[token.Name()]; kept && token.IsName() {
				e.named[token.Name()] = true
			}
		}
	})
	return e, err
}

// planIndexes finds the template's indexes that the run may have to build on a table that is in use. It puts in
// r.later those that are built after the commit, if their tables are big. It returns the statements that go before
// the run, for those that the run needs: the unique ones, and those that the template goes on to name. Such an index
// is built in place if it would overtake a statement that names it or its table, or that makes something that it uses.
func (r *run) planIndexes() (first []sqltext.Statement, err error) {
	e, err := r.effectsOf(r.pending, r.relations...)
	firstChange, lastMention := r.placesOfNames()
	remade := namesOf(e.made)
	for function := range r.givers {
		remade = append(remade, function.name)
	}
	usesRemade := func(s *statement) bool {
		uses := namesIn(s.SQL)
		return slices.ContainsFunc(remade, func(made string) bool { return uses[made] })
	}
	tables := map[string]bool{}
	for _, s := range r.relations {
		index, table := s.object.name.name, s.object.table
		isNew := !r.probed || slices.Contains(r.missing, s) || slices.Contains(e.removed, s.object)
		isItsTable := func(t *statement) bool { return t.object.name.name == table }
		changesEarlier := func(name string) bool { return e.named[name] || cmp.Or(firstChange[name], s.place) < s.place }
		switch {
		case s.object.kind != kindIndex || !isNew || r.isNewer(s.variant):
		case slices.ContainsFunc(r.missing, isItsTable) && !e.named[table]:
		case !s.isUnique() && lastMention[index] < s.place || slices.Contains(e.marked, s.object):
			r.later[s] = true
		case !changesEarlier(table) && !changesEarlier(index) && !usesRemade(s):
			// On a small table this does nothing, and the template builds the index in its turn.
			job := s.onBehalf("DO $$ BEGIN END $$")
			job.Mark, tables[table] = 1, true
			first = append(first, job)
		}
	}
	// A column cannot go ahead of a setting in its file, of what it uses, or of earlier work on its table.
	e.adding = slices.DeleteFunc(e.adding, func(s *statement) bool { return !tables[s.object.name.name] })
	if len(e.adding) > 0 && !e.hasSettings && !slices.ContainsFunc(e.adding, usesRemade) && !r.state.HasWork {
		first = slices.Insert(first, 0, addColumns(e.adding))
	}
	return first, err
}

// placesOfNames reads the statements that run as written. For each name, it returns
// the place of the first that may change what has that name, and of the last that has it.
func (t *template) placesOfNames() (firstChange, lastMention map[string]int) {
	firstChange, lastMention = map[string]int{}, map[string]int{}
	for _, s := range t.statements {
		if s.action != runAsWritten {
			continue
		}
		changes := !s.StartsWith(dialect, "create", "grant", "revoke", "comment")
		for name := range namesIn(s.SQL) {
			if lastMention[name] = s.place; changes && firstChange[name] == 0 {
				firstChange[name] = s.place
			}
		}
	}
	return firstChange, lastMention
}

// addColumns runs the statements that add columns ahead of their migrations, on a table that may be big.
// If one needs a type or a function that is yet to be made, none runs, so that the columns keep their order.
func addColumns(adding []*statement) sqltext.Statement {
	var body strings.Builder
	for _, s := range adding {
		table := "to_regclass(" + text(s.object.quoted()) + ")"
		// Eight pages cannot hold more rows than a small table has.
		body.WriteString("  IF (SELECT sum(pg_relation_size(relid)) > 8 * 8192 FROM (SELECT " + table +
			"\n    UNION SELECT relid FROM pg_partition_tree(" + table + ")) t (relid))\n" +
			"  THEN EXECUTE " + sqltext.DollarQuote(s.SQL) + "; END IF;\n")
	}
	const orNone = "EXCEPTION WHEN undefined_object OR undefined_function OR undefined_table THEN NULL;\n"
	return adding[0].onBehalf(block("BEGIN\n" + body.String() + orNone + "END"))
}

// isBuilding reports whether a missing object is an index that this very template has left to the background.
func (db *database) isBuilding(s *statement) bool {
	return db.state.HasWork && s.object.kind == kindIndex && db.rows[s.variant].Checksum == db.fingerprint
}

// SourceOf implements [engine.JobOwner].
func (p *policy) SourceOf(state driver.State, job driver.Job) *engine.JobSource {
	if filepath.Base(job.Statement.File) == TemplateFile {
		return p.sourceOfIndex(state, job)
	}
	variant := slices.IndexFunc(p.variants, func(v Variant) bool { return p.scopeOf(v) == job.Scope })
	if job.Version < firstMigration || job.Version > p.build() || variant < 0 {
		return nil
	}
	return &engine.JobSource{Statements: func() (expanded []sqltext.Statement, err error) {
		written, err := p.migrations[job.Version-firstMigration].Statements()
		for s, failure := range p.expandAll(driver.Statements(written...), p.variants[variant]) {
			expanded, err = append(expanded, s), cmp.Or(err, failure)
		}
		return expanded, err
	}}
}

// sourceOfIndex is SourceOf for one of a template's indexes. Dropping
// its job loses nothing, since a build whose template has the index records it again.
func (p *policy) sourceOfIndex(state driver.State, job driver.Job) *engine.JobSource {
	index := classify(job.Statement)
	isWanted := slices.ContainsFunc(p.relations, func(s *statement) bool { return s.object == index.object })
	hasFailed, comesFirst := job.State == driver.JobFailed, job.Version == 0
	switch {
	case job.State != driver.JobRunning && (hasFailed || comesFirst || !isWanted) && p.willChange(state, index):
		// The migration would wait for the job, though it may be what mends the rows or drops the index.
		return &engine.JobSource{Reverted: true}
	case isWanted || hasFailed:
		return &engine.JobSource{Reverted: !isWanted}
	}
	return nil
}

// willChange reports whether a pending migration names an index, or does more to its table than
// add columns. It passes over a migration that cannot be read, which the run reports.
func (p *policy) willChange(state driver.State, index *statement) bool {
	migrations, _ := p.pendingAt(p.readRows(state).versions(1))
	e, _ := p.effectsOf(migrations, index)
	return e.named[index.object.name.name] || e.named[index.object.table]
}

// scopeOf tells apart the work that a templated migration leaves for each variant.
func (p *policy) scopeOf(variant Variant) string {
	if !p.templated {
		return ""
	}
	return variant.Prefix
}
