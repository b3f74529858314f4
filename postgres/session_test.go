package postgres_test

import (
	"context"
	"database/sql"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/privateconn"
	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/stepwise"
)

// sessionState lists what a session holds, apart from pawl's lock.
const sessionState = `concat_ws(' ', current_user,
	current_setting('work_mem'), current_setting('session_replication_role'),
	nullif(current_setting('app.mine', true), ''),
	(SELECT string_agg(objid::text, ',' ORDER BY objid) FROM pg_locks
		WHERE locktype = 'advisory' AND pid = pg_backend_pid() AND classid = 0),
	(SELECT string_agg(relname, ',' ORDER BY relname) FROM pg_class WHERE relnamespace = pg_my_temp_schema()),
	(SELECT string_agg(proname, ',') FROM pg_proc WHERE pronamespace = pg_my_temp_schema()),
	(SELECT string_agg(name, ',') FROM pg_prepared_statements WHERE from_sql),
	(SELECT string_agg(name, ',') FROM pg_cursors WHERE name <> ''),
	(SELECT string_agg(name, ',') FROM pg_listening_channels() name))`

// litter is stored by an earlier run, so that the files' own text does not show what they do.
const litter = `CREATE FUNCTION litter() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
	SET work_mem = '9MB'; PERFORM set_config('session_replication_role', 'replica', false), pg_advisory_lock(42);
	SET app.mine = 'theirs'; LISTEN theirs; PREPARE theirs AS SELECT 1;
	CREATE TEMP TABLE theirs (id serial PRIMARY KEY); CREATE TEMP VIEW theirs_too AS TABLE theirs;
	CREATE FUNCTION pg_temp.theirs() RETURNS int LANGUAGE sql AS 'SELECT 1';
	EXECUTE 'DECLARE theirs CURSOR WITH HOLD FOR SELECT 1';
END $$; CREATE TABLE seen (state text)`

const look = "INSERT INTO seen SELECT " + sessionState

func TestWhatAFileLeavesEndsWithIt(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		db.exec(litter)
		require.NoError(db, run(db, look, "SELECT litter()", look, "SELECT litter(); SET ROLE pg_monitor", look))
		assert.Equal(db, "3 1", db.text("SELECT count(*) || ' ' || count(DISTINCT state) FROM seen"),
			db.text("SELECT array_agg(state) FROM seen"))
	})
}

func TestTheCallerKeepsWhatItHad(t *testing.T) {
	eachClient(t, func(db database) {
		db.exec(litter)
		pool := db.client.OpenPool(db, db.url, 1)
		db.driver = pool
		db.exec(`CREATE FUNCTION settle() RETURNS text LANGUAGE plpgsql AS $$ BEGIN
			SET work_mem = '5MB'; SET app.mine = 'mine'; LISTEN mine; PREPARE mine AS SELECT 1; CREATE TEMP TABLE mine ();
			PERFORM pg_advisory_lock(7); RETURN ''; END $$`)
		pool.Text("SELECT settle() || set_config('app.unmentioned', 'kept', false)")
		const state = "SELECT " + sessionState + " || current_setting('app.unmentioned')"
		before := pool.Text(state)

		require.NoError(db, db.stepwise("SELECT litter()", look))
		assert.Equal(db, before, pool.Text(state))
		assert.Equal(db, before, db.text("SELECT state || 'kept' FROM seen"))
		require.Error(db, db.stepwise("SELECT litter()", look, "SELECT litter(); COMMIT; SELECT 1/0"))
		assert.Equal(db, before, pool.Text(state))
	})
}

func TestASettingWithAComputedNameEndsWithItsFile(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		db.exec("CREATE TABLE seen (state text)")
		const see = "INSERT INTO seen SELECT current_setting('app.' || 'x', true)"
		require.NoError(db, run(db, "SELECT set_config('app.' || 'x', 'left', false)", see,
			"DO $$ BEGIN EXECUTE format('SET %s = left_too', 'app.x'); END $$", see))
		assert.Equal(db, "2 ", db.text("SELECT count(*) || ' ' || coalesce(string_agg(state, ''), '') FROM seen"))
	})
}

