package mapbroker

import (
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// run is the one transaction that a decision comes to. What it skips, retires or
// leaves alone is decided on the server, so a script does the same as EnsureSchema.
type run struct {
	*policy

	// rows are the variants' before the run, and minBuild is what the files declare.
	rows     []driver.Record
	minBuild int64

	// exact makes no exception for a function with more DEFAULT parameters.
	exact bool

	// fresh refuses a database that holds another version, or these tables and none.
	fresh  bool
	tables []name

	// outdated is the build whose functions are in place, if it restored them on a
	// newer database and a pending migration shuts it out.
	outdated int64
}

// install is the work for an empty database. Its script may meet any other.
func (p *policy) install() (engine.Work, error) {
	tables, err := p.tables()
	if err != nil {
		return engine.Work{}, err
	}
	r := run{policy: p, rows: make([]driver.Record, len(p.variants)), exact: p.restoreAll, fresh: true, tables: tables}
	return r.work(nil)
}

// refresh is the work for a database that needs no migration.
func (p *policy) refresh(state driver.State) (engine.Work, error) {
	r := run{policy: p, rows: records(state), exact: p.restoreAll}
	return r.work(nil)
}

// upgrade runs the template twice. The first pass makes what the migrations may
// need, such as a table that came with no migration. The second makes what needed
// them, and replaces any function that an old migration has left behind.
func (p *policy) upgrade(state driver.State, from int64) (engine.Work, error) {
	migrations, err := prepare(p.migrations[from-1:])
	if err != nil {
		return engine.Work{}, err
	}
	r := run{policy: p, rows: records(state), exact: p.restoreAll || len(migrations) > 0}
	if len(migrations) == 0 {
		return r.work(nil)
	}

	for _, row := range r.rows {
		if last := parseNote(row.Note); last.build > 0 && last.build < min(row.Version, minBuild(migrations)) {
			r.outdated = last.build
		}
	}
	ahead := newPending(p.template, p.variants)
	for _, m := range migrations {
		if err := ahead.add(m); err != nil {
			return engine.Work{}, err
		}
	}
	turns := map[int]bool{0: true}
	for _, s := range p.template.statements {
		turns[ahead.turn(s)] = true
	}
	var steps []driver.Step
	var notes []string
	for i, m := range migrations {
		if turns[i] {
			steps = append(steps, driver.Step{Statements: r.firstPass(ahead, i)})
		}
		steps = append(steps, r.migrationStep(m.Step))
		if m.Record.MinBuild > 0 {
			notes = append(notes, engine.MinBuildNote(m.Step.Name, m.Record.MinBuild))
		}
	}
	work, err := r.work(steps)
	work.Notes = notes
	return work, err
}

// work puts the template's final pass after the given steps, and the bookkeeping
// round them.
func (r *run) work(before []driver.Step) (engine.Work, error) {
	migrations, err := prepare(r.migrations)
	if err != nil {
		return engine.Work{}, err
	}
	r.minBuild = minBuild(migrations)

	lowest, _ := versionRange(r.rows)
	unit := engine.Unit{Version: max(lowest, r.build())}
	unit.Steps = slices.Concat(
		[]driver.Step{ownStep(slices.Concat(r.begin(), r.shardGuards(), r.versionTables())...)},
		before,
		[]driver.Step{
			{Name: TemplateFile, Version: r.build(), Statements: r.finalPass()},
			ownStep(slices.Concat(r.shardWrites(), r.finish(), r.spareOutdatedCalls())...),
		})
	for i := range r.rows {
		unit.Changes = append(unit.Changes, r.change(i))
	}
	return engine.Work{Units: []engine.Unit{unit}}, nil
}

func (r *run) isNewer(variant int) bool { return r.rows[variant].Version > r.build() }

// change writes the whole row, whatever the template or a migration has put there.
func (r *run) change(variant int) driver.Change {
	row := r.rows[variant]
	change := driver.Change{Table: variant, Action: driver.Update, Record: row}
	switch {
	case !r.isNewer(variant):
		change.Record = driver.Record{Version: r.build(), Checksum: r.template.fingerprint, MinBuild: max(row.MinBuild, r.minBuild)}
		change.NoteSQL = r.noteSQL(fmt.Sprintf("current_setting('%s')", definitionsSetting))
	case !r.keepNewer:
		change.Record.Note = ""
		change.NoteSQL = r.noteSQL(dialect.QuoteText(parseNote(row.Note).definitions))
	}
	return change
}

// tables are those whose presence shows that some release has been installed.
func (p *policy) tables() ([]name, error) {
	migrations, err := prepare(p.migrations)
	if err != nil {
		return nil, err
	}
	tables, err := formerTables(migrations)
	for _, s := range p.template.statements {
		for _, e := range s.effects {
			if e.kind == kindTable && !e.removed && e.name.name != p.variants[s.variant].versionTable() {
				tables = append(tables, e.name)
			}
		}
	}
	return tables, err
}
