package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	mysqlclient "github.com/go-sql-driver/mysql"
	migratedb "github.com/golang-migrate/migrate/v4/database"
	migratemysql "github.com/golang-migrate/migrate/v4/database/mysql"
	migratepgx "github.com/golang-migrate/migrate/v4/database/pgx/v5"
	migratesqlite "github.com/golang-migrate/migrate/v4/database/sqlite"
	_ "github.com/jackc/pgx/v5/stdlib" // registers the client
	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // registers the client

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/sqlite"
)

// backend is a kind of database, and says how each contender reaches it. Addresses are
// URLs, in the form that the pawl command accepts.
type backend struct {
	name   string
	create func(context.Context, *lab) (address string, drop func(), err error)
	open   func(address string) (*sql.DB, error)

	// connections is how many a pool opens before the clock starts.
	connections int

	// peerFlags are the parameters that the peers' manuals ask for.
	peerFlags string
	goose     goose.Dialect
	migrate   func(*sql.DB) (migratedb.Driver, error)

	// pawl makes pawl's driver. It is nil for PostgreSQL, where pawl runs on pgxpool.
	pawl func(*sql.DB) driver.Driver

	// version is a query for the server's version. census is a query that counts the columns
	// and indexes of the tables whose names start with %[1]s.
	version, census string
}

var onPostgres = &backend{
	name: "PostgreSQL",
	create: func(ctx context.Context, l *lab) (string, func(), error) {
		server, err := l.postgres()
		if err != nil {
			return "", nil, err
		}
		address, err := server.CreateDatabase(ctx)
		return address, func() { dropDatabase(ctx, openPostgres, server.URL(), address, " WITH (FORCE)") }, err
	},
	open:        openPostgres,
	connections: 1,
	goose:       goose.DialectPostgres,
	migrate:     func(db *sql.DB) (migratedb.Driver, error) { return migratepgx.WithInstance(db, &migratepgx.Config{}) },
	version:     "SELECT 'PostgreSQL ' || split_part(current_setting('server_version'), ' ', 1)",
	census: `SELECT count(*) FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
		WHERE c.relname LIKE '%[1]s%%' AND c.relname NOT LIKE '%%pkey' AND a.attnum > 0 AND NOT a.attisdropped`,
}

var onSQLite = &backend{
	name: "SQLite",
	create: func(_ context.Context, l *lab) (string, func(), error) {
		dir, err := os.MkdirTemp(l.scratch, "sqlite-")
		return "sqlite:" + filepath.Join(dir, "app.db"), func() { _ = os.RemoveAll(dir) }, err
	},
	open: func(address string) (*sql.DB, error) {
		return sql.Open("sqlite", strings.TrimPrefix(address, "sqlite:"))
	},
	connections: 1,
	goose:       goose.DialectSQLite3,
	migrate: func(db *sql.DB) (migratedb.Driver, error) {
		return migratesqlite.WithInstance(db, &migratesqlite.Config{})
	},
	pawl:    sqlite.New,
	version: "SELECT 'SQLite ' || sqlite_version()",
	census: `SELECT (SELECT count(*) FROM sqlite_master m, pragma_table_info(m.name)
		WHERE m.type = 'table' AND m.name LIKE '%[1]s%%')
		+ (SELECT count(*) FROM sqlite_master WHERE type = 'index' AND name LIKE '%[1]s%%')`,
}

var onMySQL = &backend{
	name: "MySQL",
	create: func(ctx context.Context, l *lab) (string, func(), error) {
		server, err := l.mysql()
		if err != nil {
			return "", nil, err
		}
		dsn, err := server.CreateDatabase(ctx)
		if err != nil {
			return "", nil, err
		}
		config, err := mysqlclient.ParseDSN(dsn)
		if err != nil {
			return "", nil, err
		}
		user := url.UserPassword(config.User, config.Passwd)
		address := (&url.URL{Scheme: "mysql", User: user, Host: config.Addr, Path: config.DBName}).String()
		return address, func() { dropDatabase(ctx, openMySQL, address, address, "") }, nil
	},
	open:        openMySQL,
	connections: 2,
	peerFlags:   "?multiStatements=true&parseTime=true",
	goose:       goose.DialectMySQL,
	migrate: func(db *sql.DB) (migratedb.Driver, error) {
		return migratemysql.WithInstance(db, &migratemysql.Config{})
	},
	pawl:    mysql.New,
	version: "SELECT CONCAT(IF(VERSION() LIKE '%MariaDB%', 'MariaDB ', 'MySQL '), SUBSTRING_INDEX(VERSION(), '-', 1))",
	census: `SELECT (SELECT count(*) FROM information_schema.columns
		WHERE table_schema = DATABASE() AND table_name LIKE '%[1]s%%')
		+ (SELECT count(*) FROM information_schema.statistics WHERE table_schema = DATABASE() AND index_name LIKE '%[1]s%%')`,
}

// isAbsent reports whether a row failed only because its server is not installed.
func isAbsent(err error) bool { return errors.Is(err, mysqltest.ErrNoServer) }

func openPostgres(address string) (*sql.DB, error) { return sql.Open("pgx", address) }

func openMySQL(address string) (*sql.DB, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	return sql.Open("mysql", fmt.Sprintf("%s@tcp(%s)%s", u.User, u.Host, u.RequestURI()))
}

// dropDatabase drops a row's database, so that it is not vacuumed or flushed while the
// next row is timed. It ignores errors, since the whole server is removed at the end.
func dropDatabase(ctx context.Context, open func(string) (*sql.DB, error), server, address, how string) {
	u, err := url.Parse(address)
	if err != nil {
		return
	}
	if db, err := open(server); err == nil {
		_, _ = db.ExecContext(ctx, "DROP DATABASE "+strings.TrimPrefix(u.Path, "/")+how)
		_ = db.Close()
	}
}
