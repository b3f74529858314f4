package engine

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// JobStatus is a marked statement, or a Go function for batches, that runs in the background.
type JobStatus struct {
	// ID tells the jobs of one database apart.
	ID int64 `json:"id"`

	// Version, File and Line say where the job comes from. Line is 0 for a Go function.
	Version int64  `json:"version"`
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`

	// Statement is the start of the job's SQL, on one line and up to its first string.
	// Table is the table that the job works on.
	Statement string `json:"statement,omitempty"`
	Table     string `json:"table"`

	State driver.JobState `json:"state"`

	// Rows is how many of the table's rows the job has gone through, and Total is an
	// estimate of how many the table has. Both are 0 for DDL.
	Rows  int64 `json:"rows"`
	Total int64 `json:"total_rows"`

	// Percent is 100 only once the job is done. TimeLeft is 0 if there is no estimate.
	Percent  float64       `json:"percent"`
	TimeLeft time.Duration `json:"time_left_ns"`

	// Error is what stopped a job that has failed.
	Error string `json:"error,omitempty"`
}

func statusOf(job driver.Job) JobStatus {
	const longest, nearlyAll = 80, 0.999

	s := job.Statement
	// A string may be a variable's value, which a reader who has not been given it could not hide.
	opening, _, _ := strings.Cut(s.Redact(s.SQL), "'")
	status := JobStatus{
		ID: job.ID, Version: job.Version, File: s.File, Line: int(s.Line), State: job.State,
		Statement: fmt.Sprintf("%.*s", longest, strings.Join(strings.Fields(opening), " ")),
		Rows:      job.Rows, Total: max(job.Total, job.Rows), Error: job.Failure,
	}
	if len(job.Tables) > 0 {
		status.Table = job.Tables[0]
	}
	fraction := job.Fraction
	if job.Rows > 0 {
		fraction = float64(job.Rows) / float64(status.Total)
	}
	if job.Rows > 0 || job.Busy && fraction > 0 {
		status.TimeLeft = time.Duration(float64(job.Elapsed) * (1 - fraction) / fraction).Round(time.Millisecond)
	}
	status.Percent = float64(int(1000*min(fraction, nearlyAll))) / 10
	if job.State == driver.JobDone {
		status.Total, status.Percent, status.TimeLeft = job.Rows, 100, 0
	}
	return status
}

func statusesOf(jobs []driver.Job) (statuses []JobStatus) {
	for _, job := range jobs {
		statuses = append(statuses, statusOf(job))
	}
	return statuses
}

// Location is "file:line", or the name of a Go function.
func (j JobStatus) Location() string {
	if j.Line == 0 {
		return j.File
	}
	return fmt.Sprintf("%s:%d", j.File, j.Line)
}

func (j JobStatus) String() string {
	text := fmt.Sprintf("%s on %s: %s", j.Location(), j.Table, j.State)
	if j.Rows > 0 {
		text += fmt.Sprintf(", %d rows", j.Rows)
	}
	if j.State != driver.JobDone && j.Percent > 0 {
		text += fmt.Sprintf(", %.0f%%", min(j.Percent, 99))
	}
	if j.State == driver.JobRunning && j.TimeLeft >= time.Second {
		text += fmt.Sprintf(", about %v left", j.TimeLeft.Round(time.Second))
	}
	return text
}

// WorkProgress says how a job of background work stands. It comes when the job's state
// changes, and a few times a second in between, also while another process does the job.
type WorkProgress struct {
	JobStatus

	// Changed is set for the first event of a job in this state.
	Changed bool

	// Elsewhere is set if another process is doing the job.
	Elsewhere bool

	// Lag is set while the job waits for a replica that is this far behind.
	Lag time.Duration

	Target string
}

func (e WorkProgress) String() string {
	text := "background work of " + e.JobStatus.String()
	switch {
	case e.Elsewhere:
		text += " (in another process)"
	case e.Lag > 0:
		text += fmt.Sprintf(" (waiting for a replica that is %v behind)", e.Lag.Round(100*time.Millisecond))
	}
	return about(e.Target, text)
}

func (e WorkProgress) log() (slog.Level, string, []slog.Attr) {
	level := slog.LevelDebug
	attrs := []slog.Attr{
		slog.Int64("version", e.Version), slog.String("statement", e.Location()), slog.String("table", e.Table),
		slog.String("state", string(e.State)), slog.Int64("rows", e.Rows), slog.Float64("percent", e.Percent),
		slog.Duration("time_left", e.TimeLeft), slog.Bool("elsewhere", e.Elsewhere),
	}
	switch {
	case e.State == driver.JobFailed:
		level, attrs = slog.LevelError, append(attrs, slog.String("error", e.Error))
	case e.Changed && e.Lag > 0:
		level, attrs = slog.LevelWarn, append(attrs, slog.Duration("replica_lag", e.Lag))
	case e.Changed:
		level = slog.LevelInfo
	}
	return level, "background work", attrs
}

// concealing keeps the values of variables, which a job's recorded SQL holds, out of statuses and errors.
type concealing struct {
	driver.Worker
	vars sqltext.Vars
}

func (c concealing) Jobs(ctx context.Context, ledger driver.Ledger) ([]driver.Job, error) {
	jobs, err := c.Worker.Jobs(ctx, ledger)
	for i := range jobs {
		jobs[i].Statement = jobs[i].Statement.Concealing(c.vars)
	}
	return jobs, err
}

func (c concealing) Claim(
	ctx context.Context, ledger driver.Ledger, job driver.Job, lease driver.Lease,
) (driver.Job, error) {
	job, err := c.Worker.Claim(ctx, ledger, job, lease)
	job.Statement = job.Statement.Concealing(c.vars)
	return job, err
}
