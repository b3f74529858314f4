package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// mend is the decision that brings the recorded jobs into line with this build's
// files. It replaces a file's unfinished jobs with what the file now says, unless a
// worker is running them. It removes the jobs of a migration that has been reverted.
func (e *Engine) mend(ctx context.Context, view View) (Work, error) {
	list, err := view.Jobs(ctx)
	if err != nil || view.Standby {
		return Work{}, err
	}
	for _, own := range byStep(list) {
		first := own[0]
		source := e.sourceOf(view.State, first)
		step := driver.Step{Version: first.Version, Statements: driver.Statements()}
		step.Scope, step.Mends = first.Scope, true
		unit := Unit{Version: e.policy.Version(view.State)}
		note := "The background work of " + first.Statement.File +
			" is dropped, since that migration has been reverted or replaced."
		switch {
		case source == nil || first.Unknown:
			continue
		case source.Reverted:
		case first.State == driver.JobRunning:
			continue
		default:
			change, err := e.editOf(view.State, source, own)
			if err != nil {
				return Work{}, err
			} else if change == nil {
				continue
			}
			step.Statements, unit.Changes = driver.Statements(change.statements...), change.accept
			note = "The background work of " + first.Statement.File + " goes on as that file now has it."
		}
		unit.Steps = []driver.Step{step}
		return Work{Units: []Unit{unit}, Notes: []string{note}, Again: &Again{OtherLocks: view.OtherLocks}}, nil
	}
	return Work{}, nil
}

// byStep groups jobs by the step that recorded them.
func byStep(list []driver.Job) (groups [][]driver.Job) {
	for _, job := range list {
		own := jobs.Of(list, driver.Step{Version: job.Version, Background: driver.Background{Scope: job.Scope}})
		if own[0].ID == job.ID {
			groups = append(groups, own)
		}
	}
	return groups
}

// allowEdits corrects a status that shows a file as changed, where the next run will accept the edit.
func (e *Engine) allowEdits(status *Status, state driver.State, list []driver.Job) {
	for _, own := range byStep(list) {
		i := slices.IndexFunc(status.Migrations, func(m MigrationStatus) bool {
			return m.Version == own[0].Version && m.State == Changed
		})
		source := e.sourceOf(state, own[0])
		if i < 0 || source == nil {
			continue
		}
		note := own[0].Statement.File + " has been edited where its background work is unfinished"
		switch change, err := e.editOf(state, source, own); {
		case err != nil || change == nil || change.accept == nil:
		case own[0].State == driver.JobRunning:
			status.Notes = append(status.Notes, note+", but a worker is at it: pause the work first.")
		default:
			status.Migrations[i].State = Applied
			status.Notes = append(status.Notes, note+". The work will go on as the file now has it.")
		}
	}
}

// edit has the statements that are to replace a file's jobs, and any change that accepts its new checksum.
type edit struct {
	statements []sqltext.Statement
	accept     []driver.Change
}

// editOf returns the edit that has been made to the jobs' statements in the file. It returns
// nil if the file still has those statements, or if a part that has already run was edited.
func (e *Engine) editOf(state driver.State, source *JobSource, own []driver.Job) (*edit, error) {
	if source.Statements == nil {
		return nil, nil
	}
	file, err := source.Statements()
	if fault, ok := errors.AsType[*sqltext.Error](err); ok && strings.HasPrefix(fault.Reason, "the variable") {
		explained := *fault
		explained.Advice += " (its background work is unfinished, so pawl reads this file again, " +
			"and needs the variables that the migration was given)"
		return nil, &explained
	} else if err != nil {
		return nil, err
	}
	end := len(file)
	if end > 0 && file[end-1].Kind == sqltext.Commit {
		end--
	}
	start := slices.IndexFunc(file, func(s sqltext.Statement) bool { return s.Mark == own[0].Statement.Mark })
	if start < 0 {
		start = end
	}
	recorded, same := slices.Clone(file[:start]), len(own) == end-start
	for i, job := range own {
		recorded, same = append(recorded, job.Statement), same && file[start+i].SQL == job.Statement.SQL
	}
	was, is := e.checksum(append(recorded, file[end:]...)), e.checksum(file)
	record, found := findRecord(state.Tables[0].Records, own[0].Version)
	isChecked := found && e.ledger.Tables[0].Layout != driver.SingleRow && own[0].Scope == ""
	isRepaired := isChecked && newestChecksum(record) == is
	change := &edit{statements: file[start:end]}
	switch {
	case same:
		return nil, nil
	case isChecked && was != is && accepts(record, was) && (isRepaired || !accepts(record, is)):
		// The checksums show that this is a new edit, and that it leaves alone what has run.
		if !isRepaired {
			change.accept = []driver.Change{acceptEdit(record, is)}
		}
	case own[0].State != driver.JobFailed || isChecked && !isRepaired:
		return nil, nil
	case own[0].Statement.Mark > 1 && len(own) != end-start:
		return nil, fmt.Errorf("%s has failed, and after this edit pawl cannot tell which of the file's marked "+
			"statements are done: edit them where they stand, and add or remove none", statusOf(own[0]).Location())
	}
	return change, e.checkHeir(own, change.statements)
}

func (e *Engine) checksum(statements []sqltext.Statement) string {
	var text strings.Builder
	for _, s := range statements {
		text.WriteString(strings.ReplaceAll(s.Unbound().SQL, "\r\n", "\n") + ";\n")
	}
	return e.driver.Backend().Dialect.Checksum(text.String())
}

// checkHeir refuses an edit if the first mended statement may not be the one that has
// already gone through some of the rows. The first statement takes over the job's
// cursor, so a different statement would skip those rows.
func (e *Engine) checkHeir(own []driver.Job, mended []sqltext.Statement) error {
	dialect := e.driver.Backend().Dialect
	if own[0].Rows == 0 || len(mended) == 0 || !jobs.ChangesRows(mended[0], dialect) ||
		mended[0].SQL == own[0].Statement.SQL {
		return nil
	}
	was, is, added := own[0].Statement, mended[0], 0
	moved := !is.StartsWith(dialect, sqlparse.Head(was, dialect, 1)[0].Text)
	for _, job := range own {
		if moved = moved || job.Statement.SQL == is.SQL; jobs.ChangesRows(job.Statement, dialect) {
			added--
		}
	}
	for _, s := range mended {
		if moved = moved || s.SQL == was.SQL; jobs.ChangesRows(s, dialect) {
			added++
		}
	}
	if !moved && added == 0 {
		return nil
	}
	return fmt.Errorf("%s has gone through %d rows, and after this edit pawl cannot tell which statement is to go on "+
		"from there: edit it where it stands, and add or remove no other UPDATE, DELETE or INSERT "+
		"(to give up the rest of it, write WHERE false)", statusOf(own[0]).Location(), own[0].Rows)
}
