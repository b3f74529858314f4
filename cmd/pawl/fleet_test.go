package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgbouncer"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func TestThreeRunnersOfWhichOneIsKilled(t *testing.T) {
	const tenants = 30
	files := []string{
		"CREATE TABLE applied (version int); INSERT INTO applied VALUES (1)",
		// The doomed runner stays here, with the tenant's lock and a row that it has not committed.
		`INSERT INTO applied VALUES (2);
		SELECT pg_sleep(CASE current_setting('application_name') WHEN 'doomed' THEN 600 ELSE 0.01 END)`,
		"CREATE INDEX CONCURRENTLY by_version ON applied (version)",
		"INSERT INTO applied VALUES (4)",
	}
	for _, route := range []string{"direct", "pgbouncer"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			direct, dir := pgtest.Database(t), t.TempDir()
			url := direct
			if route == "pgbouncer" {
				url = pgbouncer.Start(t, direct, 20)
			}
			for i, text := range files {
				require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%d_m.sql", i+1)), []byte(text), 0o600))
			}
			var create, applied []string
			for i := range tenants {
				create = append(create, fmt.Sprintf(`CREATE SCHEMA "t'%d"`, i))
				applied = append(applied, fmt.Sprintf(`SELECT array_agg(version ORDER BY version) FROM "t'%d".applied`, i))
			}
			pgclients.Exec(t, direct, strings.Join(create, ";"))

			start := func(name string) (*exec.Cmd, *strings.Builder) {
				cmd := exec.CommandContext(t.Context(), "pawl", "up",
					"--policy", "stepwise", "--dir", dir, "--schemas", "t*", "--parallel", "2")
				output := new(strings.Builder)
				cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Environ(), "DATABASE_URL="+url, "PGAPPNAME="+name), output, output
				require.NoError(t, cmd.Start())
				return cmd, output
			}
			await := func(condition string) {
				require.Eventually(t, func() bool { return pgclients.Text(t, direct, "SELECT "+condition) == "t" },
					patience, 20*time.Millisecond)
			}
			doomed, _ := start("doomed")
			await("count(*) = 2 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")
			first, firstOutput := start("first")
			second, secondOutput := start("second")
			await("count(*) > 2 FROM pg_class WHERE relname = 'applied'")
			require.NoError(t, doomed.Process.Kill())
			require.Error(t, doomed.Wait())

			require.NoError(t, first.Wait(), firstOutput)
			require.NoError(t, second.Wait(), secondOutput)
			assert.Equal(t, fmt.Sprint(tenants), pgclients.Text(t, direct,
				"SELECT count(*) FROM ("+strings.Join(applied, " UNION ALL ")+") each (versions) WHERE versions = '{1,2,4}'"))
			assert.Equal(t, fmt.Sprint(tenants), pgclients.Text(t, direct,
				"SELECT count(*) FROM pg_index JOIN pg_class ON oid = indexrelid WHERE relname = 'by_version' AND indisvalid"))
		})
	}
}
