package mysql

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// WriteScript writes for "mysql DATABASE < script", which stops at the first error.
func (database) WriteScript(w io.Writer, script driver.Script) error {
	if err := sqlledger.Scriptable(script); err != nil {
		return err
	}
	if script.PlainSQL {
		return fmt.Errorf("a script for MySQL needs the shell's own commands: %w", errors.ErrUnsupported)
	}
	schema := script.Ledger.Schema
	if schema == "" && script.From != nil {
		schema = script.From.Schema
	}
	s := scribe{Writer: bufio.NewWriter(w), script: script, schema: schema, tables: flavor.Tables(schema, script.Ledger)}
	for _, note := range script.Notes {
		s.WriteString(sqlledger.Comment(note))
	}
	if len(script.Units) == 0 {
		return s.Flush()
	}
	s.WriteString(sqlledger.Comment("Run it as mysql DATABASE < FILE. With --force or source, the shell would carry on after an error."))
	if script.From != nil {
		s.expected = sqlledger.Expect(s.tables, script.From)
	}
	if script.Ledger.Schema != "" {
		s.WriteString("CREATE DATABASE IF NOT EXISTS " + dialect.QuoteName(schema) + ";\n")
	}
	s.openSession(true)
	for _, unit := range script.Units {
		if err := s.unit(unit); err != nil {
			return err
		}
	}
	return s.Flush()
}

type scribe struct {
	*bufio.Writer
	script   driver.Script
	schema   string
	tables   []sqlledger.Table
	expected *sqlledger.Expected

	// What the current file has done.
	open, changedSession bool
}

// openSession takes the lock, which the shell releases as it exits.
func (s *scribe) openSession(first bool) {
	s.WriteString("SET NAMES utf8mb4;\n")
	if s.schema != "" {
		s.WriteString("USE " + dialect.QuoteName(s.schema) + ";\n")
	}
	own := fmt.Sprintf("CONCAT('pawl:', LEFT(SHA2(LOWER(DATABASE()), 256), 32), ':%d')", s.script.Ledger.LockKey)
	for _, name := range append([]string{own}, otherLockNames(s.script.Ledger)...) {
		s.require("GET_LOCK("+name+", 3600)", "another migration held the lock for an hour")
	}
	s.WriteString("SET SESSION lock_wait_timeout = " + wholeSeconds(s.script.LockWait) + ";\n")
	for i, table := range s.tables {
		if first {
			s.WriteString(table.Create() + ";\n")
		} else if s.expected != nil {
			s.require(s.expected.AsMany(i), sqlledger.Moved)
		}
	}
	if first && s.expected != nil {
		s.require(s.expected.Exactly(), sqlledger.Moved)
	}
}

// require stops the script with an error that quotes the message. SIGNAL can be
// made conditional only inside a routine.
func (s *scribe) require(condition, message string) {
	fmt.Fprintf(s, "SET @pawl_ok = %s;\nSET SESSION sql_mode = IF(@pawl_ok, @@sql_mode, %s);\n", condition, dialect.QuoteText(message))
}

func (s *scribe) unit(unit driver.Unit) error {
	// Only a new session is sure to be rid of a file's settings.
	if s.changedSession && !s.open && len(unit.Steps) > 0 {
		s.WriteString("\nconnect;\n")
		s.changedSession = false
		s.openSession(false)
	}
	writes := sqlledger.Writes(s.tables, unit.Changes)
	const begin, commit = "SET autocommit = 0;\n", "COMMIT;\nSET autocommit = 1;\n"
	if s.WriteString("\n"); !unit.Bare {
		s.WriteString(begin)
	}
	for _, step := range unit.Steps {
		if step.Name != "" && !s.open {
			s.WriteString(sqlledger.Comment(step.Name))
		}
		if err := sqlledger.EachStatement(step, s.statement); err != nil {
			return err
		}
		s.open = !sqlledger.EndsFile(step, s.open)
	}
	if unit.Bare && len(writes) > 1 {
		s.WriteString(begin)
	}
	for _, write := range writes {
		s.WriteString(write + ";\n")
	}
	if !unit.Bare || len(writes) > 1 {
		s.WriteString(commit)
	}
	if s.expected != nil {
		s.expected.Advance(unit.Changes)
	}
	return nil
}

func (s *scribe) statement(statement sqltext.Statement) error {
	head := words(statement)
	if head[0].Is("use") && s.schema == "" {
		return fmt.Errorf("%s:%d: a script cannot follow USE unless it knows the database to come back to: plan from a connection, or name the schema",
			statement.File, statement.Line)
	}
	_, temporary := temporaryTable(head)
	if effectOf(head).maySet() || locksTables(head) || temporary != "" || len(userVariableResets(statement.SQL)) > 0 {
		s.changedSession = true
	}

	text := withVersionTables(statement, s.tables, slices.Repeat([]bool{true}, len(s.tables)))
	if !strings.Contains(text, ";") {
		s.WriteString(text + ";\n")
		return nil
	}
	delimiter := "//pawl"
	for n := 0; strings.Contains(text, delimiter); n++ {
		delimiter = fmt.Sprintf("//%dpawl", n)
	}
	fmt.Fprintf(s, "DELIMITER %s\n%s\n%[1]s\nDELIMITER ;\n", delimiter, text)
	return nil
}
