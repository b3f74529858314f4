package postgres_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
)

func TestEachStatementIsAMessageOfItsOwn(t *testing.T) {
	eachClient(t, func(db database) {
		const note = "INSERT INTO seen SELECT current_query(), now()"
		large := note + " WHERE length('" + strings.Repeat("x", 100_000) + "') > 0"
		require.NoError(db, db.stepwise("CREATE TABLE seen (query text, began timestamptz); "+note+"; SELECT 1",
			"SELECT 1; "+large+"; SELECT 1"))
		assert.Equal(db, note+"|"+large, db.text("SELECT string_agg(query, '|' ORDER BY began) FROM seen"))
		assert.Equal(db, "2", db.text("SELECT count(DISTINCT began) FROM seen"))
	})
}

func TestTheMarkerMeansNoTransaction(t *testing.T) {
	eachClient(t, func(db database) {
		const marker = "-- pawl:no-transaction\n"
		const first = "CREATE TABLE t (n int) PARTITION BY LIST (n); " +
			"CREATE TABLE t1 PARTITION OF t DEFAULT; CREATE INDEX ON t (n)"
		require.ErrorContains(db, db.stepwise(first, "REINDEX TABLE t; SELECT 1"), marker[:len(marker)-1])
		require.NoError(db, db.stepwise(first, marker+"REINDEX TABLE t; SELECT 1"))
		require.ErrorContains(db, db.stepwise(first, marker+"REINDEX TABLE t; SELECT 1", marker+"LOCK t"),
			"only be used in transaction blocks")
	})
}

func TestNothingPutsATransactionRoundAMarkedStatement(t *testing.T) {
	t.Parallel()
	const file = "-- pawl:no-transaction\nCREATE TABLE t (n int); INSERT INTO t VALUES (1); LOCK t"
	for name, prepare := range map[string]func(db database) database{
		"beside another schema": func(db database) database {
			db.exec("CREATE TABLE notes ()")
			return db.with(engine.WithSchema("acme"))
		},
		"with a handler for cancellations": func(db database) database {
			db.exec("CREATE PROCEDURE p() LANGUAGE plpgsql AS 'BEGIN EXCEPTION WHEN query_canceled THEN NULL; END'")
			return db
		},
		"behind a pooler": func(db database) database {
			db.driver = db.client.Open(db, pgbouncer.Start(db, db.url, 3))
			return db
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachClient(t, func(db database) {
				require.ErrorContains(db, prepare(db).stepwise(file), "only be used in transaction blocks")
			})
		})
	}
}

func TestAMarkedStatementLeavesNothingForAPoolersNextClient(t *testing.T) {
	eachClient(t, func(db database) {
		db.exec(litter)
		url := pgbouncer.Start(db, db.url, 2)
		db.driver = db.client.Open(db, url)
		if err := db.stepwise("-- pawl:no-transaction\nSELECT litter()"); db.client.Pipelines() {
			require.NoError(db, err)
		} else {
			require.ErrorContains(db, err, "behind a pooler")
		}
		assert.Equal(db, db.text("SELECT "+sessionState), pgclients.Text(db, url, "SELECT "+sessionState))
	})
}

func TestAFileGetsTheIsolationLevelThatItAsksFor(t *testing.T) {
	const note = "INSERT INTO seen (level) VALUES (current_setting('transaction_isolation'));"
	eachWay(t, func(db database, run runner) {
		files := []string{
			"SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; CREATE TABLE seen (n serial, level text);" + note,
			note,
			"BEGIN; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;" + note + "COMMIT;",
			note + "BEGIN ISOLATION LEVEL SERIALIZABLE;" + note + "COMMIT;" + note,
		}
		if strings.HasSuffix(db.Name(), "sqlqueue") {
			require.ErrorContains(db, run(db, files...), "would interfere")
			return
		}
		require.NoError(db, run(db, files...))
		assert.Equal(db, "serializable,read committed,repeatable read,read committed,serializable,read committed",
			db.text("SELECT string_agg(level, ',' ORDER BY n) FROM seen"))
		require.ErrorContains(db, run(db, append(files, "BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK seen; COMMIT")...),
			"before the LOCK")
	})
}

