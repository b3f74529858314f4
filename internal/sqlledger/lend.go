package sqlledger

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"

	"github.com/pawlmigrate/pawl/internal/sqltx"
)

// Lend is [sqltx.Lend], and calls before ahead of each statement that fn runs or
// prepares. Meanwhile *conn is a stand-in, on which before can run its own.
func Lend(ctx context.Context, conn **sql.Conn, before func(ctx context.Context, query string) error, fn func(*sql.Tx) error) error {
	original := *conn
	defer func() { *conn = original }()
	return sqltx.LendDB(original, func(lent *sql.DB) (err error) {
		if *conn, err = lent.Conn(ctx); err != nil {
			return err
		}
		defer (*conn).Close()
		w := watched{before: before}
		// The connection outlives Raw safely, since LendDB holds it until it returns.
		if err := (*conn).Raw(func(raw any) error { w.fullConn, _ = raw.(fullConn); return nil }); err != nil {
			return err
		}
		db := sql.OpenDB(w)
		defer db.Close()
		front, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer front.Close()
		return sqltx.Lend(ctx, front, fn)
	})
}

type fullConn interface {
	sqldriver.Conn
	sqldriver.ConnPrepareContext
	sqldriver.ExecerContext
	sqldriver.QueryerContext
	sqldriver.NamedValueChecker
}

// watched is both the connection and its connector.
type watched struct {
	fullConn
	before func(ctx context.Context, query string) error
}

func (w watched) Connect(context.Context) (sqldriver.Conn, error) { return w, nil }
func (watched) Driver() sqldriver.Driver                          { return nil }
func (watched) Close() error                                      { return nil }

func (w watched) PrepareContext(ctx context.Context, query string) (sqldriver.Stmt, error) {
	if err := w.before(ctx, query); err != nil {
		return nil, err
	}
	return w.fullConn.PrepareContext(ctx, query)
}

func (w watched) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	if err := w.before(ctx, query); err != nil {
		return nil, err
	}
	return w.fullConn.ExecContext(ctx, query, args)
}

func (w watched) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	if err := w.before(ctx, query); err != nil {
		return nil, err
	}
	return w.fullConn.QueryContext(ctx, query, args)
}
