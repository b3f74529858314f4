package verify_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
)

func TestDownsAreReportedOnlyIfTheFilesRun(t *testing.T) {
	t.Parallel()
	const (
		first = "-- migrate:up\nCREATE TABLE jobs ();\n" +
			"-- migrate:down\nDROP TABLE job;\nALTER DATABASE nowhere SET work_mem = '9MB';"
		leftOut = "0001_step.sql:5 was left out"
	)
	report := run(t, configFor(t, "stepwise", numbered(first, "SELECT 1;")))
	assert.Equal(t, []string{"reversible 0001_step.sql:4"}, found(report))
	assert.Contains(t, fmt.Sprint(report.NotChecked), leftOut)

	report = run(t, configFor(t, "stepwise", numbered(first, "SELECT 1 / 0;")))
	assert.Equal(t, []string{"applies 0002_step.sql:1"}, found(report))
	assert.Contains(t, notChecked(report), "reversible")
	assert.NotContains(t, fmt.Sprint(report.NotChecked), leftOut)
}

func reversibly(up, down string) string { return "-- migrate:up\n" + up + "\n-- migrate:down\n" + down }

func TestATriedDownLeavesNoTrace(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", numbered(
		"CREATE TABLE kinds (id serial PRIMARY KEY, name text); CREATE TABLE jobs (kind int REFERENCES kinds);",
		reversibly("INSERT INTO kinds (name) VALUES ('a');", "DELETE FROM kinds;"),
		reversibly("INSERT INTO kinds (name) VALUES ('b');",
			"INSERT INTO kinds (name) VALUES ('c'); TABLE jobs; SELECT 1 / 0;"),
		reversibly("ALTER TABLE jobs ADD note text;",
			"ALTER TABLE jobs DROP note; CREATE INDEX i ON jobs (kind); DROP INDEX i;"),
		// This needs the numbers that the sequence would have given, and must not be blamed for those scans.
		"INSERT INTO kinds (name) VALUES ('c'); INSERT INTO jobs VALUES (2), (3); ALTER TABLE jobs ADD due date;",
	)))
	assert.Equal(t, []string{"reversible 0003_step.sql:4"}, found(report))
}

func TestANewNameIsFollowedIntoWhatRefersToIt(t *testing.T) {
	t.Parallel()
	const start = `CREATE TYPE mood AS ENUM ('a'); CREATE FUNCTION one() RETURNS int LANGUAGE sql AS 'SELECT 1';
		CREATE TABLE tag (id serial PRIMARY KEY);
		CREATE TABLE uses (tag int DEFAULT one() REFERENCES tag, moods mood[] DEFAULT '{a}'); CREATE VIEW tags AS TABLE tag;`
	// Each down touches what refers to the renamed object, which shows a copy of it that is out of date.
	const touch = "ALTER TABLE uses ADD n int; ALTER TABLE uses DROP n; " +
		"ALTER SEQUENCE tag_id_seq CACHE 1; COMMENT ON VIEW tags IS NULL;"
	texts := []string{start}
	for _, rename := range []string{
		"ALTER TABLE tag RENAME TO label;", "ALTER TABLE label RENAME id TO key;", "ALTER FUNCTION one RENAME TO first;",
		"ALTER TYPE mood RENAME VALUE 'a' TO 'b';", "DO $$ BEGIN ALTER TYPE mood RENAME TO temper; END $$;",
		"SAVEPOINT s; ALTER TABLE uses RENAME tag TO label; ROLLBACK TO s;",
	} {
		texts = append(texts, "-- pawl:min-build 1\n"+rename, reversibly("SELECT 1;", touch))
	}
	assert.Empty(t, run(t, configFor(t, "stepwise", numbered(texts...))).Findings)
}

