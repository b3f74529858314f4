package verify

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

const freshFails = "a fresh install fails"

func upgradeFails(from *build) string { return "the upgrade from " + from.name + " fails" }

// start migrates as a build does when it starts. Its error is a failure.
func (r *run) start(ctx context.Context, drv driver.Driver, b *build, otherwise string) error {
	migrator, err := b.policy.Open(drv, b.src)
	if err == nil {
		_, err = migrator.Migrate(ctx)
	}
	if err != nil {
		return r.failureOf(b, otherwise, err)
	}
	return nil
}

func (r *run) install(ctx context.Context, db *rehearsal.Database, release *build) error {
	return r.start(ctx, db.Driver(), release, "a fresh install of "+release.name+" fails")
}

func (r *run) fresh(ctx context.Context) (schema.Snapshot, error) {
	return r.installed.do(func(snapshot *schema.Snapshot) error {
		return r.scratch(ctx, func(db *rehearsal.Database) (err error) {
			if err = r.start(ctx, db.Driver(), &r.build, freshFails); err == nil {
				*snapshot, err = db.Snapshot(ctx)
			}
			return err
		})
	})
}

// upgradeOutcome is the watched rehearsal.
type upgradeOutcome struct {
	upgrades []rehearsal.Upgrade
	unmet    map[demand]bool

	// snapshot is nil if no rule will ask for it.
	snapshot schema.Snapshot

	// rollback has what went wrong when the previous release came back.
	rollback []Finding
}

func (r *run) upgrade(ctx context.Context) (upgradeOutcome, error) {
	previous := r.previous()
	if previous == nil && !r.policy.Incremental {
		return upgradeOutcome{}, errNoRelease
	}
	return r.upgraded.do(func(outcome *upgradeOutcome) error {
		return r.scratch(ctx, func(db *rehearsal.Database) (err error) {
			if previous == nil {
				outcome.upgrades, err = db.WatchEach(ctx, func() error { return r.start(ctx, db.Driver(), &r.build, freshFails) })
			} else if err = r.install(ctx, db, previous); err == nil {
				var upgrade rehearsal.Upgrade
				upgrade, err = db.Watch(ctx, func() error { return r.start(ctx, db.Driver(), &r.build, upgradeFails(previous)) })
				outcome.upgrades = []rehearsal.Upgrade{upgrade}
			}
			outcome.unmet = unmetByDefaults(ctx, db, outcome.upgrades)
			if wanted := previous != nil || r.policy.installsAtOnce || len(r.config.HotTables) > 0; err != nil || !wanted {
				return err
			}
			if outcome.snapshot, err = db.Snapshot(ctx); err != nil || previous == nil || r.shutsOutPrevious() {
				return err
			}
			outcome.rollback, err = r.rollBack(ctx, db, outcome.snapshot)
			return err
		})
	})
}

// firstRun is the rehearsal that shows whether the files run at all, at no
// extra cost.
func (r *run) firstRun(ctx context.Context) (err error) {
	// Other rehearsals that the rules will ask for run beside it, and keep their
	// outcomes.
	var beside sync.WaitGroup
	var failed atomic.Bool
	defer beside.Wait()
	if !r.reverted.done && r.willRevert() && r.staysInItsDatabase(true) {
		beside.Go(func() { _, _ = r.revert(ctx, failed.Load) })
	}
	if (r.previous() != nil || r.policy.installsAtOnce) && !r.installed.done && r.staysInItsDatabase(false) {
		// The watched one takes longer, so it goes first for a database.
		var installing sync.WaitGroup
		installing.Go(func() { _, _ = r.fresh(ctx) })
		_, _ = r.upgrade(ctx)
		installing.Wait()
	}
	if r.policy.Incremental && r.previous() == nil {
		_, err = r.upgrade(ctx)
	} else {
		_, err = r.fresh(ctx)
	}
	failed.Store(err != nil)
	return err
}

var aboutRoles = regexp.MustCompile(`(?i)\b(create|alter|drop)\s+(role|user|group)\b|\bgrant\s+\S+\s+to\b`)

