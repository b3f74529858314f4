package scratch

import (
	"database/sql"
	"reflect"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
)

// Offline returns a driver for work that needs no connection. It reports the same type of
// transaction as a scratch database would if [Server].Client were client, which may be
// nil.
func Offline(client func(*sql.DB) driver.Driver) driver.Driver {
	offline := tap.Driver{Driver: postgres.Offline(), Tx: reflect.TypeFor[pgx.Tx]()}
	if client != nil {
		unconnected := stdlib.OpenDB(pgx.ConnConfig{})
		defer unconnected.Close()
		offline.Tx = client(unconnected).Backend().Tx
	}
	return offline
}
