package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/engine"
)

var (
	// lockSettings are flags of the verbs that change the database.
	lockSettings = []string{"lock-first-wait", "lock-max-wait", "lock-give-up-after", "idle-timeout"}

	// workSettings are flags of the verbs that decide what is pending.
	workSettings = []string{
		"num-shards", "reshard", "reshard-from", "restore-all-functions", "keep-newer-functions", "refuse-newer",
		"out-of-order", "adopted-table",
	}
)

type targeter interface {
	Migrator
	MigrateTo(ctx context.Context, version int64) (engine.Result, error)
}

var upVerb = Verb{
	Use:   "up",
	Group: Changing,
	Short: "Apply what is pending",
	Long: "It then does any background work, unless another process is at it.\n\n" +
		"Any number can run at once. Ctrl-C cancels on the server, and then says where\nthe database stands.",
	Settings: slices.Concat(lockSettings, workSettings, paceSettings, []string{"no-wait"}, FleetSettings()),
	Define: func(flags *pflag.FlagSet) Action {
		to := versionFlag(flags, "to", "stepwise: stop at this `version`")
		return func(ctx context.Context, c *Call) (Report, error) {
			if c.IsFleet() {
				return c.fleetUp(ctx, to)
			}
			if to.given {
				m, err := bind[targeter](ctx, c, "up --to", Create)
				if err != nil {
					return nil, err
				}
				return c.timed(func() (engine.Result, error) { return m.MigrateTo(ctx, to.number) })
			}
			project, err := c.Project()
			if err != nil {
				return nil, err
			}
			m, err := bind[Migrator](ctx, c, "up", Create)
			if err != nil {
				return nil, err
			}
			return c.timed(func() (engine.Result, error) { return project.Policy.up(ctx, m) })
		}
	},
}

// runReport is the result of a verb that changes the database.
type runReport struct {
	engine.Result
	Duration time.Duration `json:"duration_ns"`

	// Summary is what there was to confirm.
	Summary []string `json:"summary,omitempty"`

	command string
	failed  bool
}

// timed reports on a run. If it failed with the database's version unknown,
// there is no report, since a zero there would mean an empty database.
func (c *Call) timed(run func() (engine.Result, error)) (Report, error) {
	start := time.Now()
	result, err := run()
	began := len(c.summary) > 0 || isA[*engine.RunError](err) || result.Changed || len(result.Work.Left) > 0
	if err != nil && (!began || errors.Is(err, engine.ErrOutcomeUnknown)) {
		return nil, err
	}
	if result.Steps == nil {
		result.Steps = []engine.Step{}
	}
	return &runReport{
		Result: result, Duration: time.Since(start), Summary: c.summary, command: c.name(), failed: err != nil,
	}, err
}

func (r *runReport) WriteText(w io.Writer) error {
	if r.failed {
		return nil
	}
	return writeString(w, r.outcome()+"\n"+describeWork(screen.New(w), r.Work, r.command))
}

func (r *runReport) outcome() string {
	took := r.Duration.Round(time.Millisecond)
	switch {
	case !r.Changed && len(r.Work.Finished)+len(r.Work.Left) > 0:
		return fmt.Sprintf("The database is at version %d.", r.To)
	case !r.Changed:
		return fmt.Sprintf("Nothing to do: the database is at version %d.", r.To)
	case r.From == r.To && len(r.Steps) > 0 && len(r.Summary) == 0:
		return fmt.Sprintf("Applied %s in %v. The version stays at %d.", screen.Count(len(r.Steps), "file"), took, r.To)
	case r.From == r.To:
		return fmt.Sprintf("Done: the database is still at version %d.", r.To)
	case len(r.Summary) > 0:
		return fmt.Sprintf("Done: the database went from version %d to %d.", r.From, r.To)
	}
	return fmt.Sprintf("Migrated from version %d to %d in %v.", r.From, r.To, took)
}
