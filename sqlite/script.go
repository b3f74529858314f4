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
const (
	guardTable = "CREATE TEMP TABLE pawl_guard (\n" +
		"  unmoved CONSTRAINT \"" + sqlledger.Moved + "\" CHECK (unmoved),\n" +
		"  keys_hold CONSTRAINT \"rows or keys would be left with no parent\" CHECK (keys_hold))"
	orphans = `SELECT lower("table") AS child, lower(parent) AS parent, count(*) AS n ` +
		"FROM pragma_foreign_key_check GROUP BY 1, 2"
	noMoreOrphans = "NOT EXISTS (SELECT 1 FROM (" + orphans + ") AS now\n" +
		"  LEFT JOIN temp.pawl_orphans AS was USING (child, parent) WHERE now.n > coalesce(was.n, 0)%s)"
	parentExists = "parent IN (SELECT lower(name) FROM sqlite_master)"
)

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
	s.write("\nDROP TABLE temp.pawl_guard", dropSession)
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

	file file
	left *leftovers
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
	if checked && s.file.before == nil {
		s.file.before = violations{}
		s.write("CREATE TEMP TABLE pawl_orphans AS " + orphans)
		if resumes(unit) {
			s.write("DELETE FROM temp.pawl_orphans WHERE NOT " + parentExists)
		}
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
	s.checkKeys(checked && !bare)
	s.write(sqlledger.Writes(s.tables, unit.Changes)...)
	s.write("COMMIT")
	if s.expected != nil {
		s.expected.Advance(unit.Changes)
	}
	if !s.file.open {
		s.endFile(false)
		for _, name := range slices.Sorted(maps.Keys(s.left.attached)) {
			s.write("DETACH " + dialect.QuoteName(name))
		}
		s.file, s.left = file{wantsKeys: s.ownKeys}, newLeftovers()
	}
	return nil
}

// checkKeys is the script's form of [conn.checkKeys].
func (s *scribe) checkKeys(checkedTransaction bool) {
	const check = "INSERT INTO temp.pawl_guard (keys_hold) SELECT "
	switch {
	case s.file.open && checkedTransaction:
		s.write(check + fmt.Sprintf(noMoreOrphans, " AND "+parentExists))
	case !s.file.open && s.file.before != nil:
		for _, name := range s.file.renamed {
			s.write(check + "NOT EXISTS (" + strandedChild(name) + ")")
		}
		s.write(check+fmt.Sprintf(noMoreOrphans, ""), "DROP TABLE temp.pawl_orphans")
	}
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
		s.endFile(true)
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

// endFile undoes what the file has left in the session. The part that needs no transaction waits for a second call.
func (s *scribe) endFile(beforeCommit bool) {
	var later []sqltext.Statement
	for _, statement := range s.left.pragmas {
		switch p := parsePragma(statement); {
		case defaults[p.name] == "" || p.schema != "" && p.schema != schema:
		case p.value == "wal":
			later = nil // write-ahead logging is recorded in the database
		case beforeCommit && needsNoTransaction(p.name):
			later = append(later, statement)
		case p.name == "writable_schema":
			s.write(reloadSchema)
		default:
			s.write("PRAGMA " + p.name + " = " + cmp.Or(s.own[p.name], defaults[p.name]))
		}
	}
	for _, o := range s.left.objects() {
		s.write("DROP " + strings.ToUpper(o.kind) + " IF EXISTS temp." + dialect.QuoteName(o.name))
	}
	s.file.wantsKeys, s.left.pragmas = s.ownKeys, later
	clear(s.left.temporary)
}
