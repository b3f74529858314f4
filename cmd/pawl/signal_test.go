//go:build unix

package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

const sleepers = `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'`

// slowRun is pawl up, in the middle of its second migration.
type slowRun struct {
	cmd         *exec.Cmd
	url, stderr string
	stdout      bytes.Buffer
}

func startSlowRun(t *testing.T, policy, slowSQL string) *slowRun {
	dir := t.TempDir()
	run := &slowRun{url: pgtest.Database(t), stderr: filepath.Join(dir, "stderr")}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "0001_quick.sql"), []byte("CREATE TABLE quick ();"), 0o666))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "0002_slow.sql"), []byte(slowSQL), 0o666))
	stderr, err := os.Create(run.stderr)
	require.NoError(t, err)
	defer stderr.Close()

	run.cmd = exec.CommandContext(t.Context(), "pawl", "up", "--json", "--policy", policy, "--dir", dir, "--url", run.url)
	run.cmd.Stdout, run.cmd.Stderr = &run.stdout, stderr
	require.NoError(t, run.cmd.Start())
	require.Eventually(t, func() bool { return pgclients.Text(t, run.url, sleepers) == "1" },
		patience, 10*time.Millisecond)
	return run
}

func (r *slowRun) failure(t *testing.T) (kind, outcome string) {
	_ = r.cmd.Wait()
	assert.Equal(t, 2, r.cmd.ProcessState.ExitCode())
	var document struct {
		Error struct{ Kind, Outcome string }
	}
	require.NoError(t, json.Unmarshal(r.stdout.Bytes(), &document), r.stdout.String())
	return document.Error.Kind, document.Error.Outcome
}

func TestSignalCancelsOnTheServerAndReportsTheState(t *testing.T) {
	for _, c := range []struct {
		signal                  syscall.Signal
		policy, outcome, tables string
	}{
		{syscall.SIGINT, "sqlqueue", "the database is unchanged", "0"},
		{syscall.SIGTERM, "sqlqueue", "the database is unchanged", "0"},
		{syscall.SIGINT, "stepwise", "the database is at version 1", "1"},
		{syscall.SIGTERM, "stepwise", "the database is at version 1", "1"},
	} {
		t.Run(c.policy+" "+c.signal.String(), func(t *testing.T) {
			t.Parallel()
			run := startSlowRun(t, c.policy, "SELECT pg_sleep(600);")
			require.NoError(t, run.cmd.Process.Signal(c.signal))
			_ = run.cmd.Process.Signal(syscall.SIGTERM) // the copy that its process group gets

			kind, outcome := run.failure(t)
			assert.Equal(t, "interrupted", kind)
			assert.Equal(t, c.outcome, outcome)
			assert.Equal(t, "0", pgclients.Text(t, run.url, sleepers))
			assert.Equal(t, c.tables, pgclients.Text(t, run.url, `SELECT count(*) FROM pg_tables WHERE tablename = 'quick'`))
		})
	}
}

func TestSecondSignalExitsAtOnce(t *testing.T) {
	t.Parallel()
	const deafToCancel = `DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(600); ` +
		`EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END $$;`
	run := startSlowRun(t, "sqlqueue", deafToCancel)

	go func() {
		for run.cmd.Process.Signal(syscall.SIGINT) == nil {
			time.Sleep(100 * time.Millisecond) // as a person's finger
		}
	}()

	kind, _ := run.failure(t)
	assert.Equal(t, "outcome_unknown", kind)
	assert.Contains(t, run.stdout.String(), "exited without waiting")
}
