package verify

import (
	"cmp"
	"context"
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Policy is a style of migrating, with the rules that go with it. [SQLQueue], [MapBroker]
// and [Stepwise] each return one. Set the fields yourself only for a policy of your own.
type Policy struct {
	Rules []Rule

	// Open returns a migrator for a directory and a database, without contacting the
	// database. It returns an error if a file is misnamed. The migrator is used for several
	// scratch databases at once, so it must keep nothing that it learns of one.
	Open func(driver.Driver, source.Source) (Migrator, error)

	// Read returns the parsed files of a migrator that Open has returned for the source.
	Read func(Migrator, source.Source) (*Directory, error)

	// Incremental is set if running the migrations up to a version builds that version's
	// schema. That is not so under a policy with a template, which always holds the latest
	// schema.
	Incremental bool

	// CommitsEach is set if each migration commits by itself, in a fresh install as in an upgrade.
	CommitsEach bool

	// Ignore has patterns that match the policy's own objects, other than its version tables.
	Ignore []string

	// Foreign has patterns that match objects which another migration tool may have left in
	// a live database. Drift leaves those out, unless the files create them.
	Foreign []string

	// adopted returns more patterns like those in Foreign, based on what a live database has recorded.
	adopted func(driver.State) []string
}

// Migrator is a policy bound to a database. One that has
//
//	MigrateTo(ctx context.Context, version int64) (engine.Result, error)
//
// is asked to stop at a version where that is needed.
type Migrator interface {
	Version() int64
	Migrate(ctx context.Context) (engine.Result, error)
	Check(ctx context.Context) error
	Status(ctx context.Context) (engine.Status, error)
}

// Directory holds the parsed files of one build.
type Directory struct {
	// Migrations are in order of version.
	Migrations []Migration

	// Others are the files that have no version: a template, once for each
	// variant, or repeatable files.
	Others []*sqltext.Script
}

// Migration is a numbered file or Go function.
type Migration struct {
	Version int64

	// Name is the migration's name in the version table.
	Name string

	// Files names the migration's files, relative to the source. A Go function has none.
	Files []string

	// Up and Down each hold a file's path, statements and directives. Down is nil if the
	// migration cannot be reverted.
	Up, Down *sqltext.Script

	Checksum string
	MinBuild int64

	// Squash is set if this is the first migration, and it replaces several older ones.
	Squash *engine.Squash

	// isAtomic is set if the up, and the down if there is one, are each SQL that runs in one transaction.
	isAtomic bool
}

// find returns the migration with a version. It returns nil if there is none, or if d is nil.
func (d *Directory) find(version int64) *Migration {
	if d == nil {
		return nil
	}
	if i := d.indexOf(version); i >= 0 {
		return &d.Migrations[i]
	}
	return nil
}

// indexOf returns the index of the migration with a version, or -1.
func (d *Directory) indexOf(version int64) int {
	byVersion := func(m Migration, v int64) int { return cmp.Compare(m.Version, v) }
	if i, found := slices.BinarySearchFunc(d.Migrations, version, byVersion); found {
		return i
	}
	return -1
}

// squashes reports whether the first file replaces a migration of an earlier release,
// exactly as that release had it.
func (d *Directory) squashes(old *Migration) bool {
	if len(d.Migrations) == 0 || d.Migrations[0].Squash == nil {
		return false
	}
	first := &d.Migrations[0]
	return slices.ContainsFunc(first.Squash.Replaced, func(r engine.Replaced) bool {
		return r.Version == old.Version && (r.Checksum == old.Checksum ||
			old.Squash != nil && old.Version < first.Version)
	})
}

// fileOrder maps each migration's files to a number for sorting by version. The numbers
// are all negative, so that other files, which get 0, come last.
func (d *Directory) fileOrder() map[string]int {
	order := map[string]int{}
	if d == nil {
		return order
	}
	for i, m := range d.Migrations {
		if order[m.Up.File] = i - len(d.Migrations); m.Down != nil {
			order[m.Down.File] = order[m.Up.File]
		}
	}
	return order
}

// at returns a position in the migration's file, for a finding that is not about a statement.
func (m *Migration) at(line int) sqltext.Statement {
	return sqltext.Statement{File: m.Up.File, Line: int32(line)}
}

// migrationsOf parses the files that a policy has found.
func migrationsOf(found []*engine.Migration) (migrations []Migration, _ error) {
	for _, file := range found {
		script, err := file.Script()
		if err != nil {
			return nil, err
		} else if script == nil {
			continue
		}
		m := Migration{Version: file.Version, Name: file.Name, Files: []string{file.File}, Up: script,
			Squash: file.Squash()}
		if m.Checksum, err = file.Checksum(); err != nil {
			return nil, err
		}
		if m.MinBuild, err = script.MinBuild(); err != nil {
			return nil, err
		}
		migrations = append(migrations, m)
	}
	return migrations, nil
}
