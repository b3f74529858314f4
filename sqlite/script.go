package sqlite

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// A script has no way to raise an error but to break a constraint.
const guardTable = "CREATE TEMP TABLE pawl_guard (\n" +
	"  unmoved CONSTRAINT \"" + sqlledger.Moved + "\" CHECK (unmoved),\n" +
	"  fault CONSTRAINT \"rows or keys would be left with no parent\" CHECK (fault IS NULL))"

// WriteScript writes for "sqlite3 FILE < script". The script takes on the pool's foreign_keys and the like.
func (d *database) WriteScript(w io.Writer, script driver.Script) error {
	if err := cmp.Or(checkSchema(script.Ledger), sqlledger.Scriptable(script)); err != nil {
		return err
	}
	own, err := d.ownSettings()
	if err != nil {
		return err
	}
	s := scribe{Writer: bufio.NewWriter(w), script: script, tables: flavor.Tables(schema, script.Ledger), own: own}
	s.ownKeys, s.left = own["foreign_keys"] == "1", newLeftovers()
	s.file.wantsKeys = s.ownKeys
	for _, note := range script.Notes {
		fmt.Fprint(s, sqlledger.Comment(note))
	}
	if len(script.Units) == 0 {
		return s.Flush()
	}
	if !script.PlainSQL {
		fmt.Fprintf(s, ".bail on\n.timeout %d\n", script.LockWait.Milliseconds())
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if own[name] == "1" {
			s.write("PRAGMA " + name + " = ON")
		}
	}
	if script.From != nil {
		s.expected = sqlledger.Expect(s.tables, script.From)
	}
	if s.expected != nil && s.expected.None(0) {
		for _, statement := range layOut(script.Units[0]) {
			s.write(statement.SQL)
		}
	}
	s.write(guardTable, createSession)
	for i, unit := range script.Units {
		if err := s.unit(unit, i == 0); err != nil {
			return err
		}
	}
	s.write("\nDROP TABLE temp.pawl_guard", "DROP TABLE IF EXISTS temp.pawl_orphans", dropSession)
	return s.Flush()
}

// ownSettings connects only if nothing has yet. With no pool, it takes foreign keys to be on.
func (d *database) ownSettings() (settings, error) {
	if d.db == nil {
		return settings{"foreign_keys": "1"}, nil
	}
	if d.own.Load() == nil {
		c, err := d.Connect(context.Background())
		if err == nil {
			err = c.Close(context.Background())
		}
		if err != nil {
			return nil, fmt.Errorf("find out whether the connection has foreign keys on: %w", err)
		}
	}
	return *d.own.Load(), nil
}

type scribe struct {
	*bufio.Writer
	script   driver.Script
	tables   []sqlledger.Table
	expected *sqlledger.Expected
	own      settings

	// keysOn is the shell's setting at this point of the script.
	ownKeys, keysOn bool

	file        file
	left        *leftovers
	afterCommit []string
}

func (s *scribe) write(statements ...string) {
	for _, statement := range statements {
		fmt.Fprint(s, statement+";\n")
	}
}

func (s *scribe) unit(unit driver.Unit, first bool) error {
	modes, err := keyModes(unit, s.ownKeys, s.file)
	if err != nil {
		return err
	}
	checked, bare := modes[0].checked, unit.Bare || resumes(unit)
	if checked && s.script.PlainSQL {
		return fmt.Errorf("%s needs the shell to switch foreign keys: %w", describe(unit), errors.ErrUnsupported)
	}
	s.keysOn = modes[0].on || checked
	s.write("\nPRAGMA foreign_keys = "+onOff(s.keysOn), "BEGIN IMMEDIATE")
	s.guard(first)
	if checked && s.file.orphansBefore == "" {
		s.file.orphansBefore = "SELECT * FROM temp.pawl_orphans"
		s.write("DROP TABLE IF EXISTS temp.pawl_orphans", "CREATE TEMP TABLE pawl_orphans AS "+orphans("", resumes(unit)))
	}
	if bare {
		s.write("COMMIT")
	}
	for _, step := range unit.Steps {
		if err := s.step(step, !bare); err != nil {
			return err
		}
	}
	if bare {
		s.write("BEGIN IMMEDIATE")
	}
	if s.file.needsVerdict(checked && !bare) {
		s.write("WITH catalog AS (SELECT 'main' AS db, * FROM sqlite_master)\n" +
			"INSERT INTO temp.pawl_guard (fault) " + s.file.brokenKeys(orphans("", false)))
	}
	s.write(sqlledger.Writes(s.tables, unit.Changes)...)
	s.write("COMMIT")
	if s.expected != nil {
		s.expected.Advance(unit.Changes)
	}
	if !s.file.open {
		s.write(s.afterCommit...)
		s.file, s.afterCommit = file{wantsKeys: s.ownKeys}, nil
	}
	return nil
}

// guard runs in each transaction, since SQLite's lock ends with each commit.
func (s *scribe) guard(first bool) {
	const check = "INSERT INTO temp.pawl_guard (unmoved) VALUES (%s);\n"
	for i, table := range s.tables {
		if first {
			fmt.Fprint(s, table.Create()+";\n")
		} else if s.expected != nil {
			fmt.Fprintf(s, check, s.expected.AsMany(i))
		}
	}
	if first && s.expected != nil {
		fmt.Fprintf(s, check, s.expected.Exactly())
	}
}

func (s *scribe) step(step driver.Step, inTransaction bool) error {
	if s.write(s.file.enter(step)...); step.Name != "" {
		fmt.Fprint(s, sqlledger.Comment(step.Name))
	}
	rebuilding := rebuilds(step)
	err := eachStatement(step, func(statement sqltext.Statement) error {
		if strings.HasPrefix(statement.SQL, ".") || strings.HasPrefix(statement.SQL, "#") {
			return sqlledger.NotSQL(statement)
		}
		p, d := parsePragma(statement), parseDefinition(statement)
		if s.file.take(statement); p.name == "" {
			s.switchKeys(s.file.wantsKeys && !d.dropsTable() && (d.newName == "" || !rebuilding), inTransaction)
		}
		if s.left.add(statement); !p.isSkipped(inTransaction) {
			s.write(statement.SQL)
		}
		return refusal(context.Background(), statement, refuseUnfaithful(statement, inTransaction))
	})
	if s.write(s.file.leave(step)...); !s.file.open {
		now, later := s.left.undo(s.own)
		s.write(now...)
		s.file.wantsKeys, s.left, s.afterCommit = s.ownKeys, newLeftovers(), append(s.afterCommit, later...)
	}
	return err
}

// switchKeys uses a command of the shell's, which works inside a transaction where the pragma does not.
func (s *scribe) switchKeys(on, inTransaction bool) {
	switch {
	case on == s.keysOn:
	case inTransaction:
		fmt.Fprintf(s, ".dbconfig enable_fkey %s\n", onOff(on))
	default:
		s.write("PRAGMA foreign_keys = " + onOff(on))
	}
	s.keysOn = on
}
