package sqlite

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// A script has no way to raise an error but to break a constraint.
const (
	guardTable = "CREATE TEMP TABLE pawl_guard (\n" +
		"  unmoved CONSTRAINT \"" + sqlledger.Moved + "\" CHECK (unmoved),\n" +
		"  keys_hold CONSTRAINT \"rows would be left with no parent: apply this with pawl up, which also cascades\" CHECK (keys_hold),\n" +
		"  violations);\n"
	countViolations = "(SELECT count(*) FROM pragma_foreign_key_check)"
)

// WriteScript writes for "sqlite3 FILE < script". It takes foreign keys to be on.
func (database) WriteScript(w io.Writer, script driver.Script) error {
	if err := cmp.Or(checkSchema(script.Ledger), sqlledger.Scriptable(script)); err != nil {
		return err
	}
	tables := flavor.Tables(schema, script.Ledger)
	s := scribe{Writer: bufio.NewWriter(w), tables: tables, wantsKeys: true}
	for _, note := range script.Notes {
		fmt.Fprint(s, sqlledger.Comment(note))
	}
	if len(script.Units) == 0 {
		return s.Flush()
	}
	if !script.PlainSQL {
		fmt.Fprintf(s, ".bail on\n.timeout %d\n", script.LockWait.Milliseconds())
	}
	fmt.Fprint(s, guardTable)
	if script.From != nil {
		s.expected = sqlledger.Expect(tables, script.From)
	}
	for i, unit := range script.Units {
		if err := s.unit(unit, i == 0); err != nil {
			return err
		}
	}
	fmt.Fprint(s, "\nDROP TABLE temp.pawl_guard;\n")
	return s.Flush()
}

type scribe struct {
	*bufio.Writer
	tables   []sqlledger.Table
	expected *sqlledger.Expected

	// What the current file has set.
	wantsKeys bool
	resets    []string
}

func (s *scribe) unit(unit driver.Unit, first bool) error {
	need, err := keysNeeded(unit, true, s.wantsKeys)
	if err != nil {
		return err
	}
	s.wantsKeys = need.next
	fmt.Fprint(s, "\n"+keysPragma(!need.suspended)+";\nBEGIN IMMEDIATE;\n")
	s.guard(first)
	checked := need.suspended && !unit.Bare
	if checked {
		fmt.Fprint(s, "INSERT INTO temp.pawl_guard (violations) VALUES ("+countViolations+");\n")
	}
	if unit.Bare {
		fmt.Fprint(s, "COMMIT;\n")
	}
	for _, step := range unit.Steps {
		if err := s.step(step); err != nil {
			return err
		}
	}
	if unit.Bare {
		fmt.Fprint(s, "BEGIN IMMEDIATE;\n")
	}
	if checked {
		fmt.Fprint(s, "UPDATE temp.pawl_guard SET keys_hold = "+countViolations+" <= violations WHERE rowid = (SELECT max(rowid) FROM temp.pawl_guard);\n")
	}
	for _, statement := range sqlledger.Writes(s.tables, unit.Changes) {
		fmt.Fprint(s, statement+";\n")
	}
	fmt.Fprint(s, "COMMIT;\n")
	if s.expected != nil {
		s.expected.Advance(unit.Changes)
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

func (s *scribe) step(step driver.Step) error {
	if step.Name != "" {
		fmt.Fprint(s, sqlledger.Comment(step.Name))
	}
	err := sqlledger.EachStatement(step, func(statement sqltext.Statement) error {
		if strings.HasPrefix(statement.SQL, ".") || strings.HasPrefix(statement.SQL, "#") {
			return sqlledger.NotSQL(statement)
		}
		p, isPragma := parsePragma(statement)
		if isPragma && (p.switchesKeys() || p.tunesNothingInTransaction()) {
			return nil
		}
		if isPragma && p.name == "writable_schema" {
			s.resets = append(s.resets, reloadSchema+";\n")
		}
		if value, ok := behaviours[p.name]; isPragma && ok {
			s.resets = append(s.resets, fmt.Sprintf("PRAGMA %s = %s;\n", p.name, value))
		}
		fmt.Fprint(s, statement.SQL+";\n")
		return nil
	})
	if !step.Continued {
		for _, reset := range s.resets {
			fmt.Fprint(s, reset)
		}
		s.resets = nil
	}
	return err
}
