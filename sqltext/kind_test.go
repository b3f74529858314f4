package sqltext_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/sqltext"
)

var kinds = map[sqltext.Dialect]map[sqltext.StatementKind]string{
	pg: {
		sqltext.Begin:  `BEGIN; begin work; START TRANSACTION ISOLATION LEVEL SERIALIZABLE`,
		sqltext.Commit: `COMMIT; END; end transaction; COMMIT WORK AND NO CHAIN`,
		sqltext.TransactionControl: `ROLLBACK; ABORT; SAVEPOINT a; RELEASE a; ROLLBACK TO a; PREPARE TRANSACTION 'a';
			COMMIT AND CHAIN; END AND CHAIN; COMMIT PREPARED 'a'; ROLLBACK PREPARED 'a';
			SET TRANSACTION READ ONLY; SET LOCAL TRANSACTION READ ONLY`,
		sqltext.NonTransactional: `CREATE INDEX CONCURRENTLY ON t (a); create unique index /**/ concurrently j on t (a);
			DROP INDEX CONCURRENTLY i; REINDEX TABLE CONCURRENTLY t; REINDEX (CONCURRENTLY) INDEX i;
			REINDEX (VERBOSE, CONCURRENTLY on) TABLE t; REINDEX (CONCURRENTLY false) TABLE CONCURRENTLY t;
			REINDEX SCHEMA public; REINDEX (VERBOSE) DATABASE postgres; REINDEX SYSTEM postgres;
			ALTER TABLE IF EXISTS p DETACH PARTITION public.p1 CONCURRENTLY;
			CLUSTER; CLUSTER VERBOSE; VACUUM; VACUUM (ANALYZE) t;
			ALTER SYSTEM RESET work_mem; DISCARD ALL; CREATE DATABASE d; DROP DATABASE IF EXISTS d;
			CREATE TABLESPACE s LOCATION '/nowhere'; DROP TABLESPACE s;
			ALTER DATABASE template1 SET TABLESPACE pg_default; ALTER DATABASE template1 WITH TABLESPACE = pg_default;
			CREATE SUBSCRIPTION s CONNECTION '' PUBLICATION p WITH (enabled = false);
			ALTER SUBSCRIPTION sub REFRESH PUBLICATION; ALTER SUBSCRIPTION sub ADD PUBLICATION q`,
		sqltext.Setting: `SET a.b = 1; SET LOCAL ROLE NONE; RESET ALL; SET transaction.id = 1;
			SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY`,
		sqltext.Ordinary: `SELECT 'COMMIT'; DO $$ BEGIN END $$; SET CONSTRAINTS ALL IMMEDIATE;
			PREPARE transaction AS SELECT 1;
			REFRESH MATERIALIZED VIEW CONCURRENTLY m; CREATE INDEX "concurrently" ON t (a); CREATE TABLE vacuum (database int);
			REINDEX TABLE t; REINDEX (CONCURRENTLY false) TABLE t; REINDEX (CONCURRENTLY 'OFF', VERBOSE) INDEX i;
			CLUSTER t USING i; CLUSTER (VERBOSE) t USING i; ANALYZE; DISCARD TEMP; ALTER TABLE p DETACH PARTITION p1;
			ALTER TABLE t SET TABLESPACE pg_default; ALTER DATABASE template1 SET default_tablespace = '';
			CREATE SUBSCRIPTION s CONNECTION '' PUBLICATION p WITH (connect = false);
			ALTER SUBSCRIPTION sub SET PUBLICATION q WITH (refresh = false)`,
	},
	sqlite: {
		sqltext.Begin:              `BEGIN IMMEDIATE TRANSACTION`,
		sqltext.Commit:             `COMMIT; END TRANSACTION`,
		sqltext.TransactionControl: `ROLLBACK; SAVEPOINT a; RELEASE a`,
		sqltext.NonTransactional: `VACUUM; ATTACH 'a' AS a; DETACH a; ` +
			`PRAGMA journal_mode=WAL; PRAGMA main."JOURNAL_MODE"(wal)`,
		sqltext.Setting:  `PRAGMA foreign_keys = OFF; PRAGMA journal_mode`,
		sqltext.Ordinary: `REINDEX; CREATE INDEX concurrently ON t (a)`,
	},
	mysql: {
		sqltext.Begin:              `BEGIN WORK; START TRANSACTION`,
		sqltext.Commit:             `COMMIT; COMMIT AND NO CHAIN NO RELEASE`,
		sqltext.TransactionControl: `COMMIT RELEASE; XA START 'a'; SET SESSION TRANSACTION READ ONLY`,
		sqltext.Setting:            `SET @a = 1; SET NAMES utf8mb4`,
		sqltext.Ordinary:           `BEGIN NOT ATOMIC COMMIT; END; CREATE DATABASE d; START REPLICA`,
	},
}

