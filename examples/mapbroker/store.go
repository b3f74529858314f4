package main

import (
	"errors"
	"hash/crc32"
	"net/http"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/examples/internal/service"
	"github.com/pawlmigrate/pawl/mapbroker"
)

// dataException starts the SQLSTATE of a value that its type refuses.
const dataException = "22"

// store is one variant of the schema, reached through its functions alone.
type store struct {
	pool        *pgxpool.Pool
	release     release
	variant     mapbroker.Variant
	contentType string
}

func routes(pool *pgxpool.Pool, release release, variants []mapbroker.Variant) http.Handler {
	mux := http.NewServeMux()
	for path, s := range map[string]store{
		"/json/{channel}/{key}":   {pool, release, variants[0], "application/json"},
		"/binary/{channel}/{key}": {pool, release, variants[1], "application/octet-stream"},
	} {
		mux.Handle("PUT "+path, service.Handler(s.publish))
		mux.Handle("GET "+path, service.Handler(s.read))
	}
	return mux
}

func (s store) publish(w http.ResponseWriter, r *http.Request, body []byte) error {
	channel := r.PathValue("channel")
	var revision int64
	err := s.pool.QueryRow(r.Context(), s.variant.Expand(s.release.publish), pgx.NamedArgs{
		"shard":   crc32.ChecksumIEEE([]byte(channel)) % numShards,
		"channel": channel,
		"key":     r.PathValue("key"),
		"data":    body,
		"author":  r.Header.Get("From"),
	}).Scan(&revision)
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(refused.Code, dataException) {
		http.Error(w, refused.Message, http.StatusBadRequest)
		return nil
	} else if err != nil {
		return err
	}
	w.Header().Set("Revision", strconv.FormatInt(revision, 10))
	return nil
}

func (s store) read(w http.ResponseWriter, r *http.Request, _ []byte) error {
	var data []byte
	var revision int64
	err := s.pool.QueryRow(r.Context(), s.variant.Expand(s.release.read), pgx.NamedArgs{
		"channel": r.PathValue("channel"),
		"key":     r.PathValue("key"),
	}).Scan(&data, &revision)
	if errors.Is(err, pgx.ErrNoRows) {
		http.NotFound(w, r)
		return nil
	} else if err != nil {
		return err
	}
	w.Header().Set("Revision", strconv.FormatInt(revision, 10))
	w.Header().Set("Content-Type", s.contentType)
	_, _ = w.Write(data)
	return nil
}
