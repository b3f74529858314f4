package postgres

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/background"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

// These say what pawl was doing, at the start of an error in one of its own statements.
const (
	preparing  = "preparing the transaction"
	recording  = "recording the version"
	committing = "committing"
)

// Apply implements [driver.Conn].
func (c *conn) Apply(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (int, error) {
	if !c.inTransaction {
		return 0, errors.New("the lock is not held")
	}
	if c.watcher == nil {
		login := c.wire.PID(ctx)
		c.session.pooled = strconv.FormatUint(uint64(login), 10) != c.session.pid
		c.session.unowned = c.session.pooled && login != 0 || c.wire.IsPrivate()
	}
	if err := c.prepareForBare(ctx, units); err != nil {
		return 0, err
	}
	if c.watcher == nil {
		c.watcher = startWatcher(ctx, c.companion(), c.session, attempt.LockWait/looksPerWait)
	}
	ctx, stop := c.watcher.whileLocked(ctx)
	defer stop()

	for committed := 0; ; {
		done, err := c.attempt(ctx, units, committed, attempt)
		// If lock_timeout ended a wait before the watcher had connected, nobody saw who was in
		// the way. So the attempt is made once more.
		again := c.contention.again || c.contention.unwatched && c.watcher.await(ctx)
		c.undone = err != nil
		if committed = done; err == nil && committed < len(units) {
			return committed, c.reconnect(ctx)
		} else if err == nil {
			c.setPrecedent(ctx)
		}
		if !again {
			return committed, err
		}
	}
}

// attempt commits the units from first on, and returns the index of the first that is not committed.
func (c *conn) attempt(ctx context.Context, units []driver.Unit, first int, terms driver.Attempt) (int, error) {
	// Citus sends the whole text of a message to its workers, so there each statement needs its own.
	_, pipelines := c.wire.(wire.Pipeliner)
	a := &application{
		outbox:    outbox{joinsOwn: !pipelines && !c.session.onCitus, notice: terms.Notice},
		ctx:       ctx,
		conn:      c,
		units:     units,
		terms:     terms,
		committed: first,
	}
	a.extents = slices.Clone(c.tables.extents)
	a.writer = unitWriter{
		out:      a,
		confined: c.confined,
		file:     c.file,
		cleared:  slices.Clone(c.session.code.written),
	}
	c.contention.unwatched, c.contention.again = false, false
	c.session.forgetUndone()
	if err := a.readJobs(); err != nil {
		return first, err
	}
	if err := a.run(); err != nil {
		return a.committed, a.undo(err)
	}
	return a.committed, nil
}

// application is one attempt at some units. It is their [output].
type application struct {
	outbox
	writer unitWriter

	ctx       context.Context //nolint:containedctx // It lives for one call of Apply.
	conn      *conn
	units     []driver.Unit
	terms     driver.Attempt
	committed int
	work      pendingWork

	// extents are the extents that the version tables will have after the SQL written so far.
	extents []extent

	// timeout is what pawl last set lock_timeout to, or "" if that may have changed since.
	timeout string

	// workersTimeout is the same for Citus's workers, where it ends with the transaction.
	workersTimeout string

	// probed is set once the outbox has had [application.probe]'s query.
	probed bool

	// lockRetaken is set once the transaction that is being written holds the lock too.
	lockRetaken bool

	// unwatched is set if lock_timeout may end a wait before a watcher has seen it.
	unwatched bool
}

func (a *application) run() error {
	a.origin.unit = a.committed
	if err := a.begin(); err != nil {
		return err
	}
	for i := a.committed; i < len(a.units); i++ {
		a.origin = origin{unit: i}
		if err := a.writeUnit(a.units[i]); err != nil {
			return err
		}
		if err := a.stopForNewSession(); err != nil {
			return err
		}
		a.commit()
	}
	return a.flush()
}

// begin leaves the transaction in which the lock was taken. From here on the lock and
// pawl's settings belong to the session, so that they outlast a commit or a rollback.
// Every round trip ends inside a transaction, except the last, which gives them up. So
// a pooler never lends out the server connection while it still has them.
func (a *application) begin() error {
	c := a.conn
	a.origin.pastUndoing = true
	a.own(preparing, backToSavepoint)
	if !c.inSession {
		a.own(preparing, c.enterSession())
	}
	a.own(preparing, commitAndChain)
	a.origin.pastUndoing = false
	a.isolate(a.committed)

	if len(c.contention.vacuumed) > 0 {
		a.own("waiting for autovacuum", background.OutwaitVacuumSQL(c.contention.vacuumed))
		if err := a.send(); err != nil {
			return err
		}
	}
	if c.tables.ledger.Schema != "" && slices.Contains(a.extents, absent) && !c.keepsAbsent {
		a.own("creating the schema", c.tables.createSchema())
	}
	return nil
}

func (a *application) writeUnit(unit driver.Unit) error {
	tables, index := &a.conn.tables, a.origin.unit
	if len(unit.Changes) > 0 {
		a.own("creating the version table", tables.createEarly(a.extents)...)
	}
	stopwatch := a.newStopwatch(unit)
	err := a.writer.write(unit, index == len(a.units)-1, func(s int, step driver.Step) (err error) {
		// This lets go of a large file before the next is read.
		if err := a.makeRoom(0); err != nil {
			return err
		}
		if err := a.enterStep(s, step); err != nil {
			return err
		}
		if a.terms.Started != nil {
			a.then(step.Name != "", func() { a.terms.Started(index, s) })
		}
		stopwatch.start(step)
		switch {
		case step.Resumes != nil:
			err = a.writer.resume(step.Name, step.Resumes, a.summarySQL)
		case step.Mends:
			err = a.mend(step)
		case step.Batches != nil:
			err = a.callBatches(step)
		case step.Func != nil:
			err = a.callFunc(step)
		default:
			err = a.writer.writeStatements(unit, step)
		}
		if err == nil {
			err = a.leaveStep()
		}
		if err == nil && a.terms.Finished != nil {
			a.then(false, func() { a.terms.Finished(index, s) })
		}
		return err
	})
	if err != nil {
		return err
	}
	// The changes come last, since they can block the version tables' readers.
	if a.timeout == "" {
		a.limitWaits(recording)
	}
	a.keepOrder()
	return stopwatch.record()
}

func (a *application) commit() {
	c, index := a.conn, a.origin.unit
	extents, file, last := slices.Clone(a.extents), a.writer.file, index == len(a.units)-1
	ends, abilities := last && !file.open, c.session.code.abilities
	unflushed := !last && onlySQL(a.units[index]) && onlySQL(a.units[index+1])

	if c.session.baseline != nil {
		a.call(recording, vetoCheck) // Without a baseline, no code has run that could catch a cancellation.
	}
	switch {
	case ends:
		a.origin.pastUndoing = true
		a.own(committing, c.leaveSession(), "COMMIT")
	case unflushed:
		// The next commit that waits for the disk makes this one durable too. A crash before
		// then loses whole units, each along with its record.
		a.own(recording, "SET LOCAL synchronous_commit = off", commitAndChain)
	default:
		a.own(recording, commitAndChain)
	}
	a.lockRetaken, a.workersTimeout = false, ""
	a.then(false, func() {
		a.committed++
		c.session.kept |= abilities
		c.tables.extents, c.file, c.contention, c.unflushed = extents, file, contention{}, unflushed
		c.inTransaction, c.inSession = !ends, !ends
	})
	if !ends {
		a.isolate(index + 1)
	}
	if last && !ends {
		a.own(preparing, park...)
		a.then(false, func() { c.parked = true })
	}
}

// isolate gives a new transaction the isolation level of its unit, since a chained one has that of the last.
func (a *application) isolate(unit int) {
	if unit < len(a.units) && a.units[unit].Isolation != "" {
		a.own(preparing, setIsolation+a.units[unit].Isolation)
		a.conn.isolated = true
	} else if a.conn.isolated {
		a.own(preparing, setIsolation+readCommitted)
	}
}

func onlySQL(unit driver.Unit) bool {
	runsGo := func(step driver.Step) bool { return step.Func != nil || step.Batches != nil }
	return !unit.Bare && !slices.ContainsFunc(unit.Steps, runsGo)
}

func (a *application) statement(statement sqltext.Statement) error {
	if err := a.makeRoom(len(statement.SQL)); err != nil {
		return err
	}
	a.limitWaits(statement.File)
	a.add(statement)
	return nil
}

// makeRoom sends the outbox, unless size more bytes would fit in it.
func (a *application) makeRoom(size int) error {
	if a.size+size > outboxSize {
		return a.flush()
	}
	return nil
}

// flush sends the outbox, within the lock budget.
func (a *application) flush() error {
	if len(a.pieces) == 0 {
		return nil
	}
	return a.watch(watch{pid: a.conn.session.pid}, a.send)
}

func (a *application) send() error {
	a.conn.inSession, a.conn.parked = true, false
	return a.exchange()
}

// exchange runs what is in the outbox.
func (a *application) exchange() error {
	pieces, statements := a.take()
	listener := wire.Listener{Notice: func(i int, message string) { pieces[i].tell(message) }}
	listener.Done = func(i int) {
		if pieces[i].then != nil {
			pieces[i].then()
		}
	}
	err := a.conn.use(a.ctx, func() error { return a.conn.wire.Run(a.ctx, statements, listener) })
	if refusal := refusalIn(err); refusal != nil {
		return &failure{pieces[refusal.Index], refusal}
	}
	return err
}

func (a *application) callFunc(step driver.Step) error {
	c, w := a.conn, &a.writer
	if err := w.expect(step.Name, &goCode, true); err != nil {
		return err
	}
	// The function may take its time between statements.
	const idle = "idle_in_transaction_session_timeout"
	a.limitWaits(step.Name)
	a.call(step.Name, values{idle: c.session.callers[idle]}.set(local))
	if err := a.flush(); err != nil {
		return err
	}

	var mu sync.Mutex
	observe := func(sql string) {
		mu.Lock()
		defer mu.Unlock()
		c.session.code.add(codeIn(sql))
		w.file.named.add(sql)
	}
	return a.watch(watch{pid: c.session.pid}, func() error {
		err := c.wire.WithTx(a.ctx, observe, func(tx any) error { return step.Func(a.ctx, tx) })
		if err == nil {
			return nil
		}
		report := c.wire.Decode(err)
		if report == nil {
			report = &driver.StatementError{Message: err.Error(), Err: err}
		}
		report.Statement, report.Position = sqltext.Statement{File: step.Name}, 0
		return report
	})
}
