package plaindriver_test

import (
	"database/sql"
	"errors"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/driver/drivertest"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/examples/plaindriver"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgtest"
	"github.com/pawlmigrate/pawl/postgres/pqdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

func open(t *testing.T, client, url string, connections int) *sql.DB {
	db, err := sql.Open(client, url)
	require.NoError(t, err)
	db.SetMaxOpenConns(connections)
	t.Cleanup(func() { db.Close() })
	return db
}

func TestContract(t *testing.T) {
	drivertest.Run(t, func(t *testing.T) drivertest.Database {
		url := pgtest.Database(t)
		return drivertest.Database{
			Open: func(t *testing.T, connections int) driver.Driver {
				return plaindriver.New(open(t, "postgres", url, connections))
			},
			SQL: open(t, "postgres", url, 4),
		}
	})
}

func TestSharesADatabaseWithABuiltInDriver(t *testing.T) {
	for _, client := range []string{"postgres", "pgx"} {
		t.Run(client, func(t *testing.T) {
			url := pgtest.Database(t)
			plain, builtIn := plaindriver.New(open(t, client, url, 1)), pqdriver.New(open(t, "postgres", url, 1))
			start := func(drv driver.Driver, release string, options ...engine.Option) error {
				files := source.Dir("../sqlqueue/releases/" + release)
				_, err := sqlqueue.Open(t.Context(), drv, files, append(options, engine.WithSchema("Jobs"))...)
				return err
			}

			require.ErrorIs(t, start(plain, "1"), engine.ErrSchemaMissing)
			require.NoError(t, start(plain, "2", sqlqueue.WithMigrate()))
			require.NoError(t, start(builtIn, "2"))
			require.NoError(t, start(builtIn, "4", sqlqueue.WithMigrate()))
			require.NoError(t, start(plain, "3", sqlqueue.WithMigrate()))
			require.ErrorIs(t, start(plain, "2"), engine.ErrSchemaTooNew)
		})
	}
}

func TestAPolicyThatNeedsMoreSaysSoAndTouchesNothing(t *testing.T) {
	db := open(t, "postgres", pgtest.Database(t), 1)
	broker, err := mapbroker.New(plaindriver.New(db), source.Dir("../mapbroker/releases/1"))
	if err == nil {
		_, err = broker.EnsureSchema(t.Context())
	}
	require.ErrorIs(t, err, errors.ErrUnsupported)

	var tables int
	require.NoError(t, db.QueryRow("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").Scan(&tables))
	require.Zero(t, tables)
}
