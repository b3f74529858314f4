package background_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
)

// surroundings are ways in which a statement on orders reaches further than its text says.
const surroundings = `CREATE TABLE rates (k int); INSERT INTO rates VALUES (1); CREATE TABLE audit (id bigint);
	CREATE TABLE lines (id int, parent bigint REFERENCES orders ON DELETE CASCADE, other bigint);
	CREATE SEQUENCE numbers; CREATE TYPE mood AS ENUM ('sad'); CREATE VIEW seen AS SELECT * FROM orders;
	CREATE FUNCTION rate() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT k FROM rates); END';
	CREATE FUNCTION price() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN Rate (); END';
	CREATE FUNCTION most() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT max(n) FROM seen); END';
	CREATE FUNCTION beyond() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN most() + 1; END';
	CREATE VIEW latest AS SELECT beyond() AS k;
	CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO audit VALUES (NEW.id); RETURN NEW; END';
	CREATE TRIGGER note AFTER UPDATE OF email ON orders FOR EACH ROW EXECUTE FUNCTION note();`

func withMarks(text string) string { return strings.ReplaceAll(text, "!", "\n"+mark) }

func TestWhatWouldDifferInBatchesIsRefused(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	first := orders + surroundings + `CREATE SCHEMA aside; CREATE EXTENSION citext SCHEMA aside;
		CREATE TABLE names (name aside.citext PRIMARY KEY, n int);
		CREATE TABLE a (id int PRIMARY KEY, b int); CREATE TABLE b (id int PRIMARY KEY REFERENCES a ON DELETE CASCADE);
		ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b ON DELETE SET NULL`
	_, err := d.sqlqueue([]string{first}).Migrate(t.Context())
	require.NoError(t, err)
	const (
		copies = "CREATE TABLE copies (gone int, n int, id bigint PRIMARY KEY); ALTER TABLE copies DROP gone; " +
			"!INSERT INTO copies (id, n) "
		upsert = " ON CONFLICT (id) DO UPDATE SET n = excluded.n"
	)
	for migration, reason := range map[string]string{
		"!INSERT INTO audit SELECT generate_series(min(id), max(id)) FROM orders": "aggregate",
		"!INSERT INTO seen SELECT id + 5000 FROM orders":                          "reads other rows of orders",

		"!UPDATE orders SET n = beyond()":      "beyond may read other rows of orders",
		"!UPDATE orders SET n = k FROM latest": "beyond may read other rows of orders",

		"!DELETE FROM orders WHERE id IN (SELECT other FROM lines)":                        "it reads lines",
		"!DELETE FROM a WHERE b IS NULL":                                                   "refer to each other",
		"!UPDATE orders SET email = (SELECT count(*) FROM audit)":                          "it reads audit",
		"!UPDATE orders SET n = (SELECT nextval('numbers'))":                               "calls nextval once",
		"!DELETE FROM orders WHERE n IN (SELECT k FROM rates ORDER BY random())":           "random once",
		"!UPDATE orders SET n = currval('numbers')":                                        "belongs to a session",
		"!UPDATE orders SET n = pg_temp.f()":                                               "belongs to a session",
		"CREATE TEMP SEQUENCE s; !UPDATE orders SET n = nextval('s')":                      "temporary",
		"!UPDATE orders SET email = g FROM gen_random_uuid() g":                            "gen_random_uuid once",
		"CREATE VIEW v AS SELECT nextval('numbers') AS k; !UPDATE orders SET n = k FROM v": "nextval once",
		`CREATE FUNCTION echo() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO orders VALUES (-NEW.id); END';
		CREATE TRIGGER echo AFTER INSERT ON audit FOR EACH ROW EXECUTE FUNCTION echo();
		!INSERT INTO audit SELECT id FROM orders`: "it reads orders",
		`CREATE FUNCTION aside."Most"() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN public.most(); END';
		!UPDATE orders SET n = aside."Most"()`: "may read other rows of orders",
		"!UPDATE names SET n = 1": "in the schema aside",

		copies + "SELECT n, id FROM orders" + upsert:      "meet a row again",
		copies + "SELECT id / 2, id FROM orders" + upsert: "meet a row again",

		// These would work in place on a small table, and so be met first on a big one.
		"!ALTER TABLE audit ADD PRIMARY KEY (id); !DELETE FROM audit": "earlier migration",
		"!CREATE UNIQUE INDEX ON audit (id); " +
			"!INSERT INTO audit SELECT id FROM a ON CONFLICT (id) DO NOTHING": "earlier migration",
		"CREATE UNIQUE INDEX ON audit (id); " +
			"!ALTER TABLE audit ALTER id SET NOT NULL; !DELETE FROM audit": "earlier migration",

		// These mean the same in batches. The last statement keeps each from being applied.
		"CREATE VIEW v AS SELECT random(); TABLE v; TABLE latest; !UPDATE orders SET n = 1": "",
		`CREATE TABLE aside.orders (LIKE orders); CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN INSERT INTO aside.orders SELECT * FROM orders WHERE id = NEW.id; RETURN NEW; END';
		CREATE TRIGGER keep AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION keep();
		CREATE FUNCTION old() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT max(n) FROM aside.orders); END';
		!UPDATE orders SET n = 1; !DELETE FROM orders WHERE n = old()`: "",
		copies + `SELECT id, (SELECT max(k) FROM rates) FROM orders "O"` + upsert: "",
		`CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
		CREATE TABLE p2 PARTITION OF p DEFAULT;` + copies + "SELECT id, 1 FROM p" + upsert: "",
		"SET search_path = public, aside; !UPDATE names SET n = 1":                             "",
		"!DELETE FROM orders o WHERE NOT EXISTS (SELECT FROM lines WHERE parent = o.id)":       "",
		"!DELETE FROM orders WHERE id NOT IN (SELECT l.parent FROM lines l)":                   "",
		"!UPDATE orders SET n = (SELECT count(*) FROM audit) + price()":                        "",
		"!UPDATE orders SET n = (SELECT random() * k * id FROM rates) + random()":              "",
		"!UPDATE orders SET n = nextval('numbers') + currval('numbers')":                       "",
		"!INSERT INTO audit SELECT generate_series(1, (SELECT max(k) FROM rates)) FROM orders": "",
	} {
		if reason == "" {
			migration, reason = migration+"; !UPDATE orders SET last = 1", `"last"`
		}
		_, err := d.sqlqueue([]string{first, withMarks(migration)}, engine.WithBackground()).Migrate(t.Context())
		assert.ErrorContains(t, err, reason, migration)
	}
}

