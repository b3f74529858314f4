// Bench times pawl beside goose, golang-migrate and tern, and on large inputs,
// and prints Markdown tables. It starts its own servers. Run it in this folder,
// or with make bench. docs/speed.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"slices"
	"syscall"
)

// suite is a group of rows, whose tables have one place in the manual.
type suite struct {
	name string
	run  func(context.Context, *lab) []*table
}

var suites = []suite{
	{"peers", peersSuite},
	{"backends", backendsSuite},
	{"wide", wideSuite},
	{"verbs", verbsSuite},
	{"fleet", fleetSuite},
	{"background", backgroundSuite},
}

type options struct {
	suites, rows    *regexp.Regexp
	rounds          int
	tableRows       sizes
	tiny            bool
	manual, profile string
}

func main() {
	log.SetFlags(0)
	o := options{suites: regexp.MustCompile(""), rows: regexp.MustCompile(""), tableRows: sizes{1_000_000, 10_000_000}}
	flag.TextVar(o.suites, "suites", o.suites,
		"run the suites that match this `regexp`: peers, backends, wide, verbs, fleet, background")
	flag.TextVar(o.rows, "rows", o.rows, "run the rows that match this `regexp`, as the progress lines name them")
	flag.IntVar(&o.rounds, "rounds", 0, "the `number` of rounds; by default each row has its own")
	flag.Var(&o.tableRows, "table-rows", "the `sizes` of the background suite's table, with commas between")
	flag.BoolVar(&o.tiny, "tiny", false, "shrink every input, to see that the rows work; the figures mean nothing")
	flag.StringVar(&o.manual, "write", "", "put the tables between their markers in this `file`, such as ../docs/speed.md")
	flag.StringVar(&o.profile, "cpuprofile", "",
		"write a CPU profile to this `file`, and those of the wide suite's clients beside it")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("%q is not a flag: see -help", flag.Arg(0))
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options, out, progress io.Writer) error {
	switch {
	case o.rounds < 0:
		return errors.New("-rounds cannot be negative")
	case o.manual != "" && (o.tiny || o.rows.String() != ""):
		return errors.New("-write replaces whole tables with real figures, so it goes with neither -rows nor -tiny")
	}
	chosen := slices.DeleteFunc(slices.Clone(suites), func(s suite) bool { return !o.suites.MatchString(s.name) })
	if err := checkMarkers(o.manual, chosen); err != nil {
		return err
	}
	if o.profile != "" {
		file, err := os.Create(o.profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	l, err := newLab(ctx, o, progress)
	if err != nil {
		return err
	}
	defer l.close()
	for _, s := range chosen {
		failures, started := len(l.failures), l.started
		clear(l.servers)
		tables := s.run(ctx, l)
		if l.started == started {
			continue
		}
		text := render(tables) + l.conditions() + "\n"
		fmt.Fprintf(out, "## %s\n\n%s\n", s.name, text)
		if o.manual != "" && len(l.failures) == failures && ctx.Err() == nil {
			if err := rewrite(o.manual, s.name, text); err != nil {
				return err
			}
		}
	}
	if l.started == 0 && ctx.Err() == nil {
		return errors.New("no row matches -suites and -rows")
	}
	return errors.Join(append(l.failures, ctx.Err())...)
}
