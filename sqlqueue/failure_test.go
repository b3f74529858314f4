package sqlqueue_test

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pqdriver"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

func TestAFailedRunLeavesNothing(t *testing.T) {
	const first = "CREATE TABLE a (n int PRIMARY KEY); INSERT INTO a VALUES (1)"
	eachClient(t, func(db database) {
		db.migrate(first)
		for text, want := range map[string]string{
			"-- é\nSELECT 'é';\nINSERT INTO a\nVALUES (1);": "db/0003_m3.sql:3:1: " +
				"duplicate key value violates unique constraint \"a_pkey\" (SQLSTATE 23505); detail: Key (n)=(1) already exists",
			"SELECT 'ééé';\nSELECT 'é',\n  'é' FORM a b c;": "db/0003_m3.sql:3:12: " +
				"syntax error at or near \"a\" (SQLSTATE 42601)",
			"SELECT 'é';\n\nSELECT 'é', nope(1) FROM a": "db/0003_m3.sql:3:13: " +
				"function nope(integer) does not exist (SQLSTATE 42883); hint: No function matches",
			"SELECT 1; SELECT 1 +":                            "db/0003_m3.sql:1:2",
			"DO $$ BEGIN\n  UPDATE a SET nope = 1;\nEND $$":   "db/0003_m3.sql:2:16: column \"nope\"",
			"DO $$ BEGIN COMMIT; END $$":                      "(SQLSTATE 2D000)",
			"SELECT 1 / (3 - n) FROM generate_series(1, 5) n": "db/0003_m3.sql:1:1: division by zero",
		} {
			err := db.fail(first, createB, text, "CREATE TABLE c ()")
			assert.ErrorContains(db, err, want)
			assert.ErrorContains(db, err, "the database is unchanged, at version 1")
			assert.ErrorAs(db, err, new(*driver.StatementError))
			assert.True(db, errors.As(err, new(*pgconn.PgError)) || errors.As(err, new(*pq.Error)), "the client's own error")
		}
		assert.Equal(db, "public.a public.async_schema_migrations", db.tables())
		assert.Equal(db, "1", db.versions())
		assert.EqualValues(db, 3, db.migrate(first, createB, "SELECT 1").To, "the fixed file simply runs")
	})
}

func TestAFileIsRefusedBeforeAnythingRuns(t *testing.T) {
	eachClient(t, func(db database) {
		// A sequence shows what ran, even after a rollback.
		db.exec("CREATE SEQUENCE ran")
		m := func(text string) error { return db.fail("SELECT nextval('ran')", text, "SELECT 1 /* */") }
		for _, statement := range []string{
			"COMMIT", "END", "ROLLBACK", "COMMIT AND CHAIN", "PREPARE TRANSACTION 'x'", "SAVEPOINT pawl",
			"CREATE INDEX CONCURRENTLY ON a (n)", "VACUUM", "DISCARD ALL", "ALTER SYSTEM SET work_mem = 64",
			"/* never closed", "SELECT 'never closed", "\\connect other", "COPY a FROM stdin;\n1\n", "-- pawl:min-bild 1",
		} {
			assert.ErrorContains(db, m("SELECT 1;\n"+statement+";\nSELECT 2;"), "db/0002_m2.sql:2:", statement)
		}
		for text, want := range map[string]string{
			" \n":                           "the migration is empty",
			newfile.Scaffold + "\n":         "the migration is empty",
			"-- pawl:min-build 3\nSELECT 1": "it can be 2 at most",
			"SELECT 'caf\xe9'":              "not UTF-8",
		} {
			assert.ErrorContains(db, m(text), want)
		}
		assert.Equal(db, "f", db.text("SELECT is_called FROM ran"))
		assert.Empty(db, db.tables())

		db.migrate("-- This release stops reading a column.",
			"CREATE MATERIALIZED VIEW v AS SELECT 1 n; CREATE UNIQUE INDEX ON v (n); "+
				"REFRESH MATERIALIZED VIEW CONCURRENTLY v -- VACUUM")
	})
}

