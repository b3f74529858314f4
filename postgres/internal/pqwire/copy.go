package pqwire

import (
	"context"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/postgres/internal/wire"
)

// copyRows uses lib/pq's own connection, since through database/sql it would encode the rows a second time.
func copyRows(ctx context.Context, conn sqldriver.Conn, statement wire.Statement) error {
	prepared, err := conn.Prepare(statement.SQL)
	if err != nil {
		return err
	}
	copying, ok := prepared.(interface {
		CopyData(ctx context.Context, line string) (sqldriver.Result, error)
	})
	if !ok {
		return fmt.Errorf("this release of lib/pq cannot send the data of a COPY: %w", errors.ErrUnsupported)
	}
	for chunk := range statement.Chunks() {
		// lib/pq ends each with a line feed of its own.
		if _, err := copying.CopyData(ctx, strings.TrimSuffix(chunk, "\n")); err != nil {
			_ = prepared.Close()
			return err
		}
	}
	return prepared.Close()
}
