package verify_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/stepwise"
	"github.com/pawlmigrate/pawl/verify"
)

func deploy(t *testing.T, url, policy string, release files) {
	migrator, err := policies[policy].Open(pgclients.Pgx.Open(t, url), release.source(policy))
	require.NoError(t, err)
	_, err = migrator.Migrate(t.Context())
	require.NoError(t, err)
}

func driftText(t *testing.T, config verify.Config, url string, ignore ...string) string {
	report, err := verify.Drift(t.Context(), config, url, ignore...)
	require.NoError(t, err)
	var text strings.Builder
	require.NoError(t, report.WriteText(&text))
	assert.Equal(t, strings.Contains(text.String(), "No differences"), report.OK())
	return text.String()
}

func TestDriftComparesAtTheRecordedVersionAndOnlyReads(t *testing.T) {
	t.Parallel()
	const first = jobsTable + "CREATE INDEX by_title ON jobs (title); CREATE TABLE events (n int) PARTITION BY LIST (n);"
	url := pgtest.Database(t)
	config := configFor(t, "sqlqueue", numbered(first, "ALTER TABLE jobs ADD note text;"))
	_, err := verify.Drift(t.Context(), config, url)
	require.ErrorIs(t, err, engine.ErrSchemaMissing)

	deploy(t, url, "sqlqueue", numbered(first))
	reader, readerURL := pgtest.Role(t, url)
	pgclients.Exec(t, url, "GRANT SELECT ON async_schema_migrations TO "+reader+
		"; ALTER ROLE "+reader+" SET default_transaction_read_only = on")
	assert.Equal(t, "No differences from what the files build at version 1.\n", driftText(t, config, readerURL))

	pgclients.Exec(t, url, `DROP INDEX by_title; ALTER TABLE jobs ALTER title SET NOT NULL, ADD hotfix int;
		CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1)`)
	assert.Equal(t, `changed column public.jobs.title
  files:    text
  database: text NOT NULL
missing index public.by_title
  files:    USING btree (title)
extra column public.jobs.hotfix
  database: integer
3 differences from what the files build at version 1.
`, driftText(t, config, readerURL, "events_*"))
	assert.Contains(t, driftText(t, config, readerURL), "extra table public.events_1")
}

func TestDriftOfANewerOrOlderDatabaseNeedsItsRelease(t *testing.T) {
	t.Parallel()
	v1 := files{"schema.sql": "CREATE TABLE IF NOT EXISTS __PREFIX__state (key text);"}
	v2 := files{
		"schema.sql": v1["schema.sql"] + "CREATE TABLE IF NOT EXISTS __PREFIX__log ();", "migrations/002.sql": "SELECT 1;",
	}
	buildsByPolicy := map[string][2]files{
		"mapbroker": {v1, v2}, "sqlqueue": {numbered(jobsTable, "CREATE TABLE more ();"), numbered(jobsTable)},
	}
	for policy, builds := range buildsByPolicy {
		url := pgtest.Database(t)
		deploy(t, url, policy, builds[0])
		_, err := verify.Drift(t.Context(), configFor(t, policy, builds[1]), url)
		require.ErrorContains(t, err, "give the release that has it")
		assert.Contains(t, driftText(t, configFor(t, policy, builds[1], builds[0]), url), "No differences")
	}
}

func TestDriftFollowsWhatStepwiseHasApplied(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	applied := files{
		"1_jobs.sql": jobsTable,
		"9_late.sql": "CREATE TABLE late ();",
		"R_ids.sql":  "CREATE OR REPLACE VIEW ids AS SELECT id FROM jobs;",
	}
	deploy(t, url, "stepwise", applied)
	pgclients.Exec(t, url, "CREATE TABLE goose_db_version (id serial PRIMARY KEY, version_id bigint, is_applied boolean)")

	now := applied.with("5_between.sql", "CREATE TABLE between_them ();").
		with("R_more.sql", "CREATE OR REPLACE VIEW more AS TABLE between_them;")
	now = now.with("R_ids.sql", "CREATE OR REPLACE VIEW ids AS SELECT id, title FROM jobs;")
	text := driftText(t, configFor(t, "stepwise", now), url)
	assert.Contains(t, text, "No differences from what the files build at version 9.\n")
	assert.Contains(t, text, "R_ids.sql is pending")
}

