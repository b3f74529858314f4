package source

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/advice"
)

const leaveOutAdvice = "or start the subfolder's name with _ if it holds no migrations of this directory's"

// ListMigrations is like src.List, for a folder whose migrations are all directly in
// it. It is an error if a subfolder holds a SQL file that is named like a migration.
func ListMigrations(src Source, dir string) ([]string, error) {
	names, nested, err := ListTree(src, dir)
	if err != nil {
		return nil, err
	}
	return names, RefuseNested(src, dir, nested)
}

// ListTree returns what src.List does, and then the files in dir's subfolders, with
// their paths from dir. Folders whose names start with "." or "_" are not searched.
// A Source has subfolders only if its Open can open a folder, as an [fs.FS] does.
// It is an error if any of the files is a migration but for its extension, as 2_name.slq is.
func ListTree(src Source, dir string) (names, nested []string, err error) {
	if names, nested, err = listTree(src, dir, true); err != nil {
		return nil, nil, err
	}
	return names, nested, refuseWrongExtension(src, dir, slices.Concat(names, nested))
}

func listTree(src Source, dir string, followsLinks bool) (names, nested []string, err error) {
	names, entries, err := listFolder(src, dir)
	if err != nil {
		return nil, nil, err
	}
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_") || name == "lost+found" {
			continue
		}
		// A mounted volume has a link in the place of each folder.
		isLink := followsLinks && entry.Type()&fs.ModeSymlink != 0 && !IsSQL(name)
		if !entry.IsDir() && (!isLink || !isFolder(src, path.Join(dir, name))) {
			continue
		}
		inside, deeper, err := listTree(src, path.Join(dir, name), false)
		if err != nil && followsLinks {
			err = fmt.Errorf("%w: make it readable, %s", err, leaveOutAdvice)
		}
		if err != nil {
			return nil, nil, err
		}
		for _, file := range append(inside, deeper...) {
			nested = append(nested, name+"/"+file)
		}
	}
	return names, nested, nil
}

// listFolder reads a folder once if it can, since every start waits for this.
func listFolder(src Source, dir string) (names []string, entries []fs.DirEntry, err error) {
	if s, ok := src.(fsSource); ok {
		entries, err = s.entries(dir)
		return fileNames(entries), entries, err
	}
	entries, _ = fs.ReadDir(src, dir)
	names, err = src.List(dir)
	return names, entries, err
}

func isFolder(src Source, name string) bool {
	info, err := fs.Stat(src, name)
	return err == nil && info.IsDir()
}

// RefuseNested returns an error for the first of the nested files that is named like a
// migration. Pass it the files from [ListTree] that the policy does not use.
func RefuseNested(src Source, dir string, nested []string) error {
	for _, name := range nested {
		base, folder := path.Base(name), path.Base(path.Dir(name))
		if IsSQL(base) && base[0] != '_' && (isNamedLikeMigration(base) || isNumbered(folder)) {
			return Errorf(src.Path(path.Join(dir, name)), 0, "a migration in a subfolder would never run: %w",
				advice.Of("move it to %s, %s", src.Path(dir), leaveOutAdvice))
		}
	}
	return nil
}

// isNamedLikeMigration recognises 2_name, R_name, and Flyway's V2__name, U2__name and B2__name.
func isNamedLikeMigration(base string) bool {
	isFlyways := strings.ContainsAny(base[:1], "VUB") && isNumbered(base[1:]) && strings.Contains(base, "__")
	return isNumbered(base) || strings.HasPrefix(base, "R_") || isFlyways
}

func isNumbered(name string) bool { return name != "" && '0' <= name[0] && name[0] <= '9' }
