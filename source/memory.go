package source

import (
	"path"
	"testing/fstest"
)

// Memory returns a source of the given files, for SQL that a program keeps in
// strings. It maps each name, such as "migrations/002.sql", to the file's text.
func Memory(files map[string]string) Source {
	tree := make(fstest.MapFS, len(files))
	for name, text := range files {
		tree[path.Clean("/" + name)[1:]] = &fstest.MapFile{Data: []byte(text)}
	}
	return FS(tree, ".")
}