func TestDriftComparesWithFilesThatLackAnOlderMigration(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	applied := files{"1_a.sql": jobsTable, "2_b.sql": "CREATE TABLE b ();", "3_c.sql": "CREATE TABLE c ();"}
	deploy(t, url, "stepwise", applied)

	const note = "migrations that the files lack, such as 2,"
	lacking := files{"1_a.sql": applied["1_a.sql"], "3_c.sql": applied["3_c.sql"]}
	text := driftText(t, configFor(t, "stepwise", lacking), url)
	assert.Contains(t, text, "extra table public.b\n")
	assert.Contains(t, text, note)

	squashed := lacking.with("1_a.sql", jobsTable+applied["2_b.sql"])
	assert.Contains(t, driftText(t, configFor(t, "stepwise", squashed), url), "No differences")

	text = driftText(t, configFor(t, "stepwise", lacking, applied), url)
	assert.Contains(t, text, "No differences")
	assert.NotContains(t, text, note)
}

func TestDriftSeesThroughADumpAndRestore(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE jobs (state varchar(9) CHECK (%s)); CREATE INDEX ON jobs (state) WHERE %[1]s;"
	written := numbered(fmt.Sprintf(table, "state IN ('it''s', 'b')"))
	url := pgtest.Database(t)
	deploy(t, url, "sqlqueue", written)
	dumped := pgclients.Text(t, url,
		"SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint WHERE conname = 'jobs_state_check'")
	pgclients.Exec(t, url, "DROP TABLE jobs;"+fmt.Sprintf(table, dumped))
	assert.Contains(t, driftText(t, configFor(t, "sqlqueue", written), url), "No differences")
}

func TestDriftLeavesOutTheTableThatWasAdopted(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	pgclients.Exec(t, url, jobsTable+`CREATE TABLE stray ();
		CREATE TABLE history (id serial PRIMARY KEY, version_id bigint NOT NULL, is_applied boolean NOT NULL,
			tstamp timestamp DEFAULT now());
		INSERT INTO history (version_id, is_applied) VALUES (0, true), (1, true)`)
	config := configFor(t, "stepwise", files{"1_jobs.sql": "-- +goose Up\n" + jobsTable})
	migrator, err := stepwise.New(pgclients.Pgx.Open(t, url), config.Source, stepwise.WithAdoptedTable("history"))
	require.NoError(t, err)
	_, err = migrator.Adopt(t.Context(), nil)
	require.NoError(t, err)
	assert.Equal(t, "extra table public.stray\n1 difference from what the files build at version 1.\n",
		driftText(t, config, url))
}

func TestDriftOfOneTenantLeavesOutTheOthers(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	pgclients.Exec(t, url, "CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE b.other (); CREATE TABLE public.shared ()")
	tenant := url + "&search_path=a"
	deploy(t, tenant, "sqlqueue", numbered(jobsTable))
	pgclients.Exec(t, url, "CREATE TABLE a.stray ()")
	assert.Equal(t, "extra table a.stray\n1 difference from what the files build at version 1.\n",
		driftText(t, configFor(t, "sqlqueue", numbered(jobsTable)), tenant))
}

func TestDriftFollowsAnySearchPath(t *testing.T) {
	t.Parallel()
	for schema, path := range map[string]string{
		"tenant-1": "tenant-1", "7up": "7up,public", "select": "select", "o'brien; --": `"o'brien;%20--"`,
	} {
		url := pgtest.Database(t)
		pgclients.Exec(t, url, `CREATE SCHEMA "`+schema+`"`)
		url += "&search_path=" + path
		deploy(t, url, "stepwise", numbered(jobsTable))
		assert.Contains(t, driftText(t, configFor(t, "stepwise", numbered(jobsTable)), url), "No differences", schema)
	}
}

func TestDriftFindsTheSchemaThatIsNamedAfterTheRole(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	role, roleURL := pgtest.Role(t, url)
	pgclients.Exec(t, url, "CREATE SCHEMA AUTHORIZATION "+role)
	deploy(t, roleURL, "stepwise", numbered(jobsTable))
	assert.Contains(t, driftText(t, configFor(t, "stepwise", numbered(jobsTable)), roleURL), "No differences")
}

