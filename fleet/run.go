package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// A target that is busy is left alone for a time that doubles with each visit, between these bounds.
const (
	shortestPause = 10 * time.Millisecond
	longestPause  = 500 * time.Millisecond
)

// action is what a run does on one target. It adds what it learns to the outcome.
type action func(ctx context.Context, target Target, bound engine.Target, outcome *Outcome) error

// run is one pass over a fleet's targets. Only the goroutine that called it changes its fields.
type run struct {
	settings

	// targets has the canaries first, and canaryCount is how many those are.
	targets     []Target
	canaryCount int

	// host is the driver of the targets that are schemas of one database.
	host driver.Driver

	report *Report
	began  time.Time
	counts Progress
}

// errand is a target that the run has taken up.
type errand struct {
	index        int
	postponement engine.Postponement
	pause        time.Duration
	due          time.Time
}

func newRun(ctx context.Context, source Targets, set settings) (*run, error) {
	if set.parallel < 1 {
		return nil, fmt.Errorf("the number of workers must be at least 1, and is %d", set.parallel)
	}
	targets, err := source.checkedList(ctx)
	if err != nil {
		return nil, err
	}
	canaries, err := matching(targetNames(targets), set.canaries, "target")
	if err != nil {
		return nil, fmt.Errorf("the canary: %w", err)
	}
	slices.Sort(canaries)
	isCanary := func(target Target) bool {
		_, found := slices.BinarySearch(canaries, target.Name)
		return found
	}
	first := slices.DeleteFunc(slices.Clone(targets), func(target Target) bool { return !isCanary(target) })
	targets = slices.Concat(first, slices.DeleteFunc(targets, isCanary))

	report := &Report{Targets: make([]Outcome, len(targets))}
	for i, target := range targets {
		report.Targets[i] = Outcome{Name: target.Name, State: Skipped, Canary: i < len(canaries)}
	}
	return &run{settings: set, targets: targets, canaryCount: len(canaries), host: source.host, report: report}, nil
}

func targetNames(targets []Target) []string {
	names := make([]string, len(targets))
	for i, target := range targets {
		names[i] = target.Name
	}
	return names
}

func (r *run) visitAll(ctx context.Context, do action) (*Report, error) {
	r.parallel = min(r.parallel, len(r.targets))
	if sharer, ok := r.host.(driver.Sharer); ok {
		var release func()
		r.host, release = sharer.Share(targetNames(r.targets), r.parallel)
		defer release()
	}
	r.began, r.counts.Total = time.Now(), len(r.targets)
	r.tell()
	if r.visitRange(ctx, 0, r.canaryCount, do); r.counts.Failed == 0 {
		r.visitRange(ctx, r.canaryCount, len(r.targets), do)
	}

	err := r.report.errorFor("failed", func(o *Outcome) error { return o.Err })
	if cause := ctx.Err(); cause != nil && r.counts.Finished < len(r.targets) && !errors.Is(err, cause) {
		err = errors.Join(cause, err)
	}
	return r.report, err
}

// visitRange works on the targets from next up to end. It comes back to those that were busy
// once it has started all of the others.
func (r *run) visitRange(ctx context.Context, next, end int, do action) {
	errands, visited := make(chan *errand, r.parallel), make(chan *errand, r.parallel)
	defer close(errands)
	for range r.parallel {
		go func() {
			for e := range errands {
				r.visit(ctx, e, do)
				visited <- e
			}
		}()
	}

	var postponed []*errand // in the order in which they are due
	for busy := 0; ; {
		var due <-chan time.Time
		var cancelled <-chan struct{}
		switch stopped := ctx.Err() != nil || r.counts.Failed > 0 && !r.keepGoing; {
		case busy == r.parallel:
		case !stopped && next < end:
			errands <- &errand{index: next}
			next, busy = next+1, busy+1
			continue
		case !stopped && len(postponed) > 0:
			due, cancelled = time.After(time.Until(postponed[0].due)), ctx.Done()
		case busy == 0:
			return
		}

		select {
		case <-cancelled:
		case <-due:
			errands <- postponed[0]
			postponed, busy = postponed[1:], busy+1
		case e := <-visited:
			busy--
			if r.count(e) {
				place, _ := slices.BinarySearchFunc(postponed, e, func(a, b *errand) int { return a.due.Compare(b.due) })
				postponed = slices.Insert(postponed, place, e)
			}
			r.tell()
		}
	}
}

// count notes a visit that has ended, and reports whether the run must come back to the target.
func (r *run) count(e *errand) (again bool) {
	if e.pause > 0 {
		r.counts.Postponed--
	}
	switch r.report.Targets[e.index].State {
	case Skipped:
		r.counts.Postponed++
		// The jitter keeps processes that met at one target from meeting again.
		e.pause = min(max(2*e.pause, shortestPause), longestPause)
		e.due = time.Now().Add(e.pause/2 + rand.N(e.pause/2))
		return true
	case Failed:
		r.counts.Failed++
	}
	r.counts.Finished++
	return false
}

func (r *run) tell() {
	if r.progress == nil {
		return
	}
	progress := r.counts
	if progress.Finished > 0 {
		unvisited := progress.Total - progress.Finished - progress.Postponed
		progress.Left = time.Since(r.began) / time.Duration(progress.Finished) * time.Duration(unvisited)
	}
	r.progress(progress)
}

// visit runs on a worker. It leaves the outcome as Skipped if the target was busy.
func (r *run) visit(ctx context.Context, e *errand, do action) {
	target, outcome := r.targets[e.index], &r.report.Targets[e.index]
	err := r.bind(ctx, target, &e.postponement, func(bound engine.Target) error {
		return do(ctx, target, bound, outcome)
	})
	if errors.Is(err, engine.ErrPostponed) {
		return
	}
	// Only a version that has been read shows that the schema is still there.
	mayBeGone := err != nil || outcome.Version == nil || errors.Is(outcome.NotReady, engine.ErrSchemaMissing)
	if mayBeGone && target.schemaID != "" {
		name, askErr := r.presentName(ctx, target)
		switch {
		case askErr != nil:
			err = cmp.Or(err, askErr)
		case name == "" && outcome.Canary:
			err = errors.New("this canary was dropped during the run, so it has proved nothing: name another")
		case name == "":
			*outcome = Outcome{Name: outcome.Name, State: Dropped}
			return
		case name != target.Schema:
			err = fmt.Errorf("the schema was renamed to %q during the run: run again", name)
		}
	}
	if outcome.State, outcome.Err = Done, err; err != nil {
		outcome.State = Failed
	}
}

// bind opens a target for as long as use takes.
func (r *run) bind(ctx context.Context, target Target, p *engine.Postponement, use func(engine.Target) error) error {
	bound := engine.Target{
		Name: target.Name, Driver: r.host, Schema: target.Schema, KeepAbsent: target.schemaID != "", Postponement: p,
	}
	if target.Open != nil {
		drv, closeDriver, err := target.Open(ctx)
		if err != nil {
			return err
		}
		if closeDriver != nil {
			defer closeDriver()
		}
		if bound.Driver = drv; drv == nil {
			return errors.New("the target's Open function gave no driver")
		}
	}
	return use(bound)
}

// presentName returns the name that the target's schema has now, or "" if it has been dropped.
func (r *run) presentName(ctx context.Context, target Target) (name string, err error) {
	err = withLister(ctx, r.host, func(lister driver.SchemaLister) error {
		name, err = lister.SchemaName(ctx, target.schemaID)
		return err
	})
	return name, err
}
