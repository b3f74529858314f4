package stepwise

import (
	"slices"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/minbuild"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
	"github.com/pawlmigrate/pawl/stepwise/internal/layout"
)

type direction = layout.Direction

const (
	up   = layout.Up
	down = layout.Down
)

// section is one direction of a migration, checked and ready to run. A Go
// function counts as one statement with no text.
type section struct {
	layout.Section

	parts    []part
	minBuild int64

	// checksum is set for an up that is not in Go.
	checksum string

	background driver.Background

	// kept is set if the directory keeps the section in memory.
	kept bool

	// readAgain returns the section's SQL, and does not keep it in memory.
	readAgain func() (string, error)
}

// atomic reports whether the section commits as a whole.
func (s *section) atomic() bool { return len(s.parts) == 1 && s.parts[0].bare == nil }

func (d *directory) readAnew(m *migration, dir direction, adoptedFromTern bool) (*section, error) {
	if m.Kind == layout.Go {
		return d.goSection(m, dir)
	}
	read, err := d.listed.Read(&m.Migration, dir, adoptedFromTern)
	if read == nil || err != nil {
		return nil, err
	}
	s := &section{Section: *read}
	s.readAgain = func() (string, error) { return d.listed.ReadAgain(&m.Migration, dir, adoptedFromTern) }
	script, path := &s.Script, s.File

	if err := d.squash.Check(script, m.Version); err != nil {
		return nil, err
	}
	if declared, _ := s.MinBuild(); declared > 0 && (dir == down || m.Kind == layout.Repeatable) {
		return nil, source.Errorf(path, 0, "pawl:min-build counts only in the up of a numbered migration: %w",
			advice.Of("move it there"))
	}
	if s.minBuild, err = minbuild.Declared(script, max(m.Version, 0)); err != nil {
		return nil, err
	}
	if err := s.readBackground(m, d.backend); err != nil {
		return nil, err
	}
	if dir == up {
		// The record must describe the very text that runs, and reading the file a second time costs memory.
		m.mu.Lock()
		m.identity = m.identify(s.Written)
		s.checksum, s.minBuild = m.identity.Recorded(), max(s.minBuild, m.identity.MinBuild)
		m.mu.Unlock()
	}
	s.parts, err = cut(s.Statements, d.backend, s.NoTransaction || d.needsNoTransaction(s, m.Layout == layout.Pair))
	return s, err
}

// needsNoTransaction reports whether a section has pawl's own directive, or has only one statement and
// that statement commits. golang-migrate runs such a file with no transaction. pawl cannot see
// whether a procedure commits, so a CALL counts only in that tool's layout, a pair of files.
func (d *directory) needsNoTransaction(s *section, paired bool) bool {
	if slices.ContainsFunc(s.Directives, func(d sqltext.Directive) bool { return d.Name == "no-transaction" }) {
		return true
	}
	if len(s.Statements) != 1 {
		return false
	}
	class := d.backend.Classify(s.Statements[0])
	return class.Commits || class.MayCommit && paired
}

func (d *directory) goSection(m *migration, dir direction) (*section, error) {
	switch {
	case m.functions == nil:
		return nil, source.Errorf(m.Path(), 0, "nothing has registered this Go migration: %w",
			advice.Of("pass stepwise.WithGo(%d, …) to stepwise.New, and migrate from that program", m.Version))
	case m.functions.run[dir] == nil && dir == down:
		return nil, nil
	}
	script := sqltext.Script{File: m.Path(), Statements: make([]sqltext.Statement, 1)}
	return &section{Section: layout.Section{Script: script, Name: m.label()}, parts: []part{{end: 1}}}, nil
}
