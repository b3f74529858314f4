package postgres

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// WriteScript implements [driver.Scripter].
func (backend) WriteScript(w io.Writer, script driver.Script) error {
	if err := checkNames(script.Ledger); err != nil {
		return err
	}
	for _, unit := range script.Units {
		for _, step := range unit.Steps {
			if step.Func != nil {
				return fmt.Errorf("%s is written in Go, so no script can run it: migrate from the program", step.Name)
			}
		}
	}

	out := scriptOutput{bufio.NewWriter(w)}
	for _, note := range script.Notes {
		out.comment(note)
	}
	if len(script.Units) == 0 {
		return out.Flush()
	}
	if !script.PlainSQL {
		out.line("\n\\set ON_ERROR_STOP on\n\\set ON_ERROR_ROLLBACK off\n\\set AUTOCOMMIT on")
	}
	s := newScripting(out, script)
	for i := range script.Units {
		if err := s.writeUnit(i); err != nil {
			return err
		}
	}
	return out.Flush()
}

type scripting struct {
	driver.Script
	out    scriptOutput
	tables versionTables
}

func newScripting(out scriptOutput, script driver.Script) *scripting {
	tables := versionTables{ledger: script.Ledger, shapes: make([]shape, len(script.Ledger.Tables)), scripted: true}
	tables.schema = script.Ledger.Schema
	if script.From != nil {
		tables.schema = script.From.Schema
		for i, table := range script.From.Tables {
			if table.Exists {
				tables.shapes[i] = narrow
			}
		}
	}
	return &scripting{Script: script, out: out, tables: tables}
}

func (s *scripting) writeUnit(i int) error {
	unit, out := s.Units[i], s.out
	crossesCommits := len(s.Units) > 1 || unit.Bare
	out.line("")
	out.own("", begin, "SET LOCAL client_encoding = 'UTF8'", "SET LOCAL standard_conforming_strings = on")
	if i == 0 {
		s.writeLock(crossesCommits)
	}
	w := stepWriter{out: out, meter: meter{wait: s.LockWait}, left: new(leftovers)}
	out.own("", "SET LOCAL lock_timeout = "+millis(s.LockWait))
	if s.Ledger.Schema == "" && slices.Contains(s.tables.shapes, absent) {
		out.call("", decideComment)
	}
	out.call("", s.pinPath(local))
	if len(unit.Changes) > 0 {
		out.own("", s.tables.createEarly(s.tables.shapes)...)
	}

	for _, step := range unit.Steps {
		if step.Name != "" {
			out.line("")
			out.comment(step.Name)
		}
		write := w.write
		if unit.Bare {
			write = s.writeBare
		}
		if err := write(step); err != nil {
			return err
		}
	}

	out.line("")
	w.record(&s.tables, unit.Changes, s.tables.shapes)
	out.own("", "COMMIT")
	if crossesCommits && i == len(s.Units)-1 {
		out.call("", onKeys(s.Ledger, "pg_advisory_unlock"))
	}
	return nil
}

// A script works out the comment of a new table's home for itself: there is one
// if the path starts with a schema that is not the current one.
const (
	scriptsComment = "current_setting('pawl.comment')"
	decideComment  = `set_config('pawl.comment', CASE WHEN current_schema() NOT IN (current_user,
  btrim(split_part(replace(current_setting('search_path'), '"$user",', ''), ',', 1), ' "'))
  THEN '` + installedWith + `' || current_setting('search_path') ELSE '' END, true)`
)

// pinPath puts the tables' schema first where a run would.
func (s *scripting) pinPath(scope scope) string {
	if s.tables.schema == "" {
		return ""
	}
	path := pathTo(s.tables.schema)
	if s.Ledger.Schema == "" && !s.Ledger.StayInSchema {
		path.when = "current_schema() = current_user"
	}
	return path.set(scope)
}

