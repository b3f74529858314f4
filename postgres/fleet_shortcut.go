package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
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
	history history

	// knowsNeighbours is set once the request has checked them, and has run nothing since that could add one.
	knowsNeighbours bool
}

// Send implements [driver.Convoy].
func (v *convoy) Send(ctx context.Context, orders []*driver.Shortcut) {
	var request []*shortcut
	size := 0
	for _, order := range orders {
		s := &shortcut{precedent: v.precedentFor(order.Schema), order: order}
		if s.precedent == nil || v.write(ctx, s, request, false) != nil {
			v.readings[order.Schema] = nil
			break
		} else if size += s.size; size > shortcutSize {
			break
		}
		request = append(request, s)
	}
	// Only now is it known which one ends the request.
	if last := len(request) - 1; last >= 0 && v.write(ctx, request[last], request[:last], true) == nil {
		v.withConn(ctx, func(c *conn) { c.sendShortcuts(ctx, request) })
	}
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

// write fills a shortcut's outbox. It returns an error if the work needs a usual run.
func (v *convoy) write(ctx context.Context, s *shortcut, earlier []*shortcut, endsRequest bool) error {
	r, terms := v.readings[s.order.Schema], s.order.Attempt
	s.application = &application{
		outbox: outbox{notice: terms.Notice}, ctx: ctx, conn: &conn{fleetShare: v.fleetShare, tables: *r.tables},
		units: s.order.Units, terms: terms, extents: []extent{wide}, timeout: millis(terms.LockWait / leastShareOfWait),
	}
	s.conn.tables.extents, s.history = s.extents, historyOf(r.state.Tables[0].Records)
	s.writer = unitWriter{out: s}
	last := len(earlier) - 1
	s.knowsNeighbours = last >= 0 && earlier[last].precedent == s.precedent && earlier[last].knowsNeighbours
	for index := range s.units {
		if err := s.writeTransaction(index, endsRequest && index == len(s.units)-1); err != nil {
			s.credit.Add(-1)
			return err
		}
	}
	return nil
}

func (c *conn) sendShortcuts(ctx context.Context, request []*shortcut) {
	all := &application{ctx: ctx, conn: c}
	all.own(preparing, beginReading)
	for _, s := range request {
		all.pieces = append(all.pieces, s.pieces...)
	}
	err := all.exchange()
	if errors.As(err, new(*failure)) {
		failed := slices.IndexFunc(request, func(s *shortcut) bool { return s.committed < len(s.units) })
		request[failed].order.Failed = true
		request = slices.DeleteFunc(slices.Clone(request), func(s *shortcut) bool { return s.committed == 0 })
		if len(request) == 0 {
			_ = c.cleanUp(ctx, "ROLLBACK") // Nothing has been committed, even if this fails.
			return
		}
		// The server refuses the chain if the transaction has ended. A pooler may then have given
		// the session away, and this could be a server that has lost the commits in a crash.
		_ = c.cleanUp(ctx, slices.Concat( // A failure breaks the connection.
			[]string{"ROLLBACK AND CHAIN"}, request[len(request)-1].conn.writeNothing(), []string{"COMMIT"})...)
	}
	for _, s := range request {
		if c.broken {
			s.order.CutOff = fmt.Errorf("the run was cut off: %w", err)
		} else {
			s.order.Committed = s.committed
		}
	}
}

// writeTransaction lets only the request's last commit wait for the disk, which makes those before it durable too.
func (s *shortcut) writeTransaction(index int, last bool) error {
	unit := s.units[index]
	isUnusual := func(step driver.Step) bool {
		return step.Name == "" || step.Continued || step.Resumes != nil || step.Mends
	}
	// The lock is free after each unit, so only a record keeps another process from repeating it.
	if !onlySQL(unit) || unit.Isolation != "" || len(unit.Changes) == 0 || slices.ContainsFunc(unit.Steps, isUnusual) ||
		index > 0 && s.code.has(copiesTypes) {
		return errNoShortcut
	}
	s.origin.unit = index
	s.lockAndCompare(last)
	if err := cmp.Or(s.writeUnit(unit), s.noteChanges(unit.Changes)); err != nil {
		return err
	}
	if s.neighbours != "" {
		// As an ANY, the list would have the planner look at each of its items.
		s.call(committing, failUnless("NOT ARRAY(SELECT coalesce(relation, objid) FROM pg_lock_status() "+
			"WHERE pid = pg_backend_pid() AND mode NOT IN ('AccessShareLock', 'RowShareLock')) && '{"+s.neighbours+"}'"))
	}
	if last {
		s.own(committing, "COMMIT")
	} else {
		s.own(committing, commitAndChain)
	}
	s.then(false, func() { s.committed++ })
	return s.checkSize()
}

// lockAndCompare begins a unit's transaction. The comparison is a statement of its own, so that
// it sees all that was committed before the lock was granted.
func (s *shortcut) lockAndCompare(waitsForDisk bool) {
	tables := &s.conn.tables
	// No watcher adds up the waits, so each gets only the least that a watcher would give it.
	// A statement that is slow needs a usual run too.
	settings := slices.Concat(asLexed, []setting{
		pathTo(tables.schema),
		{name: "lock_timeout", value: quoteText(s.timeout)},
		{name: "statement_timeout", value: quoteText(millis(min(s.terms.LockWait, cmp.Or(s.longest, s.terms.LockWait))))},
	})
	if !waitsForDisk {
		settings = append(settings, setting{name: "synchronous_commit", value: "'off'"})
	}
	locked := "true = ALL (ARRAY[" + tables.locks().call("pg_try_advisory_xact_lock") + "])"
	unchanged := "coalesce(" + historySQL + ", '') = '" + s.history.digest() + "'"
	if !s.knowsNeighbours {
		unchanged += " AND " + s.sameNeighbours
	}
	s.knowsNeighbours = s.steady
	s.call(preparing, setAll(settings, local)+", "+failUnless(locked))
	// A table that lacks the account's columns fails here, and not after the work.
	s.call(preparing, failUnless(unchanged)+" FROM "+qualified(tables.schema, tables.ledger.Tables[0].Name)+
		" WHERE true OR applied_build IS NULL")
}

// failUnless is an expression that raises an error if a condition is false.
func failUnless(condition string) string { return "1 / (" + condition + ")::int" }

func (s *shortcut) noteChanges(changes []driver.Change) error {
	for _, change := range changes {
		if change.Action != driver.Insert || change.NoteSQL != "" || change.Record.Version <= s.history.last {
			return errNoShortcut
		}
		s.history.add(change.Record)
	}
	return nil
}

func (s *shortcut) checkSize() error {
	if s.size > shortcutSize {
		return errNoShortcut
	}
	return nil
}

// namesSchema matches what a plain statement needs if it is to put an object in another schema.
var namesSchema = regexp.MustCompile(`(?i)\.|schema`)

func (s *shortcut) statement(statement sqltext.Statement) error {
	// A grant takes no lock that would show whose table it changed, and no rollback moves a sequence back.
	escapesCheck := statement.StartsWith(dialect, "grant", "revoke") || setvalArgument.MatchString(statement.SQL)
	// After a savepoint, a failure would keep the transaction's locks until the client rolled it back.
	if escapesCheck && s.neighbours != "" || statement.StartsWith(dialect, "savepoint") {
		return errNoShortcut
	}
	if namesSchema.MatchString(statement.SQL) {
		s.knowsNeighbours = false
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
