package postgres

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// output is where a unit's SQL goes: to the server, or into a script.
type output interface {
	// statement takes a statement from a file, and bare takes one that must run outside a transaction.
	statement(sqltext.Statement) error
	bare(sqltext.Statement) error

	// marked takes a statement that may run in the background.
	marked(sqltext.Statement) error

	// own takes pawl's own statements, and the words that an error in them should start with.
	own(doing string, statements ...string)

	// call takes what follows SELECT in a query that is there for its effect.
	call(doing, selection string)

	// expect is called before a statement is written, with what that statement can do. brought is
	// nil for a plain statement. It returns what all the code that can run by now is able to do.
	expect(file string, brought *code, runsCode bool) (code, error)

	// flush runs what has been written so far, if the output runs anything.
	flush() error

	// mayHaveInvalidIndex is false if the database is known to have none.
	mayHaveInvalidIndex() bool

	// reimpose follows a statement that may have changed or reset a setting.
	reimpose(file string, reset bool)

	// pauseFile lets pawl's own work run as the caller between two parts of a
	// file, and endFile ends the file's session.
	pauseFile(file string)
	endFile(file string, another bool)
}

// fileState is what is known of the file whose session is open.
type fileState struct {
	open bool

	// dirty is set if the file may have left something in the session. If only ranCode is
	// set, it can have left no more than a sequence's last value.
	dirty, ranCode bool

	// beyondSet is set if the file may have left more than its SET statements did.
	// computesNames is set if some of what it left cannot be listed.
	beyondSet, computesNames bool

	// altersDefaults is set if the file may have changed the default settings of the database or a role.
	altersDefaults bool

	// named has the objects that the file names, and is kept only for a run in a named
	// schema. written are the custom settings that the file sets.
	named   mentions
	written []string
}

// unitWriter surrounds a unit's statements with what gives each file a session
// of its own, and keeps it in its schema.
type unitWriter struct {
	out      output
	confined confinement
	file     fileState

	// modesSetBy is the last file in this transaction that had a SET CONSTRAINTS.
	modesSetBy string

	// cleared are the custom settings that earlier files have written.
	cleared []string

	// actedOutside is set once a statement may have done something that must not be done twice.
	actedOutside bool

	// defers is set if something may be pending until the commit.
	defers bool

	// alteredDefaults is set once an earlier file may have changed a default of the database
	// or a role, and removedDefaults once a file may have removed one.
	alteredDefaults, removedDefaults bool
}

// write calls run for each step, and adds the SQL that goes between the steps. last is set if no unit follows.
func (w *unitWriter) write(unit driver.Unit, last bool, run func(index int, step driver.Step) error) error {
	w.modesSetBy = ""
	lastNamed := -1
	for i, step := range unit.Steps {
		if step.Name != "" {
			lastNamed = i
		}
	}
	if lastNamed < 0 && w.file.open {
		w.out.pauseFile(recording)
	}
	for i, step := range unit.Steps {
		if w.removedDefaults && step.Name != "" && !w.file.open {
			w.out.own(step.Name, refuseStaleDefaults)
		}
		checked := w.confined != "" && step.Resumes == nil && !unit.Bare
		if checked {
			w.out.call(step.Name, w.confined.before())
		}
		if err := run(i, step); err != nil {
			return err
		}
		w.file.open = step.Continued || step.Name == "" && w.file.open
		more := i < len(unit.Steps)-1
		switch {
		case !more:
			// A deferred check that failed in COMMIT would take the lock down with it.
			w.out.own("checking deferred constraints", "SET CONSTRAINTS ALL IMMEDIATE")
		case w.defers && !w.file.open && w.modesSetBy == "":
			w.out.own(step.Name, runOwnDeferred)
		case w.defers && !w.file.open:
			w.out.own(step.Name, runDeferred)
		}
		if checked && !w.file.named.setsPath {
			w.out.own(step.Name, w.confined.after(w.file.named))
		}
		if w.file.open && i == lastNamed {
			w.out.pauseFile(step.Name)
		}
		if !w.file.open {
			if w.file.dirty {
				w.out.endFile(step.Name, more || !last)
			} else if w.file.ranCode {
				w.out.own(recording, "DISCARD SEQUENCES")
			}
			w.alteredDefaults = w.alteredDefaults || w.file.altersDefaults
			w.cleared, w.file = union(w.cleared, w.file.written...), fileState{}
		}
	}
	return nil
}

