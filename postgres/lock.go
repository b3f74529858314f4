package postgres

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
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
		answers, err := c.rows(ctx, "SELECT "+c.tables.locks().call("pg_try_advisory_xact_lock_shared"))
		if err != nil {
			return driver.State{}, err
		}
		if slices.Contains(answers[0][0], "f") {
			return driver.State{}, driver.ErrBusy
		}
		request.Wait = readWait / 5
	}

	state, err := c.takeLock(ctx, request)
	if err != nil {
		busy := err == driver.ErrBusy //nolint:errorlint // finish returns it unwrapped.
		if unlockErr := c.Unlock(ctx); unlockErr != nil && busy {
			err = unlockErr
		}
		return driver.State{}, err
	}
	return state, nil
}

// takeLock begins a transaction under pawl's settings, takes the lock and reads, in one round trip.
func (c *conn) takeLock(ctx context.Context, request driver.LockRequest) (driver.State, error) {
	isNeighbour, err := c.isTenantsNeighbour(ctx)
	if err != nil {
		return driver.State{}, err
	}
	ledger := c.tables.ledger
	imposed := append(c.tables.imposed(request.IdleTimeout),
		setting{name: "lock_timeout", value: "'" + millis(request.Wait) + "'"})
	changed := slices.Concat(imposed, patient)
	const imposedAt, lockAt = 2, 3
	callers := "SELECT " + each(changed, func(s setting) string { return currentValue(s.name) })
	opening := []string{beginReading, callers,
		"SELECT " + setAll(changed, local) + ", pg_backend_pid(), " + currentValue("server_encoding") +
			", version(), " + hasCitusSQL,
		locksFor(ledger, c.tables.schema).statement(request.Mode)}
	callersAt := 1
	if !c.wire.Bundles() {
		// No message may leave the transaction open with no idle timeout.
		idleTimeout := millis(cmp.Or(request.IdleTimeout, cleanUpFor))
		opening[0], callersAt = callers, 0
		opening[1] = beginReading + "; SET LOCAL idle_in_transaction_session_timeout = " + idleTimeout
	}
	// ask adds a question for a run that may apply work, and returns where its answer will be.
	ask := func(needed bool, question func() string) int {
		if !needed || request.Mode == driver.Shared {
			return -1
		}
		opening = append(opening, question())
		return len(opening) - 1
	}
	inPublic := ledger.Schema == "" && c.tables.schema == "public"
	// A tenant's run could not tell that it had changed an object which its neighbour's run made meanwhile.
	aloneAt := ask(isNeighbour, c.tables.aloneSQL)
	if !isNeighbour {
		aloneAt = ask(inPublic && len(ledger.Tables) > 0, c.tables.onlyInstallSQL)
	}
	opening = append(opening, savepoint)
	routinesAt := ask(true, anyRoutineSQL)
	neighboursAt := ask(ledger.Schema != "", confinement(ledger.Schema).anyNeighbourSQL)

	r := c.tables.newReading()
	r.mayWrite = request.Mode != driver.Shared
	c.inTransaction, c.parked = true, true
	state, err := c.finish(ctx, r, c.query(ctx, r.statements(opening...), r.take))
	if err != nil {
		return state, err
	}
	before, after := r.opening[callersAt][0], r.opening[imposedAt][0]
	s := session{imposed: values{}, callers: values{}, timeouts: values{}, idleTimeout: request.IdleTimeout}
	s.pid = after[len(changed)]
	s.bytePositions = after[len(changed)+1] == "SQL_ASCII"
	s.hasRoutines = len(r.opening[routinesAt]) > 0
	if err := checkServer(after[len(changed)+2]); err != nil {
		return state, err
	}
	s.onCitus = after[len(changed)+3] == "t"
	for i, setting := range changed {
		switch {
		case after[i] == "": // This server does not have it.
		case i < len(imposed):
			s.imposed[setting.name], s.callers[setting.name] = after[i], before[i]
		default:
			s.timeouts[setting.name] = before[i]
		}
	}
	s.imposed["lock_timeout"] = noTimeout
	c.session, c.confined, c.lockedAt = s, "", plainHistory(ledger, state)
	if len(r.opening[neighboursAt]) > 0 {
		c.confined = confinement(ledger.Schema)
	}
	c.tables.alone = len(r.opening[aloneAt]) > 0
	state.Shared = slices.Contains(r.opening[lockAt][0], "t")
	return state, nil
}

// Unlock implements [driver.Conn].
func (c *conn) Unlock(ctx context.Context) error {
	var err error
	if c.inTransaction && !c.broken {
		statements := []string{"ROLLBACK"}
		if c.inSession {
			// Staying in a transaction keeps a pooler on this server connection.
			statements = []string{"ROLLBACK AND CHAIN", c.leaveSession(), "COMMIT"}
		}
		if c.inSession && c.session.baseline != nil {
			statements = slices.Insert(statements, 1, c.session.endFile(false))
		}
		err = c.cleanUp(ctx, statements...)
	}
	if c.watcher != nil {
		c.watcher.stop()
	}
	c.inTransaction, c.parked, c.inSession, c.watcher, c.file = false, false, false, nil, fileState{}
	return err
}

// LockHolders implements [driver.LockInspector].
func (c *conn) LockHolders(ctx context.Context, ledger driver.Ledger) ([]driver.Session, error) {
	keys := each(locksFor(ledger, cmp.Or(ledger.Schema, c.tables.schema)), func(lock advisoryLock) string {
		return fmt.Sprintf("(%d, %d)", uint32(lock.key>>32), uint32(lock.key))
	})
	holders, _, err := c.sessions(ctx, "NULL", `l.locktype = 'advisory' AND l.objsubid = 1 AND l.mode = 'ExclusiveLock'
	AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
	AND (l.classid::int8, l.objid::int8) IN (`+keys+")")
	return holders, err
}
