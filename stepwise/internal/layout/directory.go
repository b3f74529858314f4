package layout

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Directory knows the names of a directory's migrations, and reads a file only when
// asked about it. It is safe for concurrent use.
type Directory struct {
	// Numbered is in order of version, and Repeatable in order of name.
	Numbered, Repeatable []*Migration

	// Dotted is the first of Flyway's files whose version has several parts, if there is one.
	Dotted string

	src     source.Source
	files   *engine.Files
	dialect sqltext.Dialect

	// names are the files directly in the directory, and nested are those in its subfolders.
	names, nested []string

	// hasDates is set if sql-migrate's files are named after dates with dashes.
	hasDates bool

	isFlyway  bool
	isTern    func() bool
	atlasSums func() (map[string]string, error)
}

// List reads and checks the names of a directory's files.
func List(src source.Source, files *engine.Files, dialect sqltext.Dialect) (d *Directory, err error) {
	d = &Directory{src: src, files: files, dialect: dialect}
	d.isTern, d.atlasSums = sync.OnceValue(d.findTern), sync.OnceValues(d.checkAtlasSums)
	if d.names, d.nested, err = source.ListTree(src, "."); err != nil {
		return nil, err
	}
	all, err := d.parseNames()
	if err == nil {
		err = d.numberFlyway(all)
	}
	if err != nil {
		return nil, err
	}
	d.takeDates(all)

	var downs []*Migration
	d.Numbered = make([]*Migration, 0, len(all))
	for i := range all {
		switch m := &all[i]; {
		case m.Kind == Repeatable:
			d.Repeatable = append(d.Repeatable, m)
		case m.isDown:
			downs = append(downs, m)
		default:
			d.Numbered = append(d.Numbered, m)
		}
	}
	if d.isFlyway {
		slices.SortStableFunc(d.Repeatable, byDescription)
	}
	if err := d.order(); err != nil {
		return nil, err
	}
	return d, d.pair(downs)
}

func (d *Directory) parseNames() ([]Migration, error) {
	all, isAtlas := make([]Migration, 0, len(d.names)), d.has(atlasSumFile)
	var unused []string
	// Prisma and Diesel look only in folders, so a script may lie beside them.
	hasFolders := slices.ContainsFunc(d.nested, func(file string) bool {
		return isInOwnFolder(file) && leading(file, digits) != ""
	})
	for _, file := range slices.Concat(d.names, d.nested) {
		m, err := parseName(file)
		switch {
		case errors.Is(err, errMisnamed) && hasFolders && m.Written == "":
			continue
		case err != nil:
			return nil, source.Errorf(d.src.Path(file), 0, "%w", err)
		case m.Kind == 0 && strings.Contains(file, "/") && folderOf(file) != ternSnapshots:
			unused = append(unused, file)
		case m.Kind == SQL && m.Layout == Plain && isAtlas:
			m.Layout = Atlas
		}
		if m.Kind != 0 {
			all = append(all, m)
		}
	}
	return d.takeNested(all, unused, hasFolders || len(all) == 0)
}

// takeNested decides on the files whose meaning depends on the rest of the directory.
func (d *Directory) takeNested(all []Migration, unused []string, wantsFolders bool) ([]Migration, error) {
	of := func(layouts ...*Layout) func(Migration) bool {
		return func(m Migration) bool { return m.Kind == SQL && slices.Contains(layouts, m.Layout) }
	}
	flyway, other := slices.IndexFunc(all, of(Flyway)), slices.IndexFunc(all, of(Plain, Pair, Atlas, Prisma, Diesel))
	if flyway >= 0 && other >= 0 && strings.Contains(all[flyway].File, "/") {
		return nil, source.Errorf(d.src.Path(all[flyway].File), 0,
			"Flyway's files run from a subfolder only if the directory has no others, such as %s: %w",
			all[other].File, advice.Of("move it up, or start the subfolder's name with _"))
	}
	onlyFlywaysRepeatables := len(all) > 0 &&
		!slices.ContainsFunc(all, func(m Migration) bool { return !strings.HasPrefix(m.File, "R__") })
	if d.isFlyway = flyway >= 0 || onlyFlywaysRepeatables; d.isFlyway {
		if err := d.refuseLeftOutOfFlyway(slices.Concat(d.names, unused)); err != nil {
			return nil, err
		}
	}

	var rest []string
	for _, file := range unused {
		switch stem, isSQL := strings.CutSuffix(path.Base(file), ".sql"); {
		case d.isFlyway && isSQL && strings.HasPrefix(stem, "R__"):
			m, err := parseRepeatableName(stem)
			if err != nil || slices.ContainsFunc(all,
				func(other Migration) bool { return other.Version == m.Version }) {
				return nil, source.Errorf(d.src.Path(file), 0,
					"a repeatable file needs a name of its own, and has no down")
			}
			m.File = file
			all = append(all, m)
		case wantsFolders && isInOwnFolder(file):
			return nil, source.Errorf(d.src.Path(file), 0,
				"pawl needs a number for each of Prisma's or Diesel's folders: %w",
				advice.Of("start this one's name with one that keeps its place, or with _ if it is no migration"))
		default:
			rest = append(rest, file)
		}
	}
	if wantsFolders {
		if err := d.refuseFolderWithoutMigration(rest); err != nil {
			return nil, err
		}
	}
	return all, source.RefuseNested(d.src, ".", rest)
}