func TestASettingThatIsMadeInPiecesEndsWithItsFile(t *testing.T) {
	t.Parallel()
	for _, file := range []string{
		"DO $$ BEGIN EXECUTE concat_ws(' ', 'SET', 'app.x', '= 7'); END $$",
		"DO $$ BEGIN EXECUTE format('%s app.x = 7', 'SET'); END $$",
		`SET "app" . "x" = 7`,
	} {
		db := newDatabase(t, pgclients.Pgx)
		require.NoError(t, db.stepwise(file, "CREATE TABLE seen AS SELECT current_setting('app.' || 'x')"))
		assert.Empty(t, db.text("TABLE seen"), file)
	}
}

func TestASettingThatATableHoldsNeverReachesThePool(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	db.exec("CREATE TABLE commands AS SELECT 'SET app.x = 7' AS command")
	pool := db.client.OpenPool(db, db.url, 1)
	db.driver = pool
	require.NoError(t, db.stepwise("DO $$ BEGIN EXECUTE (TABLE commands); END $$"))
	assert.Empty(t, pool.Text("SELECT coalesce(current_setting('app.x', true), '')"))
}

func TestASettingThatOnlyAnotherRoleMayChangeEndsWithItsFile(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	role, url := pgtest.Role(t, db.url)
	db.exec(`CREATE FUNCTION quiet() RETURNS text LANGUAGE sql SECURITY DEFINER
		AS $$ SELECT set_config('session_replication_role', 'replica', false) $$; GRANT ALL ON SCHEMA public TO ` + role)
	db.driver = db.client.Open(t, url)
	require.NoError(t, db.stepwise("SELECT quiet()",
		"CREATE TABLE seen AS SELECT current_setting('session_replication_role')"))
	assert.Equal(t, "origin", db.text("TABLE seen"))
}

func TestWhatAGoMigrationLeavesEndsWithIt(t *testing.T) {
	eachClient(t, func(db database) {
		db.exec("CREATE TABLE seen (state text)")
		const mess = "SET work_mem = '9MB'; SET app.mine = 'theirs'; CREATE TEMP TABLE theirs ()"
		migration := stepwise.WithGo(0, "mess", func(ctx context.Context, tx any) (err error) {
			switch tx := tx.(type) {
			case pgx.Tx:
				_, err = tx.Exec(ctx, mess)
			case *sql.Tx:
				_, err = tx.ExecContext(ctx, mess)
			case *sqlx.Tx:
				_, err = tx.ExecContext(ctx, mess)
			}
			return err
		}, nil)
		require.NoError(db, db.with(migration).stepwise(look))
		assert.Equal(db, db.text("SELECT "+sessionState), db.text("TABLE seen"))
	})
}

func TestAPoolersNextClientInheritsNothing(t *testing.T) {
	eachClient(t, func(db database) {
		db.exec(litter)
		url := pgbouncer.Start(db, db.url, 1)
		db.driver = db.client.Open(db, url)
		clean := db.text("SELECT " + sessionState)
		require.NoError(db, db.stepwise("SELECT litter()"))
		assert.Equal(db, clean, pgclients.Text(db, url, "SELECT "+sessionState))
		require.Error(db, db.stepwise("SELECT litter()", "SELECT litter(); SELECT 1/0"))
		assert.Equal(db, clean, pgclients.Text(db, url, "SELECT "+sessionState))
	})
}

func TestALaterFileSeesTheDatabasesNewDefaults(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		const alter = "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET timezone = ''Asia/Tokyo''', " +
			"current_database()); END $$"
		require.NoError(db, run(db, alter, "CREATE TABLE seen AS SELECT current_setting('timezone')"))
		assert.Equal(db, "Asia/Tokyo", db.text("TABLE seen"))
	})
}

