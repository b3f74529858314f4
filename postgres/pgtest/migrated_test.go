package pgtest_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	neturl "net/url"
	"os"
	"runtime"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

// stamped is a table whose row tells one build of a template from another.
const stamped = "CREATE TABLE IF NOT EXISTS builds AS SELECT gen_random_uuid() AS id;"

func buildOf(t *testing.T, url string) string {
	return pgclients.Text(t, url, "SELECT id FROM builds")
}

func oneFile(sql string) source.Source {
	return source.Memory(map[string]string{"0001_a.sql": sql})
}

func TestMigratedBuildsOnceForTestsThatStartTogether(t *testing.T) {
	t.Parallel()
	src := oneFile(stamped + "SELECT '" + rand.Text() + "'")
	urls := make([]string, 4)
	var all sync.WaitGroup
	for i := range urls {
		all.Go(func() { urls[i] = pgtest.Migrated(t, sqlqueue.New, src) })
	}
	all.Wait()
	build := buildOf(t, urls[0])
	pgclients.Exec(t, urls[0], "DROP TABLE builds")
	for _, url := range urls[1:] {
		require.Equal(t, build, buildOf(t, url))
	}
}

// This test is not parallel, so that two calls in a row make the next one guess wrong.
func TestMigratedFollowsTheFilesAndTheOptions(t *testing.T) {
	first := buildOf(t, pgtest.Migrated(t, stepwise.New, oneFile(stamped)))
	require.Equal(t, first, buildOf(t, pgtest.Migrated(t, stepwise.New, oneFile(stamped))))
	for _, url := range []string{
		pgtest.Migrated(t, stepwise.New, oneFile(stamped+"SELECT 1")),
		pgtest.Migrated(t, stepwise.New, oneFile(stamped), stepwise.WithTable("versions")),
		pgtest.Migrated(t, stepwise.New, oneFile(stamped), pgtest.WithSetup("CREATE SCHEMA extra")),
	} {
		require.NotEqual(t, first, buildOf(t, url))
	}

	template := source.Memory(map[string]string{"schema.sql": stamped})
	require.Equal(t,
		buildOf(t, pgtest.Migrated(t, mapbroker.New, template)), buildOf(t, pgtest.Migrated(t, mapbroker.New, template)))
}

func TestMigratedFollowsTheURLsParameters(t *testing.T) {
	src := oneFile("CREATE TABLE modes AS SELECT current_setting('application_name') AS name;")
	pgtest.Migrated(t, stepwise.New, src)
	server, err := neturl.Parse(os.Getenv("TEST_POSTGRES_URL"))
	require.NoError(t, err)
	parameters := server.Query()
	parameters.Set("application_name", "other")
	server.RawQuery = parameters.Encode()
	t.Setenv("TEST_POSTGRES_URL", server.String())
	require.Equal(t, "other", pgclients.Text(t, pgtest.Migrated(t, stepwise.New, src), "SELECT name FROM modes"))
}

func TestMigratedFollowsTheSessionsSettings(t *testing.T) {
	server := pgtest.New(t).URL()
	t.Setenv("TEST_POSTGRES_URL", server)
	src := oneFile(`CREATE TABLE seen AS SELECT
		concat_ws(' ', current_setting('TimeZone'), current_setting('work_mem'), current_setting('app.mode', true)) AS s;`)
	seen := func() string { return pgclients.Text(t, pgtest.Migrated(t, stepwise.New, src), "SELECT s FROM seen") }
	seen()
	t.Setenv("PGTZ", "Asia/Tokyo")
	require.Contains(t, seen(), "Asia/Tokyo")
	t.Setenv("PGOPTIONS", "-c work_mem=7MB")
	require.Contains(t, seen(), "7MB")
	pgclients.Exec(t, server, "ALTER ROLE CURRENT_USER SET app.mode = 'other'")
	require.Contains(t, seen(), "other")
}

