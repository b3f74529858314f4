package mysql

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqlscript"
	"github.com/pawlmigrate/pawl/sqltext"
)

// WriteScript writes for "mysql DATABASE < script", which stops at the first error.
func (database) WriteScript(w io.Writer, script driver.Script) error {
	opened, err := sqlscript.Open(w, script)
	if err := cmp.Or(err, refuseSharedUnits(script.Units)); err != nil {
		return err
	}
	if script.PlainSQL {
		return fmt.Errorf("a script for MySQL needs the shell's own commands: %w", errors.ErrUnsupported)
	}
	schema := script.Ledger.Schema
	if schema == "" && script.From != nil {
		schema = script.From.Schema
	}
	s := scribe{Scribe: flavor.NewScribe(opened, schema), schema: schema}
	if len(script.Units) == 0 {
		return s.Flush()
	}
	s.Comment("Run it as mysql DATABASE < FILE. With --force or source, the shell would carry on after an error.")
	if script.Ledger.Schema != "" {
		s.Send("CREATE DATABASE IF NOT EXISTS " + dialect.QuoteName(schema))
	}
	s.openSession()
	s.require("NOT "+workTableExists(script.Ledger, schema), sqlledger.Unfinished)
	for i, unit := range script.Units {
		if !s.open && hasFile(unit) {
			if err := checkFile(script.Units[i:]); err != nil {
				return err
			}
		}
		if err := s.unit(unit); err != nil {
			return err
		}
	}
	return s.Flush()
}

// shellCommands are the first words that the shell would act on by itself.
var shellCommands = strings.Fields(`charset clear connect costs edit ego exit go help nopager notee nowarning
	pager print prompt query_attributes quit rehash resetconnection sandbox source ssl_session_data_print
	status system tee warnings`)

// hasShellEscape reports whether a text has a backslash outside quotes, other than in \N for NULL.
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
	*sqlledger.Scribe
	schema string

	// What the current file has done, as in [fileState].
	open, touched, lockedTables bool

	// used is set once a file has ended that may have left something in the session.
	used bool

	// shortened is set while the lock budget's timeout is in force.
	shortened bool
}

// openSession takes the lock, which the shell releases as it exits.
func (s *scribe) openSession() {
	s.Send("SET NAMES utf8mb4")
	if s.schema != "" {
		s.Send("USE " + dialect.QuoteName(s.schema))
	}
	own := fmt.Sprintf("CONCAT('pawl:', LEFT(SHA2(LOWER(DATABASE()), 256), 32), ':%d')", s.Ledger.LockKey)
	for _, name := range append([]string{own}, otherLockNames(s.Ledger)...) {
		s.require("GET_LOCK("+name+", 3600)", "another migration held the lock for an hour")
	}
	s.CheckUnmoved(func(unmoved string) { s.require(unmoved, sqlledger.Moved) })
}

// require stops the script with an error that quotes the message. SIGNAL can be
// made conditional only inside a routine.
func (s *scribe) require(condition, message string) {
	fmt.Fprintf(s, "SET @pawl_ok = %s;\nSET SESSION sql_mode = IF(@pawl_ok, @@sql_mode, %s);\n",
		condition, dialect.QuoteText(message))
}

func (s *scribe) unit(unit driver.Unit) error {
	// Only a new session is sure to be rid of what a file has left.
	if s.used && len(unit.Steps) > 0 {
		s.Send("\nconnect")
		s.used, s.shortened = false, false
		s.openSession()
	}
	s.Line("")
	began := false
	for _, step := range unit.Steps {
		if step.Name != "" && !s.open {
			s.Comment(step.Name)
		}
		statements, err := sqlledger.Statements(step)
		if err != nil {
			return err
		}
		if step.Resumes != nil {
			if statements, err = replayable(step.Resumes); err != nil {
				return err
			}
		}
		checks, leading := escapeChecks(statements), leadingSettings(statements)
		if stopsLogging(statements[:leading]) {
			s.Send(sqlledger.Writes(s.Tables, unit.IfCutShort)...)
		}
		for i, statement := range statements {
			if i == leading && !began && !unit.Bare && step.Resumes == nil {
				s.begin(unit, statements)
				began = true
			}
			if err := s.statement(statement, checks[i], len(statements) == 1); err != nil {
				return err
			}
		}
		if s.open = !sqlledger.EndsFile(step, s.open); !s.open {
			s.endFile()
		}
	}

	writes := s.Record(unit.Changes)
	if !began && (len(writes) > 1 || s.touched || s.used) {
		s.Send("SET autocommit = 0")
		began = true
	}
	if s.Send(writes...); began {
		s.Send("COMMIT", "SET autocommit = 1")
	}
	return nil
}

