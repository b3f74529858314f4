//go:build unix

package faults

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/stepwise"
)

const (
	marker         = "-- pawl:no-transaction\n"
	tryToAddColumn = "BEGIN " + addColumn +
		" EXCEPTION WHEN duplicate_table THEN NULL; WHEN division_by_zero OR OTHERS THEN NULL; END"
	columnIsThere = "pg_attribute WHERE attrelid = 'orders'::regclass AND attname = 'note'"
)

// swallowers add the column from wherever code can run, under a handler.
const swallowers = `CREATE FUNCTION rig.try() RETURNS int LANGUAGE plpgsql AS $$ BEGIN ` +
	tryToAddColumn + `; RETURN 1; END $$;
	CREATE FUNCTION rig.via() RETURNS int LANGUAGE sql AS 'SELECT rig.try()';
	CREATE FUNCTION rig.fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM rig.try(); RETURN NEW; END';
	CREATE TABLE rig.watched (n int);
	CREATE TRIGGER t AFTER INSERT ON rig.watched FOR EACH ROW EXECUTE FUNCTION rig.fire();
	CREATE TABLE rig.late (n int);
	CREATE CONSTRAINT TRIGGER t AFTER INSERT ON rig.late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION rig.fire();
	CREATE TABLE rig.defaulted (n int DEFAULT rig.via())`

func TestNoHandlerSwallowsTheBudget(t *testing.T) {
	t.Parallel()
	ways := map[string]string{
		"a block":            "DO $x$ " + tryToAddColumn + " $x$;",
		"a named condition":  "DO $$ BEGIN " + addColumn + " EXCEPTION WHEN lock_not_available THEN NULL; END $$;",
		"a cancellation":     "DO $$ BEGIN " + addColumn + " EXCEPTION WHEN query_canceled THEN NULL; END $$;",
		"another error":      "DO $$ BEGIN " + addColumn + " EXCEPTION WHEN query_canceled THEN RAISE 'no'; END $$;",
		"a nested function":  "SELECT rig.via();",
		"a trigger":          "INSERT INTO rig.watched VALUES (1);",
		"a deferred trigger": "INSERT INTO rig.late VALUES (1);",
		"a default":          "INSERT INTO rig.defaulted DEFAULT VALUES;",
	}
	somePairs(t, func(t *testing.T, p policy, c pgclients.Client) {
		d := newDatabase(t)
		d.exec(swallowers)
		drv := c.Open(t, d.url)
		for way, migration := range ways {
			t.Run(way, func(t *testing.T) {
				d := d.in(t)
				d.rewind(upgrade{policy: p, from: 1})
				reader := d.begin("TABLE orders")
				r := p.start(t, drv, []string{migration})
				retrying := awaitEvent[engine.Retrying](r, 1)
				require.Equal(t, "orders", retrying.Statement.Table)
				require.Equal(t, []int64{reader.pid}, pids(retrying.Blockers))
				reader.commit()
				r.succeeds()
				require.True(t, d.exists(columnIsThere))
			})
		}
	})
}

func TestGoMigrationThatIgnoresTheCancellationIsNotRecorded(t *testing.T) {
	t.Parallel()
	d, p := newDatabase(t), stepwisePolicy
	d.install(p)
	reader := d.begin("TABLE orders")
	r := p.start(t, pgclients.Pgx.Open(t, d.url), nil,
		stepwise.WithGo(2, "note", func(ctx context.Context, tx pgx.Tx) error {
			_ = pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error {
				_, err := nested.Exec(ctx, addColumn)
				return err
			})
			return nil
		}, nil))
	awaitEvent[engine.Retrying](r, 1)
	reader.commit()
	r.succeeds()
	require.True(t, d.exists(columnIsThere))
}

// waitsItOut checks that a run stays in the queue for orders, and then succeeds at its first attempt.
func (d *database) waitsItOut(r *run, reader transaction) {
	d.t.Helper()
	d.await("the run has waited for six times its budget", queued("orders")+" AND clock_timestamp() - waitstart > '300ms'")
	reader.commit()
	require.Zero(d.t, r.succeeds().Retries)
	require.True(d.t, d.exists(columnIsThere))
}

