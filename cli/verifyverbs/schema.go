package verifyverbs

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/verify"
)

var schemaSettings = []string{"scratch-url", "setup", "ignore", "num-shards", "out-of-order"}

var driftVerb = cli.Verb{
	Use:      "drift",
	Group:    cli.Inspecting,
	Short:    "Compare the live database with what the files build",
	Long:     "It only reads the live database, and builds the version recorded there on a\nscratch server, from a release given with --against if the files cannot. Exits 1\nif they differ.",
	Settings: schemaSettings,
	Define: func(flags *pflag.FlagSet) cli.Action {
		against := againstFlag(flags)
		return func(ctx context.Context, call *cli.Call) (cli.Report, error) { return runDrift(ctx, call, *against) }
	},
}

func runDrift(ctx context.Context, call *cli.Call, against []string) (_ cli.Report, err error) {
	project, config, err := configure(ctx, call, against...)
	if err != nil {
		return nil, err
	}
	live, closeLive, err := useLive(call, &config)
	if err != nil {
		return nil, err
	}
	defer closeLive()
	discard, err := useScratch(ctx, call, project, &config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, discard()) }()
	report, err := verify.Drift(ctx, config, live, project.Ignore...)
	if err != nil {
		return nil, err
	}
	return answer(report, wrapped(report.WriteText))
}
