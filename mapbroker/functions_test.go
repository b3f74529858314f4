package mapbroker_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

var withTTL = v1.with("p_key TEXT", "p_key TEXT, p_ttl INTEGER DEFAULT 0", "'one'", "'longer'")

func function(signature, returns, result string) string {
	return fmt.Sprintf("CREATE OR REPLACE FUNCTION __PREFIX__%s RETURNS %s LANGUAGE sql AS $$ SELECT %s $$;\n",
		signature, returns, result)
}

func TestNewDefaultParameterServesOldAndNewCallers(t *testing.T) {
	t.Parallel()
	eachClient(t, func(t *testing.T, db database) {
		db.start(v1)
		db.start(withTTL)
		for range 2 {
			assert.Equal(t, "(text, integer)", db.signatures("cf_binary_map_publish"))
			assert.Equal(t, "longer longer", db.text("SELECT cf_map_publish('old') || ' ' || cf_map_publish('new', 5)"))
			db.start(v1)
		}
		db.start(v1, mapbroker.WithRestoreAllFunctions())
		assert.Equal(t, "(text)", db.signatures("cf_binary_map_publish"))
	})
}

func TestMigrationRunMakesNoException(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(withTTL)
	db.start(v1.then("-- The parameter is no longer passed."))
	assert.Equal(t, "(text)", db.signatures("cf_map_publish"))
}

func TestOnlyATrueExtensionIsLeftAlone(t *testing.T) {
	t.Parallel()
	old := release{function("f(a INTEGER, b TEXT DEFAULT '')", "TEXT", "'old'")}
	for name, c := range map[string]struct{ later, want string }{
		"more defaults": {
			function("f(a INTEGER, b TEXT DEFAULT '', c INTEGER[] DEFAULT ARRAY[1, 2])", "TEXT", "'new'"),
			"new",
		},
		"another result":       {function("f(a INTEGER, b TEXT DEFAULT '', c INTEGER DEFAULT 0)", "VARCHAR", "'new'"), "old"},
		"another name":         {function("f(x INTEGER, b TEXT DEFAULT '', c INTEGER DEFAULT 0)", "TEXT", "'new'"), "old"},
		"another type":         {function("f(a BIGINT, b TEXT DEFAULT '', c INTEGER DEFAULT 0)", "TEXT", "'new'"), "old"},
		"a required parameter": {function("f(a INTEGER, b TEXT, c INTEGER)", "TEXT", "'new'"), "old"},
		"another body":         {function("f(a INTEGER, b TEXT DEFAULT '')", "TEXT", "'new'"), "old"},
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.start(old)
			db.start(release{c.later})
			db.start(old)
			assert.Equal(t, c.want, db.text("SELECT cf_map_f(a => 1)"))
			assert.Equal(t, "1", db.text("SELECT count(*) FROM pg_proc WHERE proname = 'cf_map_f'"))
		})
	}
}

func TestOldNodeRestartsWithGrantsAndViewsOnALongerFunction(t *testing.T) {
	t.Parallel()
	const rest = `
		REVOKE ALL ON FUNCTION __PREFIX__publish(%[1]s) FROM PUBLIC;
		COMMENT ON FUNCTION __PREFIX__publish(%[1]s) IS 'publishes';
		DO $$ BEGIN GRANT EXECUTE ON FUNCTION __PREFIX__publish(%[1]s) TO pg_monitor; END $$;
		CREATE OR REPLACE FUNCTION __PREFIX__caller() RETURNS TEXT LANGUAGE sql AS $$ SELECT __PREFIX__publish('x') $$;
		CREATE OR REPLACE VIEW __PREFIX__published AS SELECT __PREFIX__publish('x') AS answer%[2]s;`
	old, next := v1.plus(fmt.Sprintf(rest, "TEXT", "")), withTTL.plus(fmt.Sprintf(rest, "TEXT, INTEGER", ", 1 AS more"))
	db := newDatabase(t)
	db.start(old)
	db.start(next)
	db.start(old)
	assert.Equal(t, "longer1", db.text("SELECT answer || more FROM cf_map_published"))
	db.requireLikeFresh(next)

	assert.ErrorContains(t,
		db.refuse(old.plus("GRANT EXECUTE ON FUNCTION __PREFIX__misspelt() TO PUBLIC;")), "cf_map_misspelt")
}

