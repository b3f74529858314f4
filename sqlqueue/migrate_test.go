package sqlqueue_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

const (
	createA = "CREATE TABLE a (n int)"
	createB = "CREATE TABLE b (n int)"
)

func TestMigrateThenRollBackThenGoForward(t *testing.T) {
	eachClient(t, func(db database) {
		assert.Equal(db, engine.Result{
			To:      1,
			Changed: true,
			Steps:   []engine.Step{{Version: 1, Name: "0001_m1.sql", RecordedAs: "m1"}},
		}, db.migrate(createA))
		assert.Equal(db, engine.Result{
			From:    1,
			To:      2,
			Changed: true,
			Steps:   []engine.Step{{Version: 2, Name: "0002_m2.sql", RecordedAs: "m2"}},
		}, db.migrate(createA, createB))
		assert.Equal(db, engine.Result{From: 2, To: 2}, db.migrate(createA), "an older build starts")
		assert.Equal(db, engine.Result{From: 2, To: 2}, db.migrate(createA, createB))
		assert.Equal(db, "public.a public.async_schema_migrations public.b", db.tables())
	})
}

func TestStoredFormat(t *testing.T) {
	eachClient(t, func(db database) {
		db.migrate(createA, "-- pawl:min-build 2\nDROP TABLE a;")
		assert.Equal(db,
			"version integer NO, name text NO, applied_at timestamp with time zone NO now(), "+
				"checksum text YES, min_build bigint YES, note text YES, "+
				"applied_by text YES, applied_host text YES, applied_build text YES, "+
				"finished_at timestamp with time zone YES, duration_us bigint YES",
			db.text(`SELECT string_agg(concat_ws(' ', column_name, data_type, is_nullable, column_default), ', '
				ORDER BY ordinal_position)
				FROM information_schema.columns WHERE table_name = 'async_schema_migrations'`))
		// The server derives the checksums here, from their definition.
		assert.Equal(db,
			db.text(`SELECT format('(1,m1,%s,,) (2,m2,%s,2,)', left(encode(sha256('CREATE TABLE a ( n int ) ;'), 'hex'), 16), `+
				`left(encode(sha256('DROP TABLE a ;'), 'hex'), 16))`),
			db.text("SELECT string_agg((version, name, checksum, min_build, note)::text, ' ' "+
				"ORDER BY version) FROM async_schema_migrations"))
	})
}

func TestAdoptsADatabaseFromBeforeVersioning(t *testing.T) {
	eachClient(t, func(db database) {
		db.exec("CREATE TABLE async_schema (version int); " +
			"CREATE TABLE async_requests (id int); INSERT INTO async_requests VALUES (7)")
		db.migrate("CREATE TABLE IF NOT EXISTS async_requests (id int); DROP TABLE IF EXISTS async_schema;")
		assert.Equal(db, "public.async_requests public.async_schema_migrations", db.tables())
		assert.Equal(db, "7", db.text("SELECT id FROM async_requests"))
	})
}

func TestSharesTheTableWithBuildsFromBeforePawl(t *testing.T) {
	eachClient(t, func(db database) {
		const columns = "SELECT count(*) FROM information_schema.columns WHERE table_name = 'async_schema_migrations'"
		db.exec(legacyTable + "INSERT INTO async_schema_migrations (version, name) VALUES (1, 'm1')")
		assert.False(db, db.migrate(createA).Changed)
		assert.Equal(db, "3", db.text(columns), "nothing to apply, so nothing widened")

		db.migrate(createA, createB)
		assert.Equal(db, "11", db.text(columns))
		db.exec("INSERT INTO async_schema_migrations (version, name) VALUES (3, 'm3')")
		assert.False(db, db.migrate(createA, createB, "SELECT 1/0").Changed)
	})
}

func TestReplicasStartTogether(t *testing.T) {
	eachClient(t, func(db database) {
		texts := []string{createA, "INSERT INTO a VALUES (1)", "INSERT INTO a VALUES (2)", createB}
		drivers := make([]func(int) (engine.Result, error), 32)
		for i := range drivers {
			drv := db.open()
			drivers[i] = func(version int) (engine.Result, error) {
				m, err := sqlqueue.New(drv, numbered(texts[:version]...))
				if err != nil {
					return engine.Result{}, err
				}
				return m.Migrate(db.Context())
			}
		}
		for _, version := range []int{2, 4} {
			var replicas sync.WaitGroup
			var migrated atomic.Int32
			for _, start := range drivers {
				replicas.Go(func() {
					result, err := start(version)
					assert.NoError(db, err)
					assert.EqualValues(db, version, result.To)
					if result.Changed {
						migrated.Add(1)
					}
				})
			}
			replicas.Wait()
			assert.EqualValues(db, 1, migrated.Load())
		}
		assert.Equal(db, "1 2", db.text("SELECT string_agg(n::text, ' ' ORDER BY n) FROM a"))
	})
}

