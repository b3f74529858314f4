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
// transaction loses the session. This connection then keeps its transaction and its lock, and a
// second connection does the work.
func (c *conn) prepareForBare(ctx context.Context, units []driver.Unit) error {
	const secondConnectionWait = 5 * time.Second

	_, pipelines := c.wire.(wire.Pipeliner)
	isBare := func(unit driver.Unit) bool { return unit.Bare }
	if pipelines || !c.session.pooled || c.inSession || !slices.ContainsFunc(units, isBare) {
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

func refusesTransaction(s sqltext.Statement) bool {
	return s.Kind == sqltext.NonTransactional || isMaintenance(s)
}

func mayCommit(s sqltext.Statement) bool { return s.StartsWith(dialect, "do", "call") }

func refusedByPawl(reason string) error {
	return &driver.StatementError{Message: reason, Err: errors.ErrUnsupported}
}

// bare commits what is open, runs one statement, and opens a transaction again.
func (a *application) bare(statement sqltext.Statement) error {
	c := a.conn
	// lib/pq sends the rows of a COPY only in a transaction.
	if statement.Rows != nil {
		return a.statement(statement)
	}
	if mayCommit(statement) {
		wait := sqltext.Statement{SQL: awaitTables(statement), File: statement.File, Wraps: &statement}
		if err := a.statement(wait); err != nil {
			return err
		}
	}
	if c.watcher.holdsLock {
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
		err = a.watch(watch{pid: c.session.pid, only: before.plus(1).String()}, send)
	default:
		err = a.watch(watch{pid: c.session.pid}, send)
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
	c, sent := a.conn, piece{Statement: statement, origin: a.origin, notice: a.notice}
	listener := wire.Listener{Notice: func(_ int, message string) { sent.tell(message) }}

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
		refusal.Report.Partial = err != nil || after != expected && !c.firstWasAborted(context.WithoutCancel(a.ctx))
	}
	return &failure{sent, refusal}
}

// firstWasAborted reports whether the watcher has cancelled a statement's first transaction, and that did not
// commit. Counting transactions can overstate them, since an idle session uses one to catch up on other sessions' DDL.
func (c *conn) firstWasAborted(ctx context.Context) (aborted bool) {
	if xid := c.watcher.cancelledXID(); xid != "" {
		const epoch = "(txid_snapshot_xmax(txid_current_snapshot()) >> 32 << 32)"
		_ = c.query(ctx, []string{"SELECT 1 WHERE txid_status(" + epoch + " + " + xid + ") = 'aborted'"},
			func(int, [][]byte) { aborted = true })
	}
	return aborted
}

// bareInNewSession is bare for a client that loses its session to a pooler. It must hand the
// server connections back clean, so neither the file nor the statement may leave anything on one.
func (a *application) bareInNewSession(statement sqltext.Statement) error {
	c := a.conn
	if c.session.code.has(keepsState) && !refusesTransaction(statement) {
		return &driver.StatementError{Statement: statement, Err: errors.ErrUnsupported,
			Message: "this statement runs outside a transaction, and behind a pooler this client cannot remove what " +
				"it or a stored routine may leave in the session: let it run in a transaction, or " + connectDirectly}
	}
	if a.writer.file.dirty {
		const lost = "this statement runs outside a transaction, " +
			"and this client cannot keep the file's settings or temporary objects that long behind a pooler: "
		leftSomething := a.summarySQL() + " <> " + quoteText(emptySummary)
		a.own(locationOf(statement), raiseIf(leftSomething, lost+connectDirectly, pawlRefuses))
		a.endFile(statement.File, false)
	}
	a.call(statement.File, vetoCheck)
	a.own(statement.File, c.leaveSession())
	if err := a.flush(); err != nil {
		return err
	}
	c.watcher.collect()
	var target watch
	if !refusesTransaction(statement) && !c.session.code.has(catchesCancel) &&
		statement.StartsWith(dialect, "create", "alter", "drop", "truncate") {
		target.pid = processRunning(statement)
	}
	err := a.watch(target, func() error { return a.sendBare(statement, transactionID{}) })
	if c.broken {
		return err
	} else if err == nil {
		c.watcher.collect()
	}
	a.origin.pastUndoing, a.timeout = err == nil, noTimeout
	if err := c.beginAnew(a.ctx, c.enterSession(), commitAndChain); err != nil {
		return err
	}
	return err
}

// processRunning gives the server process that a pooler has chosen for a statement. It goes by the
// statement's text, so it suits only DDL, which no other client runs while pawl has the lock.
func processRunning(statement sqltext.Statement) string {
	return `(SELECT min(pid) FROM pg_stat_activity WHERE (SELECT pg_stat_clear_snapshot() IS NOT NULL)
  AND state = 'active' AND datname = current_database() AND usename = session_user
  AND starts_with(` + quoteText(statement.SQL) + `, query) HAVING count(*) = 1)`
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
