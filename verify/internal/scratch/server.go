package scratch

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/libpq"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Server is a PostgreSQL server on which scratch databases are created. Concurrent calls
// of Use are safe, as long as their work creates no roles.
type Server struct {
	// Client, if set, makes each database's driver, from a pool of one pgx connection.
	Client func(*sql.DB) driver.Driver

	config    *pgxpool.Config
	throwaway *pgtest.Server
	hasCitus  bool

	// copiesFiles is set if CREATE DATABASE is quickest when it copies whole files, since none has to be synced.
	copiesFiles bool

	mu    sync.Mutex
	admin *pgx.Conn

	// ahead is the database that [Server.CreateAhead] has made, until it is used.
	ahead atomic.Pointer[Database]
}

// Open connects to the server at a URL. If the URL is empty, it starts a throwaway server.
func Open(ctx context.Context, url string) (_ *Server, err error) {
	s := &Server{}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close(ctx))
		}
	}()
	if url == "" {
		// Together these give a lock table of the default size.
		s.throwaway, err = pgtest.Start(ctx,
			pgtest.WithSetting("max_connections", "20"), pgtest.WithSetting("max_locks_per_transaction", "320"),
			pgtest.WithSetting("autovacuum", "off"))
		if err != nil {
			return nil, fmt.Errorf("start a throwaway PostgreSQL server (or give a scratch URL): %w", err)
		}
		url = s.throwaway.URL()
	}
	if s.config, err = s.configFor(url); err != nil {
		return nil, fmt.Errorf("the scratch URL: %w", err)
	}
	s.config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	if s.admin, err = pgx.ConnectConfig(ctx, s.config.ConnConfig); err != nil {
		return nil, fmt.Errorf("connect to the scratch server: %w", err)
	}
	const lookSQL = "SELECT to_regclass('pg_catalog.pg_dist_node') IS NOT NULL, current_setting('fsync') = 'off'"
	var neverSyncs bool
	if err := s.admin.QueryRow(ctx, lookSQL).Scan(&s.hasCitus, &neverSyncs); err != nil {
		return nil, fmt.Errorf("look at the scratch server: %w", err)
	}
	s.copiesFiles = neverSyncs && !s.hasCitus && s.Major() >= 15
	return s, nil
}

