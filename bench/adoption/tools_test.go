package adoption

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"testing"
	"testing/fstest"

	_ "github.com/go-sql-driver/mysql"
	"github.com/golang-migrate/migrate/v4"
	migratedb "github.com/golang-migrate/migrate/v4/database"
	migratemysql "github.com/golang-migrate/migrate/v4/database/mysql"
	migratepgx "github.com/golang-migrate/migrate/v4/database/pgx/v5"
	migratesqlite "github.com/golang-migrate/migrate/v4/database/sqlite"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/jackc/pgx/v5"
	tern "github.com/jackc/tern/v2/migrate"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

// database is an empty one. Its client is the name of a database/sql driver.
type database struct {
	*sql.DB
	client, url string
}

func create(t *testing.T, client string) database {
	url := filepath.Join(t.TempDir(), "app.db")
	switch client {
	case "pgx":
		url = pgtest.Database(t)
	case "mysql":
		url = mysqltest.Database(t)
	}
	db, err := sql.Open(client, url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return database{db, client, url}
}

func (d database) pawl(t *testing.T, files fs.FS, options ...engine.Option) *stepwise.Migrator {
	drivers := map[string]func(*sql.DB) driver.Driver{"pgx": pgxdriver.FromDB, "mysql": mysql.New, "sqlite": sqlite.New}
	m, err := stepwise.New(drivers[d.client](d.DB), source.FS(files, "."), options...)
	require.NoError(t, err)
	return m
}

type step struct {
	up, down      string
	noTransaction bool
}

// tool is a peer, used as a replica would use it.
type tool struct {
	name    string
	clients []string

	// write gives a migration's files in the tool's layout.
	write func(s step) map[string]string

	// migrate takes the database up or down to a version.
	migrate func(ctx context.Context, d database, files fs.FS, version int) error
}

func (tl tool) files(steps []step) fs.FS {
	files := fstest.MapFS{}
	for i, s := range steps {
		for name, text := range tl.write(s) {
			files[fmt.Sprintf("%03d_step%s", i+1, name)] = &fstest.MapFile{Data: []byte(text)}
		}
	}
	return files
}

var tools = []tool{
	{"goose", []string{"pgx", "sqlite", "mysql"}, writeGoose, runGoose},
	{"golang-migrate", []string{"pgx", "sqlite", "mysql"}, writePair, runGolangMigrate(false)},
	{"golang-migrate by URL", []string{"pgx"}, writePair, runGolangMigrate(true)},
	{"tern", []string{"pgx"}, writeTern, runTern},
}

func writeGoose(s step) map[string]string {
	text := "-- +goose Up\n" + s.up + ";\n-- +goose Down\n" + s.down + ";\n"
	if s.noTransaction {
		text = "-- +goose NO TRANSACTION\n" + text
	}
	return map[string]string{".sql": text}
}

func writePair(s step) map[string]string {
	return map[string]string{".up.sql": s.up, ".down.sql": s.down}
}

func writeTern(s step) map[string]string {
	text := s.up + ";\n---- create above / drop below ----\n" + s.down + ";\n"
	if s.noTransaction {
		text = "---- tern: disable-tx ----\n" + text
	}
	return map[string]string{".sql": text}
}

func runGoose(ctx context.Context, d database, files fs.FS, version int) error {
	var options []goose.ProviderOption
	if d.client == "pgx" {
		locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 120))
		if err != nil {
			return err
		}
		options = append(options, goose.WithSessionLocker(locker))
	}
	dialects := map[string]goose.Dialect{
		"pgx": goose.DialectPostgres, "mysql": goose.DialectMySQL, "sqlite": goose.DialectSQLite3,
	}
	provider, err := goose.NewProvider(dialects[d.client], d.DB, files, options...)
	if err != nil {
		return err
	}
	if _, err = provider.UpTo(ctx, int64(version)); err == nil {
		_, err = provider.DownTo(ctx, int64(version))
	}
	return err
}

func runGolangMigrate(byURL bool) func(context.Context, database, fs.FS, int) error {
	return func(_ context.Context, d database, files fs.FS, version int) error {
		// golang-migrate closes the pool that it is given.
		db, err := sql.Open(d.client, d.url)
		if err != nil {
			return err
		}
		defer db.Close()
		var target migratedb.Driver
		switch {
		case byURL:
			target, err = (&migratepgx.Postgres{}).Open(d.url)
		case d.client == "pgx":
			target, err = migratepgx.WithInstance(db, &migratepgx.Config{})
		case d.client == "mysql":
			target, err = migratemysql.WithInstance(db, &migratemysql.Config{})
		default:
			target, err = migratesqlite.WithInstance(db, &migratesqlite.Config{})
		}
		if err != nil {
			return err
		}
		defer target.Close()
		src, err := iofs.New(files, ".")
		if err != nil {
			return err
		}
		m, err := migrate.NewWithInstance("iofs", src, d.client, target)
		if err != nil {
			return err
		}
		if err := m.Migrate(uint(version)); !errors.Is(err, migrate.ErrNoChange) {
			return err
		}
		return nil
	}
}

func runTern(ctx context.Context, d database, files fs.FS, version int) error {
	conn, err := pgx.Connect(ctx, d.url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	m, err := tern.NewMigrator(ctx, conn, "public.schema_version")
	if err != nil {
		return err
	}
	if err := m.LoadMigrations(files); err != nil {
		return err
	}
	return m.MigrateTo(ctx, int32(version))
}
