// Withpg runs a command beside a throwaway PostgreSQL server.
//
//	go run ./internal/cmd/withpg COMMAND [ARGUMENT...]
//
// The command finds the server in TEST_POSTGRES_URL and DATABASE_URL, and its
// exit code becomes withpg's. PGTEST_BIN picks the server's version.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func main() {
	err := run(os.Args[1:])
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exitCode(exit))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "withpg:", err)
		os.Exit(2)
	}
}

func run(args []string) (err error) {
	if len(args) == 0 {
		return errors.New("usage: withpg COMMAND [ARGUMENT...]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	server, err := pgtest.Start(ctx)
	if err != nil {
		return errors.New(err.Error()) // an exit code of initdb must not pass for the command's
	}
	defer func() { err = errors.Join(err, server.Stop()) }()

	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(slices.DeleteFunc(os.Environ(), steersClients),
		"TEST_POSTGRES_URL="+server.URL(), "DATABASE_URL="+server.URL())
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd.Run()
}

// steersClients reports a variable such as PGOPTIONS or PGSERVICE, which was
// meant for some other server.
func steersClients(variable string) bool {
	return strings.HasPrefix(variable, "PG") && !strings.HasPrefix(variable, "PGTEST_")
}

// exitCode reports death by a signal as shells do.
func exitCode(exit *exec.ExitError) int {
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return exit.ExitCode()
}
