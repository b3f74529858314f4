// Package scratch runs a policy on scratch databases, and observes what each statement
// does: the locks that it takes, the tables that it scans or rewrites, and how it changes
// the schema.
//
// A [Database] has a driver, on which a policy runs as it would in production. While a
// PostgreSQL database is watched, the driver follows each statement with a query called a
// probe, in the same batch. The probe reads only what the statement can have touched, so
// its cost does not grow with the schema. For SQLite and MySQL, see [Lent].
package scratch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/pgcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// Database is a scratch database. It is not safe for concurrent use.
type Database struct {
	// Ignore selects objects to leave out of snapshots and upgrades. The version
	// tables are always left out.
	Ignore schema.Pattern

	// LeftOut lists the statements that were not run, because they would have changed the
	// server, another database on it, or a role that a shared server already had.
	LeftOut []sqltext.Statement

	// Downs maps versions to downs that can run in a transaction. While the database is
	// watched, each down is tried straight after its migration and is followed by that
	// migration again. Both are then rolled back.
	Downs map[int64][]sqltext.Statement

	// Reversals holds the outcomes of trying the Downs. A version has no entry if its files
	// cannot be tried in one transaction.
	Reversals map[int64]Reversal

	// CommitsForWork should be set for a policy that commits in the middle of a run when a
	// migration needs earlier background work to be done.
	CommitsForWork bool

	// Foreseen, if set, has all the statements that will be watched, so that less of the schema has to be
	// read beforehand. If they change more than they name, the watch fails with [ErrUnforeseen].
	Foreseen []sqltext.Statement

	// Catalog, if set, reads a PostgreSQL database's schema. That pays if a large one is read several times.
	Catalog *pgcatalog.Rereader

	backend backend

	server *Server
	name   string
	exists bool
	ledger driver.Ledger
	session

	// second is a session for work beside the driver's, or the zero value.
	second session

	// opening makes the sessions. installing puts verify's own schema in the database.
	opening, installing errgroup.Group

	// needsItsSession is set if the setup may have left something in the session.
	needsItsSession bool

	// altersDefaults is set once a statement may have changed the settings that a new session gets.
	altersDefaults bool

	// roleWords holds the words of the statements that may have created or renamed a role.
	roleWords sqlwords.Words
	shared    sharedRoles

	// rolesBefore are the roles that the server had before the work began, or nil if they could not be read.
	rolesBefore []string

	// hasCitus is set if the database came with that extension.
	hasCitus bool

	// stopped is set once a statement has been caught changing a shared role.
	stopped error

	// recorder is nil until the database is watched. It is reset to nil when the database
	// changes while it is not watched.
	recorder *recorder
	watching bool

	// lastWatched has the roots as they were when the last watch began.
	lastWatched map[uint32][]*schema.Object

	// pretending is set while only the version tables are to be written.
	pretending bool
}

// backend holds the operations that differ between a PostgreSQL database and a [Lent] one.
type backend interface {
	// admit reports whether a statement may run. If not, it adds the statement to LeftOut.
	admit(sqltext.Statement) bool

	// apply runs the parts. It returns the index of the policy's unit that failed, or -1.
	apply(ctx context.Context, conn tap.Conn, parts []part) (failed int, err error)

	prepare(ctx context.Context, statements []sqltext.Statement) error
	snapshot(ctx context.Context) (schema.Snapshot, error)

	// startWatch brings the recorder up to date. isFirst is set if the recorder is new.
	startWatch(ctx context.Context, isFirst bool) error

	// lost returns an error if the connection has failed.
	lost() error
}

// ErrUnforeseen means that the migrations changed more than [Database.Foreseen] names. They
// have to be watched again without it, in a new database.
var ErrUnforeseen = errors.New("the migrations did something that was not foreseen")

type postgresBackend struct{ *Database }

// installOwnSchema comes before the setup, which may take a role that cannot create a schema.
// A second session does it while the policy takes its lock. Whatever runs statements has to wait for that.
func (db *Database) installOwnSchema(ctx context.Context) error {
	conn := cmp.Or(db.second.conn, db.conn).PgConn()
	db.installing.Go(func() error {
		if err := conn.Exec(ctx, createOwnSchema+installSQL()+db.shared.installRoleCheck()).Close(); err != nil {
			return fmt.Errorf("prepare the scratch database: %w", err)
		}
		return nil
	})
	if db.second.conn != nil {
		return nil
	}
	return db.installing.Wait()
}

