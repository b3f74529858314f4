package main

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/postgres/sqlxdriver"
	"github.com/pawlmigrate/pawl/sqlqueue"
)

const pollEvery = 20 * time.Millisecond

type request struct {
	ID, Body string
	Expired  bool
}

type result struct {
	ID, Status, Body string
}

func runProcessor(ctx context.Context, databaseURL string, release release) error {
	db, err := sqlx.Open("postgres", databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()

	_, err = sqlqueue.Open(ctx, sqlxdriver.New(db), release.migrations,
		sqlqueue.WithMigrate(), engine.WithLogger(slog.Default()))
	if err != nil {
		return err
	}
	slog.Info("ready")

	for ctx.Err() == nil {
		// A signal lets the batch in hand finish.
		switch count, err := processBatch(context.WithoutCancel(ctx), db, release); {
		case err != nil:
			slog.Error("a batch failed", "error", err)
			time.Sleep(time.Second)
		case count == 0:
			time.Sleep(pollEvery)
		}
	}
	return nil
}

// processBatch moves requests to results in one transaction, so that each is
// always in exactly one of the two tables.
func processBatch(ctx context.Context, db *sqlx.DB, release release) (count int, err error) {
	tx, err := db.BeginTxx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }()

	var requests []request
	if err := tx.SelectContext(ctx, &requests, release.claim()); err != nil || len(requests) == 0 {
		return 0, err
	}
	results := make([]result, len(requests))
	for i, request := range requests {
		results[i] = answer(request)
	}
	// An id that is submitted again after it was answered gets a new result.
	const store = `INSERT INTO async_results (id, status, body) VALUES (:id, :status, :body)
		ON CONFLICT (id) DO UPDATE SET status = excluded.status, body = excluded.body, finished_at = now()`
	if _, err := tx.NamedExecContext(ctx, store, results); err != nil {
		return 0, err
	}
	return len(results), tx.Commit()
}

func answer(r request) result {
	if r.Expired {
		return result{ID: r.ID, Status: "expired"}
	}
	return result{ID: r.ID, Status: "done", Body: strings.ToUpper(r.Body)}
}
