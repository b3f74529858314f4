package stepwise_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

const manyOrders = `CREATE TABLE orders (id integer PRIMARY KEY, email text, mail text);
	WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
	INSERT INTO orders SELECT i, 'User' || i, NULL FROM n;`

func ExampleMigrator_Work() {
	ctx, db := context.Background(), inMemory()
	defer db.Close()

	m, err := stepwise.New(sqlite.New(db), source.Memory(map[string]string{
		"0001_orders.sql": manyOrders,
		"0002_mail.sql":   "-- pawl:background\nUPDATE orders SET mail = lower(email);",
	}), engine.WithBackground())
	if err != nil {
		log.Fatal(err)
	}
	result, err := m.Migrate(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("version", result.To, "with", len(result.Work.Left), "job left")

	// A service would do this in a goroutine, and serve meanwhile.
	done, err := m.Work(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(done.Finished[0].Location(), done.Finished[0].State, done.Finished[0].Rows)
	// Output:
	// version 2 with 1 job left
	// 0002_mail.sql:2 done 2500
}

func ExampleWithBatches() {
	db := inMemory()
	defer db.Close()

	fill := func(ctx context.Context, tx *sql.Tx, batch driver.Batch) error {
		for _, key := range batch.Keys {
			if _, err := tx.ExecContext(ctx, "UPDATE orders SET mail = ? WHERE id = ?", "order-"+key[0], key[0]); err != nil {
				return err
			}
		}
		return nil
	}
	files := source.Memory(map[string]string{"0001_orders.sql": manyOrders})
	m, err := stepwise.New(sqlite.New(db), files, stepwise.WithBatches(2, "mail", "orders", fill, nil))
	if err != nil {
		log.Fatal(err)
	}
	result, err := m.Migrate(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Work.Finished[0].Rows, "rows")
	// Output: 2500 rows
}
