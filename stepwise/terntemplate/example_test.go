package terntemplate_test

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
	"github.com/pawlmigrate/pawl/stepwise/terntemplate"
)

func ExampleOption() {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)

	files := source.Memory(map[string]string{
		"1_settings.sql":      `{{ template "shared/settings.sql" . }}`,
		"shared/settings.sql": "CREATE TABLE settings AS SELECT '{{ .region }}' AS region;",
	})
	m, err := stepwise.New(sqlite.New(db), files, terntemplate.Option(),
		engine.WithVars(map[string]string{"region": "eu-west"}))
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
