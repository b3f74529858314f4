package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/fleet"
	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/stepwise"
)

// With one worker, the tenants from t008 to t015 make one convoy.
const (
	convoyTenants = 16
	addUniqueKey  = "CREATE UNIQUE INDEX ON notes (id)"
)

// expectTrueVersions compares a report with the database.
func (db tenants) expectTrueVersions(report *fleet.Report, before, after int64) {
	db.Helper()
	for _, outcome := range report.Targets {
		reported := before
		if outcome.Version != nil {
			reported = *outcome.Version
		}
		assert.Equal(db, fmt.Sprint(reported), db.text("SELECT max(version) FROM "+outcome.Name+".pawl_migrations"))
		assert.Equal(db, reported > before, outcome.Changed, outcome.Name)
		assert.Equal(db, reported == after, outcome.State == fleet.Done, outcome.Name)
	}
}

func TestNoTenantOvertakesOneThatFailsInItsConvoy(t *testing.T) {
	t.Parallel()
	db, names := inOrder(t, convoyTenants), numberedNames(convoyTenants)
	db.exec("INSERT INTO t011.notes VALUES (1), (1)")
	report, err := db.with(fleet.WithParallel(1)).try(createNotes, addBody, addUniqueKey)
	require.ErrorContains(t, err, "t011: 0003_m.sql:1:1: could not create unique index")
	require.ErrorContains(t, err, "the database is at version 2")
	assert.Equal(t, names[:12], changed(report))
	assert.Equal(t, names[12:], inState(report, fleet.Skipped))
	db.expectTrueVersions(report, 1, 3)

	report, err = db.try(createNotes, addBody, addUniqueKey)
	require.ErrorContains(t, err, "1 of 16 targets failed")
	assert.Equal(t, names[12:], changed(report))
}

func TestAConvoyTakesTenantsOfEveryKind(t *testing.T) {
	t.Parallel()
	db := inOrder(t, convoyTenants)
	m, err := stepwise.New(db.driver, numbered(createNotes, addBody))
	require.NoError(t, err)
	_, err = m.For(engine.Target{Schema: "t009"}).Migrate(t.Context())
	require.NoError(t, err)
	db.exec(`DROP TABLE t010.notes, t010.pawl_migrations; UPDATE t012.pawl_migrations SET checksum = NULL;
		ALTER TABLE t013.pawl_migrations DROP checksum, DROP note, DROP min_build`)
	commit := db.hold("LOCK t014.notes")
	defer commit()

	var order []string
	report := db.policy(engine.WithEvents(func(event engine.Event) {
		if committed, ok := event.(engine.Committed); ok {
			if order = append(order, committed.Target); committed.Target == "t015" {
				commit()
			}
		}
	})).migrate(createNotes, addBody)
	assert.Equal(t, []string{"t008", "t010", "t011", "t012", "t013", "t015", "t014"}, order[8:])
	assert.Equal(t, convoyTenants, report.Count(fleet.Done))
	assert.Equal(t, "16", db.text("SELECT count(*) FROM pg_attribute WHERE attname = 'body'"))
}

// lazyServer writes its log only for a commit that waits for the disk.
func lazyServer(t *testing.T) *pgtest.Server {
	server, err := pgtest.Start(t.Context(), pgtest.WithSetting("wal_writer_delay", "10s"),
		pgtest.WithSetting("bgwriter_lru_maxpages", "0"), pgtest.WithSetting("autovacuum", "off"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Stop() })
	return server
}

func inOrderOn(t *testing.T, server *pgtest.Server) tenants {
	url, err := server.CreateDatabase(t.Context())
	require.NoError(t, err)
	db := tenants{T: t, url: url, driver: pgclients.Pgx.Open(t, url)}.with(fleet.WithParallel(1)).policy(unhurried)
	db.exec("CREATE SCHEMA " + strings.Join(numberedNames(convoyTenants), "; CREATE SCHEMA "))
	db.migrate(createNotes)
	return db
}

func TestWhatAConvoyReportsOutlastsACrash(t *testing.T) {
	t.Parallel()
	server := lazyServer(t)

	const endSession = "ALTER TABLE t012.notes ADD CHECK (pg_terminate_backend(pg_backend_pid())) NOT VALID"
	for _, c := range []struct{ last, trouble string }{
		{"t015", "SELECT 1"}, {"t011", "DROP TABLE t012.notes"}, {"t008", endSession},
	} {
		db := inOrderOn(t, server)
		db.exec(c.trouble)
		_, _ = db.policy(unhurried, engine.WithEvents(func(event engine.Event) {
			if committed, ok := event.(engine.Committed); ok && committed.Target == "t008" {
				assert.NoError(t, server.Restart(t.Context()))
			}
		})).try(createNotes, "INSERT INTO notes VALUES (1)")
		assert.Equal(t, "2", db.text("SELECT max(version) FROM "+c.last+".pawl_migrations"))
	}
}

