package verifyverbs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/verify"
)

var dumpVerb = cli.Verb{
	Use:   "dump",
	Group: cli.Inspecting,
	Short: "Print the schema, in a stable order",
	Long: "It prints what the files build on a scratch server. With --live or --url, it prints\n" +
		"the live database's, which it only reads.",
	Example:  "  pawl dump --sql > schema.sql\n  pawl dump --check schema.sql",
	Settings: schemaSettings,
	Define: func(flags *pflag.FlagSet) cli.Action {
		live := flags.Bool("live", false, "print the live database's schema")
		sql := flags.Bool("sql", false, "print SQL that psql loads and sqlc reads")
		check := flags.String("check", "", "exit 1 if this `file` is not what would be printed")
		return func(ctx context.Context, call *cli.Call) (cli.Report, error) {
			if flags.Changed("check") && *check == "" {
				return nil, errors.New("--check needs the name of a file")
			}
			asSQL := *sql || strings.EqualFold(filepath.Ext(*check), ".sql")
			var schema strings.Builder
			if err := dump(ctx, &schema, call, *live || flags.Changed("url"), asSQL); err != nil {
				return nil, err
			}
			if *check != "" {
				return checkCopy(*check, schema.String(), asSQL)
			}
			return dumpReport{schema.String()}, nil
		}
	},
}

func dump(ctx context.Context, w io.Writer, call *cli.Call, live, asSQL bool) (err error) {
	project, config, err := configure(ctx, call)
	if err != nil {
		return err
	}
	ofFiles, ofDatabase := verify.Dump, verify.DumpLive
	if asSQL {
		ofFiles, ofDatabase = verify.DumpSQL, verify.DumpLiveSQL
	}
	if live {
		url, closeLive, err := useLive(call, &config)
		if err != nil {
			return err
		}
		defer closeLive()
		return ofDatabase(ctx, w, config, url, project.Ignore...)
	}
	discard, err := useScratch(ctx, call, project, &config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, discard()) }()
	return ofFiles(ctx, w, config, project.Ignore...)
}

type dumpReport struct {
	Schema string `json:"schema"`
}

func (r dumpReport) WriteText(w io.Writer) error {
	_, err := io.WriteString(w, r.Schema)
	return err
}

// checkCopy compares a committed copy with the dump. A checkout may have changed its line ends.
func checkCopy(file, dump string, asSQL bool) (cli.Report, error) {
	report := copyReport{File: file, Stale: true, asSQL: asSQL}
	content, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return report, cli.ErrNo
	} else if err != nil {
		return nil, err
	}
	lines := func(text string) []string {
		return strings.Split(strings.ReplaceAll(strings.TrimPrefix(text, "\uFEFF"), "\r\n", "\n"), "\n")
	}
	have, want := lines(string(content)), lines(dump)
	for i := range max(len(have), len(want)) {
		if i >= len(have) || i >= len(want) || have[i] != want[i] {
			report.Line = i + 1
			return report, cli.ErrNo
		}
	}
	report.Stale = false
	return report, nil
}

type copyReport struct {
	File  string `json:"file"`
	Stale bool   `json:"stale"`

	// Line is the first that differs. It is 0 if none does, or the file is missing.
	Line int `json:"line,omitempty"`

	asSQL bool
}

func (r copyReport) WriteText(w io.Writer) (err error) {
	fix := "pawl dump > " + r.File
	if r.asSQL {
		fix = "pawl dump --sql > " + r.File
	}
	switch {
	case !r.Stale:
		_, err = fmt.Fprintf(w, "%s is up to date.\n", r.File)
	case r.Line == 0:
		_, err = fmt.Fprintf(w, "%s is missing: run %s, and commit the result.\n", r.File, fix)
	default:
		_, err = fmt.Fprintf(w, "%s:%d: it is stale: run %s, and commit the result.\n", r.File, r.Line, fix)
	}
	return err
}
