package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// cleanUpFor bounds what must still be sent once the caller's context has ended.
const cleanUpFor = 5 * time.Second

type conn struct {
	client wire.Client
	wire   wire.Conn

	// holder, if set, keeps the lock in an open transaction while wire does the work.
	holder *holder

	// broken is set once the connection's state is not known.
	broken bool

	inTransaction bool

	// sessionLock is set while the lock is also held across commits.
	sessionLock bool

	// unflushed is set while a commit may not have reached the disk.
	unflushed bool

	tables  versionTables
	session session

	contention contention

	// leftovers are those of the units that have been committed.
	leftovers leftovers
}

// send runs statements, and notes when the connection is no longer to be trusted.
func (c *conn) send(ctx context.Context, statements []string, sink wire.Sink) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	wasBroken := c.broken
	c.broken = true // It stays so if the sink panics.
	err := c.wire.Send(ctx, statements, sink)
	c.broken = wasBroken || err != nil && refusalIn(err) == nil
	return err
}

// cleanUp runs statements even if ctx has ended. The connection is broken if they fail.
func (c *conn) cleanUp(ctx context.Context, statements ...string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpFor)
	defer cancel()
	err := c.send(ctx, statements, wire.Sink{})
	c.broken = c.broken || err != nil
	return err
}

// look runs statements that only read, and leaves no trace of them, not even of
// a failure. The sink and any refusal count from the first of them.
func (c *conn) look(ctx context.Context, statements []string, row func(statement int, values [][]byte)) error {
	opening, closing := begin+"; SET LOCAL idle_in_transaction_session_timeout = "+millis(cleanUpFor), "ROLLBACK"
	switch {
	case c.inTransaction:
		opening, closing = backToSavepoint, ""
	case c.wire.Batches():
		// The message is a transaction of its own, which a failure ends too.
		opening, closing = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", ""
	}
	err := c.send(ctx, append([]string{opening}, statements...), wire.Sink{
		Row: func(statement int, values [][]byte) { row(statement-1, values) },
	})
	if refusal := refusalIn(err); refusal != nil {
		refusal.Index--
	}
	if closing != "" && !c.broken {
		if closeErr := c.cleanUp(ctx, closing); err == nil {
			err = closeErr
		}
	}
	return err
}

// Query implements [driver.Querier].
func (c *conn) Query(ctx context.Context, queries ...string) ([]driver.Rows, error) {
	answers, err := c.rows(ctx, append([]string{"SELECT " + pathTo(c.tables.schema).set(local)}, queries...)...)
	if err != nil {
		return nil, err
	}
	return answers[1:], nil
}

func (c *conn) rows(ctx context.Context, queries ...string) ([]driver.Rows, error) {
	answers := make([]driver.Rows, len(queries))
	err := c.look(ctx, queries, func(query int, values [][]byte) {
		answers[query] = append(answers[query], texts(values))
	})
	return answers, err
}

func texts(values [][]byte) []string {
	row := make([]string, len(values))
	for i, value := range values {
		row[i] = string(value)
	}
	return row
}

// Close implements [driver.Conn].
func (c *conn) Close(ctx context.Context) error {
	err := c.Unlock(ctx)
	c.wire.Release(ctx, !c.broken)
	return err
}

func refusalIn(err error) *wire.Refusal {
	refusal, _ := errors.AsType[*wire.Refusal](err)
	return refusal
}

func hasCode(err error, code string) bool {
	refusal := refusalIn(err)
	return refusal != nil && refusal.Report.Code == code
}
