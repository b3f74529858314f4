package driver_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/sqltext"
)

// These are the calls that the engine makes in a run, here on the SQLite driver.
func Example() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)

	conn, err := sqlite.New(db).Connect(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close(ctx)

	// A version table that does not exist is part of the state, and no error.
	ledger := driver.Ledger{Tables: []driver.Table{{Name: "versions", Layout: driver.History}}, LockKey: 1}
	state, err := conn.Read(ctx, ledger)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the version table exists:", state.Tables[0].Exists)

	if _, err := conn.Lock(ctx, ledger, driver.LockRequest{Mode: driver.Exclusive}); err != nil {
		log.Fatal(err)
	}
	unit := func(version int64, file, text string) driver.Unit {
		statement := sqltext.Statement{SQL: text, File: file, Line: 1, Column: 1}
		return driver.Unit{
			Steps:   []driver.Step{{Name: file, Version: version, Statements: driver.Statements(statement)}},
			Changes: []driver.Change{{Action: driver.Insert, Record: driver.Record{Version: version, Name: file}}},
		}
	}
	committed, err := conn.Apply(ctx, []driver.Unit{
		unit(1, "users.sql", "CREATE TABLE users (id INTEGER PRIMARY KEY)"),
		unit(2, "typo.sql", "ALTER TABLE usres ADD email TEXT"),
	}, driver.Attempt{LockWait: 50 * time.Millisecond})

	// A unit that the database refuses is undone, and those before it stay.
	if refused, ok := errors.AsType[*driver.StatementError](err); ok {
		fmt.Printf("committed %d unit, and stopped at %s\n", committed, refused.Location())
	}
	if err := conn.Unlock(ctx); err != nil {
		log.Fatal(err)
	}

	if state, err = conn.Read(ctx, ledger); err != nil {
		log.Fatal(err)
	}
	fmt.Println("records:", len(state.Tables[0].Records))
	// Output:
	// the version table exists: false
	// committed 1 unit, and stopped at typo.sql:1:1
	// records: 1
}

// A driver gives the database's position within the statement, and the error finds the place in the file.
func ExampleStatementError() {
	script, err := sqltext.Postgres.Parse("0002_email.sql", "SELECT 1;\nALTER TABLE users\n  ADD email txet;")
	if err != nil {
		log.Fatal(err)
	}
	refused := &driver.StatementError{
		Statement: script.Statements[1], Position: 31, Code: "42704", Message: `type "txet" does not exist`,
	}
	fmt.Println(refused.Location())
	// Output: 0002_email.sql:3:13
}
