package pgxwire

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// SendBare implements [wire.Pipeliner].
//
// The statement travels between COMMIT and BEGIN under a single Sync, so the
// server never reports itself idle while it runs. If it did and this process
// died, PgBouncer would lend the busy server connection to another client.
func (c Conn) SendBare(ctx context.Context, statement, resume string) (statementErr, otherErr error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	defer c.cancelOnServer(ctx)()

	conn := c.Pgx.PgConn()
	frontend := conn.Frontend()
	for _, sql := range []string{"COMMIT", statement, "BEGIN"} {
		frontend.SendParse(&pgproto3.Parse{Query: sql})
		frontend.SendBind(&pgproto3.Bind{})
		frontend.SendExecute(&pgproto3.Execute{})
	}
	frontend.SendSync(&pgproto3.Sync{})
	frontend.SendQuery(&pgproto3.Query{String: "COMMIT; " + resume})
	if err := frontend.Flush(); err != nil {
		return nil, err
	}

	for completed, ready := 0, 0; ready < 2; {
		reply, err := conn.ReceiveMessage(context.WithoutCancel(ctx))
		if err != nil {
			return nil, err
		}
		switch reply := reply.(type) {
		case *pgproto3.CommandComplete:
			completed++
		case *pgproto3.ReadyForQuery:
			ready++
		case *pgproto3.ErrorResponse:
			if err := pgconn.ErrorResponseToPgError(reply); completed == 1 && ready == 0 {
				statementErr = err
			} else {
				otherErr = err
			}
		}
	}
	return statementErr, otherErr
}
