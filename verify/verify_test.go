package verify_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise"
	"github.com/pawlmigrate/pawl/verify"
)

const jobsTable = "CREATE TABLE jobs (id int PRIMARY KEY, title text);"

// numbered returns 0001_step.sql and on.
func numbered(texts ...string) files {
	all := files{}
	for i, text := range texts {
		all[fmt.Sprintf("%04d_step.sql", i+1)] = text
	}
	return all
}

func (f files) with(name, text string) files {
	f = maps.Clone(f)
	f[name] = text
	return f
}

func found(report *verify.Report) (list []string) {
	for _, finding := range report.Findings {
		list = append(list, fmt.Sprintf("%s %s:%d", finding.Rule, finding.File, finding.Line))
	}
	return list
}

func notChecked(report *verify.Report) (rules []string) {
	for _, skipped := range report.NotChecked {
		rules = append(rules, skipped.Rule)
	}
	return unique(rules)
}

func TestWithNoReleaseEachMigrationMeetsTheVersionBeforeIt(t *testing.T) {
	t.Parallel()
	for policy, unchecked := range map[string][]string{
		"sqlqueue": {"immutable", "rollback"},
		"stepwise": {"converges", "immutable", "reversible", "rollback"},
	} {
		report := run(t, configFor(t, policy, numbered(
			jobsTable+"CREATE INDEX ON jobs (title);",
			"ALTER TABLE jobs ADD note text;\nCREATE TABLE runs (job_id int REFERENCES jobs);\nCREATE INDEX ON runs (job_id);",
			"SELECT 1;\nCREATE INDEX ON jobs (note);",
			"ALTER TABLE jobs DROP title;",
			"-- This release no longer reads note.",
			"-- pawl:min-build 5\nALTER TABLE jobs DROP note;",
			"\n-- pawl:min-build 7\nDROP TABLE runs;",
		)))
		want := []string{"table-scan 0003_step.sql:2", "compatible 0004_step.sql:1", "needs-drain 0007_step.sql:2"}
		assert.Equal(t, want, found(report), policy)
		assert.Equal(t, unchecked, notChecked(report), policy)
		assert.NotSubset(t, report.Passed, unchecked[:1])
		assert.Equal(t, []verify.Lock{
			{File: "0002_step.sql", Line: 1, Table: "public.jobs", Mode: "ACCESS EXCLUSIVE"},
			{File: "0003_step.sql", Line: 2, Table: "public.jobs", Mode: "SHARE"},
			{File: "0004_step.sql", Line: 1, Table: "public.jobs", Mode: "ACCESS EXCLUSIVE"},
			{File: "0006_step.sql", Line: 2, Table: "public.jobs", Mode: "ACCESS EXCLUSIVE"},
			{File: "0007_step.sql", Line: 3, Table: "public.jobs", Mode: "ACCESS EXCLUSIVE"},
			{File: "0007_step.sql", Line: 3, Table: "public.runs", Mode: "ACCESS EXCLUSIVE"},
		}, report.Locks, policy)
	}
}

func TestScansAreCountedAcrossTheServersResets(t *testing.T) {
	t.Parallel()
	// The server publishes and resets its counters between statements that run alone.
	const pause = "SELECT pg_sleep(1.05);\nVACUUM jobs;\n"
	report := run(t, configFor(t, "stepwise", numbered(
		jobsTable+"CREATE INDEX ON jobs (title); CREATE INDEX ON jobs (title, id);",
		pause, "CREATE INDEX ON jobs (id, title);", "ALTER TABLE jobs ADD note text;",
	)))
	assert.Equal(t, []string{"table-scan 0003_step.sql:1"}, found(report))
}

func TestAnEnumValueUsedByALaterFileIsFoundWithNoRelease(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "sqlqueue", numbered(
		"CREATE TYPE mood AS ENUM ('low');", "ALTER TYPE mood ADD VALUE 'mid';",
		"CREATE TABLE days (mood mood DEFAULT 'mid');")))
	require.Equal(t, []string{"converges 0003_step.sql:1"}, found(report))
	assert.Contains(t, report.Findings[0].Fix, "0002_step.sql:1")
}

