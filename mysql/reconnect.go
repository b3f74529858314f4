package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/sqlledger"
	"github.com/pawlmigrate/pawl/internal/sqltx"
)

// reconnect moves the run to a new session, which is the only way to be rid of
// all that a file has left: database/sql cannot ask for a reset.
//
// The lock ends with the old session. The new one reserves it first, if the pool
// allows both at once. Older builds and other tools ignore a reservation, so the
// run goes on only if nothing that it decided on has changed meanwhile.
func (c *conn) reconnect(ctx context.Context, patience time.Duration) error {
	old, held := c.sql, c.lock
	reserved := reservation(held.names[0])
	defer sqltx.Discard(old)
	next := c.borrowSpare(ctx, patience)
	if c.spare, c.lock, c.catalog, c.used = (spare{}), nil, nil, false; next != nil {
		c.sql, c.elsewhere = next, true
		if err := c.exec(ctx, holdingSettings(held.idleTimeout), "DO GET_LOCK("+reserved+", 0)"); err != nil {
			return err
		}
	}
	before, err := c.fingerprint(ctx, held)
	if err != nil {
		return err
	}
	sqltx.Discard(old)
	if c.sql == old {
		if err := c.replaceSession(ctx); err != nil {
			return err
		}
		if err := c.exec(ctx, holdingSettings(held.idleTimeout)); err != nil {
			return err
		}
	}

	err = sqlledger.Poll(ctx, sqlledger.Forever, func() error { return c.tryLock(ctx, held.names, time.Second, false) })
	if err != nil {
		return err
	}
	if c.lock.server != held.server {
		return fmt.Errorf("the pool has reached two servers, %s and %s, and the lock holds on one only: "+
			"point the migration at a single server", held.server, c.lock.server)
	}
	c.lock.applied, c.lock.asked = true, held.asked
	c.lock.idleTimeout, c.lock.own = held.idleTimeout, held.own
	if err := c.exec(ctx, "DO RELEASE_LOCK("+reserved+")"); err != nil {
		return err
	}
	after, err := c.fingerprint(ctx, held)
	if err != nil || after == before {
		return err
	}
	return errors.Join(driver.ErrMoved, c.Unlock(ctx))
}

// replaceSession swaps the connection for a new one. It closes the old one first, as a pool of one
// requires.
func (c *conn) replaceSession(ctx context.Context) error {
	sqltx.Discard(c.sql)
	next, err := c.pool.Conn(ctx)
	if err == nil {
		c.sql, c.elsewhere, c.used = next, true, false
	}
	return err
}

// fingerprint returns a text that changes whenever somebody migrates the database. Another tool's
// work shows only in what the policy has read of that tool's table.
func (c *conn) fingerprint(ctx context.Context, held *heldLock) (string, error) {
	if err := c.enterSchema(ctx); err != nil {
		return "", err
	}
	var queries []string
	for _, table := range c.tables {
		queries = append(queries, "CHECKSUM TABLE "+table.Name)
	}
	if len(held.names) > 1 {
		queries = append(queries, slices.Compact(slices.Sorted(slices.Values(held.asked)))...)
	}
	var answers strings.Builder
	for _, query := range queries {
		rows, err := sqlledger.Query(ctx, c.sql, query)
		if connectionFailed(err) {
			return "", err
		}
		fmt.Fprintf(&answers, "%q %d\n", rows, number(err))
	}
	return answers.String(), nil
}
