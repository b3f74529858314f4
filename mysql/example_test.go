package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"testing/fstest"

	"github.com/pawlmigrate/pawl/mysql"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

func ExampleNew() {
	// A DSN such as "app:secret@tcp(localhost:3306)/app". It needs no flags.
	db, err := sql.Open("mysql", os.Getenv("MYSQL_DSN"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	migrations := fstest.MapFS{
		"0001_notes.sql": {Data: []byte("CREATE TABLE notes (id BIGINT PRIMARY KEY, body TEXT);")},
		"0002_title.sql": {Data: []byte("ALTER TABLE notes ADD COLUMN title TEXT;")},
	}

	migrator, err := stepwise.New(mysql.New(db), source.FS(migrations, "."))
	if err != nil {
		log.Fatal(err)
	}
	result, err := migrator.Migrate(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("from", result.From, "to", result.To)
}
