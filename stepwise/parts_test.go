package stepwise_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatLastsForATransactionReachesTheStatementsAfterIt(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	const own = "BEGIN; SELECT 1; COMMIT;"
	d.migrate(logOnly.
		with("2_temp.up.sql", own+"CREATE TEMP TABLE kept ON COMMIT DROP AS SELECT 2 n; INSERT INTO log SELECT n FROM kept;").
		with("3_local.up.sql", own+"SET LOCAL app.n = 3; SELECT 1; INSERT INTO log VALUES (current_setting('app.n')::int);").
		with("4_lock.up.sql", "LOCK log IN SHARE MODE; BEGIN; INSERT INTO log SELECT 4 FROM pg_locks "+
			"WHERE relation = 'log'::regclass AND mode = 'ShareLock' AND pid = pg_backend_pid(); COMMIT;").
		with("5_twice.up.sql", "BEGIN; SET LOCAL app.n = 5; SELECT 1; BEGIN; "+
			"INSERT INTO log VALUES (current_setting('app.n')::int); COMMIT; COMMIT;"))
	assert.Equal(t, list("2", "3", "4", "5"), d.log())
}

func TestOnlyWhatEndsWithATransactionKeepsItOpen(t *testing.T) {
	t.Parallel()
	for statement, transactions := range map[string]string{
		"DECLARE c CURSOR FOR SELECT 1":                                      "1",
		"DECLARE c CURSOR WITHOUT HOLD FOR WITH hold AS (SELECT) TABLE hold": "1",
		"DECLARE c CURSOR WITH HOLD FOR SELECT 1":                            "2",
		"CREATE TEMP TABLE t (n int) ON COMMIT DELETE ROWS":                  "1",
		"CREATE TEMP TABLE t (n int) ON COMMIT PRESERVE ROWS":                "2",
		"SELECT set_config('a.b', '', false), set_config('a.c', '', true)":   "1",
		"SELECT set_config('a.b', current_setting('a.c', true), false)":      "2",
	} {
		d := onPostgres(t)
		d.migrate(logOnly.with("2_parts.up.sql",
			"BEGIN; SELECT 1; COMMIT; "+statement+"; INSERT INTO log VALUES (1); INSERT INTO log VALUES (2);"))
		assert.Equal(t, list(transactions), d.column("SELECT count(DISTINCT xmin::text) FROM log"), statement)
	}
}

func TestALoneBlockThatCommitsNeedsNoMarker(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	dir := logOnly.
		with("2_do.sql", "DO $$ BEGIN INSERT INTO log VALUES (2); COMMIT; END $$").
		with("3_procedure.up.sql",
			"CREATE PROCEDURE fill() LANGUAGE plpgsql AS $$ BEGIN INSERT INTO log VALUES (4); COMMIT; END $$").
		with("4_call.up.sql", "CALL fill()")
	d.migrate(dir)
	assert.Equal(t, list("2", "4"), d.log())

	require.ErrorContains(t, d.try(dir.with("5_two.sql", "SELECT 1; CALL fill()")), "add -- pawl:no-transaction")
	d.migrate(dir.with("5_two.sql", "-- pawl:no-transaction\nSELECT 1; CALL fill()"))
}

func TestAdviceWorks(t *testing.T) {
	t.Parallel()
	d := onPostgres(t)
	dir := files{"1_a.sql": "CREATE TABLE p (n int PRIMARY KEY) PARTITION BY LIST (n); CREATE TYPE mood AS ENUM ()"}
	require.ErrorContains(t, d.try(dir.with("2_b.sql", "REINDEX TABLE p")), "add -- pawl:no-transaction")
	dir = dir.with("2_b.sql", "-- pawl:no-transaction\nREINDEX TABLE p")

	const add, use = "ALTER TYPE mood ADD VALUE 'ok';", "SELECT 'ok'::mood"
	require.ErrorContains(t, d.try(dir.with("3_c.sql", add+use)),
		"add it in a migration of its own, and use it in the next")
	d.migrate(dir.with("3_c.sql", add).with("4_d.sql", use))
}