func TestDownsThatNeedTheirOwnCommitsAreChecked(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", numbered(
		jobsTable+"CREATE TYPE mood AS ENUM ('a');",
		reversibly("CREATE INDEX CONCURRENTLY a ON jobs (title);", "DROP INDEX CONCURRENTLY a;"),
		reversibly("CREATE INDEX CONCURRENTLY b ON jobs (title);", "SELECT 1;"),
		// In one transaction this up could not use the value that its down adds.
		reversibly("SELECT enum_range(NULL::mood);", "ALTER TYPE mood ADD VALUE 'b';"),
		reversibly("CREATE INDEX CONCURRENTLY c ON jobs (title);", "DROP INDEX CONCURRENTLY c;\nDROP INDEX a;"),
		reversibly("CREATE INDEX CONCURRENTLY d ON jobs (title);", "DROP INDEX CONCURRENTLY d, a;"),
		reversibly("CREATE INDEX CONCURRENTLY e ON jobs (title);", "DROP INDEX CONCURRENTLY e CASCADE;"),
		reversibly("CREATE INDEX CONCURRENTLY f ON jobs (title);", "VACUUM jobs; DROP INDEX f;\nDROP INDEX a;"),
		reversibly("CREATE INDEX CONCURRENTLY g ON jobs (title);", "VACUUM jobs; DROP INDEX g;"),
	)))
	assert.Equal(t, []string{
		"reversible 0003_step.sql:2", "reversible 0004_step.sql:4", "reversible 0005_step.sql:5",
		"reversible 0006_step.sql:4", "reversible 0007_step.sql:4", "reversible 0008_step.sql:5",
	}, found(report))

	// These downs would run, if they did not say CONCURRENTLY. Only the server knows that the table is partitioned.
	report = run(t, configFor(t, "stepwise", numbered(
		"CREATE TABLE jobs (id int) PARTITION BY /* age */ RANGE (id); CREATE INDEX a ON jobs (id);",
		reversibly("DROP INDEX a;", "CREATE INDEX CONCURRENTLY a ON jobs (id);"),
		reversibly("CREATE INDEX b ON jobs (id);", "DROP INDEX CONCURRENTLY b;"),
	)))
	assert.Equal(t, []string{"reversible 0002_step.sql:4", "reversible 0003_step.sql:4"}, found(report))
}

func TestADownIsNotBlamedForAClockThatStandsStill(t *testing.T) {
	t.Parallel()
	const note = "INSERT INTO log VALUES (now());"
	report := run(t, configFor(t, "stepwise", numbered(
		jobsTable+"CREATE TABLE log (at timestamptz PRIMARY KEY);",
		reversibly(note+"CREATE INDEX CONCURRENTLY i ON jobs (title);"+note, "DROP INDEX CONCURRENTLY i;"),
		reversibly(note, note),
		reversibly("INSERT INTO log VALUES ('2020-01-01 00:00:00.5');", "SELECT 1;"),
	)))
	assert.Equal(t, []string{"reversible 0004_step.sql:2"}, found(report))
}

func TestADownThatRenamesStatisticsIsFound(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", numbered(
		jobsTable+"CREATE STATISTICS s ON id, title FROM jobs;",
		reversibly("SELECT 1;", "ALTER STATISTICS s RENAME TO other;"),
	)))
	assert.Equal(t, []string{"reversible 0002_step.sql:4"}, unique(found(report)))
}

func TestATrialFollowsNamesIntoEverySchema(t *testing.T) {
	t.Parallel()
	const table = "CREATE SCHEMA %s; CREATE TABLE %[1]s.t (n int CONSTRAINT c CHECK (n > 0));" +
		"CREATE INDEX i ON %[1]s.t (n);"
	texts, want := []string{fmt.Sprintf(table, "a") + fmt.Sprintf(table, "b")}, []string(nil)
	for i, object := range []string{"TABLE t", "COLUMN t.n", "INDEX i", "CONSTRAINT c ON t"} {
		const settings = "SET search_path = b; "
		texts = append(texts, reversibly(settings+"SELECT 1;", settings+"COMMENT ON "+object+" IS 'left';"))
		want = append(want, fmt.Sprintf("reversible %04d_step.sql:4", i+2))
	}
	assert.Equal(t, want, found(run(t, configFor(t, "stepwise", numbered(texts...)))))
}

