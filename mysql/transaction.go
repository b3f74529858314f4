package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/internal/sqltx"
	"github.com/pawlmigrate/pawl/sqltext"
)

// These spell out what completion_type would otherwise decide.
const (
	commitStatement   = "COMMIT AND NO CHAIN NO RELEASE"
	rollbackStatement = "ROLLBACK AND NO CHAIN NO RELEASE"
)

// transaction is the state of a unit's transaction.
//
// The caveat is the unit's IfCutShort: a note that the unit's work may be partly committed. It is
// the transaction's first write, so any commit stores it, and a rollback removes it. Where work can
// last without a commit, the caveat is committed beforehand, and is removed again if none of the
// work stayed.
type transaction struct {
	began bool

	// manual is set while pawl has autocommit off.
	manual bool

	caveat          []driver.Change
	caveatCommitted bool

	// caveatInDoubt is set if a Go function may have rolled the caveat back.
	caveatInDoubt bool

	// hasSavepoint is set if a savepoint marks the transaction's start. As long as that savepoint
	// exists, the transaction is still the same one.
	hasSavepoint bool
}

// precautions are what some statements need of their transaction.
type precautions struct {
	// lasting is set if they can reach a table with no transactions.
	lasting bool

	// commits is set if one of them can commit, and reopens if a new transaction must then follow.
	commits, reopens bool

	// handles is set if one of them could swallow a deadlock, which undoes those before it.
	handles bool
}

func (r *unitRun) begin(ctx context.Context, needs precautions) error {
	if r.began {
		if !needs.lasting || r.caveatCommitted || r.caveat == nil {
			return nil
		}
		r.caveatCommitted, r.sawCommit, r.committed = true, true, r.committed || r.wrote
		return r.exec(ctx, "COMMIT AND CHAIN NO RELEASE")
	}
	if needs.lasting || needs.commits && r.file.recordsApart {
		if err := r.commitCaveat(ctx); err != nil {
			return err
		}
	}
	err := r.open(ctx, needs.reopens)
	if r.hasSavepoint = needs.handles; err == nil && r.hasSavepoint {
		err = r.exec(ctx, "SAVEPOINT pawl_start")
	}
	if err != nil || r.caveatCommitted || r.file.recordsApart {
		return err
	}
	r.caveat = r.withSession(r.unit.IfCutShort)
	return r.exec(ctx, sqlledger.Writes(r.tables, r.caveat)...)
}

func (r *unitRun) open(ctx context.Context, reopens bool) error {
	// START TRANSACTION would unlock the file's tables.
	if r.began, r.manual = true, reopens || r.file.lockedTables; r.manual {
		return r.exec(ctx, "SET autocommit = 0")
	}
	return r.exec(ctx, "START TRANSACTION")
}

// checkIntact returns an error if the server has rolled the transaction back unnoticed, so that the
// unit is not recorded without its work.
func (r *unitRun) checkIntact(ctx context.Context, step driver.Step) error {
	if !r.hasSavepoint || r.sawCommit {
		return nil
	}
	r.hasSavepoint = false
	err := r.exec(ctx, "RELEASE SAVEPOINT pawl_start")
	if err == nil || connectionFailed(err) {
		return err
	}
	r.kept = true
	return refuse(sqlledger.Own(step.Name), err,
		"the server undid the transaction halfway, as after a deadlock, and the migration ignored the error", "")
}

// closed is called after a commit or a rollback. It turns autocommit back on if pawl turned it off.
func (r *unitRun) closed(ctx context.Context) error {
	if r.began = false; !r.manual {
		return nil
	}
	r.manual = false
	return r.exec(ctx, "SET autocommit = 1")
}

// commitCaveat writes and commits the caveat, unless it has been written already.
func (r *unitRun) commitCaveat(ctx context.Context) error {
	if r.caveat != nil || len(r.unit.IfCutShort) == 0 {
		return nil
	}
	caveat := r.withSession(r.unit.IfCutShort)
	err := r.write(ctx, caveat)
	if err == nil {
		r.caveat, r.caveatCommitted = caveat, true
	}
	return err
}

// findCaveat looks for the caveat after a rollback. If it was written inside the transaction and is
// still there, then something has committed it, however that came about.
func (r *unitRun) findCaveat(ctx context.Context) error {
	if r.caveat == nil || r.caveatCommitted {
		return nil
	}
	last, on := r.caveat[len(r.caveat)-1], r.sql
	if r.file.recordsApart {
		on = r.spare.sql
	}
	shown, err := sqlledger.Value(ctx, on, "SELECT "+r.tables[last.Table].Shows(last)+noLimit)
	if err != nil {
		return err
	}
	r.caveatCommitted = shown == "1"
	if r.committed = (r.caveatCommitted || r.caveatInDoubt) && (r.committed || !r.sawCommit); !r.caveatCommitted {
		r.caveat = nil
	}
	return execOn(ctx, on, rollbackStatement)
}