func TestErrorsThatComeOfSharingATransaction(t *testing.T) {
	const first = "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE p (n int PRIMARY KEY); " +
		"CREATE TABLE c (n int REFERENCES p DEFERRABLE INITIALLY DEFERRED)"
	eachClient(t, func(db database) {
		db.migrate(first)
		assert.Regexp(db, `db/0004_m4.sql:1:.*55P04.*added at db/0003_m3.sql:2`,
			db.fail(first, "ALTER TYPE mood ADD VALUE 'ok'", "\nALTER TYPE mood ADD VALUE 'glad'", "SELECT 'glad'::mood"))
		assert.Regexp(db, `55006.*share one transaction.*SET CONSTRAINTS ALL IMMEDIATE`,
			db.fail(first, "INSERT INTO p VALUES (1); INSERT INTO c VALUES (1)", "ALTER TABLE c ADD x int"))
		assert.Regexp(db, `deferred constraints.*23503.*unchanged, at version 1`, db.fail(first, "INSERT INTO c VALUES (9)"))
	})
}

func TestCancellingStopsTheStatementAndTellsTheOutcome(t *testing.T) {
	eachClient(t, func(db database) {
		ctx, cancel := context.WithCancel(db.Context())
		defer cancel()
		m := db.migrator(numbered(createA, "SELECT pg_sleep(600)"), engine.WithEvents(func(event engine.Event) {
			if started, ok := event.(engine.Started); ok && started.Version == 2 {
				cancel()
			}
		}))
		_, err := m.Migrate(ctx)
		require.ErrorIs(db, err, context.Canceled)
		assert.ErrorContains(db, err, "the database is unchanged")
		assert.Empty(db, db.tables())
		assert.ErrorIs(db, m.Check(db.Context()), engine.ErrSchemaMissing, "the lock is free and the pool usable")
	})
}

func TestNoServer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	pgclients.Each(t, func(t *testing.T, c pgclients.Client) {
		if c.Name == "pgxconn" {
			return
		}
		_, err := sqlqueue.Open(t.Context(),
			c.Open(t, "postgres://app:hunter2@"+listener.Addr().String()+"/app?sslmode=disable"), numbered(createA))
		require.ErrorIs(t, err, engine.ErrNoConnection)
		assert.ErrorContains(t, err, "is it running")
		assert.ErrorContains(t, err, "refused")
		assert.NotContains(t, err.Error(), "hunter2")
	})
}

func TestNoPermissionIsNeverAFreshDatabase(t *testing.T) {
	eachClient(t, func(db database) {
		db.exec("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
		app, role := db.as()
		assert.Regexp(db, `permission denied for schema public.*grant that to this role`, app.fail(createA))

		db.migrate(createA)
		db.exec("GRANT CREATE ON SCHEMA public TO " + role)
		assert.ErrorContains(db, app.fail(createA), `the role needs SELECT on "public"."async_schema_migrations"`)

		db.exec("CREATE SCHEMA locked; ALTER TABLE async_schema_migrations SET SCHEMA locked")
		for _, path := range []string{"locked", "locked, public", "public, locked"} {
			db.set("search_path = " + path)
			assert.ErrorContains(db, app.fail(createB), `GRANT USAGE ON SCHEMA "locked"`)
			assert.NotErrorIs(db, app.migrator(numbered(createA)).Check(db.Context()), engine.ErrSchemaMissing)
		}
		assert.Equal(db, "locked.async_schema_migrations public.a", db.tables())
	})
}

func TestPositionsInADatabaseThatCountsBytes(t *testing.T) {
	eachClient(t, func(db database) {
		name := db.text("SELECT current_database()")
		admin := db
		admin.exec("CREATE DATABASE " + name + "_ascii TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C'")
		db.Cleanup(func() { admin.exec("DROP DATABASE " + name + "_ascii WITH (FORCE)") })
		db.url = strings.Replace(db.url, name, name+"_ascii", 1)
		assert.ErrorContains(db,
			db.fail("SELECT '"+strings.Repeat("é", 60)+"'", "SELECT 'é' a b", "SELECT 1"), "0002_m2.sql:1:14:")
	})
}

func TestAPoolThatCannotServe(t *testing.T) {
	open := func(client, url string) error {
		db, err := sql.Open(client, url)
		require.NoError(t, err)
		defer func() { _ = db.Close() }()
		_, err = sqlqueue.Open(t.Context(), pqdriver.New(db), numbered(createA))
		return err
	}
	err := open("postgres", "postgres://app:hunter#2@127.0.0.1/app")
	assert.ErrorContains(t, err, "percent-encode")
	assert.NotContains(t, err.Error(), "hunter")

	assert.ErrorContains(t, open("pgx", pgtest.Database(t)), "use pgxdriver for pgx")
}
