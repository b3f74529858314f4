package engine

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/minbuild"
	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/source"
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
	squash   *Squash
	mu       sync.Mutex
	identity Identity
	prepared *Prepared
}

// Prepared is a migration that has been checked and can run.
type Prepared struct {
	// Step runs the file, and Record is the row that says that it has run. A policy puts both in one [Unit].
	Step   driver.Step
	Record driver.Record

	// Directives are the file's "-- pawl:" lines.
	Directives []sqltext.Directive
}

// Path is how messages name the file.
func (m *Migration) Path() string { return m.files.src.Path(m.File) }

// Numbering returns the migration's version and its name.
func (m *Migration) Numbering() (version int64, name string) { return m.Version, m.Name }

// Identity returns the file's checksum and its min-build.
func (m *Migration) Identity() (Identity, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.identity.Checksum == "" {
		text, err := m.files.Text(m.File)
		if err != nil {
			return Identity{}, err
		}
		m.identify(text)
	}
	return m.identity, nil
}

func (m *Migration) identify(text string) {
	if m.identity = m.files.Identify(m.Version, m.File, text); m.squash != nil {
		m.identity = m.squash.Identify(m.identity)
	}
}

// Checksum returns the file's checksum. See [sqltext.Dialect.Checksum].
func (m *Migration) Checksum() (string, error) {
	identity, err := m.Identity()
	return identity.Checksum, err
}

// Script parses the file for a tool that inspects it, and does not check that it can run. Of the migrations
// that a squashed file has replaced, the last returns that file's script and the others return nil.
func (m *Migration) Script() (*sqltext.Script, error) {
	if m.squash != nil && m.Version < m.squash.Through() {
		return nil, nil
	}
	text, err := m.files.Text(m.File)
	if err != nil {
		return nil, err
	}
	return m.files.Parse(m.Path(), text)
}

// Squash returns the heading of the migration's file, if that file replaces several
// migrations, and otherwise nil.
func (m *Migration) Squash() *Squash { return m.squash }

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
	background, err := BackgroundOf(script, m.Version, m.files.marker)
	if err != nil {
		return Prepared{}, err
	}
	m.identify(text)
	statements := m.files.Hold(script, text, func() (string, error) { return m.files.Text(m.File) })
	m.prepared = &Prepared{
		Record: driver.Record{
			Version: m.Version, Name: m.Name, Checksum: m.identity.Recorded(), MinBuild: max(minBuild, m.identity.MinBuild),
		},
		Step: driver.Step{Name: m.File, RecordedAs: m.Name, Version: m.Version, Statements: withoutWrapper(statements)},
	}
	m.prepared.Step.Background = background
	for _, directive := range script.Directives {
		// Without the copy, a substring would keep the whole of a large file in memory.
		directive.Name, directive.Argument = strings.Clone(directive.Name), strings.Clone(directive.Argument)
		m.prepared.Directives = append(m.prepared.Directives, directive)
	}
	return *m.prepared, nil
}

func (m *Migration) check(text string) (script *sqltext.Script, minBuild int64, err error) {
	if script, err = m.files.Parse(m.Path(), text); err != nil {
		return nil, 0, err
	}
	statements, err := script.InOneTransaction()
	if err != nil {
		return nil, 0, err
	}
	if len(statements) == 0 && (strings.TrimSpace(text) == "" || strings.Contains(text, newfile.Scaffold)) {
		return nil, 0, newfile.NotFilledIn(m.Path())
	}
	if err := cmp.Or(m.refuseDown(text), m.squash.Check(script, m.Version)); err != nil {
		return nil, 0, err
	}
	minBuild, err = minbuild.Declared(script, m.Version)
	return script, minBuild, err
}

// downAnnotations open a file's down in goose, sql-migrate, dbmate and tern.
var downAnnotations = []string{"+goose down", "+migrate down", "migrate:down", "create above / drop below"}

// refuseDown finds a down that has SQL, which would run straight after the up.
func (m *Migration) refuseDown(text string) error {
	if !strings.Contains(text, "+goose") && !strings.Contains(text, "migrate") && !strings.Contains(text, "drop below") {
		return nil
	}
	start := -1
	for token := range m.files.dialect.Tokens(text) {
		if token.Kind != sqltext.Comment && start >= 0 {
			return source.Errorf(m.Path(), 1+strings.Count(text[:start], "\n"),
				"this policy has no downs, so what follows would run too: %w", advice.Of("remove it"))
		}
		opens := func(annotation string) bool {
			return strings.HasPrefix(strings.ToLower(strings.TrimLeft(token.Text, "- \t")), annotation)
		}
		if token.Kind == sqltext.Comment && slices.ContainsFunc(downAnnotations, opens) {
			start = token.Offset
		}
	}
	return nil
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