// lastingTables asks for a table with no transactions in the current database,
// in one of a list, or in one that the current database's stored code names.
const lastingTables = `EXISTS (SELECT 1 FROM information_schema.SCHEMATA AS s
  JOIN information_schema.TABLES AS t ON t.TABLE_SCHEMA = s.SCHEMA_NAME
  JOIN information_schema.ENGINES AS e ON e.ENGINE = t.ENGINE
  WHERE e.TRANSACTIONS <> 'YES' AND t.TABLE_TYPE <> 'SYSTEM VIEW' AND s.SCHEMA_NAME NOT IN ('performance_schema', 'sys')
  AND (s.SCHEMA_NAME = DATABASE() OR s.SCHEMA_NAME IN (%s) OR EXISTS (SELECT 1 FROM (
    SELECT CAST(ACTION_STATEMENT AS BINARY) AS code
      FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = DATABASE()
    UNION ALL SELECT CAST(ROUTINE_DEFINITION AS BINARY)
      FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()
    UNION ALL SELECT CAST(VIEW_DEFINITION AS BINARY) FROM information_schema.VIEWS WHERE TABLE_SCHEMA = DATABASE()
  ) AS stored_code WHERE LOCATE(CAST(CONCAT(s.SCHEMA_NAME, '.') AS BINARY), REPLACE(code, CHAR(96), '')))))`

// begin writes the unit's caveat, as in [transaction]. Turning autocommit on commits it.
func (s *scribe) begin(unit driver.Unit, statements []sqltext.Statement) {
	s.timeout(false)
	if s.Send("SET autocommit = 0"); len(unit.IfCutShort) == 0 {
		return
	}
	s.Send(sqlledger.Writes(s.Tables, unit.IfCutShort)...)
	databases := map[string]bool{"''": true}
	for _, statement := range statements {
		if (task{effect: effectOf(statement)}).isProgram() {
			// Its ROLLBACK would take the caveat with it.
			s.Send("COMMIT")
			return
		}
		var previous sqltext.Token
		for token := range codeTokens(statement.SQL) {
			if token.Is(".") && previous.IsName() {
				databases[dialect.QuoteText(previous.Value())] = true
			} else if previous.Is("use") && token.IsName() {
				databases[dialect.QuoteText(token.Value())] = true
			}
			previous = token
		}
	}
	s.Send("SET @pawl_lasting = "+fmt.Sprintf(lastingTables, strings.Join(slices.Sorted(maps.Keys(databases)), ", ")),
		"SET autocommit = @pawl_lasting", "SET autocommit = 0")
}

// timeout switches the short lock timeout on or off. It is short only for DDL, which runs no
// handler that could swallow the error.
func (s *scribe) timeout(short bool) {
	if short && !s.shortened {
		s.Send("SET @pawl_tables = @@lock_wait_timeout, lock_wait_timeout = " + wholeSeconds(s.LockWait))
	} else if !short && s.shortened {
		s.Send("SET lock_wait_timeout = @pawl_tables")
	}
	s.shortened = short
}

func (s *scribe) endFile() {
	if s.lockedTables {
		s.Send("UNLOCK TABLES")
	}
	if s.touched {
		if s.Send("SET NAMES utf8mb4, timestamp = DEFAULT"); s.schema != "" {
			s.Send("USE " + dialect.QuoteName(s.schema))
		}
	}
	s.used, s.touched, s.lockedTables = s.used || s.touched, false, false
}

func (s *scribe) statement(statement sqltext.Statement, check escapeCheck, alone bool) error {
	head, effect := firstWords(statement), effectOf(statement)
	if head.AtAny(shellCommands...) || head.At("?") || hasShellEscape(statement.SQL) {
		return sqlscript.NotSQL(statement)
	}
	if head.At("use") && s.schema == "" {
		return fmt.Errorf("%s:%d: a script cannot follow USE unless it knows the database to come back to: "+
			"plan from a connection, or name the schema",
			statement.File, statement.Line)
	}
	s.touched = s.touched || effect.runsCode() || head.AtAny("lock", "flush")
	s.lockedTables = locksTables(statement) || s.lockedTables && !head.At("unlock")
	if s.timeout(alone && effect == changesSchema); check.mode != "" {
		const message = "line %d has a backslash before a quote: that is no escape under this sql_mode"
		s.Send(check.sql(fmt.Sprintf(message, check.statement.Line)))
	}

	text := withVersionTables(statement, s.Tables, slices.Repeat([]bool{true}, len(s.Tables)))
	if !strings.Contains(text, ";") {
		s.Send(text)
		return nil
	}
	delimiter := "//pawl"
	for n := 0; strings.Contains(text, delimiter); n++ {
		delimiter = fmt.Sprintf("//%dpawl", n)
	}
	fmt.Fprintf(s, "DELIMITER %s\n%s\n%[1]s\nDELIMITER ;\n", delimiter, text)
	return nil
}
