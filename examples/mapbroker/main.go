// Mapbroker is a small key-value broker that uses the policy of the same name.
//
//	mapbroker [-release N] [-listen ADDRESS]
//
// Every node brings the database at DATABASE_URL up to its release, and then
// serves JSON values under /json and any bytes under /binary:
//
//	PUT /json/CHANNEL/KEY   publishes the body; the From header names its author
//	GET /json/CHANNEL/KEY   reads it
//
// Both answer with the value's revision in the Revision header.
//
// A real program is one release. This one holds four, so that an upgrade can be
// tried without building each: see releases.go.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/examples/internal/service"
	"github.com/pawlmigrate/pawl/mapbroker"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
)

const numShards = 16

func main() {
	number := flag.Int("release", len(releases), "the release to be")
	address := flag.String("listen", "127.0.0.1:8080", "the address to serve")
	flag.Parse()

	service.Main(func(ctx context.Context, databaseURL string) error {
		release, ok := releases[*number]
		if !ok {
			return fmt.Errorf("there is no release %d: choose 1 to %d", *number, len(releases))
		}
		pool, err := pgxpool.New(ctx, databaseURL)
		if err != nil {
			return err
		}
		defer pool.Close()

		if err := ensureSchema(ctx, pool, release); err != nil {
			return err
		}
		return service.Serve(ctx, *address, routes(pool, release))
	})
}

func ensureSchema(ctx context.Context, pool *pgxpool.Pool, release release) error {
	broker, err := mapbroker.New(pgxdriver.New(pool), release.schema, mapbroker.WithNumShards(numShards), engine.WithLogger(slog.Default()))
	if err != nil {
		return err
	}
	_, err = broker.EnsureSchema(ctx)
	return err
}
