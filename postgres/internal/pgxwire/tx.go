package pgxwire

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawlmigrate/pawl/internal/sqltx"
)

// WithTx implements [wire.Conn].
func (c Conn) WithTx(ctx context.Context, observe func(string), fn func(tx any) error) error {
	// The transaction is open already, so pgx gets nothing to begin or commit with.
	tx, err := c.Pgx.BeginTx(ctx, pgx.TxOptions{BeginQuery: ";", CommitQuery: ";"})
	if err != nil {
		return err
	}
	if err := fn(lentTx{observedTx{tx, observe}}); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

type lentTx struct{ observedTx }

func (lentTx) Commit(context.Context) error   { return sqltx.ErrNotYours }
func (lentTx) Rollback(context.Context) error { return sqltx.ErrNotYours }

// observedTx shows each statement to a function before it is sent.
type observedTx struct {
	pgx.Tx
	observe func(sql string)
}

func (t observedTx) Begin(ctx context.Context) (pgx.Tx, error) {
	nested, err := t.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return observedTx{nested, t.observe}, nil
}

func (t observedTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	t.observe(sql)
	return t.Tx.Exec(ctx, sql, args...)
}

func (t observedTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	t.observe(sql)
	return t.Tx.Query(ctx, sql, args...)
}

func (t observedTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	t.observe(sql)
	return t.Tx.QueryRow(ctx, sql, args...)
}

func (t observedTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	t.observe(sql)
	return t.Tx.Prepare(ctx, name, sql)
}

func (t observedTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	for _, query := range batch.QueuedQueries {
		t.observe(query.SQL)
	}
	return t.Tx.SendBatch(ctx, batch)
}
