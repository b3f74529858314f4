package driver

import (
	"context"
	"iter"
	"time"

	"github.com/pawlmigrate/pawl/sqltext"
)

// Unit is work that commits as a whole: its steps, then its changes.
type Unit struct {
	Steps   []Step
	Changes []Change

	// Bare runs the statements outside any transaction, and the changes after
	// them. Nothing can undo them, so a bare unit should hold one statement,
	// after any of kind [sqltext.Setting] that it depends on.
	Bare bool
}

// Step is a file, part of one, or a Go function. Settings that it changes end
// with it.
type Step struct {
	// Name is what events and scripts call the step. A step with no name is a
	// policy's own work, and is not announced.
	Name    string
	Version int64

	// Statements yields SQL, with no transaction control. It can be ranged over
	// again, and may read the file each time so that a run need not hold every
	// file in memory. It is nil if Func is set.
	Statements iter.Seq2[sqltext.Statement, error]

	// Func gets the open transaction, as the type in [Backend].Tx.
	Func func(ctx context.Context, tx any) error

	// Continued is set if the next named step goes on with the same file. A
	// driver may then keep the file's settings until that one ends.
	Continued bool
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

	// NoteSQL, on a driver that is a [Querier], is an expression that gives the
	// note in place of Record.Note, evaluated after the unit's steps.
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

// Attempt holds the terms of one call to Apply.
type Attempt struct {
	// LockWait is how long each unit may wait for table locks, in all.
	LockWait time.Duration

	// Started and Finished are told of each step, by its index in the units, as
	// nearly as possible when it happens. Both are nil if nobody is listening.
	Started, Finished func(unit, step int)
}
