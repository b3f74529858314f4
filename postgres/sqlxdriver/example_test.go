package sqlxdriver_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing/fstest"

	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq"

	"github.com/pawlmigrate/pawl/postgres/sqlxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

// In a program this is an embed.FS.
var files = fstest.MapFS{"migrations/0001_users.sql": {Data: []byte("CREATE TABLE users (id BIGINT PRIMARY KEY);")}}

func ExampleNew() {
	ctx := context.Background()
	db, err := sqlx.Open("postgres", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	migrator, err := sqlqueue.Open(ctx, sqlxdriver.New(db), source.FS(files, "migrations"), sqlqueue.WithMigrate())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("at version", migrator.Version())
	// Output: at version 1
}
