package mysql

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/internal/sqltx"
	"github.com/pawlmigrate/pawl/internal/sqlwork"
	"github.com/pawlmigrate/pawl/sqltext"
)

var _ driver.Worker = (*conn)(nil)

// briefIdle is the idle timeout for a few statements that pawl sends straight after each other.
const briefIdle = 10 * time.Second

// autocommitting runs work so that each statement commits by itself, and a freeze leaves no row locked.
func (c *conn) autocommitting(ctx context.Context, work func() error) error {
	if c.lock != nil {
		return work()
	}
	own, err := c.limitIdling(ctx, briefIdle)
	if err != nil {
		return err
	}
	return cmp.Or(work(), c.restoreIdling(ctx, own))
}

func (c *conn) Jobs(ctx context.Context, ledger driver.Ledger) (list []driver.Job, err error) {
	err = c.autocommitting(ctx, func() (err error) {
		list, err = c.site(ledger).Jobs(ctx)
		return err
	})
	return list, err
}

func (c *conn) Claim(
	ctx context.Context, ledger driver.Ledger, job driver.Job, lease driver.Lease,
) (driver.Job, error) {
	err := c.autocommitting(ctx, func() (err error) {
		job, err = c.site(ledger).Claim(ctx, job, lease)
		return err
	})
	return job, err
}

func (c *conn) Release(ctx context.Context, ledger driver.Ledger, job driver.Job, _ time.Duration) error {
	return c.autocommitting(ctx, func() error { return c.site(ledger).Release(ctx, job) })
}

func (c *conn) Pause(ctx context.Context, ledger driver.Ledger, paused bool) error {
	return c.autocommitting(ctx, func() error { return c.site(ledger).Pause(ctx, paused) })
}

func (c *conn) Tidy(ctx context.Context, ledger driver.Ledger) error {
	names := []string{lockName(ledger.Schema, ledger.LockKey)}
	err := c.takeLocks(ctx, names, driver.LockRequest{IdleTimeout: briefIdle})
	if errors.Is(err, driver.ErrBusy) {
		return nil
	} else if err != nil {
		return err
	}
	c.lock.applied = true
	return cmp.Or(c.site(ledger).DropIfEmpty(ctx), c.Unlock(ctx))
}

// ReplicaLag is always 0, since a source does not know how far behind its replicas are.
func (*conn) ReplicaLag(context.Context) (time.Duration, error) { return 0, nil }

// Advance implements [driver.Worker]. It holds the job's lock while it works. That shows others
// that a statement is still running, even if this process has died. It also makes Close end the
// statement if the context ends.
func (c *conn) Advance(
	ctx context.Context, ledger driver.Ledger, job driver.Job, turn driver.Turn,
) (driver.Job, error) {
	name := fmt.Sprintf("%s%d'", jobLock(ledger, ledger.Schema), job.ID)
	if err := c.takeLocks(ctx, []string{name}, driver.LockRequest{IdleTimeout: turn.For}); errors.Is(err, driver.ErrBusy) {
		return job, &driver.StatementError{
			Statement: job.Statement, Message: "an earlier worker's session has yet to end", Contended: true, Err: err,
		}
	} else if err != nil {
		return job, err
	}
	c.schema, c.elsewhere = ledger.Schema, ledger.Schema != c.lock.database

	t := &jobTurn{site: c.site(ledger), job: job, turn: turn}
	t.unitRun = unitRun{conn: c, wait: turn.LockWait, left: turn.LockWait}
	work := t.runDDL
	if jobs.InBatches(job, dialect) {
		work = t.runBatch
	}
	err := c.enterSchema(ctx)
	if err == nil {
		err = t.underLimits(ctx, work)
	}
	if err != nil {
		return job, t.explain(ctx, err)
	}
	return t.job, c.Unlock(ctx)
}

// jobTurn is one call to Advance.
type jobTurn struct {
	unitRun
	site  sqlwork.Site
	job   driver.Job
	turn  driver.Turn
	batch *sqlwork.Batch

	// logsStatements is set if the binary log holds statements, and not rows.
	logsStatements bool
}

// underLimits runs work with timeouts set, so that a statement leaves the lock queue even if this process dies.
func (t *jobTurn) underLimits(ctx context.Context, work func(context.Context) error) error {
	own, err := sqlledger.Query(ctx, t.sql,
		"SELECT @@lock_wait_timeout, @@innodb_lock_wait_timeout, @@log_bin AND @@binlog_format = 'STATEMENT'"+noLimit)
	if err != nil {
		return err
	}
	const timeouts = "lock_wait_timeout = %s, innodb_lock_wait_timeout = %s"
	wasSpent, wait := t.spent, wholeSeconds(t.wait)
	t.spent, t.logsStatements = true, own[0][2] == "1"
	if err := t.exec(ctx, "SET SESSION "+fmt.Sprintf(timeouts, wait, wait)); err != nil {
		return err
	}
	err = work(ctx)
	t.spare.release()
	restore := []string{"SET SESSION " + fmt.Sprintf(timeouts, own[0][0], own[0][1])}
	if err != nil {
		restore = append(restore, rollbackStatement)
	}
	if err := t.exec(ctx, restore...); err != nil {
		return err
	}
	t.spent = wasSpent
	return err
}

// save writes what has become of the job.
func (t *jobTurn) save(ctx context.Context, next driver.Job) error {
	err := t.site.Save(ctx, t.job, next, t.turn.Lease)
	if err == nil {
		t.job = next
	}
	return err
}

