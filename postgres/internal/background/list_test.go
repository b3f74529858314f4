package background_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

// A row has a page to itself, so 2,200 of them are more than half of the server's max_wal_size.
const (
	filler   = "n int DEFAULT 0, filler text DEFAULT repeat('x', 900)"
	sparse   = " WITH (fillfactor = 10);"
	shuffled = " FROM generate_series(1, 2200) i ORDER BY md5(i || 'x'); ANALYZE orders;"
)

func scattered(kind, value string) string {
	return "CREATE TABLE orders (id " + kind + " PRIMARY KEY, " + filler + ")" + sparse +
		"INSERT INTO orders SELECT " + value + shuffled
}

// indexedBy is like scattered, with a unique index in place of the primary key.
func indexedBy(kind, index, value string) string {
	return strings.Replace(scattered(kind, value), "PRIMARY KEY", "NOT NULL", 1) +
		"CREATE UNIQUE INDEX ON orders (" + index + ");"
}

// listTable is the list table's name beside pawl_migrations. It is a stored format.
const listTable = "pawl_list_2caef7b88c210657"

var uuids = scattered("uuid", "md5(i::text)::uuid")

func withLittleWAL(t *testing.T) func(*testing.T) *database {
	pgtest.Database(t) // This skips the test wherever the others are skipped.
	server := pgtest.New(t, pgtest.WithSetting("max_wal_size", "32MB"))
	return func(t *testing.T) *database {
		url, err := server.CreateDatabase(t.Context())
		require.NoError(t, err)
		return databaseAt(t, url)
	}
}

// onceListed calls a function the first time that a job is seen to follow a list.
func (d *database) onceListed(call func()) engine.Option {
	called := false
	return onProgress(func(progress engine.WorkProgress) {
		const listed = `SELECT count(*) FROM pawl_migrations_work WHERE cursor LIKE '%"list"%'`
		if !called && progress.State == "running" && d.text(listed) != "0" {
			called = true
			call()
		}
	})
}

// slowly leaves time for an event between the listing and the end.
var slowly = engine.WithWorkLimits(engine.WorkLimits{RowsPerSecond: 4000})