func TestRoundTrips(t *testing.T) {
	eachClient(t, func(db database) {
		if !db.client.Pipelines() {
			return
		}
		proxy, err := wiretap.Start(db.url, wiretap.WithStatements(), wiretap.WithOneConnection())
		require.NoError(db, err)
		defer func() { _ = proxy.Close() }()
		db.url = proxy.URL()
		drv := db.open()
		count := func(texts []string, options ...engine.Option) int {
			proxy.Reset()
			_, err := sqlqueue.Open(db.Context(), drv, numbered(texts...),
				append(options, engine.WithLogger(slog.New(slog.DiscardHandler)))...)
			require.NoError(db, err)
			return proxy.RoundTrips()
		}

		var texts []string
		for i := range 201 {
			texts = append(texts, fmt.Sprintf("CREATE TABLE t%[1]d (n int); INSERT INTO t%[1]d VALUES (1);", i))
		}
		assert.Equal(db, 4, count(texts[:120], sqlqueue.WithMigrate()), "120 pending, and a look for a history elsewhere")
		assert.Equal(db, 3, count(texts[:200], sqlqueue.WithMigrate()), "80 more")
		assert.Equal(db, 3, count(texts, sqlqueue.WithMigrate()), "one pending")
		assert.Equal(db, 1, count(texts, sqlqueue.WithMigrate()), "current")
		assert.NotContains(db, strings.Join(proxy.Statements(), "\n"), "advisory")
		assert.Equal(db, 1, count(texts), "the gate")
	})
}

func TestARunLargerThanOneMessageIsStillOneTransaction(t *testing.T) {
	eachClient(t, func(db database) {
		row := "INSERT INTO blobs VALUES (length('" + strings.Repeat("x", 1<<20) + "'));\n"
		big := "CREATE TABLE blobs (n int);\n" + strings.Repeat(row, 9)
		assert.ErrorContains(db, db.fail(big+"SELECT 1/0"), "0001_m1.sql:11:1")
		assert.Empty(db, db.tables())
		db.migrate(big)
		assert.Equal(db, "9", db.text("SELECT count(*) FROM blobs"))
	})
}

func TestTextReachesTheServerAsWritten(t *testing.T) {
	eachClient(t, func(db database) {
		db.set("standard_conforming_strings = off")
		db.migrate("\uFEFF\\restrict abc\r\nBEGIN;\r\nCREATE TABLE a$b$ (v text);\r\n" + `
			CREATE FUNCTION fn_atomic(int) RETURNS text LANGUAGE sql BEGIN ATOMIC SELECT CASE WHEN $1 = 1 THEN 'a;b' END; END;
			INSERT INTO a$b$ VALUES ('{{1,2},{3,4}}'), (('{"k":1}'::jsonb ? 'k')::text),
				(':name $1 \n'), (E'\';'), (fn_atomic(1)), ($$é;` + "\r\n" + `$$) /* x /* y; */ */;
			COMMIT; /* x */` + "\n\\unrestrict abc\n")
		assert.Equal(db, "{{1,2},{3,4}}|true|:name $1 \\n|';|a;b|é;\r\n", db.text("SELECT string_agg(v, '|') FROM a$b$"))
	})
}

func TestNamesStayText(t *testing.T) {
	eachClient(t, func(db database) {
		const table, schema = "v\"; DROP TABLE a; --\n$pawl$ \\ ?", "O'Neil, \"x\" $1 %"
		m := db.migrator(numbered(createA), sqlqueue.WithTable(table), engine.WithSchema(schema))
		for _, changed := range []bool{true, false} {
			result, err := m.Migrate(db.Context())
			require.NoError(db, err)
			assert.Equal(db, changed, result.Changed)
		}
		assert.Equal(db, schema+".a "+schema+"."+table, db.tables())

		_, err := db.migrator(numbered(createA), sqlqueue.WithTable(strings.Repeat("é", 32))).Migrate(db.Context())
		assert.ErrorContains(db, err, "63 bytes")
	})
}

func TestEventsArriveAsTheyHappen(t *testing.T) {
	eachClient(t, func(db database) {
		// The second migration cannot end until its start has been heard of.
		release := db.hold("SELECT pg_advisory_xact_lock(1)")
		var events []string
		var log bytes.Buffer
		m := db.migrator(numbered(createA,
			"DO $$ BEGIN WHILE NOT pg_try_advisory_xact_lock(1) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$"),
			engine.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
			engine.WithEvents(func(event engine.Event) {
				switch event := event.(type) {
				case engine.Started:
					events = append(events, event.String())
					if event.Version == 2 {
						release("COMMIT")
					}
				case engine.Finished:
					assert.Positive(db, event.Duration)
					events = append(events, "finished "+event.Name)
				}
			}))
		_, err := m.Migrate(db.Context())
		require.NoError(db, err)
		assert.Equal(db, []string{
			"running 0001_m1.sql (1 of 2)",
			"finished 0001_m1.sql",
			"running 0002_m2.sql (2 of 2)",
			"finished 0002_m2.sql",
		}, events)
		assert.Contains(db, log.String(), `msg="migration finished" version=2 name=0002_m2.sql duration=`)
	})
}
