package postgres

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// Lock implements [driver.Conn].
func (c *conn) Lock(ctx context.Context, ledger driver.Ledger, request driver.LockRequest) (driver.State, error) {
	if c.tables.schema == "" || !reflect.DeepEqual(c.tables.ledger, ledger) {
		if _, err := c.Read(ctx, ledger); err != nil {
			return driver.State{}, err
		}
	}
	if request.Wait == 0 {
		// The lock is free again as soon as this statement ends, so a waiter takes
		// up no pooled connection, and no index build waits for it.
		answers, err := c.rows(ctx, "SELECT "+onKeys(ledger, "pg_try_advisory_xact_lock_shared"))
		if err != nil {
			return driver.State{}, err
		}
		if slices.Contains(answers[0][0], "f") {
			return driver.State{}, driver.ErrBusy
		}
		request.Wait = readWait / 5
	}

	c.session = c.newSession(request.Wait, request.IdleTimeout)
	r := c.newReading()
	c.inTransaction = true
	statements := r.statements(append(c.session.takeOver(c.wire.Batches()), lockStatement(ledger, request.Mode), savepoint)...)
	state, err := c.finish(ctx, r, c.send(ctx, statements, wire.Sink{Row: r.take}))
	if err != nil {
		if unlockErr := c.Unlock(ctx); unlockErr != nil && err == driver.ErrBusy { //nolint:errorlint // finish returns it bare.
			err = unlockErr
		}
		return driver.State{}, err
	}
	c.session.remember(r.opening[0])
	state.Shared = r.opening[1][0] == "t"
	return state, nil
}

// lockStatement's first column says whether the lock is shared.
func lockStatement(ledger driver.Ledger, mode driver.LockMode) string {
	switch {
	case mode == driver.Shared:
		return "SELECT true, " + onKeys(ledger, "pg_advisory_xact_lock_shared")
	case mode == driver.PreferExclusive && len(ledger.OtherLocks) == 0:
		return "SELECT CASE WHEN " + onKeys(ledger, "pg_try_advisory_xact_lock") + " THEN false ELSE " +
			onKeys(ledger, "pg_advisory_xact_lock_shared") + " IS NOT NULL END"
	}
	return "SELECT false, " + onKeys(ledger, "pg_advisory_xact_lock")
}

func lockKeys(ledger driver.Ledger) []int64 {
	return append([]int64{ledger.LockKey}, ledger.OtherLocks...)
}

// onKeys calls an advisory lock function for each of the ledger's keys.
func onKeys(ledger driver.Ledger, function string) string {
	return each(lockKeys(ledger), func(key int64) string { return fmt.Sprintf("%s(%d)", function, key) })
}

// Unlock implements [driver.Conn].
func (c *conn) Unlock(ctx context.Context) error {
	var err error
	if c.inTransaction && !c.broken {
		statements := []string{"ROLLBACK"}
		if c.sessionLock {
			// Staying in a transaction keeps a pooler on this server connection.
			statements = append(append([]string{"ROLLBACK AND CHAIN", "SELECT " + onKeys(c.tables.ledger, "pg_advisory_unlock")}, c.leftovers.remove()...), "COMMIT")
		}
		err = c.cleanUp(ctx, statements...)
	}
	c.inTransaction, c.sessionLock, c.leftovers = false, false, leftovers{}
	if c.holder != nil {
		c.holder.release(ctx)
		c.holder = nil
	}
	return err
}

// LockHolders implements [driver.LockInspector].
func (c *conn) LockHolders(ctx context.Context, ledger driver.Ledger) ([]driver.Session, error) {
	var keys []string
	for _, key := range lockKeys(ledger) {
		keys = append(keys, fmt.Sprintf("(%d, %d)", uint32(key>>32), uint32(key)))
	}
	return c.sessions(ctx, nil, "", "''", `WHERE l.locktype = 'advisory' AND l.objsubid = 1 AND l.mode = 'ExclusiveLock'
	AND (l.classid::int8, l.objid::int8) IN (`+strings.Join(keys, ", ")+")")
}
