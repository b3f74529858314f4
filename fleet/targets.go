package fleet

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
)

// Target is one schema or database of a fleet.
type Target struct {
	// Name is what reports, events and canary patterns call the target. It must be unique, and hold no password.
	Name string

	// Schema is created if need be. If it is empty, the policy's own option applies.
	Schema string

	// Open returns the target's driver, and a function that closes it, which may be nil. It is called
	// each time that a worker takes up the target. If Open is nil, the policy's own driver is used.
	Open func(ctx context.Context) (drv driver.Driver, closeDriver func(), err error)

	// Address is set for a target of [Databases]. It may hold a password.
	Address string

	// schemaID is set for a schema that existed when the targets were listed.
	schemaID string
}

// Targets says what a fleet works on. See [Schemas], [SchemasFrom], [Databases] and [From].
type Targets struct {
	list func(ctx context.Context) ([]Target, error)

	// host is set if the targets are schemas of this one database.
	host driver.Driver
}

// Schemas selects the schemas that match any of the patterns, in order of name. In a
// pattern, * stands for any text, and nothing else is special. A pattern that matches
// nothing is an error. On MySQL a schema is a database.
//
// A schema that is dropped during a run is reported as [Dropped], and is not created again.
// One that is renamed has [Failed], and so has a canary that is dropped.
func Schemas(drv driver.Driver, patterns ...string) Targets {
	return schemasOf(drv, func(_ context.Context, _ driver.SchemaLister, existing []string) ([]string, error) {
		return matching(existing, patterns, "schema")
	})
}

// SchemasFrom selects the schemas that the first column of a query names, in the
// query's order. Migrate creates any of them that does not exist when the run starts.
func SchemasFrom(drv driver.Driver, query string) Targets {
	return schemasOf(drv, func(ctx context.Context, lister driver.SchemaLister, _ []string) ([]string, error) {
		names, err := lister.QuerySchemas(ctx, query)
		if err != nil {
			return nil, fmt.Errorf("the query for the schemas: %w", err)
		}
		return names, nil
	})
}

type chooser func(ctx context.Context, lister driver.SchemaLister, existing []string) ([]string, error)

func schemasOf(drv driver.Driver, choose chooser) Targets {
	return Targets{host: drv, list: func(ctx context.Context) (targets []Target, err error) {
		err = withLister(ctx, drv, func(lister driver.SchemaLister) error {
			ids, err := lister.ListSchemas(ctx)
			if err != nil {
				return fmt.Errorf("list the schemas: %w", err)
			}
			names, err := choose(ctx, lister, slices.Sorted(maps.Keys(ids)))
			for _, name := range names {
				targets = append(targets, Target{Name: name, Schema: name, schemaID: ids[name]})
			}
			return err
		})
		return targets, err
	}}
}

func withLister(ctx context.Context, drv driver.Driver, use func(driver.SchemaLister) error) error {
	conn, err := drv.Connect(ctx)
	if err != nil {
		return fmt.Errorf("%w to %v: %w", engine.ErrNoConnection, drv.Backend().Dialect, err)
	}
	defer conn.Close(context.WithoutCancel(ctx))
	lister, ok := conn.(driver.SchemaLister)
	if !ok {
		return fmt.Errorf("this %v driver has no schemas to list, so name each database: %w",
			drv.Backend().Dialect, errors.ErrUnsupported)
	}
	return use(lister)
}

// Databases selects the databases at a list of URLs, connection strings or SQLite files. open
// is called each time that a worker takes one up, and returns what [Target].Open does.
//
// A target's name is its address without the login and the parameters. If that could
// leave part of a password, the name is the address's place in the list instead, as in
// "#3". If two names would be alike, each has its place added.
func Databases(
	addresses []string, open func(ctx context.Context, address string) (driver.Driver, func(), error),
) Targets {
	return Targets{list: func(context.Context) (targets []Target, _ error) {
		for i, name := range namesOf(addresses) {
			openOne := func(ctx context.Context) (driver.Driver, func(), error) { return open(ctx, addresses[i]) }
			targets = append(targets, Target{Name: name, Address: addresses[i], Open: openOne})
		}
		return targets, nil
	}}
}

// From takes the caller's own targets. A run ranges over them all before it starts any,
// so that an error here changes nothing.
func From(targets iter.Seq2[Target, error]) Targets {
	return Targets{list: func(context.Context) (list []Target, _ error) {
		for target, err := range targets {
			if err != nil {
				return nil, fmt.Errorf("list the targets: %w", err)
			}
			list = append(list, target)
		}
		return list, nil
	}}
}

func (t Targets) checkedList(ctx context.Context) ([]Target, error) {
	var targets []Target
	if t.list != nil {
		var err error
		if targets, err = t.list(ctx); err != nil {
			return nil, err
		}
	}
	if len(targets) == 0 {
		return nil, fmt.Errorf("%w: the list is empty", ErrNoTargets)
	}
	seen := make(map[string]bool, len(targets))
	for i, target := range targets {
		switch {
		case target.Name == "":
			return nil, fmt.Errorf("target %d has no name", i+1)
		case seen[target.Name]:
			return nil, fmt.Errorf("two targets have the name %q", target.Name)
		case t.host == nil && target.Open == nil && target.Schema == "":
			return nil, fmt.Errorf("the target %q has neither a Schema nor an Open function", target.Name)
		}
		seen[target.Name] = true
	}
	return targets, nil
}
