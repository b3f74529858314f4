// Package pgxwire is what is particular to pgx.
package pgxwire

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqltx"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// Conn speaks through pgconn, below pgx's statement cache, which a pooler in
// transaction mode would break.
type Conn struct {
	Pgx *pgx.Conn

	// HandBack returns the connection to its owner.
	HandBack func()
}

// Send implements [wire.Conn].
func (c Conn) Send(ctx context.Context, statements []string, sink wire.Sink) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer c.cancelOnServer(ctx)()

	completed := 0
	results := c.Pgx.PgConn().Exec(context.Background(), wire.Join(statements)) //nolint:contextcheck // cancelOnServer watches ctx.
	for results.NextResult() {
		result := results.ResultReader()
		for sink.Row != nil && result.NextRow() {
			sink.Row(completed, result.Values())
		}
		if _, err := result.Close(); err != nil {
			break
		}
		if sink.Done != nil {
			sink.Done(completed)
		}
		completed++
	}
	err := results.Close()
	if report := Decode(err); report != nil {
		return sink.Refused(report, statements, wire.Separator, completed)
	}
	return err
}

// cancelOnServer turns the end of ctx into a cancel request, until the returned
// function is called. pgx's own way closes the connection and cancels in the
// background, so the outcome would be lost, and the request too if the process
// exits.
func (c Conn) cancelOnServer(ctx context.Context) (stop func()) {
	if ctx.Done() == nil {
		return func() {}
	}
	conn := c.Pgx.PgConn()
	answered, stopped := make(chan struct{}), make(chan struct{})
	unwatch := context.AfterFunc(ctx, func() {
		defer close(stopped)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wire.CancelFor)
		defer cancel()
		for {
			// The server ignores a request that arrives before the statement has.
			_ = conn.CancelRequest(ctx)
			select {
			case <-answered:
				return
			case <-ctx.Done():
				_ = conn.Conn().Close()
				return
			case <-time.After(wire.CancelFor / 10):
			}
		}
	})
	return func() {
		if !unwatch() {
			close(answered)
			<-stopped
		}
	}
}

// Batches implements [wire.Conn].
func (c Conn) Batches() bool { return true }

// Decode implements [wire.Conn].
func (c Conn) Decode(err error) *driver.StatementError { return Decode(err) }

// PID implements [wire.Conn].
func (c Conn) PID(context.Context) uint32 { return c.Pgx.PgConn().PID() }

// WithTx implements [wire.Conn].
func (c Conn) WithTx(ctx context.Context, fn func(tx any) error) error {
	// The transaction is open already, so pgx gets nothing to begin or commit with.
	tx, err := c.Pgx.BeginTx(ctx, pgx.TxOptions{BeginQuery: ";", CommitQuery: ";"})
	if err != nil {
		return err
	}
	if err := fn(lentTx{tx}); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

type lentTx struct{ pgx.Tx }

func (lentTx) Commit(context.Context) error   { return sqltx.ErrNotYours }
func (lentTx) Rollback(context.Context) error { return sqltx.ErrNotYours }

// Release implements [wire.Conn].
func (c Conn) Release(ctx context.Context, clean bool) {
	if !clean {
		ctx, cancel := context.WithTimeout(ctx, wire.CancelFor)
		defer cancel()
		_ = c.Pgx.Close(ctx)
		select {
		case <-c.Pgx.PgConn().CleanupDone():
		case <-ctx.Done():
		}
	}
	c.HandBack()
}

// Decode returns the server's report within err, or nil.
func Decode(err error) *driver.StatementError {
	report, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return nil
	}
	return &driver.StatementError{
		Position: int(report.Position), Code: report.Code, Message: report.Message,
		Detail: report.Detail, Hint: report.Hint, Context: report.Where, Err: err,
		InnerSQL: report.InternalQuery, InnerPosition: int(report.InternalPosition),
	}
}
