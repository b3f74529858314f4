package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/postgres"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
	"github.com/pawlmigrate/pawl/verify/schema"
)

// run is the state of one call of Run, Drift or Dump.
type run struct {
	config Config

	// offline is the driver for work that needs no connection.
	offline driver.Driver
	setup   []sqltext.Statement

	build
	releases []build
	current  *Directory

	// unloaded says why the current files, or those of a release, could not be read.
	unloaded *failure

	// mu guards what two rehearsals share.
	mu      sync.Mutex
	server  *scratch.Server
	lent    *scratch.Lent
	leftOut []sqltext.Statement

	commitsMatter once[bool]

	ran       once[struct{}]
	reverted  once[map[int64]reversal]
	installed once[state]
	replayed  once[replayOutcome]

	// reinstalled is a second fresh install, which shows the rows that never come out alike.
	reinstalled once[state]

	// upgraded holds the upgrade from each release. If no release was given, it holds the
	// rehearsal that is used instead.
	upgraded map[*build]*once[upgradeOutcome]

	waivers  waivers
	blocking []*failure
	reported map[Finding]bool
	report   Report
}

// once holds the outcome of a rehearsal.
type once[T any] struct {
	once  sync.Once
	value T
	err   error
}

func (o *once[T]) do(rehearse func(*T) error) (T, error) {
	o.once.Do(func() { o.err = rehearse(&o.value) })
	return o.value, o.err
}

func newRun(config Config) (*run, error) {
	r := &run{config: config, offline: cmp.Or(config.ScratchDriver, config.LiveDriver), reported: map[Finding]bool{}}
	switch {
	case config.Policy.Open == nil || config.Policy.Read == nil:
		return nil, errors.New("verify: Config.Policy is not set: give SQLQueue(), MapBroker() or Stepwise()")
	case config.Source == nil:
		return nil, errors.New("verify: Config.Source is not set: give the directory of migrations")
	case r.offline == nil:
		r.offline = scratch.Offline(config.Client)
	case r.dialect() == sqltext.Postgres:
		return nil, errors.New("verify: Config.ScratchDriver is for SQLite and MySQL: " +
			"for PostgreSQL give ScratchURL, or nothing")
	}
	routed := tap.Routed{Like: r.offline.Backend(), Scripter: postgres.Offline().(driver.Scripter)}
	r.build = build{name: "this build", policy: config.Policy, routed: routed}.reading(config.Source)
	for _, release := range config.Against {
		if release.Source == nil {
			return nil, fmt.Errorf("verify: the release %q has no Source", release.Name)
		}
		name := cmp.Or(release.Name, release.Source.Path("."))
		r.releases = append(r.releases, build{
			name: name, routed: routed,
			policy: *cmp.Or(release.Policy, &config.Policy), ownPolicy: release.Policy != nil,
		}.reading(release.Source))
	}
	r.upgraded = map[*build]*once[upgradeOutcome]{r.previous(): {}}
	for i := range r.releases {
		r.upgraded[&r.releases[i]] = &once[upgradeOutcome]{}
	}

	// A policy checks its options before it looks at the files.
	if _, err := config.Policy.Open(r.offline, unread{config.Source}); err != nil && !errors.Is(err, errUnread) {
		return nil, err
	}
	setup, err := r.dialect().Parse("the setup SQL", config.Setup)
	if err != nil {
		return nil, err
	}
	r.setup = setup.Statements
	return r, nil
}

var errUnread = errors.New("not read")

type unread struct{ source.Source }

func (unread) List(string) ([]string, error) { return nil, errUnread }
func (unread) Open(string) (fs.File, error)  { return nil, errUnread }

func (r *run) dialect() sqltext.Dialect { return r.offline.Backend().Dialect }

// previous returns the previous release, or nil if none was given.
func (r *run) previous() *build {
	if len(r.releases) == 0 {
		return nil
	}
	return &r.releases[len(r.releases)-1]
}

