package sqlwire

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqltx"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Conn is a borrowed connection.
type Conn struct {
	SQL *sql.Conn

	// ResultSets is set if a query may hold several statements.
	ResultSets bool

	// QueryArgs go with every query, to keep the client from preparing it.
	QueryArgs []any

	// Lend, if set, begins a transaction of a type other than *sql.Tx, on a pool that holds only this connection.
	Lend func(ctx context.Context, lent *sql.DB, fn func(tx any) error) error

	// LoginPID is what PID returns.
	LoginPID uint32

	// OnNotice, if set, has the connection's messages passed to a function until stop is called.
	OnNotice func(notice func(message string)) (stop func())

	// Copy runs a COPY … FROM stdin. It is nil if a wrapper hides the client's own connection.
	Copy func(ctx context.Context, statement wire.Statement) error

	client Client

	// onlyPrepares is set behind a wrapper that has every statement prepared.
	onlyPrepares bool

	// abandoned is a call that did not return, and still has the connection.
	abandoned *call
}

// Query implements [wire.Conn].
func (c *Conn) Query(ctx context.Context, statements []string, row func(statement int, values [][]byte)) error {
	return c.abandoning(ctx, func(line *line) error {
		pass := func(statement int, values [][]byte) {
			if row != nil {
				line.pass(func() { row(statement, values) })
			}
		}
		if c.ResultSets {
			return c.queryTogether(ctx, statements, pass)
		}
		for i, statement := range statements {
			var err error
			if row == nil || isCommand(statement) {
				err = c.exec(ctx, statement)
			} else {
				err = c.query(ctx, statement, func([]string) func([][]byte) {
					return func(values [][]byte) { pass(i, values) }
				})
			}
			if err != nil {
				return c.refused(err, i)
			}
		}
		return nil
	})
}

// Run implements [wire.Conn]. database/sql has no pipeline, so each statement takes a round trip.
func (c *Conn) Run(ctx context.Context, statements []wire.Statement, listener wire.Listener) error {
	return c.abandoning(ctx, func(line *line) error {
		current := 0
		if listener.Notice != nil && c.OnNotice != nil {
			defer c.OnNotice(func(message string) { line.pass(func() { listener.Notice(current, message) }) })()
		}
		for ; current < len(statements); current++ {
			if err := c.run(ctx, statements[current]); err != nil {
				return c.refused(err, current)
			}
			if listener.Done != nil {
				line.pass(func() { listener.Done(current) })
			}
		}
		return nil
	})
}

func (c *Conn) run(ctx context.Context, statement wire.Statement) error {
	switch {
	case statement.Rows == nil:
		return c.exec(ctx, statement.SQL)
	case c.Copy == nil:
		return fmt.Errorf("this pool's wrapper hides the connection that COPY needs: "+
			"migrate through a pool without it: %w", errors.ErrUnsupported)
	}
	return c.Copy(ctx, statement)
}

// abandoning calls use, and abandons it if it does not return soon after ctx has ended.
func (c *Conn) abandoning(ctx context.Context, use func(*line) error) error {
	if c.abandoned != nil {
		return sqldriver.ErrBadConn
	}
	var line line
	running := start(ctx, func() error { return use(&line) })
	if !running.wait(ctx) {
		line.disconnect()
		c.abandoned = running
		return ctx.Err()
	}
	return running.err
}

func (c *Conn) refused(err error, index int) error {
	report := c.Decode(err)
	if report == nil && isServerError(err) {
		return fmt.Errorf("the pool was opened with another client than this driver's (its errors are %T): "+
			"use pgxdriver for pgx, and pqdriver for lib/pq: %w", err, errors.ErrUnsupported)
	}
	return wire.Refused(err, report, index)
}

// isServerError recognises the errors of pgx and lib/pq, and of bun's and go-pg's clients.
func isServerError(err error) bool {
	var withState wire.StateError
	var withFields interface{ Field(byte) string }
	return errors.As(err, &withState) || errors.As(err, &withFields)
}

