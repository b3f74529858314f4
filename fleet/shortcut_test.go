package fleet_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
	"github.com/pawlmigrate/pawl/sqlqueue"
	"github.com/pawlmigrate/pawl/stepwise"
)

// unhurried keeps a slow machine from ending a shortcut.
var unhurried = engine.WithLockBudget(engine.LockBudget{
	FirstWait: time.Minute, MaxWait: time.Minute, GiveUpAfter: time.Minute,
})

// inOrder has one worker, so that the first tenant sets the precedent for all the others.
func inOrder(t *testing.T, n int) tenants {
	db := newTenants(t, numberedNames(n)...).with(fleet.WithParallel(1), fleet.WithKeepGoing()).policy(unhurried)
	db.migrate(createNotes)
	return db
}

// afterReading runs statements once the first tenant has begun, by when the others have been read.
func (db tenants) afterReading(do func()) tenants {
	once := sync.OnceFunc(do)
	return db.policy(unhurried, engine.WithEvents(func(engine.Event) { once() }))
}

func (db tenants) tapped() (tenants, *wiretap.Proxy) {
	proxy, err := wiretap.Start(db.url, wiretap.WithOneConnection(), wiretap.WithStatements())
	require.NoError(db, err)
	db.Cleanup(func() { _ = proxy.Close() })
	db.driver = pgclients.Pgx.OpenPool(db.T, proxy.URL(), 1).Driver
	return db, proxy
}

func TestTenantsLikeAnEarlierOneShareRoundTrips(t *testing.T) {
	t.Parallel()
	const n, accounts = 80, `SELECT count(*) FROM t039.%s WHERE applied_by IS NOT NULL AND duration_us >= 0`
	files := []string{createNotes, addBody, "CREATE INDEX IF NOT EXISTS ids ON notes (id); INSERT INTO notes VALUES (1)"}
	const shared = "CREATE TABLE plans (id int); CREATE FUNCTION one() RETURNS int LANGUAGE sql AS 'SELECT 1'"

	db, proxy := inOrder(t, n).tapped()
	db.exec(shared)
	var last []string
	assert.Len(t, changed(db.policy(unhurried, engine.WithEvents(func(event engine.Event) {
		if strings.HasPrefix(event.String(), "t039: ") {
			last = append(last, fmt.Sprintf("%T", event))
		}
	})).migrate(files...)), n)
	assert.Less(t, proxy.RoundTrips(), n/2)
	assert.Equal(t, []string{"engine.Started", "engine.Finished", "engine.Started", "engine.Finished",
		"engine.Committed"}, last)
	assert.Equal(t, "3", db.text(fmt.Sprintf(accounts, "pawl_migrations")))
	assert.Equal(t, "1", db.text("SELECT count(*) FROM t039.notes WHERE body IS NULL"))
	assert.Empty(t, changed(db.migrate(files...)))

	db, proxy = newTenants(t, numberedNames(n)...).tapped()
	for _, upTo := range []int{1, 3} {
		proxy.Reset()
		queue, err := sqlqueue.New(db.driver, numbered(files[:upTo]...), unhurried, sqlqueue.WithTable("versions"))
		require.NoError(t, err)
		_, err = fleet.New(queue, fleet.Schemas(db.driver, "t*"), fleet.WithParallel(1)).
			Migrate(t.Context(), (*sqlqueue.Migrator).Migrate)
		require.NoError(t, err)
	}
	assert.Less(t, proxy.RoundTrips(), n/2)
	assert.Equal(t, "3", db.text(fmt.Sprintf(accounts, "versions")))
}

func TestAShortcutSeesWhatHasChangedSinceTheRead(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 5)
	files := []string{createNotes, "INSERT INTO notes VALUES (1)"}
	report, err := db.afterReading(func() {
		m, err := stepwise.New(db.driver, numbered(files...))
		require.NoError(t, err)
		_, err = m.For(engine.Target{Schema: "t001"}).Migrate(t.Context())
		require.NoError(t, err)
		db.exec(`UPDATE t002.pawl_migrations SET checksum = '0123456789abcdef';
			UPDATE t003.pawl_migrations SET min_build = 9`)
	}).try(files...)
	require.Error(t, err)
	assert.Equal(t, []string{"t000", "t004"}, changed(report))
	require.ErrorIs(t, report.Targets[2].Err, engine.ErrChecksumMismatch)
	require.ErrorIs(t, report.Targets[3].Err, engine.ErrSchemaTooNew)
	assert.Equal(t, "1", db.text("SELECT count(*) FROM t001.notes"))
}

