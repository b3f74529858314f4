package envsub_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
	"github.com/pawlmigrate/pawl/stepwise/envsub"
)

func ExampleOption() {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)

	files := source.Memory(map[string]string{
		"1_settings.sql": "-- +goose Up\n-- +goose ENVSUB ON\nCREATE TABLE settings AS SELECT '${REGION}' AS region;",
	})
	m, err := stepwise.New(sqlite.New(db), files, envsub.Option(),
		engine.WithVars(map[string]string{"REGION": "eu-west"}))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := m.Migrate(context.Background()); err != nil {
		log.Fatal(err)
	}
	var region string
	if err := db.QueryRow("SELECT region FROM settings").Scan(&region); err != nil {
		log.Fatal(err)
	}
	fmt.Println(region)
	// Output: eu-west
}
