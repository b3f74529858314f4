package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/pawlmigrate/pawl/cli/internal/config"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
)

// FleetSettings returns the [Verb].Settings of a verb that can work on many schemas or databases.
func FleetSettings() []string {
	return []string{"schemas", "urls-from", "parallel", "canary", "keep-going"}
}

// IsFleet reports whether the user has named many targets, with --schemas or --urls-from.
func (c *Call) IsFleet() bool {
	s, err := c.loadSettings()
	// A flag that is only for a fleet counts too, so that it is refused and not ignored.
	return err == nil && (s.IsSet("schemas") || s.IsSet("urls-from") ||
		slices.ContainsFunc(FleetSettings(), c.cmd.Flags().Changed))
}

// rebinder returns a policy's method For, or nil if it is not a [fleet.Migrator].
func rebinder[M Migrator]() func(Migrator, engine.Target) gated {
	if _, ok := Migrator(*new(M)).(fleet.Migrator[M]); !ok {
		return nil
	}
	return func(m Migrator, target engine.Target) gated {
		return Migrator(m.(fleet.Migrator[M]).For(target)).(gated)
	}
}

// gated is a migrator that can work on a fleet.
type gated interface {
	Migrator
	Gate(ctx context.Context) (engine.Versions, error)
}

// member is the project's policy, bound to one target of a fleet.
type member struct {
	gated
	policy Policy
}

func (m member) For(target engine.Target) member {
	return member{m.policy.rebind(m.gated, target), m.policy}
}

// openedFleet is a fleet, and what the command knows of it.
type openedFleet struct {
	*fleet.Fleet[member]
	sample member
	opened time.Time
}

func (c *Call) checkFleetSettings(s *config.Settings) error {
	given := c.cmd.Flags().Changed
	switch f := s.Fleet; {
	case len(f.Schemas) == 0 && f.URLsFrom == "":
		return usagef("--parallel, --canary and --keep-going are for many targets: " +
			"name them with --schemas or --urls-from")
	case len(f.Schemas) > 0 && f.URLsFrom != "":
		return usagef("give either --schemas or --urls-from")
	case len(f.Schemas) > 0 && given("schema"):
		return usagef("give either --schemas or --schema")
	case f.URLsFrom != "" && given("url"):
		return usagef("give either --urls-from or --url")
	case f.Parallel < 0 || f.Parallel == 0 && given("parallel"):
		return usagef("--parallel must be at least 1")
	}
	return nil
}

// openFleet reads the project's files once, for all of the targets.
func (c *Call) openFleet(ctx context.Context, access Access) (openedFleet, error) {
	project, err := c.Project()
	if err != nil {
		return openedFleet{}, err
	}
	if project.Policy.rebind == nil {
		return openedFleet{}, usagef("the policy %s has no method For, so it works on one target: %w",
			project.Policy.name, errors.ErrUnsupported)
	}
	drv, targets, err := c.fleetTargets(ctx, access)
	if err != nil {
		return openedFleet{}, err
	}
	options := slices.Concat(project.Options, []engine.Option{engine.WithEvents(c.progress.FleetEvent)})
	opened, err := project.Policy.open(drv, project.Source, options...)
	if err != nil {
		return openedFleet{}, err
	}
	sample := member{opened.(gated), project.Policy}
	return openedFleet{fleet.New(sample, targets, c.fleetOptions()...), sample, time.Now()}, nil
}

func (c *Call) fleetOptions() []fleet.Option {
	set := c.settings.Fleet
	options := []fleet.Option{fleet.WithCanary(set.Canaries...), fleet.WithProgress(c.progress.Fleet)}
	if set.Parallel > 0 {
		options = append(options, fleet.WithParallel(set.Parallel))
	}
	if set.KeepGoing {
		options = append(options, fleet.WithKeepGoing())
	}
	return options
}

// fleetTargets returns the fleet's targets, and a driver for their kind of database.
func (c *Call) fleetTargets(ctx context.Context, access Access) (driver.Driver, fleet.Targets, error) {
	if err := c.checkFleetSettings(c.settings); err != nil {
		return nil, fleet.Targets{}, err
	}
	set := c.settings.Fleet
	if len(set.Schemas) > 0 {
		drv, err := c.driver(ctx, access)
		return drv, fleet.Schemas(drv, set.Schemas...), err
	}
	open := func(_ context.Context, url string) (driver.Driver, func(), error) {
		backend, err := c.Backend(url)
		if err != nil {
			return nil, nil, err
		}
		return backend.Open(Target{URL: url, Access: access})
	}
	lines, err := readURLs(set.URLsFrom, c.cmd.InOrStdin())
	if err != nil {
		return nil, fleet.Targets{}, usageError{err}
	}
	first, err := c.checkURLs(set.URLsFrom, lines)
	if err != nil {
		return nil, fleet.Targets{}, usageError{err}
	}
	urls := make([]string, len(lines))
	for i, line := range lines {
		urls[i] = line.url
	}
	return first, fleet.Databases(urls, open), nil
}

// checkURLs makes sure that every URL can be read, before any database is changed. It returns the
// driver for the first URL.
func (c *Call) checkURLs(path string, lines []urlLine) (first driver.Driver, _ error) {
	for _, line := range lines {
		backend, err := c.Backend(line.url)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, line.number, err)
		}
		drv, closeDriver, err := backend.Open(Target{URL: line.url, Access: Read})
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, line.number, err)
		}
		if closeDriver(); first == nil {
			first = drv
		}
		if own, other := drv.Backend().Dialect, first.Backend().Dialect; own != other {
			return nil, fmt.Errorf("%s:%d: this URL is for %v, and the first is for %v: list one kind of database",
				path, line.number, own, other)
		}
	}
	return first, nil
}

// refuseUnfollowedFleet stops a verb that changes one database when the environment names many,
// since it would otherwise change one that the user did not mean.
func (c *Call) refuseUnfollowedFleet() error {
	changesOne := c.cmd.GroupID == string(Changing) && !slices.Contains(c.flagged, "schemas")
	for _, flags := range [][2]string{{"schemas", "schema"}, {"urls-from", "url"}} {
		many, one := config.Variable(flags[0]), flags[1]
		if changesOne && os.Getenv(many) != "" && !c.cmd.Flags().Changed(one) {
			return fmt.Errorf("%s is set, but %s works on one target: name it with --%s", many, c.cmd.Name(), one)
		}
	}
	return nil
}
