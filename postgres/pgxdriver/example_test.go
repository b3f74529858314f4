package pgxdriver_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

// In a program this is an embed.FS.
var files = fstest.MapFS{"migrations/0001_users.sql": {Data: []byte("CREATE TABLE users (id BIGINT PRIMARY KEY);")}}

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	migrator, err := sqlqueue.Open(ctx, pgxdriver.New(pool), source.FS(files, "migrations"), sqlqueue.WithMigrate())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("at version", migrator.Version())
	// Output: at version 1
}

func ExampleFromConn() {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	migrator, err := sqlqueue.Open(ctx, pgxdriver.FromConn(conn), source.FS(files, "migrations"), sqlqueue.WithMigrate())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("at version", migrator.Version())
	// Output: at version 1
}

func ExampleFromDB() {
	ctx := context.Background()
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	migrator, err := sqlqueue.Open(ctx, pgxdriver.FromDB(db), source.FS(files, "migrations"), sqlqueue.WithMigrate())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("at version", migrator.Version())
	// Output: at version 1
}
