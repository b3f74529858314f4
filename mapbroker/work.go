package mapbroker

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/minbuild"
	"github.com/pawlmigrate/pawl/sqltext"
)

// run is the single transaction that carries out a decision. What it makes early, skips,
// retires or leaves alone is decided on the server, so a script does the same as EnsureSchema.
type run struct {
	*policy

	// rows are the variants' version rows, as they were before the run.
	rows []driver.Record

	// routines is the prefix of the run's own routines and tables. It differs from one
	// install to the next, since their runs may overlap.
	routines string

	// migrates is set if there are migrations to run.
	migrates bool

	// fresh makes the run refuse a database that records another version, or that has any
	// of the tables and records no version.
	fresh  bool
	tables []name

	// outdated is the build whose functions are in place, if it restored them on a
	// newer database and a pending migration shuts it out.
	outdated int64

	indexes newIndexes
}

func (p *policy) newRun(rows []driver.Record) *run {
	return &run{policy: p, rows: rows, routines: "pawl_run_" + digest(p.versionTables[0])[:8] + "_"}
}

// install returns the work for an empty database. The work checks that for itself,
// since a script of it may be run on any database.
func (p *policy) install() (engine.Work, error) {
	tables, err := p.tables()
	if err != nil {
		return engine.Work{}, err
	}
	r := p.newRun(make([]driver.Record, len(p.variants)))
	r.fresh, r.tables = true, slices.Concat(tables...)
	return r.work(nil)
}

// upgrade runs each migration that a variant has not had, and then the template.
func (p *policy) upgrade(ctx context.Context, view engine.View) (engine.Work, error) {
	versions, err := p.installedVersions(ctx, view)
	if err != nil {
		return engine.Work{}, err
	} else if slices.Max(versions) == 0 {
		return p.install()
	}
	r := p.newRun(records(view.State))
	var steps []driver.Step
	var notes []string
	var pending []sqltext.Statement
	for _, migration := range p.migrations {
		var due []Variant
		for i, version := range versions {
			if 0 < version && version < migration.Version {
				due = append(due, p.variants[i])
			}
		}
		if len(due) == 0 {
			continue
		}
		m, err := migration.Prepare()
		if err != nil {
			return engine.Work{}, err
		}
		strangers, err := r.checkNames(m)
		if err != nil {
			return engine.Work{}, err
		}
		for s := range p.expand(m, due...) {
			pending = append(pending, s)
		}
		for _, variant := range due {
			if steps = append(steps, r.migrationStep(m, variant, strangers)); !p.templated {
				break
			}
		}
		if m.Record.MinBuild > 0 {
			notes = append(notes, minbuild.Note(m.Step.Name, m.Record.MinBuild))
		}
		for _, row := range r.rows {
			if last := parseNote(row.Note); last.build > 0 && last.build < min(row.Version, m.Record.MinBuild) {
				r.outdated = last.build
			}
		}
	}
	r.migrates = len(steps) > 0
	r.findNewIndexes(view.State, pending)
	work, err := r.work(steps)
	work.Notes = notes
	return work, err
}

// installedVersions has each variant's version. One with none recorded is at version 1
// if it has any of its tables, and at 0 if it is yet to be installed.
func (p *policy) installedVersions(ctx context.Context, view engine.View) ([]int64, error) {
	var versions []int64
	for _, row := range records(view.State) {
		versions = append(versions, row.Version)
	}
	if slices.Min(versions) > 0 || view.Querier == nil || view.Provisional {
		return versions, nil
	}
	tables, err := p.tables()
	if err != nil {
		return nil, err
	}
	var queries []string
	for _, names := range tables {
		queries = append(queries, "SELECT "+existingTables(names)+" AS existing")
	}
	answers, err := view.Querier.Query(ctx, queries...)
	if err != nil {
		return nil, fmt.Errorf("look for the template's tables: %w", err)
	}
	for i, answer := range answers {
		if answer[0][0] != "" {
			versions[i] = max(versions[i], 1)
		}
	}
	return versions, nil
}

// tables returns, for each variant, the tables whose presence shows that some release has
// been installed: those of the template, and those that a migration drops or renames.
func (p *policy) tables() ([][]name, error) {
	tables := make([][]name, len(p.variants))
	add := func(variant int, objects []object) {
		for _, o := range objects {
			if o.kind == kindTable && o.name.name != p.versionTables[variant] {
				tables[variant] = append(tables[variant], o.name)
			}
		}
	}
	for _, s := range p.template.statements {
		add(s.variant, s.made)
	}
	for _, migration := range p.migrations {
		m, err := migration.Prepare()
		if err != nil {
			return nil, err
		}
		for i := range p.variants {
			for s, err := range p.expand(m, p.variants[i]) {
				if err != nil {
					return nil, err
				}
				add(i, classify(s).removed)
			}
		}
	}
	return tables, nil
}

// work puts the template after the migrations, and the bookkeeping round them.
func (r *run) work(migrations []driver.Step) (engine.Work, error) {
	minBuild, err := r.declaredMinBuild(r.build())
	if err != nil {
		return engine.Work{}, err
	}
	lowest, _ := versionRange(r.rows)
	unit := engine.Unit{Version: max(lowest, r.build())}
	unit.Steps = slices.Concat(
		[]driver.Step{ownStep(r.begin(), r.shardGuards(), r.createVersionTables())},
		migrations,
		[]driver.Step{
			{
				Name: TemplateFile, Version: r.build(), Statements: driver.Statements(r.templateStatements()...),
				Background: driver.Background{Declares: true, Marked: len(r.indexes.later) > 0},
			},
			ownStep(r.columnChecks(), r.shardWrites(), r.finish(), r.spareOutdatedCalls()),
		})
	r.indexes.buildFirst(&unit)

	// Each change writes the whole row, whatever the template or a migration has put there.
	for i, row := range r.rows {
		if !r.isNewer(i) {
			row.Version, row.Checksum, row.MinBuild = r.build(), r.template.fingerprint, max(row.MinBuild, minBuild)
		}
		change := driver.Change{Table: i, Action: driver.Update, Record: row}
		if r.writesNote(i) {
			change.Record.Note = ""
			change.NoteSQL = "(SELECT note FROM " + dialect.QuoteName(r.versionTables[i]) + " WHERE id = 1)"
		}
		unit.Changes = append(unit.Changes, change)
	}
	return engine.Work{Units: []engine.Unit{unit}}, nil
}

func (r *run) isNewer(variant int) bool { return r.rows[variant].Version > r.build() }

func (r *run) writesNote(variant int) bool { return !r.isNewer(variant) || !r.keepNewer }

// exact reports whether the run restores every function exactly. Otherwise an older
// build leaves alone a function to which a later build has added parameters.
func (r *run) exact() bool { return r.restoreAll || r.migrates }
