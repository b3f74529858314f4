package pgtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/watchdog"
)

// A cluster is a server's folder and the processes that work in it.
type cluster struct {
	platform
	bin, dir string
	watchdog *watchdog.Watchdog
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
	if c.watchdog, err = watchdog.Start(c.dir, c.watchdogCommand()); err != nil {
		return nil, err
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
	return errors.Join(c.halt(), c.watchdog.CleanUp())
}