// Driver returns the driver through which a policy migrates the database.
func (db *Database) Driver() driver.Driver {
	onRead := func(ledger driver.Ledger, _ driver.State) { db.ledger = ledger }
	return tap.Driver{Driver: db.inner, OwnSchema: db.conn == nil, OnRead: onRead, Apply: db.apply}
}

// Conn returns the driver's connection, for queries between a policy's runs. It returns
// nil for a [Lent] database.
func (db *Database) Conn() *pgx.Conn { return db.conn }

// Lost returns an error if the context has ended or the connection has closed. If so, a
// migration that has failed is not at fault.
func (db *Database) Lost(ctx context.Context) error {
	return cmp.Or(ctx.Err(), db.backend.lost())
}

func (db postgresBackend) lost() error {
	if db.conn.IsClosed() {
		return errors.New("the connection to the scratch server was lost")
	}
	return nil
}

// Prepare runs statements on the connection, one at a time. On PostgreSQL, the settings
// that they make stay in force.
func (db *Database) Prepare(ctx context.Context, statements []sqltext.Statement) error {
	db.recorder = nil
	return db.backend.prepare(ctx, statements)
}

func (db postgresBackend) prepare(ctx context.Context, statements []sqltext.Statement) error {
	for _, statement := range statements {
		if !db.admit(statement) {
			continue
		}
		if err := db.installing.Wait(); err != nil {
			return err
		}
		db.needsItsSession = db.needsItsSession || !onlyDefines(statement)
		sql := statement.SQL
		alone := part{steps: []step{{statements: []sqltext.Statement{statement}}}}
		if db.shared.check != "" && canRunInTransaction(alone) {
			sql += "\n;" + callRoleCheck
		}
		if err := db.conn.PgConn().Exec(ctx, sql).Close(); err != nil {
			if refused, ok := errors.AsType[*pgconn.PgError](err); ok && refused.Code == sharedRoleCode {
				err = ErrSharedObject
			} else if ok {
				refused.Message = statement.Redact(refused.Message)
			}
			return fmt.Errorf("%s:%d: %w", statement.File, statement.Line, err)
		}
	}
	return nil
}

// PrepareAtOnce is like [Database.Prepare] for PostgreSQL, but the statements share a transaction.
// An error does not say which of them has failed.
func (db *Database) PrepareAtOnce(ctx context.Context, statements []sqltext.Statement) error {
	if len(statements) == 1 {
		return db.Prepare(ctx, statements)
	}
	db.recorder = nil
	leftOut := db.LeftOut
	var sql strings.Builder
	for _, statement := range statements {
		if db.backend.admit(statement) {
			sql.WriteString(statement.SQL + "\n;")
		}
	}
	if db.shared.check != "" {
		sql.WriteString(callRoleCheck)
	}
	err := db.conn.PgConn().Exec(ctx, sql.String()).Close()
	if err != nil {
		db.LeftOut = leftOut
	}
	return err
}

// Apply runs statements in one transaction as a migration would run, and
// records no version. A policy must have run on the database before.
func (db *Database) Apply(ctx context.Context, statements []sqltext.Statement) (err error) {
	conn, err := db.Driver().Connect(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close(ctx)) }()
	ledger := db.ledger
	ledger.Probes = nil
	if _, err := conn.Lock(ctx, ledger, driver.LockRequest{Wait: tap.Patience}); err != nil {
		return err
	}
	units := []driver.Unit{{Steps: []driver.Step{{Statements: driver.Statements(statements...)}}}}
	_, err = conn.Apply(ctx, units, driver.Attempt{})
	return err
}

// Snapshot reads the whole schema.
func (db *Database) Snapshot(ctx context.Context) (schema.Snapshot, error) {
	snapshot, err := db.backend.snapshot(ctx)
	return snapshot.Without(db.Ignores), err
}

func (db postgresBackend) snapshot(ctx context.Context) (schema.Snapshot, error) {
	if db.Catalog != nil {
		return db.Catalog.Read(ctx, db.conn.PgConn())
	}
	return pgcatalog.Read(ctx, db.conn.PgConn())
}

// Ignores reports whether an object is left out of the database's snapshots.
func (db *Database) Ignores(object *schema.Object) bool {
	return object.Schema == ownSchema || db.Ignore.Matches(object) || IsVersionTable(db.ledger, object)
}