func (t *jobTurn) explain(ctx context.Context, err error) error {
	if errors.Is(err, driver.ErrJobLost) {
		return cmp.Or(t.Unlock(ctx), err)
	}
	refused, ok := errors.AsType[*driver.StatementError](refusal(ctx, t.job.Statement, err))
	if !ok || ctx.Err() != nil {
		return err
	}
	n := number(refused)
	refused.Contended = t.interrupted || gaveUpOnLock(refused) || n == wouldWait || n == ranTooLong
	if refused.Contended {
		refused.Message, refused.Table = "gave up waiting for a lock", t.job.Tables[0]
	} else {
		refused.Advice = cmp.Or(t.batch.Describe(ctx), refused.Advice)
	}
	return cmp.Or(t.Unlock(ctx), error(refused))
}

// runBatch works under READ COMMITTED, which locks no gaps between rows, unless the binary log needs those locks.
func (t *jobTurn) runBatch(ctx context.Context) (err error) {
	var opening []string
	if !t.logsStatements {
		opening = append(opening, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
	}
	if err := t.exec(ctx, append(opening, "START TRANSACTION")...); err != nil {
		return err
	}
	if t.batch, err = t.site.NextBatch(ctx, t.job, t.turn); err != nil {
		return err
	}
	if err := t.changeRows(ctx); err != nil {
		return err
	}
	if err := t.save(ctx, t.batch.Next); err != nil {
		return err
	}
	return t.exec(ctx, commitStatement)
}

func (t *jobTurn) changeRows(ctx context.Context) error {
	if t.turn.Func != nil {
		return t.callFunc(ctx)
	}
	// The server cannot wait less than a second for a row, and the batch would keep its other rows
	// locked all that time. A batch of one row holds nobody up, and waiting is the only way past a row
	// that is always in use.
	if t.batch.Claims != "" && t.turn.Rows > 1 {
		if _, err := sqlledger.Query(ctx, t.sql, t.batch.Claims+" FOR UPDATE NOWAIT"); err != nil {
			return err
		}
	}
	if t.batch.SQL == "" {
		return nil
	}
	// Only MariaDB can limit the time of a write.
	return t.whole(ctx, func() error {
		return t.exec(ctx, fmt.Sprintf("/*M! SET STATEMENT max_statement_time = %.3f FOR */ %s",
			t.turn.Limit.Seconds(), t.batch.SQL))
	})
}

func (t *jobTurn) callFunc(ctx context.Context) error {
	given, err := t.batch.ForFunc(ctx)
	if err != nil || len(given.Keys) == 0 {
		return err
	}
	return t.whole(ctx, func() error {
		err := sqltx.LendWatched(ctx, &t.sql, nil, func(tx *sql.Tx) error { return t.turn.Func.Func(ctx, tx, given) })
		if err != nil {
			return describeRefusal(t.job.Statement, err)
		}
		return nil
	})
}

// whole runs work, and fails if the transaction ended meanwhile without an error, as when the work
// ignored a deadlock.
func (t *jobTurn) whole(ctx context.Context, work func() error) error {
	err := t.exec(ctx, "SAVEPOINT pawl_batch")
	if err == nil {
		err = work()
	}
	if err != nil {
		return err
	}
	if err = t.exec(ctx, "RELEASE SAVEPOINT pawl_batch"); err != nil && !connectionFailed(err) {
		return refuse(t.job.Statement, err, "the batch's transaction ended halfway, by a commit or after a deadlock", "")
	}
	return err
}

// runDDL runs a job's DDL. It leaves the algorithm to the server, which blocks the table as little
// as it can.
//
// DDL cannot commit together with its record. So the record first notes the table's definition, and
// a worker that finds such a note knows from the definition whether the statement took effect.
func (t *jobTurn) runDDL(ctx context.Context) error {
	ddl, err := readMarkedDDL(t.job.Statement)
	if err != nil {
		return describeRefusal(sqltext.Statement{}, err)
	}
	definition, err := t.definitionOf(ctx, sqlparse.JoinName(ddl.Table))
	if err != nil {
		return err
	}
	if t.job.Cursor == "" || t.job.Cursor == definition {
		if err := t.alter(ctx, definition); err != nil {
			return err
		}
	}
	// The statement has taken effect, so its record goes even if it was paused meanwhile.
	t.job.State = driver.JobDone
	return t.site.Remove(ctx, t.job)
}

func (t *jobTurn) alter(ctx context.Context, definition string) error {
	noted := t.job
	noted.Cursor = definition
	if err := t.save(ctx, noted); err != nil {
		return err
	}
	err := t.changeSchema(ctx, t.job.Statement, t.job.Statement.SQL)
	if _, refused := errors.AsType[*driver.StatementError](err); refused {
		// Somebody may alter the table before the next attempt. If the note has to stay, it is still true.
		noted.Cursor = ""
		_ = t.save(ctx, noted)
	}
	return err
}

func (t *jobTurn) definitionOf(ctx context.Context, table string) (string, error) {
	rows, err := sqlledger.Query(ctx, t.sql, "SHOW CREATE TABLE "+table)
	if err != nil {
		return "", err
	}
	definition := regexp.MustCompile(` AUTO_INCREMENT=\d+`).ReplaceAllString(rows[0][1], "")
	return fmt.Sprintf("%x", sha256.Sum256([]byte(definition))), nil
}
