//go:build unix

package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
)

const shop = `CREATE TABLE customers (id int PRIMARY KEY);
	CREATE TABLE invoices (customer int REFERENCES customers);
	CREATE INDEX orders_id ON orders (id);
	CREATE TABLE events (day int) PARTITION BY LIST (day);
	CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
	CREATE TABLE events_other PARTITION OF events DEFAULT;
	CREATE TABLE "Order Lines" ();
	CREATE FUNCTION widen(name text) RETURNS void LANGUAGE plpgsql
		AS $$ BEGIN EXECUTE format('ALTER TABLE %I ADD COLUMN note text', name); END $$;`

var contests = []struct {
	name, migration   string
	blocker, innocent string

	// table is the one that the report must name.
	table string
}{
	{
		"a block", "DO $$ BEGIN PERFORM FROM customers; " + addColumn + " END $$;",
		"TABLE orders", "TABLE customers", "orders",
	},
	{"a function", "SELECT widen('orders');", "TABLE orders", "TABLE customers", "orders"},
	{
		"a quoted name", `ALTER TABLE IF EXISTS ONLY "Order Lines" ADD x int;`,
		`TABLE "Order Lines"`, "TABLE orders", `"Order Lines"`,
	},
	{
		"a file's search path", "SET search_path = archive, public; " + addColumn,
		"TABLE archive.orders", "TABLE orders", "orders",
	},
	{"an index", "CREATE INDEX ON orders (total);", "DELETE FROM orders WHERE false", "TABLE orders", "orders"},
	{"a dropped index", "DROP INDEX orders_id;", "LOCK orders IN ACCESS SHARE MODE", "TABLE customers", "orders"},
	{"a partition", "ALTER TABLE events ADD COLUMN note text;", "TABLE events_1", "TABLE orders", "events_1"},
	{
		"a new partition", "CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2);",
		"TABLE events_other", "TABLE events_1", "events_other",
	},
	{
		"a foreign key", "ALTER TABLE orders ADD FOREIGN KEY (id) REFERENCES customers NOT VALID;",
		"INSERT INTO customers VALUES (1)", "TABLE customers; TABLE orders", "customers",
	},
	{
		"a new table's foreign key", "CREATE TABLE refunds (customer int REFERENCES customers);",
		"INSERT INTO customers VALUES (2)", "TABLE customers", "customers",
	},
	{
		"a dropped foreign key", "ALTER TABLE invoices DROP CONSTRAINT invoices_customer_fkey;",
		"TABLE customers", "TABLE orders", "customers",
	},
	{"a dropped table's foreign key", "DROP TABLE invoices;", "TABLE customers", "TABLE orders", "customers"},
	{"several tables", "TRUNCATE events, orders;", "TABLE orders", "TABLE customers", "orders"},
}

// These run as a role that may see nothing of other sessions but their locks.
func TestReportNamesTheBlockerAndNobodyElse(t *testing.T) {
	t.Parallel()
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		d.install(p)
		d.exec(shop)
		url := d.owner()
		d.exec(`CREATE SCHEMA archive; GRANT USAGE ON SCHEMA archive TO PUBLIC; CREATE TABLE archive.orders ();
			ALTER TABLE archive.orders OWNER TO ` + d.text("SELECT tableowner FROM pg_tables WHERE tablename = 'customers'"))
		drv, innocent, blocker := c.Open(t, url), d.begin("COMMIT"), d.begin("COMMIT")

		for _, contest := range contests {
			t.Run(contest.name, func(t *testing.T) {
				require.NoError(t, innocent.exec("ROLLBACK; BEGIN;"+contest.innocent))
				require.NoError(t, blocker.exec("ROLLBACK; BEGIN;"+contest.blocker))
				err := p.start(t, drv, []string{"\n\n" + contest.migration}, impatient).fails()

				require.Equal(t, []int64{blocker.pid}, pids(as[*engine.LockTimeoutError](t, err).Blockers), err.Error())
				require.ErrorContains(t, err, p.file(2)+":3:")
				require.Regexp(t, ` on (\w+\.)?`+contest.table+`[ ;]`, err.Error())
			})
		}
	})
}

func TestThoseWhoQueuedBehindTheRunAreNotBlamed(t *testing.T) {
	t.Parallel()
	everyPolicy(t, func(t *testing.T, p policy) {
		d := newDatabase(t)
		d.install(p)
		reader, latecomer := d.begin("TABLE orders"), d.begin("COMMIT")
		r := p.start(t, pgclients.Pgx.Open(t, d.url), []string{addColumn},
			engine.WithLockBudget(engine.LockBudget{FirstWait: time.Second}))
		eventually(t, "the run queues", func() bool {
			return d.exists(queued("orders")+" AND clock_timestamp() - waitstart > '500ms'") ||
				len(eventsOf[engine.Retrying](r)) > 0
		})
		require.NoError(t, latecomer.exec("BEGIN; TABLE orders"))
		require.Equal(t, []int64{reader.pid}, pids(awaitEvent[engine.Retrying](r, 1).Blockers))

		// The second attempt does not wait for the latecomer to end.
		reader.commit()
		d.awaitQueue("orders")
		latecomer.commit()
		r.succeeds()
	})
}

func TestRunGetsPastALockedRow(t *testing.T) {
	t.Parallel()
	everyPolicy(t, func(t *testing.T, p policy) {
		d := newDatabase(t)
		d.install(p)
		innocent, blocker := d.begin("DELETE FROM orders WHERE id = 2"), d.begin("DELETE FROM orders WHERE id = 1")
		r := p.start(t, pgclients.Pgx.Open(t, d.url), []string{"UPDATE orders SET total = 0 WHERE id = 1;"})
		retrying := awaitEvent[engine.Retrying](r, 1)
		require.Equal(t, "orders", retrying.Statement.Table)
		require.Equal(t, []int64{blocker.pid}, pids(retrying.Blockers))
		blocker.commit()
		r.succeeds()
		innocent.commit()
	})
}
