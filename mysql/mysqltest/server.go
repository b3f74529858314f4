// Package mysqltest runs a throwaway MariaDB or MySQL server, for tests.
//
// It uses the programs in the directory that MYSQLTEST_BIN names, or else the
// installed ones, and downloads nothing. The server listens on loopback with a
// random password, reads no option file, and works under root. It leaves no
// process or folder behind, even if the program is killed. It needs Unix.
//
// A test calls [Database]. A program calls [Start].
package mysqltest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	_ "github.com/go-sql-driver/mysql" // registers the client

	"github.com/pawlmigrate/pawl/internal/watchdog"
)

const pidFile = "server.pid"

// Server is a throwaway server. It is safe for concurrent use.
type Server struct {
	programs          programs
	dir               string
	address, password string
	watchdog          *watchdog.Watchdog

	process *os.Process
	exited  chan struct{}
	stop    func() error
}

// Start creates a server and returns once it accepts connections. The options
// go on its command line, after those that make it quick and not durable. The
// context bounds the start only: the server runs until [Server.Stop].
func Start(ctx context.Context, options ...string) (*Server, error) {
	s, err := start(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("mysqltest: start a server: %w", err)
	}
	return s, nil
}

func start(ctx context.Context, options []string) (s *Server, err error) {
	s = &Server{password: rand.Text()}
	if s.programs, err = findPrograms(ctx); err != nil {
		return nil, err
	}
	if s.dir, err = os.MkdirTemp("", "mysqltest-"); err != nil {
		return nil, err
	}
	if s.watchdog, err = watchdog.Start(s.dir, watchdog.Shell(s.dir, "TERM", pidFile)); err != nil {
		return nil, err
	}
	s.stop = sync.OnceValue(s.remove)
	if err = s.initialize(ctx); err == nil {
		err = s.launch(ctx, options)
	}
	// Another program can take the port between its choice and the server's start.
	for tries := 0; err != nil && tries < 5 && strings.Contains(err.Error(), "Address already in use"); tries++ {
		err = s.launch(ctx, options)
	}
	if err != nil {
		return nil, errors.Join(err, s.stop())
	}
	return s, nil
}

// command prepares one of the server's programs.
func (s *Server) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(s.dir, "data"), "--tmpdir=" + s.dir,
		"--innodb-buffer-pool-size=64M", "--innodb-flush-log-at-trx-commit=0",
		"--innodb-doublewrite=0", "--innodb-use-native-aio=0"}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	cmd := exec.CommandContext(ctx, program, slices.Concat(common, s.programs.options(), args)...)
	cmd.Dir = s.dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "MYSQL_") })
	s.watchdog.Confine(cmd)
	return cmd
}

func (s *Server) initialize(ctx context.Context) error {
	cmd := s.command(ctx, s.programs.server, "--initialize-insecure")
	if s.programs.mariaDB() {
		cmd = s.command(ctx, s.programs.installer, "--skip-test-db",
			"--skip-name-resolve", "--auth-root-authentication-method=normal")
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd.Path, cmp.Or(ctx.Err(), err), bytes.TrimSpace(output))
	}
	// The server runs this before it accepts a connection.
	accounts := fmt.Sprintf(`DROP USER IF EXISTS root@'127.0.0.1', root@'::1';
CREATE USER root@'127.0.0.1' IDENTIFIED BY '%[1]s';
GRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;
ALTER USER root@localhost IDENTIFIED BY '%[1]s';
`, s.password)
	return os.WriteFile(filepath.Join(s.dir, "accounts.sql"), []byte(accounts), 0o600)
}

func (s *Server) launch(ctx context.Context, options []string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.address = listener.Addr().String()
	_, port, _ := net.SplitHostPort(s.address)
	listener.Close()

	server := s.command(context.WithoutCancel(ctx), s.programs.server, append([]string{
		"--bind-address=127.0.0.1", "--port=" + port, "--socket=server.sock", "--pid-file=" + filepath.Join(s.dir, pidFile),
		"--init-file=" + filepath.Join(s.dir, "accounts.sql"), "--skip-name-resolve",
		"--max-connections=500", "--character-set-server=utf8mb4",
	}, options...)...)
	logFile := filepath.Join(s.dir, "server.log")
	exited, err := watchdog.Launch(server, logFile)
	if err != nil {
		return err
	}
	s.process, s.exited = server.Process, exited

	for {
		var failure error
		select {
		case <-exited:
			failure = errors.New(server.ProcessState.String())
		case <-ctx.Done():
			failure = ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
		text, err := os.ReadFile(logFile)
		if failure = cmp.Or(failure, err); failure != nil {
			return fmt.Errorf("%s did not start: %w\n%s", server.Path, failure, bytes.TrimSpace(text))
		}
		if bytes.Contains(text, []byte("ready for connections")) {
			return nil
		}
	}
}

// DSN returns the DSN of the root account, in the form of go-sql-driver/mysql. It names no database.
func (s *Server) DSN() string { return s.dsn("") }

func (s *Server) dsn(database string) string {
	return fmt.Sprintf("root:%s@tcp(%s)/%s", s.password, s.address, database)
}

// CreateDatabase creates an empty database and returns root's DSN for it.
func (s *Server) CreateDatabase(ctx context.Context) (dsn string, err error) {
	name := "mysqltest_" + strings.ToLower(rand.Text()[:16])
	db, err := sql.Open("mysql", s.DSN())
	if err == nil {
		defer db.Close()
		_, err = db.ExecContext(ctx, "CREATE DATABASE "+name)
	}
	if err != nil {
		return "", fmt.Errorf("mysqltest: create a database: %w", err)
	}
	return s.dsn(name), nil
}

// Stop ends the server and removes its files. Calling it again does nothing.
func (s *Server) Stop() error { return s.stop() }

func (s *Server) remove() error {
	if s.process != nil {
		// The data is of no more use, so there is no need for a clean shutdown.
		_ = s.process.Kill()
		<-s.exited
		_ = os.Remove(filepath.Join(s.dir, pidFile))
	}
	return s.watchdog.CleanUp()
}
