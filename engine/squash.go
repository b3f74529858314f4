package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawlmigrate/pawl/driver"
	"github.com/pawlmigrate/pawl/internal/advice"
	"github.com/pawlmigrate/pawl/internal/newfile"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqltext"
)

const (
	releaseDirective  = "-- pawl:squashed-after"
	replacesDirective = "-- pawl:replaces"
	noChecksum        = "-"
)

// Squash is the heading of a file that replaces the start of a history. A database that runs the
// file records each migration that the file replaces. Its version table then looks like that of a
// database which ran them one by one, so the builds from before the squash accept it.
type Squash struct {
	// Release is a release that still has the replaced files. It may be empty.
	Release string

	// Replaced are in order of version. The last has the file's own version.
	Replaced []Replaced

	path string
}

// Replaced is what the version table keeps of a migration that has been squashed.
type Replaced struct {
	Version  int64
	Name     string
	Checksum string
	MinBuild int64
}

// Heading returns the comments that open the file. They are a stored format.
func (s *Squash) Heading() string {
	var text strings.Builder
	text.WriteString(strings.TrimSpace(releaseDirective+" "+s.Release) + "\n")
	text.WriteString("-- Each line below is a migration's version, checksum, min-build and name. Do not edit them.\n")
	for _, r := range s.Replaced {
		checksum := cmp.Or(r.Checksum, noChecksum)
		line := fmt.Sprintf("%s %d %s %d %s", replacesDirective, r.Version, checksum, r.MinBuild, r.Name)
		text.WriteString(strings.TrimSpace(line) + "\n")
	}
	return text.String()
}

// Squash reads the heading of a directory's first migration. It returns nil for an
// ordinary one, and reads nothing unless the name is "squashed".
func (f *Files) Squash(version int64, name, file string) (*Squash, error) {
	if name != newfile.SquashedName {
		return nil, nil
	}
	text, err := f.Text(file)
	if err != nil {
		return nil, err
	}
	return parseSquash(f.src.Path(file), text, version)
}

func parseSquash(path, text string, version int64) (*Squash, error) {
	s, number := &Squash{path: path}, 0
	for line := range strings.Lines(text) {
		number++
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "--") {
			break
		}
		if release, found := strings.CutPrefix(line, releaseDirective); found {
			s.Release = strings.Clone(strings.TrimSpace(release))
		} else if fields, found := strings.CutPrefix(line, replacesDirective); found {
			r, ok := parseReplaced(strings.Clone(fields))
			if !ok || len(s.Replaced) > 0 && r.Version <= s.Through() {
				return nil, source.Errorf(path, number, "this is not the line that pawl squash wrote: %w",
					advice.Of("restore it"))
			}
			s.Replaced = append(s.Replaced, r)
		}
	}
	switch {
	case len(s.Replaced) == 0:
		return nil, nil
	case s.Through() != version:
		return nil, source.Errorf(path, 0, "it replaces the migrations up to %d: %w", s.Through(),
			advice.Of("give it that version back"))
	}
	return s, nil
}

func parseReplaced(line string) (r Replaced, ok bool) {
	fields := append(strings.SplitN(strings.TrimSpace(line), " ", 4), "")
	if len(fields) < 4 {
		return r, false
	}
	version, badVersion := strconv.ParseUint(fields[0], 10, 63)
	minBuild, badMinBuild := strconv.ParseUint(fields[2], 10, 63)
	r = Replaced{Version: int64(version), Checksum: fields[1], MinBuild: int64(minBuild), Name: fields[3]}
	if r.Checksum == noChecksum {
		r.Checksum = ""
	}
	return r, badVersion == nil && badMinBuild == nil && minBuild <= version
}

// Through is the version of the last migration that is replaced, or 0 if s is nil.
func (s *Squash) Through() int64 {
	if s == nil {
		return 0
	}
	return s.Replaced[len(s.Replaced)-1].Version
}

// Identify turns the identity of the file's text into that of the last migration that it replaces.
func (s *Squash) Identify(file Identity) Identity {
	last := s.Replaced[len(s.Replaced)-1]
	file.replaced, file.MinBuild = last.Checksum, max(file.MinBuild, last.MinBuild)
	return file
}

// Refusal is the error for a database that has some of the replaced migrations, and lacks one.
func (s *Squash) Refusal(lacks int64) error {
	return fmt.Errorf("%w: it lacks migration %d, which is now part of %s, and only an empty database can run that: "+
		"first migrate it to version %d with %s",
		ErrSchemaBehind, lacks, s.path, s.Through(), cmp.Or(s.Release, "a release from before the squash"))
}

// Check refuses a script that has a squash's heading but was not read as a squash, as happens
// after a rename. Otherwise a database that has some of the replaced migrations would run it.
func (s *Squash) Check(script *sqltext.Script, version int64) error {
	replaces := func(d sqltext.Directive) bool { return d.Name == "replaces" }
	if (s == nil || version != s.Through()) && slices.ContainsFunc(script.Directives, replaces) {
		return source.Errorf(script.File, 0,
			"pawl:replaces belongs at the top of a directory's first migration, named %s: %w", newfile.SquashedName,
			advice.Of("undo the rename or the edit, and remove the files that it replaces"))
	}
	return nil
}

// Squashed returns a migration for each one that the file replaces. The last runs the
// file, and the others have an empty step.
func (f *Files) Squashed(s *Squash, file string) []*Migration {
	migrations := make([]*Migration, len(s.Replaced))
	for i, r := range s.Replaced {
		m := f.Migration(r.Version, r.Name, file)
		if m.squash = s; r.Version < s.Through() {
			m.identity = Identity{Checksum: r.Checksum, MinBuild: r.MinBuild}
			m.prepared = &Prepared{Record: r.Record()}
		}
		migrations[i] = m
	}
	return migrations
}

// Record returns the migration's row in the version table.
func (r Replaced) Record() driver.Record {
	return driver.Record{Version: r.Version, Name: r.Name, Checksum: r.Checksum, MinBuild: r.MinBuild}
}
