// Package replica lets a test run migrations in real processes, which are copies
// of the test's own program.
package replica

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

const dsnVariable, dirVariable = "PAWL_REPLICA_DSN", "PAWL_REPLICA_DIR"

// Main is for TestMain. In a process that [Start] began, it migrates with
// stepwise, through the named client, instead of running the tests.
func Main(m *testing.M, client string, newDriver func(*sql.DB) driver.Driver) {
	dsn := os.Getenv(dsnVariable)
	if dsn == "" {
		m.Run()
		return
	}
	if err := migrate(client, dsn, newDriver); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func migrate(client, dsn string, newDriver func(*sql.DB) driver.Driver) error {
	db, err := sql.Open(client, dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	migrator, err := stepwise.New(newDriver(db), source.Dir(os.Getenv(dirVariable)),
		engine.WithEvents(func(event engine.Event) {
			if _, ok := event.(engine.Started); ok {
				fmt.Println("started")
			}
		}))
	if err != nil {
		return err
	}
	// The input ends when all the replicas are there.
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	_, err = migrator.Migrate(context.Background())
	return err
}

// Dir writes a directory of migrations, numbered from 0001.
func Dir(t testing.TB, texts ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i, text := range texts {
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%04d_step.sql", i+1)), []byte(text), 0o600))
	}
	return dir
}

// Process is one replica.
type Process struct {
	cmd    *exec.Cmd
	output *bufio.Scanner
	errors bytes.Buffer
	wait   func() error
}

// Start has n replicas begin to migrate at the same moment. Any that still runs
// when the test ends is killed.
func Start(t testing.TB, n int, dsn, dir string) []*Process {
	t.Helper()
	program, err := os.Executable()
	require.NoError(t, err)
	processes := make([]*Process, n)
	for i := range processes {
		p := &Process{cmd: exec.CommandContext(t.Context(), program)}
		// The race detector would otherwise sleep for a second at each exit.
		p.cmd.Env = append(os.Environ(), dsnVariable+"="+dsn, dirVariable+"="+dir, "GORACE=atexit_sleep_ms=0")
		p.cmd.Stderr = &p.errors
		input, err := p.cmd.StdinPipe()
		require.NoError(t, err)
		defer input.Close()
		output, err := p.cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, p.cmd.Start())
		p.output, p.wait = bufio.NewScanner(output), sync.OnceValue(p.cmd.Wait)
		t.Cleanup(func() { _ = p.wait() })
		processes[i] = p
	}
	return processes
}

// Wait returns the replica's error.
func (p *Process) Wait() error {
	// A full pipe would hold the replica up.
	for p.output.Scan() {
		continue
	}
	if err := p.wait(); err != nil {
		return fmt.Errorf("%w: %s", err, p.errors.String())
	}
	return nil
}

// KillMidway kills the replica at a random moment of one of its first few
// migrations. It reports false if the replica ended before it got so far.
func (p *Process) KillMidway(random *rand.Rand) bool {
	for range 1 + random.IntN(3) {
		if !p.output.Scan() {
			return false
		}
	}
	time.Sleep(time.Duration(random.Int64N(int64(3 * time.Millisecond))))
	_ = p.cmd.Process.Kill()
	_ = p.wait()
	return true
}
