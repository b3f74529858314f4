package background_test

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/internal/background"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/sqltext"
)

const (
	users = "CREATE TABLE users (id int PRIMARY KEY, name text); " +
		"INSERT INTO users SELECT i, i FROM generate_series(0, 9) i;"

	// events has a partition that is itself partitioned, and one whose columns are in another order.
	events = `CREATE TABLE events (id int NOT NULL, kind int NOT NULL, n int DEFAULT 0, note text) PARTITION BY RANGE (id);
		CREATE TABLE events_a PARTITION OF events FOR VALUES FROM (0) TO (1000);
		CREATE TABLE events_b PARTITION OF events FOR VALUES FROM (1000) TO (2000) PARTITION BY LIST (kind);
		CREATE TABLE events_b0 PARTITION OF events_b FOR VALUES IN (0);
		CREATE TABLE events_b1 PARTITION OF events_b DEFAULT;
		CREATE TABLE events_c (note text, n int DEFAULT 0, kind int NOT NULL, id int NOT NULL);
		ALTER TABLE events ATTACH PARTITION events_c DEFAULT;
		INSERT INTO events SELECT i, i % 3, 0, i FROM generate_series(1, 3000) i;`
	keyedEvents = events + "ALTER TABLE events ADD PRIMARY KEY (kind, id);"

	keyless = "CREATE TABLE bare (id int, b text); INSERT INTO bare SELECT i, i FROM generate_series(1, 3000) i;"
)

func keyedBy(kind, value string) string {
	return fmt.Sprintf(`CREATE TABLE t (k %s PRIMARY KEY, n int DEFAULT 0);
		INSERT INTO t SELECT %s FROM generate_series(1, 2500) i;`, kind, value)
}

