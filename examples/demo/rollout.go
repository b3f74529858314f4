package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/engine"
)

const (
	// contract is the last release, and oldestAdmitted is its pawl:min-build.
	contract       = 4
	oldestAdmitted = 3

	// callsPerStep is how many calls each node answers before the rollout moves on.
	callsPerStep = 100
)

var purposes = map[int]string{
	2: "expands the schema", 3: "stops using the old column", contract: "drops the old column",
}

// rollout replaces a fleet's nodes one at a time, and prints its progress.
type rollout struct {
	*fleet
	out io.Writer
}

// rollOut takes an empty database from the first release to the last.
func rollOut(ctx context.Context, out io.Writer, f *fleet) error {
	defer f.stopAll(ctx)
	r := rollout{f, out}
	fmt.Fprintf(out, "\n%s: %s\n\n", f.style.program, f.style.about)
	fmt.Fprintf(out, rowFormat, "", "serving", "calls", "failed", "the node ran")

	fmt.Fprintln(out, "  Release 1 installs the schema")
	first, err := f.start(ctx, 1)
	if err != nil {
		return err
	}
	r.print("a node starts", 0, 0, first)

	t, err := underLoad(ctx, f, func() error {
		if err := r.step(ctx, "a second one starts", nil, 1); err != nil {
			return err
		}
		for release := 2; release <= contract; release++ {
			if err := r.upgrade(ctx, release); err != nil {
				return err
			}
		}
		return r.tryShutOut(ctx, oldestAdmitted-1)
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\n  %v\n", t)
	return t.verdict()
}

// upgrade replaces the two nodes of the previous release by two of this one.
func (r rollout) upgrade(ctx context.Context, release int) error {
	fmt.Fprintf(r.out, "  Release %d %s\n", release, purposes[release])
	old := r.nodes()
	if err := r.step(ctx, "a new node starts", nil, release); err != nil {
		return err
	}
	if err := r.step(ctx, "an old node restarts", old[:1], release-1); err != nil {
		return err
	}
	restarted := r.nodes()[2]
	return r.step(ctx, "the old nodes give way", []*node{old[1], restarted}, release)
}

// step stops some nodes, starts one, and lets all of them serve for a while.
func (r rollout) step(ctx context.Context, title string, leaving []*node, release int) error {
	calls, failed := r.counts()
	for _, n := range leaving {
		r.stop(ctx, n)
	}
	started, err := r.start(ctx, release)
	if err != nil {
		return fmt.Errorf("start release %d: %w", release, err)
	}
	if err := r.serve(ctx, callsPerStep); err != nil {
		return err
	}
	callsNow, failedNow := r.counts()
	r.print(title, callsNow-calls, failedNow-failed, started)
	return nil
}

// tryShutOut starts a release whose column is gone, which must refuse to run.
func (r rollout) tryShutOut(ctx context.Context, release int) error {
	_, err := r.start(ctx, release)
	refusal, ok := errors.AsType[*exitError](err)
	switch {
	case err == nil:
		return fmt.Errorf("release %d started on a schema that lacks its column", release)
	case !ok || !strings.Contains(refusal.reason, engine.ErrSchemaTooNew.Error()):
		return err
	}
	fmt.Fprintf(r.out, "  Release %d now refuses to start: %v\n", release, engine.ErrSchemaTooNew)
	return nil
}

const rowFormat = "    %-24s %-8s %6v %7v  %s\n"

func (r rollout) print(title string, calls, failed int, started *node) {
	var serving []string
	for _, n := range r.nodes() {
		serving = append(serving, strconv.Itoa(n.release))
	}
	slices.Sort(serving)
	ran := cmp.Or(strings.Join(started.ran(), ", "), "-")
	fmt.Fprintf(r.out, rowFormat, title, strings.Join(serving, " "), calls, failed, ran)
}
