package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pawlmigrate/pawl/cli/internal/config"
	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
)

// Call is one use of a verb.
type Call struct {
	cfg      Config
	cmd      *cobra.Command
	args     []string
	progress *screen.Progress

	// flagged are the settings that flags and the environment can give.
	flagged []string

	// summary is what the user was asked to confirm.
	summary []string

	// targetSchema is set in the call for one schema of a fleet.
	targetSchema string

	settings *config.Settings
	own      driver.Driver
	closers  []func()
}

// Project is a directory of migrations and its settings.
type Project struct {
	Policy  Policy
	Source  source.Source
	Options []engine.Option

	// Dir is where Source is on disk, or "" if it is the product's own.
	Dir string

	// These are the settings of verify, drift and dump. Setup is a file's path.
	ScratchURL, Setup string
	HotTables, Ignore []string
}

// Args returns the verb's arguments.
func (c *Call) Args() []string { return c.args }

// Say reports progress, on standard error.
func (c *Call) Say(line string) { c.progress.Say(line) }

// Project gathers what the product, the flags, the environment and pawl.toml say.
func (c *Call) Project() (Project, error) {
	s, err := c.loadSettings()
	if err != nil {
		return Project{}, err
	}
	return c.projectOf(s)
}

func (c *Call) projectOf(s *config.Settings) (Project, error) {
	policy, err := c.policy(s)
	if err != nil {
		return Project{}, err
	}
	options, err := policy.optionsFor(s)
	if err != nil {
		return Project{}, err
	}
	if c.targetSchema != "" {
		options = append(options, engine.WithSchema(c.targetSchema))
	}
	project := Project{
		Policy: policy, Source: c.cfg.Source, Options: slices.Concat(c.cfg.Options, options),
		ScratchURL: strings.TrimSpace(s.Verify.ScratchURL), Setup: s.Verify.Setup,
		HotTables: s.Verify.HotTables, Ignore: s.Drift.Ignore,
	}
	if project.Source == nil {
		project.Dir = cmp.Or(s.Dir, filepath.Join(s.Base, policy.dir))
		project.Source = source.Dir(project.Dir)
	}
	return project, nil
}

func (c *Call) policy(s *config.Settings) (Policy, error) {
	switch {
	case c.cfg.Policy.name != "":
		return c.cfg.Policy, nil
	case c.cfg.Source != nil:
		return Policy{}, errors.New("this command was given a Source and no Policy")
	case s.Policy == "":
		return Policy{}, usagef("no policy is set: run %s init, or pass --policy with one of\n%s", c.name(), policyChoices())
	}
	for _, policy := range policies() {
		if policy.name == s.Policy {
			return policy, nil
		}
	}
	return Policy{}, usagef("there is no policy %q: choose one of\n%s", s.Policy, policyChoices())
}

// name returns what the user types before the verb, such as "pawl".
func (c *Call) name() string { return c.cmd.Parent().CommandPath() }

func (c *Call) loadSettings() (*config.Settings, error) {
	if c.settings != nil {
		return c.settings, nil
	}
	s, err := c.readFile()
	if err == nil {
		err = cmp.Or(s.Override(c.flagged, c.cmd.Flags()), c.refuseUnfollowedFleet())
	}
	if err != nil {
		return nil, usageError{err}
	}
	c.settings = &s
	return c.settings, nil
}

func (c *Call) readFile() (config.Settings, error) {
	if c.cfg.Source != nil {
		return config.Settings{}, nil
	}
	path, err := c.namedFile()
	if path == "" && err == nil {
		path, err = config.Find()
	}
	if path == "" || err != nil {
		return config.Settings{}, err
	}
	return config.Load(path)
}

// namedFile is the file of settings that the user asked for, if any.
func (c *Call) namedFile() (string, error) {
	path, _ := c.cmd.Flags().GetString("config")
	path = cmp.Or(path, os.Getenv(config.Variable("config")))
	if err := config.CheckValues("config", []string{path}); err != nil {
		return "", usagef("%s: %w", config.Variable("config"), err)
	}
	return path, nil
}

// bind opens the project's policy and returns it as M, the interface that a verb needs. If the
// policy lacks the verb, bind says so before it asks for a database.
func bind[M Migrator](ctx context.Context, c *Call, what string, access Access) (m M, err error) {
	project, err := c.Project()
	if err != nil {
		return m, err
	}
	if !has[M](project.Policy) {
		var others []string
		for _, policy := range policies() {
			if has[M](policy) {
				others = append(others, policy.name)
			}
		}
		return m, usagef("the policy %s has no %s, which is for %s: %w",
			project.Policy.name, what, strings.Join(others, " and "), errors.ErrUnsupported)
	}
	drv, err := c.driver(ctx, access)
	if err != nil {
		return m, err
	}
	opened, err := project.Policy.open(drv, project.Source,
		append(project.Options, engine.WithEvents(c.progress.Event))...)
	if err != nil {
		return m, err
	}
	return opened.(M), nil
}

func (c *Call) close() {
	for _, closeOne := range c.closers {
		closeOne()
	}
	c.closers = nil
}
