package sqlqueue_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

const sessionState = `SELECT concat_ws(' ', pg_backend_pid(),
	session_user, current_user, current_setting('app.tenant', true),
	(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
	(SELECT count(*) FROM pg_class WHERE relpersistence = 't'),
		(SELECT count(*) FROM pg_prepared_statements WHERE from_sql),
	(SELECT string_agg(name || '=' || setting, ' ' ORDER BY name)
		FROM pg_settings WHERE context IN ('user', 'superuser')))`

func TestSettingsEndWithTheirFile(t *testing.T) {
	eachClient(t, func(db database) {
		_, role := db.as()
		pool := db.client.OpenPool(db, db.url, 1)
		pool.Text("SELECT set_config('work_mem', '5MB', false) || set_config('app.tenant', 'mine', false) || " +
			"set_config('statement_timeout', '1h', false)")
		db.exec("CREATE FUNCTION unseen() RETURNS void LANGUAGE plpgsql AS $$ BEGIN SET search_path = ''; " +
			"SET lock_timeout = 0; END $$")
		const check = `DO $$ BEGIN ASSERT (current_user::text,
			current_setting('search_path'), current_setting('statement_timeout'),
			current_setting('work_mem'), current_setting('app.tenant')) =
			(session_user::text, '"$user", public', '1h', '5MB', 'mine'); END $$`
		texts := []string{check}
		_, err := sqlqueue.Open(db.Context(), pool, numbered(texts...), sqlqueue.WithMigrate())
		require.NoError(db, err)
		before := pool.Text(sessionState)

		for _, text := range []string{
			"SELECT pg_catalog.set_config('search_path', '', false); SET statement_timeout = 0; " +
				"SET idle_in_transaction_session_timeout = 0; SET client_encoding = 'UTF8'; SET standard_conforming_strings = on",
			"SET lock_timeout = 0; " + check,
			"SET lock_timeout = '50ms'; SET idle_in_transaction_session_timeout = '10s'",
			"SET ROLE " + role,
			"SET SESSION AUTHORIZATION " + role,
			"SET work_mem = '9MB'; SET app.tenant = 'theirs'; SET TIME ZONE 'Asia/Tokyo'; " +
				"SET session_replication_role = replica; SET ROLE " + role,
			"SET LOCAL work_mem = '9MB'",
			"SET work_mem = '9MB'; RESET ALL; " + check,
			"RESET work_mem",
			"DO $$ BEGIN RESET ALL; END $$",
			"DO $$ BEGIN EXECUTE 'SET work_mem = 999'; END $$",
			"SELECT unseen()",
			"SET temp_buffers = '64MB'; CREATE TEMP TABLE scratch AS SELECT 1; PREPARE p AS SELECT 1",
			"SET ROLE " + role + "; RESET ALL; DO $$ BEGIN ASSERT current_user <> session_user; END $$",
		} {
			texts = append(texts, text, check)
		}
		_, err = sqlqueue.Open(db.Context(), pool, numbered(texts...), sqlqueue.WithMigrate())
		require.NoError(db, err)
		assert.Equal(db, before, pool.Text(sessionState))

		for _, failing := range []string{
			"SET work_mem = '9MB'; SELECT 1/0",
			"SET standard_conforming_strings = off",
			"PREPARE q AS SELECT pg_advisory_lock(1); EXECUTE q; SELECT 1/0",
		} {
			_, err = sqlqueue.Open(db.Context(), pool, numbered(append(texts, failing)...), sqlqueue.WithMigrate())
			require.ErrorContains(db, err, "0030_m30.sql:1:")
			assert.Equal(db, before, pool.Text(sessionState))
		}
	})
}

func TestTheRolesStatementTimeoutAppliesToMigrations(t *testing.T) {
	eachClient(t, func(db database) {
		db.set("statement_timeout = 500")
		assert.Regexp(db, "0001_m1.sql:1:1.*57014", db.fail("SELECT pg_sleep(600)"))
	})
}

func TestAnotherSchemasVersionIsNotOurs(t *testing.T) {
	eachClient(t, func(db database) {
		db.migrate(createA)
		db.exec("CREATE SCHEMA tenant")
		db.set("search_path = tenant, public")
		assert.ErrorContains(db, db.fail(createA), "say which schema is meant")

		pool := db.client.OpenPool(db, db.url+"&search_path=tenant", 1)
		m, err := sqlqueue.New(pool, numbered(createA))
		require.NoError(db, err)
		require.ErrorIs(db, m.Check(db.Context()), engine.ErrSchemaMissing)

		db.exec(`CREATE FUNCTION public.shadow() RETURNS text LANGUAGE plpgsql AS $$ BEGIN
			CREATE TEMP TABLE async_schema_migrations AS SELECT 99 AS version; RETURN ''; END $$`)
		pool.Text("SELECT public.shadow()")
		for _, changed := range []bool{true, false} {
			result, err := m.Migrate(db.Context())
			require.NoError(db, err)
			assert.Equal(db, changed, result.Changed)
			assert.EqualValues(db, 1, result.To)
		}
		assert.Equal(db, "public.a public.async_schema_migrations tenant.a tenant.async_schema_migrations", db.tables())
	})
}

