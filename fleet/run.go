package fleet

import (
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

// largestConvoy is the most targets that a worker takes up at once.
const largestConvoy = 32

// run is one pass over a fleet's targets. Only the goroutine that called it changes its fields.
type run struct {
	settings

	// targets has the canaries first, and canaryCount is how many those are.
	targets     []Target
	canaryCount int

	// host is the driver of the targets that are schemas of one database.
	host driver.Driver

	// do is called for each target. inConvoys is set if it may be called again for a target that is not busy.
	do        action
	inConvoys bool

	// going ends once no more targets may start. That also stops the convoys that are being sent.
	going context.Context //nolint:containedctx // It lasts as long as the run.
	stop  context.CancelFunc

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

func (r *run) visitAll(ctx context.Context) (*Report, error) {
	r.parallel = min(r.parallel, len(r.targets))
	if sharer, ok := r.host.(driver.Sharer); ok {
		var release func()
		r.host, release = sharer.Share(targetNames(r.targets), r.parallel)
		defer release()
	}
	r.going, r.stop = context.WithCancel(ctx)
	defer r.stop()
	r.began, r.counts.Total = time.Now(), len(r.targets)
	r.tell()
	if r.visitRange(ctx, 0, r.canaryCount); r.counts.Failed == 0 {
		r.visitRange(ctx, r.canaryCount, len(r.targets))
	}

	err := r.report.errorFor("failed", func(o *Outcome) error { return o.Err })
	if cause := ctx.Err(); cause != nil && r.counts.Finished < len(r.targets) && !errors.Is(err, cause) {
		err = errors.Join(cause, err)
	}
	return r.report, err
}

// visitRange works on the targets from next up to end. It comes back to those that were busy
// once it has started all of the others.
func (r *run) visitRange(ctx context.Context, next, end int) {
	tasks, shifts := make(chan task, r.parallel), make(chan shift, r.parallel)
	defer close(tasks)
	for range r.parallel {
		go func() {
			for t := range tasks {
				shifts <- r.work(ctx, t)
			}
		}()
	}

	var left []task         // what is left of convoys, in the order of the targets
	var postponed []*errand // in the order in which they are due
	for busy := 0; ; {
		var due <-chan time.Time
		var cancelled <-chan struct{}
		switch stopped := r.going.Err() != nil; {
		case busy == r.parallel:
		case stopped && len(left) > 0 && !left[0].begun:
			left = left[1:]
			continue
		case len(left) > 0:
			tasks <- left[0]
			left, busy = left[1:], busy+1
			continue
		case !stopped && next < end:
			t := r.newTask(next, end)
			tasks <- t
			next, busy = next+len(t.errands), busy+1
			continue
		case !stopped && len(postponed) > 0:
			due, cancelled = time.After(time.Until(postponed[0].due)), ctx.Done()
		case busy == 0:
			return
		}

		select {
		case <-cancelled:
		case <-due:
			tasks <- task{errands: []*errand{postponed[0]}}
			postponed, busy = postponed[1:], busy+1
		case s := <-shifts:
			left, busy = append(s.left, left...), busy-1
			for _, e := range s.visited {
				if r.count(e) {
					place, _ := slices.BinarySearchFunc(postponed, e, func(a, b *errand) int { return a.due.Compare(b.due) })
					postponed = slices.Insert(postponed, place, e)
				}
				r.tell()
			}
		}
	}
}

// newTask takes up the target at next. If they can share round trips, it adds those after it, up to a worker's
// share of the fleet. It takes no more than have gone well, so that a bad migration is stopped early.
func (r *run) newTask(next, end int) (t task) {
	shared, isShared := r.host.(driver.SharedDriver)
	if !isShared || !r.inConvoys {
		return task{errands: []*errand{{index: next}}}
	}
	size := max(min(end-next, len(r.targets)/r.parallel, r.counts.Finished-r.counts.Failed, largestConvoy), 1)
	for i := range size {
		t.errands = append(t.errands, &errand{index: next + i})
	}
	t.convoy = shared.Convoy(targetNames(r.targets[next : next+size]))
	return t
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
		if r.counts.Failed++; !r.keepGoing {
			r.stop()
		}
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
