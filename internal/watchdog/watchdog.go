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
)

// Watchdog guards one folder.
type Watchdog struct {
	dir      string
	shell    *exec.Cmd
	lifeline io.Closer
}

// Start runs a shell, such as [Shell] returns, that cleans up dir once its input
// ends. If it cannot, it removes dir, which must still be empty.
func Start(dir string, shell *exec.Cmd) (*Watchdog, error) {
	lifeline, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return &Watchdog{dir: dir, shell: shell, lifeline: lifeline}, nil
}

// CleanUp has the shell do its work now, and waits for it.
func (w *Watchdog) CleanUp() error {
	err := w.lifeline.Close()
	if w.shell.Wait() != nil {
		err = errors.Join(err, os.RemoveAll(w.dir))
	}
	return err
}

// Launch starts a server, and returns a channel that is closed when it has exited. The server's output goes to a
// file, since a pipe would break if this process died, while the server was still stopping.
func Launch(server *exec.Cmd, logFile string) (exited chan struct{}, err error) {
	log, err := os.Create(logFile)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	server.Stdout, server.Stderr = log, log
	if err := server.Start(); err != nil {
		return nil, err
	}
	exited = make(chan struct{})
	go func() {
		_ = server.Wait() // The outcome is in server.ProcessState.
		close(exited)
	}()
	return exited, nil
}
