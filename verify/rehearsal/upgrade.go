// Package rehearsal describes what verify observed when it ran migrations on a scratch
// database: the locks that each statement took, the tables that it scanned or rewrote, and
// how it changed the schema. A rule of your own gets these from verify.Pass.Upgrades.
package rehearsal

import (
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Upgrade is what some migrations did to the schema that was there before them.
type Upgrade struct {
	Statements []*Statement

	// Before and After hold the objects that were touched, with all their parts. They also
	// hold the overloads of each touched function, and the functions that return the rows of
	// each touched table.
	Before, After schema.Snapshot

	// Changes is the net difference, in the order in which it came about.
	Changes []Change
}

// Statement is a statement that ran. For a migration written in Go, only File is set. For
// a statement of the policy's own, File is empty. Mark is set if the statement would be
// background work on a big table.
type Statement struct {
	sqltext.Statement

	// Version is the version of the statement's migration.
	Version int64

	// Transaction is the same for statements that commit together.
	Transaction int

	// Tables lists the tables that the statement locked, read or changed, among those that
	// existed before the upgrade.
	Tables []TableUse

	// Unexplained is set on MySQL if the statement altered a table, and the server could not
	// be asked how.
	Unexplained bool
}

// TableUse is what a statement did to a table, or to a view.
type TableUse struct {
	// Table is the table as it was before the upgrade.
	Table *schema.Object

	// Lock is the strongest lock that the transaction held on the table after the statement.
	// LockedBy is the statement that took it.
	Lock     LockMode
	LockedBy *Statement

	// Scanned is set if the table was read from end to end. Rewritten is set if it got a new
	// file, which also happens when it is truncated.
	Scanned, Rewritten bool

	// Key has the columns of the table's primary key, or else of a unique index, if it has one.
	Key []string

	// Reason is MySQL's reason for not making a change in place while writes continue. On
	// MySQL, a Lock of Share or above means that the change blocks writers, and Scanned
	// means that it does so without copying the table.
	Reason string
}

// Change is an object that an upgrade made, removed or altered.
type Change struct {
	// Before is nil if the object was created, and After is nil if it was removed. If it was
	// renamed, their names differ.
	Before, After *schema.Object

	// Edits are the steps that led to the change. There is at least one.
	Edits []Edit
}

// Edit is an object as one statement left it. Object is nil if no object had that name afterwards.
type Edit struct {
	Statement *Statement
	Object    *schema.Object
}

// LockMode is a table lock. A greater one is stronger.
type LockMode uint8

// The modes. Share and those above it block writers; AccessExclusive blocks
// readers too.
const (
	AccessShare LockMode = iota + 1
	RowShare
	RowExclusive
	ShareUpdateExclusive
	Share
	ShareRowExclusive
	Exclusive
	AccessExclusive
)

func (m LockMode) String() string {
	return [...]string{
		"no lock", "ACCESS SHARE", "ROW SHARE", "ROW EXCLUSIVE", "SHARE UPDATE EXCLUSIVE",
		"SHARE", "SHARE ROW EXCLUSIVE", "EXCLUSIVE", "ACCESS EXCLUSIVE",
	}[m]
}
