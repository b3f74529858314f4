package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

// ErrWorkPaused means that a migration needs background work that has been paused.
var ErrWorkPaused = errors.New("the background work is paused")

// WorkLimits holds background work back. A zero field keeps its default.
type WorkLimits struct {
	// RowsPerSecond is the most rows that a worker goes through. By default there is no limit.
	RowsPerSecond int64

	// MaxLag is how far a replica may fall behind before the work waits for it. The
	// default is 2 seconds. With a negative value, the work never waits.
	MaxLag time.Duration
}

// WithBackground makes a run return as soon as its migrations have committed, and leaves
// their marked statements to Work. A run still finishes the work that a later migration needs.
func WithBackground() Option {
	return Option{common: func(c *Config) { c.background = true }}
}

// WithWorkLimits sets how fast background work may go.
func WithWorkLimits(limits WorkLimits) Option {
	return Option{common: func(c *Config) { c.limits = limits }}
}

// JobOwner is a [Policy] that knows which migration a job of background work comes from. A
// build leaves alone the work of migrations that it does not have. Without this interface,
// the engine does every job that is written in SQL, and cannot pick up an edit to one that has failed.
type JobOwner interface {
	// SourceOf returns nil if this build does not have the job's migration.
	SourceOf(state driver.State, job driver.Job) *JobSource
}

// JobSource is a job's migration, as this build has it.
type JobSource struct {
	// Statements returns all of the file's statements, including BEGIN and COMMIT. It is
	// called only to pick up an edit to a job that has failed. It may be nil.
	Statements func() ([]sqltext.Statement, error)

	// Reverted is set if the database no longer records the migration, as when an older release
	// of pawl has run its down. The job is then dropped.
	Reverted bool

	// Batches is set for a migration that is a Go function.
	Batches *driver.BatchFunc
}

// WorkResult says which background jobs a call finished, and which it left.
type WorkResult struct {
	// Finished are the jobs that it brought to an end.
	Finished []JobStatus `json:"finished,omitempty"`

	// Left are those that were unfinished when it returned.
	Left []JobStatus `json:"left,omitempty"`

	// Missing wraps [ErrSchemaMissing] if Work or TryWork found no version table. They do not return
	// that as their error, since a replica may call them before the first migration has run.
	Missing error `json:"-"`
}

// WorkError is a job that the database refused. The job stays recorded, and is
// tried again by the next call. It wraps a [*driver.StatementError].
type WorkError struct {
	Job JobStatus
	Err error
}

func (e *WorkError) Error() string {
	return e.Err.Error() + "; the background work has stopped there: " +
		"mend the data or that statement, and run pawl work, or start again"
}

func (e *WorkError) Unwrap() error { return e.Err }

// Work does the background work that migrations have left, and returns when none is left.
// Every replica may call it: one works, and the others wait to take over. It waits while the
// work is paused, and outlasts a restart of the server. If a job fails, Work does all that
// does not depend on that job, and then returns a [*WorkError].
func (e *Engine) Work(ctx context.Context) (WorkResult, error) {
	if e.postponement != nil {
		return e.findWork(ctx, whileFree)
	}
	return e.findWork(ctx, untilNoneIsLeft)
}

// TryWork is like Work, but never waits for others. It returns as soon as every job
// that is left is paused, held by another process, or held up by a replica that lags.
func (e *Engine) TryWork(ctx context.Context) (WorkResult, error) {
	return e.findWork(ctx, whileFree)
}

func (e *Engine) findWork(ctx context.Context, patience patience) (WorkResult, error) {
	var state driver.State
	_, err := e.Run(ctx, func(ctx context.Context, view View) (Work, error) {
		state = view.State
		return e.mend(ctx, view)
	}, nil)
	if err != nil {
		return WorkResult{}, err
	} else if !state.HasWork {
		return WorkResult{Missing: requireVersionTable(state)}, nil
	}
	w := e.newWorker(patience)
	result, err := w.run(ctx)
	if e.postponement != nil && w.hasMore && (err == nil || errors.As(err, new(*WorkError))) {
		// A job that has failed is reported once all that does not depend on it is done.
		return result, ErrPostponed
	}
	return result, err
}

// Pause stops the background work after the batch or statement in hand, in every process,
// until Resume. It returns the jobs that are unfinished. With none, it has no effect.
// On a database with no version table it returns [ErrSchemaMissing].
func (e *Engine) Pause(ctx context.Context) ([]JobStatus, error) { return e.setPaused(ctx, true) }

// Resume undoes Pause. It does no work itself, but a call of Work that is waiting goes on.
func (e *Engine) Resume(ctx context.Context) ([]JobStatus, error) { return e.setPaused(ctx, false) }

