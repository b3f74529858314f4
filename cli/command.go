// Package cli is the pawl command, as a cobra command that a product can mount
// under its own:
//
//	root.AddCommand(cli.Command(cli.Config{
//		Use:      "migrate",
//		Policy:   cli.SQLQueue(),
//		Source:   source.FS(files, "migrations"),
//		Backends: []cli.Backend{pgurl.Backend()},
//	}))
//	os.Exit(cli.ExitCode(root.Execute()))
//
// The verbs print their own results and errors, and handle Ctrl-C and SIGTERM
// while they run.
//
// This package links no database client. Each comes with the package that the
// product picks: pgurl, sqliteurl or mysqlurl, or none if it sets
// [Config].Connect. Package verifyverbs adds verify, drift, dump, diff and squash.
//
// To mount the command, a product needs only [Command], [Config], [ExitCode] and a [Policy]. [Verb] and [Call] are
// for writing a verb of its own, and [Backend] for teaching --url another kind of database.
package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli/internal/config"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
)

// Config says what the command works on. What it leaves open comes from flags,
// the environment and pawl.toml.
type Config struct {
	// Use is the command's name. The default is "pawl".
	Use string

	// Version, if set, is what --version prints.
	Version string

	// Policy, if set, replaces --policy. Verbs and flags that the policy does not have are left out.
	Policy Policy

	// Source, if set, is the product's own files, and needs a Policy. No
	// pawl.toml is then read, and the verbs that write files are left out, as are
	// the flags that would change which tables the product uses.
	Source source.Source

	// Options are the ones that the product itself migrates with, Go migrations
	// included. Flags are applied after them.
	Options []engine.Option

	// Backends are what --url can name. With none there is no such flag.
	Backends []Backend

	// Connect, if set, gives the product's own database, in place of one that the environment names.
	// Only --url overrides it. It is called by a verb that needs a database, and the product must close
	// what it opens.
	Connect func(ctx context.Context) (driver.Driver, error)

	// Verbs are added to the usual ones.
	Verbs []Verb
}

// Command returns the command with its verbs.
func Command(cfg Config) *cobra.Command {
	root := &cobra.Command{
		Use:   cmp.Or(cfg.Use, "pawl"),
		Short: "Migrate the database, and see where it stands",
		Long: "Migrate the database, and see where it stands.\n\n" +
			"Exit codes: 0 done, or yes; 1 the answer is no; 2 it could not be done.",
		Args:                       cobra.ArbitraryArgs,
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
		RunE:                       cfg.runWithoutVerb,
	}
	root.SetFlagErrorFunc(refuseFlag)
	if cfg.Version != "" {
		root.Flags().Bool("version", false, "print the version")
	}

	root.PersistentFlags().Bool("json", false, "print one JSON document, errors included")
	if cfg.Source == nil {
		root.PersistentFlags().String("config", "", "the settings `file` (default: the nearest pawl.toml)")
	}
	cfg.addSettings(root, root.PersistentFlags(), commonSettings)

	usual := []Verb{
		initVerb, newVerb, upVerb, workVerb, checkVerb, statusVerb, planVerb,
		generateVerb, baselineVerb, repairVerb, downVerb, adoptVerb,
	}
	for _, verb := range slices.Concat(usual, cfg.Verbs) {
		lacking := cfg.Policy.name != "" && verb.suits != nil && !verb.suits(cfg.Policy)
		if !lacking && (cfg.Source == nil || !verb.writesFiles) {
			if id := string(verb.Group); id != "" && !root.ContainsGroup(id) {
				root.AddGroup(&cobra.Group{ID: id, Title: id})
			}
			root.AddCommand(cfg.command(verb))
		}
	}
	return root
}

// Main runs the command as a program of its own, with shell completion, and
// returns its exit code.
func Main(cfg Config) int {
	root := Command(cfg)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		// Cobra would print its help and exit 0, for the shell to run as a script.
		completion.Args = cobra.ArbitraryArgs
		completion.RunE = func(cmd *cobra.Command, _ []string) error {
			return refuse(cmd, errors.New("name a shell: bash, zsh, fish or powershell"))
		}
		for _, shell := range completion.Commands() {
			shell.Args = func(cmd *cobra.Command, args []string) error { return refuse(cmd, checkArguments("", args)) }
		}
	}
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Args = func(_ *cobra.Command, args []string) error {
			if topic, _, _ := root.Find(args); topic == root && len(args) > 0 {
				return refuse(root, unknownVerb(root, args[0]))
			}
			return nil
		}
	}
	cmd, err := root.ExecuteC()
	if _, reported := errors.AsType[*exitError](err); !reported {
		err = refuse(cmd, err)
	}
	return ExitCode(err)
}

// ExitCode turns what cobra's Execute returned into an exit code: 0 if the verb succeeded or its
// answer is yes, 1 if its answer is no, and 2 if it could not do its work. An error from some other
// command of the product gives 1.
func ExitCode(err error) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	}
	if err != nil {
		return 1
	}
	return 0
}

// commonSettings are flags of every verb.
var commonSettings = slices.Concat([]string{"policy", "url", "schema", "var"}, directorySettings)

// directorySettings say what the files are, and are fixed in a program that embeds them.
var directorySettings = []string{
	"dir", "table", "variant", "templated-migrations", "lock-name", "version-table", "shard-table", "max-file-size",
}

// offers reports whether the user can give a setting, because the product has not fixed it.
func (cfg Config) offers(setting string) bool {
	_, own := cfg.Policy.options[setting]
	switch {
	case setting == "url":
		return len(cfg.Backends) > 0
	case cfg.Source != nil && slices.Contains(directorySettings, setting):
		return false
	case cfg.Policy.name != "":
		return setting != "policy" && (own || !slices.Contains(policySettings(), setting))
	}
	return true
}

func (cfg Config) offered(settings []string) []string {
	return slices.DeleteFunc(slices.Clone(settings), func(name string) bool { return !cfg.offers(name) })
}

func (cfg Config) addSettings(cmd *cobra.Command, flags *pflag.FlagSet, settings []string) {
	all := new(config.Settings).Flags()
	completions := map[string]cobra.CompletionFunc{
		"policy": cobra.FixedCompletions(policyNames(), cobra.ShellCompDirectiveNoFileComp),
		"dir":    cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	for _, name := range cfg.offered(settings) {
		flags.AddFlag(all.Lookup(name))
		if complete, ok := completions[name]; ok {
			_ = cmd.RegisterFlagCompletionFunc(name, complete) // fails only for a flag that is not there
		}
	}
}
