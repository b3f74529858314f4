//go:build unix

package faults

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
)

// Statements for migrations. They use sequences, which a rollback leaves alone.
const (
	// barrier runs until the test calls openBarrier.
	barrier = "DO $$ BEGIN WHILE NOT (SELECT is_called FROM rig.barrier) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$;\n"

	countAttempt = "SELECT nextval('rig.attempts');\n"
	addColumn    = "ALTER TABLE orders ADD COLUMN note text;\n"
)

const (
	freshTables = `DROP SCHEMA public CASCADE; CREATE SCHEMA public;
		CREATE TABLE orders (id int, total int);
		INSERT INTO orders SELECT n, n FROM generate_series(1, 100) n;
		SELECT setval('rig.barrier', 1, false)`

	// ofPawl picks pawl's connections from pg_stat_activity.
	ofPawl = "datname = current_database() AND application_name = 'pawl'"
)

// database has an application's table, orders, and watches pawl from outside.
type database struct {
	t *testing.T

	// url is the one for pawl, and adminURL for everyone else.
	url, adminURL string
	admin         *pgxpool.Pool
}

func newDatabase(t *testing.T) *database { return databaseAt(t, pgtest.Database(t)) }

// ownServer is for a test that needs settings, or harms the server.
func ownServer(t *testing.T, options ...pgtest.Option) *pgtest.Server {
	pgtest.Database(t) // This skips the test wherever the others are skipped.
	return pgtest.New(t, options...)
}

func databaseOn(t *testing.T, server *pgtest.Server) *database {
	url, err := server.CreateDatabase(t.Context())
	require.NoError(t, err)
	return databaseAt(t, url)
}

func databaseAt(t *testing.T, url string) *database {
	d := watch(t, url)
	d.exec("CREATE SCHEMA rig; CREATE SEQUENCE rig.barrier; CREATE SEQUENCE rig.attempts;" + freshTables)
	return d
}

func watch(t *testing.T, url string) *database {
	admin, err := pgxpool.New(context.Background(), url)
	require.NoError(t, err)
	t.Cleanup(admin.Close)
	return &database{t: t, url: asPawl(url), adminURL: url, admin: admin}
}

func asPawl(url string) string {
	if strings.Contains(url, "?") {
		return url + "&application_name=pawl"
	}
	return url + "?application_name=pawl"
}

// in has failures reported to a subtest.
func (d *database) in(t *testing.T) *database {
	sub := *d
	sub.t = t
	return &sub
}

// install migrates with nothing in the way.
func (d *database) install(p policy, migrations ...string) {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	result, err := p.build(d.t, pgxdriver.New(d.admin), migrations).migrate(ctx)
	require.NoError(d.t, err, "an undisturbed start")
	require.EqualValues(d.t, len(migrations)+1, result.To)
}

// owner returns the URL of a role that owns the tables and has no other privilege.
func (d *database) owner(settings ...string) string {
	role, url := pgtest.Role(d.t, d.adminURL)
	d.exec(fmt.Sprintf(`GRANT ALL ON SCHEMA public, rig TO %[1]s; GRANT ALL ON ALL SEQUENCES IN SCHEMA rig TO %[1]s;
		DO $$ DECLARE object text; BEGIN FOR object IN
			SELECT 'TABLE ' || oid::regclass FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p')
			UNION ALL SELECT 'ROUTINE ' || oid::regprocedure FROM pg_proc WHERE pronamespace = 'public'::regnamespace
		LOOP EXECUTE 'ALTER ' || object || ' OWNER TO %[1]s'; END LOOP; END $$`, role))
	for _, setting := range settings {
		d.exec("ALTER ROLE " + role + " SET " + setting)
	}
	return asPawl(url)
}

func (d *database) exec(statements string) {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := d.admin.Exec(ctx, statements)
	require.NoError(d.t, err)
}

func (d *database) text(expression string) string {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var text string
	require.NoError(d.t,
		d.admin.QueryRow(ctx, "SELECT coalesce(("+expression+")::text, '')", pgx.QueryExecModeExec).Scan(&text))
	return text
}

func (d *database) number(expression string) int {
	d.t.Helper()
	n, err := strconv.Atoi(d.text(expression))
	require.NoError(d.t, err)
	return n
}

func (d *database) exists(rows string) bool {
	d.t.Helper()
	return d.text("EXISTS (SELECT FROM "+rows+")") == "true"
}

func (d *database) await(what, rows string) {
	d.t.Helper()
	eventually(d.t, what, func() bool { return d.exists(rows) })
}

func (d *database) version(p policy) int {
	d.t.Helper()
	if d.text("to_regclass('"+p.table+"')") == "" {
		return 0
	}
	return d.number("SELECT coalesce(max(v), 0) FROM (" + p.versions + ") recorded (v)")
}

func (d *database) attempts() int {
	return d.number("SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM rig.attempts")
}

func (d *database) awaitBarrier() {
	d.t.Helper()
	d.await("a migration reaches the barrier",
		"pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")
}

func (d *database) openBarrier() { d.exec("SELECT setval('rig.barrier', 1, true)") }

// locks lists pawl's, and any advisory lock, since a pooler may have passed the
// connection that holds it to another client.
func (d *database) locks() string {
	return d.text(`SELECT string_agg(DISTINCT concat_ws(' ', locktype, mode, state), ', ')
		FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE datname = current_database() AND (application_name = 'pawl' OR locktype = 'advisory')`)
}

func (d *database) awaitNoLocks() {
	d.t.Helper()
	var left string
	defer func() {
		if left != "" {
			d.t.Log("left: " + left)
		}
	}()
	eventually(d.t, "no lock is left", func() bool { left = d.locks(); return left == "" })
}

// transaction is one of the application's, left open.
type transaction struct {
	t    *testing.T
	conn *pgx.Conn
	pid  int64
}

func (d *database) begin(statements string) transaction {
	d.t.Helper()
	conn := pgclients.Connect(d.t, d.adminURL)
	tx := transaction{d.t, conn, int64(conn.PgConn().PID())}
	require.NoError(d.t, tx.exec("BEGIN;"+statements))
	return tx
}

func (tx transaction) exec(statements string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := tx.conn.Exec(ctx, statements)
	return err
}

// commit fails if anybody has ended or cancelled the transaction.
func (tx transaction) commit() {
	tx.t.Helper()
	require.NoError(tx.t, tx.exec("SELECT; COMMIT"))
}

func address(t *testing.T, url string) string {
	config, err := pgx.ParseConfig(url)
	require.NoError(t, err)
	return fmt.Sprint(config.Host, ":", config.Port)
}
