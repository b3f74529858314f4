package main

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"

	"github.com/golang-migrate/migrate/v4"
	migratedb "github.com/golang-migrate/migrate/v4/database"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	tern "github.com/jackc/tern/v2/migrate"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

// contender is a tool, used as its manual says an application should use it.
type contender struct {
	name    string
	layout  layout
	connect func(ctx context.Context, b *backend, address string) (*replica, error)

	// table and column say where the tool records its version. oneRow is set if it keeps no history.
	table, column string
	oneRow, peer  bool
}

// replica is a process that has connected and done nothing else.
type replica struct {
	// ping readies the connections just before the clock starts.
	ping func(context.Context) error

	// start is what is timed: everything from the files to a current database.
	start func(context.Context, fs.FS) error
	close func()
}

// trivialQuery has no arguments, so it leaves no prepared statement that could help the
// timed start.
const trivialQuery = "SELECT 1"

var (
	withSQLQueue = &contender{name: "sqlqueue", layout: plainLayout, table: sqlqueue.DefaultTable, column: "version",
		connect: connectPawl(func(ctx context.Context, drv driver.Driver, src source.Source) error {
			_, err := sqlqueue.Open(ctx, drv, src, sqlqueue.WithMigrate())
			return err
		})}
	withStepwise = &contender{name: "stepwise", layout: plainLayout, table: "pawl_migrations", column: "version",
		connect: connectPawl(func(ctx context.Context, drv driver.Driver, src source.Source) error {
			m, err := stepwise.New(drv, src)
			if err == nil {
				_, err = m.Migrate(ctx)
			}
			return err
		})}
	withGoose = &contender{name: "goose", layout: gooseLayout, connect: connectGoose,
		table: "goose_db_version", column: "version_id", peer: true}
	withMigrate = &contender{name: "golang-migrate", layout: migrateLayout, connect: connectMigrate,
		table: "schema_migrations", column: "version", oneRow: true, peer: true}
	withTern = &contender{name: "tern", layout: plainLayout, connect: connectTern,
		table: ternTable, column: "version", oneRow: true, peer: true}
)

func connectPawl(
	start func(context.Context, driver.Driver, source.Source) error,
) func(context.Context, *backend, string) (*replica, error) {
	return func(ctx context.Context, b *backend, address string) (*replica, error) {
		var r *replica
		var drv func() driver.Driver
		if b.pawl != nil {
			db, err := b.open(address)
			if err != nil {
				return nil, err
			}
			r, drv = overDB(b, db), func() driver.Driver { return b.pawl(db) }
		} else {
			pool, err := pgxpool.New(ctx, address)
			if err != nil {
				return nil, err
			}
			r = &replica{close: pool.Close, ping: func(ctx context.Context) error {
				_, err := pool.Exec(ctx, trivialQuery)
				return err
			}}
			drv = func() driver.Driver { return pgxdriver.New(pool) }
		}
		r.start = func(ctx context.Context, files fs.FS) error { return start(ctx, drv(), source.FS(files, ".")) }
		return r, nil
	}
}

func overDB(b *backend, db *sql.DB) *replica {
	return &replica{close: func() { _ = db.Close() }, ping: func(ctx context.Context) error {
		for range b.connections {
			conn, err := db.Conn(ctx)
			if err != nil {
				return err
			}
			defer conn.Close() // not before the loop ends, or the next would be this one again
			if _, err := conn.ExecContext(ctx, trivialQuery); err != nil {
				return err
			}
		}
		return nil
	}}
}

func connectGoose(_ context.Context, b *backend, address string) (*replica, error) {
	db, err := b.open(address + b.peerFlags)
	if err != nil {
		return nil, err
	}
	r := overDB(b, db)
	r.start = func(ctx context.Context, files fs.FS) error {
		var options []goose.ProviderOption
		if b.goose == goose.DialectPostgres {
			// A waiting replica tries the lock again every second, which is the shortest period
			// that goose allows. The default is five.
			locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 300))
			if err != nil {
				return err
			}
			options = append(options, goose.WithSessionLocker(locker))
		}
		provider, err := goose.NewProvider(b.goose, db, files, options...)
		if err == nil {
			_, err = provider.Up(ctx)
		}
		return err
	}
	return r, nil
}

func connectMigrate(_ context.Context, b *backend, address string) (*replica, error) {
	db, err := b.open(address + b.peerFlags)
	if err != nil {
		return nil, err
	}
	var instance migratedb.Driver
	r := overDB(b, db)
	r.close = func() {
		if instance != nil {
			_ = instance.Close() // it keeps a connection that closing the pool would leave open
		}
		_ = db.Close()
	}
	r.start = func(_ context.Context, files fs.FS) error {
		src, err := iofs.New(files, ".")
		if err != nil {
			return err
		}
		if instance, err = b.migrate(db); err != nil {
			return err
		}
		m, err := migrate.NewWithInstance("iofs", src, b.name, instance)
		if err != nil {
			return err
		}
		if err := m.Up(); !errors.Is(err, migrate.ErrNoChange) {
			return err
		}
		return nil
	}
	return r, nil
}

const ternTable = "public.schema_version"

func connectTern(ctx context.Context, _ *backend, address string) (*replica, error) {
	conn, err := pgx.Connect(ctx, address)
	if err != nil {
		return nil, err
	}
	r := overConn(ctx, conn.PgConn())
	r.start = func(ctx context.Context, files fs.FS) error {
		m, err := tern.NewMigrator(ctx, conn, ternTable)
		if err != nil {
			return err
		}
		if err := m.LoadMigrations(files); err != nil {
			return err
		}
		return m.Migrate(ctx)
	}
	return r, nil
}
