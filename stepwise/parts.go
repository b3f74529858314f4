package stepwise

import (
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/sqltext"
)

// part is the statements from first up to end, which commit together. Its
// BEGIN and COMMIT are among them, and are not sent.
type part struct {
	first, end int

	// bare is the index of the part's one statement that runs outside a
	// transaction, after any settings.
	bare int
}

const noStatement = -1

// cut divides a section into parts: one, if it can run in one transaction. It
// first sets each statement's Kind to what it means here.
func cut(statements []sqltext.Statement, dialect sqltext.Dialect, marked bool) ([]part, error) {
	for i := range statements {
		if s := statements[i]; s.Kind == sqltext.TransactionControl && hasWord(s, dialect, "pawl") {
			return nil, refuse(s, "the savepoint called pawl is pawl's own: choose another name")
		}
		statements[i].Kind = kindOf(statements[i], dialect)
	}
	c := cutter{statements: statements, dialect: dialect, marked: marked}

	// Other tools open a transaction around a file, which a lone COMMIT ends.
	first := slices.IndexFunc(statements, func(s sqltext.Statement) bool { return s.Kind != sqltext.Ordinary && s.Kind != sqltext.Setting })
	c.inGroup = !marked && (first < 0 || statements[first].Kind == sqltext.Commit)

	for i := range statements {
		if err := c.take(i); err != nil {
			return nil, err
		}
	}
	return c.finish(), nil
}

type cutter struct {
	statements []sqltext.Statement
	dialect    sqltext.Dialect
	marked     bool
	parts      []part

	// The statements from start to pendingEnd wait for their part to be closed.
	start, pendingEnd int

	// inGroup is set within a transaction of the file's own.
	inGroup bool

	// bound is set after a statement outside those whose effect would end with a
	// commit. What follows shares its transaction, as in a file sent as one query.
	bound bool
}

func (c *cutter) take(i int) error {
	s := c.statements[i]
	c.bound = c.bound || !c.inGroup && !c.marked && c.dialect == sqltext.Postgres && lastsForTransaction(s)
	switch {
	case s.Kind == sqltext.Setting:
	case s.Kind == sqltext.Begin:
		// To PostgreSQL a second BEGIN is nothing, and to MySQL it is a commit.
		if c.dialect != sqltext.Postgres || !c.inGroup && !c.bound {
			c.closePending()
		}
		c.inGroup = true
		_, err := (&sqltext.Script{Statements: []sqltext.Statement{s, {Kind: sqltext.Commit}}}).InOneTransaction()
		return err
	case s.Kind == sqltext.TransactionControl:
		return refuse(s, "this statement would interfere with the transaction that records the migration: remove it (a file may use BEGIN, COMMIT and savepoints)")
	case s.Kind == sqltext.Commit:
		if c.pendingEnd > c.start {
			c.close(i+1, noStatement)
		}
		c.inGroup, c.bound = false, false
	case s.Kind == sqltext.NonTransactional && c.inGroup && c.dialect != sqltext.MySQL:
		return refuse(s, "this statement cannot run inside a transaction, and the file has opened one: move it after the COMMIT")
	case s.Kind == sqltext.NonTransactional, c.marked && !c.inGroup && mayNeedNoTransaction(s, c.dialect):
		c.closePending()
		c.close(i+1, i)
		c.bound = false
	case c.inGroup || c.bound || c.sharesTransaction():
		c.pendingEnd = i + 1
	default:
		c.close(i+1, noStatement)
	}
	return nil
}

// sharesTransaction is whether neighbouring statements outside the file's own
// transactions commit together. On SQLite they must, since foreign keys do not
// hold half-way through a table's rebuild.
func (c *cutter) sharesTransaction() bool {
	return c.dialect == sqltext.SQLite || c.dialect == sqltext.MySQL && !c.marked
}

func (c *cutter) close(end, bare int) {
	c.parts = append(c.parts, part{first: c.start, end: end, bare: bare})
	c.start = end
}

func (c *cutter) closePending() {
	if c.pendingEnd > c.start {
		c.close(c.pendingEnd, noStatement)
	}
}

// finish finds a place for the settings and the COMMIT that end a file. A
// transaction that the file leaves open commits, as it does with other tools
// when they record the version.
func (c *cutter) finish() []part {
	c.closePending()
	last := len(c.parts) - 1
	if last < 0 || c.parts[last].bare != noStatement && slices.ContainsFunc(c.statements[c.start:], isSent) {
		c.close(len(c.statements), noStatement)
	} else {
		c.parts[last].end = len(c.statements)
	}
	return c.parts
}

func isSent(s sqltext.Statement) bool { return s.Kind != sqltext.Begin && s.Kind != sqltext.Commit }

func refuse(s sqltext.Statement, reason string, args ...any) error {
	line, column, text := s.Position(0)
	return &sqltext.Error{File: s.File, Line: line, Column: column, Text: text, Reason: fmt.Sprintf(reason, args...)}
}