// refuseFolderWithoutMigration finds a numbered folder whose files all have names that no tool would run.
func (d *Directory) refuseFolderWithoutMigration(unused []string) error {
	hasMigration := map[string]bool{}
	for _, file := range d.nested {
		hasMigration[folderOf(file)] = hasMigration[folderOf(file)] || isInOwnFolder(file)
	}
	for _, file := range unused {
		if leading(file, digits) != "" && !hasMigration[folderOf(file)] {
			return source.Errorf(d.src.Path(file), 0,
				"this folder is named like a migration, and has no migration.sql or up.sql: %w",
				advice.Of("give its SQL one of those names, or start the folder's name with _"))
		}
	}
	return nil
}

// takeDates makes dates the versions of sql-migrate's files, since that tool runs the files of one
// year in order of name.
func (d *Directory) takeDates(all []Migration) {
	first := slices.IndexFunc(all, func(m Migration) bool {
		return m.Kind == SQL && len(m.Written) == len("2006") && m.File[len(m.Written)] == '-' &&
			dashedDate().MatchString(m.File)
	})
	if d.hasDates = first >= 0 && d.layoutOf(&all[first]) == SQLMigrate; d.hasDates {
		for i := range all {
			all[i].takeDate()
		}
	}
}

// order sorts the numbered migrations, and refuses them unless that is their own tool's order too.
func (d *Directory) order() error {
	const earliestTime, latestTime = 19700101000000, 99991231235959

	if slices.ContainsFunc(d.Numbered, func(m *Migration) bool { return m.Layout == Diesel }) {
		// Diesel sorts versions as text, without their dashes.
		slices.SortStableFunc(d.Numbered, func(a, b *Migration) int { return cmp.Compare(a.Digits(), b.Digits()) })
	}
	// The migrations are in order of name. Where the tool lets two have the same time, the later gets
	// the next number.
	mayShareTime := func(m *Migration) bool { return isInOwnFolder(m.File) || d.layoutOf(m) == SQLMigrate }
	for i, shared := 1, int64(0); i < len(d.Numbered); i++ {
		a, b := d.Numbered[i-1], d.Numbered[i]
		switch {
		case a.Version < b.Version:
			shared = 0
		case b.Version >= max(earliestTime, a.Version-shared) && b.Version < latestTime &&
			folderOf(a.File) != folderOf(b.File) && mayShareTime(a) && mayShareTime(b):
			b.Version, shared = a.Version+1, shared+1
		case a.Version > b.Version && a.Layout == b.Layout && a.Layout.sortsAsText:
			return d.refuseOrder(a, b, b.Layout)
		}
	}
	slices.SortStableFunc(d.Numbered, func(a, b *Migration) int { return cmp.Compare(a.Version, b.Version) })
	if err := d.checkFlywayBaselines(); err != nil {
		return err
	}
	for i := 1; i < len(d.Numbered); i++ {
		switch a, b := d.Numbered[i-1], d.Numbered[i]; {
		case a.Version == b.Version:
			return d.refuseDuplicate(a, b)
		case d.hasDates && bySQLMigratesOrder(a, b) > 0:
			return d.refuseOrder(b, a, SQLMigrate)
		}
	}
	return nil
}

// bySQLMigratesOrder goes by the digits that start a name, which for a date are its year, and then by the name.
func bySQLMigratesOrder(a, b *Migration) int {
	number := func(m *Migration) int64 {
		n, _ := strconv.ParseInt(leading(m.File, digits), 10, 64) // The name has been parsed.
		return n
	}
	return cmp.Or(cmp.Compare(number(a), number(b)), cmp.Compare(a.File, b.File))
}

