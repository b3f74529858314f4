package main

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log/slog"
	"net/http"

	"github.com/lib/pq"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/examples/internal/service"
	"github.com/pawlmigrate/pawl/postgres/pqdriver"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

const secondsToLive = 3600

func runProducer(ctx context.Context, databaseURL string, release release, address string) error {
	db, err := sql.Open("postgres", databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)

	// Without WithMigrate, Open only checks that the database's version suits this build.
	if _, err := sqlqueue.Open(ctx, pqdriver.New(db), release.migrations, engine.WithLogger(slog.Default())); err != nil {
		return err
	}
	return service.Serve(ctx, address, producer{db, release}.routes())
}

type producer struct {
	db      *sql.DB
	release release
}

func (p producer) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("PUT /requests/{id}", service.Handler(p.submit))
	mux.Handle("GET /results/{id}", service.Handler(p.fetch))
	return mux
}

func (p producer) submit(w http.ResponseWriter, r *http.Request, body []byte) error {
	_, err := p.db.ExecContext(r.Context(), p.release.submit, r.PathValue("id"), string(body), secondsToLive)
	if refused, ok := errors.AsType[*pq.Error](err); ok && refused.Code.Name() == "unique_violation" {
		http.Error(w, "a request with that id is waiting", http.StatusConflict)
		return nil
	}
	return err
}

func (p producer) fetch(w http.ResponseWriter, r *http.Request, _ []byte) error {
	const query = `SELECT 'waiting' AS status, '' FROM async_requests WHERE id = $1
		UNION ALL SELECT status, body FROM async_results WHERE id = $1
		ORDER BY status DESC LIMIT 1`
	var status, body string
	err := p.db.QueryRowContext(r.Context(), query, r.PathValue("id")).Scan(&status, &body)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		http.NotFound(w, r)
	case err != nil:
		return err
	case status == "waiting":
		w.WriteHeader(http.StatusAccepted)
	case status == "expired":
		w.WriteHeader(http.StatusGone)
	default:
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, body)
	}
	return nil
}
