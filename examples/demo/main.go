// Demo takes three example programs through a rolling upgrade, on a throwaway
// PostgreSQL and under constant load. It prints what it counted, and exits with
// status 1 if a call failed or a row was lost. Run it from the checkout:
//
//	make demo
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	fmt.Println("Building the example programs and starting a throwaway PostgreSQL.")
	programs, err := os.MkdirTemp("", "pawl-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(programs)
	built := make(chan error, 1)
	go func() { built <- build(ctx, programs) }()
	server, err := pgtest.Start(ctx)
	if err != nil {
		return errors.Join(err, <-built)
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	if err := <-built; err != nil {
		return err
	}

	for _, style := range styles {
		databaseURL, err := server.CreateDatabase(ctx)
		if err != nil {
			return err
		}
		if err := rollOut(ctx, os.Stdout, &fleet{style: style, programs: programs, databaseURL: databaseURL}); err != nil {
			return fmt.Errorf("%s: %w", style.program, err)
		}
	}
	orders := &fleet{style: ordersStyle(bigTable), programs: programs}
	if orders.databaseURL, err = server.CreateDatabase(ctx); err != nil {
		return err
	}
	if err := fillInBackground(ctx, os.Stdout, orders, bigTable); err != nil {
		return fmt.Errorf("orders: %w", err)
	}
	fmt.Println("\nNo call failed and no row was lost.")
	return nil
}

// build puts the example programs in a folder.
func build(ctx context.Context, dir string) error {
	args := []string{"build", "-o", dir}
	for _, style := range append([]style{ordersStyle(bigTable)}, styles...) {
		args = append(args, "github.com/pawlmigrate/pawl/examples/"+style.program)
	}
	if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("build the example programs: %w\n%s", err, output)
	}
	return nil
}
