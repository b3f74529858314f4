package verify

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/sqlwords"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
	"github.com/pawlmigrate/pawl/verify/rehearsal"
	"github.com/pawlmigrate/pawl/verify/schema"
)

const freshFails = "a fresh install fails"

// start migrates a database as the build does when it starts. Any error is returned as a [failure].
func (r *run) start(ctx context.Context, drv driver.Driver, b *build, otherwise string) error {
	migrator, err := b.migrator()
	if err == nil {
		_, err = migrator.Migrate(tap.Route(ctx, drv))
	}
	if err != nil {
		return r.failureOf(b, otherwise, err)
	}
	return nil
}

func (r *run) install(ctx context.Context, db *scratch.Database, release *build) error {
	return r.start(ctx, db.Driver(), release, "a fresh install of "+release.name+" fails")
}

// state is what a scratch database holds after a run.
type state struct {
	snapshot schema.Snapshot

	// rows are read only if a template may have inserted them, and there is an upgrade to compare with.
	rows scratch.Rows
}

func (r *run) stateOf(ctx context.Context, db *scratch.Database) (s state, err error) {
	if s.snapshot, err = db.Snapshot(ctx); err == nil && !r.policy.Incremental && r.previous() != nil {
		s.rows, err = db.Rows(ctx, s.snapshot)
	}
	return s, err
}

func (r *run) fresh(ctx context.Context) (schema.Snapshot, error) {
	installed, err := r.freshState(ctx)
	return installed.snapshot, err
}

func (r *run) freshState(ctx context.Context) (state, error) {
	return r.installed.do(func(s *state) error { return r.installAfresh(ctx, s) })
}

func (r *run) installAfresh(ctx context.Context, s *state) error {
	return r.scratch(ctx, func(db *scratch.Database) (err error) {
		if err = r.start(ctx, db.Driver(), &r.build, freshFails); err == nil {
			*s, err = r.stateOf(ctx, db)
		}
		return err
	})
}

// upgradeOutcome is what was observed while an upgrade was rehearsed.
type upgradeOutcome struct {
	upgrades  []rehearsal.Upgrade
	unmet     map[demand]bool
	recodings map[reencoding]scratch.Recoding

	// state is the database after the upgrade, or the zero value if no rule will ask for it.
	state

	// rollback holds what went wrong when the earlier release was started again.
	rollback []Finding

	// reversals holds the outcomes of the downs that could be tried in the same database.
	reversals map[int64]reversal
}

// upgrade rehearses the upgrade from the previous release.
func (r *run) upgrade(ctx context.Context) (upgradeOutcome, error) {
	return r.upgradeFrom(ctx, r.previous())
}

// upgradeFrom rehearses the upgrade from a release. If release is nil, it rehearses each
// migration as an upgrade from the version before it.
func (r *run) upgradeFrom(ctx context.Context, release *build) (upgradeOutcome, error) {
	if release == nil && !r.policy.Incremental {
		return upgradeOutcome{}, errNoRelease
	}
	return r.upgraded[release].do(func(outcome *upgradeOutcome) error {
		const worthHalving = 32
		if release != nil || !r.policy.CommitsEach || len(r.Migrations) < worthHalving || !r.staysInItsDatabase() {
			return r.rehearse(ctx, outcome, release, stretch{})
		}
		// Watching migrations takes several times as long as applying them, so a long history
		// is split in two, and each half gets its own database.
		middle := r.middleVersion()
		var late upgradeOutcome
		var lateErr error
		var beside sync.WaitGroup
		beside.Go(func() { lateErr = r.rehearse(ctx, &late, nil, stretch{after: middle}) })
		err := r.rehearse(ctx, outcome, nil, stretch{through: middle})
		if beside.Wait(); err != nil || lateErr != nil {
			return cmp.Or(err, lateErr)
		}
		outcome.upgrades, outcome.snapshot = append(outcome.upgrades, late.upgrades...), late.snapshot
		maps.Copy(outcome.unmet, late.unmet)
		maps.Copy(outcome.reversals, late.reversals)
		return nil
	})
}

