package mapbroker

import (
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// newIndexes are the template's indexes that a run may have to build on a table that is in use.
type newIndexes struct {
	// later are built after the commit, if their tables are big.
	later map[*statement]bool

	// first are the unique indexes that are built before the run, since its functions may need them. Any
	// other unique index depends on what a pending migration does to its table, and is built in place.
	first []*statement

	// columns are the pending statements that add columns to the tables of the indexes in first.
	columns []*statement
}

// findNewIndexes fills in r.indexes, given the statements of the pending migrations.
func (r *run) findNewIndexes(state driver.State, pending []sqltext.Statement) {
	var removed, marked []object
	var adding []*statement
	changed, hasSettings := map[string]bool{}, false
	for _, written := range pending {
		s := classify(written)
		if removed = append(removed, s.removed...); s.Mark > 0 {
			marked = append(marked, s.object)
		}
		if hasSettings = hasSettings || s.Kind == sqltext.Setting; onlyAddsColumns(s) {
			adding = append(adding, s)
		} else {
			maps.Copy(changed, namesIn(s.SQL))
		}
	}

	found, n := r.read(state), &r.indexes
	n.later = map[*statement]bool{}
	for _, s := range r.template.relations {
		isNew := found == nil || slices.Contains(found.missing, s) || slices.Contains(removed, s.object)
		isItsTable := func(t *statement) bool {
			return t.object.kind == kindTable && t.object.name.name == s.object.table
		}
		switch {
		case s.object.kind != kindIndex || s.action != createRelation || !isNew || r.isNewer(s.variant):
		case found != nil && slices.ContainsFunc(found.missing, isItsTable) && !changed[s.object.table]:
		case !s.unique || slices.Contains(marked, s.object):
			n.later[s] = true
		case !changed[s.object.table]:
			n.first = append(n.first, s)
		}
	}
	// A column cannot go ahead of a setting in its file, or of earlier work on its table.
	for _, s := range adding {
		isOnItsTable := func(index *statement) bool { return index.object.table == s.object.name.name }
		if !hasSettings && !state.HasWork && slices.ContainsFunc(n.first, isOnItsTable) {
			n.columns = append(n.columns, s)
		}
	}
}

// onlyAddsColumns recognises an ALTER TABLE that is made of ADD COLUMN IF NOT EXISTS, and so can run twice.
func onlyAddsColumns(s *statement) bool {
	c := sqlparse.Cursor(slices.Collect(s.Tokens(dialect)))
	if !c.Accept("alter", "table") {
		return false
	}
	c.Accept("if", "exists")
	c.QualifiedName()
	return !slices.ContainsFunc(c.List(), func(action sqlparse.Cursor) bool {
		return !action.At("add", "if", "not", "exists") && !action.At("add", "column", "if", "not", "exists")
	})
}

// buildFirst inserts a step at the start of a unit, which records a job for each index
// in n.first whose table is big. The unit's original first step waits for those jobs.
// So the engine commits the new step alone, does the jobs, and decides again.
func (n newIndexes) buildFirst(unit *engine.Unit) {
	if len(n.first) == 0 {
		return
	}
	statements := n.addColumns()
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

// addColumns runs the statements that add columns ahead of their migrations, on a table that may be big.
// If one needs a type or a function that is yet to be made, none runs, so that the columns keep their order.
func (n newIndexes) addColumns() []sqltext.Statement {
	if len(n.columns) == 0 {
		return nil
	}
	var body strings.Builder
	for _, s := range n.columns {
		table := "to_regclass(" + text(s.object.quoted()) + ")"
		// Eight pages cannot hold more rows than a small table has.
		body.WriteString("  IF (SELECT sum(pg_relation_size(relid)) > 8 * 8192 FROM (SELECT " + table +
			"\n    UNION SELECT relid FROM pg_partition_tree(" + table + ")) t (relid))\n" +
			"  THEN EXECUTE " + sqltext.DollarQuote(s.SQL) + "; END IF;\n")
	}
	const orNone = "EXCEPTION WHEN undefined_object OR undefined_function OR undefined_table THEN NULL;\n"
	return []sqltext.Statement{n.columns[0].onBehalf("DO " + sqltext.DollarQuote("\nBEGIN\n"+body.String()+orNone+"END "))}
}

// isBeingBuilt reports whether a missing object is an index that this very template has left to the background.
func (p *policy) isBeingBuilt(state driver.State, s *statement) bool {
	return state.HasWork && s.object.kind == kindIndex && records(state)[s.variant].Checksum == p.template.fingerprint
}
