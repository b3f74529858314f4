package stepwise

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/source"
)

// NewFiles returns the names and the starting text of the files for a directory's
// next migration, and writes nothing. They follow the layout and the numbering
// that the directory has. An empty one starts with 0001_name.up.sql and
// 0001_name.down.sql. Migrate refuses the migration until its SQL is written.
func NewFiles(src source.Source, name string, now time.Time) (map[string]string, error) {
	words := strings.FieldsFunc(strings.ToLower(name), func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) })
	if len(words) == 0 {
		return nil, fmt.Errorf("%q will not do as a migration's name: use a few words, such as add_users", name)
	}
	set, err := configure(nil)
	if err != nil {
		return nil, err
	}
	// Names and annotations are the same on every backend.
	d, err := listDirectory(src, driver.Backend{}, set.common)
	if errors.Is(err, fs.ErrNotExist) {
		d, err = &directory{}, nil
	}
	if err != nil {
		return nil, err
	}
	if d.build() == math.MaxInt64 {
		return nil, fmt.Errorf("%s has the highest version that there can be: renumber it", d.find(d.build()).Path())
	}

	const text = engine.Scaffold + "\n"
	stem := d.nextVersion(now.UTC()) + "_" + strings.Join(words, "_")
	pair := map[string]string{stem + ".up.sql": text, stem + ".down.sql": text}
	for _, m := range slices.Backward(d.numbered) {
		if m.role == upFile || m.downFile != "" {
			return pair, nil
		}
		switch d.layoutOf(m) {
		case gooseLayout:
			return map[string]string{stem + ".sql": "-- +goose Up\n" + text + "\n-- +goose Down\n" + text}, nil
		case dbmateLayout:
			return map[string]string{stem + ".sql": "-- migrate:up\n" + text + "\n-- migrate:down\n" + text}, nil
		case ternLayout:
			return map[string]string{stem + ".sql": text + "\n" + ternSeparator + "\n\n" + text}, nil
		case plainLayout:
		}
	}
	if len(d.numbered) == 0 {
		return pair, nil
	}
	return map[string]string{stem + ".sql": text}, nil
}

// nextVersion is the time, in the form that the last version has it, or else the
// next number. Either way it is above the last.
func (d *directory) nextVersion(now time.Time) string {
	if len(d.numbered) == 0 {
		return "0001"
	}
	last := d.numbered[len(d.numbered)-1]
	next := last.version + 1
	const stamp = "20060102150405"
	switch form := stamp[:min(len(last.digits), len(stamp))]; {
	case len(form) >= len("20060102") && len(form)%2 == 0 && isTime(form, last.digits):
		asNumber, _ := strconv.ParseInt(now.Format(form), 10, 64)
		next = max(next, asNumber)
	case len(last.digits) == 10 && last.digits[0] != '0':
		next = max(next, now.Unix())
	}
	return fmt.Sprintf("%0*d", len(last.digits), next)
}

func isTime(form, digits string) bool {
	t, err := time.Parse(form, digits)
	return err == nil && t.Year() >= 1970
}
