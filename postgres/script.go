package postgres

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqlscript"
	"github.com/pawlmigrate/pawl/postgres/internal/background"
	"github.com/pawlmigrate/pawl/sqltext"
)

// WriteScript implements [driver.Scripter].
func (backend) WriteScript(w io.Writer, script driver.Script) error {
	if err := checkNames(script.Ledger); err != nil {
		return err
	}
	opened, err := sqlscript.Open(w, script)
	if err != nil {
		return err
	}
	s := newScripting(opened)
	if len(script.Units) > 0 && !script.PlainSQL {
		s.Line("\n\\set ON_ERROR_STOP on\n\\set ON_ERROR_ROLLBACK off\n\\set AUTOCOMMIT on")
	}
	for i := range script.Units {
		if err := s.writeUnit(i); err != nil {
			return err
		}
	}
	return s.Flush()
}

// scripting is the [output] that writes a script.
type scripting struct {
	*sqlscript.Writer
	tables versionTables
	writer unitWriter

	// scope is how long pawl's settings last. Plain SQL is one transaction in somebody
	// else's session, so there they are local.
	scope scope

	// code is what the statements so far can do. untimed is set while lock_timeout is off because of that code.
	code    code
	untimed bool

	// step is the one being written, and recorded are its unit's marked statements so far.
	step     driver.Step
	recorded []background.Recording
}

func newScripting(script *sqlscript.Writer) *scripting {
	tables := versionTables{
		ledger:   script.Ledger,
		schema:   script.Ledger.Schema,
		extents:  make([]extent, len(script.Ledger.Tables)),
		scripted: true,
	}
	if script.From != nil {
		tables.schema = script.From.Schema
		for i, table := range script.From.Tables {
			if table.Exists {
				tables.extents[i] = narrow
			}
		}
	}
	s := &scripting{Writer: script, tables: tables, scope: sessionWide}
	s.writer = unitWriter{out: s, confined: confinement(script.Ledger.Schema)}
	if script.PlainSQL {
		s.scope, s.writer.confined = local, ""
	}
	return s
}

func (s *scripting) writeUnit(i int) error {
	unit, last := s.Units[i], i == len(s.Units)-1
	s.Line("")
	s.Send("BEGIN ISOLATION LEVEL " + cmp.Or(unit.Isolation, readCommitted))
	if i == 0 {
		s.writeOpening()
		s.expectNoWork()
	}
	if s.Ledger.Schema == "" && slices.Contains(s.tables.extents, absent) {
		s.call("", decideComment)
	}
	if len(unit.Changes) > 0 {
		s.Send(s.tables.createEarly(s.tables.extents)...)
	}
	err := s.writer.write(unit, last, func(_ int, step driver.Step) error {
		if s.step = step; step.Name != "" {
			s.Line("")
			s.Comment(step.Name)
		}
		if step.Resumes != nil {
			return s.writer.resume(step.Name, step.Resumes, nil)
		}
		if step.Declares && len(s.recorded) > 0 {
			before, after := s.tables.workTable().TemplateGuardSQL()
			s.Send(before)
			defer s.Send(after)
		}
		return s.writer.writeStatements(unit, step)
	})
	if err != nil {
		return err
	}

	if s.Line(""); len(s.recorded) > 0 {
		s.Send(background.KeepsOrderSQL)
	}
	s.Send(s.tables.write(unit.Changes, s.tables.extents, &sqlledger.Accountant{Role: loginRole})...)
	if len(s.recorded) > 0 {
		s.Send("COMMIT")
		if err := s.writeWork(); err != nil {
			return err
		}
		s.Send(beginReading)
	}
	if last && !s.PlainSQL {
		s.call("", s.tables.locks().call("pg_advisory_xact_lock")+", "+s.tables.locks().call("pg_advisory_unlock"))
		s.Send("RESET lock_timeout", "RESET search_path")
	}
	s.Send("COMMIT")
	return nil
}

// A script works out a new table's comment for itself: there is one
// if the path starts with a schema that is not the current one.
const decideComment = `set_config('pawl.comment', CASE WHEN current_schema() NOT IN (current_user,
  btrim(split_part(replace(current_setting('search_path'), '"$user",', ''), ',', 1), ' "'))
  THEN '` + installedWith + `' || current_setting('search_path') ELSE '' END, true)`

func commentInScript(table string) string {
	return block("IF current_setting('pawl.comment') <> '' THEN " +
		"EXECUTE format('COMMENT ON TABLE %s IS %L', " + quoteText(table) + ", current_setting('pawl.comment')); END IF;")
}

