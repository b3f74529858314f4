package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

// Engine is a policy bound to a database. It is safe for concurrent use.
type Engine struct {
	driver driver.Driver
	policy Policy
	ledger driver.Ledger
	config Config

	// These are set by [Engine.For]. unsuited is what is wrong with the target's driver.
	postponement *Postponement
	convoy       *seat
	keepAbsent   bool
	unsuited     error

	// planned is the decision that a plan shows.
	planned Decision

	// program looks the process up when a run first has something to record. The targets of a fleet share it.
	program func() driver.Program
}

// Result is what a run did. After an error it holds what did get committed.
type Result struct {
	// From and To are the database's versions before and after the work.
	From int64 `json:"from"`
	To   int64 `json:"to"`

	// Changed is set if this run committed anything.
	Changed bool `json:"changed"`

	// Steps are the migrations that ran, in order.
	Steps []Step `json:"steps"`

	// Retries counts the attempts that gave up on a table lock.
	Retries int `json:"retries"`

	// Work says which background jobs the run finished, and which it left.
	Work WorkResult `json:"work,omitzero"`
}

// Step names a migration, or other work that a policy announces.
type Step struct {
	Version int64 `json:"version"`

	// Name is the file, or a Go migration's label.
	Name string `json:"name"`

	// RecordedAs is the name in the version table, such as "add_email" for
	// 0002_add_email.sql. It is empty if the policy records none.
	RecordedAs string `json:"recorded_as,omitempty"`
}

func stepOf(step driver.Step) Step {
	return Step{Version: step.Version, Name: step.Name, RecordedAs: step.RecordedAs}
}

// Confirm is shown what a run will change, one line for each change, and says whether
// to go on. No lock is held meanwhile. A nil Confirm always agrees.
type Confirm func(summary []string) bool

// New binds a policy to a database, without contacting it.
func New(drv driver.Driver, policy Policy, config Config) *Engine {
	ledger := policy.Ledger()
	ledger.Schema = config.schema
	program := sync.OnceValue(func() driver.Program { return programNamed(config.buildName) })
	return &Engine{driver: drv, policy: policy, ledger: ledger, config: config, planned: policy.Decide, program: program}
}

// Deciding returns an engine whose plans show the given decision in place of the policy's usual one.
func (e *Engine) Deciding(decide Decision) *Engine {
	other := *e
	other.planned = decide
	return &other
}

// Migrate brings the database up to this build. See [Engine.Complete] for background work.
func (e *Engine) Migrate(ctx context.Context) (Result, error) {
	return e.Complete(ctx, e.policy.Decide, nil)
}

// Run carries out a decision, which can be other than the policy's usual one: a
// baseline or a repair, say. The work is applied only if it is still what was
// confirmed.
func (e *Engine) Run(ctx context.Context, decide Decision, confirm Confirm) (Result, error) {
	var result Result
	confirm = confirm.once()
	err := e.inTurns(ctx, func(turn *Engine) (*Again, error) {
		if result.Changed {
			// The turn before did the first part of what was confirmed.
			confirm = nil
		}
		again, err := turn.run(ctx, decide, confirm, &result)
		if err == nil && again != nil && again.Decide != nil {
			decide = again.Decide
		}
		return turn.finishFirst(ctx, again, err, &result)
	})
	if err != nil && result.Changed && !errors.Is(err, ErrPostponed) && !errors.As(err, new(*RunError)) {
		// It failed between two commits, in connecting, locking or deciding again.
		err = &RunError{Version: result.To, Err: err}
	}
	e.postponement.noteRun(result, err)
	e.noteFailure(ctx, err)
	return result, err
}

