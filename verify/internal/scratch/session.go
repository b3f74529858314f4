package scratch

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/pgdefaults"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// session is a connection to a scratch database. Of a [Lent] one, only the driver is known.
type session struct {
	conn  *pgx.Conn
	inner driver.Driver

	// close is nil if there is no connection to close.
	close func()
}

// connect opens the database's session, and also the second if it is wanted and the server allows it.
func (db *Database) connect(ctx context.Context, wantsSecond bool) (err error) {
	if db.session, err = db.openSession(ctx); err != nil {
		return fmt.Errorf("connect to the scratch database: %w", err)
	}
	// If both asked at once for the last connection that the server allows, it could refuse both.
	if wantsSecond {
		db.second, _ = db.openSession(ctx)
	}
	return nil
}

func (db *Database) disconnect() {
	_, _ = db.opening.Wait(), db.installing.Wait()
	db.second.end()
	db.end()
}

func (s session) end() {
	if s.close != nil {
		s.close()
	}
}

func (db *Database) openSession(ctx context.Context) (session, error) {
	config := db.server.config.Copy()
	config.ConnConfig.Database, config.ConnConfig.DefaultQueryExecMode = db.name, pgx.QueryExecModeCacheStatement
	// Nothing here has to survive a crash, and a rehearsal commits often.
	config.ConnConfig.RuntimeParams["synchronous_commit"] = "off"
	config.ConnConfig.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if db.watching && notice.Code == observationCode {
			db.recorder.receive([]byte(notice.Message))
		}
	}

	if db.server.Client != nil {
		return openPooled(ctx, config, db.server.Client)
	}
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return session{}, err
	}
	return session{conn, pgxdriver.FromConn(conn), func() { _ = conn.Close(context.WithoutCancel(ctx)) }}, nil
}

// openPooled gives a client a *sql.DB that has one session for good, since the probe's counters and the setup's
// settings belong to that. If the driver has the *sql.DB replace its connection, the pool below gives it the same.
func openPooled(ctx context.Context, config *pgxpool.Config, client func(*sql.DB) driver.Driver) (session, error) {
	const forGood = 100 * 24 * time.Hour

	var conn *pgx.Conn
	config.MaxConns, config.MinConns, config.MaxConnLifetime, config.MaxConnIdleTime = 1, 0, forGood, forGood
	config.AfterConnect = func(_ context.Context, opened *pgx.Conn) error {
		if conn != nil {
			return errors.New("the connection to the scratch database was lost")
		}
		conn = opened
		return nil
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return session{}, err
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return session{}, err
	}
	db := stdlib.OpenDBFromPool(pool)
	db.SetMaxOpenConns(1)
	return session{conn, client(db), func() { _ = db.Close(); pool.Close() }}, nil
}

// BeforeWatch calls install, which must not watch the database. A session's first probe takes as
// long as a dozen migrations, so meanwhile a second session runs one. The database then moves
// to that session, and needs a new [Database.Driver]. isAlone says that no other install needs the processor.
func (db *Database) BeforeWatch(ctx context.Context, isAlone bool, install func() error) error {
	if db.conn == nil || db.needsItsSession {
		return install()
	}
	if db.second.conn == nil {
		db.second, _ = db.openSession(ctx) // The server may allow no more.
	}
	installed := make(chan struct{})
	var beside sync.WaitGroup
	if db.second.conn != nil {
		beside.Go(func() { db.warmSecond(ctx, isAlone, installed) })
	}
	err := install()
	close(installed)
	if beside.Wait(); err == nil && db.second.conn != nil && db.catchUpSecond(ctx) == nil {
		db.session, db.second = db.second, db.session
	}
	db.second.end()
	db.second = session{}
	return err
}

// warmSecond has the second session plan the probe. A new schema or operator makes the server
// forget every plan, so it can go on with a small probe until the install is over.
func (db *Database) warmSecond(ctx context.Context, goesOn bool, installed <-chan struct{}) {
	pause := 8 * time.Millisecond       // It grows, since the longer an install takes, the less planning adds to it.
	ours := []string{"clock", "settle"} // a table and a function
	small := probe{replaces: true, unstamped: true, names: ours, ahead: ours}.statement(0).SQL
	// A probe that follows no other would describe the whole schema.
	first, quiet := firstProbe(db.Foreseen), probe{known: map[uint32][]*schema.Object{}}
	for conn := db.second.conn.PgConn(); db.installing.Wait() == nil; first = quiet {
		// The schema is changing, so a probe may fail. It must not wait, or it could cause a deadlock.
		_ = conn.Exec(ctx, "BEGIN; SET LOCAL lock_timeout = 1; "+first.statement(0).SQL+";"+small).Close()
		if err := conn.Exec(ctx, "ROLLBACK").Close(); err != nil || !goesOn {
			return
		}
		select {
		case <-installed:
			return
		case <-time.After(pause):
			pause += pause / 4
		}
	}
}

// catchUpSecond makes the second session like one that began after the install. It fails if a
// migration has ended the database's other sessions.
func (db *Database) catchUpSecond(ctx context.Context) error {
	if db.altersDefaults {
		return db.second.conn.PgConn().Exec(ctx, "SELECT "+pgdefaults.Take).Close()
	}
	return db.second.conn.Ping(ctx)
}

// onlyDefines reports whether a statement of the setup surely leaves nothing in the session.
func onlyDefines(statement sqltext.Statement) bool {
	words := sqlwords.Of(statement)
	return words.StartsWith("create", "grant", "comment") && !words.Has("temp", "temporary", "pg_temp", "select")
}