func TestAResetGoesBackToTheDatabasesNewDefault(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		alter := "ALTER DATABASE " + db.text("SELECT current_database()")
		require.NoError(db, run(db, alter+" SET timezone = 'Asia/Tokyo';"+alter+" SET work_mem = '7MB'",
			`SET timezone = 'Europe/Oslo'; SET work_mem = '9MB'; RESET timezone;
			CREATE TABLE seen AS SELECT current_setting('timezone') || ' ' || current_setting('work_mem')`))
		assert.Equal(db, "Asia/Tokyo 9MB", db.text("TABLE seen"))
	})
}

func TestAFileIsUTF8WhateverItSays(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		require.NoError(db, run(db, "SET client_encoding = 'LATIN1'; CREATE TABLE seen AS SELECT 'é'"))
		assert.Equal(db, "é", db.text("TABLE seen"))
	})
}

func TestDeferredTriggersRunAsTheirFileEnds(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		require.NoError(db, run(db, `CREATE TABLE t (n int); CREATE TABLE seen (rows int, mem text);
			CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
				INSERT INTO seen SELECT count(*), current_setting('work_mem') FROM t; RETURN NULL; END $$;
			CREATE CONSTRAINT TRIGGER note AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()`,
			"INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); SET work_mem = '1MB'",
			"INSERT INTO t VALUES (3); INSERT INTO t VALUES (4); SET work_mem = '2MB'"))
		assert.Equal(db, "2 1MB,2 1MB,4 2MB,4 2MB",
			db.text("SELECT string_agg(rows || ' ' || mem, ',' ORDER BY rows) FROM seen"))
	})
}

func TestAFilesPartsShareItsSession(t *testing.T) {
	eachClient(t, func(db database) {
		require.NoError(db, db.stepwise("CREATE SCHEMA s; CREATE TABLE s.t (n int); CREATE SEQUENCE s.calls", `
			DO $$ BEGIN EXECUTE format('SET search_path = %I', 's'); END $$;
			SELECT set_config('app.n', nextval('calls')::text, false); CREATE TEMP TABLE ten AS SELECT 10 n;
			CREATE INDEX CONCURRENTLY ON t (n);
			INSERT INTO t SELECT n + current_setting('app.n')::int FROM ten`))
		assert.Equal(db, "11", db.text("TABLE s.t"))
	})
}

func TestAResumedFileHasItsSessionOrStops(t *testing.T) {
	eachClient(t, func(db database) {
		const first = `CREATE TABLE t (n int); ` +
			`CREATE FUNCTION hide() RETURNS void LANGUAGE plpgsql AS $$ BEGIN SET work_mem = '9MB'; END $$`
		const rest = "; CREATE INDEX CONCURRENTLY ON t (typo); " +
			"INSERT INTO t SELECT 1 WHERE current_setting('work_mem') = '9MB'"
		for start, resumes := range map[string]bool{
			"SET work_mem = '9MB'; SET app.x = 1":                                true,
			"SELECT pg_catalog.set_config('work_mem', '9MB', false)":             true,
			"SET work_mem = '9MB'; CREATE TEMP TABLE done (); DROP TABLE done":   true,
			"SET work_mem = '9MB'; SELECT set_config('app.' || 'x', '1', false)": false,
			"SELECT hide()": false,
			"SET work_mem = '9MB'; CREATE TEMP TABLE kept ()":                      false,
			"SET work_mem = '9MB'; PREPARE kept AS SELECT 1":                       false,
			"SET work_mem = '9MB'; SELECT pg_advisory_lock(1)":                     false,
			"SET work_mem = '9MB'; SELECT set_config('app.x', now()::text, false)": false,
		} {
			db.exec("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
			require.ErrorContains(db, db.stepwise(first, start+rest), "typo")
			err := db.stepwise(first, start+strings.Replace(rest, "typo", "n", 1))
			if resumes {
				require.NoError(db, err, start)
				assert.Equal(db, "1", db.text("TABLE t"), start)
			} else {
				require.ErrorIs(db, err, driver.ErrSessionLost, start)
				assert.Empty(db, db.text("TABLE t"), start)
			}
		}
	})
}

func TestAFileThatAPlanLeftUnfinishedHasItsSessionOrStops(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	db.exec(litter)
	const file = "SELECT litter(); VACUUM seen; SELECT typo; " + look
	require.ErrorContains(t, db.plan(file), "typo")
	require.ErrorIs(t, db.stepwise(strings.Replace(file, "typo", "1", 1)), driver.ErrSessionLost)
}

func TestAnEmptiedSettingIsNotTakenForOneThatWasNeverSet(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		db.driver = db.client.OpenPool(db, db.url, 1).Driver
		err := run(db, "SET app.tenant = 'a'",
			"CREATE TABLE t AS SELECT coalesce(current_setting('app.tenant', true), 'default')")
		require.ErrorContains(db, err, "nullif(current_setting('app.tenant', true), '')")
	})
}

