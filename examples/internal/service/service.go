// Package service holds the code that the example programs share, and that has nothing to
// do with pawl: logging, signals and serving HTTP.
package service

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Main calls run with DATABASE_URL and a context that a signal ends. If run
// fails, so does the process.
func Main(run func(ctx context.Context, databaseURL string) error) {
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := errors.New("set DATABASE_URL to a postgres:// URL")
	if url := os.Getenv("DATABASE_URL"); url != "" {
		err = run(ctx, url)
	}
	stop()
	if err != nil {
		slog.Error("exiting", "error", err)
		os.Exit(1)
	}
}

// Serve answers requests until ctx ends, and then finishes those under way.
func Serve(ctx context.Context, address string, handler http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	slog.Info("ready", "address", listener.Addr().String())

	server := &http.Server{Handler: handler, ReadTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}

// Handler is given the request's body, of 1 MiB at most. Its error is answered
// with status 500.
type Handler func(w http.ResponseWriter, r *http.Request, body []byte) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	} else if err := h(w, r, body); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}