func TestWhichWorkFollowsAList(t *testing.T) {
	t.Parallel()
	newDatabase := withLittleWAL(t)
	const partitions = "CREATE TABLE orders (id uuid, kind int, " + filler + `, PRIMARY KEY (id, kind))
		PARTITION BY LIST (kind);
		CREATE TABLE a PARTITION OF orders FOR VALUES IN (0)` + sparse + "CREATE TABLE b PARTITION OF orders DEFAULT" + sparse
	const countUp = "!UPDATE orders SET n = n + 1"
	for name, c := range map[string]struct {
		table, work string
		listed      bool
	}{
		"uuid": {uuids, countUp, true},
		"text": {
			scattered("text", `CASE i WHEN 1 THEN '' WHEN 2 THEN 'NULL' ELSE repeat(E'\\''"{,} %é', i % 3) || i END`),
			countUp, true,
		},
		"char":  {scattered("char(8)", "i"), countUp, true},
		"float": {scattered("float8", "1 + i * 3e-16"), "SET extra_float_digits = 0;" + countUp, true},
		"bytea": {scattered("bytea", "sha256(int4send(i))"), countUp, true},
		"row": {
			"CREATE TYPE pair AS (a int, b text);" + scattered("pair", "(nullif(i % 7, 0), i || ' \"')::pair"), countUp, true,
		},
		"time": {
			scattered("timestamptz", "'2020-01-01Z'::timestamptz + i * interval '1 day 1 us'"),
			"SET timezone = 'Asia/Kolkata'; SET datestyle = 'SQL, DMY'; SET enable_tidscan = off;" + countUp, true,
		},
		"partitions": {partitions + "INSERT INTO orders SELECT md5(i::text)::uuid, i % 3" + shuffled, countUp, true},
		"flushes": {
			uuids, "!UPDATE orders SET n = n + (current_setting('backend_flush_after') = '2MB')::int", true,
		},
		"join": {uuids, "!UPDATE orders AS found SET n = n + keys FROM (SELECT 1) parts (keys)", true},
		"delete": {
			uuids + "UPDATE orders SET n = 1; INSERT INTO orders SELECT md5(i || 'x')::uuid" + shuffled,
			"!DELETE FROM orders WHERE n = 0", true,
		},
		"unique index": {
			indexedBy("text", "id", "i") + "ALTER TABLE orders RENAME id TO \"Order's\"; ANALYZE orders", countUp, true,
		},
		"key in a child too": {
			uuids + "CREATE TABLE child () INHERITS (orders);" +
				"WITH gone AS (DELETE FROM orders WHERE id < '10000000000000000000000000000000' RETURNING 1) " +
				"INSERT INTO child SELECT * FROM orders WHERE id > '80000000000000000000000000000000' " +
				"LIMIT (SELECT count(*) FROM gone); ANALYZE orders",
			countUp, false,
		},
		"equal keys": {
			"CREATE TYPE amount AS (value numeric);" +
				indexedBy("amount", "id record_image_ops", "ROW(round(i / 2, i % 2))::amount"),
			countUp, false,
		},
		"index's collation": {indexedBy("text", `id COLLATE "C"`, "i"), countUp, false},
		"small":             {strings.ReplaceAll(uuids, "900", "1"), countUp, false},
		"in order": {
			strings.ReplaceAll(scattered("text", "to_char(i, '0000')"), "md5(i || 'x')", "i"), countUp, false,
		},
		"array":   {scattered("int[]", "ARRAY[i % 7, i]"), countUp, false},
		"numbers": {uuids + "CREATE SEQUENCE s;", "!UPDATE orders SET n = n + sign(nextval('s'))", false},
		"role":    {uuids + "ALTER TABLE orders OWNER TO pg_monitor;", "SET ROLE pg_monitor;" + countUp, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, listed := newDatabase(t), false
			files := []string{c.table, strings.ReplaceAll(c.work, "!", "\n"+mark)}
			result, err := d.stepwise(files, slowly, d.onceListed(func() { listed = true })).Migrate(t.Context())
			require.NoError(t, err)
			require.Len(t, result.Work.Finished, 1)
			require.Equal(t, c.listed, listed)
			require.Equal(t, "1:2200", d.counts())
			d.requireNoWork()
		})
	}
}

// A batch is at most one part, so small parts would make the work crawl, and a huge one is slow to read.
func TestPartsAreOfAUsefulSizeHoweverThePartitionsAreFilled(t *testing.T) {
	t.Parallel()
	d, sizes := withLittleWAL(t)(t), ""
	const table = `CREATE TABLE orders (id uuid, kind int, n int DEFAULT 0, filler text DEFAULT repeat('x', 100),
			PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
		DO $$ BEGIN FOR i IN 0..199 LOOP
			EXECUTE format('CREATE TABLE orders_%s PARTITION OF orders FOR VALUES IN (%1$s)', i);
		END LOOP; END $$;
		INSERT INTO orders SELECT md5(i::text)::uuid, CASE WHEN i > 120000 THEN i % 200 ELSE 0 END
			FROM generate_series(1, 200000) i;
		ANALYZE orders;`
	measure := d.onceListed(func() {
		sizes = d.text("SELECT count(*) < 100 AND max(array_length(keys, 1)) < 12000 FROM " + listTable)
	})
	_, err := d.stepwise([]string{table, countUp}, measure).Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, "t", sizes)
	require.Equal(t, "1:200000", d.counts())
}

