package stepwise

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

// progress is the note of a migration that is part done.
type progress struct {
	Down bool `json:"down,omitempty"`

	// position is how far the section has run.
	position

	// Running is set from before a bare statement is sent until its outcome is
	// recorded, and after a part that a rollback did not wholly undo.
	Running *running `json:"running,omitempty"`

	// Index is the work of that statement, or of one that failed, if it is
	// concurrent work on an index.
	Index *indexWork `json:"index,omitempty"`

	// Count is how many indexes answered to Index before the running statement.
	Count *int `json:"count,omitempty"`
}

// position is a number of statements from the start of a section, and their sum.
// Each statement takes the sum to the first 16 hex digits of the SHA-256 of the
// sum so far, a space, and the statement's checksum.
type position struct {
	Done int    `json:"done"`
	Sum  string `json:"sum,omitempty"`
}

type running struct {
	// position is where the section stands if the statement took effect.
	position

	// Line is 0 for a Go function.
	Line int32 `json:"line,omitempty"`

	// LastLine is set for a part that was not wholly undone, which starts at Line.
	LastLine int32 `json:"last_line,omitempty"`

	// Repeat is set if it does no harm to run the statement again.
	Repeat bool `json:"repeat,omitempty"`
}

func (p position) advance(statements []sqltext.Statement, end int, dialect sqltext.Dialect) position {
	for ; p.Done < end; p.Done++ {
		hash := sha256.Sum256([]byte(p.Sum + " " + dialect.Checksum(statements[p.Done].SQL)))
		p.Sum = hex.EncodeToString(hash[:8])
	}
	return p
}

// matches is whether a section still starts with the statements that have run.
func (p position) matches(s *section, dialect sqltext.Dialect) bool {
	return p.Done >= 0 && p.Done <= len(s.Statements) && position{}.advance(s.Statements, p.Done, dialect) == p
}

func (p progress) direction() direction {
	if p.Down {
		return down
	}
	return up
}

// settled is the progress once the running statement's outcome is known.
func (p progress) settled(outcome Outcome) progress {
	if outcome == TookEffect {
		return progress{Down: p.Down, position: p.Running.position}
	}
	return progress{Down: p.Down, position: p.position, Index: p.Index}
}

// resume returns where a section goes on from, given its migration's record.
func (p *planner) resume(ctx context.Context, s *section, record *driver.Record) (progress, error) {
	if record == nil || record.Note == "" {
		return progress{}, nil
	}
	from, err := readNote[progress](*record)
	if err != nil {
		return from, err
	}
	if from.Running != nil {
		outcome, err := p.judge(ctx, from)
		if err != nil {
			return from, err
		}
		if from.Running.LastLine != 0 {
			return from, fmt.Errorf("%w: %s failed, and a table without transactions has kept some of its rows: undo that part by hand and tell pawl repair that it had no effect, or finish it by hand and tell it that it took effect",
				ErrInterrupted, from.Running.describe(s.File))
		}
		if outcome == unknownOutcome {
			return from, fmt.Errorf("%w: %s was running outside a transaction, and pawl cannot tell whether it took effect: look at the database, then tell pawl repair which it was",
				ErrInterrupted, from.Running.describe(s.File))
		}
		from = from.settled(outcome)
	}
	if !from.matches(s, p.dialect) {
		return from, fmt.Errorf("%w: %s: it has run up to statement %d, and that part is no longer as it was: put it back and edit only what follows, or accept the edit with pawl repair",
			engine.ErrChecksumMismatch, s.File, from.Done)
	}
	if p.dialect == sqltext.MySQL {
		done, rest := s.Statements[:from.Done], s.Statements[from.Done:]
		err = cmp.Or(refuseLostVariables(done, rest), refuseLostInsertID(done, rest), refuseLostTables(done, rest))
	}
	if from.Done > 0 {
		p.note("%s goes on after statement %d, which an earlier run committed.", s.file, from.Done)
	}
	return from, err
}

func (p *planner) judge(ctx context.Context, interrupted progress) (Outcome, error) {
	outcome := unknownOutcome
	if interrupted.Running.Repeat {
		outcome = HadNoEffect
	}
	if interrupted.Index == nil || p.view.Querier == nil {
		return outcome, nil
	}
	now, err := interrupted.Index.count(ctx, p.view.Querier)
	if err != nil || interrupted.Count == nil {
		return outcome, err
	}
	switch now - *interrupted.Count {
	case 0:
		return HadNoEffect, nil
	case interrupted.Index.effect():
		return TookEffect, nil
	}
	return outcome, nil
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
