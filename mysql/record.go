package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqltx"
	"github.com/pawlmigrate/pawl/sqltext"
)

const commitStatement = "COMMIT AND NO CHAIN NO RELEASE"

func (r *unitRun) commit(ctx context.Context, changes []driver.Change) error {
	writes := []string{r.expected.Handover(changes)}
	if writes[0] == "" {
		writes = sqlledger.Writes(r.tables, changes)
	}
	if !r.bare || !r.irreversible {
		err := refusal(ctx, sqlledger.Own("record the version"), r.record(ctx, writes))
		if refused, ok := errors.AsType[*driver.StatementError](err); ok {
			refused.Contended = gaveUpOnLock(err) && !r.irreversible
		}
		return err
	}
	// To report a refusal now would have the statement run again.
	err := r.record(ctx, writes)
	for gaveUpOnLock(err) {
		if err = r.rollBack(ctx); err == nil {
			err = r.record(ctx, writes)
		}
	}
	if err != nil {
		return fmt.Errorf("record a statement that took effect: %w", err)
	}
	return nil
}

// record keeps the session's limits where it can, which saves a round trip.
func (r *unitRun) record(ctx context.Context, writes []string) error {
	if r.file.recordsApart {
		return r.recordApart(ctx, writes)
	}
	want := r.lock.current
	// A statement that may have changed the limits may have opened a transaction.
	mustCommit := want == limits{}
	if mustCommit || want.metadata == "0" {
		want = r.limits()
	}
	if want.autocommit == "1" && len(writes) > 1 {
		if mustCommit = true; r.file.lockedTables {
			want.autocommit = "0" // BEGIN would unlock them
		} else {
			writes = append([]string{"BEGIN"}, writes...)
		}
	}
	if mustCommit || want.autocommit == "0" {
		writes = append(writes, commitStatement)
	}
	if err := r.limit(ctx, want); err != nil {
		return err
	}
	for _, write := range writes {
		if err := r.exec(ctx, write); err != nil {
			return err
		}
	}
	return nil
}

// lockTables sends a LOCK TABLES so that progress can still be recorded. With
// GTIDs, MySQL will not lock a version table along with one that has no
// transactions. A second connection then does the recording, which is no less
// atomic for such a table.
func (r *unitRun) lockTables(statement sqltext.Statement, send func(text string) error) error {
	err := send(withVersionTables(statement, r.tables, r.wide))
	apart := number(err) == mixesEngines
	if refused, ok := errors.AsType[*driver.StatementError](err); ok && apart && r.meter.alone {
		refused.Advice = "let the pool open a second connection, which records the progress while this table is locked"
	} else if apart {
		err = send(statement.SQL)
	}
	if err == nil {
		r.file.lockedTables, r.file.recordsApart = true, apart
	}
	return err
}

func (r *unitRun) recordApart(ctx context.Context, writes []string) error {
	// This also shows that the session, and so the lock, is still there.
	if err := r.exec(ctx, commitStatement); err != nil {
		return err
	}
	second, err := r.meter.second(ctx)
	if err != nil {
		return err
	}
	for _, write := range slices.Concat([]string{"BEGIN"}, writes, []string{commitStatement}) {
		if _, err := second.ExecContext(ctx, write); err != nil {
			sqltx.Discard(second)
			r.meter.release()
			return err
		}
	}
	return nil
}