func (w *unitWriter) writeStatements(unit driver.Unit, step driver.Step) error {
	if step.Statements == nil {
		return nil
	}
	for statement, err := range step.Statements {
		if err != nil {
			return &driver.StatementError{Message: err.Error(), Err: err}
		}
		if unit.Isolation != "" && statement.StartsWith(dialect, "lock") {
			return &driver.StatementError{Statement: statement, Err: errors.ErrUnsupported,
				Message: "pawl takes this transaction's snapshot before the LOCK, so the file could miss rows: " +
					"leave out the isolation level, and lock every table that must hold still"}
		}
		if err := w.writeStatement(statement, unit.Bare && statement.Kind != sqltext.Setting); err != nil {
			return err
		}
	}
	return nil
}

func (w *unitWriter) writeStatement(statement sqltext.Statement, bare bool) error {
	file := statement.File
	if err := checkStatement(statement); err != nil {
		return &driver.StatementError{Statement: statement, Message: err.Error(), Err: errors.ErrUnsupported}
	}
	brought, err := w.study(statement)
	if err != nil {
		return err
	}

	if w.confined != "" && !w.file.named.setsPath {
		if bare {
			w.out.own(locationOf(statement), w.confined.beforeBare(statement))
		}
		if setvalArgument.MatchString(statement.SQL) && !definesRoutine(statement) {
			w.out.own(locationOf(statement), w.confined.beforeSetval(statement))
		}
	}
	w.refuseCleared(statement, brought)
	if work := indexWorkOf(statement); work != nil && work.Action != dropIndex && statement.Mark == 0 {
		// IF NOT EXISTS would report success over an invalid index.
		if isConcurrent(statement) || sqlparse.Head(statement, dialect, 5).Has("if") && w.out.mayHaveInvalidIndex() {
			w.out.own(file, work.dropInvalid())
		}
	}
	send := w.out.statement
	if bare {
		send = w.out.bare
	} else if statement.Mark > 0 {
		send = w.out.marked
	}
	if err := send(statement); err != nil {
		return err
	}

	switch {
	case brought == nil:
	case statement.StartsWith(dialect, "set constraints"):
		w.modesSetBy = file
	case brought.has(defers) && w.modesSetBy != "" && w.modesSetBy != file:
		w.out.own(file, declareModes)
	}
	if brought != nil && brought.has(keepsState) {
		w.out.reimpose(file, brought.has(resets))
		if brought.has(resets) && w.alteredDefaults && !w.file.altersDefaults {
			w.out.call(file, retakeDefaultsSQL)
		}
	}
	return nil
}

// study returns the code that a statement brings, or nil if it is plain.
func (w *unitWriter) study(statement sqltext.Statement) (*code, error) {
	if w.confined != "" {
		w.file.named.add(statement.SQL)
	}
	// A policy's CALL round a plain statement runs only routines whose code is known.
	isCall := statement.Wraps != nil && statement.StartsWith(dialect, "call")
	if isCall && isPlain(*statement.Wraps) || isPlain(statement) {
		// Even an INSERT of values runs code: the defaults and checks of its table.
		return nil, w.expect(statement.File, nil, isCall || statement.StartsWith(dialect, "insert"))
	}
	brought := codeIn(statement.SQL)
	w.file.written = union(slices.Clip(w.file.written), brought.written...)
	lasting, isSet := brought, statement.Kind == sqltext.Setting || setsConstant(statement)
	if !statement.Written().StartsWith(dialect, "do") {
		lasting.abilities &^= executesUnseen // Defining a routine runs nothing.
	}
	if statement.Line == 0 || !brought.has(defines) {
		lasting.abilities &^= sharesTypes // A policy's own routines end with the run, and a block's variables with it.
	}
	if isSet {
		lasting.abilities &^= keepsState // No later statement can call a SET.
	}
	return &brought, w.expect(statement.File, &lasting, !isSet)
}

