package pgtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A cluster is a server's folder and the processes that work in it.
//
// A watchdog process reads a pipe that only this process can write to. When
// the pipe closes, which the system sees to however this process ends, the
// watchdog stops the server and removes the folder.
type cluster struct {
	platform
	bin, dir string
	watchdog *exec.Cmd
	lifeline io.Closer
}

func newCluster(bin string) (*cluster, error) {
	c := &cluster{bin: bin}
	parent, err := c.chooseParent()
	if err != nil {
		return nil, err
	}
	if c.dir, err = os.MkdirTemp(parent, "pgtest-"); err != nil {
		return nil, err
	}
	c.watchdog = c.watchdogCommand()
	if c.lifeline, err = c.watchdog.StdinPipe(); err == nil {
		err = c.watchdog.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(c.dir))
	}
	if err := c.furnish(); err != nil {
		return nil, errors.Join(err, c.remove())
	}
	return c, nil
}

func (c *cluster) data() string    { return filepath.Join(c.dir, "data") }
func (c *cluster) logFile() string { return filepath.Join(c.dir, "server.log") }

func (c *cluster) initialize(ctx context.Context, password, conf string) error {
	secretFile := filepath.Join(c.dir, "secret")
	if err := os.WriteFile(secretFile, []byte(cheapSecret(password)), 0o600); err != nil {
		return err
	}
	if err := c.handOver(secretFile); err != nil {
		return err
	}
	err := run(ctx, c.command(ctx, "initdb", "--pgdata", c.data(), "--username", superuser,
		"--auth=password", "--pwfile", secretFile, "--encoding=UTF8", "--no-locale", "--no-sync"))
	if err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(c.data(), "postgresql.conf"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(conf)
	return errors.Join(err, file.Close())
}

// command prepares one of PostgreSQL's programs to run as the server's user.
func (c *cluster) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(c.bin, name), args...)
	cmd.Dir = c.dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	// Without TZ, initdb reads every time zone file in search of the local one.
	cmd.Env = append(cmd.Env, "LC_ALL=C", "TZ=UTC")
	c.confine(cmd)
	return cmd
}

func run(ctx context.Context, cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd.Path, cmp.Or(ctx.Err(), err), bytes.TrimSpace(output))
	}
	return nil
}

// launchError adds the server's own account of why it did not start.
func (c *cluster) launchError(cause error) error {
	log, err := os.ReadFile(c.logFile())
	return errors.Join(fmt.Errorf("postgres did not start: %w\n%s", cause, bytes.TrimSpace(log)), err)
}

func (c *cluster) remove() error {
	err := errors.Join(c.halt(), c.lifeline.Close())
	if c.watchdog.Wait() != nil {
		err = errors.Join(err, os.RemoveAll(c.dir))
	}
	return err
}
