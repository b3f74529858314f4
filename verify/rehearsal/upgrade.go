// Package rehearsal runs a policy on scratch databases, and observes
// what each statement does: the locks that it takes, the tables that it scans or
// rewrites, and how it changes the schema.
//
// A [Database] has a driver, on which a policy runs as it would in production.
// While one on PostgreSQL is watched, the driver follows each statement with a
// probe, in the same batch. That reads only what the statement can have touched,
// so the cost does not grow with the schema. [Lent] is for SQLite and MySQL.
package rehearsal

import (
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Upgrade is what some migrations did to the schema that was there before them.
type Upgrade struct {
	Statements []*Statement

	// Before and After hold, with all their parts, the objects that were touched,
	// the overloads of those that are functions, and the functions that return
	// the rows of those that are tables.
	Before, After schema.Snapshot

	// Changes is the net difference, in the order in which it came about.
	Changes []Change
}

// Statement is one that ran. For a migration written in Go it has only a File,
// and if it is the policy's own it has none. Its Mark is set if a big table would make it background work.
type Statement struct {
	sqltext.Statement

	// Version is that of the statement's migration.
	Version int64

	// Transaction is the same for statements that commit together.
	Transaction int

	// Tables are those from before the upgrade that it locked, read or changed.
	Tables []TableUse

	// Unexplained is set on MySQL if it altered a table, and the server could not be asked how.
	Unexplained bool
}

// TableUse is what a statement did to a table, or to a view.
type TableUse struct {
	// Table is as it was before the upgrade.
	Table *schema.Object

	// Lock is the strongest that the transaction held afterwards, and LockedBy
	// is the statement that took it.
	Lock     LockMode
	LockedBy *Statement

	// Scanned is set if the table was read from end to end, and Rewritten if it
	// got a new file, as it also does when truncated.
	Scanned, Rewritten bool

	// Key has the columns of the table's primary key, or else of a unique index, if it has one.
	Key []string

	// Reason is MySQL's, for not making a change in place while writes go on. There a Lock of
	// Share or above means that it blocks writers, and Scanned that it does so without a copy.
	Reason string
}

// Change is an object that an upgrade made, removed or altered.
type Change struct {
	// Before or After is nil if the object was made or removed. If it was
	// renamed, their names differ.
	Before, After *schema.Object

	// Edits are the steps by which it came about. There is at least one.
	Edits []Edit
}

// Edit is an object as a statement left it. Object is nil if its name was gone.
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
