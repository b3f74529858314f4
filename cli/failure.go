package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise"
)

var errAbandoned = fmt.Errorf("exited without waiting for the server: %w, and status will tell",
	engine.ErrOutcomeUnknown)

// failure is an error as the command shows it.
type failure struct {
	Kind     string           `json:"kind"`
	Message  string           `json:"message"`
	File     string           `json:"file,omitempty"`
	Line     int              `json:"line,omitempty"`
	Column   int              `json:"column,omitempty"`
	SQLState string           `json:"sqlstate,omitempty"`
	Detail   string           `json:"detail,omitempty"`
	Hint     string           `json:"hint,omitempty"`
	Context  string           `json:"context,omitempty"`
	Advice   string           `json:"advice,omitempty"`
	Table    string           `json:"table,omitempty"`
	Blockers []driver.Session `json:"blockers,omitempty"`
	Outcome  string           `json:"outcome,omitempty"`

	// Groups has the errors of a fleet's targets.
	Groups []failureGroup `json:"groups,omitempty"`

	// text is the text of the offending line.
	text string
}

// kinds lists the kinds of error. An error has the first kind that it matches.
var kinds = []struct {
	name    string
	matches func(error) bool
}{
	{"outcome_unknown", is(engine.ErrOutcomeUnknown)},
	{"interrupted", is(context.Canceled)},
	{"schema_missing", is(engine.ErrSchemaMissing)},
	{"schema_behind", is(engine.ErrSchemaBehind)},
	{"schema_too_new", is(engine.ErrSchemaTooNew)},
	{"checksum_mismatch", is(engine.ErrChecksumMismatch)},
	{"lock_timeout", is(engine.ErrLockTimeout)},
	{"work_failed", isA[*engine.WorkError]},
	{"work_paused", is(engine.ErrWorkPaused)},
	{"out_of_order", is(stepwise.ErrOutOfOrder)},
	{"unsettled", is(stepwise.ErrInterrupted)},
	{"session_lost", is(driver.ErrSessionLost)},
	{"irreversible", is(stepwise.ErrIrreversible)},
	{"other_history", is(stepwise.ErrOtherHistory)},
	{"declined", is(engine.ErrDeclined)},
	{"unsupported", is(errors.ErrUnsupported)},
	{"no_connection", is(engine.ErrNoConnection)},
	{"no_connection", isA[connectError]},
	{"usage", isA[usageError]},
	{"statement", isA[*driver.StatementError]},
	{"file", isA[*sqltext.Error]},
}

// flagsFor names the flags for a next step that the library gives in words.
var flagsFor = map[string]string{
	"out_of_order": "to apply it as it is, pass --out-of-order",
	"unsettled":    "run repair --took-effect or repair --had-no-effect",
}

func is(target error) func(error) bool {
	return func(err error) bool { return errors.Is(err, target) }
}

func isA[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func kindOf(err error) string {
	for _, kind := range kinds {
		if kind.matches(err) {
			return kind.name
		}
	}
	return "other"
}

// describe explains an error to a user who calls the command by this name.
func describe(err error, command string) *failure {
	if targets, ok := errors.AsType[*fleet.Error](err); ok {
		return describeFleet(err, targets, command)
	}
	f := &failure{Kind: kindOf(err), Message: err.Error()}
	f.Advice = flagsFor[f.Kind]
	if run, ok := errors.AsType[*engine.RunError](err); ok {
		f.Outcome = run.Outcome()
		f.Message = strings.Replace(f.Message, run.Error(), run.Err.Error(), 1)
	}
	if fault, ok := errors.AsType[*sqltext.Error](err); ok {
		f.File, f.Line, f.Column, f.text = fault.File, fault.Line, fault.Column, fault.Text
	}
	if refused, ok := errors.AsType[*driver.StatementError](err); ok {
		f.addStatement(refused)
	}
	if stopped, ok := errors.AsType[*engine.WorkError](err); ok {
		// The statement's own advice names the keys of its rows, which belong with the cause.
		next := strings.TrimPrefix(stopped.Error(), stopped.Err.Error())
		f.Message = strings.Replace(f.Message, next, strings.TrimSuffix("; "+f.Advice, "; "), 1)
		f.Advice = strings.TrimPrefix(next, "; ")
	}
	if timeout, ok := errors.AsType[*engine.LockTimeoutError](err); ok {
		f.Table, f.Blockers = timeout.Statement.Table, timeout.Blockers
	}
	f.Message = plainWords.Replace(f.Message)
	for _, text := range []*string{&f.Message, &f.Advice, &f.Outcome} {
		*text = calledBy(command, *text)
	}
	return f
}

var plainWords = strings.NewReplacer(
	context.Canceled.Error(), "interrupted",
	context.DeadlineExceeded.Error(), "timed out",
	": "+errors.ErrUnsupported.Error(), "",
)

var advisedVerb = regexp.MustCompile(`[ (]pawl (up|work|down|status|plan|repair|baseline|adopt)\b`)

// calledBy replaces "pawl" in the library's advice with the command's own name. The users of a
// product that mounts the verbs have no pawl to run.
func calledBy(command, text string) string {
	return advisedVerb.ReplaceAllStringFunc(text, func(advice string) string {
		return strings.Replace(advice, "pawl", command, 1)
	})
}

// addStatement moves the server's detail and hint out of the message.
func (f *failure) addStatement(refused *driver.StatementError) {
	if f.Line, f.Column, f.text = refused.Where(); f.Line > 0 {
		f.File = refused.Statement.File
	}
	redact := refused.Statement.Redact
	f.SQLState = refused.Code
	f.Detail, f.Hint, f.Context = redact(refused.Detail), redact(refused.Hint), redact(refused.Context)
	f.Advice = cmp.Or(refused.Advice, f.Advice)

	brief := *refused
	brief.Detail, brief.Hint, brief.Advice = "", "", ""
	f.Message = strings.Replace(f.Message, refused.Error(), brief.Error(), 1)
}

func (f *failure) writeText(s screen.Screen) {
	fmt.Fprint(s, s.Paragraph(screen.Red, "error:", f.Message))
	if f.text != "" {
		fmt.Fprint(s, s.Excerpt(f.Line, f.Column, f.text))
	}
	for _, part := range [][2]string{
		{"detail:", f.Detail}, {"context:", f.Context}, {"hint:", f.Hint}, {"next:", f.Advice},
	} {
		if part[1] != "" {
			fmt.Fprint(s, s.Paragraph(screen.Bold, part[0], part[1]))
		}
	}
	if f.Outcome != "" {
		fmt.Fprintln(s, s.Paint(screen.Bold, sentence(f.Outcome)))
	}
	for _, group := range f.Groups {
		group.writeText(s)
	}
}

// sentence gives one of the library's clauses a capital and a full stop. The clauses begin with an
// ASCII letter.
func sentence(clause string) string { return strings.ToUpper(clause[:1]) + clause[1:] + "." }
