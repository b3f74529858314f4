package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"testing/fstest"

	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

func ExampleNew() {
	// A program would use "file:app.db?_pragma=foreign_keys(1)", and embed its files.
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	migrations := fstest.MapFS{
		"0001_notes.sql": {Data: []byte("CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT);")},
		"0002_title.sql": {Data: []byte("ALTER TABLE notes ADD COLUMN title TEXT;")},
	}

	migrator, err := stepwise.New(sqlite.New(db), source.FS(migrations, "."))
	if err != nil {
		log.Fatal(err)
	}
	result, err := migrator.Migrate(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("from", result.From, "to", result.To)
	// Output: from 0 to 2
}