func TestListedRowsAreChangedOnceWhereverTheyMove(t *testing.T) {
	t.Parallel()
	newDatabase := withLittleWAL(t)
	pgclients.Each(t, func(t *testing.T, client pgclients.Client) {
		t.Parallel()
		d, moved := newDatabase(t), false
		d.driver = client.Open(t, d.url)
		move := d.onceListed(func() { d.text("CLUSTER orders USING orders_pkey"); moved = true })
		_, err := d.stepwise([]string{uuids, countUp}, slowly, move).Migrate(t.Context())
		require.NoError(t, err)
		require.True(t, moved)
		require.Equal(t, "1:2200", d.counts())
	})
}

func TestListedWorkNamesTheRowAndGoesOnOnceMended(t *testing.T) {
	t.Parallel()
	d := withLittleWAL(t)(t)
	const bad = "c4ca4238-a0b9-2382-0dcc-509a6f75849b"
	failing := mark + "UPDATE orders SET n = n + 1 / (id <> '" + bad + "')::int"
	_, err := d.stepwise([]string{uuids, failing}).Migrate(t.Context())
	require.ErrorContains(t, err, "at the row with (id)=("+bad+")")

	d.text("CREATE TABLE kept AS TABLE " + listTable + "; DELETE FROM " + listTable)
	_, err = d.stepwise([]string{uuids, failing}).Migrate(t.Context())
	require.ErrorContains(t, err, `keys are missing from "public"."`+listTable)

	d.text("INSERT INTO " + listTable + " TABLE kept")
	_, err = d.stepwise([]string{uuids, countUp}).Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:2200", d.counts())
	d.requireNoWork()
}

// This character comes back from UTF-8 as another.
func TestKeysInAnotherEncodingAreAllFound(t *testing.T) {
	t.Parallel()
	first := withLittleWAL(t)(t)
	first.text("CREATE DATABASE japanese TEMPLATE template0 ENCODING 'EUC_JP' LOCALE 'C'")
	d := databaseAt(t, strings.Replace(first.url, "/"+first.text("SELECT current_database()"), "/japanese", 1))
	table := scattered("text", `i || CASE i WHEN 1234 THEN convert_from('\xadf0', 'EUC_JP') ELSE '' END`)
	_, err := d.stepwise([]string{table, countUp}).Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, "1:2200", d.counts())
}

func TestAKeyThatDoesNotSurviveAsTextStopsTheWork(t *testing.T) {
	t.Parallel()
	const (
		lost = "a key would read back as another value: "

		// This character comes back from UTF-8 as another.
		twin = `convert_from('\xadf0', 'EUC_JP')`
		// This is printed without its brackets.
		query = "(i || ' & (b & c)')::tsquery"
	)
	first := withLittleWAL(t)(t)
	for name, c := range map[string]struct{ encoding, table, refusal string }{
		"latin":    {"LATIN1", scattered(`text COLLATE "POSIX"`, "'é' || i"), ""},
		"ascii":    {"SQL_ASCII", scattered("varchar(9)", "'é' || i"), ""},
		"bytes":    {"SQL_ASCII", scattered("text", "chr(233) || i"), "invalid byte sequence"},
		"japanese": {"EUC_JP", scattered("text", "'あ' || i"), ""},
		"twins":    {"EUC_JP", scattered("text", twin+" || i"), lost + "≒999"},
		"query":    {"UTF8", scattered("tsquery", query), lost},
		"listed":   {"UTF8", scattered("tsquery", "CASE i WHEN 7 THEN "+query+" ELSE (i || '&b&c&d')::tsquery END"), lost},
	} {
		first.text("CREATE DATABASE " + name + " TEMPLATE template0 LOCALE 'C' ENCODING " + c.encoding)
		d := databaseAt(t, strings.Replace(first.url, "/"+first.text("SELECT current_database()"), "/"+name, 1))
		if _, err := d.stepwise([]string{c.table, countUp}).Migrate(t.Context()); c.refusal == "" {
			require.NoError(t, err, name)
			require.Equal(t, "1:2200", d.counts(), name)
		} else {
			require.ErrorContains(t, err, c.refusal, name)
			require.Equal(t, "0:2200", d.counts(), name)
		}
	}
}

