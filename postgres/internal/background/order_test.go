package background_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/source"
)

const others = `CREATE TABLE other (orders int, name text); CREATE VIEW seen AS SELECT * FROM orders;
	CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql AS $$ DECLARE s bigint; BEGIN
		EXECUTE 'SELECT sum(n) FROM ord' || 'ers' INTO s; RETURN s; END $$;`

func TestLaterMigrationWaitsOnlyForWhatItTouches(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	for later, waits := range map[string]bool{
		"INSERT INTO other (orders, name) VALUES (1, 'orders')":                false,
		"CREATE TABLE more (); " + "\n" + mark + "UPDATE orders SET n = n * 5": false,
		"-- pawl:no-transaction\nCREATE INDEX CONCURRENTLY ON other (name)":    false,

		"-- pawl:no-transaction\nINSERT INTO other SELECT total()":             true,
		"DO $$ BEGIN EXECUTE 'DROP INDEX IF EXISTS orders_' || 'mail'; END $$": true,

		"-- pawl:after 2\nSELECT 1":                                                   true,
		"INSERT INTO other SELECT total()":                                            true,
		"INSERT INTO other SELECT sum(n) FROM seen":                                   true,
		"ALTER TABLE orders RENAME mail TO address":                                   true,
		"ALTER TABLE orders ADD CHECK (mail IS NOT NULL)":                             true,
		"DROP INDEX IF EXISTS orders_mail":                                            true,
		"DROP TABLE orders CASCADE":                                                   true,
		"-- pawl:no-transaction\nCREATE INDEX CONCURRENTLY ON orders (n)":             true,
		"INSERT INTO orders VALUES (0, '', 0, 'user1') ON CONFLICT (mail) DO NOTHING": true,
	} {
		for _, policy := range []string{"stepwise", "sqlqueue", "sqlqueue, in a later run"} {
			if later[:10] == "-- pawl:no" && policy != "stepwise" {
				continue
			}
			d.text("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
			files := []string{orders + others, backfill, later}
			migrate := d.sqlqueue(files, engine.WithBackground()).Migrate
			if policy == "stepwise" {
				migrate = d.stepwise(files, engine.WithBackground()).Migrate
			} else if policy != "sqlqueue" {
				_, err := d.sqlqueue(files[:2], engine.WithBackground()).Migrate(t.Context())
				require.NoError(t, err)
			}
			result, err := migrate(t.Context())
			require.NoError(t, err, "%s: %s", policy, later)
			require.EqualValues(t, 3, result.To)
			require.Equal(t, waits, len(result.Work.Finished) == 3, "%s: %s", policy, later)
			require.Equal(t, waits, len(result.Work.Left) == 0, "%s: %s", policy, later)
			require.Empty(t, d.text("SELECT orders FROM other WHERE orders NOT IN (1, 3000)"))
		}
	}
}

func TestSqlqueueCommitsEarlyForNothingElse(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	_, err := d.sqlqueue([]string{orders}).Migrate(t.Context())
	require.NoError(t, err)

	result, err := d.sqlqueue([]string{orders, backfill, "SELECT 1 / 0"}).Migrate(t.Context())
	require.ErrorContains(t, err, "the database is unchanged, at version 1")
	require.False(t, result.Changed)
	d.requireNoWork()

	result, err = d.sqlqueue([]string{orders, backfill, "SELECT 1", "SELECT 1 / (n - 1) FROM orders"}).Migrate(t.Context())
	require.ErrorContains(t, err, "0004_step.sql:1:1: division by zero")
	require.EqualValues(t, 3, result.To)
	require.Equal(t, "1:3000", d.counts())
}

func TestScriptKeepsTheOrder(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	files := []string{orders, countUp, "UPDATE orders SET n = n * 5", countUp}
	_, err := d.sqlqueue(files[:1]).Migrate(t.Context())
	require.NoError(t, err)
	var script bytes.Buffer
	require.NoError(t, d.sqlqueue(files).Plan(t.Context(), &script))
	output, err := psql(t, d.url, &script)
	require.NoError(t, err, output)
	require.Equal(t, "6:3000", d.counts())
	d.requireNoWork()

	files = append(files, countUp, "UPDATE orders SET n = n * 5")
	_, err = d.sqlqueue(files[:5], engine.WithBackground()).Migrate(t.Context())
	require.NoError(t, err)
	require.NoError(t, d.sqlqueue(files).PlanFrom(t.Context(), &script, 5))
	output, err = psql(t, d.url, &script)
	require.Error(t, err)
	require.Contains(t, output, "Run pawl work")
	require.Equal(t, "6:3000", d.counts())
}

func TestWorkerGoesOnWhereAScriptStopped(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	files := []string{
		orders + "UPDATE orders SET email = NULL WHERE id = 2900; ALTER TABLE orders ADD CHECK (n = 0 OR email IS NOT NULL)",
		backfill,
	}
	var script bytes.Buffer
	require.NoError(t, d.stepwise(files).Plan(t.Context(), &script))
	output, err := psql(t, d.url, &script)
	require.Error(t, err, output)
	require.Regexp(t, `^0:\d+ 1:\d+$`, d.counts())

	d.text("UPDATE orders SET email = 'x' WHERE id = 2900")
	_, err = d.stepwise(files).Work(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:3000", d.counts())
	d.requireNoWork()
}

func TestDown(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	both := func(up, down string) string { return "-- migrate:up\n" + up + "\n-- migrate:down\n" + down }
	asked := 0
	confirm := func([]string) bool { asked++; return true }

	m := d.leave(orders, both(countUp, mark+"UPDATE orders SET n = n - 1"))
	_, err := m.Pause(t.Context())
	require.NoError(t, err)
	_, err = m.Down(t.Context(), nil)
	require.ErrorIs(t, err, engine.ErrWorkPaused, "this down would take back what was never done")
	_, err = m.Resume(t.Context())
	require.NoError(t, err)
	_, err = d.stepwise([]string{orders, both(countUp, mark+"UPDATE orders SET n = n - 1")}).Down(t.Context(), confirm)
	require.NoError(t, err)
	require.Equal(t, "0:3000", d.counts())
	require.Equal(t, 1, asked)
	d.requireNoWork()

	d.text("UPDATE orders SET email = 'USER1' WHERE id = 2")
	m = d.leave(orders, both(backfill, "DROP INDEX orders_mail; ALTER TABLE orders DROP mail"))
	_, err = m.Down(t.Context(), nil)
	require.ErrorContains(t, err, `"orders_mail" does not exist`)
	status, err := m.Status(t.Context())
	require.NoError(t, err)
	require.Len(t, status.Work, 2, "a down that fails gives nothing up")

	_, err = d.stepwise([]string{orders, both(backfill, "ALTER TABLE orders DROP mail")}).Down(t.Context(), nil)
	require.NoError(t, err)
	d.requireNoWork()
}

// A person can take a migration's record away from under its work.
func TestWorkOfARevertedMigrationIsDropped(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.leave(orders, countUp)
	d.text("SET pawl.keeps_order = on; DELETE FROM pawl_migrations WHERE version = 2")
	_, err := d.stepwise([]string{orders, countUp}).Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:3000", d.counts())
	d.requireNoWork()
}

const template = `CREATE TABLE IF NOT EXISTS __PREFIX__items (id int PRIMARY KEY, name text, n int DEFAULT 0%s);
	CREATE OR REPLACE VIEW __PREFIX__names AS SELECT name FROM __PREFIX__items;`

// broker has two variants, a_ and b_, and only the table of the first is big.
func (d *database) broker(columns, more string, migrations []string, options ...engine.Option) *mapbroker.Broker {
	files := map[string]string{mapbroker.TemplateFile: fmt.Sprintf(template, columns) + more}
	for i, text := range migrations {
		files[fmt.Sprintf("migrations/%03d.sql", i+2)] = text
	}
	b, err := mapbroker.New(d.driver, source.Memory(files), append(options, mapbroker.WithTemplatedMigrations(),
		mapbroker.WithVariants(mapbroker.Variant{Prefix: "a_"}, mapbroker.Variant{Prefix: "b_"}))...)
	require.NoError(d.t, err)
	return b
}

func brokerDatabase(t *testing.T) *database {
	d := newDatabase(t)
	_, err := d.broker("", "", nil).EnsureSchema(t.Context())
	require.NoError(t, err)
	d.text("INSERT INTO a_items SELECT i, i FROM generate_series(1, 3000) i; INSERT INTO b_items VALUES (1, 'x')")
	return d
}

func TestTemplateIndexNeedsNoMark(t *testing.T) {
	t.Parallel()
	d := brokerDatabase(t)
	const index = "CREATE INDEX IF NOT EXISTS __PREFIX__by_tag ON __PREFIX__items (tag);"
	b := d.broker(", tag text", index,
		[]string{"ALTER TABLE __PREFIX__items ADD IF NOT EXISTS tag text"}, engine.WithBackground())
	result, err := b.EnsureSchema(t.Context())
	require.NoError(t, err)
	require.Len(t, result.Work.Left, 1)
	require.Equal(t, "b_by_tag", d.text("SELECT concat(to_regclass('a_by_tag'), to_regclass('b_by_tag'))"))
	require.NoError(t, b.Check(t.Context()))

	result, err = b.EnsureSchema(t.Context())
	require.NoError(t, err)
	require.False(t, result.Changed, "the next replica has nothing to do")
	_, err = b.Work(t.Context())
	require.NoError(t, err)
	require.Equal(t, "a_by_tag", d.text("SELECT to_regclass('a_by_tag')"))
	d.requireNoWork()
}

func TestTemplateUniqueIndexComesBeforeItsFunctions(t *testing.T) {
	t.Parallel()
	const upsert = `CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__by_name ON __PREFIX__items (name);
		CREATE OR REPLACE FUNCTION __PREFIX__put() RETURNS void LANGUAGE plpgsql AS
		$$ BEGIN INSERT INTO __PREFIX__items VALUES (0, '1') ON CONFLICT (name) DO NOTHING; END $$;`
	d := brokerDatabase(t)
	d.text("UPDATE a_items SET name = '1' WHERE id = 2")
	b := d.broker("", upsert, nil, engine.WithBackground(), onProgress(func(engine.WorkProgress) {
		require.Empty(t, d.text("SELECT concat(to_regproc('a_put'), to_regclass('b_by_name'))"))
	}))
	_, err := b.EnsureSchema(t.Context())
	require.ErrorContains(t, err, "Key (name)=(1) is duplicated")
	require.ErrorIs(t, b.Check(t.Context()), engine.ErrSchemaBehind)
	d.requireNothingHalfDone()

	d.text("DELETE FROM a_items WHERE id = 2")
	result, err := b.EnsureSchema(t.Context())
	require.NoError(t, err)
	require.Len(t, result.Work.Finished, 1)
	d.text("SELECT a_put(), b_put()")
	d.requireNoWork()
}

func TestTemplateUniqueIndexOnANewColumn(t *testing.T) {
	t.Parallel()
	const upsert = `CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__by_tag ON __PREFIX__items (tag);
		CREATE OR REPLACE FUNCTION __PREFIX__put() RETURNS void LANGUAGE sql AS
		$$ INSERT INTO __PREFIX__items (id, tag) VALUES (0, '1') ON CONFLICT (tag) DO NOTHING $$;`
	const add = "ALTER TABLE __PREFIX__items ADD COLUMN IF NOT EXISTS tag text DEFAULT "
	for migration, jobs := range map[string]int{
		add + "NULL": 1,

		// The index must not be built before the rows are ready for it.
		add + "''; UPDATE __PREFIX__items SET tag = id":                                                    0,
		"CREATE OR REPLACE FUNCTION __PREFIX__none() RETURNS text RETURN NULL;" + add + "__PREFIX__none()": 0,
	} {
		d := brokerDatabase(t)
		result, err := d.broker(", tag text", upsert, []string{migration}).EnsureSchema(t.Context())
		require.NoError(t, err, migration)
		require.Len(t, result.Work.Finished, jobs, migration)
		require.EqualValues(t, [2]int64{1, 2}, [2]int64{result.From, result.To})
		d.text("SELECT a_put(), b_put()")
		d.requireNoWork()
	}
}

func TestTemplateIndexOnABigTableEndsAsIfBuiltInItsTurn(t *testing.T) {
	t.Parallel()
	unique := func(name, key string) string {
		return "CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__" + name + " ON __PREFIX__items (" + key + ");"
	}
	norm := func(value string) string {
		return "CREATE OR REPLACE FUNCTION __PREFIX__norm(t text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS " +
			"$$ BEGIN RETURN " + value + "; END $$;"
	}
	const (
		rename  = "ALTER INDEX IF EXISTS __PREFIX__old RENAME TO __PREFIX__new;"
		indexes = "SELECT string_agg(indexname, ' ') FROM pg_indexes WHERE indexname IN ('a_old', 'a_new')"
		addTag  = "ALTER TABLE __PREFIX__items ADD COLUMN IF NOT EXISTS tag text DEFAULT __PREFIX__norm('x');"
	)
	for name, c := range map[string]struct {
		before, after, query, want string
		migrations                 []string
		jobs                       int
	}{
		"renamed by a migration": {
			before: unique("old", "name"), after: unique("new", "name"), migrations: []string{rename},
			query: indexes, want: "a_new",
		},
		"renamed by the template": {
			before: unique("old", "name"), after: rename + unique("new", "name"), query: indexes, want: "a_new",
		},
		"on a function that changes": {
			before: norm("t"), after: norm("'#' || t") + unique("new", "__PREFIX__norm(name)"),
			query: "INSERT INTO a_items VALUES (0, '1') ON CONFLICT DO NOTHING RETURNING id", want: "",
		},
		"on a column whose default changes": {
			before: norm("t"), after: norm("upper(t)") + addTag + unique("new", "name, tag"),
			migrations: []string{norm("upper(t)") + addTag}, query: "SELECT max(tag) FROM a_items", want: "X",
		},
		"on rows that the template mends": {
			after: "UPDATE __PREFIX__items SET n = id WHERE n <> id;" + unique("new", "n"), query: indexes, want: "a_new",
		},
		"named later": {
			after: "COMMENT ON TABLE __PREFIX__items IS 'all';" +
				"CREATE INDEX IF NOT EXISTS __PREFIX__new ON __PREFIX__items (n); COMMENT ON INDEX __PREFIX__new IS 'why';",
			query: "SELECT obj_description('a_new'::regclass)", want: "why", jobs: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := brokerDatabase(t)
			_, err := d.broker("", c.before, nil).EnsureSchema(t.Context())
			require.NoError(t, err)
			result, err := d.broker("", c.after, c.migrations).EnsureSchema(t.Context())
			require.NoError(t, err)
			require.Equal(t, c.want, d.text(c.query))
			require.Len(t, result.Work.Finished, c.jobs)
			d.requireNoWork()
		})
	}
}

func TestMapbrokerMigrations(t *testing.T) {
	t.Parallel()
	const (
		index = "CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__by_name ON __PREFIX__items (name);"
		sums  = "SELECT (SELECT sum(n) FROM a_items) || ' ' || (SELECT sum(n) FROM b_items)"
	)
	d := brokerDatabase(t)
	files := []string{mark + "UPDATE __PREFIX__items SET n = n + 1;\n" + mark + index}
	b := d.broker("", index, files, engine.WithBackground())
	_, err := b.EnsureSchema(t.Context())
	require.NoError(t, err)
	require.Equal(t, "0 1", d.text(sums))
	require.NoError(t, b.Check(t.Context()))

	// The first has to wait for the earlier run's work. The last needs the second's work,
	// and the policy cannot commit between them.
	double := "UPDATE __PREFIX__items SET n = n * 2"
	files = append(files, double, mark+"UPDATE __PREFIX__items SET n = n + 1", double)
	_, err = d.broker("", index, files, engine.WithBackground()).EnsureSchema(t.Context())
	require.NoError(t, err)
	require.Equal(t, "18000 6", d.text(sums))
	d.requireNoWork()

	more := index + "CREATE UNIQUE INDEX IF NOT EXISTS __PREFIX__u ON __PREFIX__items (id, n);"
	for _, next := range []*mapbroker.Broker{
		d.broker("", more, files),
		d.broker("", more+"CREATE INDEX IF NOT EXISTS __PREFIX__i ON __PREFIX__items (n)", append(files, mark+double)),
	} {
		var script bytes.Buffer
		require.NoError(t, next.Plan(t.Context(), &script))
		output, err := psql(t, d.url, &script)
		require.NoError(t, err, output)
		b = next
	}
	require.Equal(t, "36000 12", d.text(sums))
	result, err := b.EnsureSchema(t.Context())
	require.NoError(t, err)
	require.False(t, result.Changed)
	d.requireNoWork()
}

func TestLaterMigrationWaitsForAFunctionOrViewThatTheWorkUses(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	first := orders + `CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
		CREATE VIEW v AS SELECT 10 AS n;
		CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n := NEW.n + 100; RETURN NEW; END';
		CREATE TRIGGER g BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION g()`
	for _, later := range []string{
		"CREATE OR REPLACE FUNCTION f() RETURNS int RETURN 2",
		"CREATE OR REPLACE VIEW v AS SELECT 20 AS n",
		"CREATE OR REPLACE FUNCTION g() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'",
	} {
		d.text("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
		_, err := d.sqlqueue([]string{
			first, mark + "UPDATE orders SET n = f() + (SELECT n FROM v)", later,
		}).Migrate(t.Context())
		require.NoError(t, err)
		require.Equal(t, "111:3000", d.counts(), later)
	}
}

func TestLaterMigrationWaitsForACascade(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	_, err := d.sqlqueue([]string{
		orders + "CREATE TABLE items (o bigint REFERENCES orders ON DELETE CASCADE); INSERT INTO items VALUES (1), (2)",
		mark + "DELETE FROM orders WHERE id = 1", "CREATE TABLE kept AS TABLE items",
	}).Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, "2", d.text("SELECT sum(o) FROM kept"))
}

func TestTemplatesNewTriggerDoesNotFireOnAnEarlierMigrationsWork(t *testing.T) {
	t.Parallel()
	d := brokerDatabase(t)
	b := d.broker("",
		`CREATE OR REPLACE FUNCTION __PREFIX__g() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n := 9; RETURN NEW; END';
		CREATE OR REPLACE TRIGGER g BEFORE UPDATE ON __PREFIX__items FOR EACH ROW EXECUTE FUNCTION __PREFIX__g()`,
		[]string{mark + "UPDATE __PREFIX__items SET n = n + 1"})
	var script bytes.Buffer
	require.NoError(t, b.Plan(t.Context(), &script))
	output, err := psql(t, d.url, &script)
	require.Error(t, err)
	require.Contains(t, output, "Use pawl up")

	_, err = b.EnsureSchema(t.Context())
	require.NoError(t, err)
	require.Equal(t, "3000", d.text("SELECT sum(n) FROM a_items"))
}
