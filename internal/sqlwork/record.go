package sqlwork

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqlparse"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Recorder decides, for the marked statements of one step in turn, which run in place and which become jobs.
type Recorder struct {
	Site
	step    driver.Step
	catalog *Catalog

	// later are the parts of the file that follow the step.
	later []driver.Step

	// jobs holds the jobs in the table, and those that the step has added. replaced holds those that
	// the step mends.
	jobs, replaced []driver.Job

	// recorded is set once the step has left a job.
	recorded bool
}

// NewRecorder reads what the decisions need. The statements before the step's first marked one should have run.
func (s Site) NewRecorder(ctx context.Context, step driver.Step, later ...driver.Step) (r *Recorder, err error) {
	r = &Recorder{Site: s, step: step, later: later}
	if r.jobs, err = s.Jobs(ctx); err != nil {
		return nil, err
	}
	if step.Mends {
		r.replaced = jobs.Of(r.jobs, step)
	}
	r.catalog, err = s.DB.Catalog(ctx)
	return r, err
}

// own wraps the SQL that pawl runs in place of a marked statement.
func own(statement string) sqltext.Statement {
	return sqltext.Statement{File: "record the background work", SQL: statement}
}

// Take returns the marked statement itself if it is to run in place, and otherwise a statement that
// records its job.
func (r *Recorder) Take(ctx context.Context, statement sqltext.Statement) (sqltext.Statement, error) {
	m, err := r.read(statement)
	if err != nil {
		return statement, &driver.StatementError{Message: err.Error(), Err: err}
	}
	job, err := r.jobFor(ctx, m)
	switch {
	case err != nil:
		return statement, err
	case job != nil:
		return own(r.insert(*job)), nil
	case m.goesThroughRows():
		return statement, nil
	}
	return statement, r.checkRowChangesAfter(ctx, statement)
}

// MakeRoom creates the table of jobs, if the step has left one. It comes before what Take has returned runs.
func (r *Recorder) MakeRoom(ctx context.Context) error {
	if !r.recorded {
		return nil
	}
	*r.MayHaveWork = true
	_, err := r.DB.Write(ctx, r.create())
	return err
}

// checkRowChangesAfter comes before marked DDL runs in place. On a big table the file's later statements
// are checked without any key that it gives, so they must do without it on a small table too.
func (r *Recorder) checkRowChangesAfter(ctx context.Context, statement sqltext.Statement) error {
	statements, err := statementsOf(append([]driver.Step{r.step}, r.later...))
	for _, later := range statements {
		if err != nil || later.Mark <= statement.Mark {
			continue
		}
		var m marked
		if m, err = r.read(later); err == nil && m.goesThroughRows() {
			_, err = r.keyFor(ctx, m)
		}
	}
	return err
}

