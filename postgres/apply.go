package postgres

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Apply implements [driver.Conn].
func (c *conn) Apply(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (int, error) {
	if !c.inTransaction {
		return 0, errors.New("the lock is not held")
	}
	if slices.ContainsFunc(units, func(unit driver.Unit) bool { return unit.Bare }) {
		if err := c.prepareForBare(ctx, units); err != nil {
			return 0, err
		}
	}
	if c.holder != nil {
		var stop func()
		ctx, stop = c.holder.guard(ctx)
		defer stop()
	}
	a := &application{batch: batch{ctx: ctx, conn: c}, units: units, attempt: attempt, began: time.Now(), leftovers: make([]leftovers, len(units))}
	err := a.run(len(units))
	if err == nil {
		return a.committed, nil
	}

	unit, refused := a.undo(err)
	if _, ok := errors.AsType[*driver.StatementError](refused); ok && unit > a.committed {
		// A syntax error stops a whole message, and the units before it are owed.
		if err := a.run(unit); err != nil {
			_, refused = a.undo(err)
		}
	}
	return a.committed, refused
}

// application is one call of Apply.
type application struct {
	batch
	units     []driver.Unit
	attempt   driver.Attempt
	began     time.Time
	committed int

	// shapes are the version tables' as of the SQL written so far.
	shapes []shape

	// leftovers has an entry for each unit.
	leftovers []leftovers

	// pastUndoing is set while a bare unit that has taken effect is recorded.
	pastUndoing bool
}

const preparing = "preparing the transaction"

// run commits the units up to end.
func (a *application) run(end int) error {
	c := a.conn
	a.pieces, a.cues, a.size = nil, nil, 0
	a.shapes = slices.Clone(c.tables.shapes)
	a.unit = a.committed
	a.own(preparing, backToSavepoint)

	// A transaction's lock would lapse at the first commit, and let a waiter in.
	// Every message ends inside a transaction until the last, which unlocks, so a
	// pooler never lends the server connection out with this lock on it.
	crossesCommits := c.holder == nil && (c.sessionLock || len(a.units) > 1 || len(a.units) == 1 && a.units[0].Bare)
	if crossesCommits && !c.sessionLock {
		a.then(func() { c.sessionLock = true })
		a.call(preparing, onKeys(c.tables.ledger, "pg_advisory_lock"))
	}
	for _, oid := range c.contention.vacuumed {
		a.own("waiting for autovacuum", outwaitVacuum(oid)...)
	}
	if c.tables.ledger.Schema != "" && slices.Contains(a.shapes, absent) {
		a.own("creating the schema", c.tables.createSchema())
	}

	for ; a.unit < end; a.unit++ {
		if err := a.writeUnit(a.units[a.unit]); err != nil {
			return err
		}
		a.commit(crossesCommits)

		// What has already run must not share a message with a later syntax error.
		if unit := a.units[a.unit]; !onlySQL(unit) || a.size > committedSize {
			a.pastUndoing = unit.Bare
			if err := a.flush(); err != nil {
				return err
			}
			a.pastUndoing = false
		}
	}
	return a.flush()
}

func (a *application) writeUnit(unit driver.Unit) error {
	c := a.conn
	w := stepWriter{out: &a.batch, guard: guard{callers: c.session.callers}, meter: newMeter(unit, a.attempt.LockWait)}
	a.step, a.leftovers[a.unit] = 0, leftovers{}
	w.left, w.meter.waitedLast = &a.leftovers[a.unit], c.contention.statement
	opening := append(w.meter.opening(), c.session.callersTimeouts("statement_timeout", "transaction_timeout")...)
	a.call(preparing, setAll(opening, local))

	if len(unit.Changes) > 0 {
		a.own("creating the version table", c.tables.createEarly(a.shapes)...)
	}

	for s, step := range unit.Steps {
		// This lets go of a large file before the next is read.
		err := a.makeRoom(0)
		if err != nil {
			return err
		}
		a.step = s
		switch a.announce(step, s); {
		case step.Func != nil:
			err = a.callFunc(&w, step)
		case unit.Bare:
			err = a.runBare(step)
		default:
			err = w.write(step)
		}
		if err != nil {
			return err
		}
		if u := a.unit; a.attempt.Finished != nil {
			a.then(func() { a.attempt.Finished(u, s) })
		}
	}
	w.record(&c.tables, unit.Changes, a.shapes)
	return nil
}

// announce tells of a step as it starts. The server holds its replies back until
// the message ends, unless a notice flushes them.
func (a *application) announce(step driver.Step, s int) {
	if a.attempt.Started == nil {
		return
	}
	u := a.unit
	if u == a.committed && s == 0 {
		// For the first step, the moment of sending is near enough, and costs nothing.
		a.attempt.Started(u, s)
		return
	}
	a.then(func() { a.attempt.Started(u, s) })
	if step.Name != "" {
		a.own(step.Name, block("RAISE INFO 'pawl: %', "+quoteText(step.Name)+";"))
	}
}

func (a *application) commit(crossesCommits bool) {
	const committing = "committing"
	c, last, shapes := a.conn, a.unit == len(a.units)-1, slices.Clone(a.shapes)
	unflushed := !last && onlySQL(a.units[a.unit]) && onlySQL(a.units[a.unit+1])
	if last {
		a.own(committing, c.leftovers.remove()...)
		for _, left := range a.leftovers[a.committed:] {
			a.own(committing, left.remove()...)
		}
	}
	reopen := c.reopen()
	switch {
	case last && crossesCommits:
		a.call(committing, onKeys(c.tables.ledger, "pg_advisory_xact_lock")+", "+onKeys(c.tables.ledger, "pg_advisory_unlock"))
		fallthrough
	case last:
		a.own(committing, "COMMIT")
	case unflushed:
		// The next commit that does wait for the disk covers this one. A crash
		// before then takes back whole units, each with its record.
		a.own(committing, "SET LOCAL synchronous_commit = off")
		fallthrough
	default:
		chain := "COMMIT AND CHAIN"
		if !c.wire.Batches() {
			// No message may leave the transaction open with no idle timeout.
			chain, reopen = wire.Join([]string{chain, reopen[0]}), reopen[1:]
		}
		a.own(committing, chain)
	}
	a.then(func() {
		c.leftovers.add(a.leftovers[a.committed])
		a.committed++
		c.tables.shapes, c.contention, c.unflushed = shapes, contention{}, unflushed
		if last {
			c.inTransaction, c.sessionLock, c.leftovers = false, false, leftovers{}
		}
	})
	if !last {
		a.own(preparing, reopen...)
	}
}

// reopen sets up a transaction that follows a commit.
func (c *conn) reopen() []string {
	return []string{"SELECT " + setAll(c.session.imposed, local), savepoint}
}

func onlySQL(unit driver.Unit) bool {
	return !unit.Bare && !slices.ContainsFunc(unit.Steps, func(step driver.Step) bool { return step.Func != nil })
}

func (a *application) callFunc(w *stepWriter, step driver.Step) error {
	c := a.conn
	// The function may take its time between statements.
	const idle = "idle_in_transaction_session_timeout"
	a.call(step.Name, w.guard.save([]string{idle}, true))
	a.call(step.Name, setting{name: idle, value: quoteText(c.session.callers[idle])}.set(local))
	if err := a.flush(); err != nil {
		return err
	}
	if err := c.wire.WithTx(a.ctx, func(tx any) error { return step.Func(a.ctx, tx) }); err != nil {
		report := c.wire.Decode(err)
		if report == nil {
			report = &driver.StatementError{Message: err.Error(), Err: err}
		}
		report.Statement, report.Position = sqltext.Statement{File: step.Name}, 0
		return report
	}
	w.end(step.Name)
	return nil
}