// sameAsPlain has a table, and a migration in which "!" stands for the mark.
var sameAsPlain = map[string][2]string{
	"the usual three": {orders, strings.ReplaceAll(backfill, mark, "!")},
	"where":           {orders, "!UPDATE orders AS o SET n = n + 1 WHERE o.id % 2 = 0 OR email LIKE '%7' -- why\n"},
	"update from": {
		orders + users,
		"!UPDATE orders SET email = u.name, n = n + 1 FROM users u WHERE u.id = orders.id % 20",
	},
	"delete": {
		orders + users,
		"!DELETE FROM orders WHERE id % 30 IN (SELECT id FROM users); " +
			"!DELETE FROM orders USING users WHERE orders.id = users.id + 15",
	},
	"no transaction": {
		orders,
		"-- pawl:no-transaction\nALTER TABLE orders ADD a int; !UPDATE orders SET a = 1; !CREATE INDEX ON orders (a)",
	},
	"delete all": {orders, "!DELETE FROM orders; !UPDATE orders SET n = 1"},
	"insert": {
		orders,
		"CREATE TABLE copy (id bigint PRIMARY KEY, e text); " +
			"!INSERT INTO copy SELECT id / 2, 'x' FROM orders o ON CONFLICT DO NOTHING",
	},
	"text stays text": {orders, `!UPDATE orders SET email = '\ $$ $pawl$ %s :x PAWL_WORK é ''' || email`},
	"passes": {
		keyedBy("bigint", "(i - 900) * 8") + "INSERT INTO t SELECT i FROM generate_series(30000, 60000) i",
		"!UPDATE t SET n = n + 1",
	},
	"uuid": {keyedBy("uuid", "md5(i::text)::uuid"), "!UPDATE t SET n = n + 1"},
	"text": {
		keyedBy("text", `repeat(E'\\''%é ', i % 4) || i`) + "INSERT INTO t VALUES ('')",
		"!UPDATE t SET n = n + 1",
	},
	"char":  {keyedBy("char(8)", "i"), "!UPDATE t SET n = n + 1"},
	"float": {keyedBy("float8", "1 + i * 3e-16"), "SET extra_float_digits = 0; !UPDATE t SET n = n + 1"},
	"bytea": {keyedBy("bytea", "sha256(int4send(i))"), "!UPDATE t SET n = n + 1"},
	"array": {keyedBy("int[]", "ARRAY[i % 7, i]"), "!UPDATE t SET n = n + 1"},
	"row": {
		"CREATE TYPE pair AS (a int, b text);" + keyedBy("pair", "(nullif(i % 7, 0), i)::pair"),
		"!UPDATE t SET n = n + 1",
	},
	"time": {
		keyedBy("timestamptz", "'2020-01-01Z'::timestamptz + i * interval '1 day 1 us'") + "ALTER TABLE t ADD day text",
		"SET timezone = 'Asia/Kolkata'; SET datestyle = 'SQL, DMY'; SET app.x = 'y'; " +
			"!UPDATE t SET n = n + 1, day = k || current_setting('app.x')",
	},
	"odd names": {`CREATE TABLE "A ""b"" %s" ("K 1" text NOT NULL,
		"order" int NOT NULL, n int DEFAULT 0, UNIQUE ("K 1", "order"));
		INSERT INTO "A ""b"" %s" SELECT i % 3, i FROM generate_series(1, 3000) i`,
		`!UPDATE "A ""b"" %s" SET n = n + 1; !CREATE INDEX ON "A ""b"" %s" ("K 1"); ` +
			`!ALTER TABLE "A ""b"" %s" ALTER n SET NOT NULL`},
	"partitioned rows": {keyedEvents, "!UPDATE events SET n = n + 1; !DELETE FROM events WHERE id % 5 = 0"},
	"only": {orders + "CREATE TABLE child () INHERITS (orders); INSERT INTO child VALUES (1)",
		"!UPDATE ONLY orders SET n = n + 1; !UPDATE orders SET n = n + 1; !ALTER TABLE ONLY orders ALTER email SET NOT NULL"},

	"indexes": {orders + "CREATE FUNCTION f(text) RETURNS text IMMUTABLE RETURN $1; CREATE TABLE orders_n_idx ()",
		`!CREATE INDEX ON orders (n); !CREATE INDEX ON orders (n); !CREATE INDEX IF NOT EXISTS orders_pkey ON orders (n);
		!CREATE UNIQUE INDEX ON orders (f(email) DESC, (id + 1)) INCLUDE (n) WITH (fillfactor = 70) WHERE email <> ' WHERE \';
		!CREATE INDEX "Hash" ON orders USING hash (email)`},
	"long names": {`CREATE TABLE éééééééééééééééééééééééééééééé (aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa int, b int);
		INSERT INTO éééééééééééééééééééééééééééééé SELECT i, i FROM generate_series(1, 3000) i`,
		`!CREATE INDEX ON éééééééééééééééééééééééééééééé (aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa, b);
		!CREATE INDEX ON éééééééééééééééééééééééééééééé (aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa, b);
		!ALTER TABLE éééééééééééééééééééééééééééééé ADD UNIQUE (b);
		!ALTER TABLE éééééééééééééééééééééééééééééé ADD PRIMARY KEY (b)`},
	"drop and rebuild": {orders + "CREATE INDEX a ON orders (n)",
		`!DROP INDEX a; !CREATE INDEX a ON orders (email); !CREATE INDEX b ON orders (n);
		!REINDEX INDEX b; !REINDEX (VERBOSE false) TABLE orders; !DROP INDEX b; !DROP INDEX IF EXISTS c`},
	"constraints": {orders + users + "ALTER TABLE orders ADD CONSTRAINT old CHECK (n < 9) NOT VALID",
		`!ALTER TABLE orders ADD CHECK (n >= 0); !ALTER TABLE orders ADD CHECK (n >= 0) NO INHERIT;
			!ALTER TABLE orders VALIDATE CONSTRAINT old;
		!ALTER TABLE orders ADD CONSTRAINT later CHECK (n > 5) NOT VALID;
		!ALTER TABLE orders ADD FOREIGN KEY (n) REFERENCES users ON DELETE CASCADE DEFERRABLE;
		!ALTER TABLE orders ADD UNIQUE (email) INCLUDE (n) WITH (fillfactor = 80) DEFERRABLE INITIALLY DEFERRED;
		!ALTER TABLE orders ADD CONSTRAINT named UNIQUE (n, id); !ALTER TABLE IF EXISTS nothing ADD CHECK (true)`},
	"columns with their table's name": {orders, `!ALTER TABLE orders ADD CHECK (orders.n >= 0 AND orders.id > orders.n);
		!CREATE INDEX ON orders (lower(orders.email)) WHERE "orders".n = 0`},
	"unlogged": {orders + users + "ALTER TABLE orders SET UNLOGGED; ALTER TABLE users SET UNLOGGED",
		"!ALTER TABLE orders ADD FOREIGN KEY (n) REFERENCES users"},
	"primary key": {keyless, "!ALTER TABLE bare ADD PRIMARY KEY (id, b)"},
	"using index": {
		keyless,
		"!CREATE UNIQUE INDEX i ON bare (id); !ALTER TABLE bare ADD CONSTRAINT k PRIMARY KEY USING INDEX i; " +
			"!CREATE UNIQUE INDEX j ON bare (b); !ALTER TABLE bare ADD UNIQUE USING INDEX j",
	},
	"not null row": {
		"CREATE TYPE pair AS (a int, b int); CREATE TABLE t (p pair); " +
			"INSERT INTO t SELECT (i, NULL)::pair FROM generate_series(1, 3000) i",
		"!ALTER TABLE t ALTER p SET NOT NULL",
	},
	"partitioned indexes": {events + "CREATE INDEX own ON events_a (note); CREATE INDEX old ON events (kind)",
		"!CREATE INDEX by_note ON events (note); !CREATE UNIQUE INDEX ON events (kind, id, lower(note)); !DROP INDEX old"},
	"partitioned constraints": {events + users, `!ALTER TABLE events ADD PRIMARY KEY (id, kind, n);
		!ALTER TABLE events ADD CONSTRAINT u UNIQUE (kind, note, id);
		!ALTER TABLE events ADD FOREIGN KEY (kind) REFERENCES users;
		!ALTER TABLE events ADD CONSTRAINT fk FOREIGN KEY (n) REFERENCES users;
		!ALTER TABLE events ADD CHECK (n = 0); !ALTER TABLE events ALTER note SET NOT NULL`},
}