func TestAnInstallIsFoundAfterTheCurrentSchemaMoves(t *testing.T) {
	t.Run("the role gets a schema", func(t *testing.T) {
		eachClient(t, func(db database) {
			db.migrate(createA)
			db.exec("CREATE SCHEMA AUTHORIZATION CURRENT_USER")
			assert.EqualValues(db, 1, db.migrate(createA, createB).From)
			assert.Equal(db, db.text("SELECT current_user")+".b public.a public.async_schema_migrations", db.tables())

			other, role := db.as()
			db.exec("CREATE SCHEMA AUTHORIZATION " + role)
			assert.ErrorContains(db, other.fail(createA), "say which schema is meant")
		})
	})
	t.Run("a migration creates a schema on the path", func(t *testing.T) {
		eachClient(t, func(db database) {
			db.set(`search_path = "$user", "My App", public`)
			const first = `CREATE SCHEMA "My App"; CREATE TABLE a ()`
			if db.client.Bundles {
				db.migrate(first)
			} else {
				db.runPlan(first)
			}
			assert.EqualValues(db, 1, db.migrate(first, createB).From)
			assert.Equal(db, "My App.a My App.b public.async_schema_migrations", db.tables())

			producer, role := db.as()
			db.exec("GRANT pg_read_all_data TO " + role)
			require.NoError(db, producer.migrator(numbered(first)).Check(db.Context()))
		})
	})
	t.Run("no schema on the path exists", func(t *testing.T) {
		eachClient(t, func(db database) {
			db.set("search_path = app")
			assert.ErrorContains(db, db.fail(createA), "create the schema")
			db.migrate("CREATE SCHEMA app", createA)
			assert.False(db, db.migrate("CREATE SCHEMA app", createA).Changed)
		})
	})
}

func TestAnExistingSchemaNeedsNoRightToCreateOne(t *testing.T) {
	eachClient(t, func(db database) {
		app, role := db.as()
		db.exec("CREATE SCHEMA app AUTHORIZATION " + role)
		_, err := app.migrator(numbered(createA), engine.WithSchema("app")).Migrate(db.Context())
		require.NoError(db, err)
		assert.Equal(db, "app.a app.async_schema_migrations", db.tables())
	})
}

func TestAFunctionsSettingDoesNotHideBehindTheBudget(t *testing.T) {
	eachClient(t, func(db database) {
		db.exec(createA + "; CREATE FUNCTION unseen() RETURNS void " +
			"LANGUAGE plpgsql AS $$ BEGIN SET lock_timeout = '7s'; END $$")
		pool := db.client.OpenPool(db, db.url, 1)
		_, err := sqlqueue.Open(db.Context(), pool,
			numbered("SELECT unseen(); ALTER TABLE a ADD m int"), sqlqueue.WithMigrate())
		require.NoError(db, err)
		assert.Equal(db, "0", pool.Text("SHOW lock_timeout"))
	})
}

func TestConstraintModesEndWithTheirFile(t *testing.T) {
	eachClient(t, func(db database) {
		db.migrate("CREATE TABLE p (n int PRIMARY KEY); CREATE TABLE c (n int REFERENCES p INITIALLY DEFERRED)",
			"SET CONSTRAINTS ALL IMMEDIATE",
			"INSERT INTO c VALUES (1); INSERT INTO p VALUES (1); "+
				"CREATE TABLE d (n int REFERENCES p INITIALLY DEFERRED); INSERT INTO d VALUES (2); INSERT INTO p VALUES (2)")
		assert.Equal(db, "1 2 3", db.versions())
	})
}

func TestAFileThatTakesOnARoleIsRetried(t *testing.T) {
	eachClient(t, func(db database) {
		deploy, login := db.as()
		_, owner := db.as()
		db.exec("ALTER ROLE " + login + " NOINHERIT; GRANT " + owner +
			" TO " + login + "; GRANT CREATE ON SCHEMA public TO " + login +
			"; CREATE SCHEMA app AUTHORIZATION " + owner + " CREATE TABLE t ()")
		end := db.hold("SELECT FROM app.t")
		var blocked []string
		_, err := deploy.migrator(numbered(
			"SET ROLE "+owner+"; PREPARE p AS SELECT 1; ALTER TABLE app.t ADD n int; DEALLOCATE p"),
			engine.WithEvents(func(event engine.Event) {
				if retrying, ok := event.(engine.Retrying); ok && blocked == nil {
					for _, blocker := range retrying.Blockers {
						blocked = append(blocked, blocker.Table)
					}
					end("COMMIT")
				}
			})).Migrate(db.Context())
		require.NoError(db, err)
		assert.Equal(db, []string{"app.t"}, blocked)
	})
}

func TestTheFirstMigrationCanGrantOnTheVersionTable(t *testing.T) {
	eachClient(t, func(db database) {
		producer, role := db.as()
		grant := "GRANT SELECT ON ALL TABLES IN SCHEMA public TO " + role
		db.migrate(grant)
		gate := producer.migrator(numbered(grant))
		require.NoError(db, gate.Check(db.Context()))

		db.exec("ALTER TABLE async_schema_migrations ENABLE ROW LEVEL SECURITY")
		assert.ErrorContains(db, gate.Check(db.Context()), "row security")
	})
}
