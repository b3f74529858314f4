//go:build unix

package oracle

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pqdriver"
)

func TestPostgres(t *testing.T) {
	t.Parallel()
	tryHistories(t, backend{
		grammar:     postgresGrammar,
		hasSQLQueue: true,
		newDatabase: func(t *testing.T) database {
			url := pgtest.Database(t)
			return openDatabase(t, "postgres", url, url)
		},
		starts:      []string{postgresStart, strings.Replace(postgresStart, "WHEN OTHERS", "WHEN division_by_zero", 1)},
		empty:       func(t *testing.T, db database) { db.exec(t, "DROP SCHEMA IF EXISTS public, other CASCADE") },
		runShell:    runPsql,
		shellScript: psqlScript,
		chooseRoute: choosePostgresRoute,
		newDriver:   pqdriver.New,
		tablesSQL: `SELECT oid::regclass FROM pg_class
			WHERE relkind = 'r' AND relnamespace IN ('public'::regnamespace, 'other'::regnamespace)`,
		schemaSQL: `WITH relation AS (
				SELECT * FROM pg_class WHERE relnamespace IN ('public'::regnamespace, 'other'::regnamespace))
			SELECT concat_ws(' ', 'table', oid::regclass, relowner::regrole, (
					SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum)
					FROM pg_attribute WHERE attrelid = relation.oid AND attnum > 0))
				FROM relation WHERE relkind = 'r'
			UNION ALL SELECT CASE WHEN indisvalid THEN '' ELSE 'invalid ' END || pg_get_indexdef(indexrelid)
				FROM pg_index JOIN relation ON oid = indexrelid`,
		holds: [][]string{
			{"BEGIN", "SELECT FROM counter WHERE id = 2 FOR UPDATE"},
			{"BEGIN", "SELECT FROM counter WHERE id = 2 FOR UPDATE"},
			{"BEGIN", "LOCK counter IN SHARE MODE"},
			{"BEGIN", "LOCK items IN ROW EXCLUSIVE MODE"},
			{"BEGIN", "LOCK journal IN SHARE MODE"},
		},
		release: []string{"ROLLBACK"},
	})
}

func runPsql(t *testing.T, db database, script string) error {
	psql, err := pgtest.Binary("psql")
	require.NoError(t, err)
	return runScript(t, script, psql, "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", db.url)
}

func psqlScript(_ database, files []file) string {
	sessions := make([]string, len(files))
	for i, f := range files {
		// This is psql's --single-transaction, for one file of several.
		if sessions[i] = f.text(); f.shape == whole {
			sessions[i] = "BEGIN;\n" + f.text() + "COMMIT;\n"
		}
	}
	return strings.Join(sessions, "\\connect\n")
}

func choosePostgresRoute(t *testing.T, db database, random *rand.Rand) route {
	client, poolSize := pick(random, pgclients.All), pick(random, []int{1, 2, 4, 4})
	const others = `SELECT count(*) FROM pg_stat_activity
		WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()`
	r := route{name: client.Name, url: db.url, messagesPerStatement: 10, busySQL: others}
	if chance(random, 20) {
		// Some clients need a second connection behind a pooler.
		poolSize, r.pooled = 4, true
		r.name, r.url = r.name+" and PgBouncer", pgbouncer.Start(t, db.url, 3)
		r.busySQL += ` AND (state <> 'idle' OR pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory'))`
	}
	r.loneConnection = client.Name == "pgxconn"
	r.name += fmt.Sprintf(", with a pool of %d", poolSize)
	r.open = func(t *testing.T, url string) (driver.Driver, func() string) {
		pool := client.OpenPool(t, url, poolSize)
		const session = "SELECT public.session()"
		if r.pooled {
			// What a run leaves would reach the pooler's next client.
			return pool.Driver, func() string { return pgclients.Text(t, url, session) }
		}
		return pool.Driver, func() string { return pool.Text(session) }
	}
	return r
}
