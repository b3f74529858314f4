package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

const (
	// lockSuffix names pawl's lock file. SQLite's own write lock would not do: it ends with each
	// commit, and a reader cannot wait for it.
	lockSuffix = "-pawl"

	briefly = 50 * time.Millisecond
)

// Lock implements [driver.Conn]. It ignores the ledger's keys: a database has one writer, so it has
// one lock.
func (c *conn) Lock(ctx context.Context, ledger driver.Ledger, request driver.LockRequest) (driver.State, error) {
	// The lock is still held after ErrMoved.
	if err := c.Unlock(ctx); err != nil {
		return driver.State{}, err
	}
	databases, err := c.Query(ctx, "PRAGMA database_list")
	if err != nil {
		return driver.State{}, err
	}
	const fileColumn = 2
	path := databases[0][0][fileColumn] // with links resolved, or empty for a database in memory
	if err := c.checkSameFile(path); err != nil {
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
	if err = cmp.Or(c.checkSameFile(path), err); err != nil {
		return driver.State{}, errors.Join(err, c.Unlock(ctx))
	}
	state.Shared, c.expected = shared, sqlledger.Expect(c.tables, &state)
	return state, nil
}

// checkSameFile refuses a database that was removed while this run waited, as happens to an empty
// database when its first run fails. SQLite would go on writing to the file that has gone.
func (c *conn) checkSameFile(path string) error {
	named, err := os.Stat(path)
	switch {
	case c.opened == nil:
		c.opened = named
	case err != nil || !os.SameFile(c.opened, named):
		return fmt.Errorf("%s was removed or replaced while this run waited for it: run again", path)
	}
	return nil
}

func (c *conn) Unlock(ctx context.Context) error {
	err := c.endRun(ctx)
	if c.lockFile != nil {
		err = errors.Join(err, c.lockFile.release())
		c.lockFile = nil
	}
	return err
}