func TestOverloadsAreExactlyTheTemplates(t *testing.T) {
	t.Parallel()
	const shared = "CREATE FUNCTION size_of(__DATA_TYPE__) RETURNS INTEGER LANGUAGE sql AS 'SELECT 1';\n"
	db := newDatabase(t)
	db.start(release{
		shared + function("f(INTEGER)", "INTEGER", "1") + function("f(TEXT)", "INTEGER", "2") +
			function("f(DATE)", "INTEGER", "3"),
	})
	kept := db.text("SELECT 'cf_map_f(integer)'::regprocedure::oid")

	next := release{
		shared + function("f(INTEGER)", "INTEGER", "1") + function("f(TEXT)", "BIGINT", "2") +
			function("f(UUID, INTEGER)", "INTEGER", "4"),
	}
	db.start(next)
	assert.Equal(t, "(integer) (text) (uuid, integer)", db.signatures("cf_map_f"))
	assert.Equal(t, "(bytea) (jsonb)", db.signatures("size_of"))
	assert.Equal(t, kept, db.text("SELECT 'cf_map_f(integer)'::regprocedure::oid"))
	assert.Equal(t, "4", db.retired())
	db.requireLikeFresh(next)
}

func TestSuccessorInheritsOwnerGrantsAndComment(t *testing.T) {
	t.Parallel()
	before := release{function("f(a INTEGER)", "INTEGER", "1")}
	wider := function("f(a BIGINT)", "BIGINT", "2")
	const drop = "DROP FUNCTION IF EXISTS __PREFIX__f(INTEGER);\n"
	for name, next := range map[string]release{
		"a new default":            {function("f(a INTEGER, b INTEGER DEFAULT 0)", "INTEGER", "2")},
		"a new result type":        {function("f(a INTEGER)", "BIGINT", "2")},
		"a new parameter name":     {function("f(b INTEGER)", "INTEGER", "2")},
		"a new parameter type":     {wider},
		"dropped by a migration":   {function("f(a INTEGER)", "BIGINT", "2"), both(drop)},
		"recreated by a migration": {wider, both(drop + wider)},
		"recreated twice": {
			wider,
			both(drop + function("f(a TEXT)", "INTEGER", "9")),
			both("DROP FUNCTION __PREFIX__f(TEXT);" + wider),
		},
		"dropped in a DO block": {wider, both("DO $$ BEGIN " + drop + " END $$;")},
		"dropped with CASCADE":  {wider, both("DROP FUNCTION IF EXISTS __PREFIX__f(INTEGER) CASCADE;" + wider)},
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			owner, _ := pgtest.Role(t, db.url)
			caller, _ := pgtest.Role(t, db.url)
			db.start(before)
			db.exec(fmt.Sprintf(`ALTER FUNCTION cf_map_f OWNER TO %s; REVOKE ALL ON FUNCTION cf_map_f FROM PUBLIC;
				GRANT EXECUTE ON FUNCTION cf_map_f TO %s WITH GRANT OPTION;
				COMMENT ON FUNCTION cf_map_f IS 'it''s \ kept'`, owner, caller))
			const describe = `SELECT string_agg(concat_ws(' ', proname, proowner::regrole, proacl, obj_description(oid)), '; '
				ORDER BY proname)
				FROM pg_proc WHERE proname IN ('cf_map_f', 'cf_binary_map_f')`
			want := db.text(describe)

			db.start(next)
			assert.Equal(t, "2", db.text("SELECT cf_map_f(1)"))
			assert.Equal(t, want, db.text(describe))
		})
	}
}

