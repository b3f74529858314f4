package drivertest

import (
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// shadowLog hides the table log from the rest of its session.
const shadowLog = "CREATE TEMPORARY TABLE log (entry VARCHAR(100));"

// part is a unit that runs some of file 1, which goes on after it.
func (f *fixture) part(text string, changes ...driver.Change) driver.Unit {
	step := f.step(1, text)
	step.Continued = true
	return driver.Unit{Steps: []driver.Step{step}, Changes: changes}
}

// classified returns statements as a policy hands them over.
func (f *fixture) classified(text string) []sqltext.Statement {
	f.Helper()
	script, err := f.backend.Dialect.Parse("1.sql", text)
	f.NoError(err)
	for i, statement := range script.Statements {
		script.Statements[i].Kind = f.backend.Classify(statement).Kind
	}
	return script.Statements
}

func aFileIsOneSession(f *fixture) {
	f.createSeen()
	f.createLog()
	s := f.locked()
	f.refused(s, 1, f.part(f.phrases().set+";"+shadowLog), f.part(broken))
	f.apply(s, changes(insert(7)), f.part(f.observe("later part")+logs("temporary")))
	f.refused(s, 0, f.migration(1, broken))
	f.apply(s, f.migration(1, f.observe("last part")), f.migration(2, f.observe("next file")+logs("lasting")))
	f.Equal([]string{"last part", "later part"}, f.sawTheSetting())
	f.Equal([]string{"lasting"}, f.log())
}

// abandon commits the start of a file, and returns what a later run knows of it.
func (f *fixture) abandon(done, rest string) *driver.Resumption {
	f.Helper()
	note := insert(1)
	note.NoteSQL = f.backend.SessionSQL
	f.run(f.part(done, note))
	return &driver.Resumption{
		Done:    f.classified(done),
		Rest:    f.classified(rest),
		Session: f.read().Tables[0].Records[0].Note,
	}
}

func (f *fixture) resuming(from *driver.Resumption) driver.Unit {
	unit := f.part("")
	unit.Steps[0].Resumes = from
	return unit
}

func resumesWithSettingsOrRefuses(f *fixture) {
	f.createSeen()
	f.createLog()
	rest := f.observe("resumed")
	from := f.abandon(f.phrases().set+";"+logs("once"), rest)
	_, err := f.locked().Apply(f.ctx, []driver.Unit{f.resuming(from), f.migration(2, rest)}, unhurried)
	if f.backend.SessionSQL == "" && err != nil {
		f.ErrorIs(err, driver.ErrSessionLost)
		return
	}
	f.NoError(err)
	f.Equal([]string{"resumed"}, f.sawTheSetting())
	f.Equal([]string{"once"}, f.log())
}

func neverResumesWithoutATemporaryTable(f *fixture) {
	f.createLog()
	rest := logs("meant for the temporary table")
	from := f.abandon(shadowLog, rest)
	s := f.locked()
	refusal := f.refused(s, 0, f.resuming(from), f.migration(2, rest))
	f.ErrorIs(&refusal, driver.ErrSessionLost)
	f.Empty(f.log())

	from.Accepted = true
	f.apply(s, f.resuming(from), f.migration(2, logs("accepted")))
	f.Equal([]string{"accepted"}, f.log())
}

func notesAUnitThatIsCutShort(f *fixture) {
	if f.backend.TransactionalDDL {
		f.Skip("a rollback undoes the whole unit")
	}
	f.createLog()
	running := insert(1)
	running.Record.Note = "running"
	unit := f.migration(1, logs("kept")+"CREATE TABLE made (n INTEGER);"+broken)
	unit.IfCutShort = []driver.Change{running}
	f.True(f.refused(f.locked(), 0, unit).Partial)
	f.Equal([]string{"kept"}, f.log())
	f.Equal([]driver.Record{running.Record}, records(f.read().Tables[0]))
}

func inspectsAnInterruptedStatement(f *fixture) {
	s, statement := f.connect(), f.classified(f.phrases().bare)[0]
	inspector, ok := s.Conn.(driver.Inspector)
	note := insert(1)
	if note.NoteSQL = f.backend.Classify(statement).TraceSQL; !ok || note.NoteSQL == "" {
		f.Skip("the driver cannot inspect the statement")
	}
	f.createLog()
	f.run(f.part("", note))
	trace := f.read().Tables[0].Records[0].Note
	inspect := func() driver.Outcome {
		outcome, err := inspector.Inspect(f.ctx, trace)
		f.NoError(err)
		return outcome
	}
	f.lock(s)
	f.Equal(driver.HadNoEffect, inspect())
	f.NoError(s.Unlock(f.ctx))
	f.exec(statement.SQL)
	f.lock(s)
	f.Equal(driver.TookEffect, inspect())
}

func classifiesStatements(f *fixture) {
	if f.backend.Classifier == nil {
		f.Skip("the driver has no Classifier")
	}
	var kinds []sqltext.StatementKind
	text := "BEGIN; SAVEPOINT s;" + logs("a") +
		"ROLLBACK TO s; ROLLBACK; COMMIT;" + f.phrases().set + ";" + f.phrases().bare
	for _, statement := range f.classified(text) {
		kinds = append(kinds, statement.Kind)
	}
	f.Equal([]sqltext.StatementKind{
		sqltext.Begin, sqltext.Ordinary, sqltext.Ordinary, sqltext.Ordinary, sqltext.TransactionControl,
		sqltext.Commit, sqltext.Setting, sqltext.NonTransactional,
	}, kinds)
}
