//go:build !unix

package watchdog

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
)

// Watchdog needs a Unix shell.
type Watchdog struct{}

// Start removes dir, and fails.
func Start(dir, _, _ string) (*Watchdog, error) {
	return nil, errors.Join(fmt.Errorf("this needs a Unix system: %w", errors.ErrUnsupported), os.RemoveAll(dir))
}

// Confine does nothing.
func (*Watchdog) Confine(*exec.Cmd) {}

// CleanUp does nothing.
func (*Watchdog) CleanUp() error { return nil }
