package sqlqueue_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

// In a program this is an embed.FS.
var files = fstest.MapFS{
	"migrations/0001_requests.sql": {Data: []byte("CREATE TABLE async_requests (id BIGINT PRIMARY KEY);")},
	"migrations/0002_priority.sql": {Data: []byte("ALTER TABLE async_requests ADD priority INT NOT NULL DEFAULT 0;")},
}

func ExampleOpen() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	drv, src := pgxdriver.New(pool), source.FS(files, "migrations")

	// The processor migrates, and exits if it cannot.
	if _, err := sqlqueue.Open(ctx, drv, src, sqlqueue.WithMigrate()); err != nil {
		log.Fatal(err)
	}

	// A producer only checks.
	producer, err := sqlqueue.Open(ctx, drv, src)
	if errors.Is(err, engine.ErrSchemaBehind) {
		log.Fatal("roll out the processor first")
	} else if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the schema suits version", producer.Version())
	// Output: the schema suits version 2
}

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	migrator, err := sqlqueue.New(pgxdriver.New(pool), source.FS(files, "migrations"),
		engine.WithSchema("queue"),
		engine.WithEvents(func(event engine.Event) {
			if started, ok := event.(engine.Started); ok {
				fmt.Println(started)
			}
		}))
	if err != nil {
		log.Fatal(err)
	}
	result, err := migrator.Migrate(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("from version", result.From, "to", result.To)
	// Output:
	// running 0001_requests.sql (1 of 2)
	// running 0002_priority.sql (2 of 2)
	// from version 0 to 2
}
