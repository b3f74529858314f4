package postgres

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// cleanUpFor bounds what must still be sent once the caller's context has ended.
const cleanUpFor = 5 * time.Second

type conn struct {
	client wire.Client
	wire   wire.Conn

	borrowedAt time.Time

	// fleetShare is set if the connection is one of a fleet's.
	fleetShare *fleetShare

	// lockedAt is a tenant's history as read under the lock.
	lockedAt []driver.Record

	// keepsAbsent is set if a run must not create the schema.
	keepsAbsent bool

	// watcher is set from the first Apply until Unlock.
	watcher *watcher

	// broken is set once the connection's state is not known.
	broken bool

	// inTransaction is set while the lock is held. Between calls the transaction is
	// parked: it has a savepoint to go back to, and no timeout.
	inTransaction, parked bool

	// inSession is set while the session has the lock and pawl's settings.
	inSession bool

	// hasWork is set if the work table may exist.
	hasWork bool

	// isolated is set once a file has chosen an isolation level.
	isolated bool

	// undone is set if the last attempt did not commit all of its units.
	undone bool

	// unflushed is set while a commit may not have reached the disk.
	unflushed bool

	tables     versionTables
	session    session
	confined   confinement
	contention contention
	lostRaces  lostRaces

	// file is the state of the open file, as of the last commit.
	file fileState
}

// use makes a call on the connection, and marks the connection as broken if the call
// fails in any way other than a refusal by the server.
func (c *conn) use(ctx context.Context, call func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	wasBroken := c.broken
	c.broken = true // It stays so if a callback panics.
	err := call()
	c.broken = wasBroken || err != nil && refusalIn(err) == nil
	return err
}

func (c *conn) query(ctx context.Context, statements []string, row func(statement int, values [][]byte)) error {
	return c.use(ctx, func() error { return c.wire.Query(ctx, statements, row) })
}

// cleanUp runs statements even if ctx has ended. The connection is broken if they fail.
func (c *conn) cleanUp(ctx context.Context, statements ...string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpFor)
	defer cancel()
	err := c.use(ctx, func() error { return c.wire.Run(ctx, wire.Statements(statements), wire.Listener{}) })
	c.broken = c.broken || err != nil
	return err
}

// look runs read-only statements, after the SET LOCAL statements in settings. Outside Apply it leaves no
// trace, even if one fails. The indexes that row and any refusal give count from the first of statements.
func (c *conn) look(
	ctx context.Context, settings, statements []string, row func(statement int, values [][]byte),
) error {
	opening, closing := settings, ""
	switch {
	case c.parked:
		opening = append([]string{backToSavepoint}, settings...)
	case c.inTransaction:
	case c.wire.Bundles():
		// The message is a transaction of its own, which a failure ends too.
		opening = append([]string{setIsolation + readCommitted}, settings...)
	default:
		opening = append([]string{
			beginReading,
			"SET LOCAL idle_in_transaction_session_timeout = " + millis(cleanUpFor),
		}, settings...)
		opening, closing = []string{wire.Join(opening)}, "ROLLBACK"
	}
	err := c.query(ctx, slices.Concat(opening, statements), func(statement int, values [][]byte) {
		row(statement-len(opening), values)
	})
	if refusal := refusalIn(err); refusal != nil {
		refusal.Index -= len(opening)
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
	err := c.look(ctx, nil, queries, func(query int, values [][]byte) {
		answers[query] = append(answers[query], wire.Texts(values))
	})
	return answers, err
}

// Close implements [driver.Conn].
func (c *conn) Close(ctx context.Context) error {
	if c.wire == nil {
		return nil // reconnect has failed.
	}
	err := c.Unlock(ctx)
	condition := wire.Clean
	switch {
	case c.broken:
		condition = wire.Broken
	case c.session.mayHaveChanged() || c.leavesTrace(ctx) || c.countWear():
		condition = wire.Reset
	}
	c.wire.Release(ctx, condition)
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
