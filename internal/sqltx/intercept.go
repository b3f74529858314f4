package sqltx

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// Interceptor is called each time a query is about to run, prepared or not, and
// returns the query to run. If the query is divisible, the interceptor may run
// its first statements itself and return the last.
type Interceptor func(ctx context.Context, query string, divisible bool) (string, error)

// LendIntercepted is [LendWatched] with an interceptor in place of the watcher.
func LendIntercepted(ctx context.Context, conn **sql.Conn, intercept Interceptor, fn func(*sql.Tx) error) error {
	return withStandIn(ctx, conn, func(client driver.Conn) error {
		return withPool(interceptedConn{lent{Conn: client}, intercept}, nil, joining(ctx, fn))
	})
}

type interceptedConn struct {
	lent
	intercept Interceptor
}

func (c interceptedConn) ExecContext(
	ctx context.Context, query string, args []driver.NamedValue,
) (driver.Result, error) {
	query, err := c.intercept(ctx, query, len(args) == 0)
	if err != nil {
		return nil, err
	}
	return c.lent.ExecContext(ctx, query, args)
}

func (c interceptedConn) QueryContext(
	ctx context.Context, query string, args []driver.NamedValue,
) (driver.Rows, error) {
	if _, err := c.intercept(ctx, query, false); err != nil {
		return nil, err
	}
	return c.lent.QueryContext(ctx, query, args)
}

func (c interceptedConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	prepared, err := c.lent.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	return interceptedStmt{prepared, query, c.intercept}, nil
}

type interceptedStmt struct {
	driver.Stmt
	query     string
	intercept Interceptor
}

func (s interceptedStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	if _, err := s.intercept(ctx, s.query, false); err != nil {
		return nil, err
	}
	return s.Stmt.(driver.StmtExecContext).ExecContext(ctx, args)
}

func (s interceptedStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if _, err := s.intercept(ctx, s.query, false); err != nil {
		return nil, err
	}
	return s.Stmt.(driver.StmtQueryContext).QueryContext(ctx, args)
}
