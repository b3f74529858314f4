package engine

import (
	"hash/maphash"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// keepParsed is how much SQL a policy keeps in memory between checking a file
// and sending it. Files past that are read again when their turn comes.
const keepParsed = 2 << 20

// Files reads a policy's files in one dialect, within the configured size.
type Files struct {
	src     source.Source
	dialect sqltext.Dialect
	maxSize int64
	marker  driver.Marker
	kept    atomic.Int64

	vars      sqltext.Vars
	expanders map[string]Expander

	// pasted has the paths of the files whose text may hold the values of variables.
	pasted sync.Map
}

// NewFiles returns a reader for the files of src. It reads nothing yet.
func NewFiles(src source.Source, dialect sqltext.Dialect, config Config) *Files {
	return &Files{src: src, dialect: dialect, maxSize: config.maxFileSize, vars: config.vars, expanders: config.expanders}
}

// Text returns a file's text. See [source.ReadText].
func (f *Files) Text(name string) (string, error) {
	return source.ReadText(f.src, name, f.maxSize)
}

// Migration returns the migration that a file holds, without reading it. The
// name is what the version table will call it.
func (f *Files) Migration(version int64, name, file string) *Migration {
	return &Migration{Version: version, Name: name, File: file, files: f}
}

// Hold returns the statements of a script that has been checked, for sending. It keeps them in memory
// until the files held so far grow too large. Beyond that, each pass over the statements gets the text
// from readAgain, fails if the text has changed, and parses it a statement at a time.
func (f *Files) Hold(
	script *sqltext.Script, text string, readAgain func() (string, error),
) iter.Seq2[sqltext.Statement, error] {
	if f.kept.Add(int64(len(text))) <= keepParsed {
		return driver.Statements(script.Statements...)
	}
	f.kept.Add(-int64(len(text)))

	seed := maphash.MakeSeed()
	path, checked := script.File, maphash.String(seed, text)
	return func(yield func(sqltext.Statement, error) bool) {
		text, err := readAgain()
		if err == nil && maphash.String(seed, text) != checked {
			err = source.Errorf(path, 0, "the file changed after it was checked: start again")
		}
		if err != nil {
			yield(sqltext.Statement{}, err)
			return
		}
		f.statements(path, text)(yield)
	}
}
