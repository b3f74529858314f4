package scratch

import (
	"context"
	"database/sql"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres/pgxdriver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
)

// session is a connection to a scratch database. Of a [Lent] one, only the driver is known.
type session struct {
	pool  *sql.DB
	conn  *pgx.Conn
	inner driver.Driver
}

func (db *Database) openSession(ctx context.Context) (session, error) {
	config := db.server.config.Copy()
	config.Database, config.DefaultQueryExecMode = db.name, pgx.QueryExecModeCacheStatement
	// Nothing here has to survive a crash, and a rehearsal commits often.
	config.RuntimeParams["synchronous_commit"] = "off"
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if db.watching && notice.Code == observationCode {
			db.recorder.receive([]byte(notice.Message))
		}
	}

	// The probe's counters and the setup's settings belong to one session, so the pool must
	// never open a second.
	var s session
	s.pool = stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(_ context.Context, conn *pgx.Conn) error {
		if s.conn != nil {
			return errors.New("the connection to the scratch database was lost")
		}
		s.conn = conn
		return nil
	}))
	s.pool.SetMaxOpenConns(1)
	if err := s.pool.PingContext(ctx); err != nil {
		return session{}, errors.Join(err, s.pool.Close())
	}
	if s.inner = pgxdriver.FromConn(s.conn); db.server.Client != nil {
		s.inner = db.server.Client(s.pool)
	}
	return s, nil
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
	if beside.Wait(); next.pool == nil {
		return err
	}
	// A migration may have ended the database's other sessions.
	if err == nil && !db.needsItsSession && next.conn.Ping(ctx) == nil {
		db.session, next = next, db.session
	}
	_ = next.pool.Close() // it holds nothing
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
		_ = s.pool.Close()
		return session{}
	}
	return s
}

// onlyDefines reports whether a statement of the setup surely leaves nothing in the session.
func onlyDefines(statement sqltext.Statement) bool {
	words := sqlwords.Of(statement)
	return words.StartsWith("create", "grant", "comment") && !words.Has("temp", "temporary", "pg_temp", "select")
}
