// Mapbroker is a small key-value broker that uses the policy of the same name.
//
//	mapbroker [-release N] [-listen ADDRESS] [-prefix NAME]
//
// Every node brings the database at DATABASE_URL up to its release, and then
// serves JSON values under /json and any bytes under /binary:
//
//	PUT /json/CHANNEL/KEY   publishes the body; the From header names its author
//	GET /json/CHANNEL/KEY   reads it
//
// Both answer with the value's revision in the Revision header.
//
// The operator chooses the prefix of the tables, so several brokers can share a
// database. That is why the migrations are templates too.
//
// A real program is one release. This one holds four, so that an upgrade can be
// tried without building each: see releases.go.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"time"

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
	prefix := flag.String("prefix", "cf", "what the names of the tables and functions start with")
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

		broker, err := prepare(ctx, pool, release, *prefix)
		if err != nil {
			return err
		}
		go keepPartitions(ctx, broker)
		return service.Serve(ctx, *address, routes(pool, release, broker.Variants()))
	})
}

func options(prefix string) []engine.Option {
	variant := func(name, dataType string) mapbroker.Variant {
		return mapbroker.Variant{Prefix: prefix + name, Placeholders: map[string]string{"__DATA_TYPE__": dataType}}
	}
	return []engine.Option{
		mapbroker.WithVariants(variant("_map_", "JSONB"), variant("_binary_map_", "BYTEA")),
		mapbroker.WithTemplatedMigrations(),
		mapbroker.WithNumShards(numShards),
	}
}

// prepare is what every node does before it serves.
func prepare(ctx context.Context, pool *pgxpool.Pool, release release, prefix string) (*mapbroker.Broker, error) {
	logged := append(options(prefix), engine.WithLogger(slog.Default()))
	broker, err := mapbroker.New(pgxdriver.New(pool), release.schema, logged...)
	if err != nil {
		return nil, err
	}
	if _, err := broker.EnsureSchema(ctx); err != nil {
		return nil, err
	}
	return broker, createPartitions(ctx, broker, time.Now())
}