func TestAShortcutStaysInItsSchema(t *testing.T) {
	t.Parallel()
	for _, statement := range []string{
		addBody, "DROP TABLE notes", "INSERT INTO notes VALUES (1)", "GRANT SELECT ON notes TO PUBLIC",
	} {
		db := inOrder(t, 3)
		db.exec("CREATE TABLE public.notes (id int); DROP TABLE t001.notes")
		report, err := db.try(createNotes, statement)
		require.ErrorContains(t, err, "a name with no schema can lead to public.notes", statement)
		assert.Equal(t, []string{"t000", "t002"}, changed(report))
		assert.Equal(t, "(1,,0)", db.text(`SELECT (relnatts, relacl, (SELECT count(*) FROM public.notes))::text
			FROM pg_class WHERE oid = 'public.notes'::regclass`))
	}
}

func TestAShortcutKnowsTheNeighboursOfToday(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 2)
	create := sync.OnceFunc(func() { db.exec("CREATE TABLE public.tags AS SELECT 7") })
	_, err := db.with(fleet.WithParallel(1), fleet.WithProgress(func(p fleet.Progress) {
		if p.Finished == 1 {
			create()
		}
	})).try(createNotes, "DROP TABLE IF EXISTS tags; CREATE TABLE tags ()")
	require.ErrorContains(t, err, "a name with no schema can lead to public.tags")
	assert.Equal(t, "7", db.text("TABLE public.tags"))
}

func TestAShortcutKnowsTheNeighbourThatTheLastOneMade(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ setup, makes string }{
		{
			"CREATE TABLE t009.tags AS SELECT 7",
			"ALTER TABLE IF EXISTS tags RENAME TO shared; ALTER TABLE IF EXISTS shared SET SCHEMA public",
		},
		{
			`CREATE FUNCTION t009.share() RETURNS trigger LANGUAGE plpgsql
				AS 'BEGIN CREATE TABLE public.shared AS SELECT 7; RETURN NULL; END';
			CREATE TRIGGER share AFTER INSERT ON t009.notes EXECUTE FUNCTION t009.share()`,
			"INSERT INTO notes VALUES (1)",
		},
	} {
		db := inOrder(t, convoyTenants)
		db.exec(c.setup)
		_, err := db.try(createNotes, "DROP TABLE IF EXISTS shared;"+c.makes)
		require.ErrorContains(t, err, "a name with no schema can lead to public.shared")
		assert.Equal(t, "7", db.text("TABLE public.shared"))
	}
}

func TestAFleetReadsEveryTenantsDefaultsOnce(t *testing.T) {
	t.Parallel()
	db, proxy := inOrder(t, 4).tapped()
	db.exec("CREATE FUNCTION t000.one() RETURNS int RETURN 1")
	db.migrate(createNotes, "INSERT INTO notes VALUES (1)")
	assert.Equal(t, 1, strings.Count(strings.Join(proxy.Statements(), ""), "adbin FROM pg_attrdef"))
}

func TestAShortcutKeepsTheCallersTimeout(t *testing.T) {
	t.Parallel()
	for _, timing := range []string{"IMMEDIATE", "DEFERRED"} {
		db := inOrder(t, 2)
		db.exec(`CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(9); RETURN NEW; END';
			CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t001.notes INITIALLY ` + timing + `
				FOR EACH ROW EXECUTE FUNCTION slow();
			ALTER FUNCTION slow SET SCHEMA t001;
			DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET statement_timeout = 1000', current_database()); END $$`)
		db.driver = pgclients.Pgx.Open(t, db.url)
		_, err := db.try(createNotes, "INSERT INTO notes VALUES (1)")
		require.ErrorContains(t, err, "statement timeout", timing)
	}
}

func TestATenantOnTheSearchPathIsANeighbourToo(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 2)
	db.exec(`DROP TABLE t001.notes;
		DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = t000', current_database()); END $$`)
	db.driver = pgclients.Pgx.Open(t, db.url)
	_, err := db.try(createNotes, "INSERT INTO notes VALUES (1)")
	require.ErrorContains(t, err, "a name with no schema can lead to t000.notes")
	assert.Equal(t, "1", db.text("SELECT count(*) FROM t000.notes"))
}

func TestANameThatTheServerCutsShortLeadsToNoNeighbour(t *testing.T) {
	t.Parallel()
	db, long := inOrder(t, 1), strings.Repeat("n", 70)
	db.exec("CREATE TABLE public." + long + " (id int)")
	_, err := db.try(createNotes, "CREATE INDEX CONCURRENTLY ids ON "+long+" (id)")
	require.ErrorContains(t, err, "a name with no schema can lead to public.nnn")
}

