package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// shortcutSize keeps a convoy's shortcuts to one request, so that they never hold locks while they wait for the client.
const shortcutSize = 64 << 10

// errNoShortcut means that the work needs a usual run.
var errNoShortcut = errors.New("the work needs a usual run")

// shortcut is an [output] that takes only plain statements, and sends nothing itself. For each unit it writes
// a transaction that takes the lock, makes sure of the history, and runs the statements under short timeouts.
// Whatever goes wrong there is rolled back and not reported. The tenant then gets a usual run.
type shortcut struct {
	*application
	*precedent
	order *driver.Shortcut

	// history is what the version table has after the units that are written so far.
	history []driver.Record

	// checksNeighbours is set for the first transaction in a request that relies on the precedent.
	checksNeighbours bool
}

// Send implements [driver.Convoy].
func (v *convoy) Send(ctx context.Context, orders []*driver.Shortcut) {
	var request []*shortcut
	size := 0
	for _, order := range orders {
		s := v.writeShortcut(ctx, order, request)
		if s == nil {
			v.readings[order.Schema] = nil
			break
		} else if size += s.size; size > shortcutSize {
			break
		}
		request = append(request, s)
	}
	if len(request) == 0 {
		return
	}
	v.withConn(ctx, func(c *conn) { c.sendShortcuts(ctx, request) })
	for _, s := range request {
		if s.order.Committed < len(s.units) {
			// Another process may be at work here, so the schemas after this one are read again.
			v.readings = map[string]*reading{s.order.Schema: nil}
			s.credit.Add(-1)
			return
		}
		s.credit.Add(1)
	}
}

// writeShortcut returns nil if the work needs a usual run.
func (v *convoy) writeShortcut(ctx context.Context, order *driver.Shortcut, earlier []*shortcut) *shortcut {
	s := &shortcut{precedent: v.precedentFor(order.Schema), order: order}
	if s.precedent == nil {
		return nil
	}
	r := v.readings[order.Schema]
	s.application = &application{
		ctx: ctx, conn: &conn{fleetShare: v.fleetShare, tables: *r.tables}, units: order.Units, terms: order.Attempt,
		extents: []extent{wide}, timeout: millis(order.Attempt.LockWait / leastShareOfWait),
	}
	s.conn.tables.extents, s.notice = s.extents, order.Attempt.Notice
	s.writer.out, s.history = s, r.state.Tables[0].Records
	s.checksNeighbours = !slices.ContainsFunc(earlier, func(o *shortcut) bool { return o.precedent == s.precedent })
	for index := range order.Units {
		if err := s.writeTransaction(index); err != nil {
			s.credit.Add(-1)
			return nil
		}
	}
	return s
}

// sendShortcuts lets only the last commit wait for the disk, which makes those before it durable too.
func (c *conn) sendShortcuts(ctx context.Context, request []*shortcut) {
	all := &application{ctx: ctx, conn: c}
	all.own(preparing, beginReading)
	for _, s := range request {
		all.pieces = append(all.pieces, s.pieces...)
	}
	// Each transaction ends with skipFlush and commitAndChain.
	last := len(all.pieces) - 1
	all.pieces[last].SQL = "COMMIT"
	all.pieces = slices.Delete(all.pieces, last-1, last)

	err := all.exchange()
	if errors.As(err, new(*failure)) {
		var flush []string
		if first := request[0]; first.committed > 0 {
			flush = slices.Concat([]string{begin, savepoint}, first.conn.tables.throwawayWrite(),
				[]string{backToSavepoint, "COMMIT"})
		}
		err = c.cleanUp(ctx, append([]string{"ROLLBACK"}, flush...)...)
	}
	for _, s := range request {
		if c.broken {
			s.order.CutOff = fmt.Errorf("the run was cut off: %w", err)
		} else {
			s.order.Committed = s.committed
		}
	}
}

func (s *shortcut) writeTransaction(index int) error {
	unit := s.units[index]
	isUnusual := func(step driver.Step) bool {
		return step.Name == "" || step.Continued || step.Resumes != nil || step.Mends
	}
	// The lock is free after each unit, so only a record keeps another process from repeating it.
	if !onlySQL(unit) || unit.Isolation != "" || len(unit.Changes) == 0 || slices.ContainsFunc(unit.Steps, isUnusual) {
		return errNoShortcut
	}
	s.origin.unit = index
	s.lockAndCompare()
	if err := cmp.Or(s.writeUnit(unit), s.noteChanges(unit.Changes)); err != nil {
		return err
	}
	if s.neighbours != "" {
		s.call(committing, failUnless("NOT EXISTS (SELECT FROM pg_lock_status() WHERE pid = pg_backend_pid() "+
			"AND mode NOT IN ('AccessShareLock', 'RowShareLock') "+
			"AND coalesce(relation, objid) = ANY ('{"+s.neighbours+"}'))"))
	}
	s.own(committing, skipFlush, commitAndChain)
	s.then(false, func() { s.committed++ })
	return s.checkSize()
}

// lockAndCompare begins a unit's transaction. The comparison is a statement of its own, so that
// it sees all that was committed before the lock was granted.
func (s *shortcut) lockAndCompare() {
	tables := &s.conn.tables
	// No watcher adds up the waits, so each gets only the least that a watcher would give it.
	// A statement that is slow needs a usual run too.
	settings := slices.Concat(asLexed, []setting{
		pathTo(tables.schema),
		{name: "lock_timeout", value: quoteText(s.timeout)},
		{name: "statement_timeout", value: quoteText(millis(s.terms.LockWait))},
	})
	locked := "true = ALL (ARRAY[" + tables.locks().call("pg_try_advisory_xact_lock") + "])"
	unchanged := "coalesce(" + historySQL + ", '') = '" + historyDigest(s.history) + "'"
	if s.checksNeighbours {
		unchanged, s.checksNeighbours = unchanged+" AND "+s.sameNeighbours, false
	}
	s.call(preparing, setAll(settings, local)+", "+failUnless(locked))
	// A table that lacks the account's columns fails here, and not after the work.
	s.call(preparing, failUnless(unchanged)+", count(applied_build) FROM "+
		qualified(tables.schema, tables.ledger.Tables[0].Name))
}

// failUnless is an expression that raises an error if a condition is false.
func failUnless(condition string) string { return "1 / (" + condition + ")::int" }

func (s *shortcut) noteChanges(changes []driver.Change) error {
	for _, change := range changes {
		last := s.history[len(s.history)-1]
		if change.Action != driver.Insert || change.NoteSQL != "" || change.Record.Version <= last.Version {
			return errNoShortcut
		}
		s.history = append(slices.Clip(s.history), change.Record)
	}
	return nil
}

func (s *shortcut) checkSize() error {
	if s.size > shortcutSize {
		return errNoShortcut
	}
	return nil
}

func (s *shortcut) statement(statement sqltext.Statement) error {
	// A grant takes no lock that would show whose table it changed, and no rollback moves a sequence back.
	escapesCheck := statement.StartsWith(dialect, "grant", "revoke") || setvalArgument.MatchString(statement.SQL)
	// After a savepoint, a failure would keep the transaction's locks until the client rolled it back.
	if escapesCheck && s.neighbours != "" || statement.StartsWith(dialect, "savepoint") {
		return errNoShortcut
	}
	s.add(statement)
	return s.checkSize()
}

func (s *shortcut) marked(sqltext.Statement) error { return errNoShortcut }

func (s *shortcut) expect(_ string, brought *code, runsCode bool) (code, error) {
	if brought != nil {
		return code{}, errNoShortcut
	}
	if runsCode {
		s.probe()
	}
	return s.code, nil
}
