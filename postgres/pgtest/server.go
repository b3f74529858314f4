package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
)

const superuser = "postgres"

var errStopped = errors.New("the server has been stopped")

// A Server is a throwaway PostgreSQL server. It is safe for concurrent use.
type Server struct {
	port     int
	password string

	mu       sync.Mutex
	cluster  *cluster
	standbys []*Server
	stopped  bool
}

// Start creates a server and returns once it accepts connections. The context
// bounds the start only: the server runs until [Server.Stop].
func Start(ctx context.Context, options ...Option) (_ *Server, err error) {
	defer annotate(&err, "start a server")
	var cfg config
	for _, option := range options {
		option(&cfg)
	}
	conf, err := cfg.render()
	if err != nil {
		return nil, err
	}
	bin, err := standardLocator().find(ctx, cfg.bin)
	if err != nil {
		return nil, err
	}
	password := rand.Text()
	return start(ctx, bin, password, func(c *cluster) error { return c.initialize(ctx, password, conf) })
}

// start runs a server on a data folder that fill writes.
func start(ctx context.Context, bin, password string, fill func(*cluster) error) (*Server, error) {
	c, err := newCluster(bin)
	if err != nil {
		return nil, err
	}
	s := &Server{cluster: c, password: password}
	if err = fill(c); err == nil {
		err = s.listen(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.remove())
	}
	return s, nil
}

// listen picks a port below the range that systems hand out by themselves, so
// that no client takes it between a Crash and a Restart.
func (s *Server) listen(ctx context.Context) (err error) {
	for range 20 {
		s.port = 12000 + mathrand.IntN(20000)
		err = s.cluster.launch(ctx, s.port)
		if err == nil || !strings.Contains(err.Error(), "could not bind") {
			break
		}
	}
	return err
}

// URL returns the superuser's URL for the database postgres.
func (s *Server) URL() string { return s.databaseURL("postgres") }

func (s *Server) databaseURL(name string) string {
	return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%d/%s?sslmode=disable", superuser, s.password, s.port, name)
}

// CreateDatabase creates an empty database and returns the superuser's URL for it.
func (s *Server) CreateDatabase(ctx context.Context) (url string, err error) {
	defer annotate(&err, "create a database")
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return "", errStopped
	}
	// Not through pgx, which cannot be kept from reading the PG* variables.
	name := uniqueName()
	if err := s.runClient(ctx, s.cluster, "createdb", "--template=template0", name); err != nil {
		return "", err
	}
	return s.databaseURL(name), nil
}

// Crash ends the server with no checkpoint, as pg_ctl stop -m immediate does,
// and keeps its data for [Server.Restart].
func (s *Server) Crash() (err error) {
	defer annotate(&err, "crash the server")
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cluster.halt()
}

// Restart starts the server again at the same URL, and returns once it has
// recovered. A server that is still running is crashed first.
func (s *Server) Restart(ctx context.Context) (err error) {
	defer annotate(&err, "restart the server")
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return errStopped
	}
	if err := s.cluster.halt(); err != nil {
		return err
	}
	return s.cluster.launch(ctx, s.port)
}

// StartStandby starts a hot standby that streams from s asynchronously. It has
// the same settings, roles and passwords, and stops with s at the latest.
func (s *Server) StartStandby(ctx context.Context) (_ *Server, err error) {
	defer annotate(&err, "start a standby")
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil, errStopped
	}
	standby, err := start(ctx, s.cluster.bin, s.password, func(c *cluster) error {
		return s.runClient(ctx, c, "pg_basebackup", "--pgdata", c.data(),
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	})
	if err != nil {
		return nil, err
	}
	s.standbys = append(s.standbys, standby)
	return standby, nil
}

// Stop ends the server and its standbys and removes their files. Calling it
// again does nothing.
func (s *Server) Stop() (err error) {
	defer annotate(&err, "stop the server")
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil
	}
	s.stopped = true
	for _, standby := range s.standbys {
		err = errors.Join(err, standby.Stop())
	}
	return errors.Join(err, s.cluster.remove())
}

// runClient runs one of c's programs against s. The password travels in the
// environment, since every user can read a command line.
func (s *Server) runClient(ctx context.Context, c *cluster, name string, args ...string) error {
	cmd := c.command(ctx, name, args...)
	cmd.Env = append(cmd.Env, "PGHOST=127.0.0.1", "PGPORT="+strconv.Itoa(s.port), "PGUSER="+superuser,
		"PGPASSWORD="+s.password, "PGPASSFILE="+os.DevNull, "PGSSLMODE=disable", "PGGSSENCMODE=disable")
	return run(ctx, cmd)
}

func uniqueName() string { return "pgtest_" + strings.ToLower(rand.Text()[:16]) }

func annotate(err *error, action string) {
	if *err != nil {
		*err = fmt.Errorf("pgtest: %s: %w", action, *err)
	}
}