func TestLaterMigrationWaitsForWhatAJobReachesIndirectly(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	for _, c := range []struct {
		job, later string
		waits      bool
	}{
		{"UPDATE orders SET n = price()", "UPDATE rates SET k = 2", true},
		{"UPDATE orders SET n = price()", "CREATE OR REPLACE FUNCTION rate() RETURNS int RETURN 2", true},
		{"UPDATE orders SET n = price()", "DROP TABLE audit; DROP FUNCTION most; DROP TYPE mood", false},
		{"UPDATE orders SET n = 1, email = ''", "DROP TABLE audit", true},
		{"UPDATE orders SET n = 1 + 0 * nextval('numbers')", "DROP SEQUENCE numbers", true},
		{"UPDATE orders SET n = 1 WHERE 'sad'::mood IS NOT NULL", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", true},
		{"UPDATE orders SET n = 1 WHERE 'sad'::mood IS NOT NULL", "ALTER TYPE mood RENAME TO temper", true},
		{"UPDATE orders SET n = 1 WHERE 'sad'::mood IS NOT NULL", "ALTER TYPE mood ADD VALUE 'glad'", false},
		{"ALTER TABLE bare ADD PRIMARY KEY (id)", "!UPDATE bare SET b = ''; !UPDATE orders SET n = 1", true},
	} {
		d.text("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
		m := d.stepwise([]string{orders + surroundings + keyless, mark + c.job, withMarks(c.later)}, engine.WithBackground())
		result, err := m.Migrate(t.Context())
		require.NoError(t, err, c)
		assert.Equal(t, c.waits, len(result.Work.Finished) == 1, c)
		_, err = m.Work(t.Context())
		require.NoError(t, err, c)
		assert.Equal(t, "1:3000", d.counts(), c)
	}
}

func TestLaterMigrationThatFailsForWantOfTheWorkWaitsForIt(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	const first = orders + users + `ALTER TABLE orders ADD FOREIGN KEY (n) REFERENCES users;
		CREATE VIEW seen AS SELECT * FROM orders;
		CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(n) FROM seen); END';
		CREATE TABLE copy (id int PRIMARY KEY); CREATE TABLE uses (id int REFERENCES copy); CREATE INDEX i ON orders (n)`
	for _, c := range [][2]string{
		{"UPDATE orders SET n = 1", "DELETE FROM users WHERE id = 0"},
		{"UPDATE orders SET n = 1", "SELECT 1 / n FROM seen"},
		{"UPDATE orders SET n = 1", "SELECT 1 / total()"},
		{"INSERT INTO copy SELECT id FROM orders", "INSERT INTO uses VALUES (5)"},
		{"INSERT INTO copy SELECT id FROM orders", "!INSERT INTO uses SELECT id FROM users WHERE id > 0"},
		{"REINDEX INDEX i", "ALTER INDEX i RENAME TO j"},
		{"DROP INDEX i", "CREATE INDEX IF NOT EXISTS i ON users (name)"},
	} {
		files := []string{first, mark + c[0], withMarks(c[1])}
		for _, migrate := range []func(context.Context) (engine.Result, error){
			d.stepwise(files, engine.WithBackground()).Migrate, d.sqlqueue(files, engine.WithBackground()).Migrate,
		} {
			d.text("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
			result, err := migrate(t.Context())
			require.NoError(t, err, c)
			assert.Len(t, result.Work.Finished, 1, c)
		}
	}
}

func TestConstraintNeedsNoRightToCreateTables(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.text(orders + "REVOKE CREATE ON SCHEMA public FROM PUBLIC; ALTER TABLE orders OWNER TO pg_monitor")
	result, err := d.stepwise([]string{withMarks("SET ROLE pg_monitor; !ALTER TABLE orders ALTER email SET NOT NULL")}).
		Migrate(t.Context())
	require.NoError(t, err)
	require.Len(t, result.Work.Finished, 1)
}

func TestExpressionMayUseTheWholeRow(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.text(orders + "CREATE FUNCTION ok(orders) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1.n = 0; END'")
	result, err := d.stepwise([]string{withMarks(`!ALTER TABLE orders ADD CHECK (ok(orders));
		!ALTER TABLE orders ADD CHECK (ok(orders.*) AND orders.n = 0); !CREATE INDEX ON orders (ok(orders))`)}).
		Migrate(t.Context())
	require.NoError(t, err)
	assert.Len(t, result.Work.Finished, 3)
	assert.Contains(t, d.contents("public"), "orders_ok_idx ON orders USING btree (ok(orders.*))")
	d.requireNoWork()
}

func TestKeysMayBreakACheckOfTheirDomain(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.text(orders + `CREATE DOMAIN code AS varchar(9); CREATE DOMAIN label AS code; ALTER TABLE orders ALTER id TYPE label;
		ALTER DOMAIN code ADD CHECK (VALUE = '') NOT VALID`)
	_, err := d.stepwise([]string{countUp}).Migrate(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "1:3000", d.counts())
}
