package drivertest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawlmigrate/pawl/driver"
)

var lockModes = []driver.LockMode{driver.Exclusive, driver.Shared, driver.PreferExclusive}

func lockKeepsOthersOut(f *fixture) {
	holder, other := f.locked(), f.connect()
	for _, mode := range lockModes {
		for _, wait := range []time.Duration{0, 30 * time.Millisecond} {
			_, err := other.Lock(f.ctx, f.ledger, request(mode, wait))
			f.ErrorIs(err, driver.ErrBusy, "mode %d, wait %v", mode, wait)
		}
	}
	_, err := other.Read(f.ctx, f.ledger)
	f.NoError(err, "a read takes no lock")

	f.NoError(holder.Unlock(f.ctx))
	f.NoError(holder.Unlock(f.ctx), "with no lock held, Unlock does nothing")
	state, err := other.Lock(f.ctx, f.ledger, request(driver.Exclusive, 0))
	f.NoError(err)
	f.False(state.Shared)
	_, err = holder.Lock(f.ctx, f.ledger, request(driver.Exclusive, 0))
	f.ErrorIs(err, driver.ErrBusy)
}

func lockReadsAfterTheWait(f *fixture) {
	var want []int64
	for i, mode := range lockModes {
		holder, waiter := f.locked(), f.connect()
		_, err := waiter.Read(f.ctx, f.ledger)
		f.NoError(err)

		var state driver.State
		granted := make(chan error, 1)
		go func() {
			var err error
			state, err = waiter.Lock(f.ctx, f.ledger, request(mode, patience))
			granted <- err
		}()
		// The check passes whether or not the waiter has begun to queue.
		time.Sleep(50 * time.Millisecond)
		want = append(want, int64(i+1))
		_, err = holder.Apply(f.ctx, []driver.Unit{changes(insert(int64(i + 1)))}, unhurried)
		holder.close()

		f.NoError(errors.Join(err, <-granted))
		f.Equal(want, versions(state), "mode %d", mode)
		if mode != driver.PreferExclusive {
			f.Equal(mode == driver.Shared, state.Shared)
		}
		waiter.close()
	}
}

func sharedLocksCoexist(f *fixture) {
	for range 2 {
		state, err := f.connect().Lock(f.ctx, f.ledger, request(driver.Shared, 0))
		f.NoError(err)
		f.True(state.Shared)
	}
}

func lockWaitIsCancelled(f *fixture) {
	holder, waiter := f.locked(), f.connect()
	ctx, cancel := context.WithTimeout(f.ctx, 50*time.Millisecond)
	defer cancel()
	_, err := waiter.Lock(ctx, f.ledger, request(driver.Exclusive, time.Hour))
	f.Error(err)
	f.NoError(f.ctx.Err(), "the wait outlasted its context")
	waiter.close()
	holder.close()
	f.locked()
}

func closeReleasesTheLock(f *fixture) {
	f.locked().close()
	f.run(changes(insert(1)))
	f.locked()
}

func concurrentRunsApplyOnce(f *fixture) {
	const replicas, migrations = 6, 5
	f.createLog()
	var (
		units []driver.Unit
		want  []string
	)
	for version := range int64(migrations) {
		want = append(want, fmt.Sprint(version+1))
		units = append(units, f.migration(version+1, logs(want[version])))
	}

	finished := make(chan error, replicas)
	for range replicas {
		s := f.connect()
		go func() {
			err := driver.ErrMoved
			for errors.Is(err, driver.ErrMoved) {
				var state driver.State
				if state, err = f.await(f.ctx, s, driver.Exclusive); err == nil && len(versions(state)) < migrations {
					_, err = s.Apply(f.ctx, units[len(versions(state)):], unhurried)
				}
			}
			s.close()
			finished <- err
		}()
	}
	var err error
	for range replicas {
		err = errors.Join(err, <-finished)
	}
	f.NoError(err)
	f.Equal(want, f.log())
}
