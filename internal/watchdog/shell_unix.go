//go:build unix

package watchdog

import (
	"os"
	"os/exec"
	"syscall"
)

// The shell leads a process group that all the server's programs join. So one
// signal reaches whichever of them is running, and a signal to the caller's
// group spares the shell.
const script = `
trap '' HUP INT QUIT TERM
read -r _
kill -s "$2" 0
tries=0
while [ -e "$1/$3" ] && [ $((tries += 1)) -le 100 ]; do sleep 0.1; done
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
`

// Shell returns the command to give to [Start]. It stops the server with the signal, QUIT or TERM.
// The server has ended once pidFile, a path within dir, is gone.
func Shell(dir, signal, pidFile string) *exec.Cmd {
	shell := exec.Command("/bin/sh", "-c", script, "watchdog", dir, signal, pidFile)
	shell.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return shell
}

// Confine puts a command that has not started in the watchdog's care.
func (w *Watchdog) Confine(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: w.shell.Process.Pid}
}
