package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawlmigrate/pawl/mysql/mysqltest"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

// lab is what the rows of one run share. Servers start, and programs are built,
// when a row first needs them.
type lab struct {
	options
	progress io.Writer
	scratch  string
	stops    []func() error

	postgres func() (*pgtest.Server, error)
	mysql    func() (*mysqltest.Server, error)
	programs func() (dir string, err error)

	// servers has the version of each backend that the present suite has used.
	servers  map[string]string
	started  int
	failures []error
}

func newLab(ctx context.Context, o options, progress io.Writer) (*lab, error) {
	scratch, err := os.MkdirTemp("", "pawl-bench-")
	if err != nil {
		return nil, err
	}
	l := &lab{options: o, progress: progress, scratch: scratch, servers: map[string]string{}}
	l.postgres = sync.OnceValues(func() (*pgtest.Server, error) {
		var durable []pgtest.Option
		if !o.tiny {
			durable = []pgtest.Option{
				pgtest.WithSetting("fsync", "on"),
				pgtest.WithSetting("full_page_writes", "on"),
				pgtest.WithSetting("wal_init_zero", "on"),
			}
		}
		server, err := pgtest.Start(ctx, durable...)
		if err == nil {
			l.stops = append(l.stops, server.Stop)
		}
		return server, err
	})
	l.mysql = sync.OnceValues(func() (*mysqltest.Server, error) {
		server, err := mysqltest.Start(ctx, "--innodb-flush-log-at-trx-commit=1", "--innodb-doublewrite=1")
		if err == nil {
			l.stops = append(l.stops, server.Stop)
		}
		return server, err
	})
	l.programs = sync.OnceValues(func() (string, error) { return build(ctx, filepath.Join(scratch, "bin")) })
	return l, nil
}

func build(ctx context.Context, bin string) (string, error) {
	for module, packages := range map[string]string{".": "./internal/cmd/...", "..": "./cmd/pawl"} {
		cmd := exec.CommandContext(ctx, "go", "build", "-C", module, "-o", bin+string(filepath.Separator), packages)
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", packages, err, output)
		}
	}
	return bin, nil
}

func (l *lab) close() {
	for _, stop := range l.stops {
		_ = stop()
	}
	_ = os.RemoveAll(l.scratch)
}

// row runs measure if the name is among those asked for. A failure is reported at the
// end, so that the other rows still run.
func (l *lab) row(ctx context.Context, name string, measure func() error) {
	if !l.rows.MatchString(name) || ctx.Err() != nil {
		return
	}
	l.started++
	fmt.Fprintf(l.progress, "%s ... ", name)
	began := time.Now()
	if err := measure(); isAbsent(err) && l.manual == "" {
		fmt.Fprintln(l.progress, "left out:", err)
	} else if err != nil {
		fmt.Fprintln(l.progress, "failed")
		l.failures = append(l.failures, fmt.Errorf("%s: %w", name, err))
	} else {
		fmt.Fprintln(l.progress, time.Since(began).Round(100*time.Millisecond))
	}
}

func (l *lab) roundsFor(usual int) int {
	if l.tiny {
		usual = 1
	}
	return cmp.Or(l.rounds, usual)
}

// size returns n, or under -tiny the smallest size that still does the same kind of work.
func (l *lab) size(n int) int {
	if l.tiny {
		return min(n, 3)
	}
	return n
}

// write saves files in a new folder.
func (l *lab) write(files directory) (string, error) {
	dir, err := os.MkdirTemp(l.scratch, "files-")
	if err != nil {
		return "", err
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return "", err
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	return dir, nil
}

var (
	processorLine = regexp.MustCompile(`(?m)^model name\s*: (.*)$`)
	peerModule    = regexp.MustCompile(`/(goose|golang-migrate|tern)/`)
)

// conditions describes the machine and the servers on which the figures were measured.
func (l *lab) conditions() string {
	machine := fmt.Sprintf("%s/%s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	about, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := processorLine.FindSubmatch(about); model != nil {
		machine += fmt.Sprintf(" (%s)", model[1])
	}
	software := append([]string{runtime.Version()}, slices.Sorted(maps.Values(l.servers))...)
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if peer := peerModule.FindStringSubmatch(module.Path); peer != nil {
				software = append(software, peer[1]+" "+module.Version)
			}
		}
	}
	return fmt.Sprintf("Measured on %s, with %s.", machine, strings.Join(software, ", "))
}
