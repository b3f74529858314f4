package postgres

import (
	"iter"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// output is where a unit's SQL goes: to the server, or into a script.
type output interface {
	// statement takes one from a file.
	statement(sqltext.Statement) error

	// own takes pawl's, with the words that an error in it should start with.
	own(doing string, statements ...string)

	// call takes what follows SELECT in a query that is there for its effect, or "".
	call(doing, selection string)
}

// stepWriter surrounds a unit's statements with what keeps their settings and
// their lock waits in bounds.
type stepWriter struct {
	out   output
	guard guard
	meter meter

	// codeRan is set when a function may have changed lock_timeout unseen.
	codeRan bool

	// exempt is the last statement's [callsCatchAll], under which it had no timeout.
	exempt string

	// constraintsSetBy is the last file that had a SET CONSTRAINTS, and
	// constraintsDue is set when later ones would feel it.
	constraintsSetBy string
	constraintsDue   bool

	left *leftovers
}

func (w *stepWriter) write(step driver.Step) error {
	file := step.Name
	for statement, err := range step.Statements {
		if err != nil {
			return &driver.StatementError{Message: err.Error(), Err: err}
		}
		file = statement.File
		if err := w.writeStatement(statement); err != nil {
			return err
		}
	}
	w.end(file)
	return nil
}

func (w *stepWriter) writeStatement(statement sqltext.Statement) error {
	names := statement.Written().Settings()
	if err := checkSettings(statement, names); err != nil {
		return &driver.StatementError{Statement: statement, Message: err.Error(), Err: err}
	}
	if statement.Kind == sqltext.Setting && slices.Contains(names, "all") {
		// The author means the file's own settings, and not the connection's.
		w.restore(statement.File, false)
		return nil
	}
	if statement.Kind == sqltext.Setting && statement.HasPrefix(dialect, "set", "temp_buffers") {
		statement.SQL = "SET LOCAL" + statement.SQL[len("SET"):]
	}
	w.confineConstraintModes(statement)

	f := footprintOf(statement.Written().SQL)
	w.left.note(f)
	w.out.call(statement.File, w.guard.save(names, f.runsCode))
	exempt := callsCatchAll(statement)
	// A data file may call one function many times over, and is asked about once.
	plainCall := !f.opaque && len(names) == 0
	stillExempt := exempt == w.exempt && plainCall
	if w.codeRan && f.blocksOthers() || w.exempt != "" && !stillExempt {
		w.out.call(statement.File, w.meter.remaining().set(local))
		w.guard.name("lock_timeout")
		w.codeRan = false
	}
	w.codeRan = w.codeRan || f.runsCode
	metered := w.meter.on && w.meter.mayQueue(f)
	if metered {
		w.out.own(statement.File, w.meter.start(statement.Written()))
	}
	if w.exempt = exempt; exempt != "" && !stillExempt {
		w.out.call(statement.File, setting{name: "lock_timeout", value: "'0'", when: exempt}.set(local))
	}
	if err := w.out.statement(passingTimeouts(statement)); err != nil {
		return err
	}
	if metered {
		w.out.own(statement.File, w.meter.stop())
	}
	if exempt != "" && !plainCall {
		w.out.call(statement.File, w.meter.remaining().set(local))
		w.exempt = ""
	}

	// A file can neither switch the budget off nor change how the rest of it is read.
	for _, imposed := range append([]setting{w.meter.remaining()}, textAsWritten...) {
		if slices.Contains(names, imposed.name) {
			w.out.call(statement.File, imposed.set(local))
		}
	}
	return nil
}

func (w *stepWriter) end(file string) {
	if slices.ContainsFunc(w.guard.named, isWho) && len(w.guard.saved) > len(alwaysGuarded) {
		// Some settings may be the file's role's to change, and not the caller's.
		w.out.own(file, block("PERFORM "+w.guard.restore(false)+"; EXCEPTION WHEN insufficient_privilege THEN NULL;"))
	}
	w.restore(file, true)
	w.guard.saved, w.codeRan = nil, false
}

func (w *stepWriter) restore(file string, who bool) {
	w.out.call(file, w.guard.restore(who))
	w.exempt = ""
	if w.meter.on && len(w.guard.saved) > 0 {
		w.out.call(file, w.meter.remaining().set(local))
	}
}

// record writes the changes to the version tables. They come last, since they
// can block those tables' readers.
func (w *stepWriter) record(tables *versionTables, changes []driver.Change, shapes []shape) {
	// A deferred check that failed in COMMIT would take the lock down with it.
	w.out.own("checking deferred constraints", "SET CONSTRAINTS ALL IMMEDIATE")
	w.out.own("recording the version", tables.write(changes, shapes)...)
}

// statementsBefore yields a unit's statements as written, up to a given one. It
// is for looking only: an error in reading comes again when the step is sent.
func statementsBefore(unit driver.Unit, end sqltext.Statement) iter.Seq[sqltext.Statement] {
	return func(yield func(sqltext.Statement) bool) {
		for _, step := range unit.Steps {
			if step.Statements == nil {
				continue
			}
			for statement, err := range step.Statements {
				if statement = statement.Written(); err != nil || statement == end || !yield(statement) {
					return
				}
			}
		}
	}
}

func statementsOf(unit driver.Unit) iter.Seq[sqltext.Statement] {
	return statementsBefore(unit, sqltext.Statement{})
}
