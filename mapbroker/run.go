package mapbroker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

// run is the single transaction that carries out a decision. What it makes early, skips,
// retires or leaves alone is decided on the server, so a script does the same as EnsureSchema.
type run struct {
	*database

	// minBuild is the highest that the migrations declare.
	minBuild int64

	// pending is nil if there is no migration to run.
	pending []pending

	// routines is the prefix of the run's own routines and tables. It differs from one
	// install to the next, since their runs may overlap.
	routines string

	// later are the indexes that are left to the background, if their tables are big.
	later map[*statement]bool
}

func (db *database) newRun() (*run, error) {
	minBuild, err := db.declaredMinBuild(db.build())
	routines := "pawl_run_" + digest(db.versionTables[0].name)[:8] + "_"
	return &run{database: db, minBuild: minBuild, routines: routines, later: map[*statement]bool{}}, err
}

// plan runs each migration that a variant has not had, and then the template.
func (db *database) plan(ctx context.Context, view engine.View) (work engine.Work, err error) {
	if view.Provisional {
		// Reading the files now keeps the time under the lock short.
		_, err := db.pendingAt(db.versions(0))
		return engine.Work{Units: make([]engine.Unit, 1)}, err
	}
	versions, err := db.installedVersions(ctx, view.Querier)
	r, unreadable := db.newRun()
	if err := cmp.Or(err, unreadable); err != nil {
		return work, err
	}
	var guard, first []sqltext.Statement
	if slices.Max(versions) == 0 {
		guard, err = r.expectEmpty()
	} else if r.pending, err = db.pendingAt(versions); err == nil {
		first, err = r.planIndexes()
	}
	if err != nil {
		return work, err
	}
	renames, err := r.markRenames()
	if err != nil {
		return work, err
	}
	migrations, notes, err := r.migrationSteps()
	unit := r.unit(slices.Concat(
		[]driver.Step{ownStep(guard, r.begin(), renames, r.shardGuards(), r.createVersionTables())},
		migrations,
		[]driver.Step{r.templateStep(r.templateStatements()), ownStep(r.columnChecks(), r.shardWrites(), r.finish())},
	)...)
	if len(first) > 0 {
		// The run's first step waits for this one's jobs. So the engine commits it alone, does them, and decides again.
		step := ownStep(first)
		step.Marked, step.Declares, unit.Steps[0].After = true, true, []int64{step.Version}
		unit.Steps, unit.Separable = slices.Insert(unit.Steps, 0, step), 1
	}
	return engine.Work{Units: []engine.Unit{unit}, Notes: notes}, err
}

// rowAfter is a variant's version row as the run leaves it, but for the note.
func (r *run) rowAfter(variant int) driver.Record {
	row := r.rows[variant]
	if !r.isNewer(variant) {
		row.Version, row.Checksum, row.MinBuild = r.build(), r.fingerprint, max(row.MinBuild, r.minBuild)
	}
	return row
}

// unit follows the steps with the version rows. It writes them whole, whatever a file has put there.
func (r *run) unit(steps ...driver.Step) engine.Unit {
	unit := engine.Unit{Unit: driver.Unit{Steps: steps}, Version: max(r.build(), r.lowest)}
	for i, table := range r.versionTables {
		change := driver.Change{Table: i, Action: driver.Update, Record: r.rowAfter(i)}
		if !r.keeps(i) {
			change.Record.Note, change.NoteSQL = "", "(SELECT note FROM "+table.quoted()+" WHERE id = 1)"
		}
		unit.Changes = append(unit.Changes, change)
	}
	return unit
}

func ownStep(statements ...[]sqltext.Statement) driver.Step {
	return driver.Step{Statements: driver.Statements(slices.Concat(statements...)...)}
}

func (r *run) templateStep(statements []sqltext.Statement) driver.Step {
	return driver.Step{
		Name: TemplateFile, Version: r.build(), Statements: driver.Statements(statements...),
		Background: driver.Background{Declares: true, Marked: len(r.later) > 0},
	}
}

// skips reports whether a statement of the template is left out of this run. A variant that is newer than the
// build gets only the statements that restore functions, and those that move views and triggers over to them.
func (r *run) skips(s *statement) bool {
	restores := s.Kind == sqltext.Setting || slices.Contains([]action{createFunction, adjustFunction, define}, s.action)
	return r.isNewer(s.variant) && (!restores || r.keepNewer)
}

func (r *run) templateStatements() (statements []sqltext.Statement) {
	for _, s := range r.statements {
		if r.skips(s) && s.adjusts && !r.keepNewer {
			statements = append(statements, s.sentAs(r.wrap(s.SQL, "adjust_restored")))
		}
		if r.skips(s) || s.action == dropToDefine && s.object.kind != kindFunction {
			continue
		}
		sent := s.Statement
		if sql := r.guard(s, inTemplate); s.destroys && s.action != dropToDefine {
			sent = s.sentAs(r.wrap(sql, "insist", strconv.Itoa(s.place), "'{}'"))
		} else if sql != s.SQL {
			sent = s.sentAs(sql)
		}
		if r.later[s] {
			sent.Mark = 1
		}
		statements = append(statements, sent)
	}
	return statements
}

// createVersionTables creates the version tables that the template does not. They come first
// so that the template's grants reach them on a fresh install, as they do on an upgrade.
func (r *run) createVersionTables() (statements []sqltext.Statement) {
	for i, table := range r.versionTables {
		if _, inTemplate := r.findTable(table.name); !inTemplate && r.rows[i].Version == 0 {
			statements = append(statements, own("create "+table.name, createVersionTable(table))...)
		}
	}
	return statements
}

func createVersionTable(table name) string {
	return "CREATE TABLE IF NOT EXISTS " + table.quoted() + " (id INTEGER PRIMARY KEY, schema_version INTEGER NOT NULL)"
}

func (r *run) finish() []sqltext.Statement {
	commands := []string{r.call("finish_retiring")}
	for _, table := range r.versionTables {
		// The template's statement for one may not have run, as in a branch of a DO block.
		commands = append(commands, r.call("create", "0", "''", text(table.name), text(createVersionTable(table))))
	}
	commands = append(commands,
		fmt.Sprintf("INSERT INTO %smarks SELECT 'note', '%s ' || %s", r.routines, r.author(), r.functionDigestsSQL()))
	// A build that has restored its functions on a newer database is outdated if this run shuts it out.
	for i, row := range r.rows {
		if !r.keeps(i) {
			commands = append(commands, r.call("note", text(r.versionTables[i].name), strconv.FormatBool(r.isNewer(i))))
		}
		last := number(parseNote(row.Note)["build"])
		if r.pending != nil && 0 < last && last < min(row.Version, r.minBuild) {
			commands = append(commands, r.call("spare_calls", fmt.Sprint(last)))
		}
	}
	return own("finish the run", append(commands,
		r.rename("DO $$ BEGIN EXECUTE 'DROP ROUTINE ' || pawl_run_routines(); END $$"),
		r.rename("DROP TABLE pawl_run_marks, pawl_run_aside, pawl_run_found, pawl_run_template"))...)
}
