package verifyverbs

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/verify"
)

var schemaSettings = []string{"scratch-url", "setup", "ignore", "num-shards", "out-of-order"}

var driftVerb = cli.Verb{
	Use:   "drift",
	Group: cli.Inspecting,
	Short: "Compare the live database with what the files build",
	Long: "It only reads the live database, and builds the version recorded there on a\n" +
		"scratch server, from a release given with --against if the files cannot. Exits 1\n" +
		"if they differ.",
	Settings: slices.Concat(schemaSettings, cli.FleetSettings()),
	Define: func(flags *pflag.FlagSet) cli.Action {
		against := againstFlag(flags)
		return func(ctx context.Context, call *cli.Call) (cli.Report, error) { return runDrift(ctx, call, *against) }
	},
}

func runDrift(ctx context.Context, call *cli.Call, against []string) (_ cli.Report, err error) {
	project, shared, err := configure(ctx, call, against...)
	if err != nil {
		return nil, err
	}
	var checker verify.DriftChecker
	var findScratch sync.Once
	var scratchErr error
	discard := func() error { return nil }
	defer func() { err = errors.Join(err, checker.Close(ctx), discard()) }()

	one := func(ctx context.Context, call *cli.Call) (cli.Report, error) {
		var live verify.Config
		url, closeLive, err := useLive(call, &live)
		if err != nil {
			return nil, err
		}
		defer closeLive()
		// The kind of scratch database follows from the first target's.
		findScratch.Do(func() {
			var discardScratch func() error
			if discardScratch, scratchErr = useScratch(ctx, call, project, &shared); scratchErr == nil {
				discard = discardScratch
			}
		})
		own, err := call.Project()
		if err = errors.Join(scratchErr, err); err != nil {
			return nil, err
		}
		config := shared
		config.Policy, config.LiveDriver = policies[own.Policy.Name()](own.Options...), live.LiveDriver
		report, err := checker.Drift(ctx, config, url, project.Ignore...)
		if err != nil {
			return nil, err
		}
		return answer(report, wrapped(report.WriteText))
	}
	if call.IsFleet() {
		return call.OnFleet(ctx, one)
	}
	return one(ctx, call)
}
