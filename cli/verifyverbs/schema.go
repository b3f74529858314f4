package verifyverbs

import (
	"context"
	"io"
	"strings"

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

var dumpVerb = cli.Verb{
	Use:      "dump",
	Group:    cli.Inspecting,
	Short:    "Print the schema, in a stable order",
	Long:     "It prints what the files build on a scratch server. With --live or --url, it prints\nthe live database's, which it only reads.",
	Settings: schemaSettings,
	Define: func(flags *pflag.FlagSet) cli.Action {
		live := flags.Bool("live", false, "print the live database's schema")
		return func(ctx context.Context, call *cli.Call) (cli.Report, error) {
			var schema strings.Builder
			if err := dump(ctx, &schema, call, *live || flags.Changed("url")); err != nil {
				return nil, err
			}
			return dumpReport{schema.String()}, nil
		}
	},
}

func dump(ctx context.Context, w io.Writer, call *cli.Call, live bool) error {
	project, config, err := configure(ctx, call)
	if err != nil {
		return err
	}
	if live {
		url, err := liveURL("dump", call)
		if err != nil {
			return err
		}
		return verify.DumpLive(ctx, w, config, url, project.Ignore...)
	}
	if config.ScratchURL, err = scratchURL("dump", call, project); err != nil {
		return err
	}
	return verify.Dump(ctx, w, config, project.Ignore...)
}

type dumpReport struct {
	Schema string `json:"schema"`
}

func (r dumpReport) WriteText(w io.Writer) error {
	_, err := io.WriteString(w, r.Schema)
	return err
}
