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
	*policy

	// rows are the variants' version rows, as they were before the run.
	rows []driver.Record

	// pending is nil if there is no migration to run.
	pending []pending

	// routines is the prefix of the run's own routines and tables. It differs from one
	// install to the next, since their runs may overlap.
	routines string

	// later are the indexes that are left to the background, if their tables are big.
	later map[*statement]bool
}

func (p *policy) newRun(rows []driver.Record) *run {
	routines := "pawl_run_" + digest(p.versionTables[0].name)[:8] + "_"
	return &run{policy: p, rows: rows, routines: routines, later: map[*statement]bool{}}
}

// plan runs each migration that a variant has not had, and then the template.
func (p *policy) plan(ctx context.Context, view engine.View) (work engine.Work, err error) {
	if view.Provisional {
		// Reading the files now keeps the time under the lock short.
		_, err := p.pendingAt(versionsIn(view.State, 0))
		return engine.Work{Units: make([]engine.Unit, 1)}, err
	}
	versions, err := p.installedVersions(ctx, view)
	if err != nil {
		return work, err
	}
	r := p.newRun(records(view.State))
	var guard, first []sqltext.Statement
	if slices.Max(versions) == 0 {
		guard, err = r.expectEmpty()
	} else if r.pending, err = p.pendingAt(versions); err == nil {
		first, err = r.planIndexes(view.State)
	}
	if err != nil {
		return work, err
	}
	migrations, notes, err := r.migrationSteps()
	unit, unreadable := r.unit(slices.Concat(
		[]driver.Step{ownStep(guard, r.begin(), r.shardGuards(), r.createVersionTables())},
		migrations,
		[]driver.Step{r.templateStep(r.templateStatements()), ownStep(r.columnChecks(), r.shardWrites(), r.finish())},
	)...)
	if len(first) > 0 {
		// The run's first step waits for this one's jobs. So the engine commits it alone, does them, and decides again.
		step := ownStep(first)
		step.Marked, step.Declares, unit.Steps[0].After = true, true, []int64{step.Version}
		unit.Steps, unit.Separable = slices.Insert(unit.Steps, 0, step), 1
	}
	return engine.Work{Units: []engine.Unit{unit}, Notes: notes}, cmp.Or(err, unreadable)
}

// unit follows the steps with the version rows. It writes them whole, whatever a file has put there.
func (r *run) unit(steps ...driver.Step) (engine.Unit, error) {
	minBuild, err := r.declaredMinBuild(r.build())
	unit := engine.Unit{Unit: driver.Unit{Steps: steps}, Version: r.rows[0].Version}
	for i, row := range r.rows {
		if !r.isNewer(i) {
			row.Version, row.Checksum, row.MinBuild = r.build(), r.fingerprint, max(row.MinBuild, minBuild)
		}
		change := driver.Change{Table: i, Action: driver.Update, Record: row}
		if !r.keeps(i) {
			change.Record.Note, change.NoteSQL = "", "(SELECT note FROM "+r.versionTables[i].quoted()+" WHERE id = 1)"
		}
		unit.Version, unit.Changes = max(r.build(), min(unit.Version, row.Version)), append(unit.Changes, change)
	}
	return unit, err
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

func (r *run) isNewer(variant int) bool { return r.rows[variant].Version > r.build() }

// keeps reports whether the run leaves a variant wholly alone.
func (r *run) keeps(variant int) bool { return r.isNewer(variant) && r.keepNewer }

// skips reports whether a statement of the template is left out of this run. A variant that is newer than the
// build gets only the statements that restore functions, and those that move views and triggers over to them.
func (r *run) skips(s *statement) bool {
	restores := s.Kind == sqltext.Setting || slices.Contains([]action{createFunction, adjustFunction, define}, s.action)
	return r.isNewer(s.variant) && (!restores || r.keepNewer)
}

func (r *run) templateStatements() (statements []sqltext.Statement) {
	for _, s := range r.statements {
		if r.skips(s) || s.action == dropToDefine && s.object.kind != kindFunction {
			continue
		}
		sent := s.Statement
		if sql := r.guard(s, inTemplate); s.destroys && s.action != dropToDefine {
			sent = s.sentAs(r.call("insist", strconv.Itoa(s.place), "'{}'", sqltext.DollarQuote(sql)))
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
	commands := []string{r.call("expect_no_dependents")}
	for _, table := range r.versionTables {
		// The template's statement for one may not have run, as in a branch of a DO block.
		commands = append(commands, r.call("create", "0", "''", text(table.name), text(createVersionTable(table))))
	}
	commands = append(commands,
		fmt.Sprintf("INSERT INTO %smarks SELECT 'note', '%s ' || %s", r.routines, r.author(), r.functionDigestsSQL()))
	// A build that has restored its functions on a newer database is outdated if this run shuts it out.
	minBuild, _ := r.declaredMinBuild(r.build())
	for i, row := range r.rows {
		if !r.keeps(i) {
			commands = append(commands, r.call("note", text(r.versionTables[i].name), strconv.FormatBool(r.isNewer(i))))
		}
		if last := number(parseNote(row.Note)["build"]); r.pending != nil && 0 < last && last < min(row.Version, minBuild) {
			commands = append(commands, r.call("spare_calls", fmt.Sprint(last)))
		}
	}
	return own("finish the run", append(commands,
		r.rename("DO $$ BEGIN EXECUTE 'DROP ROUTINE ' || pawl_run_routines(); END $$"),
		r.rename("DROP TABLE pawl_run_marks, pawl_run_aside, pawl_run_found, pawl_run_template"))...)
}
