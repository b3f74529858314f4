package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/jobs"
	"github.com/pawlmigrate/pawl/postgres/internal/background"
	"github.com/pawlmigrate/pawl/sqltext"
)

// This file is how a run records background work, and makes later migrations wait for it.
// With no such work and no marked statement, it sends nothing.

// pendingWork is what an attempt knows of the unfinished jobs.
type pendingWork struct {
	jobs []driver.Job

	// unasked is set if there may be more, which a template has recorded.
	unasked bool

	// step is the step being written, and index is its place in its unit. earlier are the jobs that it
	// may have to wait for, and before has the footprints on their tables from when the step began.
	step    driver.Step
	index   int
	earlier []driver.Job
	before  background.Footprints
}

func (a *application) readJobs() (err error) {
	if a.conn.hasWork {
		a.work.jobs, err = a.conn.jobs(a.ctx, a.conn.tables.workTable())
	}
	return err
}

// ask sends what is in the outbox, and then a query.
func (a *application) ask(doing, query string) (driver.Rows, error) {
	if err := a.flush(); err != nil {
		return nil, err
	}
	answers, err := a.conn.rows(a.ctx, background.SuspendJITSQL, query, background.ResumeJITSQL)
	if refusal := refusalIn(err); refusal != nil {
		return nil, &failure{piece{Statement: sqltext.Statement{File: doing}, origin: a.origin}, refusal}
	}
	return answers[1], err
}

// keepOrder lets the transaction write the version table, which unfinished work protects from older releases.
func (a *application) keepOrder() {
	if a.conn.hasWork {
		a.own(recording, background.KeepsOrderSQL)
	}
}

// enterStep refuses a step that is known to need unfinished work before it has run.
func (a *application) enterStep(index int, step driver.Step) error {
	w := &a.work
	if w.unasked && step.After != nil {
		if err := a.catchUp(); err != nil {
			return err
		}
	}
	if len(w.jobs) > 0 {
		// A failure in what has been written so far belongs to the step before.
		if err := a.flush(); err != nil {
			return err
		}
	}
	a.keepOrder()
	if w.step, w.index, w.earlier = step, index, nil; step.Name == "" && step.After == nil || len(w.jobs) == 0 {
		return nil
	}
	if abandoned := jobs.Abandoned(w.jobs, step); abandoned != nil {
		a.removeJobs(step.Name, abandoned)
		a.own(step.Name, a.conn.tables.workTable().DropIfEmptySQL())
	}
	w.earlier = jobs.Where(w.jobs, func(job driver.Job) bool { return !jobs.IsOf(job, step) })
	needed := jobs.Where(w.earlier, func(job driver.Job) bool { return slices.Contains(step.After, job.Version) })
	if step.Name == "" {
		w.earlier = nil
	} else if !step.Declares {
		needed = append(needed, a.namedBeforehand()...)
	}
	if len(needed) > 0 || len(w.earlier) == 0 {
		return jobs.Await(index, step.Name, needed)
	}
	var err error
	w.before, err = a.footprints()
	return err
}

// namedBeforehand returns the jobs that the step needs, where its locks would not show that in time.
// An index that is yet to be built has no lock. A file that commits in parts cannot be undone, so it
// waits for each table that it names, and for all tables if it may use rows or code outside a transaction.
func (a *application) namedBeforehand() (needed []driver.Job) {
	w := &a.work
	inParts := !a.writer.file.open && (w.step.Continued || a.units[a.origin.unit].Bare)
	opaque := jobs.Where(w.earlier, func(job driver.Job) bool { return job.Opaque })
	if w.step.Func != nil {
		return opaque
	}
	for _, unit := range a.units[a.origin.unit:] {
		for _, step := range unit.Steps {
			if step.Name != w.step.Name || step.Scope != w.step.Scope {
				continue
			}
			for statement := range statementsOf(step) {
				if inParts && unit.Bare && !namesAllItUses(statement) {
					return w.earlier
				} else if statement.Mark == 0 {
					needed = slices.Concat(needed, opaque, background.Named(w.earlier, statement, inParts))
					opaque = nil
				}
			}
			if !inParts || !step.Continued {
				return needed
			}
		}
	}
	return needed
}

