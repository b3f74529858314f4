package partitions_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/examples/partitions"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
)

func Example() {
	ctx := context.Background()
	server, err := pgtest.Start(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer server.Stop()
	pool, err := pgxpool.New(ctx, server.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, "CREATE TABLE events (at TIMESTAMPTZ NOT NULL) PARTITION BY RANGE (at)"); err != nil {
		log.Fatal(err)
	}

	keeper, err := partitions.New(pgxdriver.New(pool), source.Dir("testdata"))
	if err != nil {
		log.Fatal(err)
	}
	result, err := keeper.Migrate(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(result.Steps), "months made")
	// Output: 3 months made
}
