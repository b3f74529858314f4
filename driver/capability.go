package driver

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// Querier is a [Conn] that answers a policy's own queries, and a ledger's probes.
type Querier interface {
	// Query runs read-only queries, in one round trip if it can, with the version tables' schema as
	// the current one. It is called after Read or Lock. If a query fails, the lock is still held.
	Query(ctx context.Context, queries ...string) ([]Rows, error)
}

// Contender is a [Conn] that can tell who stands in a statement's way. The
// engine stays out of the lock queue until they have ended; without it, the
// engine pauses for a fixed time.
type Contender interface {
	// Blockers lists the transactions that hold what a contended statement
	// waited for. It is called repeatedly, with the lock held, and returns none
	// if it cannot tell. It may fill in contended.Table.
	Blockers(ctx context.Context, contended *StatementError) ([]Session, error)
}

// LockInspector is a [Conn] that can tell who holds the lock.
type LockInspector interface {
	// LockHolders lists the sessions that hold the ledger's lock exclusively.
	LockHolders(ctx context.Context, ledger Ledger) ([]Session, error)
}

// Flusher is a [Conn] whose Apply lets some commits skip the wait for the disk. After a
// lost connection, the engine calls Flush before it reports what it has found committed.
type Flusher interface {
	// Flush returns once all that has been committed is on disk. It follows a Lock in [Shared] mode
	// that has found changes, and releases that lock.
	Flush(ctx context.Context) error
}

// Inspector is a [Conn] that can find out what became of an interrupted statement.
type Inspector interface {
	// Inspect takes the value that [Class].TraceSQL gave before the statement ran. It returns [ErrBusy] while the
	// database is still running that statement, and the caller must then release the lock before it asks again.
	Inspect(ctx context.Context, trace string) (Outcome, error)
}

// Outcome is what became of an interrupted statement.
type Outcome uint8

// The outcomes.
const (
	UnknownOutcome Outcome = iota
	TookEffect
	HadNoEffect
)

// TableLister is a [Conn] that can find tables by their columns. A policy uses
// it to look for the version table of another tool.
type TableLister interface {
	// ListTables returns the tables that a search finds, in order of schema and name. It
	// is called after Read or Lock.
	ListTables(ctx context.Context, search TableSearch) ([]ListedTable, error)
}

// TableSearch says which tables a [TableLister] is to list.
type TableSearch struct {
	// Columns are names in lower case. A table is listed if it has any of them.
	Columns []string

	// Schema is where to look. If it is empty, that is the version tables' schema.
	Schema string

	// Neighbours adds the tables that the role may read in the database's other
	// schemas, on a backend where one application can span several. It adds none
	// for a new tenant: a schema that has no tables, and is not the default one.
	Neighbours bool
}

// ListedTable is a table that a [TableLister] has found.
type ListedTable struct {
	// Database is empty on a backend that has no level above the schema.
	Database, Schema, Name string

	// Columns maps the name of each column to its type, both in lower case.
	Columns map[string]string

	// PrepareSQL is a statement that must run before the table's rows can be updated
	// or deleted, if there is one.
	PrepareSQL string
}

// Filter is a helper for drivers. It takes rows of database, schema, table, column and
// type, grouped by table, and returns the tables that have one of s.Columns.
func (s TableSearch) Filter(rows Rows) (tables []ListedTable) {
	for _, row := range rows {
		if last := len(tables) - 1; last < 0 || tables[last].Schema != row[1] || tables[last].Name != row[2] {
			table := ListedTable{Database: row[0], Schema: row[1], Name: row[2], Columns: map[string]string{}}
			tables = append(tables, table)
		}
		tables[len(tables)-1].Columns[strings.ToLower(row[3])] = strings.ToLower(row[4])
	}
	return slices.DeleteFunc(tables, func(table ListedTable) bool {
		return !slices.ContainsFunc(s.Columns, func(name string) bool {
			_, found := table.Columns[name]
			return found
		})
	})
}

// Scripter is a [Driver] that can write down what Apply would do.
type Scripter interface {
	// WriteScript writes a script for the database's own shell. It needs no
	// connection.
	WriteScript(w io.Writer, script Script) error
}

// Script is work to be run by hand, lock and bookkeeping included.
type Script struct {
	Ledger Ledger
	Units  []Unit

	// From is the state that the work was decided on. The script stops if it
	// finds other versions recorded. With nil it makes no such check.
	From *State

	// Notes open the script, as comments.
	Notes []string

	// LockWait is how long each unit may wait for table locks.
	LockWait time.Duration

	// PlainSQL leaves out the shell's own commands, so that any client can run a
	// script of one unit.
	PlainSQL bool
}

// Session is another connection to the database. Fields that the role may not
// see are zero.
type Session struct {
	// Transaction identifies the session's transaction. No two transactions have the same value.
	Transaction string        `json:"-"`
	PID         int64         `json:"pid"`
	User        string        `json:"user,omitempty"`
	Application string        `json:"application,omitempty"`
	State       string        `json:"state,omitempty"`
	Age         time.Duration `json:"age_ns,omitempty"`

	// Table is the table that the session has locked, if the session is a blocker.
	Table string `json:"table,omitempty"`

	// Yields is set for a background process that gives way to the next attempt, so that
	// there is no point in waiting for it.
	Yields bool `json:"-"`
}

func (s Session) String() string {
	var details []string
	for _, detail := range []string{s.User, s.Application, s.State} {
		if detail != "" {
			details = append(details, detail)
		}
	}
	if s.Age > 0 {
		details = append(details, "open for "+s.Age.Round(time.Millisecond).String())
	}
	text := fmt.Sprintf("pid %d", s.PID)
	if len(details) > 0 {
		text += " (" + strings.Join(details, ", ") + ")"
	}
	if s.Table != "" {
		text += " on " + s.Table
	}
	return text
}
