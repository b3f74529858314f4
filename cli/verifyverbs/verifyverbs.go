// Package verifyverbs holds the verbs that use a scratch database: verify, drift, dump, diff
// and squash. They are apart from package cli because they link package verify, pgx, and what
// it takes to start a throwaway server.
package verifyverbs

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/pawlmigrate/pawl/cli"
	"github.com/pawlmigrate/pawl/cli/pgurl"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify"
)

// Verbs returns this package's verbs, for [cli.Config].Verbs. verify runs the given rules after the
// policy's own.
func Verbs(rules ...verify.Rule) []cli.Verb {
	return []cli.Verb{verifyVerb(rules), diffVerb, squashVerb, driftVerb, dumpVerb}
}

var policies = map[string]func(...engine.Option) verify.Policy{
	cli.SQLQueue().Name():  verify.SQLQueue,
	cli.MapBroker().Name(): verify.MapBroker,
	cli.Stepwise().Name():  verify.Stepwise,
}

func againstFlag(flags *pflag.FlagSet) *[]string {
	return flags.StringArray("against", nil, "an earlier `release`: a directory or a git ref (repeatable, oldest first)")
}

// configure gathers what all three verbs need, but for the scratch server.
func configure(ctx context.Context, call *cli.Call, against ...string) (cli.Project, verify.Config, error) {
	project, err := call.Project()
	if err != nil {
		return project, verify.Config{}, err
	}
	policy, ok := policies[project.Policy.Name()]
	if !ok {
		return project, verify.Config{}, fmt.Errorf("the policy %s has no rules: %w",
			project.Policy.Name(), errors.ErrUnsupported)
	}
	config := verify.Config{Policy: policy(project.Options...), Source: project.Source}
	for _, dirOrRef := range against {
		release, err := verify.FindRelease(ctx, dirOrRef, project.Dir)
		if err != nil {
			return project, config, err
		}
		config.Against = append(config.Against, release)
	}
	if project.Setup != "" {
		folder := source.Dir(filepath.Dir(project.Setup))
		config.Setup, err = source.ReadText(folder, filepath.Base(project.Setup), source.DefaultMaxSize)
	}
	return project, config, err
}

// postgresURL returns a PostgreSQL target's connection string. It refuses the other backends, which
// it recognises by their having a Scratch function.
func postgresURL(verb string, backend cli.Backend, target cli.Target) (string, error) {
	if backend.Scratch != nil {
		return "", fmt.Errorf("%s needs PostgreSQL: %w", verb, errors.ErrUnsupported)
	}
	return pgurl.ConnString(target)
}

// scratchURL returns the scratch server's URL, or "" if a throwaway server is to be started.
func scratchURL(verb string, call *cli.Call, project cli.Project) (string, error) {
	backend, err := scratchBackend(call, project)
	if err != nil {
		return "", err
	}
	if project.ScratchURL == "" && backend.Scratch == nil {
		call.Say("rehearsing on a throwaway PostgreSQL server; --scratch-url names a running one")
		return "", nil
	}
	return postgresURL(verb, backend, cli.Target{URL: project.ScratchURL})
}

// useScratch gives a configuration its scratch server, or on SQLite and MySQL a new database.
func useScratch(
	ctx context.Context, call *cli.Call, project cli.Project, config *verify.Config,
) (discard func() error, _ error) {
	backend, err := scratchBackend(call, project)
	if err != nil {
		return nil, err
	}
	if backend.Scratch == nil {
		config.ScratchURL, err = scratchURL("", call, project)
		return func() error { return nil }, err
	}
	url := project.ScratchURL
	if url == "" && backend.ScratchLike != nil {
		_, target, _ := call.Target(cli.Offline) // That is where the backend came from.
		url = backend.ScratchLike(target.URL)
	}
	config.ScratchDriver, discard, err = backend.Scratch(ctx, url)
	return discard, err
}

// useLive returns the URL of the live database, or on SQLite and MySQL gives the configuration a driver for it.
func useLive(call *cli.Call, config *verify.Config) (url string, closeDriver func(), _ error) {
	backend, target, err := call.Target(cli.Read)
	if err != nil {
		return "", nil, err
	}
	if backend.Scratch == nil {
		url, err = pgurl.ConnString(target)
		return url, func() {}, err
	}
	config.LiveDriver, closeDriver, err = backend.Open(target)
	return "", closeDriver, err
}

// scratchBackend returns the kind of the scratch database. If there is no --scratch-url, it takes
// the kind from the database's URL, and uses that URL for nothing else.
func scratchBackend(call *cli.Call, project cli.Project) (cli.Backend, error) {
	if project.ScratchURL != "" {
		return call.Backend(project.ScratchURL)
	}
	backend, _, _ := call.Target(cli.Offline) // with no usable URL, it is PostgreSQL
	return backend, nil
}
