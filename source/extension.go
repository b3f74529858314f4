package source

import (
	"path"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/internal/advice"
)

// IsSQL reports whether a file claims to be SQL. It ignores letter case, so
// that a policy refuses 0002_a.SQL by name and does not pass it over.
func IsSQL(name string) bool {
	return strings.EqualFold(path.Ext(name), ".sql")
}

// refuseWrongExtension finds a file in dir or its subfolders that is meant as a migration, and that every
// policy would pass over.
func refuseWrongExtension(src Source, dir string, names []string) error {
	for _, name := range names {
		if IsSQL(name) || !hasMigrationsStem(name) || !isMeantAsSQL(strings.ToLower(path.Base(name))) {
			continue
		}
		if file := path.Join(dir, name); !isFolder(src, file) {
			return Errorf(src.Path(file), 0, "misnamed, so it would never run: %w",
				advice.Of("end its name in .sql, or start it with _ if it is no migration"))
		}
	}
	return nil
}

// hasMigrationsStem reports whether a file would be taken for a migration, or refused as a misplaced one, if
// it ended in .sql. A file with no extension is usually a README or a script, so neither a numbered folder nor
// the name "up" is enough for it without the other.
func hasMigrationsStem(name string) bool {
	folder, base := path.Split(name)
	stem, _, hasExtension := strings.Cut(base, ".")
	fillsFolder := folder != "" && slices.Contains([]string{"up", "down", "migration"}, stem)
	inNumberedFolder := base[0] != '_' && isNumbered(path.Base(folder))
	return isNamedLikeMigration(base) || isNumbered(strings.TrimPrefix(base, "V")) ||
		fillsFolder && inNumberedFolder || hasExtension && (fillsFolder || inNumberedFolder)
}

var slipsForSQL = []string{"", ".", ".slq", ".qsl", ".sq", ".sl", ".ql", ".sqll", ".sql "}

// isMeantAsSQL recognises 1_name, 1_name.slq, 1_name.pgsql, the 1_name.sql.txt that Notepad saves, and 1_name.up.ddl,
// which golang-migrate would run whatever its extension. An editor's copy of a .sql or a .go file is not one, nor
// are notes.
func isMeantAsSQL(name string) bool {
	extension := path.Ext(name)
	inner := path.Ext(strings.TrimSuffix(name, extension))
	isDirection := func(part string) bool { return part == ".up" || part == ".down" }
	switch {
	case slices.Contains(slipsForSQL, extension), inner == ".sql" && extension == ".txt":
		return true
	case strings.HasPrefix(extension, ".sql"), strings.HasPrefix(extension, ".go"), extension == ".md":
		return false
	}
	return strings.Contains(extension, "sql") || isDirection(extension) || isDirection(inner)
}