func TestARuleThatHasAFindingAndLacksAReleaseIsCheckedInPart(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", numbered(
		jobsTable+"CREATE TABLE runs (job int REFERENCES jobs DEFERRABLE INITIALLY DEFERRED);",
		"UPDATE runs SET job = 1 WHERE job = 2;\nALTER TABLE runs ADD note text;")))
	assert.Contains(t, found(report), "converges 0002_step.sql:2")
	assert.Subset(t, report.NotChecked, []verify.NotChecked{
		{Rule: "converges", Reason: "checked only in part, as no earlier release was given"},
		{Rule: "immutable", Reason: "no earlier release was given"},
	})
}

func TestEveryReleaseGivenIsUpgradedFrom(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE IF NOT EXISTS __PREFIX__state (key text%s);"
	v1, v2 := files{"schema.sql": fmt.Sprintf(table, "")}, files{"schema.sql": fmt.Sprintf(table, ", tag text")}

	assert.Empty(t, run(t, configFor(t, "mapbroker", v2, v2)).Findings)
	report := run(t, configFor(t, "mapbroker", v2, v1, v2))
	require.Equal(t, []string{"converges schema.sql:1"}, found(report))
	assert.Contains(t, report.Findings[0].Message, "the upgrade from v1 to this build fails")
}

func TestATableThatOnlyAnEarlierTemplateMadeIsFoundReleaseByRelease(t *testing.T) {
	t.Parallel()
	v1 := files{"schema.sql": "CREATE TABLE IF NOT EXISTS __PREFIX__state (key text);"}
	v2 := files{"schema.sql": v1["schema.sql"] + "CREATE TABLE IF NOT EXISTS passing ();"}
	report := run(t, configFor(t, "mapbroker", v1, v1, v2, v1))
	require.Len(t, report.Findings, 1)
	assert.Contains(t, report.Findings[0].Message, "release by release, has table public.passing")
}

func TestATemplateWithNoRelease(t *testing.T) {
	t.Parallel()
	both := func(sql string) string {
		return strings.ReplaceAll(sql, "@", "cf_map_state") + "\n" + strings.ReplaceAll(sql, "@", "cf_binary_map_state")
	}
	directory := files{
		"schema.sql":         "CREATE TABLE IF NOT EXISTS __PREFIX__state (key text);",
		"migrations/002.sql": both("CREATE INDEX IF NOT EXISTS @_old ON @ (old);"),
		"migrations/003.sql": both("ALTER TABLE @ DROP COLUMN IF EXISTS old;"),
	}
	report := run(t, configFor(t, "mapbroker", directory))
	assert.Empty(t, report.Findings)
	assert.Equal(t, []string{"compatible", "converges", "idempotent", "immutable", "needs-drain", "new-seed", "rollback",
		"table-rewrite", "table-scan"}, notChecked(report))

	tagged := directory.with("migrations/004.sql", both("ALTER TABLE @ ADD IF NOT EXISTS tag text;"))
	report = run(t, configFor(t, "mapbroker", tagged))
	assert.ElementsMatch(t, []string{"converges migrations/004.sql:1", "converges migrations/004.sql:2"}, found(report))
}

func TestFilesThatDoNotLoadOrRunAreOneFinding(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		now  files
		want string
	}{
		"no files":      {files{"README.md": ""}, "naming .:1"},
		"not UTF-8":     {numbered(jobsTable, "SELECT '\xe9';"), "applies 0002_step.sql:1"},
		"empty file":    {numbered(jobsTable, "\n"), "applies 0002_step.sql:1"},
		"syntax error":  {numbered(jobsTable, "SELECT 1;\nALTER TABLE jobs\n  ADDD note text;"), "applies 0002_step.sql:3"},
		"missing table": {numbered(jobsTable, "\nALTER TABLE job ADD note text;"), "applies 0002_step.sql:2"},
	} {
		report := run(t, configFor(t, "sqlqueue", c.now))
		assert.Equal(t, []string{c.want}, found(report), name)
		assert.Subset(t, notChecked(report), []string{"compatible", "table-scan"}, name)
		assert.NotContains(t, report.Passed, "compatible", name)
	}

	config := configFor(t, "sqlqueue", numbered(jobsTable))
	config.Against = []verify.Release{verify.ReleaseDir(filepath.Join(t.TempDir(), "gone"))}
	assert.False(t, run(t, config).OK(), "a release that is not there")
}

