// Outside is a user's program, which the tests build in a module of its own.
package main

import (
	"context"
	"database/sql"
	"embed"
	"log"
	"os"

	_ "github.com/lib/pq"

	"github.com/pawlmigrate/pawl/postgres/pqdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

//go:embed migrations
var files embed.FS

func main() {
	db, err := sql.Open("postgres", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	_, err = sqlqueue.Open(context.Background(), pqdriver.New(db), source.FS(files, "migrations"), sqlqueue.WithMigrate())
	if err != nil {
		log.Fatal(err)
	}
}
