package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// checkServer refuses, by the text of version(), a server whose advisory locks would not keep two runs apart.
func checkServer(version string) error {
	if strings.Contains(version, "CockroachDB") {
		return fmt.Errorf("this server is CockroachDB, whose session advisory locks report success and lock nothing, "+
			"so two runs could apply the same migration: %w", errors.ErrUnsupported)
	}
	return nil
}

// identifyServer is called when the server has refused a statement that any PostgreSQL
// accepts. It returns an error only for a server that pawl knows to be unsuitable.
func (c *conn) identifyServer(ctx context.Context) error {
	var version string
	_ = c.query(ctx, []string{"SELECT version()"}, func(_ int, row [][]byte) { version = string(row[0]) })
	return checkServer(version)
}
