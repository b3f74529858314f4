// Orders is a small service that changes a big table while it serves.
//
//	orders [-release N] [-listen ADDRESS] [-rate ROWS]
//
// Every replica migrates as it starts, and then offers to do the background work.
// One of them does, and another takes over if that one dies. It serves:
//
//	PUT /orders/ID   stores the body as the order's address
//	GET /orders/ID   that address, in lower case
//
// A real program is one release. This one holds two, so that an upgrade can be tried without building each.
package main

import (
	"context"
	"embed"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/examples/internal/service"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise"
)

//go:embed releases
var files embed.FS

// addressIn is how each release reads an address. Release 2 starts before the new column is full.
var addressIn = map[int]string{1: "lower(email)", 2: "coalesce(mail, lower(email))"}

func main() {
	release := flag.Int("release", len(addressIn), "the release to be")
	address := flag.String("listen", "127.0.0.1:8083", "the address to serve at")
	rate := flag.Int64("rate", 0, "the most rows that background work goes through in a second")
	flag.Parse()

	service.Main(func(ctx context.Context, databaseURL string) error {
		pool, err := pgxpool.New(ctx, databaseURL)
		if err != nil {
			return err
		}
		defer pool.Close()
		migrator, err := stepwise.New(pgxdriver.New(pool), source.FS(files, fmt.Sprint("releases/", *release)),
			engine.WithBackground(), engine.WithWorkLimits(engine.WorkLimits{RowsPerSecond: *rate}),
			engine.WithIdleTimeout(5*time.Second), engine.WithLogger(slog.Default()))
		if err != nil {
			return err
		}
		if _, err := migrator.Migrate(ctx); err != nil {
			return err
		}

		var working sync.WaitGroup
		defer working.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		working.Go(func() {
			if _, err := migrator.Work(ctx); err != nil && ctx.Err() == nil {
				slog.Error("background work", "error", err)
			}
		})
		return service.Serve(ctx, *address, routes(pool, addressIn[*release]))
	})
}

func routes(pool *pgxpool.Pool, address string) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("PUT /orders/{id}", service.Handler(func(_ http.ResponseWriter, r *http.Request, body []byte) error {
		_, err := pool.Exec(r.Context(), `INSERT INTO orders (id, email) VALUES ($1, $2)
			ON CONFLICT (id) DO UPDATE SET email = excluded.email`, r.PathValue("id"), string(body))
		return err
	}))
	mux.Handle("GET /orders/{id}", service.Handler(func(w http.ResponseWriter, r *http.Request, _ []byte) error {
		var mail string
		err := pool.QueryRow(r.Context(), "SELECT "+address+" FROM orders WHERE id = $1", r.PathValue("id")).Scan(&mail)
		if err == nil {
			_, err = io.WriteString(w, mail)
		}
		return err
	}))
	return mux
}
