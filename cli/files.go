package cli

import (
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/cli/internal/screen"
	"github.com/pawlmigrate/pawl/internal/newfile"
)

// filesReport is the result of a verb that writes files.
type filesReport struct {
	Written []string `json:"written"`

	// Kept lists the files that were there already, and were left alone.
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
		if err := newfile.WithText(path, files[path]); err != nil {
			for _, written := range paths[:i] {
				_ = os.Remove(written)
			}
			return nil, err
		}
	}
	return &filesReport{Written: paths}, nil
}

// replace overwrites a file. It leaves the old file as it was unless the whole of the new one is written.
func replace(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// A source passes over a dotfile, should a crash leave this one behind.
	draft := filepath.Join(filepath.Dir(path), ".pawl-"+rand.Text())
	err := newfile.Create(draft, write)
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
