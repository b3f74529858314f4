package stepwise

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

// progress is the note of a migration that is part done.
type progress struct {
	Down bool `json:"down,omitempty"`

	// position is how far the section has run.
	position

	// Running describes work that no rollback undoes. It is set before that work starts, and stays
	// until the outcome is recorded.
	Running *running `json:"running,omitempty"`

	// Refused is set once a run has failed to go on from this position, and Accepted
	// once a repair has said that the rest needs nothing of the earlier session.
	Refused  bool `json:"refused,omitempty"`
	Accepted bool `json:"accepted,omitempty"`

	// Unnoted is how many of the statements that are done ran after Session was taken.
	Unnoted int `json:"unnoted,omitempty"`

	// Session is the result of the backend's SessionSQL. Trace is the result of the TraceSQL of the
	// running or failed statement. They come last in the JSON, since the database fills them in.
	Session string          `json:"session,omitempty"`
	Trace   json.RawMessage `json:"index,omitempty"`

	// Count belongs inside Trace. Older notes have it here instead.
	Count *int `json:"count,omitempty"`
}

// position is a number of statements from the start of a section, and a running checksum of them.
// After each statement, Sum becomes the first 16 hex digits of the SHA-256 of the previous Sum, a
// space, and the statement's checksum.
type position struct {
	Done int    `json:"done"`
	Sum  string `json:"sum,omitempty"`
}

type running struct {
	// position is where the section stands if the statement took effect.
	position

	// Line is 0 for a Go function.
	Line int32 `json:"line,omitempty"`

	// LastLine is the line of the part's last statement. It is 0 if the part is a single statement that
	// runs outside a transaction.
	LastLine int32 `json:"last_line,omitempty"`

	// Partial is set if the work failed, and some of it may remain.
	Partial bool `json:"partial,omitempty"`

	// Repeat is set if it does no harm to run the statement again.
	Repeat bool `json:"repeat,omitempty"`
}

func (p position) advance(statements []sqltext.Statement, end int, dialect sqltext.Dialect) position {
	for ; p.Done < end; p.Done++ {
		hash := sha256.Sum256([]byte(p.Sum + " " + statements[p.Done].Checksum(dialect)))
		p.Sum = hex.EncodeToString(hash[:8])
	}
	return p
}

// matches reports whether a section still starts with the statements that have run. The position at
// a section's end need not have a sum.
func (p position) matches(s *section, dialect sqltext.Dialect) bool {
	if p == (position{Done: len(s.Statements)}) {
		return true
	}
	return p.Done >= 0 && p.Done <= len(s.Statements) && position{}.advance(s.Statements, p.Done, dialect) == p
}

func (p progress) direction() direction {
	if p.Down {
		return down
	}
	return up
}

// computed returns sql, an expression that gives the note with its session and its trace filled in,
// and start, the text with which the result will begin. If there is neither a session nor a trace,
// start is the whole note and sql is empty.
func (p progress) computed(sessionSQL, traceSQL string, dialect sqltext.Dialect) (start, sql string) {
	const sessionBlank, traceBlank = `@session`, `"@trace"`
	if sessionSQL != "" {
		p.Session = sessionBlank
	}
	if traceSQL != "" {
		p.Trace = json.RawMessage(traceBlank)
	}
	note := writeNote(p)
	if sessionSQL == "" && traceSQL == "" {
		return note, ""
	}
	start, sql = note, dialect.QuoteText(note)
	for _, member := range [][2]string{{sessionBlank, sessionSQL}, {traceBlank, traceSQL}} {
		if blank, expression := member[0], member[1]; expression != "" {
			start, _, _ = strings.Cut(start, blank)
			sql = fmt.Sprintf("replace(%s, %s, %s)", sql, dialect.QuoteText(blank), expression)
		}
	}
	return start, sql
}

func readProgress(record driver.Record) (progress, error) {
	p, err := readNote[progress](record)
	if members, isObject := strings.CutSuffix(string(p.Trace), "}"); isObject && p.Count != nil {
		p.Trace, p.Count = fmt.Appendf(nil, `%s,"count":%d}`, members, *p.Count), nil
	}
	return p, err
}

// settled returns the progress after the running statement if that took effect, and otherwise before it.
func (p progress) settled(outcome Outcome) progress {
	if outcome == TookEffect {
		p.Unnoted += p.Running.Done - p.Done
		p.position, p.Trace, p.Accepted = p.Running.position, nil, false
	}
	p.Running = nil
	return p
}

// resume returns where a section goes on from, given its migration's record.
func (p *planner) resume(ctx context.Context, s *section, record driver.Record) (progress, error) {
	from, err := readProgress(record)
	if err == nil && from.Running != nil {
		from, err = p.judge(ctx, s.File, from)
	}
	switch {
	case err != nil:
	case !from.matches(s, p.backend.Dialect):
		err = fmt.Errorf("%w: %s: it has run up to statement %d, and that part is no longer as it was: "+
			"put it back and edit only what follows, or accept the edit with pawl repair",
			engine.ErrChecksumMismatch, s.File, from.Done)
	case from.Done > 0:
		p.note("%s goes on after statement %d, which an earlier run committed.", s.Name, from.Done)
	}
	return from, err
}

// judge settles the running statement if the database can tell what became of it,
// or if a second run of it does no harm.
func (p *planner) judge(ctx context.Context, file string, from progress) (_ progress, err error) {
	work, outcome := from.Running.describe(file), driver.UnknownOutcome
	if from.Running.Partial {
		return from, fmt.Errorf("%w: %s failed, and some of its work may have been committed: %s",
			ErrInterrupted, work, settleByHand)
	}
	if from.Trace != nil && p.view.Inspector != nil {
		if outcome, err = p.view.Inspector.Inspect(ctx, string(from.Trace)); err != nil {
			return from, fmt.Errorf("find out what became of %s: %w", work, err)
		}
	}
	if outcome != driver.UnknownOutcome || from.Running.Repeat {
		return from.settled(outcome), nil
	}
	return from, fmt.Errorf("%w: %s was running, no rollback undoes it, and pawl cannot tell how far it got: %s",
		ErrInterrupted, work, settleByHand)
}

func (r *running) describe(file string) string {
	if r.Line == 0 {
		return file
	}
	if r.LastLine > r.Line {
		return fmt.Sprintf("the part from %s:%d to the statement on line %d", file, r.Line, r.LastLine)
	}
	return fmt.Sprintf("the statement at %s:%d", file, r.Line)
}
