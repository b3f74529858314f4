package pgtest

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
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
// a new one. If there are migrations in Go, the checksum covers the test's executable too.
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
	// The URL's role and parameters, such as search_path, decide what the migrations make.
	server := parseURL(t, serverURL)
	session := server.User.Username() + "?" + server.Query().Encode()
	checksum := sync.OnceValues(func() (string, error) { return r.checksum(t.Context(), session) })
	go func() { _, _ = checksum() }()

	return newDatabase(t, serverURL, func(_ context.Context, conn *pgconn.PgConn, name string) error {
		sum, err := checksum()
		if err != nil {
			return err
		}
		fill := func(ctx context.Context, draft string) error { return r.apply(ctx, urlOf(t, serverURL, draft)) }
		// A long history may need more time than a single statement is given.
		return template{templatePrefix + sum, fill}.copyTo(t.Context(), conn, name)
	})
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
}

// takeOption applies an option of this package, and reports whether it was one.
func (r *recipe) takeOption(option engine.Option) bool {
	_, notCommon := engine.Configure(&struct{}{}, []engine.Option{option})
	_, notOwn := engine.Configure(r, []engine.Option{option})
	return notCommon != nil && notOwn == nil
}

func (r *recipe) checksum(ctx context.Context, session string) (string, error) {
	offline := pgxdriver.FromConn(nil)
	if r.client != nil {
		unconnected := stdlib.OpenDB(pgx.ConnConfig{})
		defer unconnected.Close()
		offline = r.client(unconnected)
	}
	migrator, err := r.open(goScripter{offline})
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q\n", session, r.setup)
	err = migrator.PlanFrom(ctx, hash, 0)
	return fmt.Sprintf("%x", hash.Sum(nil)[:16]), err
}

func (r *recipe) apply(ctx context.Context, url string) error {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	if err := conn.PgConn().Exec(ctx, r.setup).Close(); err != nil {
		return fmt.Errorf("the setup SQL: %w", err)
	}
	drv := pgxdriver.FromConn(conn)
	if r.client != nil {
		pool := stdlib.OpenDB(*config)
		defer pool.Close()
		drv = r.client(pool)
	}
	migrator, err := r.open(drv)
	if err != nil {
		return err
	}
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

// goScripter writes a plan in which the executable's checksum stands for each Go function.
type goScripter struct{ driver.Driver }

func (s goScripter) WriteScript(w io.Writer, script driver.Script) error {
	for _, unit := range script.Units {
		for i, step := range unit.Steps {
			if step.Func == nil && step.Batches == nil {
				continue
			}
			checksum, err := executableChecksum()
			if err != nil {
				return err
			}
			if step.Batches != nil {
				checksum += " " + step.Batches.Table
			}
			unit.Steps[i].Func, unit.Steps[i].Batches = nil, nil
			unit.Steps[i].Statements = driver.Statements(sqltext.Statement{SQL: checksum})
		}
	}
	return pgxdriver.FromConn(nil).(driver.Scripter).WriteScript(w, script)
}

var executableChecksum = sync.OnceValues(func() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	code, err := os.ReadFile(path)
	return fmt.Sprintf("%x", sha256.Sum256(code)), err
})