func (w *unitWriter) expect(file string, brought *code, runsCode bool) error {
	all, err := w.out.expect(file, brought, runsCode)
	w.defers = all.has(defers)
	if brought != nil && brought.has(altersDefaults) {
		w.file.altersDefaults, w.removedDefaults = true, w.removedDefaults || brought.has(resets)
	}
	mayLoseEarlierLock := w.file.open && w.file.beyondSet && all.has(unlocks)
	if err == nil && !w.actedOutside && runsCode && (all.has(actsOutside) || mayLoseEarlierLock) {
		// What comes before this statement can still give way, and be tried again.
		err = w.out.flush()
		w.actedOutside = err == nil
	}
	w.file.ranCode = w.file.ranCode || runsCode
	w.file.dirty = w.file.dirty || brought != nil || all.has(keepsState)
	w.file.beyondSet = w.file.beyondSet || runsCode && all.has(keepsState)
	w.file.computesNames = w.file.computesNames || runsCode && all.has(computesNames)
	return err
}

// refuseCleared stops a statement from reading a custom setting that only an earlier file has set. The
// server can only reset such a setting to the empty string, where a new session would give NULL.
func (w *unitWriter) refuseCleared(statement sqltext.Statement, brought *code) {
	if brought == nil || definesRoutine(statement) ||
		statement.StartsWith(dialect, "create policy", "alter policy", "create view", "create or replace") {
		return
	}
	for _, name := range brought.read {
		setOnlyEarlier := slices.Contains(w.cleared, name) && !slices.Contains(w.file.written, name)
		if setOnlyEarlier && !strings.Contains(strings.ToLower(statement.SQL), "nullif") {
			w.out.own(locationOf(statement), raiseIf(currentValue(name)+" = ''", fmt.Sprintf(
				"%s ended with the earlier file that set it, and now reads as '' in place of NULL: "+
					"set it in this file, or write nullif(current_setting(%s, true), '')",
				name, quoteText(name)), pawlRefuses))
		}
	}
}

func definesRoutine(s sqltext.Statement) bool {
	return s.StartsWith(dialect, "create function", "create procedure",
		"create or replace function", "create or replace procedure")
}

func locationOf(statement sqltext.Statement) string {
	return (&driver.StatementError{Statement: statement.Written()}).Location()
}

// checkStatement refuses a statement that would undo what pawl relies on in the session.
func checkStatement(statement sqltext.Statement) error {
	switch head := sqlparse.Head(statement, dialect, 5); {
	case head.At("discard", "all"):
		return errors.New("this would drop pawl's lock and the client's prepared statements: remove it")
	case head.At("set") && head.Has("standard_conforming_strings"):
		if slices.Contains([]string{"off", "false", "no", "0"}, strings.ToLower(head[len(head)-1].Value())) {
			return errors.New("files are read with standard_conforming_strings on: " +
				"remove this, and write E'…' where a backslash escapes")
		}
	}
	return nil
}

// statementsOf yields the steps' statements as written. It is for looking only: an
// error in reading comes again when the step is sent.
func statementsOf(steps ...driver.Step) iter.Seq[sqltext.Statement] {
	return func(yield func(sqltext.Statement) bool) {
		for _, step := range steps {
			if step.Statements == nil {
				continue
			}
			for statement, err := range step.Statements {
				if err != nil || !yield(statement.Written()) {
					return
				}
			}
		}
	}
}
