//go:build unix

package pgtest

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pawlmigrate/pawl/internal/watchdog"
)

type platform struct {
	account *syscall.Credential // nil unless the caller is root
	server  *exec.Cmd           // nil while the server is down
	exited  chan struct{}
}

// SIGQUIT is PostgreSQL's immediate stop.
func (c *cluster) watchdogCommand() *exec.Cmd {
	return watchdog.Shell(c.dir, "QUIT", "data/postmaster.pid")
}

func (c *cluster) confine(cmd *exec.Cmd) {
	c.watchdog.Confine(cmd)
	cmd.SysProcAttr.Credential = c.account
}

func (c *cluster) launch(ctx context.Context, port int) error {
	server := c.command(context.WithoutCancel(ctx), "postgres", "-D", c.data(), "-p", strconv.Itoa(port))
	exited, err := watchdog.Launch(server, c.logFile())
	if err != nil {
		return err
	}
	c.server, c.exited = server, exited

	for !c.ready() {
		select {
		case <-exited:
			return c.launchError(errors.New(server.ProcessState.String()))
		case <-ctx.Done():
			return errors.Join(c.launchError(ctx.Err()), c.halt())
		case <-time.After(2 * time.Millisecond):
		}
	}
	return nil
}

// ready reads the status that pg_ctl waits for, but pg_ctl looks only ten
// times a second.
func (c *cluster) ready() bool {
	const pidLine, statusLine = 0, 7
	content, err := os.ReadFile(filepath.Join(c.data(), "postmaster.pid"))
	lines := strings.Split(string(content), "\n")
	return err == nil && len(lines) > statusLine &&
		lines[pidLine] == strconv.Itoa(c.server.Process.Pid) && strings.TrimSpace(lines[statusLine]) == "ready"
}

func (c *cluster) halt() error {
	if c.server == nil {
		return nil
	}
	if err := c.server.Process.Signal(syscall.SIGQUIT); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-c.exited
	c.server = nil
	return nil
}
