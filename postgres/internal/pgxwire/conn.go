// Package pgxwire is what is particular to pgx.
package pgxwire

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/privateconn"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// Conn speaks through pgconn, below pgx's statement cache, which a pooler in
// transaction mode would break.
type Conn struct {
	Pgx *pgx.Conn

	// OneOfMany is what IsOneOfMany returns.
	OneOfMany bool

	tracer   pgx.QueryTracer
	handBack func(wire.Condition)
}

// Borrow returns a connection that calls handBack when it is released.
func Borrow(conn *pgx.Conn, handBack func(wire.Condition)) Conn {
	return Conn{Pgx: conn, tracer: conn.Config().Tracer, handBack: handBack}
}

// Query implements [wire.Conn].
func (c Conn) Query(ctx context.Context, statements []string, row func(statement int, values [][]byte)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer c.cancelOnServer(ctx)()

	sql, completed := wire.Join(statements), 0
	endTrace := c.trace(ctx, sql)
	results := c.Pgx.PgConn().Exec(context.Background(), sql) //nolint:contextcheck // cancelOnServer watches ctx.
	for ; results.NextResult(); completed++ {
		result := results.ResultReader()
		for row != nil && result.NextRow() {
			row(completed, result.Values())
		}
		if _, err := result.Close(); err != nil {
			break
		}
	}
	err := results.Close()
	endTrace(nil, err)
	return wire.Refused(err, Decode(err), min(completed, len(statements)-1))
}

// trace tells the caller's tracer that a statement has begun. Only the first call of end counts.
func (c Conn) trace(ctx context.Context, sql string) (end func(*pgproto3.CommandComplete, error)) {
	if c.tracer == nil {
		return func(*pgproto3.CommandComplete, error) {}
	}
	ctx = c.tracer.TraceQueryStart(ctx, c.Pgx, pgx.TraceQueryStartData{SQL: sql})
	ended := false
	return func(complete *pgproto3.CommandComplete, err error) {
		if ended {
			return
		}
		ended = true
		data := pgx.TraceQueryEndData{Err: err}
		if complete != nil {
			data.CommandTag = pgconn.NewCommandTag(string(complete.CommandTag))
		}
		c.tracer.TraceQueryEnd(ctx, c.Pgx, data)
	}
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

// Bundles implements [wire.Conn].
func (c Conn) Bundles() bool { return true }

// Decode implements [wire.Conn].
func (c Conn) Decode(err error) *driver.StatementError { return Decode(err) }

// PID implements [wire.Conn].
func (c Conn) PID(context.Context) uint32 { return c.Pgx.PgConn().PID() }

// IsPrivate implements [wire.Conn].
func (c Conn) IsPrivate() bool { return privateconn.Is(c.Pgx) }

// IsOneOfMany implements [wire.Conn].
func (c Conn) IsOneOfMany() bool { return c.OneOfMany }

// Companion implements [wire.Conn]. It connects outside the pool, so that a pool of one has a companion too.
func (c Conn) Companion() func(ctx context.Context) (wire.Conn, error) {
	return func(ctx context.Context) (wire.Conn, error) {
		config := c.Pgx.Config()
		config.Tracer = nil
		conn, err := pgx.ConnectConfig(ctx, config)
		if err != nil {
			return nil, err
		}
		return Conn{Pgx: conn, handBack: func(wire.Condition) { Close(ctx, conn) }}, nil
	}
}

// Release implements [wire.Conn].
func (c Conn) Release(ctx context.Context, condition wire.Condition) {
	if condition == wire.Broken {
		Close(ctx, c.Pgx)
	}
	c.handBack(condition)
}

// Close returns once the connection is closed, so that it is safe to exit.
func Close(ctx context.Context, conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wire.CancelFor)
	defer cancel()
	_ = conn.Close(ctx)
	select {
	case <-conn.PgConn().CleanupDone():
	case <-ctx.Done():
	}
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
