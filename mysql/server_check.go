package mysql

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/internal/sqlledger"
)

// checkServer refuses, by the text of VERSION(), a server on which the lock would not keep two runs apart.
func checkServer(version string) error {
	version = strings.ToLower(version)
	if strings.Contains(version, "vitess") || strings.Contains(version, "planetscale") {
		return fmt.Errorf("this server is Vitess, which does not take GET_LOCK within an expression, "+
			"as pawl needs it to: use Vitess's own schema changes: %w", errors.ErrUnsupported)
	}
	return nil
}

// identifyServer is called when the server has refused the statement that takes the lock. It
// returns an error only if it recognises the server as one that pawl does not support.
func (c *conn) identifyServer(ctx context.Context) error {
	version, _ := sqlledger.Value(ctx, c.sql, "SELECT VERSION()")
	return checkServer(version)
}
