// Package sqlqueue is the policy for strictly numbered migrations that one kind
// of process applies and the others wait for.
//
// The directory holds NNNN_short_name.sql, from 0001 with no gaps. The build's
// version is that of the last.
//
// Every process calls [Open] as it starts. One that may change the schema passes
// [WithMigrate]: everything pending then runs in one transaction, so a failure
// leaves the database as it was. Any other process runs no DDL, and gets an error
// until the schema is there. A database newer than the build is accepted, so the
// previous release still starts after a rollback.
package sqlqueue

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
)

// DefaultTable is the version table, unless [WithTable] names another.
const DefaultTable = "async_schema_migrations"

// defaultLockKey is "asyncq" in ASCII. Builds from before pawl take the same
// lock, so both kinds can share a database during a rollout.
const defaultLockKey = 0x6173796e6371

type settings struct {
	table   string
	migrate bool
}

// WithMigrate makes [Open] apply pending migrations.
func WithMigrate() engine.Option {
	return engine.PolicyOption(func(s *settings) { s.migrate = true })
}

// WithTable names the version table. The lock's key is then [engine.LockKey] of
// "pawl:" and the name.
func WithTable(name string) engine.Option {
	return engine.PolicyOption(func(s *settings) { s.table = name })
}

// Migrator is a directory of migrations bound to a database. It is safe for
// concurrent use.
type Migrator struct {
	engine  *engine.Engine
	policy  *policy
	migrate bool
}

// Open is what a process calls as it starts. It returns an error unless the
// database suits this build, having first migrated it if [WithMigrate] is given.
func Open(ctx context.Context, drv driver.Driver, src source.Source, options ...engine.Option) (*Migrator, error) {
	m, err := New(drv, src, options...)
	if err != nil {
		return nil, err
	}
	if m.migrate {
		_, err = m.Migrate(ctx)
	} else {
		err = m.Check(ctx)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// New returns a Migrator for the files in src. It checks their names, and does not contact the database.
func New(drv driver.Driver, src source.Source, options ...engine.Option) (*Migrator, error) {
	set := settings{table: DefaultTable}
	config, err := engine.Configure(&set, options)
	backend := drv.Backend()
	switch {
	case err != nil:
		return nil, fmt.Errorf("sqlqueue: %w", err)
	case set.table == "":
		return nil, errors.New("sqlqueue: the version table needs a name")
	case !backend.TransactionalDDL:
		return nil, fmt.Errorf(
			"sqlqueue rolls a failed run back completely, and %v cannot roll back DDL, so use stepwise: %w",
			backend.Dialect, errors.ErrUnsupported)
	}
	migrations, squash, err := load(src, engine.NewFiles(src, backend.Dialect, config).MarkedFor(backend))
	if err != nil {
		return nil, err
	}
	p := &policy{table: set.table, migrations: migrations, squash: squash}
	return &Migrator{engine: engine.New(drv, p, config), policy: p, migrate: set.migrate}, nil
}

// For returns the same files and options, bound to another schema or database. It reads nothing.
func (m *Migrator) For(target engine.Target) *Migrator {
	bound := *m
	bound.engine = m.engine.For(target)
	return &bound
}

// Version returns the version of this build, which is that of its last migration.
func (m *Migrator) Version() int64 { return m.policy.build() }

// Migrations returns the migrations in order of version, for tools that inspect a directory.
func (m *Migrator) Migrations() []*engine.Migration { return slices.Clone(m.policy.migrations) }

// Migrate applies every pending migration in one transaction. If there is none
// it takes no lock, and one round trip.
func (m *Migrator) Migrate(ctx context.Context) (engine.Result, error) {
	return m.engine.Migrate(ctx)
}

// Check is the gate. It needs only SELECT on the version table, waits for a
// migration in progress, and is cheap enough for a readiness probe.
func (m *Migrator) Check(ctx context.Context) error { return m.engine.Check(ctx) }

// Gate is like Check, and also returns the versions that it compared.
func (m *Migrator) Gate(ctx context.Context) (engine.Versions, error) {
	return m.engine.Gate(ctx, m.Version())
}

// Exclusive calls a function in a transaction, under the migration lock. See [engine.Engine.Exclusive].
func (m *Migrator) Exclusive(ctx context.Context, work any) error {
	return m.engine.Exclusive(ctx, work)
}

// Status lists what is applied, pending, changed or unknown.
func (m *Migrator) Status(ctx context.Context) (engine.Status, error) { return m.engine.Status(ctx) }

// Plan writes a script that does what Migrate would do now.
func (m *Migrator) Plan(ctx context.Context, w io.Writer) error { return m.engine.Plan(ctx, w) }

// PlanFrom is like Plan, for a database at a given version. It needs no connection.
func (m *Migrator) PlanFrom(ctx context.Context, w io.Writer, version int64) error {
	return m.engine.PlanFrom(ctx, w, version)
}

// Baseline records the migrations up to a version as applied, without running
// them, for a schema that already exists.
func (m *Migrator) Baseline(ctx context.Context, version int64, confirm engine.Confirm) (engine.Result, error) {
	return m.engine.Run(ctx, func(_ context.Context, view engine.View) (engine.Work, error) {
		return m.policy.baseline(view.State, version)
	}, confirm)
}

// Repair accepts the applied files that have been edited, and runs none of
// them. Their earlier text stays accepted too.
func (m *Migrator) Repair(ctx context.Context, confirm engine.Confirm) (engine.Result, error) {
	return m.engine.Run(ctx, m.policy.repair, confirm)
}
