// Package memfs is a directory in memory that costs what an embed.FS does: a
// sorted list, a binary search to open a file, and a copy to read one.
// fstest.MapFS sorts its names on every listing, which would swamp a short start.
package memfs

import (
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"
)

// FS is one directory with no folders in it.
type FS struct{ entries []entry }

// New returns a directory of the given files, which map names to texts.
func New(files map[string]string) FS {
	entries := make([]entry, 0, len(files))
	for name, text := range files {
		entries = append(entries, entry{name, text})
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
	return FS{entries}
}

var root = &entry{name: "."}

func (f FS) find(name string) (*entry, error) {
	i, found := slices.BinarySearchFunc(f.entries, name, func(e entry, name string) int {
		return strings.Compare(e.name, name)
	})
	if !fs.ValidPath(name) || !found {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return &f.entries[i], nil
}

// Open implements [fs.FS].
func (f FS) Open(name string) (fs.File, error) {
	if name == root.name {
		return &openDir{openFile{entry: root}, f.entries}, nil
	}
	found, err := f.find(name)
	if err != nil {
		return nil, err
	}
	return &openFile{found, *strings.NewReader(found.text)}, nil
}

// ReadFile implements [fs.ReadFileFS].
func (f FS) ReadFile(name string) ([]byte, error) {
	found, err := f.find(name)
	if err != nil {
		return nil, err
	}
	return []byte(found.text), nil
}

// ReadDir implements [fs.ReadDirFS].
func (f FS) ReadDir(name string) ([]fs.DirEntry, error) {
	if name != root.name {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return (&openDir{unread: f.entries}).ReadDir(-1)
}

type entry struct{ name, text string }

func (e *entry) Name() string               { return e.name }
func (e *entry) Size() int64                { return int64(len(e.text)) }
func (e *entry) ModTime() time.Time         { return time.Time{} }
func (e *entry) IsDir() bool                { return e == root }
func (e *entry) Sys() any                   { return nil }
func (e *entry) Type() fs.FileMode          { return e.Mode().Type() }
func (e *entry) Info() (fs.FileInfo, error) { return e, nil }

func (e *entry) Mode() fs.FileMode {
	if e.IsDir() {
		return fs.ModeDir | 0o555
	}
	return 0o444
}

type openFile struct {
	entry  *entry
	reader strings.Reader
}

func (f *openFile) Stat() (fs.FileInfo, error) { return f.entry, nil }
func (f *openFile) Read(p []byte) (int, error) { return f.reader.Read(p) }
func (f *openFile) Close() error               { return nil }

type openDir struct {
	openFile
	unread []entry
}

func (d *openDir) ReadDir(n int) ([]fs.DirEntry, error) {
	if n > 0 && len(d.unread) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(d.unread) {
		n = len(d.unread)
	}
	list := make([]fs.DirEntry, n)
	for i := range list {
		list[i] = &d.unread[i]
	}
	d.unread = d.unread[n:]
	return list, nil
}
