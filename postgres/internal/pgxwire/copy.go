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

// sendRows writes while the caller reads, since a server that has a notice for each
// row would otherwise stop reading. stop returns when nothing more will be written.
func sendRows(conn net.Conn, statement wire.Statement) (stop func()) {
	var stopped atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The reader hears of a connection that has failed.
		out := pgproto3.NewFrontend(nil, conn)
		for chunk := range statement.Chunks() {
			if out.Send(&pgproto3.CopyData{Data: []byte(chunk)}); out.Flush() != nil || stopped.Load() {
				break
			}
		}
		// It stops early only once the server has given up, so this never ends a part of the rows.
		out.Send(&pgproto3.CopyDone{})
		_ = out.Flush()
	}()
	return func() {
		stopped.Store(true)
		<-done
	}
}
