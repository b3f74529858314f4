package engine

import (
	"fmt"
	"hash/maphash"
	"iter"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

// Scaffold is the comment that pawl new writes into a file. A file that has it
// and no statement was forgotten, and is refused.
const Scaffold = "-- Write the migration here."

// keepParsed is how much SQL a policy keeps in memory between checking a file
// and sending it. Files past that are read again when their turn comes.
const keepParsed = 8 << 20

// Files reads a policy's files in one dialect, within the configured size.
type Files struct {
	src     source.Source
	dialect sqltext.Dialect
	maxSize int64
	kept    atomic.Int64
}

// NewFiles reads nothing yet.
func NewFiles(src source.Source, dialect sqltext.Dialect, config Config) *Files {
	return &Files{src: src, dialect: dialect, maxSize: config.maxFileSize}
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

// Migration is a file that runs within a transaction. It is read only when
// needed, and is safe for concurrent use.
type Migration struct {
	Version int64
	Name    string

	// File is the name within the source.
	File string

	files    *Files
	mu       sync.Mutex
	checksum string
	prepared *Prepared
}

// Prepared is a migration that has been checked and can run.
type Prepared struct {
	Step   driver.Step
	Record driver.Record
}

// Path is how messages name the file.
func (m *Migration) Path() string { return m.files.src.Path(m.File) }

// Checksum returns the file's. See [sqltext.Dialect.Checksum].
func (m *Migration) Checksum() (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.checksum == "" {
		text, err := m.files.Text(m.File)
		if err != nil {
			return "", err
		}
		m.checksum = m.files.dialect.Checksum(text)
	}
	return m.checksum, nil
}

// Prepare checks the whole file, so that a fault in it is found before anything runs.
func (m *Migration) Prepare() (Prepared, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.prepared != nil {
		return *m.prepared, nil
	}

	text, err := m.files.Text(m.File)
	if err != nil {
		return Prepared{}, err
	}
	statements, minBuild, err := m.parse(text)
	if err != nil {
		return Prepared{}, err
	}
	m.checksum = m.files.dialect.Checksum(text)
	m.prepared = &Prepared{
		Step:   driver.Step{Name: m.File, Version: m.Version, Statements: driver.Statements(statements...)},
		Record: driver.Record{Version: m.Version, Name: m.Name, Checksum: m.checksum, MinBuild: minBuild},
	}
	if m.files.kept.Add(int64(len(text))) > keepParsed {
		m.prepared.Step.Statements = m.readAgain(text)
	}
	return *m.prepared, nil
}

func (m *Migration) parse(text string) (statements []sqltext.Statement, minBuild int64, err error) {
	script, err := m.files.dialect.Parse(m.Path(), text)
	if err != nil {
		return nil, 0, err
	}
	if statements, err = script.InOneTransaction(); err != nil {
		return nil, 0, err
	}
	if minBuild, err = script.MinBuild(); err != nil {
		return nil, 0, err
	}
	switch {
	case minBuild > m.Version:
		return nil, 0, fmt.Errorf("%s: pawl:min-build %d would shut out the build that brings this migration: it can be %d at most", m.Path(), minBuild, m.Version)
	case len(statements) == 0 && (strings.TrimSpace(text) == "" || strings.Contains(text, Scaffold)):
		return nil, 0, fmt.Errorf("%s: the migration is empty: write its SQL, or, if it only marks a release, make it a comment that says so", m.Path())
	}
	return statements, minBuild, nil
}

func (m *Migration) readAgain(checked string) iter.Seq2[sqltext.Statement, error] {
	seed := maphash.MakeSeed()
	hash := maphash.String(seed, checked)
	return func(yield func(sqltext.Statement, error) bool) {
		var statements []sqltext.Statement
		text, err := m.files.Text(m.File)
		if err == nil && maphash.String(seed, text) != hash {
			err = fmt.Errorf("%s: the file changed after it was checked: start again", m.Path())
		}
		if err == nil {
			statements, _, err = m.parse(text)
		}
		if err != nil {
			yield(sqltext.Statement{}, err)
			return
		}
		driver.Statements(statements...)(yield)
	}
}

// MinBuildNote is the entry for [Work].Notes of a migration that shuts out older builds.
func MinBuildNote(file string, minBuild int64) string {
	return fmt.Sprintf("%s shuts out builds older than version %d: once it is applied they will not start, and any that still run may fail.", file, minBuild)
}
