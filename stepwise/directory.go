package stepwise

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// directory is a build's migrations: those that its layout lists, and those in Go.
// It is safe for concurrent use.
type directory struct {
	src     source.Source
	files   *engine.Files
	backend driver.Backend
	listed  *layout.Directory

	// numbered is in order of version, and repeatable in order of name.
	numbered   []*migration
	repeatable []*migration

	// squash is nil unless the first file replaces several.
	squash *engine.Squash

	// kept is the total size of the text of the sections that are kept in memory.
	kept atomic.Int64
}

type migration struct {
	// Migration has no File if it is only registered with WithGo.
	layout.Migration

	functions *functions
	directory *directory

	// mu keeps two readers of a large file from both holding it in memory.
	mu       sync.Mutex
	identity engine.Identity

	// reading guards sections and checkpoint. sections holds those that have been checked and kept in memory.
	reading    sync.Mutex
	sections   map[reading]*section
	checkpoint *bool
}

// label is what events and summaries call the migration.
func (m *migration) label() string {
	if m.File == "" {
		return fmt.Sprintf("%d_%s (Go)", m.Version, m.Name)
	}
	return m.File
}

func listDirectory(src source.Source, backend driver.Backend, config engine.Config) (d *directory, err error) {
	d = &directory{src: src, files: engine.NewFiles(src, backend.Dialect, config), backend: backend}
	if d.listed, err = layout.List(src, d.files, backend.Dialect); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: name the directory that holds the migrations", err)
	} else if err != nil {
		return nil, err
	}
	d.numbered, d.repeatable = d.migrationsOf(d.listed.Numbered), d.migrationsOf(d.listed.Repeatable)
	return d, d.expandSquash()
}

func (d *directory) migrationsOf(listed []*layout.Migration) []*migration {
	all, migrations := make([]migration, len(listed)), make([]*migration, len(listed))
	for i, m := range listed {
		all[i].Migration, all[i].directory, migrations[i] = *m, d, &all[i]
	}
	return migrations
}

func (d *directory) register(added *functions) error {
	switch i, found := d.search(added.version); {
	case added.run[up] == nil && added.batches == nil:
		return fmt.Errorf("it has no up function: %w", advice.Of("give WithGo one"))
	case added.version < 0:
		return errors.New("a version cannot be negative")
	case found && d.squash != nil && added.version <= d.squash.Through():
		// The squashed file has taken its place. Only its unfinished background work still calls it.
		d.numbered[i].functions = added
	case !found:
		name := layout.Migration{Kind: layout.Go, Version: added.version, Name: added.name}
		d.numbered = slices.Insert(d.numbered, i, &migration{Migration: name, functions: added, directory: d})
	case d.numbered[i].Kind == layout.Go && d.numbered[i].functions == nil:
		d.numbered[i].functions = added
	default:
		return fmt.Errorf("%s has that version too: %w", d.numbered[i].Path(),
			advice.Of("renumber the one that has not been released"))
	}
	return nil
}

func (d *directory) search(version int64) (int, bool) {
	return slices.BinarySearchFunc(d.numbered, version,
		func(m *migration, v int64) int { return cmp.Compare(m.Version, v) })
}

// find returns the numbered migration of a version, or nil.
func (d *directory) find(version int64) *migration {
	if i, found := d.search(version); found {
		return d.numbered[i]
	}
	return nil
}

// upTo returns the numbered migrations up to and including a version.
func (d *directory) upTo(version int64) []*migration {
	return d.numbered[:sort.Search(len(d.numbered), func(i int) bool { return d.numbered[i].Version > version })]
}

func (d *directory) build() int64 {
	if len(d.numbered) == 0 {
		return 0
	}
	return d.numbered[len(d.numbered)-1].Version
}

// checkVersion refuses a version that is neither a migration's nor 0.
func (d *directory) checkVersion(version int64) error {
	if version != 0 && d.find(version) == nil {
		return fmt.Errorf("there is no version %d in %s: the highest is %d, and 0 is an empty database",
			version, d.src.Path("."), d.build())
	}
	return nil
}

// Numbering, Path and Identity implement [engine.Audited].
func (m *migration) Numbering() (version int64, name string) { return m.Version, m.Name }

func (m *migration) Path() string {
	if m.File == "" {
		return m.label()
	}
	return m.directory.src.Path(m.File)
}

func (m *migration) Identity() (engine.Identity, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.identity.Checksum != "" || m.Kind == layout.Go || m.replaced() {
		return m.identity, nil
	}
	text, err := m.directory.files.Text(m.File)
	if err == nil {
		m.identity = m.identify(layout.UpOf(text))
	}
	return m.identity, err
}
