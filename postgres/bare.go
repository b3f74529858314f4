package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

const connectDirectly = "connect directly for this migration, or use pgx with no wrapper"

// prepareForBare makes sure that the lock can be held with no transaction open.
//
// A session-level lock does that, provided that the session stays the same. It does on a direct
// connection, and behind a pooler if the client can pipeline. Otherwise each statement outside a
// transaction loses the session, so only a statement that may refuse a transaction runs outside one.
// This connection then keeps its transaction and its lock, and a second connection does the work.
func (c *conn) prepareForBare(ctx context.Context, units []driver.Unit) error {
	const secondConnectionWait = 5 * time.Second

	_, pipelines := c.wire.(wire.Pipeliner)
	if pipelines || c.inSession || !slices.ContainsFunc(units, func(unit driver.Unit) bool { return unit.Bare }) {
		return nil
	}
	c.losesSession = c.session.pooled
	if !c.losesSession || !slices.ContainsFunc(units, leavesTransaction) {
		return nil
	}
	if c.tables.ledger.Schema != "" {
		return refusedByPawl("a statement that runs outside a transaction needs a schema, " +
			"which this client cannot keep behind a pooler: " + connectDirectly)
	}
	waitCtx, cancel := context.WithTimeout(ctx, secondConnectionWait)
	defer cancel()
	worker, err := c.client.Acquire(waitCtx)
	if err != nil {
		return refusedByPawl(fmt.Sprintf(
			"behind a pooler, this client needs a second connection to run a statement outside a transaction (%v): "+
				"allow two, or %s", err, connectDirectly))
	}
	err = c.query(ctx, []string{backToSavepoint}, nil)
	c.watcher, c.wire = keepWatching(ctx, c.wire, c.session.idleTimeout), worker
	if err != nil {
		return err
	}
	return c.beginAnew(ctx, savepoint)
}

// beginAnew opens a transaction on whichever server connection a pooler gives.
func (c *conn) beginAnew(ctx context.Context, then ...string) error {
	opening := wire.Join(append([]string{begin, "SELECT " + c.session.imposed.set(local)}, then...))
	if err := c.cleanUp(ctx, opening); err != nil {
		return err
	}
	return c.query(context.WithoutCancel(ctx), []string{"SELECT pg_backend_pid()"}, func(_ int, row [][]byte) {
		c.session.pid = string(row[0])
	})
}

func leavesTransaction(unit driver.Unit) bool {
	return unit.Bare && slices.ContainsFunc(slices.Collect(statementsOf(unit.Steps...)), refusesTransaction)
}

func refusesTransaction(s sqltext.Statement) bool {
	return s.Kind == sqltext.NonTransactional || isMaintenance(s) || mayCommit(s)
}

func mayCommit(s sqltext.Statement) bool { return s.StartsWith(dialect, "do", "call") }

func refusedByPawl(reason string) error {
	return &driver.StatementError{Message: reason, Err: errors.ErrUnsupported}
}

// needsTransaction reports whether a bare statement should run in a transaction of its own after all,
// because it has the same effect there and is safer. A transaction can undo a cancellation that a
// handler has caught, and keeps what the statement leaves in the session from a pooler's next client.
func (c *conn) needsTransaction(s sqltext.Statement) bool {
	if c.losesSession {
		return !refusesTransaction(s) || mayCommit(s) && c.session.code.has(keepsState)
	}
	return c.session.code.has(catchesCancel) && !refusesTransaction(s) &&
		!s.StartsWith(dialect, "alter subscription", "drop subscription")
}

