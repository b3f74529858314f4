// Tenants is a small notes service that keeps each tenant in a schema of its own.
//
//	tenants [-listen ADDRESS] [-parallel N]
//
// As it starts, it upgrades every tenant in the database at DATABASE_URL. Replicas that
// start together share that work. It serves:
//
//	PUT  /tenants/NAME         onboards a tenant
//	POST /tenants/NAME/notes   adds the body as a note
//	GET  /tenants/NAME/notes   lists the notes
//	GET  /tenants              gives each tenant's version
package main

import (
	"context"
	"flag"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/examples/internal/service"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8083", "the address to serve on")
	parallel := flag.Int("parallel", 4, "how many tenants to upgrade at a time")
	flag.Parse()

	service.Main(func(ctx context.Context, databaseURL string) error {
		pool, err := pgxpool.New(ctx, databaseURL)
		if err != nil {
			return err
		}
		defer pool.Close()
		all, err := newTenants(pool, *parallel)
		if err != nil {
			return err
		}
		if err := all.upgrade(ctx); err != nil {
			return err
		}
		return service.Serve(ctx, *address, routes(pool, all))
	})
}
