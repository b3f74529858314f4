package fleet

import "time"

// Option configures a [Fleet].
type Option func(*settings)

type settings struct {
	parallel  int
	canaries  []string
	keepGoing bool
	progress  func(Progress)
}

// WithParallel sets the number of workers. The default is 4. A pool that they share should allow as
// many connections, or twice as many if it is a *sql.DB.
func WithParallel(workers int) Option { return func(s *settings) { s.parallel = workers } }

// WithCanary runs the targets whose names match a pattern first, to the end. If one of them fails, no
// other starts, even under [WithKeepGoing]. Only * is special, and a pattern that matches nothing is an error.
func WithCanary(patterns ...string) Option {
	return func(s *settings) { s.canaries = append(s.canaries, patterns...) }
}

// WithKeepGoing carries on after a target has failed. By default the targets that are
// under way are finished, and no other starts.
func WithKeepGoing() Option { return func(s *settings) { s.keepGoing = true } }

// WithProgress calls report as a run begins, and whenever a worker has left a target. The calls come one at a time.
func WithProgress(report func(Progress)) Option { return func(s *settings) { s.progress = report } }

// Progress says how far a run has come.
type Progress struct {
	// Finished counts the targets that need no more from this run, including the Failed ones.
	Total, Finished, Failed int

	// Postponed counts the targets that were busy, and that the run will come back to.
	Postponed int

	// Left is an estimate of the time remaining, from the pace so far. It is zero until there is an estimate.
	Left time.Duration
}