func TestAFailureCannotBeWaivedIntoAPass(t *testing.T) {
	t.Parallel()
	waived := numbered(jobsTable, "-- pawl:allow transactional it is quick\nVACUUM jobs;")
	report := run(t, configFor(t, "sqlqueue", waived))
	assert.False(t, report.OK())
}

func TestHotTables(t *testing.T) {
	t.Parallel()
	config := configFor(t, "sqlqueue", numbered(
		jobsTable+"CREATE TABLE events (n int) PARTITION BY LIST (n); "+
			"CREATE TABLE ones PARTITION OF events FOR VALUES IN (1);",
		"CREATE INDEX ON jobs (title);\nCREATE INDEX ON events (n);"))
	config.HotTables = []string{"events"}
	assert.Equal(t, []string{"table-scan 0002_step.sql:2"}, found(run(t, config)))

	config.HotTables = []string{"evnets"}
	_, err := verify.Run(t.Context(), config)
	assert.ErrorContains(t, err, `"evnets" matches no table`)
}

func TestTheOldReleasesQueries(t *testing.T) {
	t.Parallel()
	old := numbered(jobsTable)
	config := configFor(t, "sqlqueue", numbered(jobsTable, "-- pawl:min-build 1\nALTER TABLE jobs DROP title;"), old)
	wants := map[string][]string{"SELECT id FROM jobs": nil, "SELECT title FROM jobs": {"rollback 0002_step.sql:1"}}
	for query, want := range wants {
		config.OldQueries = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, query)
			return err
		}
		assert.Equal(t, want, found(run(t, config)), query)
	}
}

func TestMigrationsInGoAreObserved(t *testing.T) {
	t.Parallel()
	const index = "CREATE INDEX ON jobs (title)"
	old := numbered(jobsTable)
	config := configFor(t, "stepwise", old, old)
	config.Policy = verify.Stepwise(stepwise.WithGo(2, "index", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, index)
		return err
	}, nil))
	report := run(t, config)
	require.Len(t, report.Findings, 1)
	assert.Equal(t, "table-scan", report.Findings[0].Rule)
	assert.Contains(t, report.Findings[0].Fix, "pawl:background")

	config.Policy = verify.Stepwise(stepwise.WithGo(2, "index", func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, index)
		return err
	}, nil))
	config.Client = pgxdriver.FromDB
	assert.Equal(t, found(report), found(run(t, config)))
}

func TestAClientsPoolKeepsTheScratchSessionAfterComputedSQL(t *testing.T) {
	t.Parallel()
	const computed = "DO $$ DECLARE q text := 'SELECT 1'; BEGIN EXECUTE q; END $$;"
	old := numbered(jobsTable, computed)
	config := configFor(t, "stepwise", numbered(jobsTable, computed, computed+"\nCREATE INDEX ON jobs (title);"), old)
	config.Client = pgxdriver.FromDB
	assert.Equal(t, []string{"table-scan 0003_step.sql:2"}, found(run(t, config)))
}

func TestASchemaOptionAndSetupSQL(t *testing.T) {
	t.Parallel()
	history := numbered("CREATE TABLE jobs (id shared.id);",
		"SET ROLE pg_monitor;\nSELECT 1;\nRESET ROLE;\nDROP TABLE jobs;")
	config := configFor(t, "sqlqueue", history)
	config.Policy = verify.SQLQueue(engine.WithSchema("My App"))
	config.Setup = "CREATE SCHEMA shared; CREATE DOMAIN shared.id AS int"
	report := run(t, config)
	require.Equal(t, []string{"compatible 0002_step.sql:4"}, found(report))
	assert.Contains(t, report.Findings[0].Message, `table "My App".jobs`)
}

