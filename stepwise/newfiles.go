package stepwise

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"
	"unicode"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// NewFiles returns the names and the starting text of the files for a directory's
// next migration, and writes nothing. They follow the layout and the numbering
// that the directory has. An empty one starts with 0001_name.up.sql and
// 0001_name.down.sql. Migrate refuses the migration until its SQL is written.
func NewFiles(src source.Source, name string, now time.Time) (map[string]string, error) {
	return newFiles(src, name, now, false)
}

// NewTimestampedFiles is [NewFiles] with the time in UTC as the version, as in
// 20270102150405_name.up.sql, whatever the directory has used so far. Two branches
// then do not pick the same number. NewFiles keeps to that numbering afterwards.
func NewTimestampedFiles(src source.Source, name string, now time.Time) (map[string]string, error) {
	return newFiles(src, name, now, true)
}

func newFiles(src source.Source, name string, now time.Time, stamped bool) (map[string]string, error) {
	words := strings.FieldsFunc(strings.ToLower(name), func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c)
	})
	if len(words) == 0 {
		return nil, fmt.Errorf("%q will not do as a migration's name: use a few words, such as add_users", name)
	}
	set, err := configure(nil)
	if err != nil {
		return nil, err
	}
	// Names and annotations are the same on every backend.
	d, err := layout.List(src, engine.NewFiles(src, sqltext.Postgres, set.common), sqltext.Postgres)
	if errors.Is(err, fs.ErrNotExist) {
		d, err = &layout.Directory{}, nil
	}
	if err != nil {
		return nil, err
	}
	return d.Next(strings.Join(words, "_"), now, stamped)
}
