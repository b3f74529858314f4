package mysql

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// ownSettings are the settings that the session had when pawl borrowed it.
type ownSettings struct{ autocommit, idle, charset, collation string }

func wholeSeconds(d time.Duration) string {
	return strconv.FormatInt(int64(max(1, (d+time.Second-1)/time.Second)), 10)
}

// holdingSettings returns the SET for a session that holds a lock. It has the server hang up on a
// frozen client, which frees the lock.
func holdingSettings(idleTimeout time.Duration) string {
	if idleTimeout <= 0 {
		return "SET SESSION autocommit = 1"
	}
	return "SET SESSION autocommit = 1, wait_timeout = " + wholeSeconds(idleTimeout)
}

// limitIdling must come before any request for a lock, since the server may grant that to a client
// which has frozen meanwhile.
func (c *conn) limitIdling(ctx context.Context, idleTimeout time.Duration) (ownSettings, error) {
	rows, err := sqlledger.Query(ctx, c.sql,
		"SELECT @@autocommit, @@wait_timeout, @@character_set_client, @@collation_connection"+noLimit)
	if err == nil {
		err = c.exec(ctx, holdingSettings(idleTimeout))
	}
	if err != nil {
		c.spent = true
		return ownSettings{}, cmp.Or(c.identifyServer(ctx), err)
	}
	row := rows[0]
	return ownSettings{autocommit: row[0], idle: row[1], charset: row[2], collation: row[3]}, nil
}

func (c *conn) restoreIdling(ctx context.Context, own ownSettings) error {
	err := c.exec(ctx, fmt.Sprintf("SET SESSION autocommit = %s, wait_timeout = %s", own.autocommit, own.idle))
	c.spent = c.spent || err != nil
	return err
}
