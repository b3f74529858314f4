package fleet_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

// A program would embed its directory, with //go:embed migrations.
var embedded = fstest.MapFS{"migrations/0001_notes.sql": {Data: []byte("CREATE TABLE notes (body text);")}}

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, "CREATE SCHEMA tenant_acme; CREATE SCHEMA tenant_staff"); err != nil {
		log.Fatal(err)
	}

	drv := pgxdriver.New(pool)
	migrator, err := stepwise.New(drv, source.FS(embedded, "migrations"))
	if err != nil {
		log.Fatal(err)
	}
	tenants := fleet.New(migrator, fleet.Schemas(drv, "tenant_*"), fleet.WithCanary("tenant_staff"))
	report, err := tenants.Migrate(ctx, (*stepwise.Migrator).Migrate)
	if err != nil {
		log.Fatal(err)
	}
	for _, tenant := range report.Targets {
		fmt.Println(tenant.Name, tenant.State, *tenant.Version)
	}
	// Output:
	// tenant_staff done 1
	// tenant_acme done 1
}

func ExampleDatabases() {
	dir, err := os.MkdirTemp("", "tenants")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	files := []string{filepath.Join(dir, "acme.db"), filepath.Join(dir, "staff.db")}

	// This driver only says that the targets are SQLite. It is never used to connect.
	migrator, err := stepwise.New(sqlite.New(nil), source.FS(embedded, "migrations"))
	if err != nil {
		log.Fatal(err)
	}
	targets := fleet.Databases(files, func(_ context.Context, file string) (driver.Driver, func(), error) {
		db, err := sql.Open("sqlite", file)
		return sqlite.New(db), func() { db.Close() }, err
	})
	report, err := fleet.New(migrator, targets).Migrate(context.Background(), (*stepwise.Migrator).Migrate)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Count(fleet.Done), "done")
	// Output: 2 done
}
