package pgxwire

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// Run implements [wire.Conn]. Under a single Sync, the server passes over
// everything that follows a failure.
func (c Conn) Run(ctx context.Context, statements []wire.Statement, listener wire.Listener) error {
	refused, err := c.exchange(ctx, statements, "", listener)
	if refused != nil {
		return refused
	}
	return err
}

// RunBare implements [wire.Pipeliner].
//
// The statement travels between COMMIT and BEGIN under a single Sync, so the
// server never reports itself idle while it runs. If it did and this process
// died, PgBouncer would lend the busy server connection to another client.
func (c Conn) RunBare(ctx context.Context, statement, begin string, listener wire.Listener) (statementErr, otherErr error) {
	statements := []wire.Statement{{SQL: "COMMIT"}, {SQL: statement}, {SQL: "BEGIN"}, {SQL: "COMMIT AND CHAIN"}}
	refused, err := c.exchange(ctx, statements, "COMMIT; "+begin, listener)
	switch {
	case refused == nil:
		return nil, err
	case refused.Index == 0:
		return nil, refused
	}
	return refused, err
}

// exchange speaks the protocol itself, since pgconn's pipeline does not pass
// notices on. A query that is not empty is sent after the Sync.
func (c Conn) exchange(ctx context.Context, statements []wire.Statement, query string, listener wire.Listener) (*wire.Refusal, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	request, replies, err := encode(statements, query, c.tracer != nil)
	if err != nil {
		return nil, err
	}
	defer c.cancelOnServer(ctx)()
	defer c.write(request)()

	var refused *wire.Refusal
	var queryErr error
	conn, current, endTrace := c.Pgx.PgConn(), 0, c.trace(ctx, statements[0].SQL)
	for ready := 0; ready < replies; {
		reply, err := conn.ReceiveMessage(context.Background()) //nolint:contextcheck // cancelOnServer watches ctx.
		if err != nil {
			endTrace(nil, err)
			_ = conn.Conn().Close()
			return nil, err
		}
		switch reply := reply.(type) {
		case *pgproto3.CommandComplete, *pgproto3.EmptyQueryResponse:
			if ready > 0 {
				continue
			}
			complete, _ := reply.(*pgproto3.CommandComplete)
			endTrace(complete, nil)
			if listener.Done != nil {
				listener.Done(current)
			}
			if current++; current < len(statements) {
				endTrace = c.trace(ctx, statements[current].SQL)
			}
		case *pgproto3.NoticeResponse:
			if listener.Notice != nil && ready == 0 && current < len(statements) && wire.IsShown(reply.SeverityUnlocalized, reply.Routine) {
				listener.Notice(current, reply.Message)
			}
		case *pgproto3.ErrorResponse:
			err := pgconn.ErrorResponseToPgError(reply)
			if endTrace(nil, err); ready == 0 {
				refused = &wire.Refusal{Index: min(current, len(statements)-1), Report: Decode(err)}
			} else {
				queryErr = err
			}
		case *pgproto3.ReadyForQuery:
			ready++
		}
	}
	return refused, queryErr
}

// encode returns the request, and how many times the server will say that it is ready.
func encode(statements []wire.Statement, query string, awaitAll bool) (request []byte, replies int, err error) {
	const overhead = 40 // What the messages for one statement add to its text.

	size := len(query) + overhead
	for _, statement := range statements {
		size += len(statement.SQL) + overhead
	}
	request = make([]byte, 0, size)
	add := func(message pgproto3.FrontendMessage) {
		if err == nil {
			request, err = message.Encode(request)
		}
	}
	parse, bind, execute := &pgproto3.Parse{}, &pgproto3.Bind{}, &pgproto3.Execute{}
	for _, statement := range statements {
		parse.Query = statement.SQL
		add(parse)
		add(bind)
		add(execute)
		if statement.Awaited || awaitAll {
			add(&pgproto3.Flush{})
		}
	}
	add(&pgproto3.Sync{})
	if query == "" {
		return request, 1, err
	}
	add(&pgproto3.Query{String: query})
	return request, 2, err
}

// write sends a request while the replies are read. Otherwise the server could
// fill its side of the socket, and stop reading. A failure shows in the reading.
func (c Conn) write(request []byte) (wait func()) {
	socket, written := c.Pgx.PgConn().Conn(), make(chan struct{})
	send := func() {
		defer close(written)
		if _, err := socket.Write(request); err != nil {
			_ = socket.Close()
		}
	}
	if fitsAnySocket := len(request) < 4<<10; fitsAnySocket {
		send()
	} else {
		go send()
	}
	return func() { <-written }
}
