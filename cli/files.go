package cli

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
)

// filesReport is the result of a verb that writes files.
type filesReport struct {
	Written []string `json:"written"`

	// Kept were there already, and were left alone.
	Kept []string `json:"kept,omitempty"`

	advice string
}

func (r *filesReport) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, path := range r.Written {
		fmt.Fprintln(&text, "Wrote", screen.Printable(path))
	}
	for _, path := range r.Kept {
		fmt.Fprintf(&text, "Kept %s, which was there already\n", screen.Printable(path))
	}
	if r.advice != "" {
		fmt.Fprintln(&text, screen.Printable(r.advice))
	}
	return writeString(w, text.String())
}

// createAll writes all of the files, which are named by their paths, or none.
// It never overwrites one.
func createAll(files map[string]string) (*filesReport, error) {
	paths := slices.Sorted(maps.Keys(files))
	for i, path := range paths {
		if err := create(path, func(w io.Writer) error { return writeString(w, files[path]) }); err != nil {
			for _, written := range paths[:i] {
				_ = os.Remove(written)
			}
			return nil, err
		}
	}
	return &filesReport{Written: paths}, nil
}

func create(path string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and is never overwritten", path)
	} else if err != nil {
		return err
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

// replace leaves the old file as it was unless the whole of the new one is written.
func replace(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// A source passes over a dotfile, should a crash leave this one behind.
	draft := filepath.Join(filepath.Dir(path), ".pawl-"+rand.Text())
	err := create(draft, write)
	if err != nil {
		return err
	}
	if old, statErr := os.Stat(path); statErr == nil {
		err = os.Chmod(draft, old.Mode().Perm())
	}
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}

func writeString(w io.Writer, text string) error {
	_, err := io.WriteString(w, text)
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
