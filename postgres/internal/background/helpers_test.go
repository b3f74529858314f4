package background_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

const (
	mark = "-- pawl:background\n"

	// orders is just too big for a marked statement to run in place.
	orders = `CREATE TABLE orders (id bigint PRIMARY KEY, email text, n int NOT NULL DEFAULT 0);
		INSERT INTO orders SELECT i, 'User' || i FROM generate_series(1, 3000) i;`

	countUp  = mark + "UPDATE orders SET n = n + 1;\n"
	backfill = "ALTER TABLE orders ADD mail text;\n" + mark + "UPDATE orders SET mail = lower(email), n = n + 1;\n" +
		mark + "CREATE UNIQUE INDEX orders_mail ON orders (mail);\n" + mark + "ALTER TABLE orders ALTER mail SET NOT NULL;\n"
)

// database is a test's own, with a driver for pawl and a connection to look at it.
type database struct {
	t      *testing.T
	url    string
	driver driver.Driver

	mu   sync.Mutex
	conn *pgx.Conn
}

func newDatabase(t *testing.T) *database { return databaseAt(t, pgtest.Database(t)) }

func databaseAt(t *testing.T, url string) *database {
	return &database{t: t, url: url, driver: pgclients.Pgx.Open(t, url), conn: pgclients.Connect(t, url)}
}

// text returns the first value of the last statement's result.
func (d *database) text(statements string) string {
	d.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	results, err := d.conn.PgConn().Exec(context.Background(), statements).ReadAll()
	require.NoError(d.t, err)
	if last := results[len(results)-1]; len(last.Rows) > 0 && len(last.Rows[0]) > 0 {
		return string(last.Rows[0][0])
	}
	return ""
}

// counts says how often the rows of orders have been changed, as in "0:1000 1:2000".
func (d *database) counts() string {
	d.t.Helper()
	return d.text("SELECT string_agg(n || ':' || count, ' ' ORDER BY n) " +
		"FROM (SELECT n, count(*) FROM orders GROUP BY n) counted")
}

// contents describes everything in a schema but pawl's version table, rows included, without the schema's name.
func (d *database) contents(schema string) string {
	d.t.Helper()
	return strings.ReplaceAll(d.text(`WITH own (id, name, kind, options) AS (SELECT oid, relname, relkind, reloptions
		FROM pg_class WHERE relnamespace = '`+schema+`'::regnamespace AND relname !~ '(migrations|schema_version)(_pkey)?$')
	SELECT string_agg(line, E'\n' ORDER BY line) FROM own, LATERAL (
		SELECT concat_ws(' ', name, kind, options, (SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = id))
		UNION ALL SELECT concat_ws(' ', name, attname, attnotnull) FROM pg_attribute WHERE attrelid = id AND attnum > 0
		UNION ALL SELECT concat_ws(' ', pg_get_indexdef(id), indisvalid, indisprimary, indimmediate)
			FROM pg_index WHERE indexrelid = id
		UNION ALL SELECT concat_ws(' ', name, conname, pg_get_constraintdef(k.oid), convalidated, conparentid <> 0,
			-- On PostgreSQL 18, a partition that is given a primary key counts its NOT NULL as its own too.
			conislocal OR contype = 'n' AND (SELECT relispartition FROM pg_class WHERE oid = id))
			FROM pg_constraint k WHERE conrelid = id
		UNION ALL SELECT name || ' has triggers: ' || count(*) FROM pg_trigger WHERE tgrelid = id
		UNION ALL SELECT name || ' has rows: ' || (xpath('//md5/text()', query_to_xml(format(
			'SELECT md5(coalesce(string_agg(t::text, '' '' ORDER BY t::text), '''')) FROM %s t',
				id::regclass), false, true, '')))[1]
			WHERE kind = 'r') lines (line)`), schema+".", "")
}

func filesOf(texts []string) source.Source {
	files := map[string]string{}
	for i, text := range texts {
		files[fmt.Sprintf("%04d_step.sql", i+1)] = text
	}
	return source.Memory(files)
}

func (d *database) stepwise(texts []string, options ...engine.Option) *stepwise.Migrator {
	d.t.Helper()
	m, err := stepwise.New(d.driver, filesOf(texts), options...)
	require.NoError(d.t, err)
	return m
}

func (d *database) sqlqueue(texts []string, options ...engine.Option) *sqlqueue.Migrator {
	d.t.Helper()
	m, err := sqlqueue.New(d.driver, filesOf(texts), options...)
	require.NoError(d.t, err)
	return m
}

// leave applies files under stepwise, and leaves their work undone.
func (d *database) leave(texts ...string) *stepwise.Migrator {
	d.t.Helper()
	m := d.stepwise(texts, engine.WithBackground())
	result, err := m.Migrate(d.t.Context())
	require.NoError(d.t, err)
	require.NotEmpty(d.t, result.Work.Left)
	return m
}

func (d *database) requireNoWork() {
	d.t.Helper()
	require.Empty(d.t, d.text("SELECT relname FROM pg_class WHERE relname ~ '_work$|^pawl_list_'"), "a table is left")
	d.requireNothingHalfDone()
}

func (d *database) requireNothingHalfDone() {
	d.t.Helper()
	require.Empty(d.t, d.text(`SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid
		UNION ALL SELECT conname FROM pg_constraint WHERE conname LIKE 'pawl\_job%'`))
}

// onProgress calls a function for each WorkProgress.
func onProgress(listen func(engine.WorkProgress)) engine.Option {
	return engine.WithEvents(func(event engine.Event) {
		if progress, ok := event.(engine.WorkProgress); ok {
			listen(progress)
		}
	})
}