func TestMigratedKeepsWhatMigrationsDoToTheDatabase(t *testing.T) {
	server := pgtest.New(t).URL()
	t.Setenv("TEST_POSTGRES_URL", server)
	pgclients.Exec(t, server, `CREATE ROLE "App"; CREATE ROLE staff; CREATE ROLE boss`)
	const properties = `SELECT concat_ws(' ', datdba::regrole, datconnlimit, datacl, shobj_description(oid, 'pg_database'),
		ARRAY(SELECT setrole::regrole || setconfig::text FROM pg_db_role_setting WHERE setdatabase = d.oid ORDER BY 1))
		FROM pg_database d WHERE datname = current_database()`
	for _, change := range []string{
		`ALTER ROLE "App" IN DATABASE @ SET search_path = "My Schema", public;
			ALTER ROLE "App" IN DATABASE @ SET role = staff; ALTER DATABASE @ SET app.mode = 'a=b'`,
		`CREATE TEXT SEARCH CONFIGURATION ours (COPY = simple);
			ALTER DATABASE @ SET default_text_search_config = 'public.ours'`,
		`REVOKE CONNECT ON DATABASE @ FROM PUBLIC; GRANT CREATE ON DATABASE @ TO staff WITH GRANT OPTION;
			SET ROLE staff; GRANT CREATE ON DATABASE @ TO "App"; RESET ROLE`,
		"ALTER DATABASE @ OWNER TO boss; ALTER DATABASE @ CONNECTION LIMIT 9", "COMMENT ON DATABASE @ IS 'Our\nshop'",
	} {
		sql := "DO $do$ BEGIN EXECUTE replace($$" + change + "$$, '@', current_database()); END $do$"
		direct := pgtest.Database(t)
		pgclients.Exec(t, direct, sql)
		copied := pgtest.Migrated(t, stepwise.New, oneFile(sql))
		require.Equal(t, pgclients.Text(t, direct, properties), pgclients.Text(t, copied, properties))
	}
}

func BenchmarkMigrated(b *testing.B) {
	src := oneFile(stamped)
	pgtest.Migrated(b, stepwise.New, src)
	for b.Loop() {
		pgtest.Migrated(b, stepwise.New, src)
	}
}

func TestMigratedKeepsGoMigrationsAndDatabaseSettings(t *testing.T) {
	t.Parallel()
	src := oneFile(`DO $$ BEGIN
		EXECUTE format('ALTER DATABASE %I SET search_path = public, "My Schema"', current_database());
		EXECUTE format('ALTER DATABASE %I SET app.mode = ''a=b''', current_database()); END $$`)
	inGo := stepwise.WithGo(2, "go", func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, stamped)
		return err
	}, nil)
	url := pgtest.Migrated(t, stepwise.New, src, inGo, pgtest.WithClient(pgxdriver.FromDB))
	require.NotEmpty(t, buildOf(t, url))
	require.Equal(t, `public, "My Schema"`, pgclients.Text(t, url, "SHOW search_path"))
	require.Equal(t, "a=b", pgclients.Text(t, url, "SHOW app.mode"))
}

func TestMigratedNeverTakesOneGoFunctionForAnother(t *testing.T) {
	t.Parallel()
	src := source.Memory(map[string]string{
		"1_a.sql": stamped + "CREATE TABLE t (n int);", "3_c.sql": "UPDATE t SET n = n * 10;",
	})
	builds := map[string]bool{}
	for n, want := range []string{"0", "10"} {
		url := pgtest.Migrated(t, stepwise.New, src, stepwise.WithGo(2, "seed", func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO t VALUES ($1)", n)
			return err
		}, nil))
		require.Equal(t, want, pgclients.Text(t, url, "SELECT n FROM t"))
		builds[buildOf(t, url)] = true
	}
	require.Len(t, builds, 1, "what comes before the function is still shared")
}

func TestMigratedRunsAGoMigrationInBatches(t *testing.T) {
	t.Parallel()
	fill := stepwise.WithBatches(2, "fill", "t", func(ctx context.Context, tx pgx.Tx, batch driver.Batch) error {
		_, err := tx.Exec(ctx, "UPDATE t SET n = 7 WHERE "+batch.Where)
		return err
	}, nil)
	src := oneFile("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1);")
	require.Equal(t, "7", pgclients.Text(t, pgtest.Migrated(t, stepwise.New, src, fill), "SELECT n FROM t"))
}

// failing keeps the message with which a test would have failed.
type failing struct {
	testing.TB
	message string
}

func (f *failing) Fatalf(format string, args ...any) {
	f.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestMigratedKeepsNoHalfBuiltTemplate(t *testing.T) {
	if os.Getenv("TEST_POSTGRES_URL") == "" {
		t.Skip("this test needs PostgreSQL: set TEST_POSTGRES_URL")
	}
	t.Parallel()
	src := source.Memory(map[string]string{"1_a.sql": stamped, "2_b.sql": "SELECT 1/0"})
	for range 2 {
		test := &failing{TB: t}
		var running sync.WaitGroup
		running.Go(func() { pgtest.Migrated(test, stepwise.New, src) })
		running.Wait()
		require.Contains(t, test.message, "2_b.sql:1")
	}
}

func ExampleMigrated() {
	// This is a test in a file of your own.
	_ = func(t *testing.T) {
		t.Parallel()
		db, err := sql.Open("pgx", pgtest.Migrated(t, sqlqueue.New, source.Dir("../migrations")))
		require.NoError(t, err)
		defer db.Close()
		_, err = db.ExecContext(t.Context(), "INSERT INTO users (email) VALUES ('ada@example.com')")
		require.NoError(t, err)
	}
}