func TestTemplatesOwnGrantsBeatInheritedOnes(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1.plus("GRANT EXECUTE ON FUNCTION __PREFIX__publish TO pg_monitor; " +
		"COMMENT ON FUNCTION __PREFIX__publish IS 'old';"))
	db.start(withTTL.plus(
		"REVOKE ALL ON FUNCTION __PREFIX__publish FROM pg_monitor, PUBLIC; COMMENT ON FUNCTION __PREFIX__publish IS 'new';"))
	assert.Equal(t, "f new",
		db.text("SELECT concat_ws(' ', has_function_privilege('pg_monitor', oid, 'EXECUTE'), obj_description(oid)) "+
			"FROM pg_proc WHERE proname = 'cf_map_publish'"))
}

func TestGrantsOnANewSignatureOutlastWhatItInherits(t *testing.T) {
	t.Parallel()
	const grants = `GRANT EXECUTE ON FUNCTION __PREFIX__f(TEXT) TO pg_read_all_data;
		REVOKE ALL ON FUNCTION __PREFIX__f(TEXT) FROM PUBLIC, pg_write_all_data;`
	old, next := function("f(a INTEGER)", "INTEGER", "1"), function("f(a TEXT)", "INTEGER", "2")
	other := function("f(a UUID = NULL, b DATE DEFAULT now())", "INTEGER", "3")
	added := function("f(a DATE)", "INTEGER", "4")
	for name, releases := range map[string][2]release{
		"in a migration, which has it made early": {{old}, {next, both(grants)}},
		"in a migration that makes an overload":   {{old + other}, {next + other, both(next + grants)}},
		"between the template's overloads":        {{old + other}, {next + grants + other}},
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.start(releases[0])
			db.exec("GRANT EXECUTE ON FUNCTION cf_map_f(INTEGER) TO pg_monitor, pg_write_all_data")
			callers := func(signature string) string {
				return db.text(`SELECT coalesce(string_agg(grantee::regrole::text, ' ' ORDER BY grantee), '')
					FROM pg_proc, aclexplode(proacl)
					WHERE oid = '` + signature + "'::regprocedure AND grantee <> proowner")
			}
			db.start(releases[1])
			assert.Equal(t, "pg_monitor pg_read_all_data", callers("cf_map_f(text)"))

			// An overload that takes no other's place inherits nothing.
			db.start(release{added + releases[1][0]}.then(releases[1][1:]...))
			assert.Empty(t, callers("cf_map_f(date)"))
		})
	}
}

func TestOverloadKeepsItsGrantsWhenItsTypeIsReplaced(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	r := release{
		"DO $$ BEGIN CREATE TYPE __PREFIX__mood AS ENUM (); EXCEPTION WHEN duplicate_object THEN NULL; END $$;" +
			function("f(a __PREFIX__mood)", "INTEGER", "1") + function("f(a TEXT)", "INTEGER", "2"),
	}
	db.start(r)
	db.exec("REVOKE ALL ON FUNCTION cf_map_f(cf_map_mood) FROM PUBLIC")
	db.start(r.then(both("DROP TYPE __PREFIX__mood CASCADE;")))
	assert.Equal(t, "false",
		db.text("SELECT has_function_privilege('public', 'cf_map_f(cf_map_mood)', 'EXECUTE')::text"))
}

func TestRollbackRestoresOverloadsThatWereMerged(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	apart := release{function("f(a INTEGER)", "INTEGER", "1") + function("f(a INTEGER, b INTEGER)", "INTEGER", "2")}
	db.start(apart)
	db.start(release{function("f(a INTEGER, b INTEGER DEFAULT 0)", "INTEGER", "3")})
	db.start(apart)
	assert.Equal(t, "1 2", db.text("SELECT cf_map_f(0) || ' ' || cf_map_f(0, 0)"))
}

