package postgres

import (
	"cmp"
	"context"
	"crypto/md5" //nolint:gosec // It only shows whether a table has changed, and the server has md5 built in.
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Most of what a run asks the server has the same answer for every tenant with the same history. So once
// one of them has been migrated, the others take a shortcut: for each unit, a transaction that takes the
// lock, makes sure of the history, and runs plain statements under short timeouts. Whatever goes wrong
// there is rolled back and not reported. The tenant then gets a usual run.

// shortcutSize keeps a shortcut to one request, so that no transaction of its ever waits for the client.
const shortcutSize = 64 << 10

// errNoShortcut means that the work needs a usual run.
var errNoShortcut = errors.New("the work needs a usual run")

// precedent is what the usual run of one tenant found out.
type precedent struct {
	code code

	// neighbours is a list of the OIDs of the objects in the other schemas on the search path.
	neighbours string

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

// plainHistory returns the records of a state that has nothing else to it. Otherwise it returns nil.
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
	answers, err := c.rows(ctx,
		"SELECT string_agg(oid::text, ',') FROM ("+confinement(c.tables.schema).neighboursSQL()+") neighbours")
	if err == nil { // Without an answer, the next tenant sets the precedent.
		p := &precedent{code: s.code, neighbours: answers[0][0][0]}
		p.credit.Store(firstCredit)
		c.fleetShare.precedents.LoadOrStore(digest, p)
	}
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
	s.writer.out, c.readAt = &s, nil
	for index := range units {
		if err := s.writeUnit(index); err != nil {
			s.credit.Add(-1)
			return 0, driver.ErrMoved
		}
	}
	switch err := s.exchange(); {
	case err == nil:
		s.credit.Add(1)
		return s.committed, nil
	case !errors.As(err, new(*failure)):
		return s.committed, fmt.Errorf("the run was cut off: %w", err)
	}
	if err := c.cleanUp(ctx, "ROLLBACK"); err != nil {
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

func (s *shortcut) writeUnit(index int) error {
	unit := s.units[index]
	isUnusual := func(step driver.Step) bool {
		return step.Name == "" || step.Continued || step.Resumes != nil || step.Mends
	}
	if !onlySQL(unit) || unit.Isolation != "" || slices.ContainsFunc(unit.Steps, isUnusual) {
		return errNoShortcut
	}
	s.lockAndCompare()
	stopwatch := s.newStopwatch(unit)
	finish := func(i int) {
		if i >= 0 && s.terms.Finished != nil {
			s.then(false, func() { s.terms.Finished(index, i) })
		}
	}
	err := s.writer.write(unit, true, func(i int, step driver.Step) error {
		if finish(i - 1); s.terms.Started != nil {
			s.then(true, func() { s.terms.Started(index, i) })
		}
		stopwatch.start(step)
		return s.writer.writeStatements(unit, step)
	})
	if s.neighbours != "" {
		s.require("NOT EXISTS (SELECT FROM pg_lock_status() WHERE pid = pg_backend_pid() " +
			"AND mode NOT IN ('AccessShareLock', 'RowShareLock') " +
			"AND coalesce(relation, objid) = ANY ('{" + s.neighbours + "}'))")
	}
	if err := cmp.Or(err, stopwatch.record(), s.noteChanges(unit.Changes)); err != nil {
		return err
	}
	finish(len(unit.Steps) - 1)
	s.own(committing, "COMMIT")
	s.then(false, func() { s.committed++ })
	return s.checkSize()
}

// lockAndCompare begins a unit's transaction. The comparison is a statement of its own, so that
// it sees all that was committed before the lock was granted.
func (s *shortcut) lockAndCompare() {
	tables := &s.conn.tables
	// With no watcher, the server keeps to the lock budget. A statement that is slow needs a usual run too.
	settings := slices.Concat(asLexed, []setting{
		pathTo(tables.schema),
		{name: "lock_timeout", value: quoteText(millis(s.terms.LockWait / looksPerWait))},
		{name: "statement_timeout", value: quoteText(millis(s.terms.LockWait))},
	})
	s.own(preparing, beginReading)
	s.require("true = ALL (ARRAY["+tables.locks().call("pg_try_advisory_xact_lock")+"])", setAll(settings, local))
	s.call(preparing, "1 / (coalesce("+historySQL+", '') = '"+historyDigest(s.history)+"')::int FROM "+
		qualified(tables.schema, tables.ledger.Tables[0].Name))
}

// require fails the transaction unless a condition holds. The same query can select more.
func (s *shortcut) require(condition string, more ...string) {
	s.call(preparing, strings.Join(append(more, "1 / ("+condition+")::int"), ", "))
}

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
	if escapesCheck && s.neighbours != "" {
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
