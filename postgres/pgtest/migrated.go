package pgtest

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Migrator is what sqlqueue.New, mapbroker.New and stepwise.New return. It must
// also have their Migrate or EnsureSchema.
type Migrator interface {
	PlanFrom(ctx context.Context, w io.Writer, version int64) error
}

// Migrated is like [Database], with a directory of migrations applied. It takes a policy's
// constructor, and the arguments that the application passes to that constructor:
//
//	url := pgtest.Migrated(t, sqlqueue.New, source.FS(files, "migrations"))
//
// The database is a copy of a template, which is built once and stays on the server for a
// week. Tests and packages that run at the same time share the template. It is named by the
// checksum of all the SQL that the policy would run, so an edited file or another option gets
// a new one. No checksum can say what a Go function does, so the template ends before the first
// migration in Go, and each copy runs the rest.
func Migrated[M Migrator](
	t testing.TB, open func(driver.Driver, source.Source, ...engine.Option) (M, error),
	src source.Source, options ...engine.Option,
) string {
	t.Helper()
	serverURL := sharedServer(t)
	r := &recipe{}
	options = slices.DeleteFunc(slices.Clone(options), r.takeOption)
	r.open = func(drv driver.Driver) (Migrator, error) { return open(drv, src, options...) }

	// The files are read while the connection is made.
	checksum := sync.OnceValues(func() (string, error) { return r.checksum(t.Context(), serverURL) })
	go func() { _, _ = checksum() }()

	url := newDatabase(t, serverURL, func(ctx context.Context, conn *pgconn.PgConn, name string) error {
		strategy, roleSettings, err := askServer(ctx, conn)
		if err != nil {
			return err
		}
		// Reading a long history takes as long as the copy, so the copy starts from a guess.
		guess := recent.likely()
		isCopied := guess != "" && template{name: guess, strategy: strategy}.copyAsItIs(t.Context(), conn, name) == nil
		sum, err := checksum()
		wanted := fmt.Sprintf("%s%.16x", templatePrefix, sha256.Sum256([]byte(sum+roleSettings)))
		if recent.note(wanted); isCopied && err == nil && guess == wanted {
			return nil
		} else if guess != "" {
			err = errors.Join(err, drop(ctx, conn, name))
		}
		if err != nil {
			return err
		}
		fill := func(ctx context.Context, draft string) error { return r.fill(ctx, urlOf(t, serverURL, draft)) }
		// A long history may need more time than a single statement is given.
		return template{wanted, fill, strategy}.copyTo(t.Context(), conn, name)
	})
	if r.hasGo {
		if err := r.withMigrator(t.Context(), url, migrate); err != nil {
			t.Fatalf("pgtest: %v", err)
		}
	}
	return url
}

// WithSetup is an option for [Migrated]. It runs SQL before the migrations, for
// the extensions and schemas that they expect to find.
func WithSetup(sql string) engine.Option {
	return engine.PolicyOption(func(r *recipe) { r.setup += sql + "\n;" })
}

// WithClient is an option for [Migrated], for migrations in Go that do not take a pgx.Tx. client makes the
// driver from a *sql.DB that uses pgx. For example, pgxdriver.FromDB gives the migrations a *sql.Tx.
func WithClient(client func(*sql.DB) driver.Driver) engine.Option {
	return engine.PolicyOption(func(r *recipe) { r.client = client })
}

// recipe is how to make a template.
type recipe struct {
	open   func(driver.Driver) (Migrator, error)
	client func(*sql.DB) driver.Driver
	setup  string

	// hasGo is set if there is a migration in Go. beforeGo is the last version before the first of them.
	hasGo    bool
	beforeGo int64
}

// takeOption applies an option of this package, and reports whether it was one.
func (r *recipe) takeOption(option engine.Option) bool {
	_, notCommon := engine.Configure(&struct{}{}, []engine.Option{option})
	_, notOwn := engine.Configure(r, []engine.Option{option})
	return notCommon != nil && notOwn == nil
}

func (r *recipe) checksum(ctx context.Context, serverURL string) (string, error) {
	// The session's role and settings decide what the migrations make. They come from the URL,
	// from a service file, and from variables such as PGOPTIONS and PGTZ.
	session, err := pgconn.ParseConfig(serverURL)
	if err != nil {
		return "", err
	}
	offline := pgxdriver.FromConn(nil)
	if r.client != nil {
		unconnected := stdlib.OpenDB(pgx.ConnConfig{})
		defer unconnected.Close()
		offline = r.client(unconnected)
	}
	migrator, err := r.open(sqlScripter{offline, r})
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q\n", session.User, session.RuntimeParams, r.setup)
	err = migrator.PlanFrom(ctx, hash, 0)
	return fmt.Sprintf("%x", hash.Sum(nil)[:16]), err
}

// fill builds the template.
func (r *recipe) fill(ctx context.Context, url string) error {
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	if err := errors.Join(conn.Exec(ctx, r.setup).Close(), conn.Close(ctx)); err != nil {
		return fmt.Errorf("the setup SQL: %w", err)
	}
	return r.withMigrator(ctx, url, func(ctx context.Context, migrator Migrator) (err error) {
		stepper, canStop := migrator.(interface {
			MigrateTo(ctx context.Context, version int64) (engine.Result, error)
		})
		if !r.hasGo {
			err = migrate(ctx, migrator)
		} else if canStop && r.beforeGo > 0 {
			_, err = stepper.MigrateTo(ctx, r.beforeGo)
		}
		return err
	})
}

func (r *recipe) withMigrator(ctx context.Context, url string, use func(context.Context, Migrator) error) error {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return err
	}
	var drv driver.Driver
	if r.client != nil {
		pool := stdlib.OpenDB(*config)
		defer pool.Close()
		drv = r.client(pool)
	} else {
		conn, err := pgx.ConnectConfig(ctx, config)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close(ctx) }()
		drv = pgxdriver.FromConn(conn)
	}
	migrator, err := r.open(drv)
	if err != nil {
		return err
	}
	return use(ctx, migrator)
}

func migrate(ctx context.Context, migrator Migrator) (err error) {
	switch m := migrator.(type) {
	case interface {
		Migrate(context.Context) (engine.Result, error)
	}:
		_, err = m.Migrate(ctx)
	case interface {
		EnsureSchema(context.Context) (engine.Result, error)
	}:
		_, err = m.EnsureSchema(ctx)
	default:
		err = fmt.Errorf("a %T has neither Migrate nor EnsureSchema: %w", migrator, errors.ErrUnsupported)
	}
	return err
}

// sqlScripter writes a plan that leaves out the Go functions, and notes in the recipe where the first is.
type sqlScripter struct {
	driver.Driver
	recipe *recipe
}

func (s sqlScripter) WriteScript(w io.Writer, script driver.Script) error {
	for _, unit := range script.Units {
		for i, step := range unit.Steps {
			if step.Func != nil || step.Batches != nil {
				s.recipe.hasGo = true
				unit.Steps[i].Func, unit.Steps[i].Batches = nil, nil
				unit.Steps[i].Statements = driver.Statements(sqltext.Statement{SQL: "a function in Go"})
			} else if !s.recipe.hasGo {
				s.recipe.beforeGo = max(s.recipe.beforeGo, step.Version)
			}
		}
	}
	return pgxdriver.FromConn(nil).(driver.Scripter).WriteScript(w, script)
}
