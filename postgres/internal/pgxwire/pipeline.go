package pgxwire

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// SendEach implements [wire.Pipeliner]. pgconn's own pipeline has only the
// extended protocol, where a message cannot hold several statements.
func (c Conn) SendEach(ctx context.Context, messages []string) []error {
	conn := c.Pgx.PgConn()
	lost := ctx.Err()
	if lost == nil {
		defer c.cancelOnServer(ctx)()
		for _, message := range messages {
			conn.Frontend().SendQuery(&pgproto3.Query{String: message})
		}
		lost = conn.Frontend().Flush()
	}

	errs := make([]error, len(messages))
	for i := 0; i < len(messages); {
		var reply pgproto3.BackendMessage
		if lost == nil {
			reply, lost = conn.ReceiveMessage(context.WithoutCancel(ctx))
		}
		if lost != nil {
			errs[i] = lost
			i++
			continue
		}
		switch reply := reply.(type) {
		case *pgproto3.ErrorResponse:
			errs[i] = pgconn.ErrorResponseToPgError(reply)
		case *pgproto3.ReadyForQuery:
			i++
		}
	}
	return errs
}
