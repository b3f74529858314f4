package author

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/verify"
)

// Draft is a change to a directory of migrations that has been proved, and not yet made.
type Draft struct {
	// Files are to be written, in this order. There are none if nothing needs to change.
	Files []File `json:"files"`

	// Removed names the files that a squash replaces.
	Removed []string `json:"removed,omitempty"`

	// SQL is what the new migrations run, without their downs. A squash leaves it empty.
	SQL string `json:"sql"`

	// Notes are what the author must know before the release: what is lost, and what blocks.
	Notes []string `json:"notes,omitempty"`

	// Verified is what verify finds in the new migrations. It is nil if there are none, and for a squash.
	Verified *verify.Report `json:"verified,omitempty"`
}

// File is one file of a [Draft].
type File struct {
	// Name is the name within the directory, with slashes.
	Name string `json:"name"`
	Text string `json:"text"`

	// Replaces is set for a file that is there already, such as schema_all.sql.
	Replaces bool `json:"replaces,omitempty"`
}

// Write makes the change in the directory on disk. If it fails, it puts back what it had changed.
func (d *Draft) Write(dir string) (err error) {
	var undo []func() error
	var setAside []string
	defer func() {
		if err != nil {
			for _, step := range slices.Backward(undo) {
				err = errors.Join(err, step())
			}
		}
	}()

	outgoing := slices.Clone(d.Removed)
	for _, file := range d.Files {
		if file.Replaces {
			outgoing = append(outgoing, file.Name)
		}
	}
	for _, name := range outgoing {
		// A source passes over a dotfile, should a crash leave this one behind.
		path := filepath.Join(dir, filepath.FromSlash(name))
		aside := filepath.Join(filepath.Dir(path), ".pawl-"+rand.Text()[:8]+"-"+filepath.Base(path))
		if err := os.Rename(path, aside); err != nil {
			return err
		}
		undo, setAside = append(undo, func() error { return os.Rename(aside, path) }), append(setAside, aside)
	}
	for _, file := range d.Files {
		path := filepath.Join(dir, filepath.FromSlash(file.Name))
		if err := newfile.WithText(path, file.Text); err != nil {
			return err
		}
		undo = append(undo, func() error { return os.Remove(path) })
	}

	undo = nil
	for _, path := range setAside {
		err = errors.Join(err, os.Remove(path))
		if folder := filepath.Dir(path); folder != filepath.Clean(dir) {
			_ = os.Remove(folder) // A migration's own folder goes too, unless it holds something else.
		}
	}
	return err
}
