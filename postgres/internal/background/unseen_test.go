package background_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

func TestAnEarlierReleaseCannotRecordAVersionAheadOfTheWork(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	m := d.leave(orders, countUp)
	const insert = "INSERT INTO pawl_migrations (version, name) VALUES (3, 'later')"
	for _, write := range []string{insert, "DELETE FROM pawl_migrations WHERE version = 2"} {
		_, err := d.conn.Exec(t.Context(), write)
		require.ErrorContains(t, err, "background work is unfinished")
	}
	_, err := m.Work(t.Context())
	require.NoError(t, err)
	d.text(insert)
	require.Equal(t, "0", d.text("SELECT count(*) FROM pg_trigger"))
}

func TestAnEarlierReleaseCannotRaiseMapbrokersVersionAheadOfTheWork(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	_, err := d.broker("", "", nil).EnsureSchema(t.Context())
	require.NoError(t, err)
	d.text("INSERT INTO a_items SELECT generate_series(1, 3000)")
	migration := mark + "UPDATE a_items SET n = 1;\n" + mark + "UPDATE b_items SET n = 1;"
	_, err = d.broker("", "", []string{migration}, engine.WithBackground()).EnsureSchema(t.Context())
	require.NoError(t, err)
	d.text("UPDATE a_schema_version SET note = note") // An older build does that as it starts.
	_, err = d.conn.Exec(t.Context(), "UPDATE a_schema_version SET schema_version = 3")
	require.ErrorContains(t, err, "background work is unfinished")
}

func TestWorkThatPutsSQLTogetherHoldsUpEveryLaterMigration(t *testing.T) {
	t.Parallel()
	const rates = `CREATE TABLE rates AS SELECT 1 AS n; ALTER TABLE rates ADD id serial PRIMARY KEY;
		CREATE FUNCTION rate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			EXECUTE 'SELECT n FROM ra' || 'tes' INTO NEW.n; RETURN NEW; END $$;
		CREATE TRIGGER rate BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION rate();`
	for _, later := range []string{"UPDATE rates SET n = 2", mark + "UPDATE rates SET n = 2"} {
		d := newDatabase(t)
		_, err := d.stepwise([]string{orders + rates, countUp, later}).Migrate(t.Context())
		require.NoError(t, err)
		require.Equal(t, "1:3000", d.counts(), later)
	}
}

func TestARepeatableFileWaitsToChangeAFunctionThatTheWorkCalls(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	const define = "CREATE OR REPLACE FUNCTION rate() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN "
	m, err := stepwise.New(d.driver, source.Memory(map[string]string{
		"1_orders.sql": orders + define + "1; END'", "2_fill.sql": mark + "UPDATE orders SET n = rate()",
		"R__rate.sql": define + "2; END'",
	}))
	require.NoError(t, err)
	_, err = m.Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:3000", d.counts())
}

func TestAFailureHidesTheValueThatTheMigrationWasGiven(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	files := []string{orders, mark + "UPDATE orders SET n = (:'key' || email)::int"}
	given := func(value string) *stepwise.Migrator {
		return d.stepwise(files, engine.WithBackground(), engine.WithVars(map[string]string{"key": value}))
	}
	_, err := given("hunter2hunter2").Migrate(t.Context())
	require.NoError(t, err)
	_, err = given("another").Work(t.Context())
	require.ErrorContains(t, err, "invalid input syntax")
	require.NotContains(t, err.Error(), "hunter2")
	require.NotContains(t, d.text("SELECT failure FROM pawl_migrations_work"), "hunter2")

	_, err = d.stepwise(files).Work(t.Context())
	require.ErrorContains(t, err, "needs the variables that the migration was given")
}

func TestStatusAllowsAnEditOfUnfinishedWork(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.leave(orders, "SELECT 1;\n"+countUp)
	for text, want := range map[string]engine.State{
		"SELECT 1;\n" + mark + "UPDATE orders SET n = 5": engine.Applied,
		"SELECT 2;\n" + countUp:                          engine.Changed,
	} {
		status, err := d.stepwise([]string{orders, text}).Status(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, status.Migrations[1].State, text)
	}
}

