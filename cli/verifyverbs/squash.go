package verifyverbs

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify/author"
)

var squashVerb = cli.Verb{
	Use:   "squash",
	Group: cli.Writing,
	Short: "Replace the migrations up to a version with one file",
	Long: "It proves on a scratch database that the file builds the same schema and rows.\n" +
		"Databases at that version or later notice nothing.",
	Example:  "  pawl squash --through 120 --release v1.4.0\n  pawl squash --through 120 --recompute '*.created_at'",
	Settings: []string{"scratch-url", "setup", "out-of-order"},
	Define: func(flags *pflag.FlagSet) cli.Action {
		var f squashFlags
		flags.StringVar(&f.through, "through", "", "the `version` of the last migration to replace")
		flags.StringVar(&f.Release, "release", "", "the `release` for older databases to go through (default: git describe)")
		flags.StringArrayVar(&f.Freeze, "freeze", nil, "keep this run's values of a `table[.column]` (repeatable)")
		flags.StringArrayVar(&f.Recompute, "recompute", nil, "leave a seed's `table.column` to its default (repeatable)")
		flags.BoolVar(&f.FreezeVars, "freeze-vars", false, "keep the values that variables and templates have now")
		flags.StringVar((*string)(&f.Go), "go", "", "`how` to treat migrations in Go: run or skip")
		flags.StringVar(&f.prologue, "prologue", "", "a `file` of SQL to put first, such as CREATE ROLE")
		return f.run
	},
}

type squashFlags struct {
	author.SquashOptions
	through, prologue string
}

func (f *squashFlags) run(ctx context.Context, call *cli.Call) (_ cli.Report, err error) {
	options := f.SquashOptions
	// The flag package would read 0012 as octal.
	if options.Through, err = strconv.ParseInt(f.through, 10, 64); err != nil {
		return nil, errors.New("--through takes the version of the last migration to replace, such as 12")
	}
	project, config, err := configureAuthor(ctx, "squash", call, true)
	if err != nil {
		return nil, err
	}
	if f.prologue != "" {
		dir, file := filepath.Split(f.prologue)
		if options.Prologue, err = source.ReadText(source.Dir(dir), file, source.DefaultMaxSize); err != nil {
			return nil, err
		}
	}
	if options.Release == "" {
		options.Release = describeHead(ctx, project.Dir)
	}
	draft, err := author.Squash(ctx, config, options)
	if err != nil {
		return nil, err
	}
	return write(draft, project)
}

// describeHead names the last commit, which has the files that are about to go. Outside a checkout it returns "".
func describeHead(ctx context.Context, dir string) string {
	name, _ := exec.CommandContext(ctx, "git", "-C", dir, "describe", "--tags", "--always").Output()
	return strings.TrimSpace(string(name))
}