// compare runs a case plainly in one schema, and through run in another.
func (d *database) compare(t *testing.T, name, schema string, run func(files []string, inSchema engine.Option)) {
	d.t = t
	table, migration := sameAsPlain[name][0], sameAsPlain[name][1]
	d.text(fmt.Sprintf("CREATE SCHEMA %[1]s_plain; SET search_path = %[1]s_plain; %s; %s\n; RESET ALL",
		schema, table, strings.ReplaceAll(migration, "!", "")))
	files := []string{table, strings.ReplaceAll(migration, "!", "\n"+mark)}
	_, err := d.stepwise(files[:1], engine.WithSchema(schema)).Migrate(t.Context())
	require.NoError(t, err)
	run(files, engine.WithSchema(schema))
	require.Equal(t, d.contents(schema+"_plain"), d.contents(schema))
	d.text(fmt.Sprintf("DROP SCHEMA %[1]s, %[1]s_plain CASCADE", schema))
}

func (d *database) eachCase(t *testing.T, run func(t *testing.T, files []string, inSchema engine.Option)) {
	number := 0
	for name := range sameAsPlain {
		number++
		t.Run(name, func(t *testing.T) {
			d.compare(t, name, fmt.Sprint("case", number), func(files []string, inSchema engine.Option) {
				run(t, files, inSchema)
			})
		})
	}
}

func TestWorkEndsAsThePlainStatementDoes(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.eachCase(t, func(t *testing.T, files []string, inSchema engine.Option) {
		m := d.stepwise(files, inSchema, engine.WithBackground())
		result, err := m.Migrate(t.Context())
		require.NoError(t, err)
		require.Len(t, result.Work.Left, strings.Count(files[1], mark))
		require.NoError(t, m.Check(t.Context()))
		done, err := m.Work(t.Context())
		require.NoError(t, err)
		require.Len(t, done.Finished, len(result.Work.Left))
	})
}