func TestAPoolGetsANewConnectionInPlaceOfOneWithAnEmptiedSetting(t *testing.T) {
	eachClient(t, func(db database) {
		if db.client.Name == "pgxconn" {
			db.Skip("it has no pool")
		}
		pool := db.client.OpenPool(db, db.url, 2)
		db.driver = pool
		db.exec(`CREATE TABLE seen (n serial, who text);
			CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
				NEW.who := coalesce(current_setting('app.who', true), 'nobody'); RETURN NEW; END $$;
			CREATE TRIGGER stamp BEFORE INSERT ON seen FOR EACH ROW EXECUTE FUNCTION stamp()`)
		const add = "INSERT INTO seen DEFAULT VALUES"
		files := []string{"SET app.who = 'a';" + add, "-- pawl:no-transaction\n" + add, "SET LOCAL app.who = 'b';" + add}
		require.NoError(db, db.stepwise(files...))
		pool.Text(add + " RETURNING who")
		require.Error(db, db.stepwise(append(files, "SET app.who = 'c'; SELECT 1/0")...))
		require.NoError(db, db.stepwise(append(files, add)...))
		assert.Equal(db, "a nobody b nobody nobody", db.text("SELECT string_agg(who, ' ' ORDER BY n) FROM seen"))
	})
}

func TestARoutineTakesTheTypeThatAnEarlierFileGaveItsColumn(t *testing.T) {
	const add = "INSERT INTO prices VALUES (fitted(1.25))"
	for name, c := range map[string]struct {
		body  string
		files []string
	}{
		"a column": {
			"p prices.price%TYPE := x; BEGIN RETURN p", []string{"ALTER TABLE prices ALTER price TYPE numeric", add},
		},
		"a call from DDL": {
			"p prices.price%TYPE := x; BEGIN RETURN p",
			[]string{"ALTER TABLE prices ADD CHECK (fitted(price) > 0)", "ALTER TABLE prices ALTER price TYPE numeric", add},
		},
		"a row, in the same file": {
			"r prices%ROWTYPE; BEGIN r.price := x; RETURN r.price",
			[]string{"ALTER TABLE prices DROP price, ADD price float8;" + add},
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachClient(t, func(db database) {
				if db.client.Name == "pgxconn" {
					db.Skip("it has no pool")
				}
				db.driver = db.client.OpenPool(db, db.url, 2)
				start := "CREATE TABLE prices (price int); CREATE FUNCTION fitted(x numeric) RETURNS numeric " +
					"LANGUAGE plpgsql AS 'DECLARE " + c.body + "; END'"
				require.NoError(db, db.stepwise(append([]string{start, add}, c.files...)...))
				assert.Equal(db, "1.25", db.text("SELECT max(price) FROM prices"))
			})
		})
	}
}

