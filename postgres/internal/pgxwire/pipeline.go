package pgxwire

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// The server's idle timeout does not run in the middle of a pipeline, so a process
// that froze while sending one would keep its locks for good. A request is therefore
// either small enough for the socket to take at once, or a single message.
const (
	requestSize = 64 << 10

	// overhead is what the messages for one statement add to its text.
	overhead = 40
)

// Run implements [wire.Conn]. Under a single Sync, the server passes over
// everything that follows a failure.
func (c Conn) Run(ctx context.Context, statements []wire.Statement, listener wire.Listener) error {
	first := 0
	for _, end := range requestEnds(statements) {
		if err := cmp.Or(ctx.Err(), c.checkOpen()); err != nil {
			return err
		}
		request := request{Conn: c, statements: statements[:end], current: first, listener: listener}
		if travelsAlone(statements[first]) {
			request.add(&pgproto3.Query{String: statements[first].SQL})
		} else {
			request.addPipeline()
		}
		if refused, err := request.exchange(ctx, 1); refused != nil {
			return refused
		} else if err != nil {
			return err
		}
		first = end
	}
	return nil
}

// checkOpen comes before a request is written. When the context of a Go migration's query ends,
// pgx closes the connection in a goroutine that writes to the same buffer.
func (c Conn) checkOpen() error {
	if c.Pgx.IsClosed() {
		return pgconn.ErrConnClosed
	}
	return nil
}

func travelsAlone(statement wire.Statement) bool {
	return len(statement.SQL) > requestSize || statement.Rows != nil
}

// requestEnds divides statements into requests. It fills the last one first, so that
// as many table locks as possible are taken in the round trip that also commits.
func requestEnds(statements []wire.Statement) (ends []int) {
	size := requestSize
	for i, statement := range slices.Backward(statements) {
		cost := len(statement.SQL) + overhead
		if travelsAlone(statement) {
			cost = requestSize + 1
		}
		if size += cost; size > requestSize {
			ends, size = append(ends, i+1), cost
		}
	}
	slices.Reverse(ends)
	return ends
}

// RunBare implements [wire.Pipeliner].
//
// The statement travels between COMMIT and BEGIN under a single Sync, so the
// server never reports itself idle while it runs. If it did and this process
// died, PgBouncer would lend the busy server connection to another client.
func (c Conn) RunBare(
	ctx context.Context, statement, begin string, listener wire.Listener,
) (statementErr, otherErr error) {
	if err := c.checkOpen(); err != nil {
		return nil, err
	}
	statements := []wire.Statement{{SQL: "COMMIT"}, {SQL: statement}, {SQL: "BEGIN"}, {SQL: "COMMIT AND CHAIN"}}
	request := request{Conn: c, statements: statements, listener: listener}
	request.addPipeline()
	request.add(&pgproto3.Query{String: "COMMIT; " + begin})
	refused, err := request.exchange(ctx, 2)
	switch {
	case refused == nil:
		return nil, err
	case refused.Index == 0:
		return nil, refused
	}
	return refused, err
}

// request is one round trip, for the statements from current on. It speaks the
// protocol itself, since pgconn's pipeline does not pass notices on.
type request struct {
	Conn
	statements []wire.Statement
	current    int
	listener   wire.Listener
}

func (r *request) add(message pgproto3.FrontendMessage) { r.Pgx.PgConn().Frontend().Send(message) }

func (r *request) addPipeline() {
	for _, statement := range r.statements[r.current:] {
		r.add(&pgproto3.Parse{Query: statement.SQL})
		r.add(&pgproto3.Bind{})
		r.add(&pgproto3.Execute{})
		if statement.Awaited || r.tracer != nil {
			r.add(&pgproto3.Flush{})
		}
	}
	r.add(&pgproto3.Sync{})
}

// exchange sends the request, and reads until the server has sent as many
// ReadyForQuery messages as replies says.
func (r *request) exchange(ctx context.Context, replies int) (refused *wire.Refusal, otherErr error) {
	defer r.cancelOnServer(ctx)()
	conn, endTrace := r.Pgx.PgConn(), r.trace(ctx, r.statements[r.current].SQL)
	defer func() { endTrace(nil, otherErr) }()
	if err := conn.Frontend().Flush(); err != nil {
		return nil, err
	}

	for ready := 0; ready < replies; {
		reply, err := conn.ReceiveMessage(context.Background()) //nolint:contextcheck // cancelOnServer watches ctx.
		if err != nil {
			return nil, err
		}
		running := ready == 0 && r.current < len(r.statements)
		switch reply := reply.(type) {
		case *pgproto3.CommandComplete, *pgproto3.EmptyQueryResponse:
			if !running {
				continue
			}
			complete, _ := reply.(*pgproto3.CommandComplete)
			if endTrace(complete, nil); r.listener.Done != nil {
				r.listener.Done(r.current)
			}
			if r.current++; r.current < len(r.statements) {
				endTrace = r.trace(ctx, r.statements[r.current].SQL)
			}
		case *pgproto3.CopyInResponse:
			stop := sendRows(conn.Conn(), r.statements[r.current])
			defer stop()
		case *pgproto3.NoticeResponse:
			if running && r.listener.Notice != nil && wire.IsShown(reply.SeverityUnlocalized, reply.Routine) {
				r.listener.Notice(r.current, reply.Message)
			}
		case *pgproto3.ErrorResponse:
			err := pgconn.ErrorResponseToPgError(reply)
			if endTrace(nil, err); running {
				refused = &wire.Refusal{Index: r.current, Report: Decode(err)}
			} else {
				otherErr = err
			}
		case *pgproto3.ReadyForQuery:
			ready++
		}
	}
	return refused, otherErr
}
