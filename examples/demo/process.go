package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// process is one of the example programs, running.
type process struct {
	cmd *exec.Cmd

	// address and ran are set once ready is closed. ran lists the migration files that the
	// process ran.
	ready   chan struct{}
	address string
	ran     []string

	// failures and exit are set once exited is closed. failures lists the errors that the
	// process logged.
	exited   chan struct{}
	failures []string
	exit     error
}

// exitError is the error of a process that ended before it became ready.
type exitError struct {
	code   int
	reason string
}

func (e *exitError) Error() string { return fmt.Sprintf("exit status %d: %s", e.code, e.reason) }

// startProcess returns once the program has logged that it is ready.
func startProcess(ctx context.Context, databaseURL, program string, args ...string) (*process, error) {
	cmd := exec.Command(program, args...)
	// The caller's PG* variables are meant for another server.
	cmd.Env = []string{"DATABASE_URL=" + databaseURL}
	cmd.SysProcAttr = endWithParent()
	log, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, ready: make(chan struct{}), exited: make(chan struct{})}
	go p.follow(log)

	select {
	case <-p.ready:
		return p, nil
	case <-p.exited:
		return nil, &exitError{cmd.ProcessState.ExitCode(), strings.Join(p.failures, "\n")}
	case <-ctx.Done():
		p.kill()
		return nil, ctx.Err()
	}
}

func (p *process) follow(log io.Reader) {
	defer close(p.exited)
	for lines := bufio.NewScanner(log); lines.Scan(); {
		var entry struct{ Level, Msg, Name, Address, Error string }
		switch err := json.Unmarshal(lines.Bytes(), &entry); {
		case err != nil:
			p.failures = append(p.failures, lines.Text())
		case entry.Level == "ERROR":
			p.failures = append(p.failures, entry.Error)
		case entry.Msg == "migration finished":
			p.noteRan(entry.Name)
		case entry.Msg == "ready":
			p.address = entry.Address
			close(p.ready)
		}
	}
	p.exit = p.cmd.Wait()
}

// noteRan records a file once, even if a busy table made the run repeat it.
func (p *process) noteRan(file string) {
	if !slices.Contains(p.ran, file) {
		p.ran = append(p.ran, file)
	}
}

// stop asks the program to finish, and returns what went wrong in its lifetime.
func (p *process) stop(ctx context.Context) (failures []string) {
	if err := p.cmd.Process.Signal(os.Interrupt); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.kill() // Windows has no signal to send
		return p.failures
	}
	select {
	case <-p.exited:
	case <-ctx.Done():
		p.kill()
	}
	if p.exit != nil {
		return append(p.failures, p.exit.Error())
	}
	return p.failures
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}
