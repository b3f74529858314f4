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

	// Lend, if set, passes the open transaction as another type than *sql.Tx.
	Lend func(ctx context.Context, fn func(tx any) error) error

	decode func(err error) *driver.StatementError

	// onlyPrepares is set behind a wrapper that has every statement prepared.
	onlyPrepares bool

	// abandoned is a call that did not return, and still has the connection.
	abandoned *call
}

// Send implements [wire.Conn].
func (c *Conn) Send(ctx context.Context, statements []string, sink wire.Sink) error {
	if c.abandoned != nil {
		return sqldriver.ErrBadConn
	}
	sink, disconnect := detachable(sink)
	sending := start(ctx, func() error { return c.send(ctx, statements, sink) })
	if !sending.wait(ctx) {
		disconnect()
		c.abandoned = sending
		return ctx.Err()
	}
	return sending.err
}

func (c *Conn) send(ctx context.Context, statements []string, sink wire.Sink) error {
	if c.ResultSets {
		return c.sendTogether(ctx, statements, sink)
	}
	for i, statement := range statements {
		var err error
		if sink.Row != nil && !isCommand(statement) {
			err = c.query(ctx, statement, func([]string) func([][]byte) {
				return func(values [][]byte) { sink.Row(i, values) }
			})
		} else {
			err = c.exec(ctx, statement)
		}
		if report := c.Decode(err); report != nil {
			refusal := sink.Refused(report, []string{statement}, wire.Separator, 0)
			refusal.Index = i
			return refusal
		} else if _, ok := errors.AsType[serverError](err); ok {
			return fmt.Errorf("the pool was opened with another client than this driver's: use pgxdriver for pgx, and pqdriver for lib/pq (%T)", err)
		} else if err != nil {
			return err
		}
		if sink.Done != nil {
			sink.Done(i)
		}
	}
	return nil
}

type serverError interface {
	error
	SQLState() string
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
// runtime error has no position. So each statement is followed by a marker, and
// the markers that come back are counted.
const (
	markerColumn    = "pawl.ok"
	markerSeparator = `;SELECT 1 "` + markerColumn + "\";\n"
)

func (c *Conn) sendTogether(ctx context.Context, statements []string, sink wire.Sink) error {
	completed := 0
	done := func([][]byte) {
		if sink.Done != nil {
			sink.Done(completed)
		}
		completed++
	}
	err := c.query(ctx, strings.Join(statements, markerSeparator), func(columns []string) func([][]byte) {
		switch {
		case len(columns) == 1 && columns[0] == markerColumn:
			return done
		case sink.Row == nil:
			return nil
		}
		return func(values [][]byte) { sink.Row(completed, values) }
	})
	if report := c.Decode(err); report != nil {
		return sink.Refused(report, statements, markerSeparator, completed)
	} else if err == nil {
		done(nil)
	}
	return err
}

// query asks, for each result set, where its rows should go.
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
			if take == nil {
				continue
			}
			if err := rows.Scan(targets...); err != nil {
				return err
			}
			take(values)
		}
	}
	return rows.Err()
}

// text takes a value back to the form in which the server sent it.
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

// Batches implements [wire.Conn].
func (c *Conn) Batches() bool { return c.ResultSets }

// Decode implements [wire.Conn].
func (c *Conn) Decode(err error) *driver.StatementError { return c.decode(err) }

// PID implements [wire.Conn].
func (c *Conn) PID(context.Context) uint32 { return 0 }

// WithTx implements [wire.Conn].
func (c *Conn) WithTx(ctx context.Context, fn func(tx any) error) error {
	if c.Lend != nil {
		return c.Lend(ctx, fn)
	}
	return sqltx.Lend(ctx, c.SQL, func(tx *sql.Tx) error { return fn(tx) })
}

// Release implements [wire.Conn].
func (c *Conn) Release(_ context.Context, clean bool) {
	if c.abandoned != nil {
		go c.abandoned.then(func() { sqltx.Discard(c.SQL) })
		return
	}
	if !clean {
		sqltx.Discard(c.SQL)
	}
	_ = c.SQL.Close()
}
