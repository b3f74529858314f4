package verify

import (
	"context"
	"path"
	"slices"
	"sync"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/verify/internal/scratch"
	"github.com/pawlmigrate/pawl/verify/internal/tap"
)

// build is one version of the directory: the current one, or that of a release.
type build struct {
	*Directory
	name    string
	src     source.Source
	policy  Policy
	version int64

	// migrator opens the policy on the routed driver, once. Every rehearsal of the build shares it.
	migrator func() (Migrator, error)
	routed   tap.Routed

	// ownPolicy is set for a release whose options differ from today's.
	ownPolicy bool

	// database already has the release installed. It is usually nil.
	database *scratch.Database

	// settled is set if that install left nothing waiting for its commit, such as a deferred check.
	settled bool
}

// pathOf returns the path of a migration's file, given its name or its path. For any other file it returns "".
func (b *build) pathOf(file string) string {
	if b.Directory == nil {
		return ""
	}
	for _, m := range b.Migrations {
		for _, name := range m.Files {
			if path := b.src.Path(name); file == name || file == path {
				return path
			}
		}
	}
	return ""
}

// reading returns a copy of the build whose migrator reads src.
func (b build) reading(src source.Source) build {
	b.src = src
	b.migrator = sync.OnceValues(func() (Migrator, error) { return b.policy.Open(b.routed, src) })
	return b
}

// load fills in the build's version and its Directory.
func (b *build) load() error {
	migrator, err := b.migrator()
	if err != nil {
		return err
	}
	directory, err := b.policy.Read(migrator, b.src)
	if err == nil {
		b.version, b.Directory = migrator.Version(), directory
	}
	return err
}

// without returns the build as if some of its migrations, and some other files, had not been written.
func (b build) without(name string, drop func(Migration) bool, hidden ...string) build {
	b.name, b.version = name, 0
	for _, m := range b.Migrations {
		if drop(m) {
			hidden = append(hidden, m.Files...)
		} else {
			b.version = m.Version
		}
	}
	if len(hidden) > 0 {
		slices.Sort(hidden)
		b = b.reading(filtered{b.src, hidden})
	}

	// A migration written in Go has no file to hide.
	return b.stoppingAt(b.version)
}

// stoppingAt returns a copy of the build whose migrator stops at a version, if the
// migrator supports that.
func (b build) stoppingAt(version int64) build {
	open := b.migrator
	b.migrator = func() (Migrator, error) {
		migrator, err := open()
		if stopper, ok := migrator.(stopper); ok && err == nil && migrator.Version() > version {
			return stopsAt{stopper, version}, nil
		}
		return migrator, err
	}
	return b
}

// withoutLaterFunctions removes from a release the migrations in Go that come after its
// last file. A release that is opened with today's options gets all of today's functions,
// and those are assumed to be newer than the release.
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

// filtered is a source that does not list some files.
type filtered struct {
	source.Source
	hidden []string // in order
}

func (f filtered) List(dir string) ([]string, error) {
	names, err := f.Source.List(dir)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, isHidden := slices.BinarySearch(f.hidden, path.Join(dir, name))
		return isHidden
	}), err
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