// jobFor returns the job for a marked statement, or nil if the work is to be done in place.
func (r *Recorder) jobFor(ctx context.Context, m marked) (*driver.Job, error) {
	job := driver.Job{
		ID: r.fileID() + int64(m.Mark), Version: r.step.Version, Scope: r.step.Scope,
		Statement: m.Statement,
	}
	job.Tables, job.Opaque = r.namesOf(r.catalog, m)
	waits := slices.ContainsFunc(r.jobs, job.Follows)
	if m.goesThroughRows() {
		if err := r.checkRows(ctx, r.catalog, m); err != nil {
			return nil, err
		}
	}
	if r.step.InPlace {
		return nil, nil
	} else if !waits && !r.step.Mends {
		if small, err := r.isSmall(ctx, m, job.Tables); small || err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(r.jobs, func(other driver.Job) bool { return other.State == driver.JobPaused }) {
		job.State = driver.JobPaused
	}
	if len(r.replaced) > 0 && !r.recorded && m.goesThroughRows() && jobs.InBatches(r.replaced[0], r.Dialect) {
		if old := r.replaced[0]; old.Tables[0] == job.Tables[0] {
			job.Cursor, job.Rows, job.Total, job.Elapsed = old.Cursor, old.Rows, old.Total, old.Elapsed
		}
	}
	r.jobs, r.recorded = append(r.jobs, job), true
	return &job, nil
}

// fileID returns the number from which the ids of a file's jobs count. It is above the ids of
// earlier files.
func (r *Recorder) fileID() int64 {
	var highest int64
	for _, job := range r.jobs {
		if jobs.IsOf(job, r.step) {
			return job.ID / idsPerFile * idsPerFile
		}
		highest = max(highest, job.ID)
	}
	return (highest/idsPerFile + 1) * idsPerFile
}

func (r *Recorder) isSmall(ctx context.Context, m marked, names []string) (bool, error) {
	table := sqlparse.JoinName(m.Table)
	if m.Table == nil {
		if len(names) == 0 || !r.catalog.exists[names[0]] {
			return true, nil // The database will say that there is no such thing, unless the statement allows for that.
		}
		table = r.Dialect.QuoteName(names[0])
	}
	rows, err := r.rows(ctx, fmt.Sprintf("SELECT 1 FROM %s LIMIT 1 OFFSET %d", table, driver.SmallTable))
	return len(rows) == 0, err
}

// Mend carries out a step that has Mends set, in the open transaction.
func (s Site) Mend(ctx context.Context, step driver.Step) error {
	// This locks the records, so that the cursor stays as it is read.
	own := fmt.Sprintf(" WHERE id > 0 AND version = %d AND scope = %s", step.Version, s.text(step.Scope))
	if _, err := s.DB.Write(ctx, "UPDATE "+s.Table()+" SET worker = NULL"+own); err != nil {
		return err
	}
	r, err := s.NewRecorder(ctx, step)
	if err == nil {
		_, err = s.DB.Write(ctx, "DELETE FROM "+s.Table()+own)
	}
	if err != nil {
		return err
	}
	return sqlledger.EachStatement(step, func(statement sqltext.Statement) error {
		if !r.recorded && (len(r.replaced) == 0 || r.replaced[0].Statement.Mark != statement.Mark || r.replaced[0].Busy) {
			return &driver.StatementError{
				Statement: statement, Message: "a worker has gone on with this statement as it was before the edit",
				Advice: "undo the edit, and put it in a new migration",
			}
		}
		record, err := r.Take(ctx, statement)
		if err == nil {
			_, err = s.DB.Write(ctx, record.SQL)
		}
		return err
	})
}

// TakeFunc is Take for a step with Batches. The step that it returns either records the job, or
// calls the function once for the whole table.
func (s Site) TakeFunc(ctx context.Context, step driver.Step) (driver.Step, error) {
	r, err := s.NewRecorder(ctx, step)
	if err != nil {
		return step, err
	}
	batches := step.Batches
	m, err := r.readFunc(step.Name, batches)
	if err != nil {
		return step, err
	}
	step.Batches, step.Statements, step.Func = nil, nil, nil
	if job, err := r.jobFor(ctx, m); err != nil {
		return step, err
	} else if job != nil {
		step.Statements = driver.Statements(own(r.insert(*job)))
		return step, r.MakeRoom(ctx)
	}
	k, err := r.keyedFor(ctx, m)
	step.Func = func(ctx context.Context, tx any) error {
		const everyRow = "1 = 1"
		keys, err := sqlledger.Query(ctx, tx.(*sql.Tx), k.query(asItIs, everyRow, "ASC", noLimit))
		if err != nil || len(keys) == 0 {
			return err
		}
		return batches.Func(ctx, tx, driver.Batch{Columns: k.columns(), Keys: keys, Where: everyRow})
	}
	return step, err
}

// DropAbandoned is called after the last part of a file. If that was a down which went ahead
// without its migration's work, it removes those jobs.
func (s Site) DropAbandoned(ctx context.Context, step driver.Step) error {
	if !step.Abandons || step.Continued || !*s.MayHaveWork {
		return nil
	}
	return s.writeIfThere(ctx, fmt.Sprintf("DELETE FROM %s WHERE id > 0 AND version = %d AND scope <> %s",
		s.Table(), step.Version, s.text(step.Scope)))
}
