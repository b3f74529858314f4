package stepwise

import (
	"cmp"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// part is the statements from first up to end, which commit together. Its
// BEGIN and COMMIT are among them, and are not sent.
type part struct {
	first, end int

	// bare is set if the part runs outside any transaction. It then sends one statement, and any
	// statements that must directly follow that one.
	bare *driver.Class

	// isolation is the level that the part's transaction asks for, if any.
	isolation string
}

// cut divides a section into parts. There is only one if the section can run in one transaction. It
// sets each statement's Kind to the kind that the backend gives it. noTransaction says whether the section
// asks to run with no transaction.
func cut(statements []sqltext.Statement, backend driver.Backend, noTransaction bool) ([]part, error) {
	c := cutter{statements: statements, commitsImplicitly: !backend.TransactionalDDL, noTransaction: noTransaction}

	// Other tools open a transaction around a file, which a lone COMMIT ends.
	first := slices.IndexFunc(statements, func(s sqltext.Statement) bool {
		return !isSent(s) || s.Kind == sqltext.NonTransactional
	})
	c.inTransaction = !noTransaction && (first < 0 || statements[first].Kind == sqltext.Commit)

	for i := range statements {
		class := backend.Classify(statements[i])
		statements[i].Kind = class.Kind
		if err := c.take(i, class); err != nil {
			return nil, err
		}
	}
	return c.finish(), nil
}

type cutter struct {
	statements                       []sqltext.Statement
	commitsImplicitly, noTransaction bool
	parts                            []part

	// start is where the open part begins, and hasWork is whether that part holds
	// more than settings.
	start   int
	hasWork bool

	// inTransaction is set within a transaction of the file's own.
	// begun is set if a BEGIN opened that, and nothing has committed it since.
	inTransaction, begun bool

	// joined is set after a statement whose transaction the next ones share.
	joined bool

	// isolation is the level that the open part asks for.
	isolation string
}

func (c *cutter) take(i int, class driver.Class) error {
	s := c.statements[i]
	c.joined = c.joined || class.Joins && !c.noTransaction
	switch last := len(c.parts) - 1; {
	case class.Follows && c.start == i && last >= 0 && c.parts[last].bare != nil:
		c.parts[last].end, c.parts[last].bare.Repeatable, c.start = i+1, false, i+1
	case s.Kind == sqltext.Setting:
	case s.Mark > 0 && s.Kind == sqltext.Ordinary:
		// The statements marked for the background end the file, and are recorded in the same commit as the file.
		c.hasWork = true
	case s.Kind == sqltext.Begin:
		// A BEGIN within a transaction either commits that one, or does nothing.
		if c.commitsImplicitly && c.hasWork || c.noTransaction && !c.inTransaction {
			c.close(i)
		}
		if c.inTransaction, c.begun = true, true; class.Isolation != "" {
			c.isolation = class.Isolation
			return nil
		}
		_, err := (&sqltext.Script{Statements: []sqltext.Statement{s, {Kind: sqltext.Commit}}}).InOneTransaction()
		return err
	case s.Kind == sqltext.TransactionControl:
		return s.Refuse("this statement would interfere with the transaction that records the migration").
			Advise("remove it (a file may use BEGIN, COMMIT and savepoints)")
	case s.Kind == sqltext.Commit:
		c.close(i + 1)
		c.inTransaction, c.begun, c.joined = false, false, false
	case class.MayCommit && c.begun:
		c.hasWork = true
	case s.Kind == sqltext.NonTransactional && c.inTransaction && !c.commitsImplicitly:
		return s.Refuse("this statement cannot run inside a transaction, and the file has opened one").
			Advise("move it after the COMMIT")
	case s.Kind == sqltext.NonTransactional, c.noTransaction && !c.inTransaction:
		c.close(i)
		c.parts = append(c.parts, part{first: c.start, end: i + 1, bare: new(class)})
		c.start, c.begun, c.joined = i+1, false, false
	case c.inTransaction || c.joined:
		c.hasWork, c.isolation = true, cmp.Or(class.Isolation, c.isolation)
	default:
		c.close(i + 1)
	}
	return nil
}

// close ends the open part, unless it has nothing to send.
func (c *cutter) close(end int) {
	if slices.ContainsFunc(c.statements[c.start:end], isSent) {
		c.parts = append(c.parts, part{first: c.start, end: end, isolation: c.isolation})
		c.start, c.hasWork, c.isolation = end, false, ""
	}
}

// finish commits a transaction that the file leaves open, as other tools do when
// they record the version. Settings at the end of a file join its last transaction.
func (c *cutter) finish() []part {
	end := len(c.statements)
	if len(c.parts) == 0 {
		return []part{{end: end, isolation: c.isolation}}
	}
	if c.hasWork || c.noTransaction || c.parts[len(c.parts)-1].bare != nil {
		c.close(end)
	}
	c.parts[len(c.parts)-1].end = end
	return c.parts
}

func isSent(s sqltext.Statement) bool { return s.Kind != sqltext.Begin && s.Kind != sqltext.Commit }

// sent returns a copy of the statements, without BEGIN and COMMIT.
func sent(statements []sqltext.Statement) []sqltext.Statement {
	return slices.DeleteFunc(slices.Clone(statements), func(s sqltext.Statement) bool { return !isSent(s) })
}