// namesAllItUses reports whether a statement can reach no table through a view, a function or a trigger.
func namesAllItUses(s sqltext.Statement) bool {
	return s.Mark > 0 || s.Kind == sqltext.NonTransactional || isMaintenance(s) ||
		s.StartsWith(dialect, "set", "reset", "create index", "create unique index", "drop index", "comment")
}

// leaveStep refuses a step that has touched a table with unfinished work.
func (a *application) leaveStep() error {
	w := &a.work
	if len(w.earlier) == 0 || a.origin.pastUndoing {
		return nil
	}
	after, err := a.footprints()
	if err != nil {
		return err
	}
	touched := background.Touched(w.earlier, w.before, after)
	if len(touched) > 0 && a.writer.actedOutside {
		return refusedByPawl(w.step.Name + " uses a table that has unfinished background work, " +
			"and cannot be run twice, since it acts outside the database: give it a -- pawl:after line")
	}
	return jobs.Await(w.index, w.step.Name, touched)
}

func (a *application) footprints() (background.Footprints, error) {
	rows, err := a.ask("looking at the locks", background.FootprintsSQL(a.work.earlier, a.work.step.Declares))
	return background.ParseFootprints(rows), err
}

// blameWork takes the report of a step that has been undone. If the step leads to a table with unfinished
// work, that may be why it failed or had to wait. It is then to be tried again once the work is done.
func (a *application) blameWork(report *driver.StatementError) error {
	const syntaxError = "42601"

	w := &a.work
	if len(w.earlier) == 0 || report.Partial || a.writer.actedOutside || a.ctx.Err() != nil ||
		report.Code == syntaxError || errors.As(report, new(*driver.UnfinishedError)) {
		return report
	}
	named, isFinal := background.Named(w.earlier, report.Statement, true), !w.step.Declares && !report.Contended
	if report.Statement.Mark > 0 && (!isFinal || !slices.ContainsFunc(named, background.AddsIndex)) {
		// It takes its turn after them anyway, unless it cannot be checked without a key or an index of theirs.
		named = nil
	}
	for statement := range statementsOf(w.step) {
		if isFinal && statement.Mark == 0 && report.Statement.Mark == 0 {
			named = append(named, background.Named(w.earlier, statement, true)...)
		}
	}
	if isFinal && len(named) == 0 && jobs.IsAboutRows(report.Code) {
		answers, err := a.conn.rows(a.ctx,
			background.SuspendJITSQL, background.BehindFailureSQL(report, w.earlier), background.ResumeJITSQL)
		if err != nil {
			return errors.Join(report, err)
		}
		named = background.Using(w.earlier, answers[1])
	}
	if len(named) == 0 {
		return report
	}
	return jobs.Await(w.index, w.step.Name, named)
}

func (a *application) removeJobs(doing string, removed []driver.Job) {
	a.limitWaits(doing)
	a.own(doing, a.conn.tables.workTable().RemoveSQL(removed)...)
	a.work.jobs = jobs.Where(a.work.jobs, func(job driver.Job) bool {
		return !slices.ContainsFunc(removed, func(gone driver.Job) bool { return gone.ID == job.ID })
	})
}

// marked records a statement as a job, or runs it in place.
func (a *application) marked(statement sqltext.Statement) error {
	if a.work.step.Declares {
		return a.declared(statement)
	}
	if _, deferred, err := a.record(statement.Written()); deferred || err != nil {
		return err
	}
	if background.MayGiveKey(statement) {
		if err := a.checkRowChangesAfter(statement); err != nil {
			return err
		}
	}
	return a.statement(statement)
}

// checkRowChangesAfter comes before a marked statement runs in place. On a big table the file's later ones
// are checked without the key that it gives, so they must do without it on a small table too.
func (a *application) checkRowChangesAfter(statement sqltext.Statement) error {
	for later := range statementsOf(a.work.step) {
		if later.Mark <= statement.Mark || !jobs.ChangesRows(later, dialect) {
			continue
		}
		recording := a.recording(later.Written())
		recording.Step.InPlace = true
		if err := a.sendRecording(recording); err != nil {
			return err
		}
	}
	return nil
}

