package main

import (
	"context"
	"embed"
	"errors"
	"log/slog"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

//go:embed migrations
var files embed.FS

const schemaPrefix = "tenant_"

// tenants holds all of the service's code that uses pawl.
type tenants struct {
	migrator *stepwise.Migrator
	fleet    *fleet.Fleet[*stepwise.Migrator]
}

func newTenants(pool *pgxpool.Pool, parallel int) (*tenants, error) {
	drv := pgxdriver.New(pool)
	migrator, err := stepwise.New(drv, source.FS(files, "migrations"), engine.WithLogger(slog.Default()))
	if err != nil {
		return nil, err
	}
	all := fleet.New(migrator, fleet.Schemas(drv, schemaPrefix+"*"),
		fleet.WithParallel(parallel), fleet.WithKeepGoing())
	return &tenants{migrator: migrator, fleet: all}, nil
}

// one returns the migrator for a tenant. It shares the files that have been read, so it costs nothing to make.
func (t *tenants) one(name string) *stepwise.Migrator {
	return t.migrator.For(engine.Target{Name: schemaPrefix + name, Schema: schemaPrefix + name})
}

// onboard creates a tenant's schema and migrates it. It can be repeated, also by two replicas at once.
func (t *tenants) onboard(ctx context.Context, name string) (changed bool, err error) {
	result, err := t.one(name).Migrate(ctx)
	return result.Changed, err
}

// upgrade migrates every tenant. The service starts even if some of them fail, since the
// gate keeps requests away from those.
func (t *tenants) upgrade(ctx context.Context) error {
	_, err := t.fleet.Migrate(ctx, (*stepwise.Migrator).Migrate)
	failed, someFailed := errors.AsType[*fleet.Error](err)
	switch {
	case errors.Is(err, fleet.ErrNoTargets):
		return nil // Nobody has signed up yet.
	case !someFailed || ctx.Err() != nil:
		return err
	}
	for _, group := range failed.Groups {
		slog.Error("some tenants were not upgraded", "tenants", group.Targets, "error", group.Err)
	}
	return nil
}