func TestAConvoyThatFailsKeepsItsPooledSessionUntilItsWorkIsOnDisk(t *testing.T) {
	t.Parallel()
	db := inOrderOn(t, lazyServer(t))
	db.exec(`ALTER TABLE t011.notes ADD at pg_lsn DEFAULT pg_current_wal_insert_lsn();
		ALTER TABLE t012.notes ADD CHECK (id = 0)`)
	pooled := pgbouncer.Start(t, db.url, 1)
	db.driver = pgclients.Pgx.Open(t, pooled)

	// The application is always next in line for the one session.
	application, err := pgconn.Connect(t.Context(), pooled)
	require.NoError(t, err)
	defer func() { _ = application.Close(t.Context()) }()
	var watching sync.WaitGroup
	watching.Go(func() {
		for t.Context().Err() == nil {
			results, err := application.Exec(t.Context(), "SELECT at < pg_current_wal_flush_lsn() FROM t011.notes").ReadAll()
			if !assert.NoError(t, err) {
				return
			} else if rows := results[0].Rows; len(rows) > 0 {
				assert.Equal(t, "t", string(rows[0][0]))
				return
			}
		}
	})
	report, err := db.try(createNotes, "INSERT INTO notes VALUES (1)")
	require.ErrorContains(t, err, "t012: ")
	require.Equal(t, numberedNames(12), changed(report))
	watching.Wait()
}

func TestAConvoyThatIsCutOffGivesATrueAccount(t *testing.T) {
	t.Parallel()
	for cut := 1; cut < 400; cut += 37 {
		db := inOrder(t, convoyTenants)
		defer db.hold("TABLE t008.pawl_migrations")() // Finding out must not need the table for itself.
		proxy, err := wiretap.Start(db.url)
		require.NoError(t, err)
		t.Cleanup(func() { _ = proxy.Close() })
		db.driver = pgclients.Pgx.Open(t, proxy.URL())
		report, _ := db.with(fleet.WithParallel(1), fleet.WithProgress(func(p fleet.Progress) {
			if p.Finished == 8 {
				proxy.CutAfter(cut)
			}
		})).try(createNotes, addBody, "INSERT INTO notes VALUES (1)")
		db.expectTrueVersions(report, 1, 3)
	}
}

func TestANoticeInAConvoyNamesItsTenant(t *testing.T) {
	t.Parallel()
	files := []string{createNotes, `CREATE FUNCTION greet() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN RAISE NOTICE '%', TG_TABLE_SCHEMA; RETURN NEW; END $$;
		CREATE TRIGGER greet BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION greet()`}
	db := inOrder(t, convoyTenants)
	db.migrate(files...)
	var heard []string
	db.policy(unhurried, engine.WithEvents(func(event engine.Event) {
		if message, ok := event.(engine.Message); ok && message.Text == message.Target {
			heard = append(heard, message.Target)
		}
	})).migrate(append(files, "INSERT INTO notes VALUES (1)")...)
	assert.Equal(t, numberedNames(convoyTenants), heard)
}

func TestTheCallersFunctionMayHoldALockAndUseThePool(t *testing.T) {
	t.Parallel()
	db, _ := inOrder(t, convoyTenants).tapped()
	var oneAtATime sync.Mutex
	seeded := 0
	report, err := db.with(fleet.WithParallel(2)).fleet(createNotes, addBody).Migrate(t.Context(),
		func(m *stepwise.Migrator, ctx context.Context) (engine.Result, error) {
			oneAtATime.Lock()
			defer oneAtATime.Unlock()
			conn, err := db.driver.Connect(ctx)
			if err != nil {
				return engine.Result{}, err
			}
			_ = conn.Close(ctx)
			result, err := m.Migrate(ctx)
			if err == nil && result.Changed {
				seeded++
				err = m.Check(ctx)
			}
			return result, err
		})
	require.NoError(t, err)
	assert.Equal(t, convoyTenants, seeded)
	db.expectTrueVersions(report, 1, 2)
}

func TestAConvoySendsNothingForACallThatHasFailed(t *testing.T) {
	t.Parallel()
	db := inOrder(t, convoyTenants)
	report, err := db.fleet(createNotes, addBody).Migrate(t.Context(),
		func(m *stepwise.Migrator, ctx context.Context) (engine.Result, error) {
			result, err := m.Migrate(ctx)
			if err != nil {
				err = errors.New(err.Error())
			}
			return result, err
		})
	require.Error(t, err)
	db.expectTrueVersions(report, 1, 2)
}

