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
		fmt.Fprint(s, sqlledger.Comment(note))
	}
	if len(script.Units) == 0 {
		return s.Flush()
	}
	fmt.Fprint(s, sqlledger.Comment("Run it as mysql DATABASE < FILE. With --force or source, the shell would carry on after an error."))
	if script.From != nil {
		s.expected = sqlledger.Expect(s.tables, script.From)
	}
	if script.Ledger.Schema != "" {
		fmt.Fprint(s, "CREATE DATABASE IF NOT EXISTS "+dialect.QuoteName(schema)+";\n")
	}
	s.openSession(true)
	for _, unit := range script.Units {
		if err := s.unit(unit); err != nil {
			return err
		}
	}
	return s.Flush()
}

// shellCommands are the first words that the shell would act on by itself.
var shellCommands = strings.Fields(`charset clear connect costs edit ego exit go help nopager notee nowarning pager print prompt
	query_attributes quit rehash resetconnection sandbox source ssl_session_data_print status system tee warnings`)

// hasShellEscape finds a backslash outside quotes, other than in \N for NULL.
func hasShellEscape(text string) bool {
	if !strings.Contains(text, `\`) {
		return false
	}
	for token := range dialect.Tokens(text) {
		if token.Kind == sqltext.CodeComment && hasShellEscape(token.Value()) ||
			token.Is(`\`) && !strings.HasPrefix(text[token.Offset:], `\N`) {
			return true
		}
	}
	return false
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
	fmt.Fprint(s, "SET NAMES utf8mb4;\n")
	if s.schema != "" {
		fmt.Fprint(s, "USE "+dialect.QuoteName(s.schema)+";\n")
	}
	own := fmt.Sprintf("CONCAT('pawl:', LEFT(SHA2(LOWER(DATABASE()), 256), 32), ':%d')", s.script.Ledger.LockKey)
	for _, name := range append([]string{own}, otherLockNames(s.script.Ledger)...) {
		s.require("GET_LOCK("+name+", 3600)", "another migration held the lock for an hour")
	}
	fmt.Fprint(s, "SET SESSION lock_wait_timeout = "+wholeSeconds(s.script.LockWait)+";\n")
	for i, table := range s.tables {
		if first {
			fmt.Fprint(s, table.Create()+";\n")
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
		fmt.Fprint(s, "\nconnect;\n")
		s.changedSession = false
		s.openSession(false)
	}
	writes := sqlledger.Writes(s.tables, unit.Changes)
	const begin, commit = "SET autocommit = 0;\n", "COMMIT;\nSET autocommit = 1;\n"
	fmt.Fprintln(s)
	if !unit.Bare {
		fmt.Fprint(s, begin)
	}
	for _, step := range unit.Steps {
		if step.Name != "" && !s.open {
			fmt.Fprint(s, sqlledger.Comment(step.Name))
		}
		if err := sqlledger.EachStatement(step, s.statement); err != nil {
			return err
		}
		s.open = !sqlledger.EndsFile(step, s.open)
	}
	if unit.Bare && len(writes) > 1 {
		fmt.Fprint(s, begin)
	}
	for _, write := range writes {
		fmt.Fprint(s, write+";\n")
	}
	if !unit.Bare || len(writes) > 1 {
		fmt.Fprint(s, commit)
	}
	if s.expected != nil {
		s.expected.Advance(unit.Changes)
	}
	return nil
}

func (s *scribe) statement(statement sqltext.Statement) error {
	head := words(statement)
	if sqlledger.IsAny(head[0], shellCommands...) || head[0].Is("?") || hasShellEscape(statement.SQL) {
		return sqlledger.NotSQL(statement)
	}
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
		fmt.Fprint(s, text+";\n")
		return nil
	}
	delimiter := "//pawl"
	for n := 0; strings.Contains(text, delimiter); n++ {
		delimiter = fmt.Sprintf("//%dpawl", n)
	}
	fmt.Fprintf(s, "DELIMITER %s\n%s\n%[1]s\nDELIMITER ;\n", delimiter, text)
	return nil
}