func psql(t *testing.T, url string, script *bytes.Buffer) (output string, err error) {
	program, err := pgtest.Binary("psql")
	require.NoError(t, err)
	command := exec.CommandContext(t.Context(), program, "-Xq", url)
	command.Stdin = script
	text, err := command.CombinedOutput()
	return string(text), err
}

func TestScriptEndsAsThePlainStatementDoes(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.eachCase(t, func(t *testing.T, files []string, inSchema engine.Option) {
		var script bytes.Buffer
		require.NoError(t, d.stepwise(files, inSchema).Plan(t.Context(), &script))
		output, err := psql(t, d.url, &script)
		require.NoError(t, err, output)
		require.NotContains(t, output, "WARNING")
	})
}

// The pool has one connection, which must come back as it was lent. Behind the pooler, so must the server's.
func TestEveryClient(t *testing.T) {
	t.Parallel()
	const session = `SELECT concat_ws(' ', (SELECT string_agg(name || setting, ' ') FROM pg_settings
		WHERE source = 'session' AND name !~ '^transaction_(isol|read|defer)'),
		(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()))`
	for _, pooled := range []bool{false, true} {
		t.Run(fmt.Sprint("pooled ", pooled), func(t *testing.T) {
			d := newDatabase(t)
			url := d.url
			if pooled {
				url = pgbouncer.Start(t, url, 1)
			}
			pgclients.Each(t, func(t *testing.T, client pgclients.Client) {
				pool := client.OpenPool(t, url, 1)
				d.driver = pool.Driver
				d.compare(t, "the usual three", "app", func(files []string, inSchema engine.Option) {
					before := pool.Text(session + " -- " + client.Name)
					result, err := d.stepwise(files, inSchema, onProgress(func(engine.WorkProgress) {
						require.Equal(t, before, pool.Text(session+" -- "+client.Name))
					})).Migrate(t.Context())
					require.NoError(t, err)
					require.Len(t, result.Work.Finished, 3)
					require.Equal(t, before, pool.Text(session+" -- "+client.Name))
				})
			})
		})
	}
}

