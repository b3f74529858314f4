// Package wire is the little that package postgres needs of a client library.
package wire

import (
	"context"
	"iter"
	"reflect"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Client lends connections.
type Client interface {
	Acquire(ctx context.Context) (Conn, error)

	// Tx is the type that WithTx passes on.
	Tx() reflect.Type
}

// Conn is a borrowed connection. Query and Run use no parameters, leave nothing
// prepared, and stop at the first statement that fails. If the server refused
// that one, the error is a *Refusal.
type Conn interface {
	// Query is for pawl's own statements, and passes on their rows. The values are
	// text, empty for NULL, and valid only during the call. row may be nil.
	Query(ctx context.Context, statements []string, row func(statement int, values [][]byte)) error

	// Bundles is whether Query uses one message for all of its statements.
	Bundles() bool

	// Run sends each statement as a message of its own, as psql does.
	Run(ctx context.Context, statements []Statement, listener Listener) error

	// WithTx passes the open transaction to fn, as the client's own type. It shows
	// observe the SQL that fn sends through that transaction.
	WithTx(ctx context.Context, observe func(sql string), fn func(tx any) error) error

	// Decode returns the server's report within err, or nil.
	Decode(err error) *driver.StatementError

	// PID is the process id that the server announced at login, or 0 if the client does
	// not say. A pooler announces a made-up one.
	PID(ctx context.Context) uint32

	// IsPrivate reports whether the connection is known to have no user but pawl.
	IsPrivate() bool

	// IsOneOfMany reports whether the connection is from a pool that may hold others.
	IsOneOfMany() bool

	// Companion returns a function that gets a second connection to the same
	// database, without queueing for the caller's pool. It can be called while this one is in use.
	Companion() func(ctx context.Context) (Conn, error)

	// Release ends the loan.
	Release(ctx context.Context, condition Condition)
}

// Pipeliner is a Conn whose Run takes one round trip. It can also leave its
// transaction and still keep a pooler's server connection, by sending what comes
// next before it reads any reply.
type Pipeliner interface {
	// RunBare commits, runs a statement outside any transaction, and then, whether
	// or not that failed, commits again and runs begin.
	RunBare(ctx context.Context, statement, begin string, listener Listener) (statementErr, otherErr error)
}

// Condition is the state in which a connection is handed back.
type Condition uint8

const (
	// Clean means that the connection is as it was lent.
	Clean Condition = iota

	// Reset means that it may have lost a setting of its owner's, so a pool should open another in its place.
	Reset

	// Broken means that it must be closed.
	Broken
)

// CancelFor is how long the server gets to answer a cancellation, before the
// connection is given up.
const CancelFor = 2 * time.Second

// Statement is a statement for Run.
type Statement struct {
	SQL string

	// Awaited is set if the listener should hear of its end at once.
	Awaited bool

	// Rows is the data of a COPY … FROM stdin, which runs only in a transaction.
	Rows *sqltext.Rows
}

// Statements turns the texts of pawl's own statements into the argument of Run.
func Statements(texts []string) []Statement {
	statements := make([]Statement, len(texts))
	for i, sql := range texts {
		statements[i].SQL = sql
	}
	return statements
}

// Chunks yields the rows in pieces that end with a line, so that no client holds a second copy of them all.
func (s Statement) Chunks() iter.Seq[string] {
	const size = 64 << 10
	return func(yield func(string) bool) {
		for rest := s.Rows.Text; rest != ""; {
			end := min(size, len(rest)-1)
			end += strings.IndexByte(rest[end:], '\n') + 1
			if !yield(rest[:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// Listener follows a Run. Either function may be nil.
type Listener struct {
	Done func(statement int)

	// Notice gets the messages for which [IsShown] holds.
	Notice func(statement int, message string)
}

// IsShown picks out warnings, and what code has said with RAISE. The server's own
// notices, such as "already exists, skipping", are noise in an application's log.
func IsShown(severity, routine string) bool {
	return severity == "WARNING" || routine == "exec_stmt_raise"
}

// Refusal is a statement that the server refused.
type Refusal struct {
	Index  int
	Report *driver.StatementError
}

func (r *Refusal) Error() string { return r.Report.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Report.Err }

// StateError is a server's error as pgx or lib/pq returns it.
type StateError interface {
	error
	SQLState() string
}

// Refused returns err as a *Refusal if it has a report from the server.
func Refused(err error, report *driver.StatementError, index int) error {
	if report == nil {
		return err
	}
	return &Refusal{Index: index, Report: report}
}

// Join returns statements as one message.
func Join(statements []string) string { return strings.Join(statements, ";\n") }

// Texts copies a row that Query has passed on, so that it can be kept.
func Texts(values [][]byte) []string {
	row := make([]string, len(values))
	for i, value := range values {
		row[i] = string(value)
	}
	return row
}
