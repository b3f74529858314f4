// Package jobs has the rules and names of background work that several packages share.
package jobs

import (
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// ListTable names the table, beside the work table, in which PostgreSQL's jobs keep lists of keys.
// pawl drops that table and leaves it out of every schema, so the name is one that no user would choose.
func ListTable(ledger driver.Ledger) string {
	return "pawl_list_" + sqltext.Postgres.Checksum(sqltext.Postgres.QuoteName(ledger.WorkTable()))
}

// Where returns a copy of a list, with only the jobs for which keep holds.
func Where(list []driver.Job, keep func(driver.Job) bool) []driver.Job {
	return slices.DeleteFunc(slices.Clone(list), func(job driver.Job) bool { return !keep(job) })
}

// Of returns the jobs that a step has recorded.
func Of(list []driver.Job, step driver.Step) []driver.Job {
	return Where(list, func(job driver.Job) bool { return IsOf(job, step) })
}

// IsOf reports whether a job was recorded by a step, or by another part of the step's file.
func IsOf(job driver.Job, step driver.Step) bool {
	return job.Version == step.Version && job.Scope == step.Scope
}

// State returns the state of a job, given what its record says besides.
func State(job driver.Job, paused, leased bool) driver.JobState {
	switch {
	case job.Busy:
		return driver.JobRunning
	case paused:
		return driver.JobPaused
	case job.Failure != "":
		return driver.JobFailed
	case leased:
		return driver.JobRunning
	}
	return driver.JobWaiting
}

// IsStuck reports whether a job will go no further until somebody acts.
func IsStuck(job driver.Job) bool {
	return job.State == driver.JobFailed || job.State == driver.JobPaused
}

// Abandoned returns the jobs that a down gives up. See [driver.Background].Abandons.
func Abandoned(list []driver.Job, step driver.Step) []driver.Job {
	own := Where(list, func(job driver.Job) bool { return job.Version == step.Version })
	if !step.Abandons || !slices.ContainsFunc(own, IsStuck) {
		return nil
	}
	return own
}

// ChangesRows reports whether a marked statement runs in batches.
func ChangesRows(s sqltext.Statement, dialect sqltext.Dialect) bool {
	return s.StartsWith(dialect, "update", "delete", "insert")
}

// InBatches reports whether a job goes through rows, in SQL or in Go. Any other job is DDL.
func InBatches(job driver.Job, dialect sqltext.Dialect) bool {
	return job.Statement.SQL == "" || ChangesRows(job.Statement, dialect)
}

// IsAboutRows reports whether an SQLSTATE is one that a row can cause: a bad value, a constraint or a trigger.
func IsAboutRows(code string) bool {
	return len(code) == 5 && slices.Contains([]string{"21", "22", "23", "P0"}, code[:2])
}

// Await returns the error that says that a step, given by its index and its name, must wait for
// some jobs. It returns nil if there are none.
func Await(index int, name string, list []driver.Job) error {
	if len(list) == 0 {
		return nil
	}
	cause := &driver.UnfinishedError{Step: index, Jobs: list}
	return &driver.StatementError{Statement: sqltext.Statement{File: name}, Message: cause.Error(), Err: cause}
}