func TestATenantsNewIndexMayHaveTheNameOfASharedOne(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 2)
	db.exec("CREATE TABLE public.notes (id int); CREATE INDEX ids ON public.notes (id); DROP TABLE t001.notes")
	report, err := db.try(createNotes, "CREATE INDEX CONCURRENTLY IF NOT EXISTS ids ON notes (id)")
	require.ErrorContains(t, err, "a name with no schema can lead to public.notes")
	assert.Equal(t, []string{"t000"}, inState(report, fleet.Done))
	assert.Equal(t, "2", db.text("SELECT count(*) FROM pg_indexes WHERE indexname = 'ids'"))
}

func TestATenantOnTheSearchPathIsMigratedAlone(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 2)
	migrate := func(files ...string) (*fleet.Report, error) {
		m, err := stepwise.New(db.driver, numbered(files...), unhurried)
		require.NoError(t, err)
		return fleet.New(m, fleet.Schemas(db.driver, "public", "t*"), fleet.WithParallel(3)).
			Migrate(t.Context(), (*stepwise.Migrator).Migrate)
	}
	_, err := migrate(createNotes)
	require.NoError(t, err)
	_, err = migrate(createNotes, `ALTER TABLE notes ADD during tstzrange;
		INSERT INTO notes SELECT 1, tstzrange(statement_timestamp(), clock_timestamp()) FROM pg_sleep(0.2)`)
	require.NoError(t, err)
	assert.Equal(t, "0", db.text(`SELECT count(*) FROM public.notes shared,
		(TABLE t000.notes UNION ALL TABLE t001.notes) own WHERE shared.during && own.during`))
}

func TestNoShortcutBeginsOnAVersionTableThatLacksColumns(t *testing.T) {
	t.Parallel()
	const createPlans = "CREATE TABLE plans (id serial)"
	db := inOrder(t, 2)
	db.migrate(createNotes, createPlans)
	db.exec("ALTER TABLE t001.pawl_migrations DROP applied_by, DROP applied_host, DROP applied_build, " +
		"DROP finished_at, DROP duration_us")
	db.migrate(createNotes, createPlans, "INSERT INTO plans DEFAULT VALUES")
	assert.Equal(t, "1", db.text("TABLE t001.plans"))
}

func TestNoShortcutForWhatActsOutside(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 2)
	db.exec(`CREATE SCHEMA rig; CREATE EXTENSION dblink SCHEMA rig; CREATE TABLE rig.calls ();
		INSERT INTO t001.notes VALUES (1), (1)`)
	_, err := db.try(createNotes, `INSERT INTO notes
		VALUES (length(rig.dblink_exec('`+db.url+`', 'INSERT INTO rig.calls DEFAULT VALUES')));
		CREATE UNIQUE INDEX ON notes (id)`)
	require.ErrorContains(t, err, "could not create unique index")
	assert.Equal(t, "2", db.text("SELECT count(*) FROM rig.calls"))
}

// startsIn counts the migrations that begin in a tenant. One begins twice if its shortcut fails.
func startsIn(tenant string) (*atomic.Int64, engine.Option) {
	count := new(atomic.Int64)
	return count, engine.WithEvents(func(event engine.Event) {
		if started, ok := event.(engine.Started); ok && started.Target == tenant {
			count.Add(1)
		}
	})
}

func TestNoShortcutWhereAFailureWouldKeepItsLocks(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 2)
	db.exec("INSERT INTO t001.notes VALUES (1), (1)")
	starts, counting := startsIn("t001")
	_, err := db.policy(unhurried, counting).try(createNotes, addBody+"; SAVEPOINT s; CREATE UNIQUE INDEX ON notes (id)")
	require.ErrorContains(t, err, "could not create unique index")
	assert.Equal(t, int64(1), starts.Load())
}

