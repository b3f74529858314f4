package engine_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"

	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

// emptyDatabase stands for the application's pool.
func emptyDatabase() *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxOpenConns(1) // Each connection to :memory: would be a database of its own.
	return db
}

var twoFiles = source.Memory(map[string]string{
	"1_users.sql": "CREATE TABLE users (id INTEGER PRIMARY KEY);",
	"2_email.sql": "ALTER TABLE users ADD email TEXT;",
})

// An application gets a migrator from a policy, and this package's errors and results from the migrator.
func Example() {
	ctx, db := context.Background(), emptyDatabase()
	defer db.Close()
	migrator, err := stepwise.New(sqlite.New(db), twoFiles)
	if err != nil {
		log.Fatal(err)
	}

	err = migrator.Check(ctx)
	fmt.Println("missing:", errors.Is(err, engine.ErrSchemaMissing))

	result, err := migrator.Migrate(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("migrated from %d to %d\n", result.From, result.To)
	fmt.Println("ready:", migrator.Check(ctx) == nil)
	// Output:
	// missing: true
	// migrated from 0 to 2
	// ready: true
}

func ExampleWithEvents() {
	db := emptyDatabase()
	defer db.Close()
	migrator, err := stepwise.New(sqlite.New(db), twoFiles, engine.WithEvents(func(event engine.Event) {
		if started, ok := event.(engine.Started); ok {
			fmt.Printf("%d of %d: %s\n", started.Number, started.Total, started.Name)
		}
	}))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := migrator.Migrate(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 1 of 2: 1_users.sql
	// 2 of 2: 2_email.sql
}

func ExampleWithLogger() {
	db := emptyDatabase()
	defer db.Close()
	keepShort := func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key != slog.MessageKey && attr.Key != "version" {
			return slog.Attr{}
		}
		return attr
	}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: keepShort}))

	migrator, err := stepwise.New(sqlite.New(db), twoFiles, engine.WithLogger(logger))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := migrator.Migrate(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// msg="migration started" version=1
	// msg="migration finished" version=1
	// msg="migration started" version=2
	// msg="migration finished" version=2
	// msg=committed version=2
}

func ExampleWithVars() {
	db := emptyDatabase()
	defer db.Close()
	files := source.Memory(map[string]string{
		"1_settings.sql": "CREATE TABLE settings AS SELECT :'region' AS region;",
	})
	migrator, err := stepwise.New(sqlite.New(db), files, engine.WithVars(map[string]string{"region": "eu-west"}))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := migrator.Migrate(context.Background()); err != nil {
		log.Fatal(err)
	}
	var region string
	if err := db.QueryRow("SELECT region FROM settings").Scan(&region); err != nil {
		log.Fatal(err)
	}
	fmt.Println(region)
	// Output: eu-west
}

// With this option a start does not wait for the backfill of a big table.
func ExampleWithBackground() {
	ctx, db := context.Background(), emptyDatabase()
	defer db.Close()
	files := source.Memory(map[string]string{
		"1_users.sql": `
			CREATE TABLE users (id INTEGER PRIMARY KEY, plan TEXT);
			WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
			INSERT INTO users (id) SELECT i FROM n;`,
		"2_free_plan.sql": `
			-- pawl:background
			UPDATE users SET plan = 'free' WHERE plan IS NULL;`,
	})
	migrator, err := stepwise.New(sqlite.New(db), files, engine.WithBackground())
	if err != nil {
		log.Fatal(err)
	}
	result, err := migrator.Migrate(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("at version %d, with %d job left\n", result.To, len(result.Work.Left))

	// A server would begin to serve here, and call Work in a goroutine.
	work, err := migrator.Work(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("finished", work.Finished[0].Location())
	// Output:
	// at version 2, with 1 job left
	// finished 2_free_plan.sql:3
}

func ExampleStatus() {
	ctx, db := context.Background(), emptyDatabase()
	defer db.Close()
	migrator, err := stepwise.New(sqlite.New(db), twoFiles)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := migrator.MigrateTo(ctx, 1); err != nil {
		log.Fatal(err)
	}

	status, err := migrator.Status(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, migration := range status.Migrations {
		fmt.Println(migration.Version, migration.Name, migration.State)
	}
	fmt.Println("behind:", errors.Is(status.Gate, engine.ErrSchemaBehind))
	// Output:
	// 1 users applied
	// 2 email pending
	// behind: true
}

func ExampleRunError() {
	db := emptyDatabase()
	defer db.Close()
	migrator, err := stepwise.New(sqlite.New(db), source.Memory(map[string]string{
		"1_users.sql": "CREATE TABLE users (id INTEGER PRIMARY KEY);",
		"2_typo.sql":  "ALTER TABLE users ADD email TEXT;\nALTER TABLE usres ADD name TEXT;",
	}))
	if err != nil {
		log.Fatal(err)
	}

	_, err = migrator.Migrate(context.Background())
	if failed, ok := errors.AsType[*engine.RunError](err); ok {
		fmt.Println("the database is at version", failed.Version)
	}
	if refused, ok := errors.AsType[*driver.StatementError](err); ok {
		fmt.Println("the statement is at", refused.Location())
	}
	// Output:
	// the database is at version 1
	// the statement is at 2_typo.sql:2:1
}

// Every policy has this method. The function takes the driver's type of transaction.
func ExampleEngine_Exclusive() {
	ctx, db := context.Background(), emptyDatabase()
	defer db.Close()
	migrator, err := stepwise.New(sqlite.New(db), twoFiles)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := migrator.Migrate(ctx); err != nil {
		log.Fatal(err)
	}

	// Replicas that start together take turns here, so only the first adds the user.
	err = migrator.Exclusive(ctx, func(ctx context.Context, tx *sql.Tx) error {
		var users int
		if err := tx.QueryRowContext(ctx, "SELECT count(*) FROM users").Scan(&users); err != nil || users > 0 {
			return err
		}
		_, err := tx.ExecContext(ctx, "INSERT INTO users (email) VALUES ('admin@example.com')")
		return err
	})
	fmt.Println(err)
	// Output: <nil>
}
