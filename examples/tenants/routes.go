package main

import (
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/examples/internal/service"
	"github.com/pawlmigrate/pawl/fleet"
)

var tenantName = regexp.MustCompile(`^[a-z0-9-]{1,40}$`)

type server struct {
	pool    *pgxpool.Pool
	tenants *tenants
}

func routes(pool *pgxpool.Pool, all *tenants) http.Handler {
	s, mux := server{pool, all}, http.NewServeMux()
	mux.Handle("PUT /tenants/{name}", named(s.onboard))
	mux.Handle("POST /tenants/{name}/notes", named(s.gated(s.addNote)))
	mux.Handle("GET /tenants/{name}/notes", named(s.gated(s.listNotes)))
	mux.Handle("GET /tenants", service.Handler(s.listTenants))
	return mux
}

func named(next service.Handler) service.Handler {
	return func(w http.ResponseWriter, r *http.Request, body []byte) error {
		if !tenantName.MatchString(r.PathValue("name")) {
			http.Error(w, "a tenant's name has up to 40 of a-z, 0-9 and -", http.StatusBadRequest)
			return nil
		}
		return next(w, r, body)
	}
}

// gated serves only a tenant whose schema suits this build, which takes one round trip to find out.
func (s server) gated(next service.Handler) service.Handler {
	return func(w http.ResponseWriter, r *http.Request, body []byte) error {
		switch err := s.tenants.one(r.PathValue("name")).Check(r.Context()); {
		case errors.Is(err, engine.ErrSchemaMissing):
			http.Error(w, "there is no such tenant", http.StatusNotFound)
		case errors.Is(err, engine.ErrSchemaBehind), errors.Is(err, engine.ErrSchemaTooNew):
			http.Error(w, "this tenant is being upgraded", http.StatusServiceUnavailable)
		case err != nil:
			return err
		default:
			return next(w, r, body)
		}
		return nil
	}
}

func (s server) onboard(w http.ResponseWriter, r *http.Request, _ []byte) error {
	changed, err := s.tenants.onboard(r.Context(), r.PathValue("name"))
	if err == nil && changed {
		w.WriteHeader(http.StatusCreated)
	}
	return err
}

func notesOf(r *http.Request) string {
	return pgx.Identifier{schemaPrefix + r.PathValue("name"), "notes"}.Sanitize()
}

func (s server) addNote(_ http.ResponseWriter, r *http.Request, body []byte) error {
	_, err := s.pool.Exec(r.Context(), "INSERT INTO "+notesOf(r)+" (body) VALUES ($1)", string(body))
	return err
}

type note struct {
	Body      string    `json:"body"`
	WrittenAt time.Time `json:"written_at"`
}

func (s server) listNotes(w http.ResponseWriter, r *http.Request, _ []byte) error {
	rows, _ := s.pool.Query(r.Context(), "SELECT body, written_at FROM "+notesOf(r)+" ORDER BY id")
	notes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[note])
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(notes)
}

func (s server) listTenants(w http.ResponseWriter, r *http.Request, _ []byte) error {
	report, err := s.tenants.fleet.Status(r.Context())
	if errors.Is(err, fleet.ErrNoTargets) {
		report = &fleet.Report{Targets: []fleet.Outcome{}}
	} else if report == nil {
		return err
	}
	return json.NewEncoder(w).Encode(report.Targets)
}