func TestOnSQLiteNoOtherFileIsTouched(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	db, err := sql.Open("sqlite", filepath.Join(dir, "scratch.db"))
	require.NoError(t, err)
	defer db.Close()
	archive := sqltext.SQLite.QuoteText(filepath.Join(dir, "archive.db"))
	moving := numbered(jobsTable, "ATTACH "+archive+" AS old;\nCREATE TABLE old.jobs AS SELECT * FROM jobs;\n"+
		"DETACH old;\nVACUUM INTO "+archive+";")

	report := run(t, verify.Config{Policy: verify.Stepwise(), Source: moving.source(""), ScratchDriver: sqlite.New(db)})
	assert.Empty(t, report.Findings)
	assert.NotContains(t, report.Passed, "applies")
	assert.NoFileExists(t, filepath.Join(dir, "archive.db"))
}

func TestRepeatableFilesNeedAReleaseToBeCompared(t *testing.T) {
	t.Parallel()
	released := files{"1_jobs.sql": jobsTable, "R_titles.sql": "CREATE OR REPLACE VIEW titles AS SELECT title FROM jobs;"}
	now := released.with("2_note.sql", "DROP VIEW IF EXISTS titles; ALTER TABLE jobs ADD note text;")
	assert.NotContains(t, run(t, configFor(t, "stepwise", now)).Passed, "compatible")
	assert.Subset(t, run(t, configFor(t, "stepwise", now, released)).Passed, []string{"compatible", "converges"})
}

func TestAConfigThatCannotWorkIsAnError(t *testing.T) {
	t.Parallel()
	src := numbered(jobsTable).source("")
	failing := func(context.Context, *verify.Pass) error { return errors.New("out of paper") }
	for want, config := range map[string]verify.Config{
		"Policy is not set":         {Source: src},
		"Source is not set":         {Policy: verify.SQLQueue()},
		"belongs to another policy": {Policy: verify.SQLQueue(stepwise.WithOutOfOrder()), Source: src},
		"two rules are called naming": {
			Policy: verify.SQLQueue(), Source: src, Rules: []verify.Rule{{Name: "naming", Run: failing}},
		},
		"the scratch URL": {Policy: verify.SQLQueue(), Source: src, ScratchURL: "postgres://:x:y"},
		"the setup SQL:1": {Policy: verify.SQLQueue(), Source: source.Dir("."), Setup: "SELECT '"},
	} {
		_, err := verify.Run(t.Context(), config)
		assert.ErrorContains(t, err, want)
	}
}

func TestNothingIsLeftOnTheScratchServer(t *testing.T) {
	t.Parallel()
	url := pgtest.New(t).URL()
	pgclients.Exec(t, url, "CREATE DATABASE precious")
	leftovers := func() string {
		return pgclients.Text(t, url, `SELECT concat(
			(SELECT string_agg(datname, ' ' ORDER BY datname) FROM pg_database WHERE NOT datistemplate), '; ',
			(SELECT count(*) FROM pg_roles WHERE rolname = 'reader'), '; ', (SELECT count(*) FROM pg_class WHERE oid >= 16384))`)
	}
	directory := numbered(jobsTable+"CREATE ROLE reader; GRANT SELECT ON jobs TO reader;", "DROP DATABASE precious;")
	config := verify.Config{Policy: verify.Stepwise(), Source: directory.source(""), ScratchURL: url,
		Against: []verify.Release{{Source: numbered(directory["0001_step.sql"]).source("")}}}

	report := run(t, config)
	assert.Empty(t, report.Findings)
	assert.Contains(t, report.NotChecked, verify.NotChecked{
		Rule: "applies", Reason: "0002_step.sql:1 was left out, since it reaches beyond the scratch database",
	})
	assert.Equal(t, "postgres precious; 0; 0", leftovers())

	unread := config
	unread.Source = numbered("SELECT 'unclosed").source("")
	assert.NotEmpty(t, run(t, unread).Findings)
	assert.Equal(t, "postgres precious; 0; 0", leftovers())

	ctx, cancel := context.WithCancel(t.Context())
	config.Against = nil
	config.Policy = verify.Stepwise(stepwise.WithGo(3, "slow", func(ctx context.Context, tx pgx.Tx) error {
		go cancel()
		_, err := tx.Exec(ctx, "SELECT pg_sleep(600)")
		return err
	}, nil))
	_, err := verify.Run(ctx, config)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, "postgres precious; 0; 0", leftovers())
}

