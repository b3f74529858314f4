package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// paceSettings are flags of the verbs that do background work.
var paceSettings = []string{"rate", "max-lag"}

type worker interface {
	Migrator
	Work(ctx context.Context) (engine.WorkResult, error)
	Pause(ctx context.Context) ([]engine.JobStatus, error)
	Resume(ctx context.Context) ([]engine.JobStatus, error)
}

var workVerb = Verb{
	Use:   "work",
	Group: Changing,
	Short: "Do the background work that migrations have left",
	Long: "It returns when none is left. Any number can run at once: one works, and another\n" +
		"takes over if it dies. Ctrl-C loses at most one batch.",
	Example:  "  pawl work --rate 5000\n  pawl work --pause",
	Settings: slices.Concat(lockSettings, paceSettings, FleetSettings()),
	suits:    has[worker],
	Define: func(flags *pflag.FlagSet) Action {
		pause := flags.Bool("pause", false, "stop every worker after its present batch, and exit")
		resume := flags.Bool("resume", false, "let the workers go on after --pause, and exit")
		return func(ctx context.Context, c *Call) (Report, error) {
			if *pause && *resume {
				return nil, usagef("pass --pause or --resume, not both")
			}
			if c.IsFleet() {
				return c.fleetWork(ctx, *pause, *resume)
			}
			m, err := bind[worker](ctx, c, "work", Write)
			if err != nil {
				return nil, err
			}
			report, start := &workReport{command: c.name()}, time.Now()
			report.WorkResult, err = doWork(ctx, m, *pause, *resume)
			if err == nil && !*pause && !*resume && len(report.Left) > 0 {
				err = refusal{fmt.Errorf("the background work of %s is left, since this build does not have that "+
					"migration: do it with the build that does", report.Left[0].Location())}
			}
			if err != nil && len(report.Finished)+len(report.Left) == 0 {
				return nil, err
			}
			report.Duration, report.failed = time.Since(start), err != nil
			return report, err
		}
	},
}

func doWork(ctx context.Context, m worker, pause, resume bool) (result engine.WorkResult, err error) {
	switch {
	case pause:
		result.Left, err = m.Pause(ctx)
	case resume:
		result.Left, err = m.Resume(ctx)
	default:
		result, err = m.Work(ctx)
	}
	return result, cmp.Or(err, result.Missing)
}

type workReport struct {
	engine.WorkResult
	Duration time.Duration `json:"duration_ns"`

	command string
	failed  bool
}

func (r *workReport) WriteText(w io.Writer) error {
	switch {
	case r.failed:
		return nil
	case len(r.Finished)+len(r.Left) == 0:
		return writeString(w, "No background work is left.\n")
	}
	return writeString(w, describeWork(screen.New(w), r.WorkResult, r.command))
}

// describeWork says what a verb has finished and what is left, or nothing if there is neither.
func describeWork(s screen.Screen, work engine.WorkResult, command string) string {
	var text strings.Builder
	if len(work.Finished) > 0 {
		var rows int64
		for _, job := range work.Finished {
			rows += job.Rows
		}
		fmt.Fprintf(&text, "Finished %s in the background", screen.Count(len(work.Finished), "statement"))
		if rows > 0 {
			fmt.Fprintf(&text, ", over %s rows", screen.Thousands(rows))
		}
		text.WriteString(".\n")
	}
	return text.String() + describeUnfinished(s, work.Left, command)
}

// describeUnfinished lists the jobs, and then says what moves them on.
func describeUnfinished(s screen.Screen, jobs []engine.JobStatus, command string) string {
	if len(jobs) == 0 {
		return ""
	}
	rows := [][]screen.Cell{screen.Headings("BACKGROUND WORK", "TABLE", "STATE", "ROWS", "DONE", "TIME LEFT")}
	var remarks []string
	for _, job := range jobs {
		if rows = append(rows, jobCells(job)); job.Error != "" {
			remarks = append(remarks, "Failed: "+job.Error)
		}
	}
	some := func(state driver.JobState) bool {
		return slices.ContainsFunc(jobs, func(job engine.JobStatus) bool { return job.State == state })
	}
	switch {
	case some(driver.JobPaused):
		remarks = append(remarks, "The work is paused until "+command+" work --resume.")
	case some(driver.JobFailed):
		remarks = append(remarks, "Mend the data or that statement, and run "+command+" work.")
	case !some(driver.JobRunning):
		remarks = append(remarks, "The work waits for a worker. If none is running, start one with "+command+" work.")
	}
	for i, remark := range remarks {
		remarks[i] = s.Wrap(screen.Printable(remark)) + "\n"
	}
	return s.Table(rows) + strings.Join(remarks, "")
}

func jobCells(job engine.JobStatus) []screen.Cell {
	colour := screen.Yellow
	switch job.State { //nolint:exhaustive // The others wait.
	case driver.JobRunning:
		colour = screen.Green
	case driver.JobFailed:
		colour = screen.Red
	}
	var rows, percent, left string
	if job.Rows > 0 {
		rows = screen.Thousands(job.Rows)
	}
	if job.Percent > 0 {
		percent = fmt.Sprintf("%d%%", int(job.Percent))
	}
	if job.TimeLeft > 0 {
		left = max(job.TimeLeft.Round(time.Second), time.Second).String()
	}
	return []screen.Cell{
		{Text: job.Location()}, {Text: job.Table}, {Text: string(job.State), Colour: colour},
		{Text: rows}, {Text: percent}, {Text: left},
	}
}
