package verify

import (
	"cmp"
	"errors"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
)

// failure is an error caused by the migration files. One rule reports it as a finding.
// The other rules that it stops are listed as not checked.
type failure struct {
	// what says what failed, as in "a fresh install fails".
	what string
	err  error

	// file and line say where it failed. line is 0 if the error names no line.
	file       string
	line       int
	cause, fix string
	code       string

	// inText is set if the fault is in a file's text, and misnamed if it is in the file's name.
	inText, misnamed bool
	claimed          bool
}

func (f *failure) Error() string { return f.what + ": " + f.err.Error() }

func (f *failure) finding(rule string) Finding {
	return Finding{Rule: rule, File: f.file, Line: max(1, f.line), Message: f.what + ": " + f.cause, Fix: f.fix}
}

// refusals names the rules that report what a policy or the server would refuse to run.
var refusals = []string{"naming", "transactional", "placeholder", "both-prefixes", "immutable", "converges", "applies"}

// hasFindingAt reports whether one of the rules already accounts for a failure.
func (r *run) hasFindingAt(f *failure, rules ...string) bool {
	return slices.ContainsFunc(r.report.Findings, func(found Finding) bool {
		return found.File == f.file && (found.Line == f.line || f.line == 0) && slices.Contains(rules, found.Rule)
	})
}

func (r *run) failureOf(b *build, what string, err error) *failure {
	err = scratch.WithoutOutcome(err)
	f := &failure{what: what, err: err}
	refused, isRefusal := errors.AsType[*driver.StatementError](err)
	switch fault, isInText := errors.AsType[*sqltext.Error](err); {
	case isInText:
		f.file, f.line, f.inText = fault.File, fault.Line, true
		f.cause, f.fix = fault.Reason, fault.Advice
	case isRefusal && refused.Statement.Line > 0:
		f.file, f.inText = refused.Statement.File, true
		f.line, _, _ = refused.Where()
		// With the file and the advice removed, the error's text is just the cause.
		unplaced := *refused
		unplaced.Statement, unplaced.Advice = sqltext.Statement{SQL: refused.Statement.SQL}, ""
		f.cause, f.fix = unplaced.Error(), cmp.Or(refused.Advice,
			"correct the statement; "+
				"if it needs a role, schema or extension that production already has, create that in the setup SQL")
		if refused.Statement.Mark > 0 && refused.Code == "" && refused.Advice == "" {
			f.fix = "change the statement so that it can run in the background, or remove its mark"
		}
	case isRefusal && b.pathOf(refused.Statement.File) != "":
		// A deferred check fails when its file ends, and at no statement.
		unplaced := *refused
		unplaced.Statement.File, unplaced.Advice = "", ""
		f.file, f.cause, f.fix = b.pathOf(refused.Statement.File), unplaced.Error(), refused.Advice
	default:
		r.locate(f, b, err)
	}
	if isRefusal {
		f.code = refused.Code
	}
	f.fix = cmp.Or(f.fix, "correct this as the message says, and verify again")
	return f
}

// locate fills in the file, line, cause and fix for an error that is not about a
// statement. If the error blames several files, locate picks one that has not been
// released, since that is the one to change.
func (r *run) locate(f *failure, b *build, err error) {
	fault, ok := errors.AsType[*source.FileError](err)
	if !ok {
		if f.file = b.src.Path("."); b == &r.build {
			f.file = r.mainFile()
		}
		f.cause, f.fix = advice.Apart(err)
		return
	}
	f.file, f.line, f.inText = fault.Paths[0], fault.Line, fault.Line > 0 || fault.Unreadable
	for _, path := range fault.Paths[1:] {
		if !r.isReleased(b, path) {
			f.file = path
		}
	}
	f.cause, f.fix = advice.Apart(fault.Err)
}

func (r *run) isReleased(b *build, path string) bool {
	previous := r.previous()
	isIt := func(name string) bool { return b.src.Path(name) == path }
	return previous != nil && previous.Directory != nil &&
		slices.ContainsFunc(previous.Migrations, func(m Migration) bool { return slices.ContainsFunc(m.Files, isIt) })
}
