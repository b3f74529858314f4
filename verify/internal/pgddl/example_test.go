package pgddl_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/pgddl"
	"github.com/pawlmigrate/pawl/verify/schema"
)

func ExamplePlan() {
	ctx := context.Background()
	conn, err := pgconn.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close(ctx)

	// The server reads each schema's SQL, in a transaction that is rolled back.
	read := func(sql string) schema.Snapshot {
		defer func() { conn.Exec(ctx, "ROLLBACK").Close() }()
		if err := conn.Exec(ctx, "BEGIN;"+sql).Close(); err != nil {
			log.Fatal(err)
		}
		snapshot, err := pgcatalog.Read(ctx, conn)
		if err != nil {
			log.Fatal(err)
		}
		return snapshot
	}
	from := read("CREATE TABLE jobs (id bigint PRIMARY KEY)")
	to := read("CREATE TABLE jobs (id bigint PRIMARY KEY, title text); CREATE INDEX by_title ON jobs (title)")

	changes, err := pgddl.Plan(from, to, pgddl.Options{Schema: "public"})
	if err != nil {
		log.Fatal(err)
	}
	for _, change := range changes {
		if change.Background {
			fmt.Println("-- pawl:background")
		}
		fmt.Println(change.SQL + ";")
	}
	// Output:
	// ALTER TABLE jobs ADD COLUMN title text;
	// -- pawl:background
	// CREATE INDEX by_title ON jobs (title);
}
