package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/stepwise"
)

// The verbs in this file show what they will change, and ask first.

type (
	repairer interface {
		Migrator
		Repair(ctx context.Context, confirm engine.Confirm) (engine.Result, error)
	}
	settler interface {
		Migrator
		Settle(ctx context.Context, outcome stepwise.Outcome, confirm engine.Confirm) (engine.Result, error)
	}
	reverter interface {
		Migrator
		Down(ctx context.Context, confirm engine.Confirm) (engine.Result, error)
		DownTo(ctx context.Context, version int64, confirm engine.Confirm) (engine.Result, error)
	}
	adopter interface {
		Migrator
		Adopt(ctx context.Context, confirm engine.Confirm) (engine.Result, error)
	}
)

var baselineVerb = Verb{
	Use:      "baseline N",
	Group:    Changing,
	Short:    "Record a schema that exists as version N, running nothing",
	Settings: slices.Concat(lockSettings, []string{"num-shards", "adopted-table"}),
	Define: func(flags *pflag.FlagSet) Action {
		yes := yesFlag(flags)
		return func(ctx context.Context, c *Call) (Report, error) {
			var at version
			if err := at.Set(c.args[0]); err != nil {
				return nil, usageError{err}
			}
			return amend(ctx, c, "baseline", *yes,
				func(m Migrator, ctx context.Context, confirm engine.Confirm) (engine.Result, error) {
					return m.Baseline(ctx, at.number, confirm)
				})
		}
	},
}

var repairVerb = Verb{
	Use:   "repair",
	Group: Changing,
	Short: "Accept edited files, or settle an interrupted statement",
	Long: "It runs no migration. For a statement that was interrupted outside a transaction,\n" +
		"look at the database, and say which happened.",
	Settings: lockSettings,
	suits:    has[repairer],
	Define: func(flags *pflag.FlagSet) Action {
		yes := yesFlag(flags)
		took := flags.Bool("took-effect", false, "stepwise: the interrupted statement took effect, so go on after it")
		tookNone := flags.Bool("had-no-effect", false, "stepwise: the interrupted statement had no effect, so run it again")
		return func(ctx context.Context, c *Call) (Report, error) {
			outcome := stepwise.TookEffect
			switch {
			case *took && *tookNone:
				return nil, usagef("give --took-effect or --had-no-effect, not both")
			case !*took && !*tookNone:
				return amend(ctx, c, "repair", *yes, repairer.Repair)
			case *tookNone:
				outcome = stepwise.HadNoEffect
			}
			return amend(ctx, c, "interrupted statement to settle", *yes,
				func(m settler, ctx context.Context, confirm engine.Confirm) (engine.Result, error) {
					return m.Settle(ctx, outcome, confirm)
				})
		}
	},
}

var downVerb = Verb{
	Use:      "down",
	Group:    Changing,
	Short:    "Revert the last migration (stepwise)",
	Long:     "It refuses before it starts if a migration to revert has no down.",
	Settings: lockSettings,
	suits:    has[reverter],
	Define: func(flags *pflag.FlagSet) Action {
		yes := yesFlag(flags)
		to := versionFlag(flags, "to", "revert every migration above this `version`; 0 is all of them")
		return func(ctx context.Context, c *Call) (Report, error) {
			return amend(ctx, c, "down", *yes,
				func(m reverter, ctx context.Context, confirm engine.Confirm) (engine.Result, error) {
					if to.given {
						return m.DownTo(ctx, to.number, confirm)
					}
					return m.Down(ctx, confirm)
				})
		}
	},
}

var adoptVerb = Verb{
	Use:   "adopt",
	Group: Changing,
	Short: "Take over another tool's history (stepwise)",
	Long: "Reads the version table of goose, golang-migrate, sql-migrate, dbmate, tern or Atlas, and\n" +
		"keeps it up to date. That of Prisma, Diesel or Flyway is only read.",
	Settings: slices.Concat(lockSettings, []string{"adopted-table"}),
	suits:    has[adopter],
	Define: func(flags *pflag.FlagSet) Action {
		yes := yesFlag(flags)
		return func(ctx context.Context, c *Call) (Report, error) {
			return amend(ctx, c, "adopt", *yes, adopter.Adopt)
		}
	},
}

func yesFlag(flags *pflag.FlagSet) *bool { return flags.Bool("yes", false, "do not ask first") }

func amend[M Migrator](
	ctx context.Context, c *Call, what string, yes bool,
	run func(M, context.Context, engine.Confirm) (engine.Result, error),
) (Report, error) {
	m, err := bind[M](ctx, c, what, Write)
	if err != nil {
		return nil, err
	}
	canAsk := c.CanAsk()

	report, err := c.timed(func() (engine.Result, error) {
		return run(m, ctx, func(summary []string) bool {
			c.summary = summary
			c.Say("This will:")
			for _, line := range summary {
				c.Say("  " + line)
			}
			return yes || canAsk && c.Confirm(ctx, "Go on?")
		})
	})
	if errors.Is(err, engine.ErrDeclined) && !canAsk {
		err = fmt.Errorf("%w: there is no terminal to ask on, so pass --yes", err)
	}
	return report, err
}
