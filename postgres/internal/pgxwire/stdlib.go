package pgxwire

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"reflect"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pawlmigrate/pawl/postgres/internal/sqlwire"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// Client lends the connections of a pool that pgx's stdlib opened, wrapped or not.
func Client(db *sql.DB) sqlwire.Client {
	return sqlwire.Client{DB: db, Decode: Decode, Adapt: Adapt}
}

// Adapt uses pgx's own features where a connection turns out to be pgx's, directly or behind a wrapper.
func Adapt(conn *sqlwire.Conn, raw sqldriver.Conn) wire.Conn {
	if native, ok := raw.(*stdlib.Conn); ok {
		// Keeping it past Raw is sound, as database/sql leaves a borrowed
		// connection alone until it is closed.
		return unwrapped{Borrow(native.Conn(), conn.HandBack), conn}
	}
	if native, ok := sqlwire.Unwrap(raw, reflect.TypeFor[stdlib.Conn]().PkgPath()).(*stdlib.Conn); ok {
		conn.Copy = Borrow(native.Conn(), nil).Copy
	}
	mode := sqldriver.NamedValue{Ordinal: 1, Value: pgx.QueryExecModeExec}
	checker, ok := raw.(sqldriver.NamedValueChecker)
	if !ok || checker.CheckNamedValue(&mode) != nil || mode.Value != pgx.QueryExecModeExec {
		return conn
	}
	conn.QueryArgs = []any{mode.Value}
	return wrapped{conn}
}

type unwrapped struct {
	Conn
	pooled *sqlwire.Conn
}

func (c unwrapped) IsOneOfMany() bool { return c.pooled.IsOneOfMany() }

func (c unwrapped) WithTx(ctx context.Context, observe func(string), fn func(tx any) error) error {
	return c.pooled.WithTx(ctx, observe, fn)
}

// wrapped is behind a wrapper that passes pgx's own kinds of argument through.
type wrapped struct{ *sqlwire.Conn }

func (c wrapped) PID(ctx context.Context) uint32 {
	var spy pidSpy
	_, _ = c.SQL.ExecContext(ctx, ";", &spy)
	return spy.pid
}

// pidSpy finds the server's process id. It is a [pgx.QueryRewriter], since pgx gives
// those the real connection.
type pidSpy struct{ pid uint32 }

func (s *pidSpy) RewriteQuery(_ context.Context, conn *pgx.Conn, query string, _ []any) (string, []any, error) {
	s.pid = conn.PgConn().PID()
	return query, nil, nil
}
