package stepwise

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawlmigrate/pawl/engine"
	"github.com/pawlmigrate/pawl/sqltext"
)

type direction uint8

const (
	up direction = iota
	down
)

// section is one direction of a migration, checked and ready to run. A Go
// function counts as one statement with no text.
type section struct {
	sqltext.Script

	// file is the name within the source, where Script.File is the path.
	file string

	// sql is the text, and within is the direction that it has in its file: a
	// file that holds only a down is read as an up.
	sql    string
	within direction
	parts  []part

	// blank is set if there is not even a comment.
	blank    bool
	minBuild int64

	// checksum is set for an up that is not in Go.
	checksum string
}

// atomic is whether the section commits as a whole.
func (s *section) atomic() bool { return len(s.parts) == 1 && s.parts[0].bare == nil }

// read returns a section, or nil for a down that the migration does not have.
func (d *directory) read(m *migration, dir direction, adoptedFromTern bool) (*section, error) {
	if m.role == goFile {
		return d.goSection(m, dir)
	}
	s := &section{file: m.file, within: dir}
	if dir == down && m.downFile != "" {
		s.file, s.within = m.downFile, up
	}
	path := d.src.Path(s.file)
	text, err := d.files.Text(s.file)
	if err != nil {
		return nil, err
	}
	o := outlineOf(text)
	switch {
	case o.fault != "":
		return nil, fmt.Errorf("%s:%d: %s", path, o.faultLine, o.fault)
	case o.hasDown && (m.downFile != "" || m.role == repeatableFile):
		return nil, fmt.Errorf("%s: this file cannot have a down section, since it is repeatable or one of a pair of files: remove the section", path)
	case m.role == wholeFile && m.downFile == "" && o.layout == plainLayout && downName.MatchString(m.name):
		return nil, fmt.Errorf("%s: this is named like a down, and would run as an up: "+
			"end its name in .down.sql, or in .up.sql if it is one", path)
	case s.within == down && !o.hasDown:
		return nil, nil
	}

	s.sql = o.sql(text, s.within, d.backend.Dialect)
	if err := d.refuseTemplate(s.file, s.sql, adoptedFromTern); err != nil {
		return nil, err
	}
	script, err := d.backend.Dialect.Parse(path, s.sql)
	if err != nil {
		return nil, err
	}
	s.Script, s.blank = *script, o.isBlank(text, s.within)
	unwritten := len(s.Statements) == 0 && strings.Contains(s.sql, engine.Scaffold)
	switch {
	case dir == down && (unwritten || s.blank && o.layout == ternLayout):
		return nil, nil
	case unwritten || dir == up && s.blank && o.layout == plainLayout && m.role != upFile:
		return nil, engine.EmptyMigration(path)
	case len(s.Statements) > 0 && int(s.Statements[0].Line) < o.upLine:
		return nil, fmt.Errorf("%s:%d: this statement comes before the annotation on line %d that opens the migration: move it below", path, s.Statements[0].Line, o.upLine)
	}

	if err := d.squash.Check(script, m.version); err != nil {
		return nil, err
	}
	if declared, _ := s.MinBuild(); declared > 0 && (dir == down || m.role == repeatableFile) {
		return nil, fmt.Errorf("%s: pawl:min-build counts only in the up of a numbered migration: move it there", path)
	}
	if s.minBuild, err = engine.DeclaredMinBuild(script, max(m.version, 0)); err != nil {
		return nil, err
	}
	if dir == up {
		// The record is to be of the text that runs, and a second reading costs memory.
		m.mu.Lock()
		m.identity = m.identify(text[:o.upEnd])
		s.checksum, s.minBuild = m.identity.Recorded(), max(s.minBuild, m.identity.MinBuild)
		m.mu.Unlock()
	}
	s.parts, err = cut(s.Statements, d.backend, o.noTransaction[s.within] || d.needsNoTransaction(s, m.role == upFile))
	return s, err
}

// needsNoTransaction looks for pawl's own marker, and for a file whose only statement
// commits, which golang-migrate runs with no transaction. A procedure's text is not at
// hand, so a CALL counts only in that tool's layout, a pair of files.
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
		return nil, fmt.Errorf("%s: nothing has registered this Go migration: pass stepwise.WithGo(%d, …) to stepwise.New, and migrate from that program", m.Path(), m.version)
	case m.functions.run[dir] == nil:
		return nil, nil
	}
	script := sqltext.Script{File: m.Path(), Statements: make([]sqltext.Statement, 1)}
	return &section{Script: script, file: m.label(), parts: []part{{end: 1}}}, nil
}
