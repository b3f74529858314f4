package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
)

var processor, producer = queueStyle.processes[0], queueStyle.processes[1]

// refusal starts a process that must exit with status 1, and returns why it did.
func refusal(t *testing.T, f *fleet, release int, args []string) string {
	t.Helper()
	p, err := f.startProcess(t.Context(), release, args...)
	if err == nil {
		p.kill()
	}
	var exit *exitError
	require.ErrorAs(t, err, &exit)
	require.Equal(t, 1, exit.code)
	return exit.reason
}

func TestAProcessorWhoseMigrationFailsExits(t *testing.T) {
	f := newFleet(t, queueStyle)
	f.stop(t.Context(), mustStart(t, f, 1))
	pgclients.Exec(t, f.databaseURL, `CREATE VIEW report AS SELECT ttl_seconds FROM async_requests;
		INSERT INTO async_requests (id, body) VALUES ('a', 'b')`)

	reason := refusal(t, f, contract, processor)
	require.Contains(t, reason, "0004_drop_ttl.sql:3")
	require.Contains(t, reason, "view report depends on column ttl_seconds")
	require.Contains(t, reason, "the database is unchanged, at version 1")
	require.Equal(t, "version 1, 0 new columns, 1 waiting", pgclients.Text(t, f.databaseURL,
		`SELECT format('version %s, %s new columns, %s waiting',
		(SELECT max(version) FROM async_schema_migrations),
		(SELECT count(*) FROM information_schema.columns WHERE column_name = 'deadline'),
		(SELECT count(*) FROM async_requests))`))

	pgclients.Exec(t, f.databaseURL, "DROP VIEW report")
	require.Len(t, mustStart(t, f, contract).ran(), 3)
	awaitText(t, f, "SELECT body FROM async_results", "B")
}

func TestAProducerIsRefusedUntilItsProcessorHasRun(t *testing.T) {
	f := newFleet(t, queueStyle)
	require.Contains(t, refusal(t, f, 1, producer), engine.ErrSchemaMissing.Error())
	require.Equal(t, "0", pgclients.Text(t, f.databaseURL, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"))

	mustStart(t, f, 1)
	require.Contains(t, refusal(t, f, 2, producer), engine.ErrSchemaBehind.Error())
	mustStart(t, f, 2)
}

func TestTheFirstReleaseAdoptsADatabaseFromBeforeVersioning(t *testing.T) {
	f := newFleet(t, queueStyle)
	before, err := os.ReadFile("../sqlqueue/before_versioning.sql")
	require.NoError(t, err)
	pgclients.Exec(t, f.databaseURL, string(before))
	require.Contains(t, refusal(t, f, 1, producer), engine.ErrSchemaMissing.Error())

	require.Equal(t, []string{"0001_queue.sql"}, mustStart(t, f, 1).ran())
	awaitText(t, f, "SELECT string_agg(body, ', ' ORDER BY id) FROM async_results", "ANSWERED LONG AGO, LEFT IN THE QUEUE")
	require.Equal(t, "0",
		pgclients.Text(t, f.databaseURL, "SELECT count(*) FROM pg_tables WHERE tablename = 'async_schema'"))
}