func TestStatementKinds(t *testing.T) {
	for dialect, byKind := range kinds {
		for kind, text := range byKind {
			statements := parse(t, dialect, text).Statements
			require.NotEmpty(t, statements)
			for _, s := range statements {
				assert.Equal(t, kind, s.Kind, "%s: %s", dialect, s.SQL)
			}
		}
	}
}

func TestInOneTransaction(t *testing.T) {
	for text, want := range map[string][]string{
		"":                                  nil,
		"BEGIN; COMMIT;":                    nil,
		"SET a.b = 1; SELECT 1":             {"SET a.b = 1", "SELECT 1"},
		"-- a\nBEGIN; SELECT 1; END; -- b;": {"SELECT 1"},
	} {
		statements, err := parse(t, pg, text).InOneTransaction()
		require.NoError(t, err)
		assert.Equal(t, want, sqlOf(statements))
	}
	for text, want := range map[string]string{
		"BEGIN; SELECT 1":                            "1:1: BEGIN would interfere",
		"SELECT 1;\nCOMMIT":                          "2:1: COMMIT would interfere",
		"BEGIN; COMMIT; BEGIN; COMMIT":               "1:8: COMMIT would interfere",
		"BEGIN; ROLLBACK TO a; COMMIT":               "1:8: ROLLBACK TO a would interfere",
		"BEGIN ISOLATION LEVEL SERIALIZABLE; COMMIT": "1:1: BEGIN ISOLATION LEVEL SERIALIZABLE asks for a mode",
		"BEGIN;\n VACUUM; COMMIT": "2:2: VACUUM cannot run inside a transaction, " +
			"and this migration runs in one: run it",
		"DROP INDEX CONCURRENTLY s.i": "1:1: DROP INDEX CONCURRENTLY s ... " +
			"cannot run inside a transaction, and this migration runs in one: leave out",
	} {
		_, err := parse(t, pg, text).InOneTransaction()
		assert.ErrorContains(t, err, "f.sql:"+want)
	}
}

func TestSettings(t *testing.T) {
	for sql, want := range map[string]string{
		`SET Search_Path TO a, b`:                 "search_path",
		`SET LOCAL "App".tenant = 1`:              "app.tenant",
		`SET SESSION session.id = 1`:              "session.id",
		`SET schema.owner = 1`:                    "schema.owner",
		`SET ROLE a`:                              "role",
		`SET SESSION AUTHORIZATION a`:             "session_authorization",
		`SET LOCAL SESSION AUTHORIZATION DEFAULT`: "session_authorization",
		`RESET SESSION AUTHORIZATION`:             "session_authorization",
		`SET SESSION TIME ZONE 'UTC'`:             "timezone",
		`SET SCHEMA 'a'`:                          "search_path",
		`SET NAMES 'LATIN1'`:                      "client_encoding",
		`SET XML OPTION DOCUMENT`:                 "xmloption",
		`SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY`: "default_transaction_deferrable " +
			"default_transaction_isolation default_transaction_read_only",
		`RESET ALL`:   "all",
		`DISCARD ALL`: "all",

		`SELECT pg_catalog.Set_Config('B.c', '', false), set_config('a.b'::text, '', true), ` +
			`set_config('x.' || y, '', true)`: "a.b b.c",

		`DO $$ BEGIN SET a.a = 1; IF x THEN RESET a.b; ELSE SET a.a = 2; END IF; UPDATE t SET c = 1; END $$`: "a.a a.b",
		`DO LANGUAGE plpgsql 'BEGIN PERFORM set_config(''a.b'', '''', false); END'`:                          "a.b",
		`DO $$ BEGIN EXECUTE format('SET ROLE %I', r); EXECUTE 'SET ' || 'work_mem = ' || v; END $$`:         "role work_mem",
		`CREATE FUNCTION f() RETURNS void SET a.a = 1 LANGUAGE sql AS $f$ SET a.b = 1 $f$`:                   "a.b",
		`CREATE PROCEDURE p() BEGIN ATOMIC SELECT set_config('a.b', '', false); END`:                         "a.b",

		`DO $$ BEGIN EXECUTE 'UPDATE ' || t || ' SET a = 1'; EXECUTE format('SET %I = 1', n); RAISE 'SET b'; END $$`: "",
		`INSERT INTO t VALUES ('SET a = 1', 'set_config(''a'', 1)') ON CONFLICT (a) DO UPDATE SET b = 'SET c = 1'`:   "",
		`ALTER ROLE r SET search_path = a`: "",
		`SET CONSTRAINTS ALL DEFERRED`:     "",
	} {
		assert.Equal(t, want, strings.Join(sqltext.Statement{SQL: sql}.Settings(), " "), sql)
	}
}
