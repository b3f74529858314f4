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
	// names are the locks' names as SQL literals: first the ledger's own, and then those of other tools.
	names []string

	// proof is a name unique to this session. It shows another connection that
	// it has reached the same server.
	proof string

	// id is the session's CONNECTION_ID(), and server identifies the server that it is on.
	id, server string

	mariaDB bool

	// database is the session's current database at the time that the lock was granted.
	database string

	// applied is set once a transaction may have been opened.
	applied bool

	// asked are the queries on which the policy has decided, before anything was applied.
	asked []string

	own         ownSettings
	idleTimeout time.Duration
}

// serverIdentity tells apart the servers behind one address.
const serverIdentity = "CONCAT_WS(':', @@hostname, @@port, @@server_id)"

// lockName returns the lock's name as an SQL literal. The name is a stored format. It has a hash of
// the database's name, since lock names are server-wide and at most 64 characters long.
func lockName(database string, key int64) string {
	sum := sha256.Sum256([]byte(strings.ToLower(database)))
	return fmt.Sprintf("'pawl:%x:%d'", sum[:16], key)
}

// reservation names the lock that keeps a run's place while it changes connection.
func reservation(lockName string) string { return strings.TrimSuffix(lockName, "'") + "+'" }

// otherLockNames returns the names of other tools' locks, which are in decimal, as golang-migrate
// has them.
func otherLockNames(ledger driver.Ledger) (names []string) {
	for _, key := range ledger.OtherLocks {
		names = append(names, fmt.Sprintf("'%d'", key))
	}
	return names
}

func (c *conn) Lock(ctx context.Context, ledger driver.Ledger, request driver.LockRequest) (driver.State, error) {
	if c.used {
		if err := c.replaceSession(ctx); err != nil {
			return driver.State{}, err
		}
	}
	if err := c.findSchema(ctx, ledger); err != nil {
		return driver.State{}, err
	}
	names := append([]string{lockName(c.schema, ledger.LockKey)}, otherLockNames(ledger)...)
	if err := c.takeLocks(ctx, names, request); err != nil {
		return driver.State{}, err
	}
	state, err := c.Read(ctx, ledger)
	if err != nil {
		return driver.State{}, errors.Join(err, c.Unlock(ctx))
	}
	state.Shared, c.expected = request.Mode == driver.Shared, sqlledger.Expect(c.tables, &state)
	return state, nil
}

// takeLocks leaves the session as it was, unless it ends up holding the locks.
func (c *conn) takeLocks(ctx context.Context, names []string, request driver.LockRequest) error {
	deadline := time.Now().Add(request.Wait)
	try := func() error {
		return c.tryLock(ctx, names, max(time.Until(deadline), 0), request.Mode == driver.Shared)
	}
	// MySQL waits whole seconds only, so the rest of the wait is a poll.
	if request.Mode == driver.Shared {
		return sqlledger.Poll(ctx, request.Wait, try)
	}
	own, err := c.limitIdling(ctx, request.IdleTimeout)
	if err != nil {
		return err
	}
	if err := sqlledger.Poll(ctx, request.Wait, try); err != nil {
		_ = c.restoreIdling(ctx, own) // If this fails, the connection is not used again.
		return err
	}
	c.lock.own, c.lock.idleTimeout = own, request.IdleTimeout
	return nil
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

// tryLock takes all of the named locks or none. The server has no shared mode, so a request for a
// shared lock takes and releases it in one statement, and holds nothing.
func (c *conn) tryLock(ctx context.Context, names []string, wait time.Duration, shared bool) error {
	seconds := fmt.Sprintf("IF(VERSION() LIKE '%%MariaDB%%', %.3f, %d)", wait.Seconds(), wait/time.Second)
	wanted, proof := names, "'pawl:"+rand.Text()+"'"
	if !shared {
		wanted = append(slices.Clip(names), proof)
	}
	granted := "IFNULL(IS_USED_LOCK(" + reservation(names[0]) + ") = CONNECTION_ID(), 1)"
	for i, name := range slices.Backward(wanted) {
		timeout := "0"
		if i == 0 {
			timeout = seconds
		}
		// The reservation is looked at with the lock held, since its owner drops it as soon as it has the lock.
		then := "1"
		if shared {
			then = "RELEASE_LOCK(" + name + ")"
		}
		granted = fmt.Sprintf("IF(GET_LOCK(%s, %s), IF(%s, %s, 0 * RELEASE_LOCK(%[1]s)), 0)", name, timeout, granted, then)
	}
	rows, err := sqlledger.Query(ctx, c.sql, "SELECT "+granted+", CONNECTION_ID(), "+serverIdentity+", VERSION(), "+
		"DATABASE()"+noLimit)
	if err != nil {
		// The statement may have got some of the names before it failed.
		c.spent = true
		return cmp.Or(c.identifyServer(ctx), err)
	}
	row := rows[0]
	if err := checkServer(row[3]); err != nil {
		c.spent = true
		return err
	}
	if row[0] != "1" {
		return driver.ErrBusy
	}
	if !shared {
		c.lock = &heldLock{
			names: names, proof: proof, id: row[1], server: row[2], mariaDB: strings.Contains(row[3], "MariaDB"),
			database: row[4],
		}
	}
	return nil
}

func (c *conn) Unlock(ctx context.Context) error {
	if c.lock == nil {
		return nil
	}
	c.spare.release()
	if c.lock.applied {
		if err := cmp.Or(c.exec(ctx, rollbackStatement), c.endFile(ctx)); err != nil {
			return err
		}
	}
	// The lock goes first, so that the next in line need not wait while the settings are restored.
	own := c.lock.own
	if err := c.releaseNames(ctx); err != nil {
		return err
	}
	return c.restoreIdling(ctx, own)
}

func (c *conn) releaseNames(ctx context.Context) error {
	names := append(slices.Clip(c.lock.names), c.lock.proof)
	release := "DO RELEASE_LOCK(" + strings.Join(names, "), RELEASE_LOCK(") + ")"
	if c.used || c.file.touched {
		// The server would free a file's own locks only some time after the connection had closed.
		release = "DO RELEASE_ALL_LOCKS()"
	}
	err := c.exec(ctx, release)
	if err == nil {
		c.lock = nil
	}
	return err
}

// isOwnSession returns an SQL condition that holds only on the server where this session lives.
// Behind a load balancer the same id may be somebody else's.
func (l *heldLock) isOwnSession() string {
	return fmt.Sprintf("IS_USED_LOCK(%s) = %s", l.proof, l.id)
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