// timeoutSQL gives the script's lock_timeout. A script has no watcher, so it must
// wait without a limit wherever a stored routine could swallow the timeout.
func (s *scripting) timeoutSQL() string {
	return `CASE WHEN EXISTS (SELECT FROM pg_proc p JOIN pg_language l ON l.oid = prolang ` +
		`WHERE p.oid >= ` + firstUserOID + `
  AND (prosrc ~* '\mexception\M.*\m(others|lock_not_available|object_not_in_prereq|55P03|55000)' ` +
		`OR lanname NOT IN ('sql', 'plpgsql', 'c', 'internal'))) THEN '0' ELSE '` + millis(s.LockWait) + `' END`
}

func (s *scripting) pinsPath() bool {
	return s.tables.schema != "" && (s.Ledger.Schema != "" || s.Ledger.StayInSchema)
}

func (s *scripting) writeOpening() {
	set := "SET "
	if s.PlainSQL {
		set = "SET LOCAL "
	}
	s.Send(set+"client_encoding = 'UTF8'", set+"standard_conforming_strings = on")
	s.writeLock()
	s.call("", setting{name: "lock_timeout", value: s.timeoutSQL()}.set(s.scope))
	s.call("", citusInSequence.set(s.scope))
	if s.pinsPath() {
		s.call("", pathTo(s.tables.schema).set(s.scope))
	}
	if s.PlainSQL {
		s.call("", "set_config('pawl.role', current_setting('role'), true), "+
			"set_config('pawl.path', current_setting('search_path'), true)")
		return
	}
	const blank = "pawl_baseline"
	end := runDeferred + ";\n" + ending{baseline: blank, resetAll: true, takeDefaults: true}.sql()
	s.Line("\n-- Each file has a session of its own. :pawl_end_file takes this one back to what it is now.")
	s.Line("SELECT current_setting('role') AS pawl_role, replace(" + sqltext.DollarQuote(end) +
		", '" + blank + "', quote_literal(" + baselineSQL + ")) AS pawl_end_file \\gset")
}

func (s *scripting) writeLock() {
	function := "pg_try_advisory_lock"
	if s.PlainSQL {
		function = "pg_try_advisory_xact_lock"
	}
	// A script that queued would find the database moved, or deadlock with an
	// index build, so it stops at once.
	s.Send(block("\n  IF false IN (" + s.tables.locks().call(function) + ") THEN\n" +
		"    RAISE EXCEPTION 'another process holds the migration lock: let it finish, and try again';\n  END IF;\n"))
	if s.Ledger.Schema != "" && slices.Contains(s.tables.extents, absent) {
		s.Send(s.tables.createSchema())
	}
	if s.From == nil {
		return
	}
	for i, table := range s.Ledger.Tables {
		s.Send(s.expectVersions(table, s.From.Tables[i].Records))
	}
}

// expectVersions stops the script unless the table is as the plan found it. A history
// that an older build wrote may lack its early rows, so the count is compared
// only where migrations can come out of order.
func (s *scripting) expectVersions(table driver.Table, records []driver.Record) string {
	schema, name := "current_schema()", qualified(s.tables.schema, table.Name)
	if s.tables.schema != "" {
		schema = quoteText(s.tables.schema)
	}
	var version int64
	if len(records) > 0 {
		version = records[len(records)-1].Version
	}
	moved := fmt.Sprintf("(SELECT coalesce(max(version), 0) <> %d FROM %s)", version, name)
	switch table.Layout {
	case driver.SingleRow:
		moved = fmt.Sprintf("(SELECT coalesce(max(schema_version), 0) <> %d FROM %s WHERE id = 1)", version, name)
	case driver.History64:
		migrations := slices.DeleteFunc(slices.Clone(records), func(r driver.Record) bool { return r.Version < 0 })
		moved = fmt.Sprintf("(SELECT (coalesce(max(version), 0), count(*)) <> (%d, %d) FROM %s WHERE version >= 0)",
			max(version, 0), len(migrations), name)
	}

	stop := "RAISE EXCEPTION 'the database has moved since this script was written: % is not at version %', " +
		quoteText(table.Name) + ", " + strconv.FormatInt(max(version, 0), 10) + " USING HINT = 'Write the plan again.';"
	whenMissing := ""
	if len(records) > 0 {
		whenMissing = "  ELSE\n    " + stop + "\n"
	}
	return block("\n  IF EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace " +
		"WHERE n.nspname = " + schema + " AND c.relname = " + quoteText(table.Name) + ") THEN\n" +
		"    IF " + moved + " THEN\n      " + stop + "\n    END IF;\n" + whenMissing + "  END IF;\n")
}
