package scratch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/mysqlcatalog"
	"github.com/pawlmigrate/pawl/verify/internal/sqlitecatalog"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// ErrNotEmpty is returned by the second use of a [Lent] database that was not empty when
// it was lent.
var ErrNotEmpty = errors.New("the scratch database was not empty, so it can be used only once")

// Lent is a SQLite or MySQL scratch database that the caller provides. It is emptied
// between uses. These backends have no probe: their catalogs are read after each
// statement that can change them.
type Lent struct {
	driver driver.Driver

	// restore holds the statements that bring back the database's own settings after it is emptied.
	restore []string

	used, wasEmpty bool
}

// Borrow returns a [Lent] for the driver's database, which the caller must throw away afterwards.
func Borrow(drv driver.Driver) *Lent { return &Lent{driver: drv} }

// flavour holds the operations that differ between SQLite and MySQL.
type flavour interface {
	// roots reads the catalog. after is the statement that has just run, or nil if anything
	// may have changed.
	roots(ctx context.Context, conn driver.Querier, after *sqltext.Statement) (rootMap, error)

	// run commits a part. If it is watched, it returns a sighting for each statement and function.
	run(ctx context.Context, conn tap.Conn, p part, watched bool) ([]sighting, error)

	// survey returns the other databases that the connection can reach, and the statements
	// that restore this database's settings.
	survey(ctx context.Context, conn driver.Querier) (others, restore []string, err error)

	// dropAll returns the statements that drop some objects.
	dropAll(roots []*schema.Object) []string
}

// rootMap has each outermost object, followed by its parts.
type rootMap = map[schema.Key][]*schema.Object

// sighting is what was observed of one statement.
type sighting struct {
	step      step
	statement sqltext.Statement

	// roots is nil if the statement cannot have changed the schema.
	roots rootMap

	// table names the table that use describes. Both are set only if the server has said
	// what the statement does to a table.
	table string
	use   rehearsal.TableUse

	// unasked is set if the statement may alter tables, and the server could not be asked how.
	unasked bool
}

// Use calls work with the database, in the state in which it was lent. It is not safe for
// concurrent use.
func (l *Lent) Use(ctx context.Context, work func(*Database) error) error {
	if l.used && !l.wasEmpty {
		return ErrNotEmpty
	}
	db := &Database{session: session{inner: l.driver}}
	b := &lentBackend{db: db, flavour: &sqliteFlavour{}, fence: fence{l.driver.Backend().Dialect, map[string]bool{}}}
	if db.backend = b; b.fence.dialect == sqltext.MySQL {
		b.flavour = &mysqlFlavour{db: db}
	}
	if err := l.prepare(ctx, b); err != nil {
		return fmt.Errorf("prepare the scratch database: %w", err)
	}
	return cmp.Or(work(db), db.Release(context.WithoutCancel(ctx)))
}

func (l *Lent) prepare(ctx context.Context, b *lentBackend) error {
	var roots rootMap
	var restore []string
	err := b.connected(ctx, func(conn tap.Conn) (err error) {
		var others []string
		if others, restore, err = b.flavour.survey(ctx, conn); err != nil {
			return err
		}
		for _, other := range others {
			b.fence.others[strings.ToLower(other)] = true
		}
		roots, err = b.flavour.roots(ctx, conn, nil)
		return err
	})
	if err != nil {
		return err
	}
	if !l.used {
		l.used, l.wasEmpty, l.restore = true, len(roots) == 0, restore
		return nil
	}
	var made []*schema.Object
	for _, objects := range roots {
		made = append(made, objects[0])
	}
	var statements []sqltext.Statement
	for _, sql := range b.flavour.dropAll(made) {
		statements = append(statements, own(sql))
	}
	if !slices.Equal(restore, l.restore) {
		statements = append(statements, own(l.restore[0]))
	}
	return b.runAsFile(ctx, statements)
}

// lentBackend is the [backend] of a [Lent] database.
type lentBackend struct {
	db      *Database
	flavour flavour
	fence   fence
	ids     *identities

	// conn is verify's own connection, while it has one.
	conn   tap.Conn
	locked bool

	// lastError is the latest error that was not the server refusing a statement.
	lastError error
}

// ownLedger is the ledger for verify's own statements, which need the lock but record nothing.
var ownLedger = driver.Ledger{Tables: []driver.Table{{Name: ownSchema}}}

func (b *lentBackend) connect(ctx context.Context) (err error) {
	if b.conn != nil {
		return nil
	}
	if b.conn, err = tap.Connect(ctx, b.db.inner); err == nil {
		_, err = b.conn.Read(ctx, ownLedger)
	}
	return err
}

func (b *lentBackend) lock(ctx context.Context) error {
	if err := b.connect(ctx); err != nil || b.locked {
		return err
	}
	_, err := b.conn.Lock(ctx, ownLedger, driver.LockRequest{Wait: tap.Patience, IdleTimeout: tap.Patience})
	b.locked = err == nil
	return err
}

func (b *lentBackend) disconnect(ctx context.Context) (err error) {
	if b.conn != nil {
		err = b.conn.Close(ctx)
	}
	b.conn, b.locked = nil, false
	return err
}

