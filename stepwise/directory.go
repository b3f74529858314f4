package stepwise

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sort"
	"sync"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
)

// directory is a build's migrations. It knows their names, and reads a file only
// when asked about it. It is safe for concurrent use.
type directory struct {
	src     source.Source
	files   *engine.Files
	backend driver.Backend

	// numbered is in order of version, and repeatable in order of name.
	numbered   []*migration
	repeatable []*migration

	// squash is nil unless the first file replaces several.
	squash *engine.Squash

	isTern func() bool
}

type migration struct {
	fileName

	// file is empty for a migration that is only registered with WithGo.
	file      string
	downFile  string
	functions *functions

	directory *directory

	// mu keeps two readers of a large file from both holding it in memory.
	mu       sync.Mutex
	identity engine.Identity
}

// label is what events and summaries call the migration.
func (m *migration) label() string {
	if m.file == "" {
		return fmt.Sprintf("%d_%s (Go)", m.version, m.name)
	}
	return m.file
}

func listDirectory(src source.Source, backend driver.Backend, config engine.Config) (*directory, error) {
	files, err := source.ListMigrations(src, ".")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: name the directory that holds the migrations", err)
	} else if err != nil {
		return nil, err
	}
	d := &directory{src: src, files: engine.NewFiles(src, backend.Dialect, config), backend: backend}
	d.numbered, d.isTern = make([]*migration, 0, len(files)), sync.OnceValue(d.findTern)
	var downs []*migration
	all := make([]migration, len(files))
	for i, file := range files {
		m := &all[i]
		if m.fileName, err = parseName(file); err != nil {
			return nil, fmt.Errorf("%s: %w", src.Path(file), err)
		}
		switch m.file, m.directory = file, d; m.role {
		case wholeFile, upFile, goFile:
			d.numbered = append(d.numbered, m)
		case downFile:
			downs = append(downs, m)
		case repeatableFile:
			d.repeatable = append(d.repeatable, m)
		case ignoredFile:
		}
	}

	slices.SortStableFunc(d.numbered, func(a, b *migration) int { return cmp.Compare(a.version, b.version) })
	for i := 1; i < len(d.numbered); i++ {
		if a, b := d.numbered[i-1], d.numbered[i]; a.version == b.version {
			return nil, d.duplicate(a.file, b)
		}
	}
	for _, down := range downs {
		hasItsName := func(m *migration) bool { return m.name == down.name }
		switch up := d.find(down.version); {
		case up == nil || up.role == goFile:
			return nil, fmt.Errorf("%s: there is no SQL file that goes up to version %d: restore it, or remove this one", src.Path(down.file), down.version)
		case up.downFile != "":
			return nil, d.duplicate(up.downFile, down)
		case !hasItsName(up) && slices.ContainsFunc(d.numbered, hasItsName):
			return nil, fmt.Errorf("%s: this has the version of %s, and the name of another migration: rename it",
				down.Path(), up.file)
		default:
			up.downFile = down.file
		}
	}
	return d, d.expandSquash()
}

func (d *directory) duplicate(first string, second *migration) error {
	return fmt.Errorf("%s and %s both have version %d: if two branches took the same number, renumber the one that has not been released",
		d.src.Path(first), d.src.Path(second.file), second.version)
}

func (d *directory) register(added *functions) error {
	switch i, found := d.search(added.version); {
	case added.run[up] == nil:
		return errors.New("it has no up function: give WithGo one")
	case added.version < 0:
		return errors.New("a version cannot be negative")
	case found && d.squash != nil && added.version <= d.squash.Through():
		// The squashed file has taken its place, which the program may not have been told yet.
	case !found:
		name := fileName{role: goFile, version: added.version, name: added.name}
		d.numbered = slices.Insert(d.numbered, i, &migration{fileName: name, functions: added, directory: d})
	case d.numbered[i].role == goFile && d.numbered[i].functions == nil:
		d.numbered[i].functions = added
	default:
		return fmt.Errorf("%s has that version too: renumber the one that has not been released", d.numbered[i].Path())
	}
	return nil
}

func (d *directory) search(version int64) (int, bool) {
	return slices.BinarySearchFunc(d.numbered, version, func(m *migration, v int64) int { return cmp.Compare(m.version, v) })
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
	return d.numbered[:sort.Search(len(d.numbered), func(i int) bool { return d.numbered[i].version > version })]
}

func (d *directory) build() int64 {
	if len(d.numbered) == 0 {
		return 0
	}
	return d.numbered[len(d.numbered)-1].version
}

// checkVersion refuses a version that is neither a migration's nor 0.
func (d *directory) checkVersion(version int64) error {
	if version != 0 && d.find(version) == nil {
		return fmt.Errorf("there is no version %d in %s: the highest is %d, and 0 is an empty database", version, d.src.Path("."), d.build())
	}
	return nil
}

// Numbering, Path and Identity implement [engine.Audited].
func (m *migration) Numbering() (version int64, name string) { return m.version, m.name }

func (m *migration) Path() string {
	if m.file == "" {
		return m.label()
	}
	return m.directory.src.Path(m.file)
}

func (m *migration) Identity() (engine.Identity, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.identity.Checksum != "" || m.role == goFile || m.replaced() {
		return m.identity, nil
	}
	text, err := m.directory.files.Text(m.file)
	if err == nil {
		// This covers the up alone, so that a down can be fixed after its release.
		m.identity = m.identify(text[:outlineOf(text).upEnd])
	}
	return m.identity, err
}
