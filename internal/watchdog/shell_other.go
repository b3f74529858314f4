//go:build !unix

package watchdog

import (
	"errors"
	"fmt"
	"os/exec"
)

// Shell returns a command that fails to start.
func Shell(_, _, _ string) *exec.Cmd {
	return &exec.Cmd{Err: fmt.Errorf("this needs a Unix system: %w", errors.ErrUnsupported)}
}

// Confine does nothing.
func (*Watchdog) Confine(*exec.Cmd) {}