func TestDependentOfASupersededFunctionIsNamed(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1)
	db.exec("CREATE VIEW report AS SELECT cf_map_publish('x')")
	err := db.refuse(withTTL)
	assert.ErrorContains(t, err, "cf_map_publish(text) has been superseded")
	assert.ErrorContains(t, err, "view report")
}

func TestRetiredFunctionOutlivesOpenTransactions(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1)
	end := db.hold("SELECT 1")
	db.start(withTTL)
	db.start(withTTL.with("'longer'", "'later'"))
	assert.Equal(t, "2", db.retired())

	db.exec(`DO $$ BEGIN EXECUTE
		(SELECT format('ALTER FUNCTION %s RENAME TO pawl_retired_1700000000_1_f', oid::regprocedure)
		FROM pg_proc WHERE proname LIKE 'pawl_retired%cf_map_publish'); END $$`)
	db.start(withTTL)
	assert.Equal(t, "1", db.retired(), "one retired long ago is dropped regardless")

	end()
	require.Eventually(t, func() bool {
		return db.text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "+
			"AND backend_type = 'client backend' AND state <> 'idle'") == "1"
	}, time.Minute, 5*time.Millisecond)
	db.start(withTTL.with("'longer'", "'last'"))
	assert.Equal(t, "0", db.retired())
}

func TestCallUnderWaySurvivesItsFunctionsReplacement(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]release{
		"another signature": withTTL,
		"another name":      v1.with("p_key", "p_name"),
		"a migration":       withTTL.then(both("DROP FUNCTION IF EXISTS __PREFIX__publish(TEXT);")),
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.start(v1)
			db.exec("CREATE TABLE barrier ()")
			open := db.hold("LOCK TABLE barrier")

			// The server has chosen the function by the time that it stops at the table.
			conn, failed := pgclients.Connect(t, db.url), make(chan error, 1)
			go func() {
				_, err := conn.Exec(t.Context(), "SELECT cf_map_publish('under way'), (SELECT 1 FROM barrier)")
				failed <- err
			}()
			db.awaitLock("relation = 'barrier'::regclass AND NOT granted")
			db.start(next)
			db.start(next.plus("SELECT 'a later run';"))
			open()
			require.NoError(t, <-failed)
			assert.Equal(t, "under way", db.text("SELECT key FROM cf_map_state"))
		})
	}
}

func TestCallsNeverFailWhileFunctionsAreReplaced(t *testing.T) {
	db := newDatabase(t)
	db.start(v1)
	var calls atomic.Int64
	var stop atomic.Bool
	var callers sync.WaitGroup
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement,
		pgx.QueryExecModeExec,
		pgx.QueryExecModeSimpleProtocol,
		pgx.QueryExecModeSimpleProtocol,
	} {
		conn := pgclients.Connect(t, db.url)
		callers.Go(func() {
			for !stop.Load() {
				_, err := conn.Exec(t.Context(), "SELECT cf_map_publish($1::text)", mode, fmt.Sprint(calls.Add(1)))
				assert.NoError(t, err)
			}
		})
	}
	stopCallers := sync.OnceFunc(func() { stop.Store(true); callers.Wait() })
	defer stopCallers()

	renamed := v3.with("p_key", "p_name")
	byMigration := renamed.then(both("DROP FUNCTION IF EXISTS __PREFIX__publish(TEXT, INTEGER, TEXT);"))
	for _, r := range []release{withTTL, v1, v2, v1, v3, v2, renamed, v3, v1, byMigration, v2, byMigration} {
		seen := calls.Load()
		require.Eventually(t, func() bool { return calls.Load() > seen+20 }, time.Minute, time.Millisecond)
		assert.True(t, db.start(r, mapbroker.WithRestoreAllFunctions()).Changed)
	}
	stopCallers()
	assert.Equal(t, fmt.Sprint(calls.Load()), db.text("SELECT count(*) FROM cf_map_state"))
}

