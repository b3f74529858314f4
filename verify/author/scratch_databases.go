package author

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/schema"
)

const dialect = sqltext.Postgres

// workshop is the state of one call of Diff or Squash: a directory, and a scratch server.
type workshop struct {
	Config
	server *scratch.Server
	setup  []sqltext.Statement

	// offline is the driver for work that needs no database.
	offline driver.Driver

	// directory has no migrations if the first is yet to be written. version is the version
	// of its last migration.
	directory *verify.Directory
	version   int64
	files     files
}

var errNoSource = errors.New("author: Config.Source is not set: give the directory of migrations")

func openWorkshop(ctx context.Context, config Config) (_ *workshop, err error) {
	switch {
	case config.Policy.next == nil:
		return nil, errors.New("author: Config.Policy is not set: give SQLQueue(), MapBroker() or Stepwise()")
	case config.Source == nil:
		return nil, errNoSource
	}
	w := &workshop{Config: config, offline: scratch.Offline(config.Client), directory: &verify.Directory{}}
	if w.setup, err = parse("the setup SQL", config.Setup); err != nil {
		return nil, err
	}
	if w.version, err = w.versionOf(w.Source); err == nil {
		w.directory, err = w.read(w.Source)
	}
	if err != nil && !errors.Is(err, engine.ErrNoMigrations) {
		return nil, err
	}
	if w.files, err = copyFiles(w.Source); err != nil {
		return nil, err
	}
	if w.server, err = scratch.Open(ctx, config.ScratchURL); err != nil {
		return nil, err
	}
	w.server.Client = config.Client
	return w, nil
}

func (w *workshop) read(src source.Source) (*verify.Directory, error) {
	migrator, err := w.Policy.verify.Open(w.offline, src)
	if err != nil {
		return nil, err
	}
	return w.Policy.verify.Read(migrator, src)
}

func (w *workshop) versionOf(src source.Source) (int64, error) {
	migrator, err := w.Policy.verify.Open(w.offline, src)
	if err != nil {
		return 0, err
	}
	return migrator.Version(), nil
}

func (w *workshop) isEmpty() bool { return len(w.directory.Migrations)+len(w.directory.Others) == 0 }

// mayMakeRoles reports whether the SQL may create roles. Two scratch databases would then
// clash, since roles belong to the whole server.
func (w *workshop) mayMakeRoles(more []sqltext.Statement) bool {
	statements := slices.Concat(w.setup, more)
	for _, m := range w.directory.Migrations {
		if statements = append(statements, m.Up.Statements...); len(m.Files) == 0 {
			return true
		}
	}
	for _, script := range w.directory.Others {
		statements = append(statements, script.Statements...)
	}
	return slices.ContainsFunc(statements, sqlwords.MayChangeRoles)
}

// bench is a scratch database that the setup has prepared.
type bench struct {
	*scratch.Database
	policy verify.Policy

	// home is the schema in which the migrations create objects with unqualified names.
	home string
}

func (w *workshop) useBench(ctx context.Context, work func(*bench) error) error {
	return w.useBenchIn(ctx, "", work)
}

// useBenchIn is useBench in a database with another locale, which is given as options of CREATE DATABASE.
func (w *workshop) useBenchIn(ctx context.Context, locale string, work func(*bench) error) error {
	return w.server.UseWith(ctx, locale, func(db *scratch.Database) error {
		b := &bench{Database: db, policy: w.Policy.verify}
		db.Ignore, db.CommitsForWork = schema.NewPattern(b.policy.Ignore...), b.policy.Incremental
		if err := db.Prepare(ctx, w.setup); err != nil {
			return err
		}
		// This also tells the database which tables are the policy's own.
		sample := w.Source
		if w.Policy.sample != nil {
			sample = w.Policy.sample.source()
		}
		migrator, err := b.policy.Open(db.Driver(), sample)
		if err != nil {
			return err
		}
		status, err := migrator.Status(ctx)
		if err != nil {
			return err
		}
		b.home = cmp.Or(status.Schema, "public")
		return work(b)
	})
}

// stepper is a migrator that can stop at a version.
type stepper interface {
	MigrateTo(ctx context.Context, version int64) (engine.Result, error)
}

func (b *bench) migrate(ctx context.Context, src source.Source) error {
	migrator, err := b.policy.Open(b.Driver(), src)
	if err == nil {
		_, err = migrator.Migrate(ctx)
	}
	return scratch.WithoutOutcome(err)
}

// makeHome creates the schema, as the first run would.
func (b *bench) makeHome(ctx context.Context) error {
	var missing bool
	err := b.Conn().QueryRow(ctx, "SELECT to_regnamespace(quote_ident($1)) IS NULL", b.home).Scan(&missing)
	if err != nil || !missing {
		return err
	}
	return b.exec(ctx, "CREATE SCHEMA "+dialect.QuoteName(b.home))
}

// enterHome gives the session, or else the open transaction, the search path that a migration has.
func (b *bench) enterHome(ctx context.Context) error {
	const query = "SELECT set_config('search_path', quote_ident($1) || ', ' || current_setting('search_path'), $2)"
	_, err := b.Conn().Exec(ctx, query, b.home, b.Conn().PgConn().TxStatus() != 'I')
	return err
}

func (b *bench) exec(ctx context.Context, sql string) error {
	return b.Conn().PgConn().Exec(ctx, sql).Close()
}

// trying runs steps, calls look, and then undoes the steps.
func (b *bench) trying(ctx context.Context, steps []step, look func() error) (err error) {
	if err := b.exec(ctx, "BEGIN"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.exec(ctx, "ROLLBACK")) }()
	if err := b.enterHome(ctx); err != nil {
		return err
	}
	for _, s := range steps {
		if err := b.run(ctx, s); err != nil {
			return err
		}
	}
	return look()
}

func (b *bench) run(ctx context.Context, s step) error {
	if err := b.exec(ctx, s.SQL); err != nil {
		firstLine, _, _ := strings.Cut(s.SQL, "\n")
		return fmt.Errorf("%s: %w", firstLine, err)
	}
	return nil
}
