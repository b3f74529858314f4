package verify_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/verify"
)

func ExampleDump() {
	err := verify.Dump(context.Background(), os.Stdout, verify.Config{
		Policy:     verify.SQLQueue(),
		Source:     migrations,
		ScratchURL: os.Getenv("TEST_POSTGRES_URL"),
	}, "public to *") // This pattern leaves out the grants on the schema.
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// schema public
	//
	// table public.jobs
	//   column id bigint NOT NULL
	//   column due timestamp without time zone DEFAULT clock_timestamp()
	//   constraint jobs_pkey PRIMARY KEY (id)
}

// On PostgreSQL, pass the live database's URL in place of the two drivers.
func ExampleDrift() {
	ctx := context.Background()
	open := func() *sql.DB {
		db, err := sql.Open("sqlite", ":memory:")
		if err != nil {
			log.Fatal(err)
		}
		db.SetMaxOpenConns(1)
		return db
	}
	live, scratch := open(), open()
	defer live.Close()
	defer scratch.Close()

	files := source.Memory(map[string]string{"0001_users.sql": "CREATE TABLE users (id INTEGER PRIMARY KEY);"})
	if _, err := sqlqueue.Open(ctx, sqlite.New(live), files, sqlqueue.WithMigrate()); err != nil {
		log.Fatal(err)
	}
	if _, err := live.ExecContext(ctx, "ALTER TABLE users ADD added_by_hand TEXT"); err != nil {
		log.Fatal(err)
	}

	report, err := verify.Drift(ctx, verify.Config{
		Policy:        verify.SQLQueue(),
		Source:        files,
		LiveDriver:    sqlite.New(live),
		ScratchDriver: sqlite.New(scratch),
	}, "")
	if err != nil {
		log.Fatal(err)
	}
	for _, difference := range report.Differences {
		fmt.Println(difference.State, difference.Kind, difference.Name)
	}
	// Output: extra column users.added_by_hand
}