func TestALongHistoryIsRehearsedInFullAndAtTheCostOfItsFiles(t *testing.T) {
	t.Parallel()
	const length = 40
	texts, want := []string{jobsTable}, []string(nil)
	for version := 2; version <= length; version++ {
		texts = append(texts, reversibly(fmt.Sprintf("CREATE INDEX i%d ON jobs (title);", version), "DROP INDEX nothing;"))
		want = append(want,
			fmt.Sprintf("table-scan %04d_step.sql:2", version), fmt.Sprintf("reversible %04d_step.sql:4", version))
	}
	config := configFor(t, "stepwise", numbered(texts...))
	proxy, err := wiretap.Start(config.ScratchURL, wiretap.WithStatements())
	require.NoError(t, err)
	defer proxy.Close()
	config.ScratchURL = proxy.URL()
	assert.Equal(t, want, found(run(t, config)))

	sent := strings.Join(proxy.Statements(), "\n")
	assert.Equal(t, 2, strings.Count(sent, "CREATE DATABASE"), "a faulty down costs no new database")

	// A driver that took the probe for the files' own code would clean the session after each of them.
	proxy.Reset()
	config.Source = history(length, true).source("")
	require.Empty(t, run(t, config).Findings)
	assert.Less(t, strings.Count(strings.Join(proxy.Statements(), "\n"), "UNLISTEN"), length*3/2)
}

func TestADownIsBlamedOnlyForWhatItCanChange(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", numbered(
		"CREATE TABLE jobs (id int PRIMARY KEY, kind int NOT NULL, note text); CREATE UNIQUE INDEX one ON jobs (kind);",
		reversibly("CREATE VIEW built AS SELECT 'now'::timestamp AS at, 'now'::timestamptz AS here;", "DROP VIEW built;"),
		reversibly("SELECT 1;", "ALTER TABLE jobs ADD other int NOT NULL;\nALTER TABLE jobs DROP kind;\n"+
			"ALTER TABLE jobs RENAME other TO kind;"),
	)))
	require.Len(t, report.Findings, 2)
	for _, finding := range report.Findings {
		if strings.Contains(finding.Message, "index public.one") {
			assert.Equal(t, 5, finding.Line, "the index goes with its column")
		} else {
			assert.Contains(t, finding.Fix, "change it in place")
		}
	}
}

func TestADownThatChangesAFixedMomentIsFound(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", numbered(
		"CREATE TABLE jobs (due timestamp DEFAULT '2020-01-01 23:59:59.999');",
		reversibly("SELECT 1;", "ALTER TABLE jobs ALTER due SET DEFAULT '2020-01-01 23:59:59.9';"),
	)))
	assert.Equal(t, []string{"reversible 0002_step.sql:4"}, found(report))
}

func TestADownWithSeveralCommitsCostsNoDatabase(t *testing.T) {
	t.Parallel()
	texts, want := []string{jobsTable + "CREATE TABLE other (n int) PARTITION BY RANGE (n);"}, []string(nil)
	for version := 2; version <= 5; version++ {
		// The down commits, and leaves a table that the up then fails to create.
		texts = append(texts, reversibly(
			fmt.Sprintf("BEGIN; CREATE TABLE a%d (); COMMIT;\nBEGIN; CREATE TABLE b%[1]d (); COMMIT;", version),
			fmt.Sprintf("BEGIN; DROP TABLE a%d; COMMIT; BEGIN; SELECT 1; COMMIT;", version)))
		want = append(want, fmt.Sprintf("reversible %04d_step.sql:3", version))
	}
	texts = append(texts, reversibly("CREATE INDEX CONCURRENTLY i ON jobs (title);", "DROP INDEX CONCURRENTLY i;"))
	texts = append(texts, "SELECT 1;")
	config := configFor(t, "stepwise", numbered(texts...))
	proxy, err := wiretap.Start(config.ScratchURL, wiretap.WithStatements())
	require.NoError(t, err)
	defer proxy.Close()
	config.ScratchURL = proxy.URL()
	assert.Equal(t, want, found(run(t, config)))
	assert.Equal(t, 1, strings.Count(strings.Join(proxy.Statements(), "\n"), "CREATE DATABASE"))
}

