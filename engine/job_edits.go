package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// mend is the decision that brings the recorded jobs into line with this build's
// files. It replaces a file's unfinished jobs with what the file now says, unless a
// worker is running them. It removes the jobs of a migration that has been reverted.
func (e *Engine) mend(ctx context.Context, view View) (Work, error) {
	jobs, err := view.Jobs(ctx)
	if err != nil || view.Standby {
		return Work{}, err
	}
	for len(jobs) > 0 {
		first := jobs[0]
		inOtherStep := func(job driver.Job) bool { return job.Version != first.Version || job.Scope != first.Scope }
		own := slices.DeleteFunc(slices.Clone(jobs), inOtherStep)
		jobs = slices.DeleteFunc(jobs, func(job driver.Job) bool { return !inOtherStep(job) })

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
		case first.State == driver.JobRunning || source.Statements == nil:
			continue
		default:
			statements, err := source.Statements()
			if err != nil {
				return Work{}, err
			}
			change, err := e.editOf(view.State, statements, own)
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

// edit has the statements that are to replace a file's jobs, and any change that accepts its new checksum.
type edit struct {
	statements []sqltext.Statement
	accept     []driver.Change
}

// editOf returns the edit that has been made to the jobs' statements in the file. It returns
// nil if the file still has those statements, or if a part that has already run was edited.
func (e *Engine) editOf(state driver.State, file []sqltext.Statement, jobs []driver.Job) (*edit, error) {
	end := len(file)
	if end > 0 && file[end-1].Kind == sqltext.Commit {
		end--
	}
	start := slices.IndexFunc(file, func(s sqltext.Statement) bool { return s.Mark == jobs[0].Statement.Mark })
	if start < 0 {
		start = end
	}
	// A job's SQL holds the values of variables, while a checksum is computed over their names.
	recorded, same := slices.Clone(file[:start]), len(jobs) == end-start
	for i, job := range jobs {
		switch {
		case start+i >= end:
			recorded, same = append(recorded, job.Statement), false
		case file[start+i].SQL == job.Statement.SQL:
			recorded = append(recorded, file[start+i])
		default:
			recorded, same = append(recorded, job.Statement.UnboundLike(file[start+i])), false
		}
	}
	was, is := e.checksum(append(recorded, file[end:]...)), e.checksum(file)
	record, found := findRecord(state.Tables[0].Records, jobs[0].Version)
	isChecked := found && e.ledger.Tables[0].Layout != driver.SingleRow && jobs[0].Scope == ""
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
	case jobs[0].State != driver.JobFailed || isChecked && !isRepaired:
		return nil, nil
	case jobs[0].Statement.Mark > 1 && len(jobs) != end-start:
		return nil, fmt.Errorf("%s has failed, and after this edit pawl cannot tell which of the file's marked "+
			"statements are done: edit them where they stand, and add or remove none", statusOf(jobs[0]).Location())
	}
	return change, e.checkHeir(jobs, change.statements)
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
func (e *Engine) checkHeir(jobs []driver.Job, mended []sqltext.Statement) error {
	dialect := e.driver.Backend().Dialect
	if jobs[0].Rows == 0 || len(mended) == 0 || !changesRows(mended[0], dialect) ||
		mended[0].SQL == jobs[0].Statement.SQL {
		return nil
	}
	was, is, added := jobs[0].Statement, mended[0], 0
	moved := !is.StartsWith(dialect, sqlparse.Head(was, dialect, 1)[0].Text)
	for _, job := range jobs {
		if moved = moved || job.Statement.SQL == is.SQL; changesRows(job.Statement, dialect) {
			added--
		}
	}
	for _, s := range mended {
		if moved = moved || s.SQL == was.SQL; changesRows(s, dialect) {
			added++
		}
	}
	if !moved && added == 0 {
		return nil
	}
	return fmt.Errorf("%s has gone through %d rows, and after this edit pawl cannot tell which statement is to go on "+
		"from there: edit it where it stands, and add or remove no other UPDATE, DELETE or INSERT "+
		"(to give up the rest of it, write WHERE false)", statusOf(jobs[0]).Location(), jobs[0].Rows)
}

func changesRows(s sqltext.Statement, dialect sqltext.Dialect) bool {
	return s.StartsWith(dialect, "update", "delete", "insert")
}
