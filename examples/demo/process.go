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

	// address and ran, the files that it migrated with, are set once ready is closed.
	ready   chan struct{}
	address string
	ran     []string

	// failures, the errors that it logged, and exit are set once exited is closed.
	exited   chan struct{}
	failures []string
	exit     error
}

// exitError is a process that ended when it should have become ready.
type exitError struct {
	code   int
	reason string
}

func (e *exitError) Error() string { return fmt.Sprintf("exit status %d: %s", e.code, e.reason) }

// startProcess returns once the program has logged that it is ready.
func startProcess(ctx context.Context, databaseURL, program string, args ...string) (*process, error) {
	cmd := exec.Command(program, args...)
	// No PG* variable of the caller's is meant for this server.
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

// noteRan counts a file once, though a run that met a busy table repeats it.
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