// bare commits what is open, runs one statement, and opens a transaction again.
func (a *application) bare(statement sqltext.Statement) error {
	c := a.conn
	// A COPY does the same in a transaction, and lib/pq can send its rows nowhere else.
	if statement.Rows != nil || c.needsTransaction(statement) {
		return a.statement(statement)
	} else if c.losesSession {
		return a.bareInNewSession(statement)
	}

	// The lock budget may interrupt a statement only if it can run again, and cannot hide that
	// it was interrupted. A block or a procedure can run again only until its first commit.
	repeatable := statement.Kind != sqltext.NonTransactional || isMaintenance(statement) && !isConcurrent(statement)
	if repeatable && !mayCommit(statement) {
		a.limitWaits(statement.File)
	} else {
		a.setTimeout(statement.File, noTimeout)
	}
	a.call(statement.File, vetoCheck)
	if err := a.flush(); err != nil {
		return err
	}
	c.watcher.collect()

	var before transactionID
	var err error
	if mayCommit(statement) {
		if before, err = c.transactionID(a.ctx); err != nil {
			return err
		}
	}
	send := func() error { return a.sendBare(statement, before) }
	switch {
	case !repeatable || c.session.code.has(catchesCancel):
		err = send()
	case mayCommit(statement):
		c.watcher.await(a.ctx)
		err = a.watch(before.plus(1).String(), send)
	default:
		err = a.watch("", send)
	}
	if err == nil {
		c.watcher.collect()
		a.origin.pastUndoing, a.lockRetaken = true, false
	}
	return err
}

// sendBare runs a statement outside a transaction. If the statement may commit, before
// is the id of the transaction that is open.
func (a *application) sendBare(statement sqltext.Statement, before transactionID) error {
	c, listener := a.conn, a.listener(func(int) sqltext.Statement { return statement })

	// The statement has a transaction, and so has the BEGIN after it.
	expected := before.plus(2)
	var refused, err error
	if pipeliner, ok := c.wire.(wire.Pipeliner); ok {
		expected = expected.plus(1) // So has the COMMIT between them.
		refused, err = pipeliner.RunBare(a.ctx, statement.SQL, begin, listener)
	} else if err = c.query(a.ctx, []string{"COMMIT"}, nil); err == nil {
		refused = c.wire.Run(a.ctx, []wire.Statement{{SQL: statement.SQL}}, listener)
		if refused == nil || refusalIn(refused) != nil {
			err = c.cleanUp(a.ctx, begin)
		}
	}
	refusal := refusalIn(refused)
	if err != nil || refusal == nil && refused != nil {
		c.broken = true
		return errors.Join(refused, err)
	}
	if refusal == nil {
		return nil
	}
	if mayCommit(statement) {
		after, err := c.transactionID(context.WithoutCancel(a.ctx))
		refusal.Report.Partial = err != nil || after != expected
	}
	return &failure{piece{Statement: statement, origin: a.origin}, refusal}
}

// bareInNewSession is bare for a client that loses its session to a pooler. It must hand the
// server connection back clean, which it can do only if the file has left nothing on it.
func (a *application) bareInNewSession(statement sqltext.Statement) error {
	c := a.conn
	if a.writer.file.dirty {
		const lost = "this statement runs outside a transaction, " +
			"and this client cannot keep the file's settings or temporary objects that long behind a pooler: "
		a.own(locationOf(statement), raiseIf(a.markSQL()+" <> "+quoteText(emptyMark), lost+connectDirectly, pawlRefuses))
		a.endFile(statement.File, false)
	}
	a.call(statement.File, vetoCheck)
	a.own(statement.File, c.leaveSession())
	if err := a.flush(); err != nil {
		return err
	}
	c.watcher.collect()
	err := a.sendBare(statement, transactionID{})
	if c.broken {
		return err
	}
	a.origin.pastUndoing, a.timeout = err == nil, noTimeout
	if err := c.beginAnew(a.ctx, c.enterSession(), commitAndChain); err != nil {
		return err
	}
	return err
}

// transactionID is a virtual transaction id. Its number goes up by one with each
// transaction of the session, so it tells whether a statement has committed.
type transactionID struct {
	backend string
	number  int64
}

func (t transactionID) plus(n int64) transactionID { return transactionID{t.backend, t.number + n} }
func (t transactionID) String() string             { return fmt.Sprintf("%s/%d", t.backend, t.number) }

func (c *conn) transactionID(ctx context.Context) (id transactionID, err error) {
	const query = "SELECT virtualtransaction FROM pg_lock_status() WHERE pid = pg_backend_pid() LIMIT 1"
	err = c.query(ctx, []string{query}, func(_ int, row [][]byte) {
		backend, number, _ := strings.Cut(string(row[0]), "/")
		id = transactionID{backend, integer([]byte(number))}
	})
	return id, err
}
