package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"time"

	"github.com/pawlmigrate/pawl/bench/internal/memfs"
	"github.com/pawlmigrate/pawl/internal/testkit/wiretap"
)

// race is one piece of work that several contenders do in turn.
type race struct {
	name             string
	applied, pending []migration
	rounds           int

	// replicas is how many start at once. Zero means one.
	replicas int
	onDisk   bool
	traffic  traffic

	// targets holds the smallest gain that each policy should reach, at each of the delays.
	targets map[*contender][2]float64
}

var delays = [2]time.Duration{0, 2 * time.Millisecond}

// sample is one timed start, or the medians of several.
type sample struct {
	elapsed    time.Duration
	roundTrips int
	disruption
}

// lane is a contender with a database and files of its own.
type lane struct {
	*contender
	db    *database
	files fs.FS
}

// heat is a race's result at one of the delays.
type heat struct {
	race
	backend *backend
	delay   int
	rounds  int
	medians map[*contender]sample
}

// compete runs a race at each delay, and returns the heats that finished.
func (l *lab) compete(ctx context.Context, b *backend, r race, contenders []*contender) []heat {
	var lanes []lane
	defer func() {
		for _, lane := range lanes {
			lane.db.close()
		}
	}()
	prepare := sync.OnceValue(func() error {
		for _, c := range contenders {
			db, err := l.newDatabase(ctx, b)
			if err != nil {
				return err
			}
			lanes = append(lanes, lane{contender: c, db: db})
			if err := lanes[len(lanes)-1].prepare(ctx, l, r); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		return nil
	})

	var heats []heat
	for i, delay := range delays {
		if b == onSQLite && delay > 0 {
			break
		}
		l.row(ctx, fmt.Sprintf("%s: %s, %d ms", b.name, r.name, delay.Milliseconds()), func() (err error) {
			if err := prepare(); err != nil {
				return err
			}
			h := heat{race: r, backend: b, delay: i, rounds: l.roundsFor(r.rounds)}
			if h.medians, err = h.run(ctx, lanes); err == nil {
				heats = append(heats, h)
			}
			return err
		})
	}
	return heats
}

// prepare has the contender itself apply the migrations that come before the race.
func (n *lane) prepare(ctx context.Context, l *lab, r race) error {
	if len(r.applied) > 0 {
		if err := n.apply(ctx, n.db, n.layout.files(r.applied)); err != nil {
			return err
		}
	}
	files := n.layout.files(slices.Concat(r.applied, r.pending))
	if !r.onDisk {
		n.files = memfs.New(files)
		return nil
	}
	dir, err := l.write(files)
	n.files = os.DirFS(dir)
	return err
}

// apply migrates without being timed.
func (c *contender) apply(ctx context.Context, db *database, files directory) error {
	r, err := c.connect(ctx, db.backend, db.address)
	if err != nil {
		return err
	}
	defer r.close()
	return r.start(ctx, memfs.New(files))
}

func (h heat) run(ctx context.Context, lanes []lane) (map[*contender]sample, error) {
	samples := map[*contender][]sample{}
	for round := range h.rounds {
		for i := range lanes {
			n := lanes[(round+i)%len(lanes)]
			if round > 0 && outOfReach(n.contender, samples) {
				continue
			}
			s, err := h.once(ctx, n)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", n.name, err)
			}
			samples[n.contender] = append(samples[n.contender], s)
		}
	}
	medians := map[*contender]sample{}
	for c, all := range samples {
		m := sample{
			elapsed:    median(all, func(s sample) time.Duration { return s.elapsed }),
			roundTrips: median(all, func(s sample) int { return s.roundTrips }),
		}
		m.stall = median(all, func(s sample) time.Duration { return s.stall })
		for _, s := range all {
			m.failed += s.failed
		}
		medians[c] = m
	}
	return medians, nil
}

// outOfReach reports whether a peer would take most of the run and cannot be the best.
// That is goose, when its replicas sleep between tries for the lock.
func outOfReach(c *contender, samples map[*contender][]sample) bool {
	own := samples[c][0].elapsed
	for other, theirs := range samples {
		if c.peer && other.peer && own > 2*time.Second && own > 4*theirs[0].elapsed {
			return true
		}
	}
	return false
}

// once times one start. It checks the database before and after, and then restores it.
func (h heat) once(ctx context.Context, n lane) (sample, error) {
	if err := n.at(ctx, h.applied); err != nil {
		return sample{}, fmt.Errorf("before the start: %w", err)
	}
	s, err := h.time(ctx, n)
	if err != nil {
		return sample{}, err
	}
	if err := n.at(ctx, slices.Concat(h.applied, h.pending)); err != nil {
		return sample{}, err
	}
	return s, n.rewind(ctx, h.race)
}

func (h heat) time(ctx context.Context, n lane) (s sample, err error) {
	address := n.db.address
	var proxy *wiretap.Proxy
	if h.backend != onSQLite {
		if proxy, err = wiretap.Start(address, wiretap.WithDelay(delays[h.delay])); err != nil {
			return s, err
		}
		defer proxy.Close()
		address = proxy.URL()
	}

	replicas := make([]*replica, max(1, h.replicas))
	for i := range replicas {
		if replicas[i], err = n.connect(ctx, h.backend, address); err != nil {
			return s, err
		}
		defer replicas[i].close()
	}
	ping := func(r *replica) error { return r.ping(ctx) }
	if err := together(replicas, ping); err != nil {
		return s, err
	}
	if h.traffic != nil {
		stop, err := h.traffic(ctx, n.db)
		if err != nil {
			return s, err
		}
		defer func() { s.disruption = stop() }()
	}
	// No contender's time should include collecting another's garbage, or a pool's test of
	// an idle connection.
	runtime.GC()
	if err := together(replicas, ping); err != nil {
		return s, err
	}

	if proxy != nil {
		proxy.Reset()
		defer func() { s.roundTrips = proxy.RoundTrips() }()
	}
	pprof.Do(ctx, pprof.Labels("contender", n.name), func(ctx context.Context) {
		began := time.Now()
		err = together(replicas, func(r *replica) error { return r.start(ctx, n.files) })
		s.elapsed = time.Since(began)
	})
	return s, err
}

// together returns when every replica has finished.
func together(replicas []*replica, do func(*replica) error) error {
	errs := make([]error, len(replicas))
	var others sync.WaitGroup
	for i := 1; i < len(replicas); i++ {
		others.Go(func() { errs[i] = do(replicas[i]) })
	}
	errs[0] = do(replicas[0])
	others.Wait()
	return errors.Join(errs...)
}

// at returns an error unless the database has applied and recorded these migrations.
func (n lane) at(ctx context.Context, migrations []migration) error {
	if err := n.db.holds(ctx, shop, migrations); err != nil || len(migrations) == 0 {
		return err
	}
	return n.db.expect(ctx, fmt.Sprintf("SELECT max(%s) FROM %s", n.column, n.table), len(migrations))
}

func (n lane) rewind(ctx context.Context, r race) error {
	var statements []string
	for _, m := range slices.Backward(r.pending) {
		statements = append(statements, m.down)
	}
	switch version := len(r.applied); {
	case len(r.pending) == 0:
	case version == 0:
		statements = append(statements, "DROP TABLE "+n.table)
	case n.oneRow:
		statements = append(statements, fmt.Sprintf("UPDATE %s SET %s = %d", n.table, n.column, version))
	default:
		statements = append(statements, fmt.Sprintf("DELETE FROM %s WHERE %s > %d", n.table, n.column, version))
	}
	return n.db.exec(ctx, statements...)
}
