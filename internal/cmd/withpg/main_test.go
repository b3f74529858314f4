//go:build unix

package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func TestMain(m *testing.M) {
	if os.Getenv("WITHPG_TEST_MAIN") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// withpg runs a shell script in which $0 is psql.
func withpg(t *testing.T, script string) *exec.Cmd {
	t.Helper()
	psql, err := pgtest.Binary("psql")
	require.NoError(t, err)
	cmd := exec.Command(os.Args[0], "sh", "-c", script, psql)
	cmd.Env = append(os.Environ(), "WITHPG_TEST_MAIN=1", "PGSERVICE=none")
	cmd.Stderr = os.Stderr
	return cmd
}

func TestTheCommandGetsAServerAndGivesTheExitCode(t *testing.T) {
	cmd := withpg(t, `test "$DATABASE_URL" = "$TEST_POSTGRES_URL" && "$0" -XAtc 'SELECT 42' "$DATABASE_URL"; exit 7`)
	output, _ := cmd.Output()
	assert.Equal(t, "42\n", string(output))
	assert.Equal(t, 7, cmd.ProcessState.ExitCode())
}

func TestASignalEndsTheCommandAndTheServer(t *testing.T) {
	cmd := withpg(t, `"$0" -XAtc 'SHOW data_directory' "$DATABASE_URL" && exec sleep 600`)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	data, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	data = strings.TrimSpace(data)
	require.DirExists(t, data)

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.Error(t, cmd.Wait())
	assert.Equal(t, 128+int(syscall.SIGTERM), cmd.ProcessState.ExitCode())
	assert.NoDirExists(t, data)
}
