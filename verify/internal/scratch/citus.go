package scratch

import (
	"context"
	"fmt"
	"strings"

	"github.com/pawlmigrate/pawl/sqltext"
)

// installCitus makes a scratch database a Citus cluster of one node, if the database in
// the server's URL has Citus. A new database has neither the extension nor workers,
// whereas a live one has both before its first migration.
func (s *Server) installCitus(ctx context.Context, db *Database) error {
	if db.hasCitus = s.hasCitus; !s.hasCitus {
		return nil
	}
	setup := "CREATE EXTENSION IF NOT EXISTS citus"
	if s.config.ConnConfig.Password != "" {
		// Citus connects to its own node for a statement that runs outside a transaction.
		password := "password='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(s.config.ConnConfig.Password) + "'"
		setup += "; INSERT INTO pg_dist_authinfo VALUES (0, session_user, " + sqltext.Postgres.QuoteText(password) + ")"
	}
	if err := db.conn.PgConn().Exec(ctx, setup).Close(); err != nil {
		return fmt.Errorf("install Citus in the scratch database: %w", err)
	}
	return nil
}