func TestWithNoWayToWatchTheRightResultComesFirst(t *testing.T) {
	t.Parallel()
	everyPolicy(t, func(t *testing.T, p policy) {
		d := newDatabase(t)
		d.install(p)
		d.exec(swallowers)
		reader := d.begin("TABLE orders")
		d.waitsItOut(p.start(t, clientNamed("pq").OpenPool(t, d.url, 1), []string{"INSERT INTO rig.watched VALUES (1);"}),
			reader)
	})
}

func TestBlockThatCommitsGivesWayOnlyUntilItHas(t *testing.T) {
	t.Parallel()
	everyClient(t, func(t *testing.T, c pgclients.Client) {
		d, p := newDatabase(t), stepwisePolicy
		const double = "UPDATE prices SET n = 2 * n;"
		const unseen = "EXECUTE 'ALTER ' || 'TABLE orders ADD note text';"
		for statement, givesWay := range map[string]bool{
			"DO $$ BEGIN " + double + unseen + "COMMIT; END $$":         true,
			"DO $$ BEGIN " + double + "COMMIT;" + addColumn + " END $$": true,
			"CALL rig.change()": true,
			"DO $$ BEGIN " + double + "COMMIT;" + unseen + " END $$": false,
		} {
			d.rewind(upgrade{policy: p, from: 1})
			d.exec("CREATE TABLE prices AS SELECT 1 n; CREATE OR REPLACE PROCEDURE rig.change() LANGUAGE plpgsql " +
				"AS $$ BEGIN " + double + "COMMIT;" + addColumn + " END $$")
			reader := d.begin("TABLE orders")
			if r := p.start(t, c.Open(t, d.url), []string{marker + statement}); givesWay {
				require.Equal(t, "orders", awaitEvent[engine.Retrying](r, 1).Statement.Table)
				reader.commit()
				r.succeeds()
			} else {
				d.waitsItOut(r, reader)
			}
			require.Equal(t, 2, d.number("TABLE prices"))
		}
	})
}

func TestMarkedStatementGivesWay(t *testing.T) {
	t.Parallel()
	everyClient(t, func(t *testing.T, c pgclients.Client) {
		eachRoute(t, func(t *testing.T, d *database, url string) {
			d.install(stepwisePolicy)
			reader := d.begin("TABLE orders")
			r := stepwisePolicy.start(t, c.Open(t, url), []string{marker + addColumn})
			require.Equal(t, []int64{reader.pid}, pids(awaitEvent[engine.Retrying](r, 1).Blockers))
			reader.commit()
			r.succeeds()
			require.True(t, d.exists(columnIsThere))
		})
	})
}

func TestBlockThatFailsAfterACommitIsNotRunAgain(t *testing.T) {
	t.Parallel()
	everyClient(t, func(t *testing.T, c pgclients.Client) {
		d, p := newDatabase(t), stepwisePolicy
		d.install(p)
		d.exec("CREATE TABLE prices AS SELECT 1 n")
		block := func(before, after string) *run {
			return p.start(t, c.Open(t, d.url),
				[]string{"DO $$ BEGIN UPDATE prices SET n = 2 * n;" + before + "COMMIT;" + after + " END $$;"})
		}
		require.False(t, as[*driver.StatementError](t, block("RAISE 'early';", "").fails()).Partial)
		require.True(t, as[*driver.StatementError](t, block("", "RAISE 'late';").fails()).Partial)
		require.ErrorIs(t, block("", "").fails(), stepwise.ErrInterrupted)
		require.Equal(t, 2, d.number("TABLE prices"))
	})
}

func TestNamingAFunctionThatCatchesEverythingKeepsTheBudget(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.install(sqlqueuePolicy)
	d.exec("CREATE FUNCTION rig.quiet() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; " +
		"EXCEPTION WHEN OTHERS THEN RETURN NEW; END'")
	writer := d.begin("DELETE FROM orders WHERE false")
	r := sqlqueuePolicy.start(t, pgclients.Pgx.Open(t, d.url),
		[]string{
			"DO $$ BEGIN CREATE TRIGGER quiet AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION rig.quiet(); END $$;",
		})
	awaitEvent[engine.Retrying](r, 1)
	writer.commit()
	r.succeeds()
}