// load reads the files of this build and of each release, side by side.
func (r *run) load() {
	var beside sync.WaitGroup
	faults := make([]error, len(r.releases))
	for i := range r.releases {
		beside.Go(func() { faults[i] = r.releases[i].load() })
	}
	fault := r.build.load()
	beside.Wait()

	for i := range r.releases {
		if release := &r.releases[i]; faults[i] != nil {
			r.unloaded = r.loadFailure(release, "the files of "+release.name+" do not load", faults[i])
		} else if !release.ownPolicy {
			*release = release.withoutLaterFunctions()
		}
	}
	if fault != nil {
		r.unloaded = r.loadFailure(&r.build, "the files do not load", fault)
	} else if r.unloaded == nil {
		r.current, r.waivers = r.Directory, waiversIn(r.Directory)
	}
}

func (r *run) loadFailure(b *build, what string, err error) *failure {
	failed := r.failureOf(b, what, err)
	_, refused := b.migrator()
	failed.misnamed = refused != nil && !failed.inText
	return failed
}

// mainFile returns the file that a finding about the whole build points at.
func (r *run) mainFile() string {
	switch d := r.current; {
	case d != nil && !r.policy.Incremental && len(d.Others) > 0:
		return d.Others[0].File
	case d != nil && len(d.Migrations) > 0:
		return d.Migrations[len(d.Migrations)-1].Up.File
	}
	return r.src.Path(".")
}

// scratch calls work with an empty database.
func (r *run) scratch(ctx context.Context, work func(*scratch.Database) error) (err error) {
	use, err := r.openScratch(ctx)
	if err != nil {
		return err
	}
	err = use(ctx, func(db *scratch.Database) error {
		db.Ignore, db.CommitsForWork = schema.NewPattern(r.policy.Ignore...), r.policy.Incremental
		if err := db.Prepare(ctx, r.setup); err != nil {
			return err
		}
		err := work(db)
		r.noteLeftOut(db.LeftOut...)
		if _, isFinding := errors.AsType[*failure](err); isFinding && db.Lost(ctx) != nil {
			return fmt.Errorf("%w: %s", db.Lost(ctx), err.Error())
		}
		return err
	})
	if errors.Is(err, scratch.ErrNotEmpty) {
		return notChecked(err.Error())
	}
	return err
}

// scratchFor calls work with the database that the caller has provided for the release,
// or else with an empty one.
func (r *run) scratchFor(ctx context.Context, release *build, work func(*scratch.Database) error) error {
	if release == nil || release.database == nil {
		return r.scratch(ctx, work)
	}
	return work(release.database)
}

// openScratch returns the function that provides scratch databases: the Use method of the
// server, or of the lent database.
func (r *run) openScratch(
	ctx context.Context,
) (use func(context.Context, func(*scratch.Database) error) error, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.config.ScratchDriver == nil && r.config.LiveDriver != nil {
		return nil, errors.New("verify: Config.LiveDriver needs a Config.ScratchDriver of the same kind")
	} else if r.config.ScratchDriver != nil {
		if r.lent == nil {
			r.lent, err = scratch.Borrow(r.config.ScratchDriver), r.refuseUsedScratch(ctx)
		}
		return r.lent.Use, err
	}
	if r.server == nil {
		if r.server, err = scratch.Open(ctx, r.config.ScratchURL); err == nil {
			r.server.Client = r.config.Client
		}
	}
	return r.server.Use, err
}

// refuseUsedScratch returns an error if the lent database cannot be reached or is in use.
// Neither is a fault in the files, so neither may become a finding.
func (r *run) refuseUsedScratch(ctx context.Context) error {
	migrator, err := r.migrator()
	if err != nil {
		return err
	}
	status, err := migrator.Status(tap.Route(ctx, tap.Driver{Driver: r.config.ScratchDriver, OwnSchema: true}))
	if err == nil && status.Version != 0 {
		return fmt.Errorf("the scratch database is at version %d: give an empty one", status.Version)
	}
	return err
}

func (r *run) noteLeftOut(statements ...sqltext.Statement) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, statement := range statements {
		if !slices.Contains(r.leftOut, statement) {
			r.leftOut = append(r.leftOut, statement)
		}
	}
}

func (r *run) close(ctx context.Context) error {
	if r.server == nil {
		return nil
	}
	return r.server.Close(ctx)
}
