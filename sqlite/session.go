package sqlite

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/sqltext"
)

// pawl's own writes change last_insert_rowid() and changes(), which are called the counters here. A
// temporary table keeps the file's values in its one row. Writing that row again, as many times as
// rows were changed, brings them back. Once a resumed file has lost the values, no later note
// claims to have them.
const (
	createSession = "CREATE TEMP TABLE IF NOT EXISTS pawl_session AS SELECT 0 AS changed, 0 AS lost, NULL AS due"
	dropSession   = "DROP TABLE IF EXISTS temp.pawl_session"
	sessionSQL    = "(SELECT iif(lost, '', rowid || ',' || changed) FROM temp.pawl_session)"

	saveCounters = "UPDATE temp.pawl_session SET rowid = last_insert_rowid(), changed = changes()"
	loadCounters = "UPDATE temp.pawl_session SET rowid = %d, changed = %d, lost = %t"
	zeroCounters = "DELETE FROM temp.pawl_session; " +
		"INSERT INTO temp.pawl_session (rowid, changed, lost) VALUES (0, 0, 0); DELETE FROM temp.pawl_session WHERE 0"
	rewriteSession  = "REPLACE INTO temp.pawl_session (rowid, changed, lost) SELECT id, changed, lost FROM "
	restoreCounters = rewriteSession + "(SELECT rowid AS id, * FROM temp.pawl_session);\n" +
		"WITH RECURSIVE copies AS (SELECT rowid AS id, changed, lost, 0 AS n FROM temp.pawl_session\n" +
		"  UNION ALL SELECT id, changed, lost, n + 1 FROM copies WHERE n < changed)\n" +
		rewriteSession + "copies WHERE n > 0"
)

// These queries give a statement that removes each temporary object, and each attached database. A table
// goes after the triggers, virtual tables and children that dropping it could disturb.
const (
	temporaryObjects = `SELECT printf('DROP %s IF EXISTS temp."%w"', type, name) FROM sqlite_temp_master
		WHERE name NOT GLOB 'sqlite_*' ORDER BY rootpage > 0, lower(sql) NOT LIKE '%references%', rowid DESC`
	attachedDatabases = `SELECT printf('DETACH "%w"', name) FROM pragma_database_list WHERE seq > 1`
)

// file is what the driver knows of the file that is running. A failed unit puts back a copy of it.
type file struct {
	// open is set between the parts of a file.
	open bool

	// ownKeys says whether the connection came with foreign keys on. wantsKeys is what the file's own
	// pragma has asked for, or else ownKeys.
	ownKeys, wantsKeys bool

	// orphansNoted is set once the keys need checking. orphansBefore then has the violations that are not the
	// file's doing, except in a script, which keeps them in a table.
	orphansNoted  bool
	orphansBefore []orphans

	// renamed holds the names that the file has given to tables, as SQL strings.
	renamed []string
}

func newFile(own settings) file {
	return file{ownKeys: own["foreign_keys"] == "1", wantsKeys: own["foreign_keys"] == "1"}
}

// startRun notes what the caller has on the connection, so that no file's end removes it.
func (c *conn) startRun(ctx context.Context) error {
	if c.callersObjects != nil {
		return nil
	}
	if err := c.insist(ctx, createSession); err != nil {
		return err
	}
	answers, err := c.Query(ctx, temporaryObjects, attachedDatabases)
	c.callersObjects, c.file = slices.Concat(answers...), newFile(c.own)
	return err
}

func (c *conn) endRun(ctx context.Context) error {
	if c.callersObjects == nil {
		return nil
	}
	err := errors.Join(c.rollBack(ctx), c.endFile(ctx), c.forgetFile(ctx), c.insist(ctx, dropSession))
	err = errors.Join(err, c.restore(ctx, c.beforeRun))
	c.callersObjects, c.beforeRun = nil, settings{}
	return err
}

// enter returns the SQL that gives a step its file's counters, if it is a file's step.
func (f *file) enter(step driver.Step) []string {
	switch {
	case step.Name == "":
		return nil
	case f.open:
		return []string{restoreCounters}
	}
	return []string{zeroCounters}
}

// take updates the file's state for a statement that is about to run.
func (f *file) take(statement sqltext.Statement) {
	if p := parsePragma(statement); p.sets("foreign_keys") {
		f.wantsKeys = p.isOn()
	} else if name := parseDefinition(statement).newName; name != "" {
		f.renamed = append(f.renamed, dialect.QuoteText(name))
	}
}

// leave returns the SQL that keeps the counters for the file's next part, if there is one.
func (f *file) leave(step driver.Step) []string {
	if f.open = !sqlledger.EndsFile(step, f.open); !f.open {
		f.wantsKeys = f.ownKeys
	} else if step.Name != "" && step.Resumes == nil {
		return []string{saveCounters}
	}
	return nil
}

// endFile undoes as much of a file's session as can be undone inside a transaction.
func (c *conn) endFile(ctx context.Context) error {
	c.tripwires = tripwires{}
	return errors.Join(c.restore(ctx, c.beforeFile), c.removeObjects(ctx, temporaryObjects))
}

// forgetFile undoes the rest, once the transaction is over.
func (c *conn) forgetFile(ctx context.Context) error {
	err := errors.Join(c.restore(ctx, c.beforeFile), c.removeObjects(ctx, attachedDatabases))
	c.file, c.beforeFile = newFile(c.own), settings{}
	return err
}

func (c *conn) removeObjects(ctx context.Context, query string) error {
	removals, err := c.rows(ctx, query)
	for _, removal := range removals {
		if !slices.ContainsFunc(c.callersObjects, func(kept []string) bool { return kept[0] == removal[0] }) {
			err = errors.Join(err, c.insist(ctx, removal[0]))
		}
	}
	return err
}

// undoable runs a unit. If that fails, the database and the file's session go back to where they were.
func (c *conn) undoable(ctx context.Context, apply func() error) error {
	fileAtStart, settingsAtStart := c.file, settings{}
	if err := c.save(ctx, settingsAtStart, slices.Collect(maps.Keys(c.beforeFile))...); err != nil {
		return err
	}
	cause := apply()
	if cause == nil {
		return nil
	}
	ctx, c.file, c.tripwires = context.WithoutCancel(ctx), fileAtStart, tripwires{}
	wanted := maps.Clone(c.beforeFile)
	maps.Copy(wanted, settingsAtStart)
	err := errors.Join(c.rollBack(ctx), c.restore(ctx, wanted))
	if !c.file.open {
		err = errors.Join(err, c.forgetFile(ctx))
	}
	if err != nil {
		return fmt.Errorf("undo after %v: %w", cause.Error(), err)
	}
	return cause
}