func TestBlockThatCatchesEverythingKeepsItsMeaningAndItsPositions(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.install(sqlqueuePolicy)
	drv := pgclients.Pgx.Open(t, d.url)
	const opening = "DO $$ DECLARE others int := 1; BEGIN\n" + tryToAddColumn + ";\n"
	err := sqlqueuePolicy.start(t, drv, []string{opening + "  SELEC 'é'; END $$;"}).fails()
	require.ErrorContains(t, err, sqlqueuePolicy.file(2)+":4:3:")
	sqlqueuePolicy.start(t, drv,
		[]string{opening + "CASE WHEN false THEN NULL; WHEN others > 0 THEN NULL; END CASE; END $$;"}).succeeds()
}

func TestWorkThatCommittedElsewhereIsNotRepeated(t *testing.T) {
	t.Parallel()
	everyPolicy(t, func(t *testing.T, p policy) {
		d := newDatabase(t)
		d.install(p)
		d.exec("CREATE EXTENSION dblink SCHEMA rig; CREATE TABLE prices AS SELECT 1 n")
		reader := d.begin("TABLE orders")
		double := "SELECT rig.dblink_exec('" + d.adminURL + "', 'UPDATE prices SET n = 2 * n');"
		d.waitsItOut(p.start(t, pgclients.Pgx.Open(t, d.url), []string{double + addColumn}), reader)
		require.Equal(t, 2, d.number("TABLE prices"))
	})
}

func TestABlockGivesWayThoughItsSessionThenRunsATransactionOfItsOwn(t *testing.T) {
	t.Parallel()
	everyClient(t, func(t *testing.T, c pgclients.Client) {
		d, p := newDatabase(t), stepwisePolicy
		d.install(p)
		reader := d.begin("TABLE orders")
		r := p.start(t, c.Open(t, d.url), []string{marker + `LISTEN news;
			DO $$ BEGIN CREATE TABLE first (); EXECUTE 'ALTER ' || 'TABLE orders ADD note text'; COMMIT; END $$`},
			engine.WithLockBudget(engine.LockBudget{FirstWait: 500 * time.Millisecond}))
		d.await("the block waits", queued("orders"))
		d.exec("NOTIFY news") // The server delivers this in a transaction, as soon as the session is idle.
		awaitEvent[engine.Retrying](r, 1)
		reader.commit()
		r.succeeds()
	})
}

func TestAPartThatReleasesAnEarlierLockIsNotTriedAgain(t *testing.T) {
	t.Parallel()
	d, p := newDatabase(t), stepwisePolicy
	d.install(p)
	reader := d.begin("TABLE orders")
	d.waitsItOut(p.start(t, pgclients.Pgx.Open(t, d.url), []string{`BEGIN; SELECT pg_advisory_lock(1); COMMIT;
		BEGIN; CREATE TABLE released AS SELECT pg_advisory_unlock(1)::text;` + addColumn + "COMMIT;"}), reader)
	require.Equal(t, "true", d.text("TABLE released"))
}

func TestAPartThatIsTriedAgainKeepsNothingOfItsFirstAttempt(t *testing.T) {
	t.Parallel()
	everyClient(t, func(t *testing.T, c pgclients.Client) {
		d, p := newDatabase(t), stepwisePolicy
		d.install(p)
		reader := d.begin("TABLE orders")
		r := p.start(t, c.Open(t, d.url), []string{`BEGIN; SELECT pg_advisory_lock(1); PREPARE early AS SELECT 1; COMMIT;
			BEGIN; SELECT pg_advisory_lock(2); PREPARE late AS SELECT 2;` + addColumn + `COMMIT;
			EXECUTE early; SELECT pg_advisory_unlock(2);
			CREATE TABLE held AS SELECT array_agg(objid) FROM pg_locks
				WHERE locktype = 'advisory' AND pid = pg_backend_pid() AND classid = 0;`})
		awaitEvent[engine.Retrying](r, 1)
		// The unlock in the last part must not take the budget from the second attempt at this one.
		second := d.begin("TABLE orders")
		reader.commit()
		awaitEvent[engine.Retrying](r, 2)
		second.commit()
		r.succeeds()
		require.Equal(t, "{1}", d.text("TABLE held"))
	})
}
