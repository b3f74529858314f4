package driver

import (
	"context"
	"iter"
	"time"

	"github.com/pawlmigrate/pawl/sqltext"
)

// Unit is work that commits as a whole: its steps, then its changes. Without
// TransactionalDDL it holds one file at most, and the lock may end with each file.
type Unit struct {
	Steps   []Step
	Changes []Change

	// Bare runs the statements outside any transaction, and the changes after
	// them. Nothing can undo them, so a bare unit should hold one statement.
	Bare bool

	// Isolation is empty, or what a [Class] gave for one of the unit's statements.
	Isolation string

	// IfCutShort is for a backend without TransactionalDDL, where part of a unit can take
	// effect though the unit never commits. The driver records these changes before, or
	// along with, the first of the steps' work that becomes permanent. They may or may not
	// have been recorded by the time Changes are, so Changes must be right in both cases.
	IfCutShort []Change
}

// Step is a file, part of one, or a Go function.
//
// A file has a session of its own: whatever it leaves there (settings, temporary
// objects, locks) is seen by its later parts, and ends with its last part. A step with
// no name that stands between two parts runs within that file's session.
type Step struct {
	// Name is what events and scripts call the step. A step with no name is a
	// policy's own work, and is not announced.
	Name    string
	Version int64

	// RecordedAs is the step's name in the version table, for results and events.
	RecordedAs string

	// Statements yields SQL, with no transaction control. It can be ranged over
	// again, and may read the file each time so that a run need not hold every
	// file in memory. It is nil if Func is set.
	Statements iter.Seq2[sqltext.Statement, error]

	// Func gets the open transaction, as the type in [Backend].Tx.
	Func func(ctx context.Context, tx any) error

	// Continued is set if the next named step goes on with the same file. The
	// file's session lasts until then, through any commit, failure or further
	// call of Apply, or else until Unlock.
	Continued bool

	// Resumes is set on the first step of a file that an earlier run began.
	// That step is Continued, has no statements, and is a unit by itself.
	Resumes *Resumption

	Background
}

// Resumption describes a file that an earlier run left unfinished.
//
// The driver brings back what it can of that run's session without evaluating
// anything twice. If the rest of the file would still lack something, it returns
// a [*StatementError] that wraps [ErrSessionLost].
type Resumption struct {
	// Done are the statements that have been committed, and Rest are the others.
	Done, Rest []sqltext.Statement

	// Session is what [Backend].SessionSQL gave at that run's last commit. It is
	// empty if that was not recorded.
	Session string

	// Unnoted is how many statements at the end of Done ran after Session was recorded. An
	// example is a statement that was interrupted, and later found to have taken effect.
	Unnoted int

	// Accepted is set if a person has confirmed that Rest needs nothing more from the earlier session.
	Accepted bool

	// Trace is what [Class].TraceSQL gave for a statement that then failed or had
	// no effect, so that the driver can remove what it left behind. It may be empty.
	Trace string
}

// Statements makes a step's Statements from a fixed list.
func Statements(list ...sqltext.Statement) iter.Seq2[sqltext.Statement, error] {
	return func(yield func(sqltext.Statement, error) bool) {
		for _, statement := range list {
			if !yield(statement, nil) {
				return
			}
		}
	}
}

// Change is a write to a version table.
type Change struct {
	// Table is an index into the ledger's tables.
	Table  int
	Action Action
	Record Record

	// NoteSQL is an expression that gives the note, and is evaluated after the unit's steps. It needs a driver
	// that is a [Querier]. Record.Note then holds the start of the note, as far as that is known beforehand.
	NoteSQL string
}

// Action is what a [Change] does. In a [SingleRow] table Insert and Update
// both write the row, whether or not it exists.
type Action uint8

const (
	// Insert adds the record, stamped with the current time. It fails if the
	// version is already recorded.
	Insert Action = iota

	// Update replaces the checksum, min-build and note of the record's version.
	Update

	// Delete removes the record's version.
	Delete
)

// Attempt holds the limit and the callbacks for one call to Apply.
type Attempt struct {
	// LockWait is how long each unit may wait for table locks, in all.
	LockWait time.Duration

	// Program is who makes the run, for the [Account] of each record.
	Program Program

	// Started and Finished are told of each step, by its index in the units, as
	// nearly as possible when it happens. Both are nil if nobody is listening.
	Started, Finished func(unit, step int)

	// Notice is told of each message that a file's own code sends, as with
	// PostgreSQL's RAISE NOTICE. It is nil if nobody is listening.
	Notice func(from sqltext.Statement, message string)
}
