// Package source is where migrations come from: files embedded in the program
// ([FS]), a directory on disk ([Dir]), strings ([Memory]), or any other [Source].
//
// An application passes one of those to a policy. The rest of this package is for the author of
// a policy: [ListMigrations] and [ReadText] read a source, and a [FileError] points at a file.
package source

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

// Source is a directory of files. Names are relative to it and use slashes. It
// is safe for concurrent use.
type Source interface {
	// List returns the sorted names of the files directly in dir, which is "."
	// for the source itself. It leaves out folders and dotfiles. If there is no
	// such dir the error wraps [fs.ErrNotExist].
	List(dir string) ([]string, error)

	// Open opens a file as it is stored. [ReadText] gives its text.
	Open(name string) (fs.File, error)

	// Path is how messages name a file, so that a person can find it.
	Path(name string) string
}

// FS returns the source that is dir within files, usually an embed.FS.
func FS(files fs.FS, dir string) Source {
	return fsSource{files: files, root: path.Clean(dir)}
}

// Dir returns the source that is a directory on disk.
func Dir(dir string) Source {
	dir = filepath.Clean(dir)
	return fsSource{files: os.DirFS(dir), root: ".", onDisk: dir}
}

type fsSource struct {
	files  fs.FS
	root   string
	onDisk string
}

func (s fsSource) List(dir string) ([]string, error) {
	entries, err := s.entries(dir)
	if err != nil {
		return nil, err
	}
	return fileNames(entries), nil
}

func (s fsSource) entries(dir string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(s.files, s.within(dir))
	if err != nil {
		return nil, fmt.Errorf("read the directory %s: %w", s.Path(dir), withoutPath(err))
	}
	return entries, nil
}

func fileNames(entries []fs.DirEntry) []string {
	names := make([]string, 0, len(entries))
	for _, entry := range entries {
		if name := entry.Name(); !entry.IsDir() && !strings.HasPrefix(name, ".") {
			names = append(names, name)
		}
	}
	return names
}

func (s fsSource) Open(name string) (fs.File, error) {
	if s.onDisk != "" && fs.ValidPath(name) {
		// O_NONBLOCK saves four system calls for each file, and avoids waiting on a named pipe.
		return os.OpenFile(s.Path(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}
	return s.files.Open(s.within(name))
}

func (s fsSource) Path(name string) string {
	if s.onDisk != "" {
		return filepath.Join(s.onDisk, filepath.FromSlash(name))
	}
	return s.within(name)
}

func (s fsSource) within(name string) string {
	switch {
	case s.root == ".":
		return name
	case name == ".":
		return s.root
	}
	return s.root + "/" + name
}

// withoutPath drops the file system's own name for a file, which is relative to
// a root that the reader does not know.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
