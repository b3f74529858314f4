package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
)

// namesShown is how many targets a line of text names, unless they have failed or --all is given.
const namesShown = 50

// fleetReport is what the results of all verbs on a fleet have in common.
type fleetReport struct {
	Build    int64               `json:"build"`
	Duration time.Duration       `json:"duration_ns"`
	Counts   map[fleet.State]int `json:"counts"`
	Targets  []targetReport      `json:"targets"`

	result *fleet.Report
}

type targetReport struct {
	fleet.Outcome

	// Ready is what check would say. It is nil for a verb that does not ask.
	Ready  *bool    `json:"ready,omitempty"`
	Reason string   `json:"reason,omitempty"`
	Error  *failure `json:"error,omitempty"`

	// Result is the target's own, for a verb that uses [Call.OnFleet].
	Result Report `json:"result,omitempty"`
}

func (c *Call) newFleetReport(f openedFleet, result *fleet.Report) fleetReport {
	r := fleetReport{
		Build: f.sample.Version(), Duration: time.Since(f.opened), Counts: map[fleet.State]int{}, result: result,
	}
	asksGate := c.cmd.Name() == "check" || c.cmd.Name() == "status"
	for _, outcome := range result.Targets {
		target := targetReport{Outcome: outcome}
		if asksGate && outcome.State == fleet.Done {
			target.Ready = new(outcome.NotReady == nil)
		}
		if outcome.NotReady != nil {
			target.Reason = calledBy(c.name(), outcome.NotReady.Error())
		}
		if outcome.Err != nil {
			target.Error = describe(outcome.Err, c.name())
		}
		r.Counts[outcome.State]++
		r.Targets = append(r.Targets, target)
	}
	return r
}

// write writes the given lines, and then lines about the targets that the run did not finish.
func (r fleetReport) write(w io.Writer, lines ...string) error {
	if dropped := r.result.Named(func(o fleet.Outcome) bool { return o.State == fleet.Dropped }); len(dropped) > 0 {
		lines = append(lines, "Dropped during the run: "+listNames(dropped, false)+".")
	}
	if skipped := r.Counts[fleet.Skipped]; skipped > 0 {
		lines = append(lines, fmt.Sprintf("The run stopped%s, with %s left.",
			r.whyStopped(), screen.Count(skipped, "target")))
	}
	s := screen.New(w)
	var text strings.Builder
	for _, line := range lines {
		fmt.Fprintln(&text, s.Wrap(screen.Printable(line)))
	}
	return writeString(w, text.String())
}

func (r fleetReport) whyStopped() string {
	first := slices.IndexFunc(r.Targets, func(t targetReport) bool { return t.State == fleet.Failed })
	switch {
	case first < 0 || r.Targets[first].Error.Kind == "interrupted":
		return ""
	case r.Targets[first].Canary:
		return " because a canary failed"
	}
	return " at the first failure (--keep-going carries on)"
}

func listNames(names []string, all bool) string {
	if all || len(names) <= namesShown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:namesShown], ", "), len(names)-namesShown)
}

type fleetUpReport struct{ fleetReport }

func (r fleetUpReport) WriteText(w io.Writer) error {
	moves, unchanged, changed := map[[2]int64]int{}, 0, 0
	for _, target := range r.Targets {
		switch {
		case target.State != fleet.Done:
		case target.Changed:
			moves[[2]int64{*target.From, *target.Version}]++
			changed++
		default:
			unchanged++
		}
	}
	all, took := screen.Count(len(r.Targets), "target"), r.Duration.Round(time.Millisecond)
	if unchanged == len(r.Targets) {
		return r.write(w, append([]string{fmt.Sprintf("Nothing to do on %s.", all)}, r.workLines()...)...)
	}
	lines := []string{fmt.Sprintf("Migrated %d of %s in %v.", changed, all, took)}
	byVersions := func(a, b [2]int64) int { return slices.Compare(a[:], b[:]) }
	for _, move := range slices.SortedFunc(maps.Keys(moves), byVersions) {
		lines = append(lines, fmt.Sprintf("From version %d to %d: %s.",
			move[0], move[1], screen.Count(moves[move], "target")))
	}
	if unchanged > 0 {
		lines = append(lines, fmt.Sprintf("Nothing to do: %s.", screen.Count(unchanged, "target")))
	}
	return r.write(w, append(lines, r.workLines()...)...)
}

// workLines says what the run did of the background work, and where some is left.
func (r fleetReport) workLines() (lines []string) {
	statements, targets := 0, 0
	for _, target := range r.Targets {
		statements, targets = statements+target.JobsDone, targets+min(target.JobsDone, 1)
	}
	if statements > 0 {
		lines = append(lines, fmt.Sprintf("Finished %s in the background, on %s.",
			screen.Count(statements, "statement"), screen.Count(targets, "target")))
	}
	if left := r.result.Named(func(o fleet.Outcome) bool { return o.JobsLeft > 0 }); len(left) > 0 {
		lines = append(lines, fmt.Sprintf("Background work is left on %s: %s.",
			screen.Count(len(left), "target"), listNames(left, false)))
	}
	return lines
}

type fleetWorkReport struct{ fleetReport }

