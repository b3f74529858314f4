package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/cli/internal/config"
	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
)

// Policy is a style of migrating, as the command drives it: [SQLQueue],
// [MapBroker], [Stepwise], or one made with [NewPolicy].
type Policy struct {
	name, summary string

	// dir is the directory's usual name.
	dir string

	open func(driver.Driver, source.Source, ...engine.Option) (Migrator, error)
	up   func(context.Context, Migrator) (engine.Result, error)

	// rebind is nil for a policy that cannot work on a fleet.
	rebind func(Migrator, engine.Target) gated

	// sample is a value of the type that open returns. Its methods show which verbs the policy has.
	sample Migrator

	// options turns each setting that is particular to the policy into its option.
	options map[string]func(*config.Settings) engine.Option

	// starter is the files that init writes into the directory.
	starter map[string]string

	// next returns the files of a new migration, and what else its author must do.
	// nextByTime numbers it by the time, and is nil if the policy cannot.
	next, nextByTime func(
		project Project, s *config.Settings, name string,
	) (files map[string]string, advice string, err error)
}

// Migrator holds the methods that every policy's migrator has. The command also offers the verbs
// repair, down, adopt and generate if the migrator has methods of those names, with the signatures
// that they have in stepwise and mapbroker.
type Migrator interface {
	Version() int64
	Check(ctx context.Context) error
	Status(ctx context.Context) (engine.Status, error)
	Plan(ctx context.Context, w io.Writer) error
	PlanFrom(ctx context.Context, w io.Writer, version int64) error
	Baseline(ctx context.Context, version int64, confirm engine.Confirm) (engine.Result, error)
}

// NewPolicy makes a policy from its constructor and the method that migrates:
//
//	cli.NewPolicy("sqlqueue", sqlqueue.New, (*sqlqueue.Migrator).Migrate)
func NewPolicy[M Migrator](
	name string,
	open func(driver.Driver, source.Source, ...engine.Option) (M, error),
	up func(M, context.Context) (engine.Result, error),
) Policy {
	var sample M
	return Policy{
		name: name, dir: "migrations", sample: sample, rebind: rebinder[M](),
		open: func(drv driver.Driver, src source.Source, options ...engine.Option) (Migrator, error) {
			return open(drv, src, options...)
		},
		up: func(ctx context.Context, m Migrator) (engine.Result, error) { return up(m.(M), ctx) },
	}
}

// Name returns the policy's name, as --policy takes it.
func (p Policy) Name() string { return p.name }

func policies() []Policy { return []Policy{SQLQueue(), MapBroker(), Stepwise()} }

func has[M Migrator](p Policy) bool {
	_, ok := p.sample.(M)
	return ok
}

func policyNames() (names []string) {
	for _, policy := range policies() {
		names = append(names, policy.name)
	}
	return names
}

func policyChoices() string {
	var lines []string
	for _, policy := range policies() {
		lines = append(lines, fmt.Sprintf("%-10s %s", policy.name, policy.summary))
	}
	return strings.Join(lines, "\n")
}

// policySettings are the settings that only some policies have.
func policySettings() (names []string) {
	for _, policy := range policies() {
		names = slices.AppendSeq(names, maps.Keys(policy.options))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (p Policy) optionsFor(s *config.Settings) ([]engine.Option, error) {
	if strings.Contains(s.Schema, "*") {
		return nil, usagef("--schema names one schema, and %q looks like a pattern: use --schemas for that", s.Schema)
	}
	var options []engine.Option
	add := func(given bool, option engine.Option) {
		if given {
			options = append(options, option)
		}
	}
	budget := engine.LockBudget{
		FirstWait:   s.LockBudget.FirstWait.Value,
		MaxWait:     s.LockBudget.MaxWait.Value,
		GiveUpAfter: s.LockBudget.GiveUpAfter.Value,
	}
	add(budget != engine.LockBudget{}, engine.WithLockBudget(budget))
	add(len(s.Vars) > 0, engine.WithVars(s.Vars.Values()))
	if s.Background.Rate < 0 {
		return nil, usagef("the rate is a number of rows in a second, or 0 for no limit")
	}
	limits := engine.WorkLimits{RowsPerSecond: int64(s.Background.Rate), MaxLag: s.Background.MaxLag.Value}
	add(limits != engine.WorkLimits{}, engine.WithWorkLimits(limits))
	add(s.Background.NoWait, engine.WithBackground())
	add(s.Schema != "", engine.WithSchema(s.Schema))
	add(s.MaxFileSize.Bytes != 0, engine.WithMaxFileSize(s.MaxFileSize.Bytes))
	add(s.IdleTimeout.Value != 0, engine.WithIdleTimeout(s.IdleTimeout.Value))
	add(s.StandbyWait.Value != 0, engine.WithStandbyWait(s.StandbyWait.Value))

	for _, name := range policySettings() {
		if !s.IsSet(name) {
			continue
		}
		option, ok := p.options[name]
		if !ok {
			return nil, usagef("the policy %s has no setting %s: take it out of the flags, the environment or %s",
				p.name, name, config.FileName)
		}
		options = append(options, option(s))
	}
	return options, nil
}