func TestDriftTellsMigrationZeroFromARepeatableFile(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	applied := files{"0_jobs.sql": jobsTable}
	deploy(t, url, "stepwise", applied)
	now := applied.with("R_ids.sql", "CREATE OR REPLACE VIEW ids AS SELECT id FROM jobs;")
	assert.Contains(t, driftText(t, configFor(t, "stepwise", now), url), "No differences")
}

func TestDriftShowsNoPasswordOfAFunction(t *testing.T) {
	t.Parallel()
	const function = "CREATE OR REPLACE FUNCTION remote() RETURNS text RETURN 'host=db password=%s';"
	url, written := pgtest.Database(t), numbered(fmt.Sprintf(function, "sekrit"))
	deploy(t, url, "stepwise", written)
	pgclients.Exec(t, url, fmt.Sprintf(function, "hunter"))
	text := driftText(t, configFor(t, "stepwise", written), url)
	assert.Contains(t, text, "changed function public.remote()")
	assert.NotRegexp(t, "sekrit|hunter", text)
}

func TestTheDumpOfTheFilesIsThatOfAMigratedDatabase(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	directory := numbered(jobsTable, "CREATE TABLE audit (); ALTER TABLE jobs ADD due date;")
	deploy(t, url, "sqlqueue", directory)

	var built, live strings.Builder
	config := configFor(t, "sqlqueue", directory)
	require.NoError(t, verify.Dump(t.Context(), &built, config, "audit", "public"))
	require.NoError(t, verify.DumpLive(t.Context(), &live, config, url, "audit", "public"))
	assert.Equal(t, `table public.jobs
  column id integer NOT NULL
  column title text
  column due date
  constraint jobs_pkey PRIMARY KEY (id)
`, built.String())
	assert.Equal(t, built.String(), live.String())
}

func TestDriftAllowsForUnfinishedWork(t *testing.T) {
	t.Parallel()
	released := numbered(jobsTable + `CREATE INDEX old ON jobs (title); CREATE INDEX kept ON jobs (id, title);
		CREATE TABLE events (n int NOT NULL) PARTITION BY LIST (n); CREATE TABLE rest PARTITION OF events DEFAULT;`)
	now := released.with("0002_step.sql", "ALTER TABLE jobs ADD note text;\n-- pawl:background\n"+strings.Join([]string{
		"ALTER TABLE jobs ADD CHECK (title <> 'a');", "CREATE INDEX ON jobs (note);", "DROP INDEX old;",
		"ALTER TABLE jobs ALTER title SET NOT NULL;", "ALTER TABLE jobs ADD CONSTRAINT one UNIQUE (title);",
		"CREATE INDEX by_n ON events (n);", "ALTER TABLE events ADD PRIMARY KEY (n);",
	}, "\n-- pawl:background\n"))

	url := pgtest.Database(t)
	migrate := func(to files) {
		migrator, err := stepwise.New(pgclients.Pgx.Open(t, url), to.source(""), engine.WithBackground())
		require.NoError(t, err)
		_, err = migrator.Migrate(t.Context())
		require.NoError(t, err)
	}
	migrate(released)
	pgclients.Exec(t, url,
		"INSERT INTO jobs SELECT n, n FROM generate_series(1, 3000) n; INSERT INTO events SELECT id FROM jobs")
	migrate(now)

	report, err := verify.Drift(t.Context(), configFor(t, "stepwise", now), url)
	require.NoError(t, err)
	assert.Empty(t, report.Differences)
	assert.Contains(t, report.Notes,
		"The background work of 0002_step.sql:3 is unfinished, so what it changes is left out.")

	pgclients.Exec(t, url,
		"DROP INDEX kept; CREATE INDEX hotfix ON jobs (note, id); ALTER TABLE jobs ALTER title SET DEFAULT ''")
	report, err = verify.Drift(t.Context(), configFor(t, "stepwise", now), url)
	require.NoError(t, err)
	var names []string
	for _, d := range report.Differences {
		names = append(names, d.Name)
	}
	assert.ElementsMatch(t, []string{"public.kept", "public.hotfix", "public.jobs.title"}, names)
}