func TestANewConnectionWaitsUntilTheServerHasRoomForIt(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	config, err := pgxpool.ParseConfig(db.url)
	require.NoError(t, err)
	// The second and third connections are made as a role that may have none.
	full := "full_" + config.ConnConfig.Database
	db.exec("CREATE ROLE " + full + " LOGIN CONNECTION LIMIT 0 PASSWORD '" + config.ConnConfig.Password + "'")
	t.Cleanup(func() { db.exec("DROP ROLE " + full) })
	var made atomic.Int64
	config.BeforeConnect = func(_ context.Context, config *pgx.ConnConfig) error {
		if n := made.Add(1); n == 2 || n == 3 {
			config.User = full
		}
		return nil
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()
	db.driver = pgxdriver.New(pool)
	require.NoError(t, db.stepwise(`CREATE TABLE prices (price int);
		DO 'DECLARE p prices.price%TYPE; BEGIN END'`, "INSERT INTO prices VALUES (1)"))
	assert.Equal(t, int64(4), made.Load())
}

func TestAPoolKeepsAConnectionThatTheProgramHasPrepared(t *testing.T) {
	for name, c := range map[string]struct{ prepare, holds string }{
		"role":    {"set_config('role', session_user, false)", "current_setting('role') <> 'none'"},
		"setting": {"set_config('work_mem', '7MB', false)", "current_setting('work_mem') = '7MB'"},
		"custom":  {"set_config('app.tenant', 'x', false)", "current_setting('app.tenant', true) = 'x'"},
		"lock": {"pg_advisory_lock(7)::text",
			"EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND pid = pg_backend_pid())"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t, pgclients.Pgx)
			pool := db.client.OpenPool(db, db.url, 2)
			db.driver = pool
			pool.Text("SELECT " + c.prepare)
			require.NoError(t, db.stepwise("SET app.who = 'a'; SELECT 1", "CREATE TABLE seen AS SELECT "+c.holds+" AS held"))
			assert.Equal(t, "true true", pool.Text("SELECT held || ' ' || ("+c.holds+") FROM seen"))
		})
	}
}

func TestTheCommandGivesAFileANewSessionWhereNoResetWillDo(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	alter := "ALTER DATABASE " + db.text("SELECT current_database()")
	db.exec(alter + " SET work_mem = '7MB'")
	config, err := pgxpool.ParseConfig(db.url)
	require.NoError(t, err)
	config.AfterConnect, config.MaxConns = privateconn.Label, 1
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()
	db.driver = pgxdriver.New(pool)

	const add = "INSERT INTO seen DEFAULT VALUES"
	result, err := db.migrator(
		"CREATE TABLE seen (n serial, who text DEFAULT coalesce(current_setting('app.who', true), 'nobody'));"+
			"CREATE FUNCTION become() RETURNS text RETURN set_config('app.who', 'b', true)",
		"SET app.who = 'a';"+add, "-- pawl:no-transaction\n"+add, "SELECT become();"+add, add,
		alter+" RESET work_mem", "INSERT INTO seen (who) VALUES (current_setting('work_mem'))",
	).Migrate(t.Context())
	require.NoError(t, err)
	assert.Len(t, result.Steps, 7)
	assert.Equal(t, "a nobody b nobody "+db.text("SHOW work_mem"),
		db.text("SELECT string_agg(who, ' ' ORDER BY n) FROM seen"))
}

func TestOneTenantsEmptiedSettingDoesNotReachTheNext(t *testing.T) {
	for name, sets := range map[string]string{
		"SET":                     "SET LOCAL app.who = 'b'; INSERT INTO seen DEFAULT VALUES",
		"a function's SET clause": "CALL public.stamp()",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t, pgclients.Pgx)
			// The default is no setting of a caller's, since only pawl uses these connections.
			db.exec("ALTER DATABASE " + db.text("SELECT current_database()") + ` SET app.env = 'prod';
				CREATE FUNCTION env() RETURNS text RETURN current_setting('app.env')`)
			if strings.HasPrefix(sets, "CALL") {
				db.exec("CREATE PROCEDURE stamp() LANGUAGE plpgsql SET app.who = 'b' " +
					"AS 'BEGIN INSERT INTO seen DEFAULT VALUES; END'")
			}
			config, err := pgxpool.ParseConfig(db.url)
			require.NoError(t, err)
			config.AfterConnect = privateconn.Label
			pool, err := pgxpool.NewWithConfig(t.Context(), config)
			require.NoError(t, err)
			defer pool.Close()
			db.driver = pgxdriver.New(pool)

			m := db.migrator(`CREATE TABLE seen (n serial,
				who text DEFAULT coalesce(current_setting('app.who', true), 'nobody'));
				INSERT INTO seen DEFAULT VALUES`, sets)
			for _, tenant := range []string{"one", "two"} {
				_, err := m.For(engine.Target{Schema: tenant}).Migrate(t.Context())
				require.NoError(t, err)
				assert.Equal(t, "nobody b", db.text("SELECT string_agg(who, ' ' ORDER BY n) FROM "+tenant+".seen"))
			}
		})
	}
}

