//go:build unix

package pgtest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const ownerVariable = "PGTEST_TEST_OWNER"

// TestMain doubles as a program that starts a server and never stops it.
func TestMain(m *testing.M) {
	if os.Getenv(ownerVariable) == "" {
		os.Exit(m.Run())
	}
	server, err := Start(context.Background())
	if err != nil {
		panic(err)
	}
	fmt.Println(server.URL())
	_, _ = io.Copy(io.Discard, os.Stdin)
	panic("the owner gives up")
}

func TestTheServerGoesWithItsOwner(t *testing.T) {
	killGroup := func(owner *exec.Cmd, _ io.Closer) error { return syscall.Kill(-owner.Process.Pid, syscall.SIGKILL) }
	for name, tc := range map[string]struct {
		end   func(owner *exec.Cmd, stdin io.Closer) error
		early bool
	}{
		"panic":                 {end: func(_ *exec.Cmd, stdin io.Closer) error { return stdin.Close() }},
		"SIGKILL":               {end: killGroup},
		"SIGKILL during initdb": {end: killGroup, early: true},
	} {
		t.Run(name, func(t *testing.T) {
			parent, err := os.MkdirTemp("/tmp", "owner-")
			require.NoError(t, err)
			t.Cleanup(func() { _ = os.RemoveAll(parent) })
			require.NoError(t, os.Chmod(parent, 0o755))
			find := func(pattern string) []string {
				matches, _ := filepath.Glob(filepath.Join(parent, pattern))
				return matches
			}

			owner := exec.Command(os.Args[0])
			owner.Env = append(os.Environ(), ownerVariable+"=1", "TMPDIR="+parent)
			owner.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			stdin, err := owner.StdinPipe()
			require.NoError(t, err)
			stdout, err := owner.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, owner.Start())

			if !tc.early {
				serverURL, err := bufio.NewReader(stdout).ReadString('\n')
				require.NoError(t, err)
				require.Equal(t, "1", ask(t, strings.TrimSpace(serverURL), "SELECT 1"))
			}
			var pid int
			require.Eventually(t, func() bool {
				for _, file := range find("*/data/postmaster.pid") {
					content, _ := os.ReadFile(file)
					first, _, _ := strings.Cut(string(content), "\n")
					pid, _ = strconv.Atoi(strings.TrimPrefix(first, "-")) // negative in single-user mode
				}
				return pid != 0
			}, patience, tick)

			require.NoError(t, tc.end(owner, stdin))
			require.Error(t, owner.Wait())
			assert.Eventually(t, func() bool { return !running(pid) && len(find("*")) == 0 }, patience, tick)
		})
	}
}

// running does not count a zombie, which a container's first process may never collect.
func running(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !strings.Contains(string(stat), ") Z ")
}
