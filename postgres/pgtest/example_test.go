package pgtest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func Example() {
	ctx := context.Background()
	server, err := pgtest.Start(ctx, pgtest.WithSetting("work_mem", "16MB"))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Stop()

	url, err := server.CreateDatabase(ctx)
	if err != nil {
		log.Fatal(err)
	}
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close(ctx)

	var workMem string
	if err := conn.QueryRow(ctx, "SHOW work_mem").Scan(&workMem); err != nil {
		log.Fatal(err)
	}
	fmt.Println(workMem)
	// Output: 16MB
}
