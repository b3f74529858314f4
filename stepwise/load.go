package stepwise

import (
	"slices"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

// Migration is a migration as a [Migrator] reads it, for tools that inspect a
// directory.
type Migration struct {
	// Version is 0 for a repeatable file.
	Version    int64
	Name       string
	Repeatable bool

	// Go is set for a migration added by [WithGo]. It has no statements and no checksum.
	Go bool

	// Down is zero unless HasDown is set.
	Up, Down Section
	HasDown  bool

	MinBuild int64

	// Checksum covers the up alone.
	Checksum string

	// Squash is set for a first file that replaces several.
	Squash *engine.Squash
}

// Section is one direction of a [Migration].
type Section struct {
	// File is the file's name within the source.
	File string

	// InOneTransaction is false if the section commits in parts. Only then do its
	// Statements include the file's own BEGIN and COMMIT.
	InOneTransaction bool
	Statements       []sqltext.Statement
	Directives       []sqltext.Directive
}

// Migrations reads and checks every file, without contacting the database. It returns the
// numbered migrations in order, and then the repeatable files.
func (m *Migrator) Migrations() ([]Migration, error) {
	d := m.policy
	var migrations []Migration
	for _, m := range slices.Concat(d.numbered, d.repeatable) {
		if m.replaced() {
			continue
		}
		loaded := Migration{
			Version: max(m.Version, 0), Name: m.Name, Repeatable: m.Kind == layout.Repeatable, Go: m.Kind == layout.Go,
		}
		s, err := d.read(m, up, false)
		if err != nil {
			return nil, err
		}
		loaded.Up, loaded.MinBuild, loaded.Checksum = s.export(m), s.minBuild, s.checksum
		if d.squash != nil && m.Version == d.squash.Through() {
			loaded.Squash = d.squash
		}
		if s, err = d.read(m, down, false); err != nil {
			return nil, err
		} else if s != nil {
			loaded.Down, loaded.HasDown = s.export(m), true
		}
		migrations = append(migrations, loaded)
	}
	return migrations, nil
}

func (s *section) export(m *migration) Section {
	if m.Kind == layout.Go {
		return Section{File: m.File, InOneTransaction: true}
	}
	statements := slices.Clone(s.Statements)
	if s.atomic() {
		statements = sent(s.Statements)
	}
	return Section{File: s.Name, InOneTransaction: s.atomic(), Statements: statements, Directives: s.Directives}
}