func TestThereIsNoSavepointRoundAFile(t *testing.T) {
	eachWay(t, func(db database, run runner) {
		text := "SELECT pg_export_snapshot();" // The server refuses this in a subtransaction.
		if db.text("SHOW server_version_num") >= "170000" {
			text += "CREATE TYPE e AS ENUM ('a'); ALTER TYPE e ADD VALUE 'b'; SELECT 'b'::e"
		}
		require.NoError(db, run(db, text))
	})
}

type tracer struct{ ended []string }

type tracedSQL struct{}

func (*tracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	return context.WithValue(ctx, tracedSQL{}, data.SQL)
}

func (t *tracer) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryEndData) {
	outcome := data.CommandTag.String()
	if data.Err != nil {
		outcome = "failed"
	}
	t.ended = append(t.ended, ctx.Value(tracedSQL{}).(string)+": "+outcome)
}

func TestTheCallersTracerSeesEachStatement(t *testing.T) {
	t.Parallel()
	db, seen := newDatabase(t, pgclients.Pgx), new(tracer)
	config, err := pgx.ParseConfig(db.url)
	require.NoError(t, err)
	config.Tracer = seen
	conn, err := pgx.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	defer conn.Close(t.Context())

	db.driver = pgxdriver.FromConn(conn)
	require.Error(t, db.stepwise("CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2)",
		"VACUUM t", "SELECT 1/0; SELECT 'unreached'"))
	assert.Subset(t, seen.ended, []string{
		"CREATE TABLE t (n int): CREATE TABLE", "INSERT INTO t VALUES (1), (2): INSERT 0 2",
		"VACUUM t: VACUUM", "SELECT 1/0: failed",
	})
	assert.NotContains(t, strings.Join(seen.ended, "\n"), "unreached")
}

func TestWhatAFileRaisesIsShown(t *testing.T) {
	eachClient(t, func(db database) {
		if !db.client.Bundles {
			db.Skip("a wrapper hides the client's notices")
		}
		var said []string
		listen := engine.WithEvents(func(event engine.Event) {
			if message, ok := event.(engine.Message); ok {
				said = append(said, message.String())
			}
		})
		require.NoError(db, db.with(listen).
			stepwise("DROP TABLE IF EXISTS absent;\nDO $$ BEGIN RAISE NOTICE 'moved % rows', 7; END $$"))
		require.Len(db, said, 1)
		assert.Regexp(db, "0001_m.sql:2.*moved 7 rows", said[0])
	})
}

func TestAPlanKeepsPsqlFromMisreadingABody(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	require.NoError(t, db.plan(`CREATE TABLE t AS SELECT 1 "begin", 2 "end";
		CREATE FUNCTION f() RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT t.end FROM t; SELECT t.end + t.begin FROM t; END;
		CREATE TABLE u AS SELECT f()`))
	assert.Equal(t, "3", db.text("TABLE u"))
}

// lib/pq sends DateStyle as it logs in, and so does a PgBouncer that is told to.
func TestAPoolerIsNotTakenForTheServer(t *testing.T) {
	eachClient(t, func(db database) {
		db.driver = db.client.Open(db, pgbouncer.Start(db, db.url, 3, "datestyle=ISO"))
		const first = "CREATE TABLE t (n int); CREATE INDEX CONCURRENTLY ON t (n)"
		const second = "SET work_mem = '9MB'; CREATE INDEX CONCURRENTLY ON t (n)"
		require.NoError(db, db.stepwise(first))
		if err := db.stepwise(first, second); db.client.Pipelines() {
			require.NoError(db, err)
		} else {
			require.ErrorContains(db, err, "behind a pooler")
		}
		assert.Equal(db, "0",
			db.text("SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) "+
				"WHERE locktype = 'advisory' AND datname = current_database()"))
	})
}

func TestAConnectionInATransactionIsRefused(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, pgclients.Pgx)
	conn := pgclients.Connect(t, db.url)
	_, err := conn.Begin(t.Context())
	require.NoError(t, err)
	db.driver = pgxdriver.FromConn(conn)
	err = db.stepwise("SELECT 1")
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.Contains(t, err.Error(), "in a transaction")
	assert.NotContains(t, err.Error(), "is it running")
}