func TestLaterMigrationWaitsForWhatIsBehindAViewOrADefault(t *testing.T) {
	t.Parallel()
	const (
		setUp = `CREATE TABLE rates AS SELECT 1 AS n;
			CREATE FUNCTION rate() RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN RETURN (SELECT n FROM rates); END';
			CREATE VIEW latest AS SELECT rate(); CREATE TABLE copy (id int, n int DEFAULT rate());`
		redefine = "CREATE OR REPLACE FUNCTION rate() RETURNS int LANGUAGE sql AS 'SELECT 2'"
	)
	d := newDatabase(t)
	for _, work := range []string{
		"INSERT INTO copy SELECT id, (SELECT rate FROM latest) FROM orders", "INSERT INTO copy SELECT id FROM orders",
	} {
		for _, later := range []string{redefine, "UPDATE rates SET n = 2"} {
			d.text("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
			_, err := d.stepwise([]string{orders + setUp, mark + work, later}).Migrate(t.Context())
			require.NoError(t, err)
			require.Equal(t, "3000", d.text("SELECT sum(n) FROM copy"), "%s; %s", work, later)
		}
	}
}

func TestCodeThatWouldSeeEarlierBatchesIsRefused(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	const setUp = `CREATE TABLE counter AS SELECT 0 AS c;
		CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS 'UPDATE counter SET c = c + 1 RETURNING 0';
		CREATE FUNCTION spread() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN UPDATE orders SET n = 0 WHERE id = OLD.id + 1; RETURN NULL; END';
		CREATE TRIGGER spread AFTER DELETE ON orders FOR EACH ROW EXECUTE FUNCTION spread();
		CREATE TABLE copy (id int); CREATE TRIGGER once AFTER INSERT ON copy EXECUTE FUNCTION spread();`
	for work, reason := range map[string]string{
		"UPDATE orders SET n = total()":                          "runs text as SQL",
		"UPDATE orders SET n = bump() + (SELECT c FROM counter)": "it reads counter",
		"INSERT INTO copy SELECT 1 FROM orders":                  "writes once for each statement",
		"DELETE FROM orders WHERE n = 0":                         "it reads orders",
	} {
		_, err := d.stepwise([]string{orders + others + setUp, mark + work}).Migrate(t.Context())
		require.ErrorContains(t, err, reason)
	}
}

func TestLaterMigrationWaitsWhereNoLockShowsTheNeed(t *testing.T) {
	t.Parallel()
	const (
		body  = " RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';"
		setUp = `CREATE TABLE log (n int); CREATE TABLE sums (n int); CREATE TYPE pair AS (a int);
			CREATE TABLE numbered (id int GENERATED ALWAYS AS IDENTITY, n int);
			CREATE FUNCTION f(orders)` + body + `CREATE FUNCTION g(a int DEFAULT 1)` + body + `
			CREATE OPERATOR ### (RIGHTARG = int, FUNCTION = g);
			CREATE FUNCTION logs() RETURNS trigger LANGUAGE plpgsql
				AS 'BEGIN INSERT INTO log VALUES (1); RETURN NULL; END';
			CREATE FUNCTION adds() RETURNS trigger LANGUAGE plpgsql
				AS 'BEGIN UPDATE sums SET n = n + 1; RETURN NULL; END';
			CREATE TRIGGER logs AFTER DELETE ON orders FOR EACH ROW EXECUTE FUNCTION logs();
			CREATE TRIGGER adds AFTER INSERT ON log FOR EACH ROW EXECUTE FUNCTION adds();`
	)
	d := newDatabase(t)
	for work, later := range map[string]string{
		"UPDATE orders SET n = orders.f":                "ALTER FUNCTION f STRICT",
		"UPDATE orders SET n = ### n":                   "ALTER FUNCTION g SET a.b = 1",
		"INSERT INTO numbered (n) SELECT n FROM orders": "SELECT setval('numbered_id_seq', 9000)",

		"UPDATE orders SET email = NULL::pair": "ALTER TYPE pair ADD ATTRIBUTE b int",

		"UPDATE orders SET n = g()":       "CREATE OR REPLACE FUNCTION g(a int DEFAULT 2)" + body,
		"DELETE FROM orders WHERE id = 1": "UPDATE sums SET n = 0",
		"CREATE INDEX ON orders (n)":      "DROP INDEX IF EXISTS orders_n_idx",
		"CREATE INDEX i ON orders (n)":    "INSERT INTO sums SELECT count(*) FROM pg_indexes WHERE tablename = 'orders'",
		"ALTER TABLE orders ADD CONSTRAINT u UNIQUE (email)": `DO $$ BEGIN
			CREATE TABLE c (e text REFERENCES orders (email)); EXCEPTION WHEN OTHERS THEN NULL; END $$`,
	} {
		d.text("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
		result, err := d.stepwise([]string{orders + setUp, mark + work, later}, engine.WithBackground()).
			Migrate(t.Context())
		require.NoError(t, err, later)
		require.Len(t, result.Work.Finished, 1, later)
		require.Empty(t, d.text("SELECT id FROM numbered WHERE id > 9000"))
	}
}

func TestRowsAreNumberedInOrder(t *testing.T) {
	t.Parallel()
	const setUp = `CREATE SEQUENCE numbers; CREATE TABLE counter AS SELECT 0 AS c;
		CREATE FUNCTION next_number() RETURNS int LANGUAGE sql AS 'UPDATE counter SET c = c + 1 RETURNING c';`
	for _, next := range []string{"nextval('numbers')", "next_number()"} {
		d := newDatabase(t)
		_, err := d.stepwise([]string{orders + setUp, mark + "UPDATE orders SET n = " + next}).Migrate(t.Context())
		require.NoError(t, err)
		require.Equal(t, "0", d.text(`SELECT count(*) FILTER (WHERE n < before)
			FROM (SELECT n, lag(n) OVER (ORDER BY id) AS before FROM orders) numbered`), next)
	}
}

// trigger returns the statements that make a trigger for each row, and its function.
func trigger(name, event, body string) string {
	return fmt.Sprintf(`CREATE FUNCTION %[1]s() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN %[3]s; RETURN NEW; END';
		CREATE TRIGGER %[1]s %[2]s FOR EACH ROW EXECUTE FUNCTION %[1]s();`, name, event, body)
}

func TestIndirectWritesToWhatTheBatchesReadAreRefused(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	const (
		first = `CREATE TABLE o (id int PRIMARY KEY, n int, m int) PARTITION BY RANGE (id);
			CREATE TABLE part PARTITION OF o DEFAULT; CREATE VIEW v AS TABLE o;
			CREATE TABLE log (id int PRIMARY KEY, n int); CREATE TABLE counter (c int);
			CREATE TABLE codes (id int PRIMARY KEY, code int UNIQUE, n int);
			CREATE TABLE uses (used int REFERENCES codes (code) ON UPDATE CASCADE);
			CREATE FUNCTION spread() RETURNS int LANGUAGE sql AS 'UPDATE o SET n = 1 RETURNING 1';
			CREATE FUNCTION most() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT max(n) FROM o); END'`
		copies, update, next = "!INSERT INTO log SELECT id, n FROM o", "!UPDATE o SET m = n", " WHERE id = NEW.id + 1"
		onUpdate, onLog      = "AFTER UPDATE OF m ON o", "AFTER INSERT ON log"
		merge                = "MERGE INTO o USING log ON true WHEN MATCHED THEN DELETE"
	)
	logs := trigger("a", onUpdate, "INSERT INTO log VALUES (NEW.id)")
	cases := [][2]string{
		{trigger("a", onLog, "DELETE FROM o"+next) + copies, "it reads"},
		{trigger("a", "AFTER UPDATE ON log", "UPDATE o SET n = 1"+next) + copies +
			" ON CONFLICT (id) DO UPDATE SET n = 1", "it reads"},
		{trigger("a", onUpdate, "UPDATE v SET n = 1"+next) + update, "it reads"},
		{trigger("a", onUpdate, "UPDATE o SET n = 1"+next) + "!UPDATE part SET m = n", "it reads part"},
		{logs + trigger("b", onLog, "UPDATE o SET n = 1"+next) + update, "it reads"},
		{logs + trigger("b", onLog, "UPDATE counter SET c = 1") + update + " + (TABLE counter)", "it reads counter"},
		{"!INSERT INTO log SELECT id, spread() FROM o", "it reads"},
		{"ALTER TABLE log ALTER n SET DEFAULT spread(); !INSERT INTO log SELECT id FROM o", "it reads"},
		{"!UPDATE part SET n = most()", "may read other rows"},
		{`CREATE FUNCTION step(int, int) RETURNS int LANGUAGE sql AS 'SELECT most()';
			CREATE AGGREGATE fold(int) (SFUNC = step, STYPE = int);
			!UPDATE o SET n = (SELECT fold(c) FROM counter)`, "may read other rows"},
		{`ALTER TABLE codes ADD next int GENERATED ALWAYS AS (n + 1) STORED UNIQUE;
			ALTER TABLE counter ADD FOREIGN KEY (c) REFERENCES codes (next) ON UPDATE CASCADE;
			!UPDATE codes SET n = (TABLE counter)`, "it reads counter"},
		{"!UPDATE codes SET code = -code, n = (SELECT min(used) FROM uses)", "it reads uses"},
		{"ALTER TABLE codes ADD up int REFERENCES codes (code) ON UPDATE CASCADE; " +
			"!UPDATE codes SET code = -code, n = up", "it reads codes"},

		// These mean the same in batches.
		{logs + trigger("b", "AFTER DELETE ON log", "UPDATE o SET n = 1") + update, ""},
		{trigger("a", onUpdate, "UPDATE codes SET n = 1 WHERE code = NEW.n") + update +
			" + (SELECT min(used) FROM uses)", ""},
		{trigger("a", "AFTER DELETE ON o", "DELETE FROM o WHERE n = OLD.id") + "!DELETE FROM o WHERE m = 1", ""},
		{"!UPDATE codes SET n = (SELECT min(used) FROM uses); !UPDATE codes SET code = -code", ""},
	}
	if d.text("SHOW server_version_num") >= "150000" {
		cases = append(cases, [2]string{trigger("a", onUpdate, merge) + update, "it reads"})
	}
	for _, c := range cases {
		if c[1] == "" {
			c = [2]string{c[0] + "; !UPDATE o SET last = 1", `"last"`}
		}
		_, err := d.stepwise([]string{first, withMarks(c[0])}).Migrate(t.Context())
		require.ErrorContains(t, err, c[1], c[0])
	}
}

func TestTriggersThatLogOtherRowsAreRefused(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	const (
		first = `CREATE TABLE o (id int PRIMARY KEY, n int, m int); CREATE TABLE log (n int UNIQUE);
			CREATE VIEW joined AS SELECT m FROM o JOIN log USING (n);
			CREATE FUNCTION own(wanted int) RETURNS int LANGUAGE sql AS 'SELECT m FROM o WHERE id = wanted'`
		after, logs    = "AFTER UPDATE OR DELETE ON o", "INSERT INTO log SELECT "
		update, remove = "!UPDATE o SET m = 1", "!DELETE FROM o"
		watches        = "a reads other rows of o"
	)
	for _, c := range [][2]string{
		{trigger("a", after, logs+"sum(m) FROM o") + update, watches},
		{trigger("a", after, logs+"count(*) FROM public.\"o\" WHERE n = OLD.n") + remove, watches},
		{trigger("a", after, logs+"sum(m) FROM joined") + update, watches},
		{trigger("a", after, logs+"sum(p.m) FROM log l, o p WHERE l.n = p.n") + update, watches},
		{trigger("a", after, logs+"length(jsonb_agg(p)::text) FROM o AS p") + update, watches},
		{trigger("a", after, logs+"m FROM o WHERE id = NEW.n") + update, watches},
		{trigger("a", after, "SELECT sum(m) INTO NEW.n FROM o; "+logs+"NEW.n") + update, watches},
		{trigger("a", after, "EXECUTE ''"+logs+"sum(m) FROM o''") + update, watches},
		{"SET array_nulls = off;" + update, "array_nulls"},

		// These end the same in batches.
		{trigger("a", after, "UPDATE log SET n = (SELECT count(*) FROM o WHERE n = OLD.n)") + remove, ""},
		{trigger("a", after, logs+"count(*) FROM o ON CONFLICT (n) DO UPDATE SET n = excluded.n") + remove, ""},
		{trigger("a", after, "UPDATE log SET n = (SELECT sum(m) FROM o)") + trigger("b", after, logs+"NEW.m") + update, ""},
		{trigger("a", after, logs+"m FROM o WHERE id = NEW.id") + update, ""},
		{trigger("a", after, logs+"p.m FROM o p JOIN log l ON (l.n = p.n) WHERE p.id = NEW.id") + update, ""},
		{trigger("a", after, logs+"own(NEW.id)") + update, ""},
		{trigger("a", after, "-- It isn''t from o.\nRAISE NOTICE ''from o''; "+logs+"NEW.m") + update, ""},
	} {
		if c[1] == "" {
			c = [2]string{c[0] + "; !UPDATE o SET last = 1", `"last"`}
		}
		_, err := d.stepwise([]string{first, withMarks(c[0])}).Migrate(t.Context())
		assert.ErrorContains(t, err, c[1], c[0])
	}
}

func TestWorkStopsAtARowThatATriggerMoves(t *testing.T) {
	t.Parallel()
	// This trigger leaves the key alone in all rows but one.
	files := []string{orders + trigger("a", "BEFORE UPDATE ON orders", `DECLARE copy record := NEW; BEGIN
		IF NEW.id = 1500 THEN copy.id := 9000; END IF; RETURN copy; END`), countUp}
	goesOnWithoutIt := func(t *testing.T, d *database) {
		t.Helper()
		require.Regexp(t, `^0:\d+ 1:\d+$`, d.counts())
		require.Equal(t, "0", d.text("SELECT n FROM orders WHERE id = 1500"))

		d.text("DROP TRIGGER a ON orders")
		_, err := d.stepwise(files).Work(t.Context())
		require.NoError(t, err)
		require.Equal(t, "1:3000", d.counts())
	}
	pgclients.Each(t, func(t *testing.T, client pgclients.Client) {
		d := newDatabase(t)
		d.driver = client.Open(t, d.url)
		_, err := d.stepwise(files).Migrate(t.Context())
		require.ErrorContains(t, err, "a trigger changes the key")
		goesOnWithoutIt(t, d)
	})

	d := newDatabase(t)
	var script bytes.Buffer
	require.NoError(t, d.stepwise(files).Plan(t.Context(), &script))
	output, err := psql(t, d.url, &script)
	require.Error(t, err)
	require.Contains(t, output, "a trigger changes the key")
	goesOnWithoutIt(t, d)
}

func TestAKeyThatMayBeNullIsRefused(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	tables := []string{"CREATE TABLE t (id text NOT NULL UNIQUE); CREATE TABLE child () INHERITS (t);" +
		"ALTER TABLE child ALTER id DROP NOT NULL;"}
	if d.text("SHOW server_version_num") >= "180000" {
		tables = []string{
			"CREATE TABLE t (id text NOT NULL NO INHERIT UNIQUE); CREATE TABLE child () INHERITS (t);",
			"CREATE TABLE t (id text UNIQUE); ALTER TABLE t ADD NOT NULL id NOT VALID;",
		}
	}
	for _, table := range tables {
		_, err := d.stepwise([]string{table + withMarks("!DELETE FROM t")}).Migrate(t.Context())
		require.ErrorContains(t, err, "has no key", table)
	}
}

func TestTriggersAndIdentitiesNumberRowsInOrder(t *testing.T) {
	t.Parallel()
	const before = "BEFORE UPDATE ON orders"
	for _, setUp := range []string{
		trigger("a", before, "NEW.n := 1 + coalesce((SELECT n FROM orders WHERE id = NEW.id - 1), 0)"),
		"CREATE TABLE counter AS SELECT 0 AS c;" +
			trigger("a", before, "UPDATE counter SET c = c + 1 RETURNING c INTO NEW.n"),
		"ALTER TABLE orders ALTER n DROP DEFAULT, ALTER n ADD GENERATED BY DEFAULT AS IDENTITY",
	} {
		d := newDatabase(t)
		_, err := d.stepwise([]string{orders + setUp, mark + "UPDATE orders SET n = DEFAULT"}).Migrate(t.Context())
		require.NoError(t, err)
		require.Equal(t, "0", d.text(`SELECT count(*) FILTER (WHERE n <= before)
			FROM (SELECT n, lag(n) OVER (ORDER BY id) AS before FROM orders) numbered`), setUp)
	}
}

func TestLaterMigrationWaitsToChangeADomainsDefaultOrTextSearch(t *testing.T) {
	t.Parallel()
	const setUp = `CREATE DOMAIN one AS int DEFAULT 1; CREATE TABLE copy (id int, n one);
		CREATE TEXT SEARCH CONFIGURATION words (COPY = english);`
	d := newDatabase(t)
	for work, later := range map[string]string{
		"id": "ALTER DOMAIN one SET DEFAULT 2",
		"id, length(to_tsvector('words', 'the cat'))": "ALTER TEXT SEARCH CONFIGURATION words " +
			"ALTER MAPPING FOR asciiword WITH simple",
	} {
		d.text("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
		_, err := d.stepwise([]string{orders + setUp, mark + "INSERT INTO copy SELECT " + work + " FROM orders", later}).
			Migrate(t.Context())
		require.NoError(t, err)
		require.Equal(t, "3000", d.text("SELECT sum(n) FROM copy"), later)
	}
}