// stretch selects the migrations after a version, or those up to a version. The zero
// value selects all of them.
type stretch struct{ after, through int64 }

// middleVersion returns the version at which to split the history. The first half gets more
// than half of the work, since the second half's database has to apply the first half too.
func (r *run) middleVersion() int64 {
	// A migration's commit and its closing probe cost as much as a few statements.
	const overhead = 4
	cost := func(m Migration) int {
		if m.Down != nil {
			return 2*overhead + len(m.Up.Statements) + len(m.Down.Statements)/2
		}
		return overhead + len(m.Up.Statements)
	}
	total := 0
	for _, m := range r.Migrations {
		total += cost(m)
	}
	left, i := total*58/100, 0
	for ; i < len(r.Migrations)-2 && left > 0; i++ {
		left -= cost(r.Migrations[i])
	}
	return r.Migrations[i].Version
}

// rehearse first describes only what the new migrations name, which is nearly always enough.
func (r *run) rehearse(ctx context.Context, outcome *upgradeOutcome, release *build, watched stretch) error {
	err := r.rehearseWith(ctx, outcome, release, watched, r.statementsSince(release))
	if errors.Is(err, scratch.ErrUnforeseen) {
		*outcome = upgradeOutcome{}
		return r.rehearseWith(ctx, outcome, release, watched, nil)
	}
	return err
}

func (r *run) rehearseWith(
	ctx context.Context, outcome *upgradeOutcome, release *build, watched stretch, foreseen []sqltext.Statement,
) error {
	return r.scratchFor(ctx, release, func(db *scratch.Database) (err error) {
		reverts := release == r.previous() && r.willRevert()
		if reverts {
			db.Downs = r.downsToTry()
		}
		if db.Foreseen = foreseen; release == nil {
			outcome.upgrades, err = r.watchEach(ctx, db, watched)
		} else {
			outcome.upgrades, err = r.watchUpgrade(ctx, db, release)
		}
		if err != nil {
			return err
		}
		outcome.unmet = unmetByDefaults(ctx, db, outcome.upgrades)
		if outcome.recodings, err = recode(ctx, db, outcome.upgrades); err != nil {
			return err
		}
		if !r.installsThrough(release) || len(r.config.HotTables) > 0 {
			if outcome.state, err = r.stateOf(ctx, db); err != nil {
				return err
			}
		}
		if release != nil && !r.shutsOut(release) {
			if outcome.rollback, err = r.rollBack(ctx, db, release, outcome.snapshot); err != nil {
				return err
			}
		}
		if outcome.reversals = r.triedReversals(db); reverts && watched.through == 0 {
			return r.revertLast(ctx, db, outcome.reversals)
		}
		return nil
	})
}

// watchEach observes each migration of a stretch as an upgrade of its own.
func (r *run) watchEach(ctx context.Context, db *scratch.Database, watched stretch) ([]rehearsal.Upgrade, error) {
	if watched.after > 0 {
		if err := r.start(ctx, db.Driver(), new(r.stoppingAt(watched.after)), freshFails); err != nil {
			return nil, err
		}
	}
	b := &r.build
	if watched.through > 0 {
		b = new(r.stoppingAt(watched.through))
	}
	return db.WatchEach(ctx, func() error { return r.start(ctx, db.Driver(), b, freshFails) })
}

// watchUpgrade installs a release, and observes the upgrade from it.
func (r *run) watchUpgrade(ctx context.Context, db *scratch.Database, release *build) ([]rehearsal.Upgrade, error) {
	if err := r.installToWatch(ctx, db, release); err != nil {
		return nil, err
	}
	otherwise := "the upgrade from " + release.name + " fails"
	if release != r.previous() {
		otherwise = "the upgrade from " + release.name + " to this build fails"
	}
	upgrade, err := db.Watch(ctx, func() error { return r.start(ctx, db.Driver(), &r.build, otherwise) })
	return []rehearsal.Upgrade{upgrade}, err
}