func (b *lentBackend) connected(ctx context.Context, work func(tap.Conn) error) error {
	err := b.connect(ctx)
	if err == nil {
		err = work(b.conn)
	}
	return errors.Join(err, b.disconnect(ctx))
}

// ApplyFiles runs files on a [Lent] database, each as a migration would run, and records no
// version. It returns how many of them it has finished. It keeps its connection for the next
// call, until [Database.Release].
func (db *Database) ApplyFiles(ctx context.Context, files ...*sqltext.Script) (done int, err error) {
	units := make([]driver.Unit, len(files))
	for i, file := range files {
		units[i].Steps = []driver.Step{{Name: file.File, Statements: driver.Statements(file.Statements...)}}
	}
	b := db.backend.(*lentBackend)
	if err = b.lock(ctx); err == nil {
		done, err = db.apply(ctx, b.conn, units)
	}
	if b.noteError(err) != nil {
		_ = db.Release(ctx) // Lost reports that error.
	}
	return done, err
}

// Release gives back the connection of [Database.ApplyFiles], which a policy may need.
func (db *Database) Release(ctx context.Context) error {
	if b, isLent := db.backend.(*lentBackend); isLent {
		return b.noteError(b.disconnect(ctx))
	}
	return nil
}

// noteError remembers an error that is not the server refusing a statement, and returns it.
func (b *lentBackend) noteError(err error) error {
	if _, refused := errors.AsType[*driver.StatementError](err); err != nil && !refused {
		b.lastError = err
	}
	return err
}

func (b *lentBackend) runAsFile(ctx context.Context, statements []sqltext.Statement) error {
	if len(statements) == 0 {
		return nil
	}
	return b.connected(ctx, func(conn tap.Conn) error {
		if err := b.lock(ctx); err != nil {
			return err
		}
		file := step{Step: driver.Step{Name: statements[0].File}, statements: statements}
		_, err := b.flavour.run(ctx, conn, part{steps: []step{file}}, false)
		return err
	})
}

func (b *lentBackend) prepare(ctx context.Context, statements []sqltext.Statement) error {
	return b.runAsFile(ctx, slices.DeleteFunc(slices.Clone(statements), func(s sqltext.Statement) bool {
		return !b.admit(s)
	}))
}

func (b *lentBackend) admit(statement sqltext.Statement) bool {
	crosses := b.fence.crossedBy(statement)
	if crosses {
		b.db.LeftOut = append(b.db.LeftOut, statement)
	}
	return !crosses
}

func (b *lentBackend) lost() error { return b.lastError }

func (b *lentBackend) snapshot(ctx context.Context) (snapshot schema.Snapshot, err error) {
	err = b.connected(ctx, func(conn tap.Conn) error {
		snapshot, err = ReadCatalog(ctx, b.fence.dialect, conn)
		return err
	})
	return snapshot, err
}

// ReadCatalog returns the whole schema of a SQLite or MySQL database.
func ReadCatalog(ctx context.Context, dialect sqltext.Dialect, conn driver.Querier) (schema.Snapshot, error) {
	if dialect == sqltext.MySQL {
		return mysqlcatalog.Read(ctx, conn)
	}
	return sqlitecatalog.Read(ctx, conn)
}

func (b *lentBackend) startWatch(ctx context.Context, isFirst bool) error {
	if !isFirst {
		return nil
	}
	return b.connected(ctx, func(conn tap.Conn) error {
		roots, err := b.flavour.roots(ctx, conn, nil)
		b.ids = newIdentities(b.fence.dialect)
		maps.Copy(b.db.recorder.roots, b.ids.changes(sqltext.Statement{}, roots, nil))
		return err
	})
}

func (b *lentBackend) apply(ctx context.Context, conn tap.Conn, parts []part) (failed int, err error) {
	r, watched := b.db.recorder, b.db.watching
	if watched && r.each {
		parts = apart(parts, everyMigration)
	}
	for _, p := range parts {
		sightings, err := b.flavour.run(ctx, conn, p, watched)
		if err != nil {
			return p.origin, b.noteError(err)
		}
		if !watched {
			continue
		}
		r.transactions++
		for _, seen := range sightings {
			b.record(seen)
		}
		if r.endsUpgrade(p) {
			r.endUpgrade()
		}
	}
	return -1, nil
}

func (b *lentBackend) record(seen sighting) {
	r := b.db.recorder
	statement := r.statement(seen.step, seen.statement)
	if len(r.draft.statements) == 0 {
		b.ids.beginUpgrade()
	}
	r.draft.statements = append(r.draft.statements, statement)
	if table := r.beforeUpgrade(b.ids.tableCalled(seen.table)); table != nil {
		seen.use.Table, seen.use.LockedBy = table, statement
		statement.Tables = append(statement.Tables, seen.use)
	}
	for root, now := range b.ids.changes(seen.statement, seen.roots, r.draft.renamed) {
		table := r.beforeUpgrade(root)
		if r.draft.edit(root, r.visible(r.roots[root]), r.visible(now), statement) && seen.unasked {
			statement.Unexplained = statement.Unexplained || table != nil && table.Kind == schema.Table && now != nil
		}
		if r.roots[root] = now; now == nil {
			delete(r.roots, root)
		}
	}
}