func (d *Directory) refuseOrder(first, second *Migration, tool *Layout) error {
	paths := []string{d.src.Path(first.File), d.src.Path(second.File)}
	return source.About(fmt.Errorf(
		"%s and %s: %s runs these in this order, by name, and their numbers are the other way round: %w", paths[0],
		paths[1], tool.Name,
		advice.Of("renumber them in the order that they need, and use pawl baseline on the databases that have "+
			"run them")), paths...)
}

// pair gives each down to its up. A down in Go is paired when the migration is registered.
func (d *Directory) pair(downs []*Migration) error {
	byFolder := map[string]*Migration{}
	for _, m := range d.Numbered {
		if len(downs) > 0 && isInOwnFolder(m.File) {
			byFolder[folderOf(m.File)] = m
		}
	}
	for _, down := range downs {
		up := d.Find(down.Version)
		if isInOwnFolder(down.File) {
			up = byFolder[folderOf(down.File)]
		}
		hasItsName := func(m *Migration) bool { return m.Name == down.Name }
		switch {
		case up == nil || up.Kind != down.Kind:
			return source.Errorf(d.src.Path(down.File), 0, "there is no %s file that goes up to version %d: %w",
				map[Kind]string{SQL: "SQL", Go: "Go"}[down.Kind], down.Version,
				advice.Of("restore it, or remove this one"))
		case up.DownFile != "":
			return d.refuseDuplicate(&Migration{File: up.DownFile, Layout: down.Layout}, down)
		case !hasItsName(up) && slices.ContainsFunc(d.Numbered, hasItsName):
			return source.Errorf(d.src.Path(down.File), 0,
				"this has the version of %s, and the name of another migration: %w", up.File, advice.Of("rename it"))
		}
		up.DownFile = down.File
	}
	return nil
}

func (d *Directory) refuseDuplicate(a, b *Migration) error {
	paths := []string{d.src.Path(a.File), d.src.Path(b.File)}
	both := fmt.Sprintf("%s and %s both have version %d", paths[0], paths[1], b.Version)
	switch layout := d.layoutOf(b); {
	case layout == SQLMigrate || layout.sortsAsText:
		return source.About(fmt.Errorf("%s: %s runs them in order of name, and pawl needs a number for each: %w",
			both, layout.Name,
			advice.Of("renumber the second, and wherever it has run, rename it in that tool's table too")), paths...)
	case layout == Flyway:
		return source.About(fmt.Errorf("%s, which Flyway refuses too: %w", both,
			advice.Of("renumber the one that has not been released")),
			paths...)
	case layout == Plain || d.layoutOf(a) == Plain:
		if err := cmp.Or(refuseNamedLikeDown(d.src, a), refuseNamedLikeDown(d.src, b)); err != nil {
			return err
		}
	}
	return source.About(
		fmt.Errorf("%s: %w", both,
			advice.Of("if two branches took the same number, renumber the one that has not been released")), paths...,
	)
}

// Find returns the numbered migration of a version, or nil.
func (d *Directory) Find(version int64) *Migration {
	i, found := slices.BinarySearchFunc(d.Numbered, version, func(m *Migration, v int64) int {
		return cmp.Compare(m.Version, v)
	})
	if !found {
		return nil
	}
	return d.Numbered[i]
}

// VersionOf returns the version that a file of this name would have here.
func (d *Directory) VersionOf(file string) (version int64, ok bool) {
	m, err := parseName(file)
	switch {
	case err != nil || m.Kind != SQL:
		return 0, false
	case d.hasDates:
		m.takeDate()
	case d.Dotted != "":
		version, err = writeOut(m.Written)
		return version, err == nil
	}
	return m.Version, m.Layout != Flyway || len(partsOf(m.Written)) == 1
}

func (d *Directory) has(file string) bool {
	_, found := slices.BinarySearch(d.names, file)
	return found || slices.Contains(d.nested, file)
}

// layoutOf returns a migration's layout. It ignores a failure to read the file, which is reported
// when the file is to run.
func (d *Directory) layoutOf(m *Migration) *Layout {
	if m.Kind != SQL || m.Layout != Plain && m.Layout != Atlas {
		return m.Layout
	}
	text, _ := d.files.Text(m.File)
	return cmp.Or(outlineOf(text).layout, m.Layout)
}
