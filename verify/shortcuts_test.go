package verify_test

import (
	"database/sql"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/verify"
)

// oneNew verifies a migration against a release with one file. It also counts the scratch databases.
func oneNew(t *testing.T, policy, setup, released, added string) (_ *verify.Report, databases int) {
	config := configFor(t, policy, numbered(released, added), numbered(released))
	var mu sync.Mutex
	var names []string
	var askedOffline bool
	config.Setup, config.Client = setup, func(db *sql.DB) driver.Driver {
		if !askedOffline {
			askedOffline = true // The first call is only for the driver's types.
			return pgxdriver.FromDB(db)
		}
		var name string
		assert.NoError(t, db.QueryRowContext(t.Context(), "SELECT current_database()").Scan(&name))
		mu.Lock()
		defer mu.Unlock()
		names = append(names, name)
		return pgxdriver.FromDB(db)
	}
	report := run(t, config)
	return report, len(unique(names))
}

// onInsert returns a trigger that runs some code for each insert into jobs.
func onInsert(code string) string {
	return "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN " + code + "; RETURN NULL; END $$;" +
		"CREATE TRIGGER f AFTER INSERT ON jobs EXECUTE FUNCTION f();"
}

func TestATableThatTheNewMigrationDoesNotNameIsObservedToo(t *testing.T) {
	t.Parallel()
	const tables = jobsTable + "CREATE TABLE runs (job int CONSTRAINT k REFERENCES jobs, note text);"
	for name, c := range map[string]struct {
		released, added, finding, locked string
		databases                        int
	}{
		"the far end of a key": {added: "ALTER TABLE runs DROP CONSTRAINT k;", locked: "public.jobs", databases: 1},
		"a key that is made again": {
			added: "ALTER TABLE jobs ALTER id TYPE bigint;", finding: "public.jobs.id changes", locked: "public.runs",
			databases: 1,
		},
		"a trigger that scans": {
			released: onInsert("LOCK runs; PERFORM count(*) FROM runs"), added: "INSERT INTO jobs VALUES (1);",
			finding: "public.runs", locked: "public.runs", databases: 1,
		},
		"a trigger that alters": {
			released: onInsert("ALTER TABLE runs DROP note"), added: "INSERT INTO jobs VALUES (1);",
			finding: "public.runs.note is dropped", locked: "public.runs", databases: 2,
		},
		"a trigger that drops a schema": {
			released: "CREATE SCHEMA old;" + onInsert("DROP SCHEMA old"), added: "INSERT INTO jobs VALUES (1);",
			finding: "schema old is dropped", locked: "public.jobs", databases: 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			report, databases := oneNew(t, "stepwise", "", tables+c.released, c.added)
			if c.finding == "" {
				assert.Empty(t, report.Findings)
			} else if assert.NotEmpty(t, report.Findings) {
				assert.Contains(t, report.Findings[0].Message, c.finding)
			}
			var locked []string
			for _, lock := range report.Locks {
				locked = append(locked, lock.Table)
			}
			assert.Contains(t, locked, c.locked)
			assert.Equal(t, c.databases, databases)
		})
	}
}

func TestAFreshInstallInOneTransactionIsComparedWithTheUpgrade(t *testing.T) {
	t.Parallel()
	const (
		ifUpgraded = "IF (SELECT age(xmin) > 0 FROM pg_class WHERE oid = 'runs'::regclass) " +
			"AND to_regclass('extra') IS NULL THEN CREATE TABLE extra (); END IF"
		differs = "an upgrade from v1 has table public.extra, and a fresh install does not"
	)
	for name, c := range map[string]struct{ setup, released, added, finding string }{
		"plain DDL": {added: "ALTER TABLE jobs ADD note text;"},
		"a sequence that both use": {
			released: "CREATE TABLE kinds (id serial PRIMARY KEY CHECK (id <= 2)); INSERT INTO kinds DEFAULT VALUES;",
			added:    "INSERT INTO kinds DEFAULT VALUES;",
		},
		"background work": {added: "ALTER TABLE jobs ADD note text;\n-- pawl:background\nCREATE INDEX ON jobs (note);"},
		"a default that the release sets": {
			released: "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET app.size = 3', current_database()); END $$;",
			added:    "INSERT INTO jobs VALUES (current_setting('app.size')::int);",
		},
		"a block that can tell":   {added: "DO $$ BEGIN " + ifUpgraded + "; END $$;", finding: differs},
		"a trigger that can tell": {released: onInsert(ifUpgraded), added: "INSERT INTO jobs VALUES (1);", finding: differs},
		"a function that can tell": {
			released: "CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS $$ BEGIN " + ifUpgraded + "; RETURN 1; END $$;",
			added:    "WITH one AS (SELECT f()) INSERT INTO jobs TABLE one;", finding: differs,
		},
		"the clock": {
			released: "ALTER TABLE jobs ADD at timestamp DEFAULT 'now';", added: "ALTER TABLE jobs ADD note text;",
			finding: "differs between",
		},
		"the clock in a new file": {added: "ALTER TABLE jobs ADD at timestamp DEFAULT 'now()';", finding: "differs between"},
		"the clock in a bound": {
			released: "CREATE TABLE events (at timestamptz) PARTITION BY RANGE (at);",
			added:    "CREATE TABLE late PARTITION OF events FOR VALUES FROM (now()) TO (MAXVALUE);",
			finding:  "differs between",
		},
		"statistics that the install leaves": {
			released: "INSERT INTO jobs VALUES (1); CREATE TABLE seen (id bigint);",
			added:    "LOCK jobs; INSERT INTO seen SELECT id FROM jobs WHERE id = 1; ANALYZE jobs;",
		},
		"an event trigger that can tell": {
			released: "CREATE FUNCTION e() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN " + ifUpgraded + "; END $$;" +
				"CREATE EVENT TRIGGER e ON ddl_command_end WHEN TAG IN ('CREATE VIEW') EXECUTE FUNCTION e();",
			added: "CREATE VIEW v AS SELECT 1;", finding: differs,
		},
		"only the fresh install fails": {
			setup: "CREATE TYPE mood AS ENUM ('low');", released: "ALTER TYPE mood ADD VALUE 'high';",
			added: "ALTER TABLE jobs ADD mood mood DEFAULT 'high';", finding: "a fresh install fails",
		},
	} {
		t.Run(name, func(t *testing.T) {
			report, _ := oneNew(t, "sqlqueue", c.setup, jobsTable+"CREATE TABLE runs ();"+c.released, c.added)
			if c.finding == "" {
				assert.Empty(t, report.Findings)
				assert.NotEmpty(t, report.Locks)
			} else if assert.Len(t, report.Findings, 1) {
				assert.Contains(t, report.Findings[0].Message, c.finding)
			}
		})
	}
}