func (s *scripting) writeLock(crossesCommits bool) {
	function := "pg_try_advisory_xact_lock"
	if crossesCommits {
		function = "pg_try_advisory_lock"
	}
	// A script that queued would find the database moved, or deadlock with an
	// index build, so it stops at once.
	s.out.own("", block("\n  IF false IN ("+onKeys(s.Ledger, function)+") THEN\n"+
		"    RAISE EXCEPTION 'another process holds the migration lock: let it finish, and try again';\n  END IF;\n"))
	if s.Ledger.Schema != "" && slices.Contains(s.tables.shapes, absent) {
		s.out.own("", s.tables.createSchema())
	}
	if s.From == nil {
		return
	}
	for i, table := range s.Ledger.Tables {
		s.out.own("", s.expect(table, s.From.Tables[i].Records))
	}
}

// expect stops the script unless the table is as the plan found it. A history
// that an older build wrote may lack its early rows, so the count is compared
// only where migrations can come out of order.
func (s *scripting) expect(table driver.Table, records []driver.Record) string {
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
		moved = fmt.Sprintf("(SELECT (coalesce(max(version), 0), count(*)) <> (%d, %d) FROM %s WHERE version >= 0)", max(version, 0), len(migrations), name)
	}

	stop := "RAISE EXCEPTION 'the database has moved since this script was written: % is not at version %', " +
		quoteText(table.Name) + ", " + strconv.FormatInt(max(version, 0), 10) + " USING HINT = 'Write the plan again.';"
	whenMissing := ""
	if len(records) > 0 {
		whenMissing = "  ELSE\n    " + stop + "\n"
	}
	return block("\n  IF EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = " + schema + " AND c.relname = " + quoteText(table.Name) + ") THEN\n" +
		"    IF " + moved + " THEN\n      " + stop + "\n    END IF;\n" + whenMissing + "  END IF;\n")
}

// writeBare leaves the transaction for the step, and opens another for its record.
func (s *scripting) writeBare(step driver.Step) error {
	s.out.own("", "COMMIT", "SET client_encoding = 'UTF8'")
	changed := []string{"client_encoding"}
	if s.tables.schema != "" {
		s.out.call("", s.pinPath(sessionWide))
		changed = append(changed, "search_path")
	}
	for statement, err := range step.Statements {
		if err != nil {
			return err
		}
		_ = s.out.statement(statement) // Flush reports it
		if statement.Kind == sqltext.Setting {
			changed = append(changed, statement.Settings()...)
		}
	}
	for _, name := range slices.Backward(changed) {
		if name != "all" {
			s.out.own("", "RESET "+quoteName(name))
		}
	}
	s.out.own("", begin)
	return nil
}

// scriptOutput is an [output]. Its Flush reports any error in writing.
type scriptOutput struct{ *bufio.Writer }

func (o scriptOutput) line(text string) { _, _ = o.WriteString(text + "\n") }

// comment escapes a line break, after which a name would be taken for SQL.
func (o scriptOutput) comment(text string) {
	if strings.ContainsFunc(text, unicode.IsControl) {
		text = strconv.Quote(text)
	}
	o.line("-- " + text)
}

func (o scriptOutput) statement(statement sqltext.Statement) error {
	o.own("", insertAt(statement.SQL, psqlVariables(statement), " "))
	return nil
}

// psqlVariables returns the offset of each name straight after a colon, as in
// a[1:port], where psql would put in its variable of that name.
func psqlVariables(statement sqltext.Statement) (offsets []int) {
	if !strings.Contains(statement.SQL, ":") {
		return nil
	}
	var previous sqltext.Token
	for token := range statement.Tokens(dialect) {
		if previous.Is(":") && token.Offset == previous.Offset+1 && token.Kind != sqltext.Symbol && token.Kind != sqltext.Number {
			offsets = append(offsets, token.Offset)
		}
		previous = token
	}
	return offsets
}

func (o scriptOutput) own(_ string, statements ...string) {
	for _, statement := range statements {
		_, _ = o.WriteString(statement)
		o.line(";")
	}
}

// call uses PERFORM, so that psql prints no table of results.
func (o scriptOutput) call(_, selection string) {
	if selection != "" {
		o.own("", block("PERFORM "+selection+";"))
	}
}
