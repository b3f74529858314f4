package stepwise_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"testing/fstest"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

// A program would embed its directory, with //go:embed migrations.
var embedded = fstest.MapFS{
	"migrations/0001_users.up.sql":   {Data: []byte("CREATE TABLE users (name text);")},
	"migrations/0001_users.down.sql": {Data: []byte("DROP TABLE users;")},
	"migrations/0002_email.up.sql":   {Data: []byte("ALTER TABLE users ADD email text;")},
	"migrations/0002_email.down.sql": {Data: []byte("ALTER TABLE users DROP email;")},
}

func inMemory() *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxOpenConns(1)
	return db
}

func Example() {
	db := inMemory()
	defer db.Close()

	m, err := stepwise.New(sqlite.New(db), source.FS(embedded, "migrations"))
	if err != nil {
		log.Fatal(err)
	}
	result, err := m.Migrate(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.From, "to", result.To, result.Steps)
	// Output: 0 to 2 [{1 0001_users.up.sql users} {2 0002_email.up.sql email}]
}

func ExampleWithGo() {
	db := inMemory()
	defer db.Close()

	addAdmin := func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO users (name) VALUES ('admin')")
		return err
	}
	m, err := stepwise.New(sqlite.New(db), source.FS(embedded, "migrations"),
		stepwise.WithGo(3, "add_admin", addAdmin, nil))
	if err != nil {
		log.Fatal(err)
	}
	result, err := m.Migrate(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Steps[2].Name)
	// Output: 3_add_admin (Go)
}

func ExampleWithAdoption() {
	db := inMemory()
	defer db.Close()

	// golang-migrate has applied the first file.
	//nolint:errcheck // Migrate would fail.
	db.Exec("CREATE TABLE users (name text); CREATE TABLE schema_migrations (version uint64, dirty bool); " +
		"INSERT INTO schema_migrations VALUES (1, false)")

	m, err := stepwise.New(sqlite.New(db), source.FS(embedded, "migrations"), stepwise.WithAdoption())
	if err != nil {
		log.Fatal(err)
	}
	result, err := m.Migrate(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Steps)
	// Output: [{2 0002_email.up.sql email}]
}

func ExampleMigrator_DownTo() {
	ctx, db := context.Background(), inMemory()
	defer db.Close()

	m, err := stepwise.New(sqlite.New(db), source.FS(embedded, "migrations"))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := m.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	_, err = m.DownTo(ctx, 0, func(summary []string) bool {
		for _, line := range summary {
			fmt.Println(line)
		}
		return true
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// revert 0002_email.up.sql
	// revert 0001_users.up.sql
}
