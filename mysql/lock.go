package mysql

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// heldLock is the lock, and the session that holds it.
type heldLock struct {
	// names are literals. The last is unique to this session, and proves to
	// another connection that it has reached the same server.
	names []string

	// id is the session's.
	id string

	mariaDB bool

	// facts are the session's as the lock was granted.
	facts string

	// applied is set once a transaction may have been opened.
	applied bool

	// own are the session's limits as it came, and current those it has now.
	own, current limits
	idleTimeout  string
}

// lockName is a stored format. Names are server-wide, and at most 64 characters.
func lockName(database string, key int64) string {
	sum := sha256.Sum256([]byte(strings.ToLower(database)))
	return fmt.Sprintf("'pawl:%x:%d'", sum[:16], key)
}

// otherLockNames are in decimal, as golang-migrate has them.
func otherLockNames(ledger driver.Ledger) (names []string) {
	for _, key := range ledger.OtherLocks {
		names = append(names, fmt.Sprintf("'%d'", key))
	}
	return names
}

func (c *conn) Lock(ctx context.Context, ledger driver.Ledger, request driver.LockRequest) (driver.State, error) {
	if err := c.findSchema(ctx, ledger); err != nil {
		return driver.State{}, err
	}
	names := append([]string{lockName(c.schema, ledger.LockKey)}, otherLockNames(ledger)...)
	deadline := time.Now().Add(request.Wait)
	// MySQL waits whole seconds only, so the rest of the wait is a poll.
	err := sqlledger.Poll(ctx, request.Wait, func() error {
		return c.tryLock(ctx, names, max(time.Until(deadline), 0), request.Mode == driver.Shared)
	})
	if err != nil {
		return driver.State{}, err
	}
	if c.lock != nil {
		c.lock.idleTimeout = c.lock.own.idle
		if request.IdleTimeout > 0 {
			c.lock.idleTimeout = wholeSeconds(request.IdleTimeout)
		}
		err = c.limit(ctx, c.opening())
	}
	var state driver.State
	if err == nil {
		state, err = c.Read(ctx, ledger)
	}
	if err != nil {
		return driver.State{}, errors.Join(err, c.Unlock(ctx))
	}
	state.Shared, c.expected = request.Mode == driver.Shared, sqlledger.Expect(c.tables, &state)
	return state, nil
}

func (c *conn) findSchema(ctx context.Context, ledger driver.Ledger) (err error) {
	if c.schema = cmp.Or(ledger.Schema, c.schema); c.schema == "" {
		c.schema, err = sqlledger.Value(ctx, c.sql, "SELECT DATABASE()")
	}
	if err == nil && c.schema == "" {
		return errNoDatabase
	}
	return err
}

// tryLock takes all of the names or none. The server has no shared mode, so a
// shared waiter passes through the lock in one statement, and holds nothing.
func (c *conn) tryLock(ctx context.Context, names []string, wait time.Duration, shared bool) error {
	seconds := fmt.Sprintf("IF(VERSION() LIKE '%%MariaDB%%', %.3f, %d)", wait.Seconds(), wait/time.Second)
	if !shared {
		names = append(slices.Clip(names), "'pawl:"+rand.Text()+"'")
	}
	granted := "1"
	for i, name := range slices.Backward(names) {
		timeout := "0"
		if i == 0 {
			timeout = seconds
		}
		if shared {
			granted = fmt.Sprintf("IF(GET_LOCK(%s, %s), RELEASE_LOCK(%[1]s) AND %[3]s, 0)", name, timeout, granted)
		} else {
			granted = fmt.Sprintf("IF(GET_LOCK(%s, %s), IF(%s, 1, 0 * RELEASE_LOCK(%[1]s)), 0)", name, timeout, granted)
		}
	}
	rows, err := sqlledger.Query(ctx, c.sql, "SELECT "+granted+", CONNECTION_ID(), VERSION(), "+limitVariables+", "+sessionFacts)
	if err != nil {
		// The statement may have got some of the names before it failed.
		c.spent = true
		return err
	}
	row := rows[0]
	if row[0] != "1" {
		return driver.ErrBusy
	}
	if !shared {
		own := limits{autocommit: row[3], metadata: row[4], rows: row[5], idle: row[6]}
		c.lock = &heldLock{names: names, id: row[1], mariaDB: strings.Contains(row[2], "MariaDB"), own: own, current: own, facts: row[7]}
	}
	return nil
}

func (c *conn) Unlock(ctx context.Context) error {
	if c.lock == nil {
		return nil
	}
	if c.lock.applied {
		if err := c.rollBack(ctx); err != nil {
			return err
		}
	}
	// The next in line need not wait for the limits.
	own := c.lock.own
	if err := c.releaseNames(ctx); err != nil {
		return err
	}
	err := c.exec(ctx, own.statement())
	c.spent = c.spent || err != nil
	return err
}

func (c *conn) releaseNames(ctx context.Context) error {
	err := c.exec(ctx, "DO RELEASE_LOCK("+strings.Join(c.lock.names, "), RELEASE_LOCK(")+")")
	if err == nil {
		c.lock = nil
	}
	return err
}

// isOwnSession is a condition that holds only on the server where this session
// lives. Behind a load balancer the same id may be somebody else's.
func (l *heldLock) isOwnSession() string {
	return fmt.Sprintf("IS_USED_LOCK(%s) = %s", l.names[len(l.names)-1], l.id)
}

// endOwnSession ends what is left on the server of a connection that has failed.
func (l *heldLock) endOwnSession(ctx context.Context, pool *sql.DB) error {
	other, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer other.Close()
	if alive, err := sqlledger.Value(ctx, other, "SELECT "+l.isOwnSession()); alive != "1" {
		return err
	}
	_, err = other.ExecContext(ctx, "KILL CONNECTION "+l.id)
	return err
}

func (c *conn) LockHolders(ctx context.Context, ledger driver.Ledger) ([]driver.Session, error) {
	if err := c.findSchema(ctx, ledger); err != nil {
		return nil, err
	}
	// Without the PROCESS privilege another user's session has only its id.
	rows, err := sqlledger.Query(ctx, c.sql, `SELECT holder.id, p.USER, p.STATE
		FROM (SELECT IS_USED_LOCK(`+lockName(c.schema, ledger.LockKey)+`) AS id) AS holder
		LEFT JOIN information_schema.PROCESSLIST AS p ON p.ID = holder.id`)
	if err != nil || rows[0][0] == "" {
		return nil, err
	}
	id, err := strconv.ParseInt(rows[0][0], 10, 64)
	return []driver.Session{{PID: id, User: rows[0][1], State: rows[0][2]}}, err
}
