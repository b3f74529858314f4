package mysqltest_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/pawlmigrate/pawl/mysql/mysqltest"
)

// This needs MariaDB or MySQL to be installed.
func ExampleStart() {
	ctx := context.Background()
	server, err := mysqltest.Start(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer server.Stop()

	dsn, err := server.CreateDatabase(ctx)
	if err != nil {
		log.Fatal(err)
	}
	db, err := sql.Open("mysql", dsn)
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	fmt.Println(db.PingContext(ctx))
}
