package postgres_test

import (
	"database/sql"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/driver/drivertest"
	"github.com/pawlmigrate/pawl/internal/testkit/pgclients"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
)

func TestEveryClientPassesTheDriverSuite(t *testing.T) {
	pgclients.Each(t, func(t *testing.T, client pgclients.Client) {
		t.Parallel()
		drivertest.Run(t, func(t *testing.T) drivertest.Database {
			url := pgtest.Database(t)
			db, err := sql.Open("pgx", url)
			require.NoError(t, err)
			t.Cleanup(func() { _ = db.Close() })
			return drivertest.Database{
				Open: func(t *testing.T, size int) driver.Driver { return client.OpenPool(t, url, size).Driver },
				SQL:  db,
				RunScript: func(t *testing.T, script string) error {
					path, err := pgtest.Binary("psql")
					require.NoError(t, err)
					psql := exec.CommandContext(t.Context(), path, "-X", "-d", url)
					psql.Stdin = strings.NewReader(script)
					if output, err := psql.CombinedOutput(); err != nil {
						return fmt.Errorf("%w: %s", err, output)
					}
					return nil
				},
			}
		})
	})
}
