package pgxwire

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// Copy runs one COPY … FROM stdin.
func (c Conn) Copy(ctx context.Context, statement wire.Statement) error {
	return c.Run(ctx, []wire.Statement{statement}, wire.Listener{})
}

// sendRows writes the rows in a goroutine while the caller reads, since a server that sends a notice
// for each row would otherwise stop reading. stop returns when nothing more will be written.
func sendRows(conn net.Conn, statement wire.Statement) (stop func()) {
	var stopped atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		// If the connection fails, the caller finds out as it reads.
		out := pgproto3.NewFrontend(nil, conn)
		for chunk := range statement.Chunks() {
			if out.Send(&pgproto3.CopyData{Data: []byte(chunk)}); out.Flush() != nil || stopped.Load() {
				break
			}
		}
		// The loop stops early only after the server has given up, so this never completes a COPY of only some rows.
		out.Send(&pgproto3.CopyDone{})
		_ = out.Flush()
	}()
	return func() {
		stopped.Store(true)
		<-done
	}
}