func (r *run) installToWatch(ctx context.Context, db *scratch.Database, release *build) error {
	install := func() error { return r.install(ctx, db, release) }
	if db == release.database {
		return install() // There is nothing left to install, so a second session would gain no time.
	}
	return db.BeforeWatch(ctx, r.installsThrough(release), install)
}

// firstRun finds out whether the files run at all, from a rehearsal that is needed
// anyway. The other rehearsals that the rules will ask for run at the same time, and
// their outcomes are kept.
func (r *run) firstRun(ctx context.Context) error {
	_, err := r.ran.do(func(*struct{}) (err error) {
		needsFresh := !r.installsThrough(r.previous())
		if r.staysInItsDatabase() {
			var beside errgroup.Group
			beside.SetLimit(sideBySide - 1)
			for i := range len(r.releases) - 1 {
				beside.Go(func() error { _, _ = r.upgradeFrom(ctx, &r.releases[i]); return nil })
			}
			if needsFresh {
				beside.Go(func() error { _, _ = r.fresh(ctx); return nil })
			}
			if r.willRevert() {
				beside.Go(func() error { _, _ = r.revertUntriable(ctx); return nil })
			}
			_, _ = r.upgrade(ctx) // It takes longest, and this way it gets the database that was made ahead.
			_ = beside.Wait()
		}
		if !needsFresh || r.policy.Incremental && r.previous() == nil {
			_, err = r.upgrade(ctx)
		} else {
			_, err = r.fresh(ctx)
		}
		return err
	})
	return err
}

// sideBySide is how many rehearsals run at once. Each takes up to three of the scratch server's connections.
const sideBySide = 4

// staysInItsDatabase reports whether two rehearsals can run at the same time. They cannot
// if they touch roles, which belong to the whole server, or run a Go function, which may
// do anything, or use a lent database, of which there is only one.
func (r *run) staysInItsDatabase() bool {
	hasGo := func(b build) bool {
		return slices.ContainsFunc(b.Migrations, func(m Migration) bool { return len(m.Files) == 0 })
	}
	return r.config.ScratchDriver == nil && !hasGo(r.build) && !slices.ContainsFunc(r.releases, hasGo) &&
		!r.anyStatement(sqlwords.MayChangeRoles)
}

// anyStatement reports whether a statement of the setup, of this build or of a release meets a condition.
func (r *run) anyStatement(meets func(sqltext.Statement) bool) bool {
	scripts := []*sqltext.Script{{Statements: r.setup}}
	for _, b := range append([]build{r.build}, r.releases...) {
		scripts = append(scripts, b.Others...)
		for _, m := range b.Migrations {
			if scripts = append(scripts, m.Up); m.Down != nil {
				scripts = append(scripts, m.Down)
			}
		}
	}
	return slices.ContainsFunc(scripts, func(script *sqltext.Script) bool {
		return slices.ContainsFunc(script.Statements, meets)
	})
}

// through installs the first release, upgrades to each of the others in turn and
// then to this build, and returns the result.
func (r *run) through(ctx context.Context, releases ...build) (result state, err error) {
	err = r.scratch(ctx, func(db *scratch.Database) error {
		if err := r.install(ctx, db, &releases[0]); err != nil {
			return err
		}
		for i, next := range append(slices.Clone(releases[1:]), r.build) {
			otherwise := "the upgrade from " + releases[i].name + " to " + next.name + " fails"
			if err := r.start(ctx, db.Driver(), &next, otherwise); err != nil {
				return err
			}
		}
		result, err = r.stateOf(ctx, db)
		return err
	})
	return result, err
}

// claim reports a [failure] as this rule's finding, unless another rule has reported it.
// It returns any other error.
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
