package author_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pawlmigrate/pawl/verify/author"
)

// writer adds an order with an item, or changes an old order, at a steady pace, and counts what has committed.
type writer struct {
	orders, updates int
	longest         time.Duration
}

func (w *writer) run(ctx context.Context, url string, rows int, stop <-chan struct{}) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for n, tick := 0, time.Tick(10*time.Millisecond); ; n++ {
		began := time.Now()
		if n%2 == 0 {
			err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return addOrder(ctx, tx) })
			w.orders++
		} else {
			_, err = conn.Exec(ctx, "UPDATE orders SET n = n + 1 WHERE id = $1", 1+n*7919%rows)
			w.updates++
		}
		if w.longest = max(w.longest, time.Since(began)); err != nil {
			return err
		}
		select {
		case <-tick:
		case <-stop:
			return nil
		}
	}
}

// addOrder locks the tables in the opposite order to the migration. Its statements are prepared, and
// the cast keeps the type of the result the same.
func addOrder(ctx context.Context, tx pgx.Tx) error {
	var id int64
	if err := tx.QueryRow(ctx, "INSERT INTO orders (n) VALUES (0) RETURNING id::bigint").Scan(&id); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "INSERT INTO items (order_id) VALUES ($1)", id)
	return err
}

// PAWL_ROWS sets the size of both tables. With -v the test prints the longest wait.
func TestAKeyIsWidenedUnderLiveWrites(t *testing.T) {
	t.Parallel()
	rows, err := strconv.Atoi(cmp.Or(os.Getenv("PAWL_ROWS"), "5000"))
	require.NoError(t, err)
	const schema = `CREATE TABLE orders (id @serial PRIMARY KEY, n int NOT NULL);
		CREATE TABLE items (id serial PRIMARY KEY, order_id @int NOT NULL REFERENCES orders);
		CREATE INDEX items_order ON items (order_id);`
	wanted := strings.ReplaceAll(schema, "@", "big")
	p, db := newProject(t, author.SQLQueue(), files{"0001_start.sql": strings.ReplaceAll(schema, "@", "")}), newDatabase(t)
	db.sqlqueue(p.Source)
	db.exec(fmt.Sprintf(`INSERT INTO orders (n) SELECT 0 FROM generate_series(1, %d);
		INSERT INTO items (order_id) SELECT id FROM orders; ANALYZE`, rows))
	p.diff(author.DiffOptions{To: author.SQL(wanted)})
	const storage = "SELECT pg_relation_filenode('orders') || ' ' || pg_relation_filenode('items')"
	storageBefore := db.text(storage)

	var writing errgroup.Group
	writers, stop := make([]writer, 2), make(chan struct{})
	for i := range writers {
		writing.Go(func() error { return writers[i].run(t.Context(), db.url, rows, stop) })
	}
	began := time.Now()
	func() {
		defer close(stop)
		db.sqlqueue(p.Source)
	}()
	require.NoError(t, writing.Wait())

	orders, updates := writers[0].orders+writers[1].orders, writers[0].updates+writers[1].updates
	t.Logf("%d rows in %v, beside %d writes; the longest took %v",
		rows, time.Since(began), orders+updates, max(writers[0].longest, writers[1].longest))
	require.Equal(t, fmt.Sprint(rows+orders, rows+orders, updates), db.text(
		`SELECT concat_ws(' ', count(*), count(DISTINCT order_id), sum(n))
		FROM orders LEFT JOIN items ON order_id = orders.id`))
	require.Equal(t, storageBefore, db.text(storage), "a table was rewritten")
	db.requireSchema(wanted)
}
