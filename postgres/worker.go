package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/background"
)

var _ driver.Worker = (*conn)(nil)

// hasWorkSQL gives a row if the work table exists.
func (t *versionTables) hasWorkSQL() string {
	// to_regclass can miss a table that was created during a wait for the lock.
	return "SELECT 1 FROM pg_catalog.pg_class WHERE relname = " + quoteText(t.ledger.WorkTable()) +
		" AND relnamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = " + quoteText(t.schema) + ")"
}

func (t *versionTables) workTable() background.Table {
	ledger := t.ledger
	ledger.Schema = t.schema
	return background.TableOf(ledger)
}

func (c *conn) worker(ledger driver.Ledger) background.Worker {
	return background.Worker{Conn: c.wire, Table: background.TableOf(ledger), Broken: &c.broken}
}

// Jobs implements [driver.Worker].
func (c *conn) Jobs(ctx context.Context, ledger driver.Ledger) ([]driver.Job, error) {
	return c.jobs(ctx, background.TableOf(ledger))
}

func (c *conn) jobs(ctx context.Context, table background.Table) ([]driver.Job, error) {
	answers, err := c.rows(ctx, "SET LOCAL client_encoding = 'UTF8'", table.RequireSchemaSQL(), table.JobsSQL())
	switch {
	case hasCode(err, undefinedTable):
		return nil, nil
	case hasCode(err, noPrivilege), hasCode(err, "3F000"):
		return nil, refusalIn(err).Report
	case err != nil:
		return nil, err
	}
	return background.ParseJobs(answers[2]), nil
}

// Claim implements [driver.Worker].
func (c *conn) Claim(
	ctx context.Context, ledger driver.Ledger, job driver.Job, lease driver.Lease,
) (driver.Job, error) {
	return c.worker(ledger).Claim(ctx, job, lease)
}

// Advance implements [driver.Worker].
func (c *conn) Advance(
	ctx context.Context, ledger driver.Ledger, job driver.Job, turn driver.Turn,
) (driver.Job, error) {
	if job.Statement.SQL == "" && turn.Func == nil {
		return job, errors.New("the job is a Go function, and none was given")
	}
	return c.worker(ledger).Advance(ctx, job, turn)
}

// Release implements [driver.Worker].
func (c *conn) Release(ctx context.Context, ledger driver.Ledger, job driver.Job, lockWait time.Duration) error {
	return c.worker(ledger).Release(ctx, job, lockWait)
}

// Pause implements [driver.Worker].
func (c *conn) Pause(ctx context.Context, ledger driver.Ledger, paused bool) error {
	return c.worker(ledger).Pause(ctx, paused)
}

// Tidy implements [driver.Worker].
func (c *conn) Tidy(ctx context.Context, ledger driver.Ledger) error {
	return c.worker(ledger).Tidy(ctx, locksFor(ledger, ledger.Schema).call("pg_try_advisory_xact_lock"))
}

// ReplicaLag implements [driver.Worker].
func (c *conn) ReplicaLag(ctx context.Context) (time.Duration, error) {
	answers, err := c.rows(ctx, background.LagSQL)
	if hasCode(err, noPrivilege) || hasCode(err, "0A000") {
		return 0, nil // Some hosts keep the view or the function to themselves.
	} else if err != nil {
		return 0, err
	}
	return time.Duration(integer([]byte(answers[0][0][0]))) * time.Microsecond, nil
}