func TestUsersTableIsNotTakenForTheList(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	const own = "CREATE TABLE pawl_migrations_list AS SELECT 'mine' AS keys;"
	_, err := d.stepwise([]string{orders + own, countUp}).Migrate(t.Context())
	require.NoError(t, err)
	require.Equal(t, "mine", d.text("TABLE pawl_migrations_list"))
}

func TestOnlyWritersMayReadTheList(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.leave(orders+"GRANT SELECT ON pawl_migrations TO PUBLIC, pg_monitor;"+
		"GRANT UPDATE ON pawl_migrations TO pg_signal_backend", countUp)
	for role, want := range map[string]string{"public": "tf", "pg_monitor": "tf", "pg_signal_backend": "tt"} {
		require.Equal(t, want, d.text("SELECT concat(has_table_privilege('"+role+"', 'pawl_migrations_work', 'SELECT'), "+
			"has_table_privilege('"+role+"', '"+listTable+"', 'SELECT'))"), role)
	}
}

// A build that knows only the first format would not see the list in the cursor, and would change rows again.
func TestListedWorkHasAFormatOfItsOwn(t *testing.T) {
	t.Parallel()
	d := withLittleWAL(t)(t)
	const formats = "SELECT string_agg(format::text, ' ' ORDER BY id) FROM pawl_migrations_work"
	_, err := d.stepwise([]string{uuids, mark + "UPDATE orders SET n = n / n;\n" + countUp}).Migrate(t.Context())
	require.ErrorContains(t, err, "division by zero")
	require.Equal(t, "2 1", d.text(formats))

	d.leave(uuids, mark+"UPDATE orders SET n = n;\n"+countUp)
	require.Equal(t, "2 1", d.text(formats))
}

func TestListingThatOutlastsTheLeaseIsStillRunning(t *testing.T) {
	t.Parallel()
	d := withLittleWAL(t)(t)
	files := []string{uuids, countUp}
	onlooker := d.leave(files...)
	holder := databaseAt(t, d.url)
	holder.text("BEGIN; LOCK TABLE " + listTable + " IN SHARE MODE")
	done := make(chan error, 1)
	go func() {
		_, err := d.stepwise(files, engine.WithIdleTimeout(time.Second)).Work(t.Context())
		done <- err
	}()
	require.Eventually(t, func() bool {
		return d.text(`SELECT count(*) FROM pawl_migrations_work JOIN pg_locks USING (pid)
			WHERE NOT granted AND lease_until < now()`) == "1"
	}, time.Minute, 10*time.Millisecond)

	result, err := onlooker.TryWork(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, "running", result.Left[0].State)
	holder.text("COMMIT")
	require.NoError(t, <-done)
	require.Equal(t, "1:2200", d.counts())
}

// The list table and this cursor are a stored format.
func TestStoredListGoesOn(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	m := d.leave(orders, countUp)
	d.text(`DROP TABLE ` + listTable + `;
		CREATE TABLE ` + listTable + ` (job BIGINT, part BIGINT, keys TEXT[] NOT NULL, PRIMARY KEY (job, part));
		INSERT INTO ` + listTable + ` SELECT id, part, keys::text[] FROM pawl_migrations_work,
			(VALUES (1, '{{9}}'), (2, '{{4},{7},{2}}'), (3, '{{5}}')) parts (part, keys);
		UPDATE pawl_migrations_work SET format = 2, cursor = '{"end":["3000"],"list":{"parts":3,"part":2,"done":1}}'`)
	_, err := m.Work(t.Context())
	require.NoError(t, err)
	require.Equal(t, "{2,5,7}", d.text("SELECT array_agg(id ORDER BY id) FROM orders WHERE n = 1"))
}