// settleCaveat leaves the caveat of a failed unit in place only if some of its work has stayed.
func (r *unitRun) settleCaveat(ctx context.Context, partial bool) error {
	if !partial {
		return r.write(ctx, r.expected.Undo(r.caveat))
	}
	err := r.commitCaveat(ctx)
	r.expected.Advance(r.caveat)
	return err
}

// withSession puts the session's description into the notes that ask for it.
func (c *conn) withSession(changes []driver.Change) []driver.Change {
	changes = slices.Clone(changes)
	for i, change := range changes {
		changes[i].NoteSQL = strings.ReplaceAll(change.NoteSQL, sessionSQL, dialect.QuoteText(c.file.description))
	}
	return changes
}

func (r *unitRun) commit(ctx context.Context, accountant *sqlledger.Accountant) error {
	r.accountant = accountant
	defer func() { r.accountant = nil }()
	if err := r.describeSession(ctx); err != nil {
		return fmt.Errorf("ask what the file has left in its session: %w", err)
	}
	changes := r.withSession(r.unit.Changes)
	var err error
	if r.began && !r.file.recordsApart || !r.began && !r.committed {
		err = refusal(ctx, sqlledger.Own("record the version"), r.write(ctx, changes))
	} else if err = r.recordCommitted(ctx, changes); err != nil {
		err = fmt.Errorf("record a statement that took effect: %w", err)
	}
	if err == nil {
		r.expected.Advance(r.caveat)
		r.expected.Advance(changes)
	}
	return err
}

// recordCommitted records work that has taken effect. Its error must never be reported as a
// refusal, which would have the work run again.
func (r *unitRun) recordCommitted(ctx context.Context, changes []driver.Change) error {
	if r.file.recordsApart || len(changes) == 0 {
		if err := r.exec(ctx, commitStatement); err != nil {
			return err
		}
		if err := r.closed(ctx); err != nil {
			return err
		}
	}
	err := r.write(ctx, changes)
	for gaveUpOnLock(err) && !r.file.recordsApart {
		if err = r.exec(ctx, rollbackStatement); err == nil {
			r.began = false
			err = r.write(ctx, changes)
		}
	}
	return err
}

// write makes changes and commits them, along with the open transaction if there is one.
func (r *unitRun) write(ctx context.Context, changes []driver.Change) error {
	writes := r.accountant.Writes(r.tables, changes)
	if r.mayHaveWork && len(writes) > 0 {
		writes = append(writes, r.site(r.ledger).Sign())
	}
	switch {
	case r.file.recordsApart && len(writes) > 0:
		writes = slices.Concat([]string{"START TRANSACTION"}, writes, []string{commitStatement})
		err := execOn(ctx, r.spare.sql, writes...)
		if err != nil {
			sqltx.Discard(r.spare.sql)
		}
		return err
	case r.began:
	case len(writes) > 1:
		if err := r.open(ctx, false); err != nil {
			return err
		}
	case len(writes) == 0 || !r.used && !r.file.touched:
		// Nothing can have turned autocommit off.
		return r.exec(ctx, writes...)
	}
	if err := r.exec(ctx, append(writes, commitStatement)...); err != nil {
		return err
	}
	return r.closed(ctx)
}

// lockTables sends a LOCK TABLES, as in a dump. Until UNLOCK TABLES the session
// can write to no others, so the spare connection records the progress.
func (r *unitRun) lockTables(ctx context.Context, statement sqltext.Statement) error {
	apart, text := r.borrowSpare(ctx, r.wait) != nil, statement.SQL
	if !apart {
		text = withVersionTables(statement, r.tables, r.wide)
	}
	// It gives up the earlier locks, whether or not it gets the new ones.
	err := r.changeSchema(ctx, statement, text)
	if apart && err == nil && r.borrowSpare(ctx, r.wait) == nil {
		r.file.recordsApart = false
		return errors.New("the second connection, which records the progress while tables are locked, was lost")
	}
	if r.file.recordsApart = apart && err == nil; number(err) == mixesEngines {
		return refuse(statement, err, "with GTIDs, MySQL cannot lock this table along with the version table",
			"let the pool open a second connection, which records the progress while this table is locked")
	}
	return err
}

// withVersionTables adds the version tables that exist to a LOCK TABLES. A script or a pool of one
// has no other way to record progress.
func withVersionTables(statement sqltext.Statement, tables []sqlledger.Table, exist []bool) string {
	head := sqlparse.Head(statement, dialect, 3)
	if !head[0].Is("lock") || !locksTables(statement) {
		return statement.SQL
	}
	var added strings.Builder
	for i, table := range tables {
		if exist[i] {
			added.WriteString(table.Name + " WRITE, ")
		}
	}
	return statement.SQL[:head[2].Offset] + added.String() + statement.SQL[head[2].Offset:]
}