// run is one turn of a run. It adds what it commits to the result.
func (e *Engine) run(ctx context.Context, decide Decision, confirm Confirm, result *Result) (*Again, error) {
	if queued := e.postponement.takeQueued(); queued != nil {
		if err := e.collect(ctx, queued, result); err != nil || queued.isOver() {
			return queued.work.Again, err
		}
	}
	if e.convoy != nil && confirm == nil {
		return e.runInConvoy(ctx, decide, result)
	}
	stopPreloading := e.preload(ctx)
	defer stopPreloading()
	s, err := e.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer s.close(ctx)

	state, err := s.read(ctx, e.ledger)
	if err != nil {
		return nil, err
	}
	if result.observe(e.policy.Version(state)); result.To == 0 {
		// There are no records to compare the files with.
		stopPreloading()
	}
	preview, err := decide(ctx, s.view(state, confirm == nil))
	switch stopPreloading(); {
	case err != nil:
		return nil, err
	case len(preview.Units) == 0:
		s.announce(ctx, preview)
		return preview.Again, nil
	case state.Standby:
		return nil, errors.New("there is work to do, but the database is a read-only standby: connect to the primary")
	case confirm != nil && !confirm(preview.Summary):
		return nil, ErrDeclined
	}
	if err := s.stayOutOfQueue(ctx, result); err != nil {
		return nil, err
	}

	for {
		state, work, err := s.lockAndDecide(ctx, decide)
		if err != nil {
			return nil, err
		}
		result.observe(e.policy.Version(state))
		if len(work.Units) == 0 {
			s.announce(ctx, work)
			return work.Again, nil
		}
		if confirm != nil && !slices.Equal(work.Summary, preview.Summary) {
			return nil, fmt.Errorf("%w, so the work is no longer what was confirmed: look again", driver.ErrMoved)
		}
		if e.postponement != nil && work.cannotBeLeft() {
			if err := s.awaitUsers(ctx, state.Schema); err != nil {
				return nil, err
			}
		}
		if err = s.apply(ctx, state, work, result); !errors.Is(err, driver.ErrMoved) {
			return work.Again, err
		}
	}
}

// observe notes the version at which the database was found.
func (r *Result) observe(version int64) {
	if r.To = version; !r.Changed {
		r.From = version
	}
}

func (e *Engine) preload(ctx context.Context) (stop func()) {
	preloader, ok := e.policy.(Preloader)
	if !ok {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { preloader.Preload(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// Check is the gate: it returns nil if this build can run on the database. It
// writes nothing, and takes one round trip when the answer is yes. Before it
// says no, it waits for a migration in progress.
func (e *Engine) Check(ctx context.Context) error {
	_, err := e.Gate(ctx, 0)
	return err
}

// Versions are the versions that the gate compared.
type Versions struct {
	// Database is the version that the database records, or 0 if it records none.
	Database int64 `json:"database"`

	// Build is the version of this build.
	Build int64 `json:"build"`

	// MinBuild is the oldest build that the database admits, or 0 for any.
	MinBuild int64 `json:"min_build,omitempty"`
}

// Newer reports whether a later build has migrated the database.
func (v Versions) Newer() bool { return v.Database > v.Build }

// Gate is like Check, for a build of the given version, and also returns the versions that it
// compared. They are filled in whatever the answer, unless the database could not be read.
func (e *Engine) Gate(ctx context.Context, build int64) (Versions, error) {
	seen := Versions{Build: build}
	judge := func(state driver.State) error {
		seen.Database, seen.MinBuild = e.policy.Version(state), MinBuild(state)
		return e.policy.Admit(state)
	}
	if view, found := e.peek(ctx); found && judge(view.State) == nil {
		return seen, nil
	}
	s, err := e.connect(ctx)
	if err != nil {
		return seen, err
	}
	defer s.close(ctx)

	state, err := s.read(ctx, e.ledger)
	if err != nil {
		return seen, err
	}
	standbyDeadline := time.Now().Add(e.config.standbyWait)
	var pause backoff
	for locked := false; ; {
		verdict := judge(state)
		switch {
		case verdict == nil || locked || errors.Is(verdict, ErrSchemaTooNew):
			return seen, verdict
		case !state.Standby:
			state, err = s.lock(ctx, driver.Shared)
			locked = true
		case time.Now().After(standbyDeadline):
			return seen, verdict
		default:
			if err = pause.sleep(ctx); err == nil {
				state, err = s.read(ctx, e.ledger)
			}
		}
		if err != nil && ctx.Err() != nil {
			return seen, fmt.Errorf("%w; %w", verdict, err)
		} else if err != nil {
			return seen, err
		}
	}
}
