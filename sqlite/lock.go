package sqlite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

const (
	// SQLite's write lock ends with each commit, and a reader cannot wait for
	// it. A file of pawl's own has neither fault.
	lockSuffix = "-pawl"

	briefly = 50 * time.Millisecond
)

// Lock ignores the ledger's keys: a database has one writer, so it has one lock.
func (c *conn) Lock(ctx context.Context, ledger driver.Ledger, request driver.LockRequest) (driver.State, error) {
	// The lock is still held after ErrMoved.
	if err := c.Unlock(ctx); err != nil {
		return driver.State{}, err
	}
	path, err := c.path(ctx)
	if err != nil {
		return driver.State{}, err
	}
	shared := request.Mode == driver.Shared
	err = sqlledger.Poll(ctx, request.Wait, func() (err error) {
		switch {
		case path == "":
			return errors.Join(c.begin(ctx, 0), c.rollBack(ctx))
		case shared:
			return probeLock(path + lockSuffix)
		}
		c.lockFile, err = takeLock(path+lockSuffix, path)
		return err
	})
	if errors.Is(err, driver.ErrBusy) {
		return driver.State{}, driver.ErrBusy
	} else if err != nil {
		return driver.State{}, fmt.Errorf("take the lock beside the database, in a directory that must be writable: %w", err)
	}

	var state driver.State
	err = sqlledger.Poll(ctx, request.Wait, func() (err error) {
		state, err = c.Read(ctx, ledger)
		return err
	})
	if err != nil {
		return driver.State{}, errors.Join(err, c.Unlock(ctx))
	}
	state.Shared, c.expected = shared, sqlledger.Expect(c.tables, &state)
	return state, nil
}

// path is the database's file, with links resolved, or "" if it is in memory.
func (c *conn) path(ctx context.Context) (string, error) {
	const fileColumn = 2
	answers, err := c.Query(ctx, "PRAGMA database_list")
	if err != nil {
		return "", err
	}
	return answers[0][0][fileColumn], nil
}

func (c *conn) Unlock(ctx context.Context) error {
	err := errors.Join(c.rollBack(ctx), c.endFile(ctx), c.endUnit(ctx, nil), c.restoreKeys(ctx), c.restoreJournal(ctx))
	if c.lockFile != nil {
		err = errors.Join(err, c.lockFile.release())
		c.lockFile = nil
	}
	return err
}
