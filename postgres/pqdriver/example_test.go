package pqdriver_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"testing/fstest"

	_ "github.com/lib/pq"

	"github.com/pawlmigrate/pawl/postgres/pqdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

// In a program this is an embed.FS.
var files = fstest.MapFS{"migrations/0001_users.sql": {Data: []byte("CREATE TABLE users (id BIGINT PRIMARY KEY);")}}

func ExampleNew() {
	ctx := context.Background()
	db, err := sql.Open("postgres", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	migrator, err := sqlqueue.Open(ctx, pqdriver.New(db), source.FS(files, "migrations"), sqlqueue.WithMigrate())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("at version", migrator.Version())
	// Output: at version 1
}