// declared does what marked does, for a template's index. There may be many, so the server decides by
// itself whether to run one in place, and is asked what it did only if a later step needs to know.
func (a *application) declared(statement sqltext.Statement) error {
	recording := a.recording(statement.Written())
	if earlier := recording.Earlier(a.work.jobs); len(earlier) > 0 && earlier[0].State != driver.JobFailed {
		return nil
	} else if len(earlier) > 0 {
		a.removeJobs(statement.File, earlier)
	}
	recording.Otherwise, a.work.unasked, a.conn.hasWork = statement.SQL, true, true
	return a.sendRecording(recording)
}

func (a *application) recording(statement sqltext.Statement) background.Recording {
	s := &a.conn.session
	recording := background.Recording{Step: a.work.step, Statement: statement, Confined: a.writer.confinedTo()}
	if recording.Custom = union(slices.Clone(s.code.written), s.code.read...); s.baseline != nil {
		recording.Caller = s.baseline.Settings["role"]
	}
	return recording
}

func (a *application) sendRecording(r background.Recording) error {
	sql, err := a.conn.tables.workTable().RecordSQL(r)
	if err != nil {
		return &driver.StatementError{Message: err.Error(), Err: err}
	}
	return a.statement(sqltext.Statement{SQL: sql, File: r.Statement.File, Wraps: &r.Statement})
}

func (a *application) record(statement sqltext.Statement) (job driver.Job, deferred bool, err error) {
	recording := a.recording(statement)
	if err := a.sendRecording(recording); err != nil {
		return job, false, err
	}
	rows, err := a.ask(statement.File, background.OutcomeSQL)
	if err != nil {
		return job, false, err
	}
	if job, deferred = recording.Outcome(rows[0][0]); deferred {
		a.work.jobs, a.conn.hasWork = append(a.work.jobs, job), true
	}
	return job, deferred, nil
}

// catchUp reads the jobs again, now that the server may have recorded some by itself.
func (a *application) catchUp() error {
	const doing = "reading the background work"

	a.work.unasked = false
	found, err := a.ask(doing, a.conn.tables.hasWorkSQL())
	if err != nil || len(found) == 0 {
		return err
	}
	rows, err := a.ask(doing, a.conn.tables.workTable().JobsSQL())
	a.work.jobs = background.ParseJobs(rows)
	return err
}

// callBatches records a Go function as a job, or calls it once with all the rows of a small table.
func (a *application) callBatches(step driver.Step) error {
	job, deferred, err := a.record(sqltext.Statement{File: step.Name})
	if deferred || err != nil {
		return err
	}
	query, batch := background.WholeTable(job)
	if batch.Keys, err = a.ask(step.Name, query); err != nil || len(batch.Keys) == 0 {
		return err
	}
	step.Func = func(ctx context.Context, tx any) error { return step.Batches.Func(ctx, tx, batch) }
	return a.callFunc(step)
}

// mend replaces a step's jobs with its statements.
func (a *application) mend(step driver.Step) error {
	const doing = "replacing the background work"

	old := jobs.Of(a.work.jobs, step)
	statements := slices.Collect(statementsOf(step))
	if len(statements) > 0 && (len(old) == 0 || old[0].Statement.Mark != statements[0].Mark) {
		return refusedByPawl("another process has just finished the edited statement as it was before: undo the edit")
	} else if len(old) == 0 {
		return nil
	}
	before, after, err := a.conn.tables.workTable().MendSQL(old)
	if err != nil {
		return err
	}
	a.limitWaits(doing)
	a.own(doing, before...)
	for _, statement := range statements {
		if _, _, err := a.record(statement); err != nil {
			return err
		}
	}
	a.own(doing, after...)
	return nil
}

// confinedTo returns the schema that the open file must keep to, or "". A job is checked
// against it when it is recorded, since no lock will show what the job changes.
func (w *unitWriter) confinedTo() string {
	if w.file.named.setsPath {
		return ""
	}
	return string(w.confined)
}