func TestSmallTableNeedsNoWorker(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	result, err := d.sqlqueue([]string{
		strings.Replace(orders, "3000", "2000", 1),
		backfill,
		"UPDATE orders SET n = n * 5",
	}, engine.WithBackground()).Migrate(t.Context())
	require.NoError(t, err)
	require.Zero(t, result.Work)
	require.Equal(t, "5:2000", d.counts())
	d.requireNoWork()
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	first := strings.Replace(orders, "3000", "3", 1) + users + keyless + keyedEvents +
		`CREATE VIEW seen AS SELECT * FROM orders;
		CREATE TABLE tree (id int PRIMARY KEY, parent int REFERENCES tree); CREATE TABLE nullable (id int UNIQUE);
		CREATE TABLE made (a int, id int GENERATED ALWAYS AS (a + 1) STORED PRIMARY KEY);
		CREATE FUNCTION ahead(i bigint) RETURNS int LANGUAGE plpgsql
			AS $$ BEGIN RETURN (SELECT n FROM orders WHERE id = i - 1); END $$;
		CREATE TABLE heir () INHERITS (users);
		CREATE TABLE apart (r int4range, EXCLUDE USING gist (r WITH &&))`
	_, err := d.sqlqueue([]string{first}).Migrate(t.Context())
	require.NoError(t, err)
	before := d.contents("public")
	for migration, reason := range map[string]string{
		"!UPDATE bare SET b = ''":                                                     "bare has no key",
		"!DELETE FROM nullable":                                                       "nullable has no key",
		"!UPDATE seen SET n = 1":                                                      "seen has no key",
		"!UPDATE orders SET (n, ID) = (1, id + 9)":                                    "changes the key of orders",
		"!UPDATE made SET a = a + 1":                                                  "changes the key of made",
		"!UPDATE orders SET n = (SELECT max(n) + 1 FROM orders)":                      "reads other rows of orders",
		"!UPDATE orders SET n = s.n FROM seen s WHERE s.id = orders.id - 1":           "reads other rows of orders",
		"!DELETE FROM events WHERE n < (SELECT avg(n) FROM events_a)":                 "reads other rows of events",
		"!INSERT INTO orders SELECT id + 10 FROM orders":                              "reads other rows of orders",
		"!INSERT INTO bare SELECT n FROM orders WHERE n NOT IN (SELECT id FROM bare)": "reads other rows of bare",
		"!INSERT INTO bare SELECT count(*) FROM orders":                               "aggregate",
		"!UPDATE orders SET n = ahead(id)":                                            "ahead may read other rows of orders",
		"!UPDATE users SET name = (SELECT max(name) FROM heir)":                       "reads other rows of users",
		"!DELETE FROM tree":                                                           "refer to each other",
		"CREATE TEMP TABLE x (id int); !DELETE FROM orders USING x":                   "temporary table",
		"!REINDEX TABLE apart":                                                        "exclusion constraint",
		"!UPDATE orders SET missing = 1":                                              `"missing"`,
		"!CREATE INDEX ON bare (missing)":                                             `"missing"`,
		"!CREATE UNIQUE INDEX ON events (note)":                                       "partitioning columns",
		"!ALTER TABLE bare ALTER missing SET NOT NULL":                                `"missing"`,
		"!ALTER TABLE bare ADD FOREIGN KEY (missing) REFERENCES users":                `"missing"`,
		"!ALTER TABLE bare ADD c int":                                                 "only UPDATE, DELETE",
		"!ALTER TABLE bare ALTER b TYPE int":                                          "only UPDATE, DELETE",
		"!ALTER TABLE bare ADD CHECK (true), ADD UNIQUE (b)":                          "several changes",
		"!DROP INDEX a, b":                                                            "one index",
		"!CREATE INDEX CONCURRENTLY ON bare (b)":                                      "leave out CONCURRENTLY",
		"!DELETE FROM orders; SELECT 1":                                               "follows one that is marked",
		"-- pawl:after 2\nSELECT 1":                                                   "an earlier migration",
	} {
		text := "CREATE TABLE added ();\n" + strings.ReplaceAll(migration, "!", "\n"+mark)
		_, err := d.sqlqueue([]string{first, text}, engine.WithBackground()).Migrate(t.Context())
		require.ErrorContains(t, err, reason, migration)
		require.ErrorContains(t, err, "0002_step.sql:", migration)
	}
	require.Equal(t, before, d.contents("public"))
}

func TestWorkInASchemaLeavesItsNeighboursAlone(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.text(orders)
	_, err := d.stepwise([]string{countUp}, engine.WithSchema("tenant")).Migrate(t.Context())
	require.ErrorContains(t, err, "a name with no schema leads to public.orders")
	_, err = d.stepwise([]string{mark + "UPDATE public.orders SET n = n + 1"},
		engine.WithSchema("tenant")).Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:3000", d.counts())
}

// The server has no other way to do it, so this is recorded even for a table with no rows.
func TestPartitionedIndexIsRebuilt(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	const file = "SELECT pg_relation_filenode('events_b1_pkey')"
	files := []string{keyedEvents + "TRUNCATE events", mark + "REINDEX INDEX events_pkey"}
	m := d.leave(files...)
	before := d.text(file)
	_, err := m.Work(t.Context())
	require.NoError(t, err)
	require.NotEqual(t, before, d.text(file))
	d.requireNoWork()
}

func FuzzCanMark(f *testing.F) {
	f.Add("ALTER TABLE IF EXISTS ONLY t ADD CONSTRAINT c FOREIGN KEY (a) REFERENCES s.u NOT VALID")
	f.Add("CREATE UNIQUE INDEX IF NOT EXISTS i ON t (a)")
	f.Add("REINDEX (VERBOSE) TABLE t")
	f.Fuzz(func(t *testing.T, sql string) {
		if err := (background.Marker{}).CanMark(sqltext.Statement{SQL: sql, Line: 1, Column: 1}); err != nil {
			require.ErrorContains(t, err, "cannot run in the background")
		}
	})
}
