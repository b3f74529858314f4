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

// Draft is a change to a directory of migrations. It has been tested on scratch
// databases, and is not yet written to disk.
type Draft struct {
	// Files are the files to write, in order. The list is empty if nothing needs to change.
	Files []File `json:"files"`

	// Removed names the files that a squash replaces.
	Removed []string `json:"removed,omitempty"`

	// SQL is the SQL of the new migrations, without their downs. It is empty for a squash.
	SQL string `json:"sql"`

	// Notes tell the author what to know before the release: which data is lost, and which
	// statements block a table.
	Notes []string `json:"notes,omitempty"`

	// OtherRows names the tables in which an upgrade under mapbroker leaves other rows than a fresh
	// install. The draft has no statement for those, since operators may have changed the rows.
	OtherRows []string `json:"other_rows,omitempty"`

	// Verified is the report of package verify on the new migrations. It is nil if there are
	// no new migrations, and for a squash.
	Verified *verify.Report `json:"verified,omitempty"`
}

// File is one file of a [Draft].
type File struct {
	// Name is the file's path within the directory, with forward slashes.
	Name string `json:"name"`
	Text string `json:"text"`

	// Replaces is set if the file already exists, as schema_all.sql may.
	Replaces bool `json:"replaces,omitempty"`
}

// Write applies the draft to the directory on disk. If it fails, it restores the files
// that it had changed.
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
		// The name starts with a dot, so that sources ignore the file if a crash leaves it behind.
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
