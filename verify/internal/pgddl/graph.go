package pgddl

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/verify/schema"
)

// phase is one of the things that can be done to an object.
type phase uint8

const (
	// These are done to an object of the old schema.
	defaultDropped phase = iota
	renamedAside
	dropped

	// These are done to an object of the new one.
	prepared  // a primary key's index is built
	made      // it is created, or altered into its new form
	defaulted // a column has its default
	filled    // a column has its values, and its NOT NULL
	linked    // a table has its parents, or a sequence its column
	copied    // a table that was made anew has its rows
	dressed   // it has its settings, comment, owner and privileges
)

type stepID struct {
	phase  phase
	object *schema.Object
}

// step is a few statements about one object. A step with no statements only helps to
// order other steps.
type step struct {
	stepID
	before, after *schema.Object
	changes       []*Change

	// follows holds the steps that must come first. prefers holds those that should come
	// first, unless that makes a cycle. Only a patient step waits for a preferred step that
	// runs in the background.
	follows, prefers []*step
	patient          bool

	// lingers is set for a step that is delayed until the round of the first step that follows it.
	lingers bool

	// host is a step whose statement can do this step's work too, as CREATE TABLE does for a
	// constraint. absorbed is set if the final order allows that.
	host     *step
	absorbed bool

	// write returns the step's first statement. It is called once the absorbed steps are known.
	write func() string

	// leader is the step that this one should stay close to.
	leader *step

	// Statements run in rounds. Even rounds are plain, and odd ones are in the background.
	round int

	position, visit, lowest int
	onStack                 bool
}

// add appends a statement to the step, and returns it so that the caller can set its other fields.
func (s *step) add(action Action, words ...string) *Change {
	c := &Change{SQL: join(words...), Action: action, Before: s.before, After: s.after}
	s.changes = append(s.changes, c)
	return c
}

func (s *step) follow(other *step) {
	if other != nil && other != s {
		s.follows = append(s.follows, other)
	}
}

func (s *step) prefer(other *step) {
	if other != nil && other != s {
		s.prefers = append(s.prefers, other)
	}
}

// isPremature reports whether the step comes before a statement that it prefers to follow.
func (s *step) isPremature() bool {
	return slices.ContainsFunc(s.prefers, func(other *step) bool {
		return other.position > s.position && len(other.changes) > 0
	})
}

type graph struct {
	steps     map[stepID]*step
	scheduled []*step
}

// step returns the step of an object, or nil if there is no object.
func (g *graph) step(phase phase, object *schema.Object) *step {
	if object == nil {
		return nil
	}
	id := stepID{phase, object}
	s := g.steps[id]
	if s == nil {
		s = &step{stepID: id}
		g.steps[id] = s
	}
	return s
}

// order returns the statements of the scheduled steps, each after the steps that it
// follows. If preferencesDelay is set, a step may move to a later round in order to come
// after one that it prefers.
func (g *graph) order(preferencesDelay bool) ([]*Change, error) {
	g.findCycles()
	if _, err := g.sorted(); err != nil {
		return nil, err
	}
	// A table that was moved ahead takes its indexes and other parts with it.
	g.followLeaders()
	steps, err := g.sorted()
	if err != nil {
		return nil, err
	}

	for _, s := range steps {
		for _, other := range s.follows {
			s.round = max(s.round, other.round)
		}
		for _, other := range s.prefers {
			if preferencesDelay && other.lowest != s.lowest && (s.patient || other.round%2 == 0) {
				s.round = max(s.round, other.round)
			}
		}
		for _, c := range s.changes {
			if c.Background != (s.round%2 == 1) {
				s.round++
			}
			c.round = s.round
		}
	}
	putOff(steps)
	byRound := slices.Clone(steps)
	slices.SortStableFunc(byRound, func(a, b *step) int { return cmp.Compare(a.round, b.round) })
	absorb(byRound)

	var changes []*Change
	for _, s := range steps {
		if s.write != nil {
			s.changes[0].SQL = s.write()
		}
		if !s.absorbed {
			changes = append(changes, s.changes...)
		}
	}
	slices.SortStableFunc(changes, func(a, b *Change) int { return cmp.Compare(a.round, b.round) })
	return changes, nil
}