func TestProceduresAndStandardBodies(t *testing.T) {
	t.Parallel()
	const routines = `
		CREATE OR REPLACE FUNCTION __PREFIX__inner(%s) RETURNS INTEGER LANGUAGE sql RETURN 1;
		CREATE OR REPLACE FUNCTION __PREFIX__outer(OUT n INTEGER) LANGUAGE sql BEGIN ATOMIC SELECT __PREFIX__inner(1); END;
		CREATE OR REPLACE PROCEDURE __PREFIX__work(%[1]s) LANGUAGE sql AS 'SELECT 1';`
	next := release{fmt.Sprintf(routines, "a INTEGER, b INTEGER DEFAULT 0")}
	db := newDatabase(t)
	db.start(release{fmt.Sprintf(routines, "a INTEGER")})
	db.start(next)
	db.requireLikeFresh(next)
}

func TestRetiredFunctionDoesNotHoldOnToTypesOrColumns(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE IF NOT EXISTS __PREFIX__t (n %s);"
	const count = "CREATE OR REPLACE FUNCTION __PREFIX__total() " +
		"RETURNS BIGINT LANGUAGE sql RETURN (SELECT sum(n) FROM __PREFIX__t);"
	db := newDatabase(t)
	db.start(release{
		fmt.Sprintf(table, "SMALLINT") + count + "CREATE TYPE __PREFIX__answer AS (n INTEGER);" +
			function("f()", "__PREFIX__answer", "1"),
	})
	next := release{fmt.Sprintf(table, "INTEGER") + count + function("f()", "INTEGER", "2"), both(`
		DROP FUNCTION IF EXISTS __PREFIX__f(), __PREFIX__total();
		DROP TYPE IF EXISTS __PREFIX__answer;
		ALTER TABLE __PREFIX__t ALTER COLUMN n TYPE INTEGER;`)}
	db.start(next)
	db.requireLikeFresh(next)

	db.exec("CREATE VIEW report AS SELECT n FROM cf_map_t")
	assert.ErrorContains(t, db.refuse(next.then(both("DROP TABLE __PREFIX__t;"))), "view report depends on")
}

func TestOldMigrationMayNameAnEarlierSignature(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1)
	db.start(withTTL.then(both("GRANT EXECUTE ON FUNCTION __PREFIX__publish(TEXT) TO pg_monitor;")))
	assert.Equal(t, "(text, integer)", db.signatures("cf_map_publish"))
}

func TestTemplateMayDropAFunctionThatItMade(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.start(v1.plus(function("once()", "INTEGER", "1") + "SELECT __PREFIX__once(); DROP FUNCTION __PREFIX__once();"))
	assert.Equal(t, "0", db.retired())
}

func TestOnlyAReplacedTemplateLeavesAWiderFunctionAlone(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(shell, release){
		"run":             func(db shell, r release) { db.start(r) },
		"plan in advance": func(db shell, r release) { db.run(planFrom(db.t, r.offline(db.t), 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			db := shell{newDatabase(t), "ON_ERROR_STOP=on"}
			db.start(withTTL)
			start(db, v1)
			assert.Equal(t, "one", db.text("SELECT cf_map_publish('never seen')"))
			start(db, withTTL.with("'longer'", "'later'"))
			start(db, withTTL.with("'longer'", "'latest'"))
			start(db, v1)
			assert.Equal(t, "latest", db.text("SELECT cf_map_publish('seen replaced', 1)"))
		})
	}
}

func TestOverloadsMadeInBlocksStay(t *testing.T) {
	t.Parallel()
	own, other := function("g(n INTEGER)", "INTEGER", "1"), function("g(j JSONB)", "INTEGER", "2")
	plain := "DO $d$ BEGIN " + other + " END $d$;"
	guarded := "DO $d$ BEGIN IF to_regprocedure('__PREFIX__g(jsonb)') IS NULL THEN " + other + " END IF; END $d$;"
	computed := "DO $d$ BEGIN EXECUTE format($f$" + strings.ReplaceAll(other, "__PREFIX__", "%s") +
		"$f$, '__PREFIX__'); END $d$;"
	for name, template := range map[string]string{
		"before": plain + own, "after": own + plain, "guarded": guarded + own, "guarded after": own + guarded,
		"computed": computed + own,
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.start(release{template})
			db.start(release{template}.with("n INTEGER", "n BIGINT"))
			assert.Equal(t, "(bigint) (jsonb)", db.signatures("cf_map_g"))
			assert.Equal(t, "2", db.retired())
		})
	}
}

