package postgres

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

// The server is the judge: each lock that is read off a statement must be one that it takes.
func TestFootprintsAgreeWithTheServer(t *testing.T) {
	conn, err := pgx.Connect(t.Context(), pgtest.Database(t))
	require.NoError(t, err)
	defer func() { _ = conn.Close(t.Context()) }()
	run := func(sql string) { require.NoError(t, conn.PgConn().Exec(t.Context(), sql).Close(), sql) }
	run(`CREATE TABLE a (n int PRIMARY KEY); CREATE TABLE "B b" (n int); CREATE INDEX i ON a (n); CREATE VIEW v AS SELECT 1 n;
		CREATE TABLE p (n int) PARTITION BY LIST (n); ALTER TABLE a ADD CONSTRAINT c CHECK (n > 0) NOT VALID;
		CREATE TRIGGER t BEFORE UPDATE ON a FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()`)

	for sql, count := range map[string]int{
		`ALTER TABLE IF EXISTS ONLY public.A ADD x int`:                     1,
		`alter /* x */ table "B b" add x int references a`:                  2,
		`ALTER TABLE "B b" ADD CONSTRAINT f FOREIGN KEY (n) REFERENCES a`:   2,
		`ALTER TABLE "B b" ADD FOREIGN KEY (n) REFERENCES a, ADD x int`:     2,
		`ALTER TABLE a VALIDATE CONSTRAINT c`:                               1,
		`ALTER TABLE a SET (fillfactor = 50, autovacuum_enabled = off)`:     1,
		`ALTER TABLE a DISABLE TRIGGER t`:                                   1,
		`ALTER TABLE p ATTACH PARTITION "B b" FOR VALUES IN (1)`:            2,
		`CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)`:                  1,
		`CREATE UNLOGGED TABLE IF NOT EXISTS u (n int)`:                     0,
		`CREATE TABLE u (n int REFERENCES a ON DELETE CASCADE)`:             1,
		`CREATE UNIQUE INDEX ON ONLY a (n)`:                                 1,
		`CREATE POLICY y ON a USING (true)`:                                 1,
		`CREATE OR REPLACE VIEW v AS SELECT 2 n`:                            1,
		`DROP TRIGGER t ON a`:                                               1,
		`DROP INDEX i`:                                                      1,
		`DROP TABLE IF EXISTS a, "B b"`:                                     2,
		`TRUNCATE TABLE a, "B b"`:                                           2,
		`LOCK a IN SHARE MODE`:                                              1,
		`LOCK TABLE a, "B b"`:                                               2,
		`UPDATE ONLY a SET n = 1`:                                           1,
		`INSERT INTO public."B b" VALUES (1), (2), (3), (4), (5), (6), (7)`: 1,
		`SELECT 'ALTER TABLE a'`:                                            0,
	} {
		locks := slices.DeleteFunc(footprintOf(sql).locks, func(lock tableLock) bool { return lock.reach == defaultPartition })
		assert.Len(t, locks, count, sql)
		for _, lock := range locks {
			var oid uint32
			var held bool
			require.NoError(t, conn.QueryRow(t.Context(), "SELECT $1::text::regclass::oid", lock.table).Scan(&oid), sql)
			run("BEGIN; " + sql)
			require.NoError(t, conn.QueryRow(t.Context(),
				"SELECT EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation = $1 AND mode = $2)", oid, string(lock.mode)+"Lock").Scan(&held))
			run("ROLLBACK")
			assert.True(t, held, "%s takes %v", sql, lock)
		}
	}
}

func TestParsePath(t *testing.T) {
	for setting, want := range map[string][]string{
		`"$user", public`:               {"$user", "public"},
		`$user,Public`:                  {"$user", "public"},
		`"A, ""b""" , my-app,1st, a--b`: {`A, "b"`, "my-app", "1st", "a--b"},
		`a, pg_temp, a, "", it's`:       {"a", "it's"},
		`""`:                            nil,
		``:                              nil,
	} {
		assert.Equal(t, want, parsePath(setting), setting)
	}
}

func FuzzFootprint(f *testing.F) {
	for _, sql := range []string{"ALTER TABLE a ADD CONSTRAINT", "create or replace", "DROP TABLE a.,", `LOCK "`, "DO $x$ BEGIN f(); EXCEPTION WHEN a OR OTHERS THEN; WHEN $x$"} {
		f.Add(sql)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		for _, lock := range footprintOf(sql).locks {
			require.NotEmpty(t, lock.table)
			require.Contains(t, conflicts, lock.mode)
		}
		require.NotContains(t, parsePath(sql), "")

		if script, err := dialect.Parse("f.sql", sql); err == nil {
			for _, statement := range script.Statements {
				callsCatchAll(statement)
				sent := passingTimeouts(statement)
				require.Equal(t, statement, sent.Written())
				again, err := dialect.Parse("f.sql", sent.SQL)
				require.NoError(t, err)
				require.Len(t, again.Statements, 1)
			}
		}
	})
}
