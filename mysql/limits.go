package mysql

import (
	"context"
	"fmt"
	"strconv"
	"time"
)

// limits are the session variables that pawl sets while it holds the lock. The
// zero value stands for unknown ones.
type limits struct{ autocommit, metadata, rows, idle string }

const limitVariables = "@@autocommit, @@lock_wait_timeout, @@innodb_lock_wait_timeout, @@wait_timeout"

func (l limits) statement() string {
	return fmt.Sprintf("SET SESSION autocommit = %s, lock_wait_timeout = %s, innodb_lock_wait_timeout = %s, wait_timeout = %s",
		l.autocommit, l.metadata, l.rows, l.idle)
}

func wholeSeconds(d time.Duration) string {
	return strconv.FormatInt(int64(max(1, (d+time.Second-1)/time.Second)), 10)
}

// limit costs a round trip only if something is to change.
func (c *conn) limit(ctx context.Context, want limits) error {
	if want == c.lock.current {
		return nil
	}
	c.lock.current = limits{}
	err := c.exec(ctx, want.statement())
	if err == nil {
		c.lock.current = want
	}
	return err
}

// opening are the limits that the default budget will ask for, so that one SET
// serves the whole run.
func (c *conn) opening() limits {
	want := c.resting()
	want.metadata, want.rows = "1", "1"
	return want
}

// resting are the limits with no lock budget. The server hangs up on a frozen
// client, which frees the lock.
func (c *conn) resting() limits {
	return limits{autocommit: "1", metadata: c.lock.own.metadata, rows: c.lock.own.rows, idle: c.lock.idleTimeout}
}
