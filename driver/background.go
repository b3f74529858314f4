package driver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/sqltext"
)

// SmallTable is the largest number of rows for which a table counts as small. On a small table, a statement
// marked "-- pawl:background" can run in place: as part of its migration, like any other statement.
const SmallTable = 2000

// ErrJobLost means that a job is no longer as its worker last saw it: it has been
// taken over, paused, replaced or removed. Nothing was changed.
var ErrJobLost = errors.New("the work is no longer this process's to do")

// WorkTable names the table that records a ledger's unfinished background work. It
// is beside the version tables, and exists only while there is such work.
func (l Ledger) WorkTable() string {
	const suffix, longest = "_work", 63
	if len(l.Tables) == 0 {
		return ""
	}
	name := l.Tables[0].Name
	if len(name)+len(suffix) > longest {
		name = strings.ToValidUTF8(name[:40], "") + "_" + sqltext.Postgres.Checksum(sqltext.Postgres.QuoteName(name))
	}
	return name + suffix
}

// Marker says which statements a backend can run in the background. A backend that has
// one also has a [Worker] for a [Conn]. Without one, marked statements run in place.
type Marker interface {
	// CanMark returns nil if a statement's text allows "-- pawl:background", and otherwise a
	// [*sqltext.Error] with the reason. Apply checks what only the database knows, such as the key.
	CanMark(statement sqltext.Statement) error
}

// Worker is a [Conn] that can do background work.
//
// Its Read and Lock set [State].HasWork. Its Apply does not run a marked statement, or a
// step's Batches, but records a [Job] that commits with the unit. The statement does run in
// place if the step has InPlace set, or if its table is small ([SmallTable]) and no job comes
// before it in its file or on its tables. Apply refuses a step that needs unfinished work
// with an [*UnfinishedError].
//
// None of these methods needs the migration lock or a Read, and none leaves anything on the
// connection, since the engine hands the connection back between two batches. The ledger's Schema
// is the one that a Read found. A [Job] is only a copy: the record in the database decides.
type Worker interface {
	// Jobs lists the unfinished work in the order in which it was recorded. It writes
	// nothing, and can be called with the lock held.
	Jobs(ctx context.Context, ledger Ledger) ([]Job, error)

	// Claim gives a job to lease.Worker, or renews its lease, and clears its failure. It returns the
	// job as it now is, or [ErrJobLost] if the job is paused, is gone or is held by another worker.
	Claim(ctx context.Context, ledger Ledger, job Job, lease Lease) (Job, error)

	// Advance does one batch of a claimed job, or one step of its DDL, and renews the lease. It
	// returns the job as it then is. If that is [JobDone], its record has been removed.
	//
	// A batch commits with the job's new cursor, and only if the record still has this worker and
	// job.Cursor. If not, the error is [ErrJobLost]. A [*StatementError] means that the batch or step
	// was undone: it is Contended if it gave way to a lock or ran out of time. After any other
	// error the engine reads the jobs again on a new connection.
	Advance(ctx context.Context, ledger Ledger, job Job, turn Turn) (Job, error)

	// Release gives up a claim, if job.Worker still has it. If job.Failure is set, Release first removes whatever
	// DDL is half done, such as an invalid index, and then records the failure. If the removal does not get a lock
	// within lockWait, the error is a Contended [*StatementError], and the engine calls Release again.
	Release(ctx context.Context, ledger Ledger, job Job, lockWait time.Duration) error

	// Pause pauses or resumes every job. A job that is recorded while the others are paused starts out paused.
	Pause(ctx context.Context, ledger Ledger, paused bool) error

	// Tidy drops the work table if it is empty, and if the migration lock is free.
	Tidy(ctx context.Context, ledger Ledger) error

	// ReplicaLag is how far the slowest replica is behind, or 0 if the role cannot see that.
	ReplicaLag(ctx context.Context) (time.Duration, error)
}

// Job is one marked statement, or one [BatchFunc], that is not finished.
type Job struct {
	// ID grows in the order in which jobs are recorded.
	ID int64

	// Version and Scope are those of the [Step] that recorded the job. Jobs with the same
	// Version and Scope are done in order, and so are jobs that share one of their Tables.
	Version int64
	Scope   string

	// Statement has the SQL, File, Line, Column and Mark. It has no SQL for a [BatchFunc].
	Statement sqltext.Statement

	// Tables are all the tables that the job reads or writes. The first is the one that it
	// works on. The same table is always spelled the same way.
	Tables []string

	// Opaque is set if the job may use other tables too, which the backend cannot list. That is
	// so for a Go function, and for code that puts SQL together. It counts as using every table.
	Opaque bool

	State JobState

	// Unknown is set if a later release of pawl wrote the record, in a format that this release cannot work from.
	Unknown bool

	// Failure is the error that stopped the job.
	Failure string

	// Worker is the worker that last claimed the job, and SeenAt is when, by the server's clock.
	Worker string
	SeenAt time.Time

	// Busy is set while the server is running a long statement for the job, such as an index build.
	Busy bool

	// Rows is how many rows of the table the batches have gone through, and Total is an estimate of how many
	// the table has. Fraction is how far a Busy statement has got, from 0 to 1, if the server reports that.
	Rows, Total int64
	Fraction    float64

	// Elapsed is the sum of each [Turn].Elapsed so far.
	Elapsed time.Duration

	// Cursor says how far the job has got, and is empty until it has begun. Detail is
	// whatever else Advance needs. The backend defines the format of both.
	Cursor, Detail string
}