// IsVersionTable reports whether an object is one of a ledger's tables, or one that
// records its background work.
func IsVersionTable(ledger driver.Ledger, object *schema.Object) bool {
	return object.Kind == schema.Table && slices.Contains(VersionTables(ledger), object.Local)
}

// Watch calls run, observes what it does through the driver, and returns that as one upgrade.
func (db *Database) Watch(ctx context.Context, run func() error) (rehearsal.Upgrade, error) {
	upgrades, err := db.watch(ctx, false, run)
	if err != nil {
		return rehearsal.Upgrade{}, err
	}
	return upgrades[0], nil
}

// WatchEach is like [Database.Watch], but returns one upgrade for each migration. It
// commits each migration before the next, as if each were a release.
func (db *Database) WatchEach(ctx context.Context, run func() error) ([]rehearsal.Upgrade, error) {
	return db.watch(ctx, true, run)
}

func (db *Database) watch(ctx context.Context, each bool, run func() error) ([]rehearsal.Upgrade, error) {
	db.watching = true
	defer func() { db.watching = false }()

	isFirst := db.recorder == nil
	if isFirst {
		db.recorder = newRecorder(db.Ignores, db.Reversals)
	}
	r := db.recorder
	if err := db.backend.startWatch(ctx, isFirst); err != nil {
		db.recorder = nil
		return nil, fmt.Errorf("observe the scratch database: %w", err)
	}
	r.begin(each)
	db.lastWatched = maps.Clone(r.roots)
	if err := run(); err != nil {
		db.recorder = nil
		return nil, err
	}
	return r.finish()
}

// IsAsBeforeWatch reports whether the schema is the same as when the last watch began. It
// works even if that watch failed.
func (db *Database) IsAsBeforeWatch(ctx context.Context) (bool, error) {
	before := schema.Snapshot{}
	for _, objects := range db.lastWatched {
		add(before, objects)
	}
	now, err := db.Snapshot(ctx)
	return err == nil && len(schema.Diff(before.Without(db.Ignores), now.Without(pgcatalog.IsDistribution))) == 0, err
}

// Pretend calls run. Whatever run applies through the driver is recorded in the version
// tables, but changes nothing else.
func (db *Database) Pretend(run func() error) error {
	db.pretending = true
	defer func() { db.pretending = false }()
	return run()
}

func (db postgresBackend) startWatch(ctx context.Context, isFirst bool) error {
	if err := db.installing.Wait(); err != nil {
		return err
	}
	start := probe{closing: true, restart: true, everything: isFirst}
	if isFirst && db.Catalog != nil {
		if _, err := db.snapshot(ctx); err != nil {
			return err
		}
		start.known = db.Catalog.Roots
	} else if isFirst {
		start = firstProbe(db.Foreseen)
		start.names = append(start.names, VersionTables(db.ledger)...)
	}
	return db.conn.PgConn().Exec(ctx, db.recorder.expect(start).SQL).Close()
}

func (db postgresBackend) admit(statement sqltext.Statement) bool {
	if db.reachesBeyond(statement) {
		db.LeftOut = append(db.LeftOut, statement)
		return false
	}
	if statement.HasPrefix(sqltext.Postgres, "insert") {
		return true
	}
	db.altersDefaults = db.altersDefaults || sqlwords.Mentions(statement, "alter role", "alter user", "alter database")
	words := sqlwords.Of(statement)
	if db.hasCitus && words.HasPhrase("create", "extension", "citus") {
		return false // It is there already.
	}
	if slices.ContainsFunc([]string{"role", "user", "group"}, func(kind string) bool {
		return words.HasPhrase("create", kind) || words.HasPhrase("alter", kind) && words.HasPhrase("rename", "to")
	}) {
		db.roleWords = append(db.roleWords, words...)
	}
	return true
}

// reachesBeyond reports whether a statement would change the server, or a role that others share.
func (db *Database) reachesBeyond(statement sqltext.Statement) bool {
	if statement.HasPrefix(sqltext.Postgres, "insert") {
		return false
	}
	words := sqlwords.Of(statement)
	return words.StartsWith("create", "drop", "alter") &&
		words[1:].StartsWith("database", "tablespace", "subscription", "system") ||
		words.StartsWith("grant", "revoke", "comment", "security") && isOnSharedObject(words) ||
		db.shared.changedBy(words)
}