// putOff moves each step that lingers to the last plain round that its followers allow.
func putOff(steps []*step) {
	latest := map[*step]int{}
	for _, s := range slices.Backward(steps) {
		start := s.round
		if round, limited := latest[s]; s.lingers && limited && len(s.changes) == 1 {
			s.round = max(s.round, round-round%2)
			s.changes[0].round = s.round
		} else if limited && len(s.changes) == 0 {
			start = round
		}
		if len(s.changes) > 0 {
			start = s.changes[0].round
		}
		for _, other := range s.follows {
			if round, limited := latest[other]; !limited || start < round {
				latest[other] = start
			}
		}
	}
}

// findCycles gives the same value of lowest to the steps that share a cycle. It is
// Tarjan's algorithm for strongly connected components.
func (g *graph) findCycles() {
	var stack []*step
	visits := 0
	var visit func(s *step)
	visit = func(s *step) {
		visits++
		s.visit, s.lowest, s.onStack = visits, visits, true
		depth := len(stack)
		stack = append(stack, s)
		for _, other := range slices.Concat(s.follows, s.prefers) {
			if other.visit == 0 {
				visit(other)
			}
			if other.onStack {
				s.lowest = min(s.lowest, other.lowest)
			}
		}
		if s.lowest == s.visit {
			for _, member := range stack[depth:] {
				member.lowest, member.onStack = s.visit, false
			}
			stack = stack[:depth]
		}
	}
	for _, s := range g.scheduled {
		if s.visit == 0 {
			visit(s)
		}
	}
}

// sorted lists the steps in the order in which they were scheduled, except that each is
// preceded by the steps that it follows.
func (g *graph) sorted() (steps []*step, err error) {
	for _, s := range g.steps {
		s.position = 0
	}
	var path []*step
	var visit func(s *step)
	visit = func(s *step) {
		if s.onStack && err == nil {
			err = cycleError(path[slices.Index(path, s):])
		}
		if s.position > 0 || s.onStack {
			return
		}
		s.onStack, path = true, append(path, s)
		for _, other := range s.follows {
			visit(other)
		}
		for _, other := range s.prefers {
			if other.lowest != s.lowest {
				visit(other)
			}
		}
		steps, path = append(steps, s), path[:len(path)-1]
		s.position, s.onStack = len(steps), false
	}
	for _, s := range g.scheduled {
		visit(s)
	}
	return steps, err
}

// cycleError returns the error for a cycle of steps, or nil if none of their objects changes.
func cycleError(cycle []*step) error {
	var names []string
	busy := 0
	for _, s := range cycle {
		names = append(names, s.object.String())
		busy += min(len(s.changes), 1)
	}
	if busy < 2 {
		return nil
	}
	return fmt.Errorf("%s each have to come after the next, so no order works: %w",
		strings.Join(slices.Compact(names), ", "), errNeedsTwo)
}

// followLeaders sorts each run of steps that have leaders by the positions of those leaders.
func (g *graph) followLeaders() {
	for start := 0; start < len(g.scheduled); start++ {
		end := start
		for end < len(g.scheduled) && g.scheduled[end].leader != nil {
			end++
		}
		slices.SortStableFunc(g.scheduled[start:end], func(a, b *step) int {
			return cmp.Compare(a.leader.position, b.leader.position)
		})
		start = end
	}
}

// absorb finds the steps whose work their hosts can do. A part can be created with its
// table if all that it follows exists by then. It can be dropped with its table if no
// step is waiting for its drop.
func absorb(steps []*step) {
	waiting := map[*step][]*step{}
	for i, s := range steps {
		s.position = i + 1
		for _, other := range s.follows {
			if other.host != nil && other.phase <= dropped {
				waiting[other] = append(waiting[other], s)
			}
		}
	}
	for _, s := range steps {
		ready := 0
		for _, other := range s.follows {
			ready = max(ready, other.position)
		}
		switch {
		case s.phase <= dropped:
		case len(s.changes) == 0:
			s.position = ready
		case s.host != nil && ready <= s.host.position:
			s.absorbed, s.position = true, s.host.position
		}
	}
	for _, s := range slices.Backward(steps) {
		if s.host != nil && s.phase <= dropped &&
			!slices.ContainsFunc(waiting[s], func(other *step) bool { return other.position < s.host.position }) {
			s.absorbed, s.position = true, s.host.position
		}
	}
}
