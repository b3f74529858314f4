package author

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/source"
)

// files is a directory in memory: the text of each file, by its name.
type files map[string]string

func (f files) source() source.Source { return source.Memory(f.sealed()) }

// sealed returns the files with atlas.sum brought up to date, if there is one. Each entry
// in it is the SHA-256 of the names and texts of the files up to that one. Its first line
// is the SHA-256 of all the entries.
func (f files) sealed() files {
	const sumFile = "atlas.sum"
	if _, found := f[sumFile]; !found {
		return f
	}
	var entries strings.Builder
	running, total := sha256.New(), sha256.New()
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if path.Ext(name) != ".sql" || path.Dir(name) != "." {
			continue
		}
		if running.Write([]byte(name)); strings.HasPrefix(f[name], "-- atlas:sum ignore") {
			continue
		}
		running.Write([]byte(f[name]))
		sum := base64.StdEncoding.EncodeToString(running.Sum(nil))
		total.Write([]byte(name + sum))
		fmt.Fprintf(&entries, "%s h1:%s\n", name, sum)
	}
	return f.with(files{sumFile: "h1:" + base64.StdEncoding.EncodeToString(total.Sum(nil)) + "\n" + entries.String()})
}

func (f files) with(more files) files {
	all := files{}
	maps.Copy(all, f)
	maps.Copy(all, more)
	return all
}

// copyFiles reads the files of a directory that a policy may look at.
func copyFiles(src source.Source) (files, error) {
	names, nested, err := source.ListTree(src, ".")
	if err != nil {
		return nil, err
	}
	copied := files{}
	for _, name := range slices.Concat(names, nested) {
		if !source.IsSQL(name) && !slices.Contains([]string{".go", ".sum", ".toml", ".conf"}, path.Ext(name)) {
			continue
		}
		text, err := fs.ReadFile(src, name)
		if err != nil {
			return nil, err
		}
		copied[name] = string(text)
	}
	return copied, nil
}

// changedSince returns the files that are new or have another text, in order of name.
func (f files) changedSince(old files) (changed []File) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if text, existed := old[name]; !existed || text != f[name] {
			changed = append(changed, File{Name: name, Text: f[name], Replaces: existed})
		}
	}
	return changed
}