// staysInItsDatabase reports whether two rehearsals can run side by side. Roles
// belong to the whole server, and a function in Go may do anything.
func (r *run) staysInItsDatabase(withDowns bool) bool {
	scripts := []*sqltext.Script{{Statements: r.setup}}
	for _, b := range append([]build{r.build}, r.releases...) {
		scripts = append(scripts, b.Others...)
		for _, m := range b.Migrations {
			if len(m.Files) == 0 {
				return false
			}
			if scripts = append(scripts, m.Up); withDowns && m.Down != nil {
				scripts = append(scripts, m.Down)
			}
		}
	}
	return !slices.ContainsFunc(scripts, func(script *sqltext.Script) bool {
		return slices.ContainsFunc(script.Statements, func(s sqltext.Statement) bool {
			return !s.HasPrefix(sqltext.Postgres, "insert") && aboutRoles.MatchString(s.SQL)
		})
	})
}

// through installs the first release, upgrades to each of the others in turn and
// then to this build, and returns the schema.
func (r *run) through(ctx context.Context, releases ...build) (snapshot schema.Snapshot, err error) {
	err = r.scratch(ctx, func(db *rehearsal.Database) error {
		if err := r.install(ctx, db, &releases[0]); err != nil {
			return err
		}
		for i, next := range append(slices.Clone(releases[1:]), r.build) {
			if err := r.start(ctx, db.Driver(), &next, "the upgrade from "+releases[i].name+" to "+next.name+" fails"); err != nil {
				return err
			}
		}
		snapshot, err = db.Snapshot(ctx)
		return err
	})
	return snapshot, err
}

// without returns the build as if some of its migrations had not been written.
func (b build) without(name string, drop func(Migration) bool) build {
	hidden := map[string]bool{}
	b.name, b.version = name, 0
	for _, m := range b.Migrations {
		if !drop(m) {
			b.version = m.Version
			continue
		}
		for _, file := range m.Files {
			hidden[file] = true
		}
	}
	b.src = filtered{b.src, hidden}

	// A migration written in Go has no file to hide.
	open, version := b.policy.Open, b.version
	b.policy.Open = func(drv driver.Driver, src source.Source) (Migrator, error) {
		migrator, err := open(drv, src)
		if stopper, ok := migrator.(stopper); ok && err == nil && migrator.Version() > version {
			return stopsAt{stopper, version}, nil
		}
		return migrator, err
	}
	return b
}

// withoutLaterFunctions is for a release that is opened with today's options. It
// takes the migrations in Go that come after its last file to be new.
func (b build) withoutLaterFunctions() build {
	kept := len(b.Migrations)
	for kept > 0 && len(b.Migrations[kept-1].Files) == 0 {
		kept--
	}
	if kept == len(b.Migrations) {
		return b
	}
	first := b.Migrations[kept].Version
	b = b.without(b.name, func(m Migration) bool { return m.Version >= first })
	b.Directory = &Directory{Migrations: b.Migrations[:kept], Others: b.Others}
	return b
}

type filtered struct {
	source.Source
	hidden map[string]bool
}

func (f filtered) List(dir string) ([]string, error) {
	names, err := f.Source.List(dir)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return dir == "." && f.hidden[name] }), err
}

type stopper interface {
	Migrator
	MigrateTo(ctx context.Context, version int64) (engine.Result, error)
}

type stopsAt struct {
	stopper
	version int64
}

func (s stopsAt) Migrate(ctx context.Context) (engine.Result, error) {
	return s.MigrateTo(ctx, s.version)
}

// claim makes a failure this rule's finding, if no other has reported it, and
// returns any other error.
func (p *Pass) claim(err error) error {
	failed, ok := errors.AsType[*failure](err)
	if !ok || failed.claimed || p.run.hasFindingAt(failed, refusals...) {
		return err
	}
	failed.claimed = true
	p.report(failed.finding(p.rule))
	if !p.found {
		return err // it was waived, which does not make the rule pass
	}
	return nil
}
