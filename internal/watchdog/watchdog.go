//go:build unix

// Package watchdog sees to it that a throwaway server leaves no process or
// folder behind, however the program that started it ends.
//
// A shell reads a pipe that only this process can write to. When the pipe
// closes, which the system sees to, the shell stops the server and removes the
// folder.
package watchdog

import (
	"errors"
	"io"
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

// Watchdog guards one folder.
type Watchdog struct {
	dir      string
	shell    *exec.Cmd
	lifeline io.Closer
}

// Start guards dir. The signal, QUIT or TERM, stops the server, which has ended
// once pidFile, a path within dir, is gone.
func Start(dir, signal, pidFile string) (*Watchdog, error) {
	shell := exec.Command("/bin/sh", "-c", script, "watchdog", dir, signal, pidFile)
	shell.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return &Watchdog{dir: dir, shell: shell, lifeline: lifeline}, nil
}

// Confine puts a command that has not started in the watchdog's care.
func (w *Watchdog) Confine(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: w.shell.Process.Pid}
}

// CleanUp has the watchdog do its work now, and waits for it.
func (w *Watchdog) CleanUp() error {
	err := w.lifeline.Close()
	if w.shell.Wait() != nil {
		err = errors.Join(err, os.RemoveAll(w.dir))
	}
	return err
}
