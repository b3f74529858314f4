package scratch

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

// session is a connection to a scratch database. Of a [Lent] one, only the driver is known.
type session struct {
	conn  *pgx.Conn
	inner driver.Driver

	// close is nil if there is no connection to close.
	close func()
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
// to that session, and needs a new [Database.Driver].
func (db *Database) BeforeWatch(ctx context.Context, install func() error) error {
	if db.conn == nil || db.needsItsSession {
		return install()
	}
	var next session
	var beside sync.WaitGroup
	beside.Go(func() { next = db.warmSession(ctx) })
	err := install()
	if beside.Wait(); next.conn == nil {
		return err
	}
	// A migration may have ended the database's other sessions.
	if err == nil && !db.needsItsSession && next.conn.Ping(ctx) == nil {
		db.session, next = next, db.session
	}
	next.close()
	return err
}

// warmSession returns a session that has planned the probe, or the zero value if the server allows no more.
func (db *Database) warmSession(ctx context.Context) session {
	s, err := db.openSession(ctx)
	if err != nil {
		return session{}
	}
	// The schema is changing, so the probe may fail. It must not wait, or it could cause a deadlock.
	const begin = "BEGIN; SET LOCAL lock_timeout = 1; "
	whole := probe{closing: true, everything: true}
	named := probe{closing: true, unstamped: true, names: []string{"clock", "settle"}} // A table and a function of ours.
	_ = s.conn.PgConn().Exec(ctx, begin+whole.statement(0).SQL+";"+named.statement(0).SQL).Close()
	if err := s.conn.PgConn().Exec(ctx, "ROLLBACK").Close(); err != nil {
		s.close()
		return session{}
	}
	return s
}

// onlyDefines reports whether a statement of the setup surely leaves nothing in the session.
func onlyDefines(statement sqltext.Statement) bool {
	words := sqlwords.Of(statement)
	return words.StartsWith("create", "grant", "comment") && !words.Has("temp", "temporary", "pg_temp", "select")
}
