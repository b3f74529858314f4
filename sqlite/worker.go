package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqltx"
	"github.com/pawlmigrate/pawl/internal/sqlwork"
)

var _ driver.Worker = (*conn)(nil)

func (c *conn) Jobs(ctx context.Context, ledger driver.Ledger) ([]driver.Job, error) {
	return c.site(ledger).Jobs(ctx)
}

func (c *conn) Claim(
	ctx context.Context, ledger driver.Ledger, job driver.Job, lease driver.Lease,
) (driver.Job, error) {
	return c.site(ledger).Claim(ctx, job, lease)
}

func (c *conn) Release(ctx context.Context, ledger driver.Ledger, job driver.Job, _ time.Duration) error {
	return c.site(ledger).Release(ctx, job)
}

func (c *conn) Pause(ctx context.Context, ledger driver.Ledger, paused bool) error {
	return c.site(ledger).Pause(ctx, paused)
}

// Tidy implements [driver.Worker]. It needs only SQLite's own lock, since a migration creates the
// table in the transaction that adds a job.
func (c *conn) Tidy(ctx context.Context, ledger driver.Ledger) error {
	return c.transact(ctx, sqlledger.Forever, func() error { return c.site(ledger).DropIfEmpty(ctx) })
}

func (*conn) ReplicaLag(context.Context) (time.Duration, error) { return 0, nil }

// Advance implements [driver.Worker]. It leaves the database free for as long as a batch has held
// it. SQLite has one writer and no queue, so the application's writers get their turn only in such
// a gap.
func (c *conn) Advance(
	ctx context.Context, ledger driver.Ledger, job driver.Job, turn driver.Turn,
) (driver.Job, error) {
	site, began := c.site(ledger), time.Now()
	next, batch := job, (*sqlwork.Batch)(nil)
	err := c.transact(ctx, turn.LockWait, func() (err error) {
		if !jobs.InBatches(job, dialect) {
			next.State = driver.JobDone
			err = site.Save(ctx, job, next, turn.Lease)
			if err == nil {
				_, err = c.sql.ExecContext(ctx, job.Statement.SQL)
			}
			return err
		}
		if batch, err = site.NextBatch(ctx, job, turn); err != nil {
			return err
		}
		next = batch.Next
		if err := site.Save(ctx, job, next, turn.Lease); err != nil {
			return err
		}
		return c.runBatch(ctx, batch, turn.Func)
	})
	if errors.Is(err, driver.ErrJobLost) {
		return job, err
	} else if err = refusal(ctx, job.Statement, err); err != nil {
		if refused, ok := errors.AsType[*driver.StatementError](err); ok && !refused.Contended {
			refused.Advice = cmp.Or(batch.Describe(ctx), refused.Advice)
		}
		return job, err
	}
	if next.State != driver.JobDone {
		select {
		case <-time.After(min(time.Since(began), turn.For/4)):
		case <-ctx.Done():
		}
	}
	return next, nil
}

func (c *conn) runBatch(ctx context.Context, batch *sqlwork.Batch, function *driver.BatchFunc) error {
	if function == nil {
		if batch.SQL == "" {
			return nil
		}
		_, err := c.sql.ExecContext(ctx, batch.SQL)
		return err
	}
	given, err := batch.ForFunc(ctx)
	if err != nil || len(given.Keys) == 0 {
		return err
	}
	// After an OR ROLLBACK whose error the function overlooked, its next statement would commit by itself.
	check := func(ctx context.Context, _ string) error { return c.checkStillInTransaction(ctx) }
	err = sqltx.LendWatched(ctx, &c.sql, check, func(tx *sql.Tx) error { return function.Func(ctx, tx, given) })
	return cmp.Or(err, c.checkStillInTransaction(ctx))
}

// transact commits some work, or else undoes it.
func (c *conn) transact(ctx context.Context, wait time.Duration, work func() error) error {
	if err := c.begin(ctx, wait); err != nil {
		return err
	}
	err := work()
	if err == nil {
		err = c.exec(ctx, wait, "COMMIT")
	}
	if err == nil {
		c.inTransaction = false
	}
	return cmp.Or(c.rollBack(context.WithoutCancel(ctx)), err)
}
