// Package mapbroker is the policy for a schema that is written once, as an
// idempotent template, and installed under several prefixes. It needs PostgreSQL.
// The template has __PREFIX__ in its names, and each installed copy is a [Variant].
//
// The directory holds the template, schema.sql, which always describes the
// latest schema; migrations/NNN.sql, from 002, for what running the template
// again cannot do, such as adding a column; and schema_all.sql, which
// [Broker.Generate] writes. The build's version is the highest migration, or 1.
//
// Every replica calls [Broker.EnsureSchema] as it starts. What that does, in one
// transaction over all variants, depends on the database:
//
//   - Current: nothing, in one round trip.
//   - Empty: the template.
//   - Older, or with tables but no version: the pending migrations, and then the
//     template. What a migration turns out to need from the template is made for it.
//   - Same version, but another template, or something is missing: the template.
//   - Newer: this build's functions are restored, and all else stays.
//
// A table or index that exists is skipped without a lock. A function whose
// signature has changed is retired without failing a call, and its owner, grants
// and comment pass to its successor.
package mapbroker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// What the directory holds.
const (
	TemplateFile  = "schema.sql"
	MigrationsDir = "migrations"
	GeneratedFile = "schema_all.sql"
)

// RetiredPrefix starts the name of a function that has been superseded. It stays
// for the calls that are under way, and a later run drops it.
const RetiredPrefix = "pawl_retired_"

// ErrShardCount means that the database has shard rows for another count than
// [WithNumShards] gives.
var ErrShardCount = errors.New("the number of shards differs")

// Broker is a template and its migrations bound to a database. It is safe for
// concurrent use.
type Broker struct {
	engine *engine.Engine
	policy *policy
}

// New reads the template and checks the migrations' names. It does not contact
// the database.
func New(drv driver.Driver, src source.Source, options ...engine.Option) (*Broker, error) {
	set := defaultSettings()
	config, err := engine.Configure(&set, options)
	if err == nil {
		err = set.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("mapbroker: %w", err)
	}
	if backend := drv.Backend().Dialect; backend != sqltext.Postgres {
		return nil, fmt.Errorf(
			"mapbroker relies on PostgreSQL's catalog, stored functions and transactional DDL, so on %v use stepwise: %w",
			backend, errors.ErrUnsupported)
	}
	p, err := load(src, engine.NewFiles(src, sqltext.Postgres, config).MarkedFor(drv.Backend()), set)
	if err != nil {
		return nil, err
	}
	return &Broker{engine: engine.New(drv, p, config), policy: p}, nil
}

// For returns the same files and options, bound to another schema or database. It reads nothing.
func (b *Broker) For(target engine.Target) *Broker {
	bound := *b
	bound.engine = b.engine.For(target)
	return &bound
}

// Version returns the version of this build: that of its highest migration, or 1 if it has none.
func (b *Broker) Version() int64 { return b.policy.build() }

// Variants returns the variants that the template is expanded for.
func (b *Broker) Variants() []Variant { return slices.Clone(b.policy.variants) }

// TemplatedMigrations reports whether [WithTemplatedMigrations] was given.
func (b *Broker) TemplatedMigrations() bool { return b.policy.templated }

// Migrations returns the migrations in order of version, for tools that inspect a directory.
func (b *Broker) Migrations() []*engine.Migration { return slices.Clone(b.policy.migrations) }

// Templates returns the template as it is for each of [Broker.Variants].
func (b *Broker) Templates() (scripts []*sqltext.Script, err error) {
	scripts = make([]*sqltext.Script, len(b.policy.variants))
	for i, variant := range b.policy.variants {
		if scripts[i], err = b.policy.files.Parse(b.policy.path, variant.Expand(b.policy.text)); err != nil {
			return nil, err
		}
	}
	return scripts, nil
}

// EnsureSchema brings every variant up to this build, in one transaction. If
// there is nothing to do it takes no lock, and one round trip.
func (b *Broker) EnsureSchema(ctx context.Context) (engine.Result, error) {
	result, err := b.engine.Migrate(ctx)
	if refusal, ok := errors.AsType[*driver.StatementError](err); ok && refusal.Statement.File == checkingEmpty {
		// A build from before pawl installs with no lock, and has done so since this run looked.
		result, err = b.engine.Migrate(ctx)
	}
	if _, refused := errors.AsType[*driver.StatementError](err); refused && result.From > b.Version() {
		err = fmt.Errorf(
			"%w; to start without restoring this build's functions, use WithKeepNewerFunctions (--keep-newer-functions)", err)
	}
	return result, err
}

// Check is the gate. At this build's version it also looks for the template's
// tables, views, unique indexes and functions, and for the shard rows. It does
// not compare function bodies, so both builds of a rollout pass. It writes
// nothing, waits for a run in progress, and is cheap enough for a readiness probe.
func (b *Broker) Check(ctx context.Context) error { return b.engine.Check(ctx) }

// Gate is like Check, and also returns the versions that it compared.
func (b *Broker) Gate(ctx context.Context) (engine.Versions, error) {
	return b.engine.Gate(ctx, b.Version())
}

// Exclusive calls a function in a transaction, under the migration lock. See [engine.Engine.Exclusive].
func (b *Broker) Exclusive(ctx context.Context, work any) error { return b.engine.Exclusive(ctx, work) }

// Status lists the template and the migrations. Its notes say why EnsureSchema would have work to do.
func (b *Broker) Status(ctx context.Context) (engine.Status, error) { return b.engine.Status(ctx) }

// Plan writes a script for psql that does what EnsureSchema would do now.
func (b *Broker) Plan(ctx context.Context, w io.Writer) error { return b.engine.Plan(ctx, w) }

// PlanFrom is like Plan, for a database at a given version, where 0 is an empty database.
// It needs no connection. At this build's own version the script runs the template.
func (b *Broker) PlanFrom(ctx context.Context, w io.Writer, version int64) error {
	return b.engine.PlanFrom(ctx, w, version)
}

// Baseline records a version for a schema that already exists, and runs nothing.
// The next EnsureSchema runs the template, and only the migrations after it.
func (b *Broker) Baseline(ctx context.Context, version int64, confirm engine.Confirm) (engine.Result, error) {
	return b.engine.Run(ctx, func(_ context.Context, view engine.View) (engine.Work, error) {
		return b.policy.readRows(view.State).baseline(version)
	}, confirm)
}

// Work does the background work that migrations have left, and returns when none is
// left. Every replica can call it in a goroutine. See [engine.Engine.Work].
func (b *Broker) Work(ctx context.Context) (engine.WorkResult, error) { return b.engine.Work(ctx) }

// TryWork is like Work, but returns where Work would wait for another process, a pause or a replica.
func (b *Broker) TryWork(ctx context.Context) (engine.WorkResult, error) {
	return b.engine.TryWork(ctx)
}

// Pause stops the background work in every process until Resume, and returns what is unfinished.
func (b *Broker) Pause(ctx context.Context) ([]engine.JobStatus, error) { return b.engine.Pause(ctx) }

// Resume undoes Pause.
func (b *Broker) Resume(ctx context.Context) ([]engine.JobStatus, error) { return b.engine.Resume(ctx) }
