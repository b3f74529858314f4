package engine

import (
	"iter"
	"strings"
	"sync"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/sqltext"
)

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
	script, minBuild, err := m.check(text)
	if err != nil {
		return Prepared{}, err
	}
	m.checksum = m.files.dialect.Checksum(text)
	statements := m.files.Hold(script, text, func() (string, error) { return m.files.Text(m.File) })
	m.prepared = &Prepared{
		Record: driver.Record{Version: m.Version, Name: m.Name, Checksum: m.checksum, MinBuild: minBuild},
		Step:   driver.Step{Name: m.File, Version: m.Version, Statements: withoutWrapper(statements)},
	}
	return *m.prepared, nil
}

func (m *Migration) check(text string) (script *sqltext.Script, minBuild int64, err error) {
	if script, err = m.files.dialect.Parse(m.Path(), text); err != nil {
		return nil, 0, err
	}
	statements, err := script.InOneTransaction()
	if err != nil {
		return nil, 0, err
	}
	if len(statements) == 0 && (strings.TrimSpace(text) == "" || strings.Contains(text, Scaffold)) {
		return nil, 0, EmptyMigration(m.Path())
	}
	minBuild, err = DeclaredMinBuild(script, m.Version)
	return script, minBuild, err
}

// withoutWrapper leaves out the BEGIN and COMMIT round a whole file.
func withoutWrapper(statements iter.Seq2[sqltext.Statement, error]) iter.Seq2[sqltext.Statement, error] {
	return func(yield func(sqltext.Statement, error) bool) {
		for statement, err := range statements {
			if statement.Kind != sqltext.Begin && statement.Kind != sqltext.Commit && !yield(statement, err) {
				return
			}
		}
	}
}
