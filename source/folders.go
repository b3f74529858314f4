package source

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// ListMigrations is src.List for the folder that holds a policy's migrations. A
// policy does not look in subfolders, so it is an error if one holds a SQL file
// that is named like a migration. Folders whose names start with "." or "_" are
// not searched. Nor are those of a Source that is not from [FS] or [Dir].
func ListMigrations(src Source, dir string) ([]string, error) {
	s, ok := src.(fsSource)
	if !ok {
		return src.List(dir)
	}
	entries, err := s.entries(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		// A mounted volume has a link in the place of each folder.
		isLink := entry.Type()&fs.ModeSymlink != 0 && !IsSQL(entry.Name())
		if entry.IsDir() || isLink {
			if err := s.refuseMigrationsIn(path.Join(dir, entry.Name()), dir); err != nil {
				return nil, err
			}
		}
	}
	return fileNames(entries), nil
}

func (s fsSource) refuseMigrationsIn(folder, dir string) error {
	const advice = "or start the subfolder's name with _ if it holds no migrations of this directory's"
	root := s.within(folder)
	return fs.WalkDir(s.files, root, func(name string, entry fs.DirEntry, err error) error {
		base, shown := path.Base(name), s.Path(folder+name[len(root):])
		isLeftOut := strings.HasPrefix(base, ".") || strings.HasPrefix(base, "_") || base == "lost+found"
		switch {
		case entry == nil: // A link that leads nowhere.
		case isLeftOut && entry.IsDir():
			return fs.SkipDir
		case err != nil:
			return fmt.Errorf("%s: %w: make it readable, %s", shown, withoutPath(err), advice)
		case isLeftOut || entry.IsDir() || !IsSQL(base):
		case isNumbered(base) || strings.HasPrefix(base, "R_") || isNumbered(path.Base(path.Dir(name))):
			return fmt.Errorf("%s: a migration in a subfolder would never run: move it to %s, %s",
				shown, s.Path(dir), advice)
		}
		return nil
	})
}

func isNumbered(name string) bool { return name != "" && '0' <= name[0] && name[0] <= '9' }
