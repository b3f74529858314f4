package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli/internal/config"
	"github.com/pawlmigrate/pawl/cli/internal/secret"
)

// usageError is a mistake in the command line or the settings. It never repeats
// a value, which may be a misplaced password.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, values ...any) error { return usageError{fmt.Errorf(format, values...)} }

// refuse reports a mistake in the command line, if there is one.
func refuse(cmd *cobra.Command, mistake error) error {
	if mistake == nil {
		return nil
	}
	return outputOf(cmd).finish(nil, usagef("%w; see %s --help", mistake, cmd.CommandPath()))
}

func (cfg Config) runWithoutVerb(cmd *cobra.Command, args []string) error {
	out := outputOf(cmd)
	if asked, _ := cmd.Flags().GetBool("version"); asked && cfg.Version != "" {
		return out.finish(versionReport{cmd.Name(), cfg.Version}, nil)
	}
	if len(args) > 0 {
		return refuse(cmd, unknownVerb(cmd, args[0]))
	}
	fmt.Fprintln(out.stderr, cmd.UsageString())
	return out.finish(nil, usagef("a verb is needed"))
}

type versionReport struct {
	name    string
	Version string `json:"version"`
}

func (r versionReport) WriteText(w io.Writer) error {
	_, err := fmt.Fprintln(w, r.name, r.Version)
	return err
}

func unknownVerb(cmd *cobra.Command, typed string) error {
	if near := cmd.SuggestionsFor(typed); len(near) > 0 {
		slices.Sort(near)
		return fmt.Errorf("no such verb: perhaps you meant %s", strings.Join(near, " or "))
	}
	return errors.New("no such verb")
}

var flagName = regexp.MustCompile(`^[a-z][a-z_-]{0,30}$`)

func refuseFlag(cmd *cobra.Command, err error) error {
	// Parsing stopped at the mistake, and may not have reached --json.
	if slices.Contains(os.Args, "--json") || slices.Contains(os.Args, "--json=true") {
		_ = cmd.Flags().Set("json", "true")
	}
	if words := cmd.Flags().Args(); cmd.HasSubCommands() && len(words) > 0 {
		return refuse(cmd, unknownVerb(cmd, words[0]))
	}
	mistake := errors.New("a flag is not known: flags are written --name or --name=value")
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if name := unknown.GetSpecifiedName(); unknown.GetSpecifiedShortnames() == "" && flagName.MatchString(name) {
			mistake = fmt.Errorf("%s has no flag --%s", cmd.Name(), name)
		}
	}
	if missing, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		mistake = fmt.Errorf("--%s needs a value", missing.GetFlag().Name)
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		mistake = fmt.Errorf("--%s: %w", invalid.GetFlag().Name, config.Expected(invalid.GetFlag()))
	}
	return refuse(cmd, mistake)
}

func checkArguments(argument string, args []string) error {
	switch {
	case slices.ContainsFunc(args, secret.Suspect):
		return errors.New("an argument looks like a database URL: give that to --url, in quotes")
	case argument == "" && len(args) > 0:
		return errors.New("this verb takes flags, and no argument")
	case argument != "" && len(args) == 0 && !strings.HasPrefix(argument, "["):
		return fmt.Errorf("%s is missing", strings.TrimSuffix(argument, "..."))
	case len(args) > 1 && !strings.Contains(argument, "..."):
		return fmt.Errorf("this verb takes one argument, %s", argument)
	}
	return nil
}

// checkFlags leaves alone the flags that a product's own commands hand down.
func checkFlags(cmd *cobra.Command) (err error) {
	for _, flags := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.Parent().PersistentFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) {
			if !flag.Changed {
				return
			}
			values := config.Values(flag)
			// Falling back to a default would reach some other database, schema or directory.
			if slices.Contains(values, "") {
				err = fmt.Errorf("--%s is empty: give it a value, and look for an unset shell variable", flag.Name)
			} else if mistake := config.CheckValues(flag.Name, values); mistake != nil {
				err = fmt.Errorf("--%s: %w", flag.Name, mistake)
			}
		})
	}
	return err
}
