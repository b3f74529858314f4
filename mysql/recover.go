package mysql

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// progress is what an attempt at a unit has done so far.
type progress struct {
	// wrote is set once a statement may have changed rows, and wroteLasting if
	// they may be in a table with no transactions.
	wrote, wroteLasting, nearLasting bool

	// sawCommit is set once a statement that can commit has been sent, and
	// committed once that may have made some of the unit's work permanent.
	sawCommit, committed bool

	// kept is set if the server has shown that a failed statement left something.
	kept bool

	// changedSession is set if the session may differ from how the unit found it.
	changedSession bool

	// interrupted is set once pawl has sent KILL QUERY.
	interrupted bool
}

// restartsFile reports whether the next attempt would get a new session.
func (r *unitRun) restartsFile() bool { return r.opensFile && !r.unit.Bare }

// canRestart reports whether a second attempt would find everything as the first did.
func (r *unitRun) canRestart() bool {
	return !r.committed && !r.wroteLasting && (r.restartsFile() || !r.changedSession)
}

// canInterrupt reports whether the unit could still restart if a statement were stopped halfway.
func (r *unitRun) canInterrupt(t task) bool {
	switch {
	case !r.canRestart(), t.commits && r.wrote, t.effect == runsMany:
		return false
	case r.unit.Bare && t.effect == changesRows && firstWords(t.Statement).At("do"):
		// DO reports success whatever happens to it.
		return false
	case t.effect == runsPrepared:
		// The watcher leaves a prepared statement alone unless it turns out to be DDL.
		return !r.file.preparesCalls
	}
	return !t.lasting && (r.restartsFile() || !r.changesSession(t))
}

func (r *unitRun) changesSession(t task) bool {
	return t.effect == changesSession || t.keepsState ||
		t.effect.runsCode() && r.file.temporary || t.hidden && r.file.keepsState
}

func (r *unitRun) starting(t task) {
	r.sawCommit, r.committed = r.sawCommit || t.commits, r.committed || t.commits && r.wrote
	r.wroteLasting = r.wroteLasting || t.lasting && t.effect != runsPrepared
	r.nearLasting = r.nearLasting || t.nearLasting
	r.changedSession = r.changedSession || t.effect != runsPrepared && r.changesSession(t)
	r.file.touched = r.file.touched || t.effect.runsCode()
	if t.commits {
		r.catalog = nil
	}
}

func (r *unitRun) finished(t task) {
	readsOnly := t.writes == 0 && !t.hidden && firstWords(t.Statement).AtAny("select", "show", "set")
	r.wrote = r.wrote || t.effect.runsCode() && !readsOnly
	r.committed = r.committed || t.commits || !r.began
	r.noteRun(t)
}

// counters are sums of the session's status variables, which count the
// statements inside stored programs too.
type counters struct{ programs, changes, rowChanges, rowsWritten int }

var (
	rowCounter    = regexp.MustCompile(`^Com_(insert|update|delete|replace|load)`)
	schemaCounter = regexp.MustCompile(`^Com_(alter|create|drop|rename|truncate|grant|revoke|install|uninstall)`)
)

func (c *conn) counters(ctx context.Context) (*counters, error) {
	rows, err := sqlledger.Query(ctx, c.sql,
		"SHOW SESSION STATUS WHERE Variable_name REGEXP '^(Com|Handler)_' AND Value <> '0'")
	var sums counters
	for _, row := range rows {
		count, _ := strconv.Atoi(row[1])
		switch name := row[0]; {
		case name == "Com_call_procedure", name == "Com_compound_sql":
			sums.programs += count
		case name == "Handler_write", name == "Handler_update", name == "Handler_delete":
			sums.rowsWritten += count
		case rowCounter.MatchString(name):
			sums.changes, sums.rowChanges = sums.changes+count, sums.rowChanges+count
		case schemaCounter.MatchString(name):
			sums.changes += count
		}
	}
	return &sums, err
}

// countersBefore reads the counters before a statement runs. It returns nil if they are not needed,
// because the rollback and the caveat will show what a failure has left.
func (r *unitRun) countersBefore(ctx context.Context, t task) (*counters, error) {
	if !r.committed && !r.wrote && (t.isProgram() || !r.began && t.lasting) {
		return r.counters(ctx)
	}
	return nil, nil
}

// failed asks the server whether a statement that failed has left anything.
func (r *unitRun) failed(ctx context.Context, t task, before *counters) error {
	if err := r.askKept(ctx); err != nil || before == nil {
		r.changedSession = r.changedSession || t.isProgram()
		return err
	}
	after, err := r.counters(ctx)
	ranProgram := t.effect == runsMany || after.programs > before.programs
	r.changedSession = r.changedSession || ranProgram || t.effect == runsPrepared && !r.interrupted
	// Outside a transaction, the server may give no warning of the rows that it has kept.
	reachesLasting := t.lasting
	if t.effect == runsPrepared {
		reachesLasting = t.nearLasting && after.rowChanges > before.rowChanges
	}
	keptRows := reachesLasting && after.rowsWritten > before.rowsWritten
	r.kept, r.committed = r.kept || keptRows, r.committed || ranProgram && after.changes > before.changes
	return err
}

// askKept looks for the warning that a table with no transactions has kept its changes.
func (r *unitRun) askKept(ctx context.Context) error {
	warnings, err := sqlledger.Query(ctx, r.sql, "SHOW WARNINGS LIMIT 65535")
	// A temporary table gives the same warning, and ends with the session.
	if r.nearLasting || !r.file.temporary {
		saysKept := func(warning []string) bool { return warning[1] == strconv.Itoa(notRolledBack) }
		r.kept = r.kept || slices.ContainsFunc(warnings, saysKept)
	}
	return err
}

// recover undoes what it can of a refused unit, and says what that leaves.
func (r *unitRun) recover(ctx context.Context, cause error) error {
	refused, ok := errors.AsType[*driver.StatementError](cause)
	if !ok {
		return cause
	}
	if err := r.undo(ctx, refused); err != nil {
		return fmt.Errorf("undo after %v: %w", cause.Error(), err)
	}
	return cause
}

func (r *unitRun) undo(ctx context.Context, refused *driver.StatementError) error {
	if err := r.exec(ctx, rollbackStatement); err != nil {
		return err
	}
	if err := errors.Join(r.askKept(ctx), r.closed(ctx), r.restoreTimeouts(ctx)); err != nil {
		return err
	}
	if err := r.findCaveat(ctx); err != nil {
		return err
	}
	// The server undoes a deadlock's victim by itself, and the warning is lost.
	refused.Partial = r.kept || r.committed || r.wroteLasting && number(refused) == deadlock
	refused.Contended = !refused.Partial && (r.interrupted || gaveUpOnLock(refused)) && r.canRestart()
	if refused.Contended {
		refused.Message = "gave up waiting for a lock"
		r.blocked.attribute(refused)
	} else if refused.Partial {
		refused.Detail = "a commit, or a table with no transactions, has kept changes that came before the failure"
	}

	var err error
	if r.file.sent = r.file.snapshot.Sent; refused.Contended && !r.restartsFile() {
		if r.file.settled = r.settled; r.file.touched {
			err = r.restoreInsertID(ctx)
		}
	} else if r.opensFile {
		err = r.endFile(ctx)
	}
	if err != nil {
		return err
	}
	return r.settleCaveat(ctx, refused.Partial)
}
