package verifyverbs

import (
	"context"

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

func runDrift(ctx context.Context, call *cli.Call, against []string) (cli.Report, error) {
	project, config, err := configure(ctx, call, against...)
	if err != nil {
		return nil, err
	}
	live, err := liveURL("drift", call)
	if err != nil {
		return nil, err
	}
	if config.ScratchURL, err = scratchURL("drift", call, project); err != nil {
		return nil, err
	}
	report, err := verify.Drift(ctx, config, live, project.Ignore...)
	if err != nil {
		return nil, err
	}
	return answer(report, report.WriteText)
}

func liveURL(verb string, call *cli.Call) (string, error) {
	backend, target, err := call.Target(cli.Read)
	if err != nil {
		return "", err
	}
	return postgresURL(verb, backend, target)
}