func (e *Engine) setPaused(ctx context.Context, paused bool) (jobs []JobStatus, err error) {
	err = e.withSession(ctx, func(s *session) error {
		state, err := s.read(ctx, e.ledger)
		if err != nil {
			return err
		} else if !state.HasWork {
			return requireVersionTable(state)
		}
		view := s.view(state, false)
		if err := view.worker.Pause(ctx, view.ledger, paused); err != nil {
			return withCause(ctx, err)
		}
		list, err := view.Jobs(ctx)
		jobs = statusesOf(list)
		return err
	})
	return jobs, err
}

// requireVersionTable keeps an operator who has named the wrong schema from believing that the work
// is done or has stopped.
func requireVersionTable(state driver.State) error {
	if slices.ContainsFunc(state.Tables, func(t driver.TableState) bool { return t.Exists }) {
		return nil
	}
	return fmt.Errorf("%w: there is no version table here: check the address and the schema", ErrSchemaMissing)
}

func (e *Engine) withSession(ctx context.Context, use func(*session) error) error {
	s, err := e.connect(ctx)
	if err != nil {
		return err
	}
	defer s.close(ctx)
	return use(s)
}

// Jobs lists the unfinished background work. It asks the database only if there is some.
func (v View) Jobs(ctx context.Context) ([]driver.Job, error) {
	if !v.HasWork || v.worker == nil {
		return nil, nil
	}
	jobs, err := v.worker.Jobs(ctx, v.ledger)
	if err != nil {
		return nil, fmt.Errorf("read the background work: %w", withCause(ctx, err))
	}
	return jobs, nil
}

// Complete is like Run, for a decision that runs migrations. If confirm is nil, it first picks
// up any edit to a marked statement that has failed. After the run, with the lock released, it
// does the background work, unless another process is doing it or [WithBackground] was given.
func (e *Engine) Complete(ctx context.Context, decide Decision, confirm Confirm) (Result, error) {
	var found, left, reverts bool
	result, err := e.Run(ctx, func(ctx context.Context, view View) (work Work, err error) {
		if confirm == nil {
			work, err = e.mend(ctx, view)
		}
		if len(work.Units) == 0 && err == nil {
			work, err = decide(ctx, view)
		}
		// A down is often the way out of trouble, so it does not go looking for work.
		reverts = reverts || work.hasStep(func(step driver.Step) bool { return step.Scope == driver.DownScope })
		leaves := work.hasStep(func(step driver.Step) bool { return step.Marked || step.Batches != nil })
		left, found = left || leaves, found || view.HasWork && !view.Standby
		return work, err
	}, confirm)
	mayHaveWork := left || found && !reverts
	if err != nil || !mayHaveWork || e.driver.Backend().Marker == nil {
		return result, err
	}
	patience := unlessTaken
	if e.config.background {
		patience = onlyLook
	}
	done, err := e.newWorker(patience).run(ctx)
	result.Work = WorkResult{Finished: append(result.Work.Finished, done.Finished...), Left: done.Left}
	return result, err
}

func (w Work) hasStep(such func(driver.Step) bool) bool {
	return slices.ContainsFunc(w.Units, func(unit Unit) bool { return slices.ContainsFunc(unit.Steps, such) })
}

// BackgroundOf is a helper for a policy that reads its own files. It returns the
// [driver.Background] that a script's directives ask for. It refuses a script whose
// marked statements the backend cannot run in the background.
func BackgroundOf(script *sqltext.Script, version int64, marker driver.Marker) (b driver.Background, err error) {
	for _, s := range script.Statements {
		switch {
		case s.Mark > 0 && marker != nil:
			err = marker.CanMark(s)
		case s.Mark == 0 && b.Marked && s.Kind != sqltext.Commit:
			err = s.Refuse("this statement follows one that is marked pawl:background, and would run before it").
				Advise("mark it too, move it above the marked statements, or move it to the next migration")
		}
		if b.Marked = b.Marked || s.Mark > 0; err != nil {
			return b, err
		}
	}
	if b.After, err = script.After(); len(b.After) > 0 && slices.Max(b.After) >= version {
		return b, fmt.Errorf("%s: pawl:after %d must name an earlier migration than this one",
			script.File, slices.Max(b.After))
	}
	return b, err
}

// Statements returns all of the file's statements, for a [JobSource].
func (m *Migration) Statements() ([]sqltext.Statement, error) {
	text, err := m.files.Text(m.File)
	if err != nil {
		return nil, err
	}
	script, _, err := m.check(text)
	if err == nil {
		_, err = BackgroundOf(script, m.Version, m.files.marker)
	}
	if err != nil {
		return nil, err
	}
	return script.Statements, nil
}

// MarkedFor makes f check each file's marked statements against what the backend can
// do, before anything runs. It returns f.
func (f *Files) MarkedFor(backend driver.Backend) *Files {
	f.marker = backend.Marker
	return f
}
