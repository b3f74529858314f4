package pgtest

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
)

// On Windows pg_ctl starts the server, because it knows how to shed an
// administrator's rights. No change of user is needed.
type platform struct{}

func (*cluster) chooseParent() (string, error) { return filepath.Abs(os.TempDir()) }
func (*cluster) furnish() error                { return nil }
func (*cluster) handOver(string) error         { return nil }

const watchdogScript = `[void][Console]::In.ReadToEnd(); ` +
	`$data = Join-Path $env:PGTEST_DIR data; ` +
	`foreach ($try in 1..50) { ` +
	`if (Test-Path -LiteralPath (Join-Path $data postmaster.pid)) { & $env:PGTEST_CTL stop -D $data -m immediate }; ` +
	`Remove-Item -LiteralPath $env:PGTEST_DIR -Recurse -Force -ErrorAction SilentlyContinue; ` +
	`if (-not (Test-Path -LiteralPath $env:PGTEST_DIR)) { exit 0 }; ` +
	`Start-Sleep -Milliseconds 200 }; exit 1`

func (c *cluster) watchdogCommand() *exec.Cmd {
	cmd := exec.Command("powershell", "-NoProfile", "-NonInteractive", "-InputFormat", "None", "-Command", watchdogScript)
	cmd.Env = append(os.Environ(), "PGTEST_DIR="+c.dir, "PGTEST_CTL="+filepath.Join(c.bin, "pg_ctl.exe"))
	c.confine(cmd)
	return cmd
}

// confine keeps the console's Ctrl-C from the process.
func (*cluster) confine(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func (c *cluster) launch(ctx context.Context, port int) error {
	if err := os.WriteFile(c.logFile(), nil, 0o600); err != nil {
		return err
	}
	// The output is not captured: the server would inherit the pipe and hold it open.
	cmd := c.command(ctx, "pg_ctl", "start", "--wait", "-D", c.data(), "-l", c.logFile(), "-o", "-p "+strconv.Itoa(port))
	if err := cmd.Run(); err != nil {
		return errors.Join(c.launchError(cmp.Or(ctx.Err(), err)), c.halt())
	}
	return nil
}

func (c *cluster) halt() error {
	if _, err := os.Stat(filepath.Join(c.data(), "postmaster.pid")); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	ctx := context.Background()
	return run(ctx, c.command(ctx, "pg_ctl", "stop", "--wait", "-D", c.data(), "-m", "immediate"))
}