// exec takes a statement, or a few of pawl's own that should travel together.
func (c *Conn) exec(ctx context.Context, statements string) error {
	if !c.onlyPrepares {
		_, err := c.SQL.ExecContext(ctx, statements)
		return err
	}
	for statement, err := range sqltext.Postgres.Statements("", statements) {
		if err == nil {
			_, err = c.SQL.ExecContext(ctx, statement.SQL)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isCommand picks out pawl's own statements that return no rows. As simple
// queries they also drop the snapshot that an extended query leaves behind,
// which a concurrent index build would wait for.
func isCommand(statement string) bool {
	word, _, _ := strings.Cut(statement, " ")
	return word == "BEGIN" || word == "SAVEPOINT" || word == "ROLLBACK"
}

// A statement that returns no rows leaves no trace in database/sql, and a
// runtime error has no position. So each statement is followed by a receipt, and
// the receipts that come back are counted.
const (
	receiptColumn    = "pawl.ok"
	receiptSeparator = `;SELECT 1 "` + receiptColumn + "\";\n"
)

func (c *Conn) queryTogether(ctx context.Context, statements []string, row func(int, [][]byte)) error {
	completed := 0
	err := c.query(ctx, strings.Join(statements, receiptSeparator), func(columns []string) func([][]byte) {
		if len(columns) == 1 && columns[0] == receiptColumn {
			return func([][]byte) { completed++ }
		}
		return func(values [][]byte) { row(completed, values) }
	})
	return c.refused(err, completed)
}

// query runs a query. For each result set it calls destination, which returns the
// function that takes its rows.
func (c *Conn) query(ctx context.Context, query string, destination func(columns []string) func([][]byte)) error {
	rows, err := c.SQL.QueryContext(ctx, query, c.QueryArgs...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()

	for more := true; more; more = rows.NextResultSet() {
		columns, err := rows.Columns()
		if err != nil {
			return err
		}
		take := destination(columns)
		values := make([][]byte, len(columns))
		targets := make([]any, len(columns))
		for i := range values {
			targets[i] = (*text)(&values[i])
		}
		for rows.Next() {
			if err := rows.Scan(targets...); err != nil {
				return err
			}
			take(values)
		}
	}
	return rows.Err()
}

// text is a Scanner that converts a value back to the form in which the server sent it.
type text []byte

func (t *text) Scan(value any) error {
	switch value := value.(type) {
	case nil:
		*t = nil
	case bool:
		*t = strconv.AppendBool((*t)[:0], value)[:1]
	case int64:
		*t = strconv.AppendInt((*t)[:0], value, 10)
	case string:
		*t = append((*t)[:0], value...)
	case []byte:
		*t = append((*t)[:0], value...)
	default:
		*t = fmt.Append((*t)[:0], value)
	}
	return nil
}

// Bundles implements [wire.Conn].
func (c *Conn) Bundles() bool { return c.ResultSets }

// Decode implements [wire.Conn].
func (c *Conn) Decode(err error) *driver.StatementError { return c.client.Decode(err) }

// PID implements [wire.Conn].
func (c *Conn) PID(context.Context) uint32 { return c.LoginPID }

// IsPrivate implements [wire.Conn].
func (c *Conn) IsPrivate() bool { return false }

// IsOneOfMany implements [wire.Conn].
func (c *Conn) IsOneOfMany() bool { return c.client.DB.Stats().MaxOpenConnections != 1 }

// Companion implements [wire.Conn]. A *sql.DB has no way to connect outside its pool.
func (c *Conn) Companion() func(ctx context.Context) (wire.Conn, error) {
	return func(ctx context.Context) (wire.Conn, error) {
		if stats := c.client.DB.Stats(); stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections {
			return nil, errors.New("the pool has no connection to spare")
		}
		return c.client.Acquire(ctx)
	}
}

// WithTx implements [wire.Conn].
func (c *Conn) WithTx(ctx context.Context, observe func(string), fn func(tx any) error) error {
	before := func(_ context.Context, query string) error {
		observe(query)
		return nil
	}
	return sqltx.LendDB(c.SQL, before, func(lent *sql.DB) error {
		if c.Lend != nil {
			return c.Lend(ctx, lent, fn)
		}
		tx, err := lent.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		return fn(tx)
	})
}

// Release implements [wire.Conn].
func (c *Conn) Release(_ context.Context, condition wire.Condition) {
	if c.abandoned != nil {
		go c.abandoned.then(func() { c.HandBack(wire.Broken) })
		return
	}
	c.HandBack(condition)
}

// HandBack returns the connection to its pool, or takes it out.
func (c *Conn) HandBack(condition wire.Condition) {
	if condition != wire.Clean {
		sqltx.Discard(c.SQL)
	}
	_ = c.SQL.Close()
}