func TestAResumedFileDoesNotGetASettingThatItRolledBack(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	const file = "CREATE TABLE t (n int); SAVEPOINT a; SET search_path = s; ROLLBACK TO a; VACUUM t; SELECT typo"
	require.ErrorContains(t, db.stepwise(file), "typo")
	require.ErrorIs(t, db.stepwise(strings.Replace(file, "typo", "1", 1)), driver.ErrSessionLost)
}

func TestASequencesLastValueEndsWithItsFile(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		require.ErrorContains(db,
			run(db, "CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES", "SELECT lastval()"), "not yet defined")
	})
}

func TestAPoolersNextClientInheritsNothingThatNoTextShows(t *testing.T) {
	eachClient(t, func(db database) {
		db.exec("CREATE TABLE t (v text DEFAULT set_config('work_mem', '9MB', false))")
		url := pgbouncer.Start(db, db.url, 1)
		db.driver = db.client.Open(db, url)
		files := []string{"INSERT INTO t DEFAULT VALUES", "DO $$ BEGIN EXECUTE reverse('7 = enim.ppa TES'); END $$"}
		for i := range files {
			require.NoError(db, db.stepwise(files[:i+1]...))
			assert.Equal(db, db.text("SELECT "+sessionState), pgclients.Text(db, url, "SELECT "+sessionState))
		}
	})
}

func TestWhatAStoredExpressionSetsEndsWithItsFile(t *testing.T) {
	const sets = "set_config('app.mine', 'theirs', false) || set_config('work_mem', '9MB', false)"
	eachClient(t, func(db database) {
		pool := db.client.OpenPool(db, db.url, 1)
		db.driver = pool
		for stored, file := range map[string]string{
			"CREATE VIEW t AS SELECT " + sets:                                    "TABLE t",
			"CREATE TABLE t (v text DEFAULT " + sets + ")":                       "INSERT INTO t DEFAULT VALUES",
			"CREATE TABLE t (v text CHECK (" + sets + " <> v))":                  "INSERT INTO t VALUES ('a')",
			"CREATE TABLE t (v bool DEFAULT pg_try_advisory_lock(42))":           "INSERT INTO t DEFAULT VALUES",
			"CREATE DOMAIN d AS text DEFAULT " + sets + "; CREATE TABLE t (v d)": "INSERT INTO t DEFAULT VALUES",
		} {
			db.exec("DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE seen (state text);" + stored)
			clean := db.text("SELECT " + sessionState)
			require.NoError(db, db.stepwise(file))
			assert.Equal(db, clean, pool.Text("SELECT "+sessionState), stored)
			require.NoError(db, db.stepwise(file, file, look))
			assert.Equal(db, clean, db.text("TABLE seen"), stored)
		}
	})
}

func TestAFileDoesNotRunUnderADefaultThatHasBeenRemoved(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	alter := "ALTER DATABASE " + db.text("SELECT current_database()")
	db.exec(alter + " SET timezone = 'Asia/Tokyo'")
	files := []string{alter + " RESET timezone", "CREATE TABLE seen AS SELECT current_setting('timezone')"}
	require.ErrorContains(t, db.stepwise(files...), "on a new connection")
	db.driver = db.client.Open(t, db.url)
	require.NoError(t, db.stepwise(files...))
	assert.Equal(t, db.text("SHOW timezone"), db.text("TABLE seen"))
}