func TestAStatusInAConvoyAsksWhatItNeedsTo(t *testing.T) {
	t.Parallel()
	db := newTenants(t, "t1").policy(stepwise.WithAdoption())
	db.exec(`CREATE TABLE t1.notes (id int); CREATE TABLE t1.schema_migrations (version bigint, dirty boolean);
		INSERT INTO t1.schema_migrations VALUES (1, false)`)
	db.migrate(createNotes)
	var notes []string
	_, err := db.fleet(createNotes).Migrate(t.Context(),
		func(m *stepwise.Migrator, ctx context.Context) (engine.Result, error) {
			status, err := m.Status(ctx)
			notes = status.Notes
			return engine.Result{}, err
		})
	require.NoError(t, err)
	require.Len(t, notes, 1)
	assert.Contains(t, notes[0], "up to date, for as long as it exists")
}

func TestTheResultOfAShortcutGoesToTheCallThatAskedForIt(t *testing.T) {
	t.Parallel()
	db := inOrder(t, convoyTenants)
	report, err := db.fleet(createNotes, addBody).Migrate(t.Context(),
		func(m *stepwise.Migrator, ctx context.Context) (engine.Result, error) {
			if result, err := m.MigrateTo(ctx, 1); err != nil || !assert.Equal(t, int64(1), result.To) {
				return result, err
			}
			return m.Migrate(ctx)
		})
	require.NoError(t, err)
	db.expectTrueVersions(report, 1, 2)
}

func TestATenantThatIsDroppedFailsNoOtherInItsConvoy(t *testing.T) {
	t.Parallel()
	db := inOrder(t, convoyTenants)
	commit := db.hold("LOCK t011.notes")
	defer commit()
	drop := sync.OnceFunc(func() { db.exec("DROP SCHEMA t008 CASCADE") })
	patient := engine.WithLockBudget(engine.LockBudget{FirstWait: 8 * time.Second})
	report := db.policy(patient, engine.WithEvents(func(event engine.Event) {
		if started, ok := event.(engine.Started); ok && started.Target == "t011" {
			drop()
		} else if committed, ok := event.(engine.Committed); ok && committed.Target == "t010" {
			commit()
		}
	})).migrate(createNotes, addBody)
	assert.Equal(t, convoyTenants, report.Count(fleet.Done))
}

func TestAFailureStopsTheOtherWorkersConvoys(t *testing.T) {
	t.Parallel()
	db := inOrder(t, 80) // No convoy is long enough for both t040 and t079.
	commit := db.hold("LOCK t040.notes")
	defer commit()
	// One worker waits in the middle of a convoy, until the other has failed on the last tenant.
	db.exec("DROP TABLE t079.notes")
	const waits = "SELECT count(*) FROM pg_locks WHERE relation = 't040.notes'::regclass AND NOT granted"
	patient := engine.WithLockBudget(engine.LockBudget{FirstWait: time.Hour, GiveUpAfter: time.Hour})
	attempts := 0
	var failed atomic.Bool
	report, err := db.with(fleet.WithParallel(2)).policy(patient, engine.WithEvents(func(event engine.Event) {
		if started, ok := event.(engine.Started); ok && started.Target == "t040" {
			if attempts++; attempts == 2 {
				commit()
			}
		} else if _, ok := event.(engine.Failed); ok {
			assert.Eventually(t, func() bool { return db.text(waits) == "1" }, time.Minute, time.Millisecond)
			failed.Store(true)
		} else if committed, ok := event.(engine.Committed); ok && failed.Load() {
			assert.LessOrEqual(t, committed.Target, "t040")
		}
	})).try(createNotes, addBody)
	require.ErrorContains(t, err, "1 of 80 targets failed")
	assert.Equal(t, fleet.Done, report.Targets[40].State)
	db.expectTrueVersions(report, 1, 2)
}

func TestAnInterruptedRunNamesTheTenantThatIsHalfDone(t *testing.T) {
	t.Parallel()
	db := inOrder(t, convoyTenants)
	db.migrate(createNotes, "CREATE TABLE tags ()")
	defer db.hold("LOCK t011.tags")()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	report, err := db.policy(unhurried, engine.WithEvents(func(event engine.Event) {
		if started, ok := event.(engine.Started); ok && started.Target == "t011" && started.Version == 4 {
			interrupt()
		}
	})).fleet(createNotes, "CREATE TABLE tags ()", addBody, "DROP TABLE tags").Migrate(ctx, (*stepwise.Migrator).Migrate)
	require.ErrorContains(t, err, "the database is at version 3")
	assert.Equal(t, []string{"t011"}, inState(report, fleet.Failed))
	db.expectTrueVersions(report, 2, 4)
}
