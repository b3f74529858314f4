package sqlite

import (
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
	"github.com/pawlmigrate/pawl/internal/sqlscript"
	"github.com/pawlmigrate/pawl/sqltext"
)

// A script has no way to raise an error but to break a constraint.
const assertionTable = "CREATE TEMP TABLE pawl_guard (\n" +
	"  unmoved CONSTRAINT \"" + sqlledger.Moved + "\" CHECK (unmoved),\n" +
	"  idle CONSTRAINT \"" + sqlledger.Unfinished + "\" CHECK (idle),\n" +
	"  fault CONSTRAINT \"rows or keys would be left with no parent; if they had none before, use pawl up\"\n" +
	"    CHECK (fault IS NULL))"

// WriteScript writes for "sqlite3 FILE < script". The script takes on the pool's foreign_keys and the like.
func (d *database) WriteScript(w io.Writer, script driver.Script) error {
	opened, err := sqlscript.Open(w, script)
	if err := cmp.Or(checkSchema(script.Ledger), err); err != nil {
		return err
	}
	own, err := d.ownSettings()
	if err != nil {
		return err
	}
	s := scribe{Scribe: flavor.NewScribe(opened, schema), own: own, file: newFile(own), left: newLeftovers()}
	if len(script.Units) == 0 {
		return s.Flush()
	}
	if !script.PlainSQL {
		fmt.Fprintf(s, ".bail on\n.timeout %d\n", script.LockWait.Milliseconds())
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if own[name] == "1" {
			s.Send("PRAGMA " + name + " = ON")
		}
	}
	if script.From != nil && len(script.From.Tables[0].Records) == 0 {
		for _, statement := range storageSetup(script.Units[0]) {
			s.Send(statement.SQL)
		}
	}
	s.Send(assertionTable, createSession)
	s.Send("INSERT INTO temp.pawl_guard (idle) VALUES (NOT " + workTableExists(script.Ledger) + ")")
	for _, unit := range script.Units {
		if err := s.unit(unit); err != nil {
			return err
		}
	}
	s.Send("\nDROP TABLE temp.pawl_guard", "DROP TABLE IF EXISTS temp.pawl_orphans", dropSession)
	return s.Flush()
}

// ownSettings returns the pragmas of the pool's connections. It connects only if the driver has not
// connected yet. With no pool, it assumes that foreign keys are on.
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
	*sqlledger.Scribe
	own settings

	// keysOn is the shell's setting at this point of the script.
	keysOn bool

	file        file
	left        *leftovers
	afterCommit []string
}

func (s *scribe) unit(unit driver.Unit) error {
	modes, err := keyModes(unit, s.file)
	if err != nil {
		return err
	}
	checked, bare := modes[0].checked, unit.Bare || resumes(unit)
	if checked && s.PlainSQL {
		return fmt.Errorf("%s needs the shell to switch foreign keys: %w", describe(unit), errors.ErrUnsupported)
	}
	s.keysOn = modes[0].on || checked
	s.Send("\nPRAGMA foreign_keys = "+onOff(s.keysOn), "BEGIN IMMEDIATE")
	// SQLite's lock ends with each commit.
	s.CheckUnmoved(func(unmoved string) { s.Send("INSERT INTO temp.pawl_guard (unmoved) VALUES (" + unmoved + ")") })
	if checked && !s.file.orphansNoted {
		s.file.orphansNoted = true
		s.Send("DROP TABLE IF EXISTS temp.pawl_orphans", "CREATE TEMP TABLE pawl_orphans AS "+orphansInScript(resumes(unit)))
	}
	if bare {
		s.Send("COMMIT")
	}
	for _, step := range unit.Steps {
		if err := s.step(step, !bare); err != nil {
			return err
		}
	}
	if bare {
		s.Send("BEGIN IMMEDIATE")
	}
	if s.file.needsVerdict(checked && !bare) {
		s.Send("WITH catalog AS (SELECT 'main' AS db, * FROM sqlite_master)\n" +
			"INSERT INTO temp.pawl_guard (fault) " +
			s.file.brokenKeys("SELECT * FROM temp.pawl_orphans", orphansInScript(false)))
	}
	s.Send(s.Record(unit.Changes)...)
	if s.Send("COMMIT"); !s.file.open {
		s.Send(s.afterCommit...)
		s.file, s.afterCommit = newFile(s.own), nil
	}
	return nil
}

func (s *scribe) step(step driver.Step, inTransaction bool) error {
	if s.Send(s.file.enter(step)...); step.Name != "" {
		s.Comment(step.Name)
	}
	rebuilding := rebuilds(step)
	err := eachStatement(step, func(statement sqltext.Statement) error {
		if strings.HasPrefix(statement.SQL, ".") || strings.HasPrefix(statement.SQL, "#") {
			return sqlscript.NotSQL(statement)
		}
		p, d := parsePragma(statement), parseDefinition(statement)
		if s.file.take(statement); p.name == "" {
			s.switchKeys(s.file.wantsKeys && !d.dropsTable() && (d.newName == "" || !rebuilding), inTransaction)
		}
		if s.left.add(statement); !p.isSkipped(inTransaction) {
			s.Send(statement.SQL)
		}
		return refusal(context.Background(), statement, refuseUnfaithful(statement, inTransaction))
	})
	if s.Send(s.file.leave(step)...); !s.file.open {
		now, later := s.left.undo(s.own)
		s.Send(now...)
		s.left, s.afterCommit = newLeftovers(), append(s.afterCommit, later...)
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
		s.Send("PRAGMA foreign_keys = " + onOff(on))
	}
	s.keysOn = on
}