func (r fleetWorkReport) WriteText(w io.Writer) error {
	lines := r.workLines()
	missing := r.result.Named(func(o fleet.Outcome) bool { return o.NotReady != nil })
	if idle := r.Counts[fleet.Done] - len(missing); len(lines) == 0 && idle > 0 &&
		r.Counts[fleet.Failed]+r.Counts[fleet.Skipped] == 0 {
		lines = []string{fmt.Sprintf("No background work is left on %s.", screen.Count(idle, "target"))}
	}
	if len(missing) > 0 {
		lines = append(lines, "No version table: "+listNames(missing, false)+".")
	}
	return r.write(w, lines...)
}

type fleetCheckReport struct {
	Ready bool `json:"ready"`
	fleetReport
}

func (r fleetCheckReport) WriteText(w io.Writer) error {
	if !r.Ready {
		return r.write(w)
	}
	return r.write(w, fmt.Sprintf("Ready: this build, version %d, can run on %s.",
		r.Build, screen.Count(r.Counts[fleet.Done], "target")))
}

type fleetStatusReport struct {
	// Ready and Current are as for one database, and hold for every target.
	Ready   bool `json:"ready"`
	Current bool `json:"current"`

	Versions []versionCount `json:"versions"`
	Behind   []string       `json:"behind"`
	fleetReport

	all bool
}

type versionCount struct {
	Version int64 `json:"version"`
	Targets int   `json:"targets"`
	Behind  int   `json:"behind"`
}

func newFleetStatusReport(common fleetReport, all bool) fleetStatusReport {
	r := fleetStatusReport{fleetReport: common, all: all, Versions: []versionCount{}, Behind: []string{}}
	r.Ready = r.Counts[fleet.Failed]+r.Counts[fleet.Skipped] == 0
	r.Current = r.Ready
	counts := map[int64]versionCount{}
	for _, target := range r.Targets {
		if target.State != fleet.Done {
			continue
		}
		count := counts[*target.Version]
		count.Version, count.Targets = *target.Version, count.Targets+1
		if target.Behind() {
			count.Behind++
			r.Behind = append(r.Behind, target.Name)
		}
		counts[count.Version] = count
		r.Ready = r.Ready && target.NotReady == nil
		r.Current = r.Current && r.Ready && !target.Behind() &&
			target.Migrations[engine.Changed] == 0 && target.JobsLeft == 0
	}
	for _, version := range slices.Backward(slices.Sorted(maps.Keys(counts))) {
		r.Versions = append(r.Versions, counts[version])
	}
	return r
}

func (r fleetStatusReport) WriteText(w io.Writer) error {
	rows := [][]screen.Cell{screen.Headings("VERSION", "TARGETS", "BEHIND")}
	lines := []string{fmt.Sprintf("This build is at version %d: %s, %d behind.",
		r.Build, screen.Count(r.Counts[fleet.Done], "target"), len(r.Behind))}
	list := func(heading string, holds func(fleet.Outcome) bool) {
		if names := r.result.Named(holds); len(names) > 0 {
			lines = append(lines, heading+": "+listNames(names, r.all)+".")
		}
	}
	for _, count := range r.Versions {
		behind := screen.Cell{Text: strconv.Itoa(count.Behind), Colour: screen.Green}
		if count.Behind > 0 {
			behind.Colour = screen.Yellow
		}
		rows = append(rows, []screen.Cell{
			{Text: strconv.FormatInt(count.Version, 10)}, {Text: strconv.Itoa(count.Targets)}, behind,
		})
		list(fmt.Sprintf("Behind, at version %d", count.Version), func(o fleet.Outcome) bool {
			return o.State == fleet.Done && *o.Version == count.Version && o.Behind()
		})
	}
	list("With an interrupted migration", func(o fleet.Outcome) bool { return o.Migrations[engine.Interrupted] > 0 })
	list("With an edited migration", func(o fleet.Outcome) bool { return o.Migrations[engine.Changed] > 0 })
	list("With unfinished background work", func(o fleet.Outcome) bool { return o.JobsLeft > 0 })
	list("Too new for this build", func(o fleet.Outcome) bool { return errors.Is(o.NotReady, engine.ErrSchemaTooNew) })
	if err := writeString(w, screen.New(w).Table(rows)+"\n"); err != nil {
		return err
	}
	return r.write(w, lines...)
}

// failureGroup is a group of targets that have the same error. It holds the first target's error.
type failureGroup struct {
	Targets []string `json:"targets"`
	*failure
}

func describeFleet(err error, targets *fleet.Error, command string) *failure {
	f := &failure{Kind: kindOf(err), Message: targets.Summary()}
	for _, group := range targets.Groups {
		f.Groups = append(f.Groups, failureGroup{group.Targets, describe(group.Err, command)})
	}
	return f
}

func (g failureGroup) writeText(s screen.Screen) {
	heading := g.Targets[0] + ":"
	if len(g.Targets) > 1 {
		heading = fmt.Sprintf("%s (%d targets; the first one's error):", strings.Join(g.Targets, ", "), len(g.Targets))
	}
	fmt.Fprintf(s, "\n%s\n", s.Paint(screen.Bold, s.Wrap(screen.Printable(heading))))
	g.failure.writeText(s)
}