func (s *Server) configFor(url string) (*pgxpool.Config, error) {
	if s.throwaway == nil {
		return libpq.ParseConfig(url)
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	// The caller's PG* variables describe another server.
	config.ConnConfig.RuntimeParams, config.ConnConfig.ValidateConnect = map[string]string{}, nil
	return config, nil
}

// Major returns the server's major version, such as 17.
func (s *Server) Major() int { return Major(s.admin.PgConn()) }

// Major returns the major version of the server that a connection leads to.
func Major(conn *pgconn.PgConn) (major int) {
	_, _ = fmt.Sscanf(conn.ParameterStatus("server_version"), "%d", &major) // 0 will do for an unknown one
	return major
}

// Close closes the connection, and stops the server if it is a throwaway one. It works
// even if the context has ended.
func (s *Server) Close(ctx context.Context) (err error) {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	if unused := s.ahead.Swap(nil); unused != nil {
		err = s.drop(ctx, unused)
	}
	if s.admin != nil {
		_ = s.admin.Close(ctx) // it holds nothing
	}
	if s.throwaway != nil {
		return errors.Join(err, s.throwaway.Stop())
	}
	return err
}

// CreateAhead creates the database for the next call of [Server.Use], which reports any failure.
// twoSessions should be set if the work will call [Database.BeforeWatch].
func (s *Server) CreateAhead(ctx context.Context, twoSessions bool) {
	s.ahead.Store(s.create(ctx, "", twoSessions && !s.hasCitus))
}

// Use calls work with a new, empty database, and drops the database afterwards, even if
// the context has ended. It also drops the roles that the work created, since they would
// clash with those of the next use.
func (s *Server) Use(ctx context.Context, work func(*Database) error) error {
	return s.UseWith(ctx, "", work)
}

// UseWith is like [Server.Use], with some options for CREATE DATABASE.
func (s *Server) UseWith(ctx context.Context, options string, work func(*Database) error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	var db *Database
	if options == "" {
		db = s.ahead.Swap(nil)
	}
	if db == nil {
		db = s.create(ctx, options, false)
	}
	defer func() { err = errors.Join(err, s.drop(ctx, db)) }()
	if err := db.opening.Wait(); err != nil {
		return err
	}
	if err := db.installOwnSchema(ctx); err != nil {
		return err
	}
	if err := s.installCitus(ctx, db); err != nil {
		return err
	}
	err = work(db)
	return cmp.Or(db.installing.Wait(), db.stopped, err)
}

// create creates a database, and starts to open it. Any failure is in the database's opening.
func (s *Server) create(ctx context.Context, options string, twoSessions bool) *Database {
	db := &Database{server: s, name: "pawl_scratch_" + strings.ToLower(rand.Text()), Reversals: map[int64]Reversal{}}
	db.backend = postgresBackend{db}
	go installSQL() // It is ready by the time that the database is.

	s.mu.Lock()
	defer s.mu.Unlock()

	// If this were cancelled, nobody would know whether there is a database to drop.
	lasting, cancel := uninterrupted(ctx)
	defer cancel()
	if s.copiesFiles {
		options += " STRATEGY FILE_COPY"
	}
	_, err := s.admin.Exec(lasting, "CREATE DATABASE "+db.name+" TEMPLATE template0 "+options)
	if db.exists = err == nil; db.exists {
		db.opening.Go(func() error { return db.connect(ctx, twoSessions) })
		err = s.noteRoles(lasting, db)
	}
	if err != nil {
		db.opening.Go(func() error { return fmt.Errorf("create a scratch database (the role needs CREATEDB): %w", err) })
	}
	return db
}

// noteRoles notes the roles that the server has before any work is done in a database.
func (s *Server) noteRoles(ctx context.Context, db *Database) (err error) {
	if s.throwaway != nil {
		db.rolesBefore, err = s.roles(ctx)
	} else {
		db.shared, err = readSharedRoles(ctx, s.admin)
		db.rolesBefore = db.shared.names
	}
	return err
}

func (s *Server) drop(ctx context.Context, db *Database) (err error) {
	const stillInUse = "2BP01"

	if !db.exists {
		return nil
	}
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	defer func() {
		if err != nil {
			err = fmt.Errorf("drop the scratch database %s and its roles: %w", db.name, err)
		}
	}()
	db.disconnect()
	s.mu.Lock()
	defer s.mu.Unlock()

	roles, err := s.rolesMadeBy(ctx, db)
	if err != nil {
		return err
	}
	if s.throwaway != nil && len(roles) == 0 {
		return nil // it goes with the server
	}

	// DROP DATABASE sleeps for 100 ms if it meets a connection that is still closing.
	for start := time.Now(); time.Since(start) < 50*time.Millisecond; {
		tag, err := s.admin.Exec(ctx,
			"SELECT FROM pg_database WHERE datname = $1 AND pg_stat_get_db_numbackends(oid) > 0", db.name)
		if err != nil || tag.RowsAffected() == 0 {
			break
		}
	}
	if _, err := s.admin.Exec(ctx, "DROP DATABASE "+db.name+" WITH (FORCE)"); err != nil {
		return err
	}
	for _, role := range roles {
		drop := "DROP ROLE IF EXISTS " + sqltext.Postgres.QuoteName(role)
		if s.throwaway != nil {
			// A block may have granted the role a parameter or a tablespace.
			drop = "DROP OWNED BY " + sqltext.Postgres.QuoteName(role) + "; " + drop
		}
		if err := s.admin.PgConn().Exec(ctx, drop).Close(); err != nil {
			if refused, ok := errors.AsType[*pgconn.PgError](err); !ok || refused.Code != stillInUse {
				return err
			}
		}
	}
	return nil
}

// rolesMadeBy returns the roles that the work in a database has created. On a shared
// server a new role may be somebody else's, so there a statement must have named it.
func (s *Server) rolesMadeBy(ctx context.Context, db *Database) ([]string, error) {
	isShared := s.throwaway == nil
	if db.rolesBefore == nil || isShared && len(db.roleWords) == 0 {
		return nil, nil
	}
	roles, err := s.roles(ctx)
	return slices.DeleteFunc(roles, func(role string) bool {
		return slices.Contains(db.rolesBefore, role) || isShared && !db.roleWords.Has(role)
	}), err
}

func (s *Server) roles(ctx context.Context) (roles []string, err error) {
	err = s.admin.QueryRow(ctx, "SELECT array_agg(rolname::text) FROM pg_roles").Scan(&roles)
	return roles, err
}

func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
}
