package mapbroker_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
)

// Every replica does this as it starts.
func ExampleBroker_EnsureSchema() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	broker, err := mapbroker.New(pgxdriver.New(pool), source.Dir("db"), mapbroker.WithNumShards(16))
	if err != nil {
		log.Fatal(err)
	}
	result, err := broker.EnsureSchema(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the schema is at version", result.To)
}

func ExampleBroker_Generate() {
	broker, err := mapbroker.New(postgres.Offline(), source.Dir("db"))
	if err != nil {
		log.Fatal(err)
	}
	if err := broker.Generate(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func ExampleVariant_Expand() {
	for _, variant := range mapbroker.DefaultVariants() {
		fmt.Println(variant.Expand("CREATE TABLE __PREFIX__state (data __DATA_TYPE__)"))
	}
	// Output:
	// CREATE TABLE cf_map_state (data JSONB)
	// CREATE TABLE cf_binary_map_state (data BYTEA)
}