// JobState is where a job stands.
type JobState string

// The states of a job.
const (
	JobWaiting JobState = "waiting" // nobody is at it
	JobRunning JobState = "running" // a worker's lease on it lasts, or it is Busy
	JobPaused  JobState = "paused"
	JobFailed  JobState = "failed"
	JobDone    JobState = "done"
)

// Follows reports whether a job must wait for one that was recorded before it.
func (j Job) Follows(earlier Job) bool {
	shared := func(table string) bool { return slices.Contains(earlier.Tables, table) }
	return earlier.ID < j.ID && (j.Version == earlier.Version && j.Scope == earlier.Scope ||
		j.Opaque || earlier.Opaque || slices.ContainsFunc(j.Tables, shared))
}

// Lease is a worker's hold on a job.
type Lease struct {
	// Worker identifies the worker. No two workers have the same value.
	Worker string

	// For is how long the hold lasts if the worker is not heard from. It also bounds
	// how long the database should let a silent worker keep a transaction open.
	For time.Duration
}

// Turn holds the limits and the callbacks for one call to Advance.
type Turn struct {
	Lease

	// Rows is about how many rows a batch should go through.
	Rows int64

	// Limit is how long a batch's statement may run, and LockWait is how long
	// a batch or a step may wait for a lock while it holds others up.
	Limit, LockWait time.Duration

	// Elapsed is how long the worker has spent on the job since its last turn.
	Elapsed time.Duration

	// Progress may be told of the job's Fraction while a long statement runs. It is called
	// from one goroutine at a time, and not after Advance has returned. It is nil if nobody listens.
	Progress func(fraction float64)

	// Func is set for a job that has no SQL.
	Func *BatchFunc
}

// BatchFunc is Go code that goes through the rows of a table.
type BatchFunc struct {
	// Table is written as in SQL, with or without its schema.
	Table string

	// Func gets the open transaction, as the type in [Backend].Tx, and a batch of at least one row.
	Func func(ctx context.Context, tx any, batch Batch) error
}

// Batch is some of the rows of a table.
type Batch struct {
	// Columns are the names of the key's columns.
	Columns []string

	// Keys has the key of each row, in order, as text: a value for each of the Columns.
	Keys [][]string

	// Where is an SQL condition that holds for the range of keys that the batch covers.
	// It names the columns without their table, and takes no arguments.
	Where string
}

// UnfinishedError is the Err of a [*StatementError] for a step that must wait for background work.
type UnfinishedError struct {
	// Step is the index of the waiting step in the unit that was undone.
	Step int

	// Jobs are the jobs that the step needs. Any that the same unit recorded have been undone with it.
	Jobs []Job
}

func (e *UnfinishedError) Error() string {
	s := e.Jobs[0].Statement
	return fmt.Sprintf("the background work of %s must be finished first", (&StatementError{Statement: s}).Location())
}

// DownScope is the [Step].Scope of a migration's down.
const DownScope = "down"

// Background is how a [Step] takes part in background work.
type Background struct {
	// Scope tells apart steps of one version that can each leave work.
	Scope string

	// After are the versions whose work must be finished before the step runs.
	After []int64

	// Marked is set if the step's file has marked statements.
	Marked bool

	// Batches, if it is set, takes the place of the step's Func. The step's Statements are then empty.
	Batches *BatchFunc

	// InPlace makes marked statements run at once, however big their tables are.
	InPlace bool

	// Declares is set for a step that runs again with each release, as a template or a repeatable file
	// does. Unfinished work holds it up only if it reads or writes that work's rows, or changes its table.
	Declares bool

	// Mends is set if the step holds only marked statements, which replace the jobs of its
	// version and scope. None of them runs in place. The first statement takes over the cursor
	// of the first job, if both go through the same table. The driver must use the cursor as
	// it is when the step commits, since a worker may take the job at any moment.
	Mends bool

	// Abandons is set on a down. If a job of the step's version is paused or has failed, the
	// step does not wait for that version's jobs, but removes them in its own transaction. As
	// with Mends, the driver first removes any DDL that those jobs left half done.
	Abandons bool
}
