package sqlqueue

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/source"
)

// load returns the migrations, so that version n is at index n-1.
func load(src source.Source, files *engine.Files) (_ []*engine.Migration, squash *engine.Squash, _ error) {
	names, err := source.ListMigrations(src, ".")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("%w: name the directory that holds 0001_name.sql", err)
	} else if err != nil {
		return nil, nil, err
	}
	migrations := make([]*engine.Migration, 0, len(names))
	for _, file := range names {
		if !source.IsSQL(file) {
			continue
		}
		version, name, ok := parseName(file)
		next := int64(len(migrations) + 1)
		if next == 1 {
			if squash, err = files.Squash(version, name, file); err != nil {
				return nil, nil, err
			} else if squash != nil && int64(len(squash.Replaced)) == version {
				migrations = files.Squashed(squash, file)
				continue
			}
		}
		switch {
		case !ok:
			return nil, nil, source.Errorf(src.Path(file), 0, "misnamed: %w",
				advice.Of("call it NNNN_short_name.sql, with four digits from 0001 and then lowercase letters, "+
					"digits and underscores"))
		case version < next:
			return nil, nil, source.About(fmt.Errorf("%s and %s both have version %d: %w",
				migrations[version-1].Path(), src.Path(file), version,
				advice.Of("if two branches took the same number, renumber the one that has not been released")),
				migrations[version-1].Path(), src.Path(file))
		case version > next:
			return nil, nil, source.Errorf(src.Path(file), 0,
				"there is a gap before it, as no file has version %04d: %w", next,
				advice.Of("restore that file, or renumber this one"))
		}
		migrations = append(migrations, files.Migration(version, name, file))
	}
	if len(migrations) == 0 {
		return nil, nil, fmt.Errorf("the directory %s has %w: add 0001_name.sql, or name the directory that holds it",
			src.Path("."), engine.ErrNoMigrations)
	}
	return migrations, squash, nil
}

// refuseDown stops a file that is named as the down of an earlier one.
func refuseDown(m *engine.Migration, earlier []*engine.Migration) error {
	stem, found := strings.CutSuffix(m.Name, "_down")
	for i := 0; found && i < len(earlier); i++ {
		if strings.TrimSuffix(earlier[i].Name, "_up") == stem {
			return source.Errorf(m.Path(), 0, "this is named as the down of %s, and sqlqueue has no downs: %w",
				earlier[i].File, advice.Of("remove it, or rename it if it is meant to run"))
		}
	}
	return nil
}

// parseName avoids a regular expression, which would cost more than the rest
// of a start with nothing to do.
func parseName(file string) (version int64, name string, ok bool) {
	stem, isSQL := strings.CutSuffix(file, ".sql")
	digits, name, _ := strings.Cut(stem, "_")
	number, err := strconv.ParseUint(digits, 10, 16)
	if !isSQL || len(digits) != 4 || err != nil || number == 0 || name == "" {
		return 0, "", false
	}
	for _, c := range []byte(name) {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '_' {
			return 0, "", false
		}
	}
	return int64(number), name, true
}