func TestAShortcutGivesUpOnWaitsThatWouldAddUp(t *testing.T) {
	t.Parallel()
	const tables, budget = 10, time.Second
	db := inOrder(t, 2)
	var file strings.Builder
	var commits []func()
	for i := range tables {
		db.exec(fmt.Sprintf("CREATE TABLE t000.a%d (); CREATE TABLE t001.a%[1]d ()", i))
		fmt.Fprintf(&file, "ALTER TABLE a%d ADD n int;", i)
		commits = append(commits, db.hold(fmt.Sprintf("TABLE t001.a%d", i)))
	}
	starts, counting := startsIn("t001")
	db = db.policy(engine.WithLockBudget(engine.LockBudget{FirstWait: budget}), counting)
	done := make(chan error, 1)
	go func() {
		_, err := db.try(createNotes, file.String())
		done <- err
	}()
	for i, commit := range commits {
		isAwaited := fmt.Sprintf("SELECT count(*) FROM pg_locks WHERE relation = 't001.a%d'::regclass AND NOT granted", i)
		require.Eventually(t, func() bool { return starts.Load() > 1 || db.text(isAwaited) != "0" },
			time.Minute, 10*time.Millisecond)
		if starts.Load() < 2 {
			time.Sleep(budget / 8) // Each reader is short, but together they outlast the budget.
		}
		commit()
	}
	require.NoError(t, <-done)
	assert.Greater(t, starts.Load(), int64(1))
}

func TestAShortcutThatFailsIsReportedLikeAnyRun(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 3)
	db.exec("INSERT INTO t001.notes VALUES (1), (1)")
	report, err := db.try(createNotes, addBody, "CREATE UNIQUE INDEX ON notes (id)")
	require.ErrorContains(t, err, "t001: 0003_m.sql:1:1: could not create unique index")
	assert.Equal(t, []string{"t000", "t002"}, inState(report, fleet.Done))
	assert.Equal(t, int64(2), *report.Targets[1].Version)
	assert.Equal(t, "2", db.text("SELECT max(version) FROM t001.pawl_migrations"))
}

func TestNoShortcutWhereAHandlerCouldHideATimeout(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 2)
	db.migrate(createNotes, `CREATE TABLE seen (id int);
		CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN INSERT INTO seen VALUES (1); RETURN NEW; EXCEPTION WHEN OTHERS THEN RETURN NEW; END $$;
		CREATE TRIGGER see BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION see()`)
	db.exec("DELETE FROM t000.pawl_migrations WHERE version = 2; DELETE FROM t001.pawl_migrations WHERE version = 2")
	commit := db.hold("LOCK t001.seen")
	defer commit()
	db.policy(engine.WithEvents(func(event engine.Event) {
		if _, ok := event.(engine.Retrying); ok {
			commit()
		}
	})).migrate(createNotes, "INSERT INTO notes VALUES (1)")
	assert.Equal(t, "1", db.text("SELECT count(*) FROM t001.seen"))
}

func TestAShortcutThatIsCutOffGivesATrueAccount(t *testing.T) {
	t.Parallel()
	for cut := 1; cut < 60; cut += 4 {
		db := inOrder(t, 2)
		proxy, err := wiretap.Start(db.url)
		require.NoError(t, err)
		t.Cleanup(func() { _ = proxy.Close() })
		db.driver = pgclients.Pgx.Open(t, proxy.URL())
		report, _ := db.with(fleet.WithParallel(1), fleet.WithProgress(func(p fleet.Progress) {
			if p.Finished == 1 {
				proxy.CutAfter(cut)
			}
		})).try(createNotes, addBody, "INSERT INTO notes VALUES (1)")
		version := db.text("SELECT max(version) FROM t001.pawl_migrations")
		assert.Equal(t, version, fmt.Sprint(*report.Targets[1].Version), "cut after %d messages", cut)
		assert.Equal(t, version == "3", report.Targets[1].State == fleet.Done)
		assert.Equal(t, version == "3", db.text("SELECT count(*) FROM t001.notes") == "1")
	}
}

func TestOnlyATenantsOwnHistoryIsAdopted(t *testing.T) {
	t.Parallel()
	const goose = `CREATE TABLE %[1]s.goose_db_version (id serial PRIMARY KEY, version_id bigint NOT NULL,
		is_applied boolean NOT NULL, tstamp timestamp DEFAULT now());
		INSERT INTO %[1]s.goose_db_version (version_id, is_applied) VALUES (0, true), (1, true);`
	db := newTenants(t, "t1", "t2").policy(stepwise.WithAdoption())
	db.exec(fmt.Sprintf(goose, "t1") + "CREATE TABLE t1.notes (id int); CREATE TABLE t2.other ()")
	assert.Equal(t, []string{"t1", "t2"}, changed(db.migrate(createNotes, addBody)))

	db.exec("CREATE SCHEMA t3; CREATE TABLE t3.other ();" + fmt.Sprintf(goose, "public"))
	_, err := db.try(createNotes, addBody)
	require.ErrorContains(t, err, "there is a history in public.goose_db_version")
}
