package fleet

import (
	"errors"

	"github.com/pawlmigrate/pawl/engine"
)

// Report is what a run did on each target.
type Report struct {
	// Targets has every target, the canaries first.
	Targets []Outcome `json:"targets"`
}

// Outcome is what a run did on one target, and what it found there.
type Outcome struct {
	Name   string `json:"name"`
	State  State  `json:"state"`
	Canary bool   `json:"canary,omitempty"`

	// Version is the version that the run left the target at. It is nil if the run did not find that out.
	Version *int64 `json:"version,omitempty"`

	// Changed is set if Migrate committed anything. From is then the version before.
	Changed bool   `json:"changed,omitempty"`
	From    *int64 `json:"from,omitempty"`

	// Migrations is how many migrations Status found in each state.
	Migrations map[engine.State]int `json:"migrations,omitempty"`

	// JobsDone is how many statements the run finished in the background, and JobsLeft how many are unfinished.
	JobsDone int `json:"jobs_done,omitempty"`
	JobsLeft int `json:"jobs_left,omitempty"`

	// NotReady is the error with which the gate refuses the target, as Check, Status or Work found it.
	NotReady error `json:"-"`

	// Err is why the target has Failed.
	Err error `json:"-"`
}

// State is how far a run got with a target.
type State string

// The states of a target.
const (
	Done    State = "done"
	Failed  State = "failed"
	Dropped State = "dropped" // its schema was dropped during the run
	Skipped State = "skipped" // the run stopped before the target's turn, or while the target was postponed
)

// Named returns the names of the targets for which a condition holds.
func (r *Report) Named(holds func(Outcome) bool) (names []string) {
	for _, outcome := range r.Targets {
		if holds(outcome) {
			names = append(names, outcome.Name)
		}
	}
	return names
}

// Count returns the number of targets in a state.
func (r *Report) Count(state State) int {
	return len(r.Named(func(o Outcome) bool { return o.State == state }))
}

// Behind reports whether Status found that the target lacks something that this build has.
func (o Outcome) Behind() bool {
	unready := o.NotReady != nil && !errors.Is(o.NotReady, engine.ErrSchemaTooNew)
	return unready || o.Migrations[engine.Pending]+o.Migrations[engine.Interrupted] > 0
}

// add adds the result of one visit by Migrate. A target that was busy is visited several times.
func (o *Outcome) add(result engine.Result, err error) {
	if result.Changed && !o.Changed {
		o.Changed, o.From = true, new(result.From)
	}
	o.addWork(result.Work)
	_, began := errors.AsType[*engine.RunError](err)
	switch {
	case errors.Is(err, engine.ErrOutcomeUnknown):
		o.Version = nil
	case err == nil || began || result.To > 0:
		o.Version = new(result.To)
	}
}

func (o *Outcome) addWork(result engine.WorkResult) {
	o.JobsDone, o.JobsLeft = o.JobsDone+len(result.Finished), len(result.Left)
}

func (o *Outcome) describe(status engine.Status) {
	o.JobsLeft = len(status.Work)
	o.Version, o.NotReady, o.Migrations = new(status.Version), status.Gate, map[engine.State]int{}
	for _, migration := range status.Migrations {
		o.Migrations[migration.State]++
	}
}
