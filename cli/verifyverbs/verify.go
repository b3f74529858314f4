package verifyverbs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/verify"
)

func verifyVerb(rules []verify.Rule) cli.Verb {
	return cli.Verb{
		Use:      "verify",
		Group:    cli.Writing,
		Short:    "Rehearse the migrations on a scratch database, and check the rules",
		Long:     "It never connects to --url or DATABASE_URL. Exits 1 if there are findings.",
		Example:  "  pawl verify --against origin/main\n  pawl verify --against v1.3.0 --against v1.4.0 --github",
		Settings: []string{"scratch-url", "setup", "hot-table", "num-shards", "out-of-order"},
		Define: func(flags *pflag.FlagSet) cli.Action {
			against := againstFlag(flags)
			forGitHub := flags.Bool("github", false, "print the findings as GitHub annotations")
			all := flags.Bool("all", false, "list every finding and lock, and not only the newest")
			return func(ctx context.Context, call *cli.Call) (cli.Report, error) {
				report, err := runVerify(ctx, call, *against, rules)
				if err != nil {
					return nil, err
				}
				if *forGitHub {
					return answer(report, report.WriteGitHub)
				}
				if *all {
					return answer(report, wrapped(report.WriteAll))
				}
				return answer(report, wrapped(report.WriteText))
			}
		},
	}
}

func runVerify(
	ctx context.Context, call *cli.Call, against []string, rules []verify.Rule,
) (_ *verify.Report, err error) {
	project, config, err := configure(ctx, call, against...)
	if err != nil {
		return nil, err
	}
	config.HotTables, config.Rules = project.HotTables, rules

	discard, err := useScratch(ctx, call, project, &config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, discard()) }()
	return verify.Run(ctx, config)
}

// wrapped breaks a report's long lines between words, if it is written to a terminal.
func wrapped(write func(io.Writer) error) func(io.Writer) error {
	return func(w io.Writer) error {
		var text, laidOut strings.Builder
		if err := write(&text); err != nil {
			return err
		}
		out := screen.New(w)
		for line := range strings.Lines(text.String()) {
			line = screen.Printable(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    "))
			laidOut.WriteString(out.WrapUnder(line, "      ") + "\n")
		}
		_, err := io.WriteString(w, laidOut.String())
		return err
	}
}

// verdict is a report of package verify.
type verdict interface {
	OK() bool
	WriteJSON(w io.Writer) error
}

func answer(v verdict, writeText func(io.Writer) error) (cli.Report, error) {
	if !v.OK() {
		return verdictReport{v, writeText}, cli.ErrNo
	}
	return verdictReport{v, writeText}, nil
}

type verdictReport struct {
	verdict
	writeText func(io.Writer) error
}

func (r verdictReport) WriteText(w io.Writer) error { return r.writeText(w) }

func (r verdictReport) MarshalJSON() ([]byte, error) {
	var document bytes.Buffer
	err := r.WriteJSON(&document)
	return document.Bytes(), err
}