func TestGrantOnAllFunctionsDoesNotReopenARetiredOne(t *testing.T) {
	t.Parallel()
	const grant = "GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO pg_monitor;"
	db := newDatabase(t)
	db.start(release{function("peek()", "TEXT", "'secret'") + grant})
	defer db.hold("SELECT 1")() // This keeps the later run from dropping the retired functions.
	second := release{function("peek(token TEXT)", "TEXT", "'no'") + grant}.
		then(both("DROP FUNCTION IF EXISTS __PREFIX__peek();"))
	for _, r := range []release{second, second.with("'no'", "'never'")} {
		db.start(r)
		assert.Equal(t, "2 f", db.text(`SELECT concat_ws(' ', count(*),
			bool_or(has_function_privilege('pg_monitor', oid, 'EXECUTE'))) FROM pg_proc WHERE prosrc LIKE '%''secret''%'`))
	}
}

func TestAFunctionThatARollbackBringsBackGetsItsGrantsFromABlockThatAlsoGrantsOnTables(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE IF NOT EXISTS __PREFIX__keys (k TEXT);"
	db := newDatabase(t)
	first := release{table + function("peek()", "TEXT", "'secret'") + `DO $$ BEGIN
		GRANT SELECT ON __PREFIX__keys TO pg_monitor;
		REVOKE ALL ON FUNCTION __PREFIX__peek() FROM PUBLIC;
		GRANT EXECUTE ON FUNCTION __PREFIX__peek() TO pg_monitor; END $$;`}
	db.start(first)
	db.start(release{table}.then(both("DROP FUNCTION IF EXISTS __PREFIX__peek(); " +
		"REVOKE SELECT ON __PREFIX__keys FROM pg_monitor;")))
	db.start(first)
	assert.Equal(t, "f t f", db.text(`SELECT concat_ws(' ', has_function_privilege('public', 'cf_map_peek()', 'EXECUTE'),
		has_function_privilege('pg_monitor', 'cf_map_peek()', 'EXECUTE'),
		has_table_privilege('pg_monitor', 'cf_map_keys', 'SELECT'))`))
}

func TestRetiredFunctionIsNoBackDoor(t *testing.T) {
	t.Parallel()
	peek, successor := function("peek()", "TEXT", "'secret'"), function("peek(token TEXT)", "TEXT", "'no'")
	const drop = "DROP FUNCTION IF EXISTS __PREFIX__peek();"
	for name, releases := range map[string][2]release{
		"dropped by a migration":  {{peek}, {successor, both(drop)}},
		"dropped by the template": {{peek}, {drop + successor}},
		"a superseded definer":    {release{peek}.with("LANGUAGE", "SECURITY DEFINER LANGUAGE"), {successor}},
	} {
		t.Run(name, func(t *testing.T) {
			db := newDatabase(t)
			db.start(releases[0])
			db.start(releases[1])
			assert.Equal(t, "2 f", db.text(`SELECT concat_ws(' ', count(*),
				bool_or(has_function_privilege('pg_monitor', oid, 'EXECUTE'))) FROM pg_proc WHERE prosrc LIKE '%''secret''%'`))
			assert.Equal(t, "t", db.text("SELECT has_function_privilege('pg_monitor', 'cf_map_peek(text)', 'EXECUTE')"))
		})
	}
}
