package postgres

import (
	"cmp"
	"context"
	"crypto/md5" //nolint:gosec // It only shows whether a table has changed, and the server has md5 built in.
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Most of what a run asks the server has the same answer for every tenant with the same history. So once
// one of them has been migrated, the others take a shortcut: for each unit, a transaction that takes the
// lock, makes sure of the history, and runs plain statements under short timeouts. Whatever goes wrong
// there is rolled back and not reported. The tenant then gets a usual run.

// shortcutSize keeps a shortcut to one request, so that it never holds locks while it waits for the client.
const shortcutSize = 64 << 10

// errNoShortcut means that the work needs a usual run.
var errNoShortcut = errors.New("the work needs a usual run")

// precedent is what the usual run of one tenant found out.
type precedent struct {
	code code

	// neighbours lists the OIDs of the objects in the schemas on the caller's search path.
	// sameNeighbours is an SQL condition that holds until one comes or goes.
	neighbours, sameNeighbours string

	// credit rises with each shortcut that works, and falls with each that does not. None is tried at zero.
	credit atomic.Int64
}

// historyDigest stands for the records of a table. historySQL computes the same on the server.
func historyDigest(records []driver.Record) string {
	var text []byte
	for _, r := range records {
		text = strconv.AppendInt(append(strconv.AppendInt(text, r.Version, 10), ' '), r.MinBuild, 10)
		text = append(append(append(append(text, ' '), r.Checksum...), r.Note...), ',')
	}
	return fmt.Sprintf("%x", md5.Sum(text)) //nolint:gosec // See the import.
}

const historySQL = `md5(string_agg(concat(version, ' ', coalesce(min_build, 0), ' ', checksum, note, ','), ''
  ORDER BY version))`

// plainHistory returns a state's records, if a policy can decide from those alone. It returns nil if there
// is more to know, such as a second table, a note or background work.
func (c *conn) plainHistory(state driver.State) []driver.Record {
	ledger, hasNote := c.tables.ledger, func(r driver.Record) bool { return r.Note != "" }
	if c.fleetShare == nil || len(ledger.Tables) != 1 || ledger.Tables[0].Layout == driver.SingleRow ||
		len(ledger.Probes)+len(ledger.OtherLocks) > 0 || state.HasWork ||
		slices.ContainsFunc(state.Tables[0].Records, hasNote) {
		return nil
	}
	return state.Tables[0].Records
}

// setPrecedent follows a usual run that has succeeded. It allows no shortcut if the database has code
// that could swallow a timeout, leave something in the session, or do what a rollback does not undo.
func (c *conn) setPrecedent(ctx context.Context) {
	const firstCredit = 8

	_, pipelines := c.wire.(wire.Pipeliner)
	s := &c.session
	knownHarmless := (!s.hasRoutines || s.baseline != nil) && !s.code.has(^(defers | resets))
	if c.lockedAt == nil || !pipelines || s.onCitus || !knownHarmless {
		return
	}
	digest := historyDigest(c.lockedAt)
	if _, known := c.fleetShare.precedents.Load(digest); known {
		return
	}
	// No schema is left out as this tenant's own, since it would be a neighbour to the others.
	path := confinement("")
	answers, err := c.rows(ctx, "SELECT (SELECT string_agg(oid::text, ',') FROM ("+path.neighboursSQL()+") neighbours), "+
		path.otherSchemas()+", "+sumOfMembers(path.otherSchemas()))
	if err != nil {
		return // The next tenant sets the precedent.
	}
	neighbours, schemas, sum := answers[0][0][0], answers[0][0][1], answers[0][0][2]
	p := &precedent{code: s.code, neighbours: neighbours, sameNeighbours: sumOfMembers(quoteText(schemas)) + " = " + sum}
	p.credit.Store(firstCredit)
	c.fleetShare.precedents.LoadOrStore(digest, p)
}

// sumOfMembers adds up the OIDs of everything in an array of schemas.
func sumOfMembers(schemas string) string {
	return "(SELECT coalesce(sum(objid::int8), 0) FROM pg_depend " +
		"WHERE refclassid = 'pg_namespace'::regclass AND refobjid = ANY (" + schemas + "))"
}

// precedent returns the precedent for the history that was last read, or nil.
func (c *conn) precedent() *precedent {
	if c.readAt == nil {
		return nil
	}
	found, _ := c.fleetShare.precedents.Load(historyDigest(c.readAt))
	if p, ok := found.(*precedent); ok && p.credit.Load() > 0 {
		return p
	}
	return nil
}

// HasShortcut implements [driver.Shortcutter].
func (c *conn) HasShortcut() bool { return c.precedent() != nil }

// TakeShortcut implements [driver.Shortcutter].
func (c *conn) TakeShortcut(ctx context.Context, units []driver.Unit, attempt driver.Attempt) (int, error) {
	s := shortcut{precedent: c.precedent(), history: c.readAt}
	if s.precedent == nil {
		return 0, driver.ErrMoved
	}
	s.application = &application{ctx: ctx, conn: c, units: units, terms: attempt, extents: []extent{wide}}
	s.timeout = millis(attempt.LockWait / leastShareOfWait)
	s.writer.out, c.readAt = &s, nil
	for index := range units {
		if err := s.writeTransaction(index); err != nil {
			s.credit.Add(-1)
			return 0, driver.ErrMoved
		}
	}
	err := s.exchange()
	if err == nil {
		s.credit.Add(1)
		return s.committed, nil
	}
	if errors.As(err, new(*failure)) {
		err = c.cleanUp(ctx, "ROLLBACK")
	}
	if err != nil {
		return s.committed, fmt.Errorf("the run was cut off: %w", err)
	}
	s.credit.Add(-1)
	return s.committed, driver.ErrMoved
}

// shortcut is an [output] that takes only plain statements, and sends nothing before the end.
type shortcut struct {
	*application
	*precedent

	// history is what the version table has after the units that are written so far.
	history []driver.Record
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
	s.own(committing, "COMMIT")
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
	unchanged := "coalesce(" + historySQL + ", '') = '" + historyDigest(s.history) + "' AND " + s.sameNeighbours
	s.own(preparing, beginReading)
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
