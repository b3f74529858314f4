// Package wire is the little that package postgres needs of a client library.
package wire

import (
	"context"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pawlmigrate/pawl/driver"
)

// Client lends connections.
type Client interface {
	Acquire(ctx context.Context) (Conn, error)

	// Tx is the type that WithTx passes on.
	Tx() reflect.Type
}

// Conn is a borrowed connection.
type Conn interface {
	// Send runs statements, with no parameters and nothing left prepared, up to
	// the first that fails. If the server refused it the error is a *Refusal.
	Send(ctx context.Context, statements []string, sink Sink) error

	// Batches is whether Send uses one message for all of its statements.
	Batches() bool

	// WithTx passes the open transaction to fn, as the client's own type.
	WithTx(ctx context.Context, fn func(tx any) error) error

	// Decode returns the server's report within err, or nil.
	Decode(err error) *driver.StatementError

	// PID is the process that the server announced at login, or 0 if the client
	// does not say. A pooler announces one of its own invention.
	PID(ctx context.Context) uint32

	// Release hands the connection back, or closes it unless it is clean.
	Release(ctx context.Context, clean bool)
}

// Pipeliner is a Conn that can leave its transaction and still keep a pooler's
// server connection, by sending what comes next before it reads any reply.
type Pipeliner interface {
	// SendBare commits, runs a statement outside any transaction, and then,
	// whether or not that failed, runs resume, which begins a transaction.
	SendBare(ctx context.Context, statement, resume string) (statementErr, otherErr error)
}

// CancelFor is how long the server gets to answer a cancellation, before the
// connection is given up.
const CancelFor = 2 * time.Second

// Sink receives what Send reads. Either function may be nil.
type Sink struct {
	// Row's values are text, empty for NULL, and valid only during the call.
	Row  func(statement int, values [][]byte)
	Done func(statement int)

	// BytePositions is set for a SQL_ASCII database, which counts bytes in place
	// of characters.
	BytePositions bool
}

// Refusal is a statement that the server refused.
type Refusal struct {
	Index  int
	Report *driver.StatementError
}

func (r *Refusal) Error() string { return r.Report.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Report.Err }

// Refused finds the statement behind an error in a message that was statements
// joined by a separator, and makes the report's position relative to it. A
// syntax error stops the message before any of it runs, so then only the
// position tells.
func (s Sink) Refused(report *driver.StatementError, statements []string, separator string, completed int) *Refusal {
	index := min(completed, len(statements)-1)
	position := report.Position
	report.Position = 0
	for i, statement := range statements {
		length := utf8.RuneCountInString(statement) + len(separator)
		if s.BytePositions {
			length = len(statement) + len(separator)
		}
		if position > 0 && position <= length {
			if s.BytePositions {
				position = utf8.RuneCountInString(statement[:min(position-1, len(statement))]) + 1
			}
			if completed == 0 || i == index {
				index, report.Position = i, position
			}
			break
		}
		position -= length
	}
	return &Refusal{Index: index, Report: report}
}

// Separator joins statements into one message.
const Separator = ";\n"

// Join returns statements as one message.
func Join(statements []string) string { return strings.Join(statements, Separator) }
