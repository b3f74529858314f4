package sqlwork

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/sqltext"
)

const (
	// format is the version of the format of a job's record. A build leaves a job with a higher one alone.
	format = 1

	// idsPerFile makes room for each Mark, so that a mended file's jobs keep their place in the order.
	idsPerFile = 1 << 16
)

// Table is the quoted name of the table of jobs.
func (s Site) Table() string {
	return s.Dialect.QuoteName(s.Schema) + "." + s.Dialect.QuoteName(s.Ledger.WorkTable())
}

// create returns the statement that creates the table unless it exists. It is a stored format.
func (s Site) create() string {
	const columns = `id BIGINT NOT NULL PRIMARY KEY, format INTEGER NOT NULL, version BIGINT NOT NULL,
  scope %[2]s, file %[2]s, file_line INTEGER, file_column INTEGER, mark INTEGER, statement %[2]s, names %[2]s,
  paused INTEGER NOT NULL, failure %[2]s, worker %[2]s, seen_ms BIGINT, lease_until_ms BIGINT,
  progress %[2]s, rows_done BIGINT, rows_total BIGINT, elapsed_us BIGINT,
  variables %[2]s, opaque INTEGER`
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s ("+columns+")%[3]s", s.Table(), s.Text, s.Options)
}

func (s Site) text(value string) string { return s.Dialect.QuoteText(strings.ToValidUTF8(value, "?")) }

func (s Site) insert(job driver.Job) string {
	names, _ := json.Marshal(job.Tables) // They are only strings.
	statement, paused := job.Statement, job.State == driver.JobPaused
	return fmt.Sprintf(`INSERT INTO %s (id, format, version, scope, file, file_line, file_column, mark, statement, names,
  paused, progress, rows_done, rows_total, elapsed_us, variables, opaque)
VALUES (%d, %d, %d, %s, %s, %d, %d, %d, %s, %s, %t, %s, %d, %d, %d, %s, %t)`,
		s.Table(), job.ID, format, job.Version, s.text(job.Scope), s.text(statement.File), statement.Line,
		statement.Column, statement.Mark, s.text(statement.SQL), s.text(string(names)),
		paused, s.text(job.Cursor), job.Rows, job.Total, job.Elapsed.Microseconds(),
		s.text(jobs.Variables(statement)), job.Opaque)
}

// Jobs implements [driver.Worker].
func (s Site) Jobs(ctx context.Context) (list []driver.Job, err error) {
	rows, err := s.rows(ctx, `SELECT id, format, version, scope, file, file_line, file_column, mark, statement, names,
  paused, failure, worker, seen_ms, lease_until_ms > `+s.Millis+`, `+s.Busy+`,
  progress, rows_done, rows_total, elapsed_us, variables, opaque FROM `+s.Table()+` ORDER BY id LIMIT 1000000`)
	if s.NoTable(err) {
		return nil, nil
	}
	for _, row := range rows {
		job, err := s.readJob(row)
		if err != nil {
			return nil, fmt.Errorf("row %s of %s is damaged: %w", row[0], s.Table(), err)
		}
		list = append(list, job)
	}
	return list, err
}

func (s Site) readJob(row []string) (driver.Job, error) {
	text := func() (value string) {
		value, row = row[0], row[1:]
		return value
	}
	number := func() int64 { return integer(text()) }

	job := driver.Job{ID: number(), Unknown: number() > format, Version: number(), Scope: text()}
	job.Statement = sqltext.Statement{ //nolint:gosec // pawl wrote these from the same types.
		File: text(), Line: int32(number()), Column: int32(number()), Mark: uint16(number()), SQL: text(),
	}
	err := json.Unmarshal([]byte(text()), &job.Tables)
	paused := number() == 1
	job.Failure, job.Worker, job.SeenAt = text(), text(), time.UnixMilli(number())
	leased := number() == 1
	job.Busy, job.Cursor, job.Rows, job.Total = number() == 1, text(), number(), number()
	job.Elapsed = time.Duration(number()) * time.Microsecond
	job.Statement, job.Opaque = jobs.WithVariables(job.Statement, text(), s.Dialect), number() == 1
	job.State = jobs.State(job, paused, leased)
	return job, err
}

