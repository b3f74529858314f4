package engine_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
)

// Each file adds a row to the table ran, so that the table shows which files have committed, and how often.
const (
	createRan   = "CREATE TABLE ran (version int); INSERT INTO ran VALUES (1);"
	endsSession = "SELECT pg_terminate_backend(pg_backend_pid());"
)

func engineFor(t *testing.T, drv driver.Driver, texts []string, options ...engine.Option) *engine.Engine {
	var policy inOrder
	config, err := engine.Configure(&policy, options)
	require.NoError(t, err)
	for i, text := range texts {
		name := fmt.Sprint(i+1, ".sql")
		files := engine.NewFiles(source.Memory(map[string]string{name: text}), drv.Backend().Dialect, config)
		policy.migrations = append(policy.migrations, files.Migration(int64(i+1), name, name))
	}
	return engine.New(drv, policy, config)
}

func ran(t *testing.T, db *sql.DB) (versions string) {
	require.NoError(t, db.QueryRow("SELECT array_agg(version ORDER BY version)::text FROM ran").Scan(&versions))
	return versions
}

func TestAFailureBetweenTwoCommitsSaysWhereTheDatabaseStands(t *testing.T) {
	drv := pgxdriver.FromDB(open(t, "pgx", pgtest.Database(t)))
	config, err := engine.Configure(new(struct{}), nil)
	require.NoError(t, err)
	gaveUp := errors.New("gave up")
	_, err = engine.New(drv, counting{}, config).Run(t.Context(),
		func(_ context.Context, view engine.View) (engine.Work, error) {
			if len(view.State.Tables[0].Records) > 0 {
				return engine.Work{}, gaveUp
			}
			first := engine.Unit{Unit: driver.Unit{Changes: []driver.Change{change(driver.Insert, 1, "")}}, Version: 1}
			return engine.Work{Units: []engine.Unit{first}, Again: &engine.Again{}}, nil
		}, nil)
	assert.Equal(t, &engine.RunError{Version: 1, Err: gaveUp}, err)
}

func TestARunThatLosesItsSessionReportsWhatCommitted(t *testing.T) {
	db := open(t, "pgx", pgtest.Database(t))
	texts := []string{createRan, "INSERT INTO ran VALUES (2);", "INSERT INTO ran VALUES (3);" + endsSession}
	var committed []engine.Step
	listen := engine.WithEvents(func(event engine.Event) {
		if commit, ok := event.(engine.Committed); ok {
			committed = append(committed, commit.Steps...)
		}
	})

	result, err := engineFor(t, pgxdriver.FromDB(db), texts, listen).Migrate(t.Context())
	failed, ok := errors.AsType[*engine.RunError](err)
	require.True(t, ok, err)
	assert.Equal(t, engine.RunError{Version: 2, Err: failed.Err}, *failed)
	assert.Len(t, result.Steps, 2)
	assert.Equal(t, result.Steps, committed)
	assert.Equal(t, "{1,2}", ran(t, db))

	texts[2] = "INSERT INTO ran VALUES (3);"
	result, err = engineFor(t, pgxdriver.FromDB(db), texts).Migrate(t.Context())
	require.NoError(t, err)
	assert.Equal(t, [2]int64{2, 3}, [2]int64{result.From, result.To})
	assert.Equal(t, "{1,2,3}", ran(t, db))
}

func TestASessionThatIsLostBeforeAnyCommitChangesNothing(t *testing.T) {
	db := open(t, "pgx", pgtest.Database(t))
	result, err := engineFor(t, pgxdriver.FromDB(db), []string{createRan + endsSession}).Migrate(t.Context())
	failed, ok := errors.AsType[*engine.RunError](err)
	require.True(t, ok, err)
	assert.True(t, failed.Unchanged)
	assert.False(t, result.Changed)
}

func TestWithNoOtherConnectionTheOutcomeIsUnknown(t *testing.T) {
	conn, err := pgx.Connect(t.Context(), pgtest.Database(t))
	require.NoError(t, err)
	defer conn.Close(t.Context())

	_, err = engineFor(t, pgxdriver.FromConn(conn), []string{createRan, endsSession}).Migrate(t.Context())
	require.ErrorIs(t, err, engine.ErrOutcomeUnknown)
}

// rerouted makes its first connection through one driver, and the later ones through another.
type rerouted struct {
	driver.Driver
	later driver.Driver
}

func (r *rerouted) Connect(ctx context.Context) (driver.Conn, error) {
	now := r.Driver
	r.Driver = r.later
	return now.Connect(ctx)
}

// The server finishes a COMMIT though its client has gone. A look at the version table that did not
// wait for the lock would report a failure, and the migration would then commit after all.
func TestACommitThatIsStillUnderWayIsWaitedFor(t *testing.T) {
	url := pgtest.Database(t)
	db := open(t, "pgx", url)
	_, err := engineFor(t, pgxdriver.FromDB(db), []string{createRan}).Migrate(t.Context())
	require.NoError(t, err)
	_, err = db.Exec(`
		CREATE TABLE released ();
		CREATE FUNCTION await_release() RETURNS trigger LANGUAGE plpgsql SET client_connection_check_interval = 0 AS
		$$ BEGIN
			WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(0.005); END LOOP;
			RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER slow_commit AFTER INSERT ON versions INITIALLY DEFERRED
			FOR EACH ROW EXECUTE FUNCTION await_release();

		-- pawl makes constraints immediate as a file ends, which would fire that trigger before the COMMIT.
		CREATE FUNCTION defer() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN SET CONSTRAINTS ALL DEFERRED; RETURN NEW; END $$;
		CREATE TRIGGER defer BEFORE INSERT ON versions FOR EACH ROW EXECUTE FUNCTION defer()`)
	require.NoError(t, err)

	proxy, err := wiretap.Start(url)
	require.NoError(t, err)
	var cutting sync.WaitGroup
	defer cutting.Wait()
	cutting.Go(func() {
		defer proxy.Close()
		assert.Eventually(t, func() (committing bool) {
			_ = db.QueryRow(`SELECT true FROM pg_stat_activity
				WHERE datname = current_database() AND wait_event = 'PgSleep' AND query ~ 'COMMIT'`).Scan(&committing)
			return committing
		}, time.Minute, 5*time.Millisecond)
	})
	releaseOnceAwaited := engine.WithEvents(func(event engine.Event) {
		if _, ok := event.(engine.Waiting); ok {
			_, err := db.Exec("INSERT INTO released DEFAULT VALUES")
			assert.NoError(t, err)
		}
	})

	drv := &rerouted{pgxdriver.FromDB(open(t, "pgx", proxy.URL())), pgxdriver.FromDB(db)}
	result, err := engineFor(t, drv, []string{createRan, "INSERT INTO ran VALUES (2);"}, releaseOnceAwaited).
		Migrate(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []engine.Step{{Version: 2, Name: "2.sql", RecordedAs: "2.sql"}}, result.Steps)
	assert.Equal(t, "{1,2}", ran(t, db))
}