// failures is a test that only collects what would fail it.
type failures struct {
	testing.TB
	messages []string
}

func (f *failures) Error(args ...any) { f.messages = append(f.messages, fmt.Sprint(args...)) }

func TestTestStartsItsOwnServerAndFailsOnAFinding(t *testing.T) {
	t.Parallel()
	collected := &failures{TB: t}
	verify.Test(collected,
		verify.Config{Policy: verify.SQLQueue(), Source: numbered(jobsTable, "DROP TABLE jobs;").source("")})
	require.Len(t, collected.messages, 1)
	assert.Contains(t, collected.messages[0], "0002_step.sql:1: compatible: table public.jobs is dropped")
}

func TestEachFaultyDownIsFound(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", files{
		"1_a.up.sql": "CREATE TABLE a ();", "1_a.down.sql": "DROP TABLE z;",
		"2_b.up.sql": "CREATE TABLE b ();", "2_b.down.sql": "DROP TABLE b;\nDROP TABLE a;",
		"3_c.up.sql": "ALTER TABLE a ADD c int;", "3_c.down.sql": "ALTER TABLE a DROP c;",
		"4_d.up.sql": "CREATE TABLE d ();", "4_d.down.sql": "SELECT 1;",
	}))
	assert.Equal(t, []string{"reversible 1_a.down.sql:1", "reversible 2_b.down.sql:2", "reversible 4_d.up.sql:1"},
		found(report))
}

func TestALoneMigrationHasNothingToBeComparedWith(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"sqlqueue", "stepwise"} {
		report := run(t, configFor(t, policy, numbered(jobsTable)))
		assert.Contains(t, report.Passed, "applies")
		for _, rule := range []string{"compatible", "needs-drain", "table-rewrite", "table-scan"} {
			assert.NotContains(t, report.Passed, rule, policy)
		}
	}
}

func TestTheRulesSeeTheUpgradeFromEachRelease(t *testing.T) {
	t.Parallel()
	texts := []string{
		jobsTable, "-- pawl:min-build 1\nALTER TABLE jobs ADD CONSTRAINT k CHECK (id > 0) NOT VALID;",
		"ALTER TABLE jobs VALIDATE CONSTRAINT k;\nALTER TABLE jobs DROP title;",
	}
	report := run(t, configFor(t, "sqlqueue", numbered(texts...), numbered(texts[:1]...), numbered(texts[:2]...)))
	require.Equal(t, []string{"table-scan 0003_step.sql:1", "compatible 0003_step.sql:2"}, found(report))
	assert.Contains(t, report.Findings[0].Message, "in an upgrade straight from v1, ")
	assert.NotContains(t, report.Findings[1].Message, "straight from")
}

func TestAStatementIsBlamedHoweverManyTablesItsFileHasLocked(t *testing.T) {
	t.Parallel()
	first, second := "CREATE TABLE old (n int);", ""
	for i := range 40 {
		first += fmt.Sprintf("CREATE TABLE t%d (n int);", i)
		second += fmt.Sprintf("ALTER TABLE t%d ADD m int;\n", i)
	}
	report := run(t, configFor(t, "stepwise", numbered(first, second+"DROP TABLE old;\nCREATE TABLE new (n int);")))
	assert.Equal(t, []string{"compatible 0002_step.sql:41"}, found(report))
}

func TestADefinitionThatDiffersIsShownAsADiff(t *testing.T) {
	t.Parallel()
	function := func(value string) string {
		return "CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql AS $$\nSELECT 0" +
			strings.Repeat("\n+ 0", 10) + "\n+ " + value + "\n$$;"
	}
	report := run(t, configFor(t, "stepwise", numbered(function("1"), reversibly("SELECT 1;", function("2")))))
	require.Len(t, report.Findings, 1)
	assert.Equal(t, "function public.f() differs between the up (-) and up, down and up (+):\n"+
		"  + 0\n  + 0\n  + 0\n- + 1\n+ + 2\n  $function$", report.Findings[0].Message)
}