func TestADownKeepsTheCommitsThatMatter(t *testing.T) {
	t.Parallel()
	const (
		commit  = "; COMMIT; BEGIN; "
		scratch = "CREATE TEMP TABLE scratch () ON COMMIT DROP"
	)
	for name, c := range map[string]struct {
		first, down string
		fails       bool
	}{
		"a local setting": {down: "SET LOCAL search_path = nowhere" + commit + "TABLE jobs"},
		"a block's":       {down: "DO $$ BEGIN SET LOCAL search_path = nowhere; END $$" + commit + "TABLE jobs"},
		"a table":         {down: scratch + commit + "TABLE scratch", fails: true},
		"a function's": {
			first: "CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS 'BEGIN " + scratch + "; END';",
			down:  "SELECT f()" + commit + "SELECT f()",
		},
		"a deferred check": {
			first: "CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t INITIALLY DEFERRED);",
			down:  "INSERT INTO t VALUES (1, 2)" + commit + "DELETE FROM t", fails: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			files := numbered(jobsTable+c.first, reversibly("SELECT 1;", "BEGIN; "+c.down+"; COMMIT;"))
			findings := run(t, configFor(t, "stepwise", files)).Findings
			assert.Equal(t, c.fails, len(findings) > 0, "%v", findings)
		})
	}
}

func TestATrialRunsTheDeferredChecksOfItsUp(t *testing.T) {
	t.Parallel()
	report := run(t, configFor(t, "stepwise", numbered(
		"CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t INITIALLY DEFERRED); INSERT INTO t VALUES (1);",
		reversibly("INSERT INTO t VALUES (2, 1);", "TRUNCATE t;"), "SELECT 1;",
	)))
	require.Equal(t, []string{"reversible 0002_step.sql:1"}, found(report))
	assert.Contains(t, report.Findings[0].Message, "the up fails after its down")
}

func TestADeferredCheckIsBlamedOnItsFile(t *testing.T) {
	t.Parallel()
	files := numbered("CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t INITIALLY DEFERRED);",
		"INSERT INTO t VALUES (1, 2);", "SELECT 1;")
	for _, policy := range []string{"stepwise", "sqlqueue"} {
		places := found(run(t, configFor(t, policy, files)))
		require.Len(t, places, 1, policy)
		assert.Contains(t, places[0], " 0002_step.sql:1", policy)
	}
}

func TestTheUpgradeKeepsTheSessionOfTheSetup(t *testing.T) {
	t.Parallel()
	const uses = "ALTER TABLE jobs ADD kind shared_id;"
	config := configFor(t, "stepwise", numbered(jobsTable, uses), numbered(jobsTable))
	config.Setup = "CREATE SCHEMA shared; CREATE DOMAIN shared.shared_id AS int; SET search_path = public, shared"
	assert.Empty(t, run(t, config).Findings)
}

func TestAReleaseMayEndTheOtherSessionsOfItsDatabase(t *testing.T) {
	t.Parallel()
	// This waits until the second session has planned the probe.
	const endOthers = `DO $$ BEGIN FOR i IN 1..3000 LOOP
		PERFORM pg_stat_clear_snapshot(), pg_sleep(0.01);
		PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
			WHERE datname = current_database() AND state = 'idle' AND query = 'ROLLBACK';
		EXIT WHEN FOUND;
	END LOOP; END $$;`
	config := configFor(t, "stepwise", numbered(endOthers, jobsTable), numbered(endOthers))
	assert.Empty(t, run(t, config).Findings)
}