// is returns an SQL condition that picks a job's row. The id alone is not enough, since ids are
// used again once the table has been empty.
func (s Site) is(job driver.Job) string {
	return fmt.Sprintf("id = %d AND version = %d AND scope = %s", job.ID, job.Version, s.text(job.Scope))
}

func (s Site) renewal(lease driver.Lease) string {
	return fmt.Sprintf("seen_ms = %s, lease_until_ms = %[1]s + %d", s.Millis, lease.For.Milliseconds())
}

// Claim implements [driver.Worker].
func (s Site) Claim(ctx context.Context, job driver.Job, lease driver.Lease) (driver.Job, error) {
	_, err := s.DB.Write(ctx, fmt.Sprintf(`UPDATE %s SET worker = %s, failure = NULL, %s WHERE %s AND paused = 0
  AND (worker = %[2]s OR COALESCE(lease_until_ms, 0) <= %[5]s AND NOT (%[6]s))`,
		s.Table(), s.text(lease.Worker), s.renewal(lease), s.is(job), s.Millis, s.Busy))
	if err != nil && !s.NoTable(err) {
		return job, err
	}
	// MySQL would count no row if the same millisecond were written again, so the row is read instead.
	list, err := s.Jobs(ctx)
	if err != nil {
		return job, err
	}
	i := slices.IndexFunc(list, func(now driver.Job) bool {
		return now.ID == job.ID && now.Worker == lease.Worker && now.State != driver.JobPaused
	})
	if i < 0 {
		return job, driver.ErrJobLost
	}
	return list[i], nil
}

// Save writes what has become of a job, unless its record no longer matches before.
func (s Site) Save(ctx context.Context, before, job driver.Job, lease driver.Lease) error {
	statement := fmt.Sprintf("UPDATE %s SET progress = %s, rows_done = %d, rows_total = %d, elapsed_us = %d, %s",
		s.Table(), s.text(job.Cursor), job.Rows, job.Total, job.Elapsed.Microseconds(), s.renewal(lease))
	if job.State == driver.JobDone {
		statement = "DELETE FROM " + s.Table()
	}
	changed, err := s.DB.Write(ctx, fmt.Sprintf("%s WHERE %s AND worker = %s AND paused = 0 AND progress = %s",
		statement, s.is(before), s.text(lease.Worker), s.text(before.Cursor)))
	if s.NoTable(err) || err == nil && changed == 0 {
		return driver.ErrJobLost
	}
	return err
}

// Release implements [driver.Worker].
func (s Site) Release(ctx context.Context, job driver.Job) error {
	return s.writeIfThere(ctx, fmt.Sprintf("UPDATE %s SET lease_until_ms = NULL, failure = %s WHERE %s AND worker = %s",
		s.Table(), s.text(job.Failure), s.is(job), s.text(job.Worker)))
}

// Pause implements [driver.Worker].
func (s Site) Pause(ctx context.Context, paused bool) error {
	return s.writeIfThere(ctx, fmt.Sprintf("UPDATE %s SET paused = %t WHERE id > 0", s.Table(), paused))
}

// DropIfEmpty drops the table of jobs if it is empty. The caller must hold a lock that keeps
// migrations out.
func (s Site) DropIfEmpty(ctx context.Context) error {
	if list, err := s.Jobs(ctx); err != nil || len(list) > 0 {
		return err
	}
	if err := s.writeIfThere(ctx, s.unsign()); err != nil {
		return err
	}
	return s.writeIfThere(ctx, "DROP TABLE IF EXISTS "+s.Table())
}

func (s Site) writeIfThere(ctx context.Context, statement string) error {
	if _, err := s.DB.Write(ctx, statement); !s.NoTable(err) {
		return err
	}
	return nil
}

// Remove deletes the record of a job that is done, whoever has it and even if it is paused.
func (s Site) Remove(ctx context.Context, job driver.Job) error {
	return s.writeIfThere(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s AND progress = %s",
		s.Table(), s.is(job), s.text(job.Cursor)))
}
